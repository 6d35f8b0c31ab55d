//! The nodes of one story, and an operator's view of them.

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use fastrand::Rng;
use tensorferry_deployment::{Deployment, Disk, Format};
use tensorferry_protocol::{
    Incarnation, Result,
    cluster::{UnitState, ViewCluster},
    copies::{Redundancy, ViewRedundancy},
    random_id,
    snapshot::Inspect,
};
use tensorferry_transport::{
    Token,
    message::{
        Deadline,
        simulated::{Network, Process},
    },
};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::{millis, one_in};
use crate::{
    client::thread::ClientThread,
    node::actors::NodeActors,
    session::{Ask, ClientContext, LinkRules, Operation, Role, Settings},
};

/// The first has the controller, and the last two share a host.
pub(super) const NODES: [&str; 5] = ["home", "a", "b", "c.0", "c.1"];
/// Of sessions and of units.
pub(super) const TIMEOUT: Duration = Duration::from_secs(6);
const UNIT_MEMORY: &str = "1MiB";
/// Where units have disks. Most rows are then on those alone.
const CACHE_BYTES: u64 = 256 << 10;
const DISK_BYTES: u64 = 1 << 20;

pub(super) struct Cluster {
    pub network: Arc<Network>,
    pub replicas: u32,
    /// Whether every reply waits for a sync, so that a power cut loses nothing.
    pub syncs: bool,
    pub home_has_unit: bool,
    pub has_disks: bool,
    pub nodes: RefCell<Vec<Arc<Process>>>,
    /// No fault touches it.
    pub operator: Arc<ClientThread>,
    deployment: Rc<Deployment>,
    /// Of units that have been killed.
    dead: RefCell<Vec<Incarnation>>,
}

fn address(node: usize) -> String {
    format!("192.0.2.{}:7400", node + 1)
}

pub(super) fn unit_name(node: usize) -> String {
    format!("unit-{node}")
}

/// Starts a client's actors in the current process.
pub(super) async fn connect() -> Arc<ClientThread> {
    let (token, links) = (Token::new(None), LinkRules::default());
    let settings =
        Settings { address: address(0), token, links, name: "simulated".into(), node: None };
    let (started, start) = oneshot::channel();
    actix::spawn(ClientThread::serve(settings, None, |client| _ = started.send(client)));
    start.await.unwrap()
}

impl Cluster {
    pub(super) async fn start() -> Self {
        let (replicas, syncs, home_has_unit) =
            (if one_in(3) { 1 } else { 2 }, one_in(2), one_in(3));
        let mut text = format!(
            "[cluster]\nreplicas = {replicas}\nstate_dir = 'state'\nsync = {syncs}\n\
             unit_timeout = '{TIMEOUT:?}'\nsession_timeout = '{TIMEOUT:?}'\ncopy_rate = '1MiB'\n\
             [[actor]]\nkind = 'controller'\nnode = 'node-0'\n"
        );
        for node in 0..NODES.len() {
            text += &format!("[[node]]\nname = 'node-{node}'\naddress = '{}'\n", address(node));
            if node > 0 || home_has_unit {
                text += &format!(
                    "[[actor]]\nkind = 'storage'\nname = '{}'\nnode = 'node-{node}'\nmemory = '{UNIT_MEMORY}'\n",
                    unit_name(node)
                );
            }
        }
        let (mut deployment, has_disks) =
            (Deployment::parse(&text, Format::Toml).unwrap(), one_in(2));
        for unit in deployment.actors.iter_mut().filter(|at| has_disks && at.memory_bytes > 0) {
            unit.memory_bytes = CACHE_BYTES;
            unit.disk = Some(Disk { bytes: DISK_BYTES, dir: "disks".into(), is_scratch: false });
        }
        let deployment = Rc::new(deployment);
        let network = Network::new(Rng::with_seed(random_id()));
        let (connected, operator) = oneshot::channel();
        network.start("operator", async { _ = connected.send(connect().await) });
        let (operator, (nodes, dead)) = (operator.await.unwrap(), Default::default());
        let cluster = Self {
            network,
            replicas,
            syncs,
            home_has_unit,
            has_disks,
            nodes,
            operator,
            deployment,
            dead,
        };
        cluster.nodes.replace((0..NODES.len()).map(|node| cluster.start_node(node)).collect());
        cluster.wait_until_whole().await;
        cluster
    }

    fn start_node(&self, node: usize) -> Arc<Process> {
        let deployment = self.deployment.clone();
        self.network.start(NODES[node], async move {
            let (name, (failed, mut failures)) = (format!("node-{node}"), mpsc::channel(1));
            let (_hosted, directory) =
                NodeActors::start(&deployment, &name, Token::new(None), failed).unwrap();
            actix::spawn(async move {
                Process::current().unwrap().listen(&address(node), directory).await
            });
            panic!("{name} failed: {}", failures.recv().await.unwrap());
        })
    }

    pub(super) fn node(&self, node: usize) -> Arc<Process> {
        self.nodes.borrow()[node].clone()
    }

    pub(super) fn restart(&self, node: usize) {
        self.nodes.borrow_mut()[node] = self.start_node(node);
    }

    /// Notes the node's unit, so that no later view counts it as whole.
    pub(super) async fn doom(&self, node: usize) {
        let units = self.insist(|| Ask(ViewCluster)).await.units.into_iter();
        let own = units.filter(|unit| unit.identity.name == unit_name(node));
        self.dead.borrow_mut().extend(own.map(|unit| unit.identity.incarnation));
    }

    /// Repeats an operation until it succeeds.
    pub(super) async fn insist<O: Operation>(&self, operation: impl Fn() -> O) -> O::Output {
        loop {
            match self.operator.run(operation(), TIMEOUT, None).await {
                Ok(output) => return output,
                Err(_) => sleep(millis(100..500)).await,
            }
        }
    }

    /// Until every unit is alive and up, and has all its copies.
    pub(super) async fn wait_until_whole(&self) {
        loop {
            let units = self.insist(|| Ask(ViewCluster)).await.units;
            let alive = units.iter().filter(|unit| {
                unit.state != UnitState::Down
                    && !self.dead.borrow().contains(&unit.identity.incarnation)
            });
            if alive.count() == NODES.len() - usize::from(!self.home_has_unit)
                && self.insist(|| Ask(ViewRedundancy)).await == Redundancy::default()
            {
                return;
            }
            sleep(millis(200..800)).await;
        }
    }
}

/// Adds up what the units say is in use.
pub(super) struct UsedBytes;

impl Operation for UsedBytes {
    const NAME: &'static str = "used_bytes";
    type Output = u64;

    fn role(&self) -> Role {
        Role::Reader
    }

    async fn run(self, context: &ClientContext, deadline: Deadline) -> Result<u64> {
        let mut bytes = 0;
        for unit in &context.session.refresh_view(deadline).await?.cluster.units {
            let snapshot = context.link(&unit.identity).address.call(&Inspect, deadline).await?;
            bytes += snapshot.memory.expect("it is a unit").used_bytes;
            bytes += snapshot.disk.map_or(0, |disk| disk.used_bytes + disk.unwritten_bytes);
        }
        Ok(bytes)
    }
}
