//! Every node that `up` may have started for a cluster. It is kept in the controller's folder, so
//! that a node can still be found once it has left the file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tensorferry_deployment::{Deployment, Node, Ssh};

use super::{Host, host::Survey, shell_word, side_by_side};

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

/// Looks at the file's nodes in their order, and then at those that have left it.
pub(super) async fn survey_all(deployment: &Deployment) -> Result<Vec<Found>> {
    let look = async |node: &Node, is_in_file| {
        let host = Host::of(deployment, node).await;
        Found { survey: host.survey().await, host, is_in_file }
    };
    let mut found = side_by_side(deployment.nodes.iter().map(|node| look(node, true))).await;
    let home = deployment.controller_node();
    let survey =
        found.iter().find(|at| at.host.node == *home).and_then(|at| at.survey.as_ref().ok());
    let Some(Survey { roster, .. }) = survey.filter(|at| !at.roster.is_empty()) else {
        return Ok(found);
    };
    let mut entries: Vec<Entry> = serde_json::from_str(roster).with_context(|| {
        format!("roster.json, in the folder of node {:?}, is damaged", home.name)
    })?;
    entries
        .retain(|entry| !deployment.node(&entry.name).is_ok_and(|at| at.address == entry.address));
    let former = Vec::from_iter(entries.into_iter().map(|entry| entry.into_node(&home.ssh)));
    found.extend(side_by_side(former.iter().map(|node| look(node, false))).await);
    Ok(found)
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
