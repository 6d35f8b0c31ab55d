//! What a node does for `bench`. It makes, moves and checks the payload itself, so that none
//! passes through the command.

use std::sync::Arc;

use tensorferry_actors::node::Node;
use tensorferry_protocol::{Request, Result};

use super::{
    batch::{BatchTrials, GetTrial, PutTrial},
    matrix::{Drain, MeasurePair, OpenSink, Sender, Sink},
    placed::{BENCH, EndTrials, PlacedClients},
    table::{TableTrials, TimeGets, TimePuts},
};
use crate::{
    service::{Call, Calls, PerConnection},
    setup::{ClusterAccess, MACHINE, Machine},
};

/// Lets `bench` drive the writers and readers of this node, and measure its links.
pub fn host_bench(node: &Node) {
    let (placed, own_address): (Arc<[_]>, _) = (node.clients().into(), node.address().to_owned());
    let (address, token) = node.controller();
    let cluster = ClusterAccess { address: address.into(), token: token.clone() };
    let serve = move |calls| {
        let trials = Trials {
            clients: PlacedClients::new(placed.clone()),
            batch: BatchTrials::default(),
            table: TableTrials::default(),
            sender: Sender::new(cluster.clone()),
            sink: Sink::new(&own_address),
        };
        Box::pin(trials.serve(calls)) as _
    };
    node.host(BENCH, PerConnection::new(serve));
    node.host(MACHINE, Machine::this());
}

/// One connection's use of this node.
struct Trials {
    clients: PlacedClients,
    batch: BatchTrials,
    table: TableTrials,
    sender: Sender,
    sink: Sink,
}

impl Trials {
    async fn serve(mut self, mut calls: Calls) {
        let mut next = calls.recv().await;
        while let Some(call) = next {
            // The command sends another call, or goes, only if it has given this one up.
            next = tokio::select! {
                biased;
                () = self.answer(call) => calls.recv().await,
                next = calls.recv() => next,
            };
        }
        if let Err(error) = self.end().await {
            tracing::warn!("cannot clear the rows of a bench that has gone: {error}");
        }
    }

    async fn answer(&mut self, call: Call) {
        let Self { clients, batch, table, sender, sink } = self;
        match &*call.message {
            PutTrial::NAME => {
                call.answer(async |PutTrial(it), by| batch.put(clients, it, by).await).await
            }
            GetTrial::NAME => {
                call.answer(async |GetTrial(it), by| batch.get(clients, it, by).await).await
            }
            TimePuts::NAME => {
                call.answer(async |TimePuts(it), by| table.puts(clients, it, by).await).await
            }
            TimeGets::NAME => {
                call.answer(async |it: TimeGets, by| table.gets(clients, it, by).await).await
            }
            MeasurePair::NAME => {
                call.answer(async |it: MeasurePair, _| sender.measure(clients, it).await).await
            }
            OpenSink::NAME => call.answer(async |OpenSink, _| sink.open()).await,
            Drain::NAME => call.answer(async |Drain(time), _| sink.drain(time).await).await,
            EndTrials::NAME => call.answer(async |EndTrials, _| self.end().await).await,
            _ => call.refuse(),
        }
    }

    async fn end(&mut self) -> Result<()> {
        // A put that was still under way would bring its row back.
        self.table.stop().await;
        self.batch.free_buffers();
        self.clients.end().await
    }
}
