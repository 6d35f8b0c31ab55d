//! Clusters that could be mistaken for a file's own: they have its name, or its controller's address.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use tensorferry_deployment::Deployment;
use tensorferry_protocol::readable::with_marks;

use super::{Program, judge::Judge, question::Question, roster::Found, side_by_side};

/// One that `up` started from another file, or from an earlier state of this one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stranger {
    cluster: String,
    /// Its controller's.
    node: String,
    address: String,
}

impl Stranger {
    fn of(deployment: &Deployment) -> Self {
        let home = deployment.controller_node();
        let cluster = deployment.cluster.name.clone();
        Self { cluster, node: home.name.clone(), address: home.address.clone() }
    }

    pub(super) fn describe(&self) -> String {
        let Self { cluster, node, address } = self;
        with_marks(format!(
            "a cluster named {cluster:?} runs, with its controller on node {node:?} at {address}"
        ))
    }
}

/// Those on the file's hosts. It looks only if the file's own controller was not found.
pub(super) async fn find(deployment: &Deployment, found: &[Found]) -> BTreeSet<Stranger> {
    if found.iter().any(Found::runs_controller) {
        return BTreeSet::new();
    }
    let known = Vec::from_iter(found.iter().map(|at| &at.host));
    let reached = found.iter().filter(|at| at.is_in_file && at.survey.is_ok());
    let machines = BTreeMap::from_iter(reached.map(|at| (at.host.machine(), &at.host)));
    let files = side_by_side(machines.values().map(|host| host.neighbours(&known))).await;
    let own = Stranger::of(deployment);
    let all = files.iter().flatten().flatten().map(Stranger::of);
    all.filter(|at| *at != own && (at.cluster == own.cluster || at.address == own.address))
        .collect()
}

/// Refuses to start nodes that would join another cluster, and displace its units.
pub(super) async fn check(
    deployment: &Deployment,
    found: &[Found],
    program: &Program,
) -> Result<()> {
    let (home, strangers) = (deployment.controller_node(), find(deployment, found).await);
    if let Some(stranger) = strangers.iter().find(|at| at.address == home.address) {
        bail!(
            "{}. This file has other names for that address, so nothing was touched. Put the names \
             back, or give the controller another address. To rename a cluster, go through a \
             checkpoint, and run `down` with the old names",
            stranger.describe()
        );
    }
    let unused = found.iter().find(|at| at.host.node == *home && at.survey.is_ok());
    if let Some(Found { host, .. }) = unused.filter(|_| !found.iter().any(Found::runs_controller))
        // The launch reports a host that cannot run the command.
        && let Ok(command) = program.provide(host).await
        && (Judge { host, command }).ask(Question::Listens).await.unwrap_or(false)
    {
        bail!(
            "something already listens on {}, and `up` has no record of starting it from this \
             file, so nothing was touched. Stop it, or give the controller another address. If \
             the file's run_dir has changed, put that back",
            home.address
        );
    }
    for stranger in strangers {
        eprintln!(
            "warning: {}. This file shares no node with it, and so stands for a second cluster, \
             without its rows. To move a cluster, go through a checkpoint, and run `down` with the \
             old addresses",
            stranger.describe()
        );
    }
    Ok(())
}
