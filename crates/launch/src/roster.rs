//! Every node that `up` may have started for a cluster. It is kept in the controller's folder, so
//! that a node can still be found once it has left the file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tensorferry_deployment::{Deployment, Node, Ssh, host_and_port};

use super::{
    Host,
    host::{Running, Survey},
    shell_word, side_by_side,
};

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    address: String,
    host: Option<String>,
    user: Option<String>,
    port: Option<u16>,
    identity_file: Option<PathBuf>,
    config_file: Option<PathBuf>,
}

/// A node's host, and what was found there.
pub(super) struct Found {
    pub host: Host,
    pub is_in_file: bool,
    pub survey: Result<Survey>,
}

impl Found {
    pub(super) fn running(&self) -> Option<&Running> {
        self.survey.as_ref().ok()?.running.as_ref()
    }

    /// Whether it runs the controller, whatever the file now says.
    pub(super) fn runs_controller(&self) -> bool {
        self.running().is_some_and(|at| is_same(at.deployment.controller_node(), &self.host.node))
    }
}

/// Whether they have the same folder.
pub(super) fn is_same(one: &Node, other: &Node) -> bool {
    one.name == other.name && one.address == other.address
}

/// Looks at the file's nodes in their order, and then at those that have left it.
pub(super) async fn survey_all(deployment: &Deployment) -> Result<Vec<Found>> {
    let look = async |node: &Node, is_in_file| {
        let host = Host::of(deployment, node).await;
        Found { survey: host.survey().await, host, is_in_file }
    };
    let mut found = side_by_side(deployment.nodes.iter().map(|node| look(node, true))).await;
    // The nodes that run may follow a controller that the file no longer has.
    let mut homes = vec![deployment.controller_node().clone()];
    for home in found.iter().filter_map(|at| Some(at.running()?.deployment.controller_node())) {
        if !homes.iter().any(|known| is_same(known, home)) {
            let ssh = on_same_host(deployment, home).map_or(&home.ssh, |node| &node.ssh).clone();
            homes.push(Node { ssh, ..home.clone() });
        }
    }
    for home in &homes {
        let known = found.iter().position(|at| is_same(&at.host.node, home));
        let at = known.unwrap_or(found.len());
        if known.is_none() {
            found.push(look(home, false).await);
        }
        let Some(survey) = found[at].survey.as_ref().ok().filter(|at| !at.roster.is_empty()) else {
            continue;
        };
        let entries: Vec<Entry> = serde_json::from_str(&survey.roster).with_context(|| {
            format!("roster.json, in the folder of node {:?}, is damaged", home.name)
        })?;
        let mut former = Vec::from_iter(entries.into_iter().map(|at| at.into_node(&home.ssh)));
        former.retain(|node| !found.iter().any(|at| is_same(&at.host.node, node)));
        for node in &mut former {
            node.ssh.program = on_same_host(deployment, node).and_then(|at| at.ssh.program.clone());
        }
        found.extend(side_by_side(former.iter().map(|node| look(node, false))).await);
    }
    Ok(found)
}

fn on_same_host<'a>(deployment: &'a Deployment, node: &Node) -> Option<&'a Node> {
    let host = host_and_port(&node.address).0;
    let candidates = deployment.nodes.iter().filter(|at| host_and_port(&at.address).0 == host);
    candidates.min_by_key(|at| at.name != node.name)
}

pub(super) async fn keep<'a>(home: &Host, hosts: impl Iterator<Item = &'a Host>) -> Result<()> {
    let entries = Vec::from_iter(hosts.map(|host| Entry::of(host.node.clone())));
    home.call(&format!("keep_roster {}", shell_word(&serde_json::to_string(&entries)?)))
        .await
        .map(drop)
}

impl Entry {
    fn of(Node { name, address, ssh, .. }: Node) -> Self {
        let Ssh { host, user, port, identity_file, config_file, program: _ } = ssh;
        Self { name, address, host, user, port, identity_file, config_file }
    }

    /// Its files were those of whoever ran `up`, so others use the ones that they have for `home`.
    fn into_node(self, home: &Ssh) -> Node {
        let Self { name, address, host, user, port, identity_file, config_file } = self;
        let here = |file: Option<PathBuf>, own: &Option<PathBuf>| {
            file.and_then(|file| if file.exists() { Some(file) } else { own.clone() })
        };
        let identity_file = here(identity_file, &home.identity_file);
        let config_file = here(config_file, &home.config_file);
        let ssh = Ssh { host, user, port, identity_file, config_file, program: None };
        Node { name, address, ssh, ..Node::default() }
    }
}
