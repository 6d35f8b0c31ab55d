//! The cluster that `bench` measures: a running one, or a private one that it starts.

use std::time::Duration;

use anyhow::Result;
use tensorferry_actors::client::Client;
use tensorferry_command::Context;
use tensorferry_deployment::Deployment;
use tensorferry_memory::machine;
use tensorferry_protocol::{ActorKind, ErrorKind, random_id, readable, snapshot::PlacedActor};
use tensorferry_workload::bench::{ActorPlace, MeasuredCluster};

use crate::{
    outputs::note,
    own_cluster::OwnCluster,
    setup::{ClusterAccess, Survey},
};

const CLEANING_TIME: Duration = Duration::from_secs(10);
/// In each unit of a private cluster, beyond what the rows take.
const SPARE_BYTES: u64 = 16 << 20;

pub struct Cluster {
    pub access: ClusterAccess,
    pub survey: Survey,
    /// This run's alone.
    pub partition: String,
    /// For a private cluster: its processes, and the memory that they may use together.
    own: Option<(OwnCluster, u64)>,
}

/// The memory that one case takes.
#[derive(Clone, Copy)]
pub struct MemoryNeed {
    pub store_bytes: u64,
    /// In the writer's and the reader's processes together.
    pub client_bytes: u64,
}

impl MemoryNeed {
    fn total_bytes(&self) -> u64 {
        self.store_bytes.saturating_add(self.client_bytes)
    }
}

impl Cluster {
    pub async fn running(access: ClusterAccess, deployment: Option<&Deployment>) -> Result<Self> {
        let survey = access.survey(deployment).await?;
        Ok(Self { access, survey, partition: format!("bench-{:016x}", random_id()), own: None })
    }

    /// With room for the largest of `needs` that this machine can meet.
    pub async fn private(context: &Context, units: u64, needs: &[MemoryNeed]) -> Result<Self> {
        let room = machine::available_memory_bytes() / 10 * 9;
        let met = needs.iter().filter(|need| need.total_bytes() <= room);
        let largest = met.map(|need| need.store_bytes).max().unwrap_or(0);
        let own = OwnCluster::start(context, units as usize, largest / units + SPARE_BYTES).await?;
        let running = Self::running(own.access.clone(), None).await?;
        Ok(Self { own: Some((own, room)), ..running })
    }

    /// The error is `Full` if a private cluster's processes would not fit on this machine.
    pub fn check_memory(&self, need: MemoryNeed) -> tensorferry_protocol::Result<()> {
        match self.own {
            Some((_, room)) if need.total_bytes() > room => {
                let [needed, room] =
                    [need.total_bytes(), room].map(|it| readable::bytes(it as f64));
                Err(ErrorKind::Full
                    .error(format!("it needs {needed} of memory, and {room} can be spared")))
            }
            _ => Ok(()),
        }
    }

    /// With its units, and those of its writers and readers that take part.
    pub fn describe<'a>(&self, clients: impl Iterator<Item = &'a PlacedActor>) -> MeasuredCluster {
        let place = |name: &str, kind: ActorKind, node: &str| ActorPlace {
            name: name.into(),
            kind: kind.name().into(),
            node: node.into(),
        };
        let members = &self.survey.members;
        let units = members.view.units.iter().map(|unit| &unit.identity);
        let units = units.map(|unit| place(&unit.name, ActorKind::Storage, &unit.node));
        MeasuredCluster {
            name: members.cluster.clone(),
            address: self.access.address.clone(),
            private: self.own.is_some(),
            actors: clients.map(|it| place(&it.name, it.kind, &it.node)).chain(units).collect(),
        }
    }

    /// Needs no node but the controller's.
    pub async fn remove_rows(&self) {
        if self.own.is_some() {
            return;
        }
        let options = self.access.options().name("bench").timeout(CLEANING_TIME);
        let remove = async {
            let client = Client::connect_with(&options.connect_timeout(CLEANING_TIME / 2)).await?;
            let removed = client.clear_partition(&self.partition).await;
            client.close().await;
            removed
        };
        if let Err(error) = remove.await {
            note(&format!("warning: the partition {} may be left over: {error}", self.partition));
        }
    }
}
