//! The machines and the cluster that a result was measured on. They go into its `config`, so that
//! `history` compares like with like.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, thread,
    time::Duration,
};

use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tensorferry_access as access;
use tensorferry_actors::{client::ClientOptions, node::Service};
use tensorferry_deployment::Deployment;
use tensorferry_inspect::Inspector;
use tensorferry_protocol::{ActorKind, Result, codec, request, snapshot::Members};
use tensorferry_transport::{
    Token,
    message::{Address, Deadline, Incoming, Link, PeerId},
};

/// The name under which a node says what machine it is on.
pub const MACHINE: &str = "@machine";
const PATIENCE: Duration = Duration::from_secs(3);

/// The way into a running cluster.
#[derive(Clone)]
pub struct ClusterAccess {
    /// Of the controller's node.
    pub address: String,
    pub token: Token,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The processor's model and the number of cores.
    pub kind: String,
    /// Equal for processes that share a kernel and a network namespace.
    pub host: String,
}

#[derive(Serialize, Deserialize)]
struct DescribeMachine;
request!(DescribeMachine, "describe_machine" => Machine);

/// A cluster's members, and the machines of their nodes.
pub struct Survey {
    pub members: Members,
    /// By name.
    pub nodes: BTreeMap<String, SurveyedNode>,
}

pub struct SurveyedNode {
    /// None for the controller's.
    pub address: Option<String>,
    /// None if it did not answer.
    pub machine: Option<Machine>,
}

impl ClusterAccess {
    pub fn at(address: &str) -> Result<Self> {
        Ok(Self { address: address.into(), token: access::client_token(address, None)? })
    }

    pub fn of(deployment: &Deployment) -> Result<Self> {
        let address = deployment.controller_node().address.clone();
        let named = access::named_token(Some(deployment))?;
        Ok(Self { token: access::client_token(&address, named.as_deref())?, address })
    }

    pub fn inspector(&self) -> Inspector {
        Inspector::new(&self.address, self.token.clone())
    }

    pub fn options(&self) -> ClientOptions {
        let options = ClientOptions::new().address(&self.address);
        // Left unset, a token that the cluster need not ask for is found again in the same way.
        match (self.token.required(), self.token.is_set()) {
            (None, true) => options,
            (token, _) => options.token(token.unwrap_or_default()),
        }
    }

    /// A service on the node at `address`, or else on the controller's, over a link of its own.
    pub fn service(&self, address: Option<&str>, name: &str) -> Address {
        Link::remote(address.unwrap_or(&self.address), self.token.clone()).actor(name)
    }

    /// The controller knows only the nodes that have an actor, so a `deployment` may add others.
    pub async fn survey(&self, deployment: Option<&Deployment>) -> Result<Survey> {
        let members = self.inspector().members().await?;
        let listed = deployment.iter().flat_map(|deployment| &deployment.nodes);
        let listed = listed.map(|node| (node.name.clone(), Some(node.address.clone())));
        let placed = members.actors.iter().map(|it| (it.node.clone(), it.address.clone()));
        let units = members.view.units.iter().map(|unit| &unit.identity);
        let joined = units.map(|unit| (unit.node.clone(), unit.address.clone()));
        let addresses = BTreeMap::from_iter(listed.chain(placed).chain(joined));
        let nodes = addresses.into_iter().map(async |(name, address)| {
            let node = self.service(address.as_deref(), MACHINE);
            let machine = node.call(&DescribeMachine, Deadline::traced(PATIENCE, 0)).await.ok();
            (name, SurveyedNode { address, machine })
        });
        Ok(Survey { nodes: join_all(nodes).await.into_iter().collect(), members })
    }
}

impl Survey {
    pub fn machine(&self, node: &str) -> Option<&Machine> {
        self.nodes.get(node)?.machine.as_ref()
    }

    /// Whether two nodes are known to be on one host.
    pub fn share_a_host(&self, one: &str, other: &str) -> bool {
        self.machine(one).zip(self.machine(other)).is_some_and(|(a, b)| a.host == b.host)
    }

    /// The kinds of machine that the nodes are on.
    pub fn machine_kinds(&self) -> String {
        let kinds = BTreeSet::from_iter(self.machines().map(|machine| machine.kind.as_str()));
        Vec::from_iter(kinds).join("; ")
    }

    /// It has no name or address, which may differ between runs that are alike.
    pub fn shape(&self) -> Value {
        let Members { actors, view, .. } = &self.members;
        let placed = actors.iter().filter(|actor| actor.kind == ActorKind::Storage);
        let joined = view.units.iter().map(|unit| &unit.identity.name);
        let units = BTreeSet::from_iter(placed.map(|unit| &unit.name).chain(joined));
        let hosts = BTreeSet::from_iter(self.machines().map(|machine| &machine.host));
        json!({
            "hosts": hosts.len(),
            "nodes": self.nodes.len(),
            "units": units.len(),
            "replicas": view.replicas,
            "placement": view.placement,
            "machines": self.machine_kinds(),
        })
    }

    fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.nodes.values().filter_map(|node| node.machine.as_ref())
    }
}

/// For a test whose clients run in this process. A cluster that has gone is left out.
pub async fn add_to_config(config: &mut Value, cluster: Option<&ClusterAccess>) {
    let here = Machine::this();
    if let Some(cluster) = cluster
        && let Ok(survey) = cluster.survey(None).await
    {
        config["cluster"] = survey.shape();
        config["cluster"]["on_this_host"] = survey.machines().any(|it| it.host == here.host).into();
    }
    config["machine"] = here.kind.into();
}

impl Machine {
    pub fn this() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let processors = read("/proc/cpuinfo");
        let mut facts = processors.lines().filter_map(|line| line.split_once(':'));
        // Arm's processors give a part number in place of a name.
        let model = facts.find(|(name, _)| ["model name", "CPU part"].contains(&name.trim()));
        let model = model.map_or("unknown processor", |(_, model)| model.trim());
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let network = fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
        Self {
            kind: format!("{model}, {}, {cores} cores", std::env::consts::ARCH),
            host: format!(
                "{} {}",
                read("/proc/sys/kernel/random/boot_id").trim(),
                network.display()
            ),
        }
    }
}

impl Service for Machine {
    fn deliver(&self, _: &str, incoming: Incoming) {
        let mut replier = incoming.replier;
        replier.dequeued();
        replier.send(Ok(&codec::encode(self)), Bytes::new());
    }

    fn disconnected(&self, _: PeerId) {}
}
