//! Whether every actor of a deployment answers and every link is up.

use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tensorferry_inspect::Inspector;
use tensorferry_protocol::{
    ActorKind, Transport,
    cluster::UnitState,
    snapshot::{Inspect, LinkSnapshot, OpenLinks, PlacedActor},
};
use tensorferry_transport::message::{Address, Deadline};

const ANSWER_TIME: Duration = Duration::from_secs(3);
/// Opening an RDMA link may first have to pin an arena.
const LINK_TIME: Duration = Duration::from_secs(30);

#[derive(Default, Serialize, Deserialize)]
pub struct Readiness {
    pub actor_faults: Vec<Fault>,
    /// Links are tried only once every actor is up.
    pub link_faults: Vec<Fault>,
    pub links: Vec<PlacedLink>,
    /// For each actor that answered, its node and how long it has run.
    pub uptimes: Vec<(String, Duration)>,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub node: String,
    pub text: String,
}

/// A link from a writer or reader to a unit.
#[derive(Serialize, Deserialize)]
pub struct PlacedLink {
    pub from: String,
    pub to: String,
    pub transport: Transport,
}

impl Fault {
    fn of(actor: &PlacedActor, what: impl std::fmt::Display) -> Self {
        let PlacedActor { name, kind, node, .. } = actor;
        Self { node: node.clone(), text: format!("{kind} {name:?} on node {node:?}: {what}") }
    }
}

/// Asks once. The caller says who should be there, since the controller may have read an older file.
pub async fn probe(cluster: &Inspector, placed: &[PlacedActor]) -> Readiness {
    let mut actors = Vec::from_iter(placed.iter().map(|actor| (actor, cluster.actor(actor))));
    let mut readiness = Readiness::default();
    let inspect = async |(_, address): &(_, Address)| {
        address.call(&Inspect, Deadline::after(ANSWER_TIME)).await
    };
    let (members, snapshots) =
        tokio::join!(cluster.members(), join_all(actors.iter().map(inspect)));
    let units = members.iter().flat_map(|members| &members.view.units);
    let reporting = units.filter(|unit| unit.state == UnitState::Up);
    let reporting: Vec<_> = reporting.map(|unit| &unit.identity.name).collect();
    for ((actor, _), snapshot) in actors.iter().zip(snapshots) {
        match snapshot {
            Err(error) => readiness.actor_faults.push(Fault::of(actor, error)),
            Ok(_) if actor.kind == ActorKind::Storage && !reporting.contains(&&actor.name) => {
                readiness.actor_faults.push(Fault::of(actor, "it has not reached the controller"));
            }
            Ok(snapshot) => readiness.uptimes.push((actor.node.clone(), snapshot.uptime)),
        }
    }
    if !readiness.actor_faults.is_empty() {
        return readiness;
    }

    actors.retain(|(actor, _)| matches!(actor.kind, ActorKind::Writer | ActorKind::Reader));
    let open = async |(_, address): &(_, Address)| {
        address.call(&OpenLinks, Deadline::after(LINK_TIME)).await
    };
    for ((actor, _), links) in actors.iter().zip(join_all(actors.iter().map(open)).await) {
        match links {
            Ok(links) => readiness.note_links(placed, actor, &links),
            Err(error) => readiness.link_faults.push(Fault::of(actor, error)),
        }
    }
    readiness
}

impl Readiness {
    fn note_links(&mut self, placed: &[PlacedActor], from: &PlacedActor, links: &[LinkSnapshot]) {
        for PlacedActor { name: to, .. } in placed.iter().filter(|at| at.kind == ActorKind::Storage)
        {
            let link = links.iter().find(|link| link.to == *to);
            if let Some(transport) = link.and_then(|link| link.transport) {
                self.links.push(PlacedLink { from: from.name.clone(), to: to.clone(), transport });
            } else {
                let reason = link.map_or("it has not heard of the unit", |link| &link.reason);
                self.link_faults.push(Fault::of(from, format!("no link to {to:?}: {reason}")));
            }
        }
    }
}
