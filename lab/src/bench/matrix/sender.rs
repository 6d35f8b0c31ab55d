//! The sending node's part of the matrix.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::try_join_all;
use tensorferry_actors::client::{Client, RegisteredBuffer, Role};
use tensorferry_memory::Target;
use tensorferry_protocol::{
    Error, ErrorKind, Result, Transport,
    cluster::{UnitState, UnitView},
    limits, random_id, readable,
};
use tensorferry_transport::message::Deadline;
use tensorferry_workload::{Slices, limits::LOAD_SECONDS, pattern};

use super::{
    messages::{LEAST_TRANSFER_BYTES, MeasurePair, OpenSink, PairOutcome, Transfers},
    tcp,
};
use crate::{
    bench::placed::{BENCH, PlacedClients, check_memory, on},
    setup::ClusterAccess,
};

/// A transfer takes at most one part in this many of its unit's free memory.
pub const UNIT_SHARE: u64 = 4;
/// While one transfer waits for its unit's word, the other keeps the link busy.
const TRANSFERS_AT_ONCE: usize = 2;
/// How long the receiving node has to answer at all.
const REACH_TIME: Duration = Duration::from_secs(5);

pub struct Sender {
    cluster: ClusterAccess,
}

impl Sender {
    pub fn new(cluster: ClusterAccess) -> Self {
        Self { cluster }
    }

    pub async fn measure(&self, placed: &PlacedClients, pair: MeasurePair) -> Result<PairOutcome> {
        let MeasurePair { to, writer, transports, transfer_bytes, duration } = pair;
        LOAD_SECONDS.check(duration.as_secs() as usize)?;
        limits::PUT_BYTES.check(transfer_bytes as usize)?;
        let units = self.cluster.inspector().members().await?.view.units;
        let up =
            units.iter().filter(|unit| unit.identity.node == to && unit.state == UnitState::Up);
        let unit = up.max_by_key(|unit| unit.free_bytes);
        let unit =
            unit.ok_or_else(|| ErrorKind::Unavailable.error(format!("no unit on {to} is up")))?;
        let address = unit.identity.address.as_deref().unwrap_or(&self.cluster.address);
        let receiver = self.cluster.service(Some(address), BENCH);
        let tcp = match receiver.call(&OpenSink, Deadline::after(REACH_TIME)).await {
            Ok(offer) => tcp::measure(&receiver, address, offer, duration).await,
            Err(error) if error.is_link_failure() => return Err(error),
            Err(error) => Err(error),
        };
        drop(receiver);
        // A client for this pair alone, so that no node ends up with links to all the others.
        let client = match writer {
            Some(writer) => placed.named(&writer)?.another(format!("{writer}-bench"))?,
            None => Client::connect_with(&self.cluster.options().name("bench")).await?,
        };
        let mut transfers = Vec::new();
        for transport in transports {
            transfers.push(transfer(&on(&client, transport), unit, transfer_bytes, duration).await);
        }
        client.close().await;
        Ok(PairOutcome { tcp, transfers })
    }
}

async fn transfer(
    client: &Client,
    unit: &UnitView,
    most_bytes: u64,
    duration: Duration,
) -> Result<Transfers> {
    let (name, transfer_bytes) = (
        &unit.identity.name,
        most_bytes.min(unit.free_bytes / UNIT_SHARE).min(unit.identity.largest_transfer()),
    );
    if transfer_bytes < LEAST_TRANSFER_BYTES {
        let free = readable::bytes(unit.free_bytes as f64);
        return Err(ErrorKind::Full.error(format!("unit {name:?} has only {free} free")));
    }
    check_memory("the sender", 2 * transfer_bytes)?;
    let (mut source, seed) = (RegisteredBuffer::new(vec![0; transfer_bytes as usize]), random_id());
    pattern::fill(&mut source, seed);
    let source = Bytes::from_owner(source);

    // The first transfer also opens the link, and is not timed.
    let (echo, returned) = Target::over(vec![0; source.len()]);
    client.probe(name, source.clone(), Some(echo)).await?;
    let mismatch = pattern::check(&returned.await, seed).err().map(|it| it.to_string());

    let started = Instant::now();
    let lane = async |_| {
        let mut times = Slices::default();
        loop {
            let began = Instant::now();
            client.probe(name, source.clone(), None).await?;
            times.record(began.elapsed());
            if started.elapsed() >= duration {
                return Ok::<_, Error>(times);
            }
        }
    };
    let lanes = try_join_all((0..TRANSFERS_AT_ONCE).map(lane)).await?;
    let (seconds, mut times) = (started.elapsed().as_secs_f64(), Slices::default());
    lanes.iter().for_each(|lane| times.merge(lane));
    let bytes_per_second = (times.whole().count() * transfer_bytes) as f64 / seconds;
    let links = client.links(Role::Writer).await?;
    let transport = links.iter().find_map(|link| link.transport).unwrap_or(Transport::Auto);
    let spread = times.rate_spread(bytes_per_second);
    Ok(Transfers { transport, transfer_bytes, bytes_per_second, spread, mismatch })
}
