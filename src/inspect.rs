//! Gathers every actor's snapshot.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tensorferry_protocol::{
    ActorKind,
    cluster::UnitState,
    controller::CONTROLLER,
    snapshot::{ActorSnapshot, Inspect, PlacedActor, Roster, Survey},
};
use tensorferry_transport::{
    Token,
    message::{Address, Deadline, Link},
};

use crate::Result;

/// How long an actor has to answer before it counts as down.
const PATIENCE: Duration = Duration::from_secs(3);

/// Links to a cluster's nodes, for a command that talks to actors by name. It needs a tokio runtime.
pub struct Cluster {
    address: String,
    token: Token,
    links: Mutex<HashMap<String, Arc<Link>>>,
}

pub struct Status {
    pub cluster: String,
    pub actors: Vec<ActorStatus>,
    /// Writers and readers in users' processes.
    pub clients: Vec<ActorSnapshot>,
}

pub struct ActorStatus {
    pub placed: PlacedActor,
    pub snapshot: Option<ActorSnapshot>,
    /// Why it is down, if it is.
    pub problem: Option<String>,
}

impl Cluster {
    pub fn new(address: &str, token: Token) -> Self {
        Self { address: address.into(), token, links: Mutex::default() }
    }

    pub async fn roster(&self) -> Result<Roster> {
        self.node(None).actor(CONTROLLER).call(&Survey, Deadline::after(PATIENCE)).await
    }

    pub fn actor(&self, actor: &PlacedActor) -> Address {
        let name = if actor.kind == ActorKind::Controller { CONTROLLER } else { &actor.name };
        self.node(actor.address.as_deref()).actor(name)
    }

    /// Fails only if the controller cannot be asked.
    pub async fn status(&self) -> Result<Status> {
        let Roster { cluster, mut actors, view, clients } = self.roster().await?;
        for unit in view.units.iter().map(|unit| &unit.identity) {
            let (name, node, address) =
                (unit.name.clone(), unit.node.clone(), unit.address.clone());
            let joined = PlacedActor { name, kind: ActorKind::Storage, node, address };
            match actors.iter_mut().find(|actor| actor.name == unit.name) {
                Some(placed) => *placed = joined,
                None => actors.push(joined),
            }
        }
        let inspect = async |placed: PlacedActor| {
            let snapshot = self.actor(&placed).call(&Inspect, Deadline::after(PATIENCE)).await;
            let is_up = view
                .units
                .iter()
                .any(|unit| unit.identity.name == placed.name && unit.state == UnitState::Up);
            let problem = match &snapshot {
                Err(error) => Some(error.to_string()),
                Ok(_) if placed.kind == ActorKind::Storage && !is_up => {
                    Some("it is not reporting to the controller".into())
                }
                Ok(_) => None,
            };
            ActorStatus { placed, snapshot: snapshot.ok(), problem }
        };
        Ok(Status { cluster, actors: join_all(actors.into_iter().map(inspect)).await, clients })
    }

    fn node(&self, address: Option<&str>) -> Arc<Link> {
        let address = address.unwrap_or(&self.address);
        let mut links = self.links.lock();
        links
            .entry(address.into())
            .or_insert_with(|| Link::remote(address, self.token.clone()))
            .clone()
    }
}

impl Status {
    pub fn is_healthy(&self) -> bool {
        self.actors.iter().all(|actor| actor.problem.is_none())
    }
}
