//! The speed from each node to each other node that has a unit, beside that of plain TCP.

mod messages;
mod result;
mod rounds;
mod sender;
mod slow;
mod tcp;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use serde_json::json;
use tensorferry_protocol::{ActorKind, ErrorKind, cluster::UnitState};
use tensorferry_workload::{BenchmarkResult, progress};

use self::result::Pair;
pub use self::{
    messages::{Drain, MeasurePair, OpenSink},
    sender::Sender,
    tcp::Sink,
};
use super::{
    cluster::{Cluster, MemoryNeed},
    driver::deadline,
    findings::{Transports, transports_setting},
    placed::BENCH,
    table::Sizes,
};

const USUAL_TRANSFER_BYTES: u64 = 8 << 20;
/// So many doubtful pairs are measured again, one at a time.
const MOST_REPEATED_PAIRS: usize = 16;

pub struct MatrixPlan {
    transfer_bytes: u64,
    duration: Duration,
    transports: Transports,
}

impl MatrixPlan {
    pub fn new(sizes: Option<&Sizes>, duration: Duration, transports: Transports) -> Result<Self> {
        let transfer_bytes = match sizes.map(|sizes| Vec::from_iter(sizes.0.clone())).as_deref() {
            None => USUAL_TRANSFER_BYTES,
            Some(&[size]) => size,
            Some(_) => bail!("--matrix takes one size in --sizes"),
        };
        let least = messages::LEAST_TRANSFER_BYTES;
        ensure!(transfer_bytes >= least, "--matrix needs --sizes of {} KiB or more", least >> 10);
        Ok(Self { transfer_bytes, duration, transports })
    }

    pub fn memory_needs(&self) -> Vec<MemoryNeed> {
        let store_bytes = sender::UNIT_SHARE * self.transfer_bytes;
        vec![MemoryNeed { store_bytes, client_bytes: 2 * self.transfer_bytes }]
    }

    pub async fn measure(&self, cluster: &Cluster) -> Result<BenchmarkResult> {
        let members = &cluster.survey.members;
        let placed = members.actors.iter().filter(|actor| actor.kind == ActorKind::Storage);
        let joined = members.view.units.iter().map(|unit| &unit.identity.node);
        let mut receivers = BTreeSet::from_iter(placed.map(|unit| &unit.node).chain(joined));
        // A node that is being emptied takes no data, and that is no fault.
        receivers.retain(|&node| {
            let mut units =
                members.view.units.iter().filter(|it| it.identity.node == *node).peekable();
            units.peek().is_none() || units.any(|unit| unit.state != UnitState::Draining)
        });
        let nodes = Vec::from_iter(cluster.survey.nodes.keys());
        let rounds = rounds::plan(nodes.len(), |to| receivers.contains(nodes[to]));
        ensure!(
            !rounds.is_empty(),
            "--matrix needs a node with a unit and one other node, and this cluster has only {}; \
             for one node, use --sizes",
            Vec::from_iter(nodes.iter().map(|node| format!("{node:?}"))).join(", ")
        );
        let bar = progress::bar("matrix", rounds.iter().map(Vec::len).sum::<usize>() as u64);
        let mut pairs = Vec::new();
        for round in rounds {
            let measure =
                |&(from, to): &(usize, usize)| self.measure_pair(cluster, nodes[from], nodes[to]);
            pairs.extend(join_all(round.iter().map(measure)).await);
            bar.inc(round.len() as u64);
        }
        // Pairs that ran together may have shared a host or a switch, or met a moment's noise.
        bar.set_message("measuring slow links again, alone");
        for (from, to) in
            slow::doubtful(&result::links(&pairs)).into_iter().take(MOST_REPEATED_PAIRS)
        {
            let again = self.measure_pair(cluster, &from, &to).await;
            let pair = pairs.iter_mut().find(|pair| (&pair.from, &pair.to) == (&from, &to));
            pair.expect("its link came from it").keep_better(again);
        }
        pairs.sort_by(|a, b| (&a.from, &a.to).cmp(&(&b.from, &b.to)));
        let config = json!({
            "matrix": true,
            "sizes": [self.transfer_bytes],
            "seconds": self.duration.as_secs_f64(),
            "transport": transports_setting(&self.transports),
        });
        result::result(BenchmarkResult::new("bench", config), &pairs, &self.transports)
    }

    async fn measure_pair(&self, cluster: &Cluster, from: &str, to: &str) -> Pair {
        let (Self { transfer_bytes, duration, transports }, survey) = (self, &cluster.survey);
        let mut actors = survey.members.actors.iter();
        let writer = actors.find(|actor| actor.kind == ActorKind::Writer && actor.node == from);
        let request = MeasurePair {
            to: to.into(),
            writer: writer.map(|writer| writer.name.clone()),
            transports: transports.clone(),
            transfer_bytes: *transfer_bytes,
            duration: *duration,
        };
        let outcome = match [from, to].into_iter().find(|node| survey.machine(node).is_none()) {
            Some(node) => Err(ErrorKind::Unavailable.error(format!("node {node} does not answer"))),
            None => {
                let parts = 1 + transports.len() as u32;
                let deadline = deadline(*duration * parts, 4 * transfer_bytes * u64::from(parts));
                let sender = cluster.access.service(survey.nodes[from].address.as_deref(), BENCH);
                sender.call(&request, deadline).await
            }
        };
        Pair::new(from, to, survey.share_a_host(from, to), transports, outcome)
    }
}
