//! A deployment in the words of an engine that starts and restarts processes.

mod affinity;
mod kubernetes;
mod systemd;
mod yaml;

use std::collections::HashSet;

pub use kubernetes::Kubernetes;
pub use systemd::Systemd;
use tensorferry_deployment::Deployment;
use tensorferry_protocol::{ActorKind, RdmaSettings, Transport};

/// What the deployment file is called where a node finds it.
const FILE_NAME: &str = "deployment.json";
/// The token's file, beside it.
const TOKEN_NAME: &str = "token";

/// How long a node that is told to stop may move its rows away, and when it is killed.
const MOVE_SECONDS: u32 = 90;
const STOP_SECONDS: u32 = 120;

/// The nodes that have RDMA settings or are at either end of an `rdma` link.
fn rdma_nodes(deployment: &Deployment) -> HashSet<&str> {
    let mut nodes = HashSet::new();
    for from in &deployment.actors {
        if from.rdma != RdmaSettings::default() {
            nodes.insert(&*from.node);
        }
        for to in deployment.actors_of(ActorKind::Storage) {
            if deployment.link(from, to).transport == Transport::Rdma {
                nodes.extend([&*from.node, &*to.node]);
            }
        }
    }
    nodes
}
