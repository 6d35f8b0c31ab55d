//! The writer and the reader that `bench` drives, and the store between them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tensorferry_inspect::Inspector;
use tensorferry_protocol::{
    ActorKind, ErrorKind, Result, Transport,
    cluster::UnitState,
    limits, readable,
    snapshot::{LinkSnapshot, PlacedActor},
};
use tensorferry_transport::message::{Address, Deadline};
use tensorferry_workload::Link;

use super::{
    cluster::Cluster,
    placed::{Assignment, BENCH, EndTrials},
};

/// A trial gets the usual time, and as much again as its bytes take at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 1 << 20;
/// How long the units may take to free the rows of the last case.
const FREEING_TIME: Duration = Duration::from_secs(2);

/// A writer or reader, and the service on its node that drives it.
pub struct Driven {
    pub actor: PlacedActor,
    pub node: Address,
}

pub struct Driver<'a> {
    pub cluster: &'a Cluster,
    pub writer: Driven,
    pub reader: Driven,
    inspector: Inspector,
}

impl Driven {
    pub fn links(&self, used: &[LinkSnapshot]) -> impl Iterator<Item = Link> {
        used.iter()
            .map(|used| Link::new(&self.actor.name, &used.to, used.transport.unwrap_or(used.asked)))
    }
}

impl<'a> Driver<'a> {
    pub fn new(cluster: &'a Cluster, writer: Option<&str>, reader: Option<&str>) -> Result<Self> {
        let driven = |kind, name| -> Result<_> {
            let actor = find(&cluster.survey.members.actors, kind, name)?.clone();
            Ok(Driven { node: cluster.access.service(actor.address.as_deref(), BENCH), actor })
        };
        let (writer, reader) =
            (driven(ActorKind::Writer, writer)?, driven(ActorKind::Reader, reader)?);
        Ok(Self { cluster, writer, reader, inspector: cluster.access.inspector() })
    }

    pub fn actors(&self) -> [&PlacedActor; 2] {
        [&self.writer.actor, &self.reader.actor]
    }

    pub fn assign(&self, to: &Driven, transport: Option<Transport>) -> Assignment {
        let (actor, partition) = (to.actor.name.clone(), self.cluster.partition.clone());
        Assignment { actor, partition, transport }
    }

    /// How many units are on the writer's host and on the reader's, which decides much of the speed.
    pub fn units_beside(&self) -> Value {
        let survey = &self.cluster.survey;
        let [writer, reader] = self.actors().map(|actor| {
            let units = survey.members.view.units.iter();
            units.filter(|unit| survey.share_a_host(&unit.identity.node, &actor.node)).count()
        });
        json!({"writer": writer, "reader": reader})
    }

    /// Has both nodes remove the rows and free their buffers, whatever the `outcome` of a case.
    pub async fn end<T>(&self, outcome: Result<T>) -> Result<T> {
        let end = async |driven: &Driven| {
            driven.node.call(&EndTrials, Deadline::after(limits::LINK_SILENCE)).await
        };
        let (cleared, emptied) = (end(&self.writer).await, end(&self.reader).await);
        outcome.and_then(|outcome| cleared.and(emptied).map(|()| outcome))
    }

    /// How many bytes of rows the store has room for, which are given a moment to reach `wanted`.
    /// It is `Full` below `least`: a put would wait for room that other users' rows will not make.
    pub async fn room(&self, least: u64, wanted: u64) -> Result<u64> {
        let started = Instant::now();
        loop {
            let status = self.inspector.status().await?;
            if status.view.units.iter().all(|unit| unit.state != UnitState::Up) {
                return Err(
                    ErrorKind::Unavailable.error("no storage unit is up; see `tensorferry status`")
                );
            }
            let units = || status.actors.iter().filter_map(|actor| actor.snapshot.as_ref());
            let free: u64 = units().filter_map(|unit| unit.free_bytes()).sum();
            let copies = u64::from(status.view.replicas);
            let may_grow = units().filter_map(|unit| unit.memory).any(|memory| memory.extents > 0);
            if free / copies < wanted && may_grow && started.elapsed() < FREEING_TIME {
                tokio::time::sleep(FREEING_TIME / 40).await;
            } else if free / copies < least {
                let [needed, free] = [least * copies, free].map(|it| readable::bytes(it as f64));
                return Err(ErrorKind::Full
                    .error(format!("it needs {needed}, and the store has {free} free")));
            } else {
                return Ok(free / copies);
            }
        }
    }
}

/// For a trial that moves `bytes` besides all that it does in `duration`.
pub fn deadline(duration: Duration, bytes: u64) -> Deadline {
    Deadline::after(
        limits::CALL_TIME + duration + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND),
    )
}

fn find<'a>(
    actors: &'a [PlacedActor],
    kind: ActorKind,
    name: Option<&str>,
) -> Result<&'a PlacedActor> {
    let found = actors
        .iter()
        .find(|actor| actor.kind == kind && name.is_none_or(|name| name == actor.name));
    found.ok_or_else(|| {
        ErrorKind::InvalidInput.error(match name {
            Some(name) => format!("the deployment has no {kind} named {name:?}"),
            None => format!(
                "the deployment has no {kind}; add an actor with kind = \"{kind}\", or pass \
                 --matrix, which needs none"
            ),
        })
    })
}
