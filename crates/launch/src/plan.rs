//! Compares a deployment with what runs, and refuses a change that would lose rows. It alters nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use tensorferry_deployment::{Actor, Deployment, Format, Node};
use tensorferry_protocol::{ActorKind, WIRE_VERSION, cluster::UnitState};

use super::{
    Host, Program,
    difference::differences,
    disks, every,
    host::{Running, unit_claim},
    judge::Judge,
    question::{Holdings, Losses, Question},
    room,
    roster::{Found, survey_all},
    schedule::{Sketch, Step, schedule},
    side_by_side, strangers,
    token::{self, Token},
};

pub struct Plan<'a> {
    pub(super) deployment: &'a Deployment,
    /// The same as a node reads it, beside its token and its journal.
    for_nodes: Deployment,
    pub(super) program: Program,
    pub token: Option<Token>,
    /// The nodes whose hosts answered.
    pub(super) sites: Vec<Site>,
    /// The others, each with why not.
    pub(super) unreachable: Vec<(Host, anyhow::Error)>,
    /// None unless the controller runs and answers.
    holdings: Option<Holdings>,
}

pub(super) struct Site {
    pub host: Host,
    pub is_in_file: bool,
    pub running: Option<Running>,
    differences: Vec<String>,
}

#[derive(Serialize)]
pub struct Change<'a> {
    pub node: &'a str,
    pub action: Action,
    pub differences: &'a [String],
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Start,
    Restart,
    Remove,
    /// It has left the file, and had ended already.
    Forget,
}

impl Site {
    pub(super) fn action(&self) -> Option<Action> {
        match (self.is_in_file, self.running.is_some()) {
            (true, false) => Some(Action::Start),
            (true, true) => (!self.differences.is_empty()).then_some(Action::Restart),
            (false, is_running) => is_running.then_some(Action::Remove),
        }
    }

    fn must_stop(&self) -> bool {
        self.action().is_some_and(|action| action != Action::Start)
    }
}

impl<'a> Plan<'a> {
    /// `file_name` is for advice.
    pub async fn make(
        deployment: &'a Deployment,
        file_name: &str,
        program: Program,
    ) -> Result<Self> {
        let (mut sites, mut unreachable, mut departed) = (Vec::new(), Vec::new(), Vec::new());
        let found = survey_all(deployment).await?;
        strangers::check(deployment, &found, &program).await?;
        for Found { host, is_in_file, survey } in found {
            match survey.map(|survey| survey.running) {
                Ok(running) => {
                    sites.push(Site { host, is_in_file, running, differences: Vec::new() })
                }
                Err(error) if is_in_file => unreachable.push((host, error)),
                Err(error) => departed.push((host, error)),
            }
        }
        let in_use = sites.iter().find_map(|site| site.running.as_ref()?.token.as_deref());
        let token = token::resolve(deployment, in_use)?;
        let mut for_nodes = deployment.clone();
        for_nodes.cluster.token_file = token.as_ref().map(|_| "token".into());
        if for_nodes.cluster.needs_state_dir() {
            for_nodes.cluster.state_dir = Some("journal".into());
        }
        let for_nodes = Deployment::parse(&for_nodes.to_json(), Format::Json)?;
        let mut plan =
            Self { deployment, for_nodes, program, token, sites, unreachable, holdings: None };
        plan.check_compatible(file_name)?;
        if let Some(home) = plan.home().filter(|home| home.running.is_some()) {
            let judge = Judge { host: &home.host, command: plan.program.find(&home.host).await? };
            plan.holdings = judge.holdings().await.ok();
        }
        for (host, error) in departed {
            match plan.holdings.as_ref().is_some_and(|at| at.has_live_units_on(&host.node.name)) {
                true => plan.unreachable.push((host, error)),
                false => eprintln!("note: forgetting a node that has left the file: {error:#}"),
            }
        }
        plan.find_differences().await?;
        Ok(plan)
    }

    pub fn changes(&self) -> Vec<Change<'_>> {
        let changes = self.sites.iter().filter_map(|site| {
            let (node, differences) = (&site.host.node.name, &site.differences);
            let is_named = self.deployment.node(node).is_ok();
            let action = match site.action() {
                Some(Action::Start) if self.predecessor(site).is_some() => Action::Restart,
                Some(Action::Remove) if self.successor(site).is_some() => return None,
                None if !is_named && self.holdings.is_some() => Action::Forget,
                action => action?,
            };
            Some(Change { node, action, differences })
        });
        changes.collect()
    }

    /// A node whose address changes is two sites: this gives the one that runs for the one in the file.
    fn predecessor(&self, site: &Site) -> Option<&Site> {
        self.namesake(site, Action::Remove).filter(|_| site.action() == Some(Action::Start))
    }

    fn successor(&self, site: &Site) -> Option<&Site> {
        self.namesake(site, Action::Start)
    }

    fn namesake(&self, site: &Site, action: Action) -> Option<&Site> {
        let name = &site.host.node.name;
        self.sites.iter().find(|at| at.host.node.name == *name && at.action() == Some(action))
    }

    /// The units that the controller still waits for, on nodes that have ended and left the file.
    pub(super) fn forgotten_units(&self, holdings: &Holdings) -> Vec<String> {
        let changes = self.changes();
        let gone = changes.iter().filter(|change| change.action == Action::Forget);
        let units = gone.flat_map(|change| holdings.units_on(change.node));
        let down = units.filter(|unit| unit.state == UnitState::Down);
        down.map(|unit| unit.identity.name.clone()).collect()
    }

    /// As they are now. None if the controller cannot be asked.
    pub async fn losses(&self) -> Option<Losses> {
        self.judge().await?.ask(Question::Losses).await.ok()
    }

    /// None unless the controller's node runs now.
    pub(super) async fn judge(&self) -> Option<Judge<'_>> {
        let host = &self.home()?.host;
        host.survey().await.ok()?.running?;
        Some(Judge { host, command: self.program.find(host).await.ok()? })
    }

    /// An error that names each host which did not answer.
    pub fn check_reachable(&self) -> Result<()> {
        every(self.unreachable.iter().map(|(_, error)| Err::<(), _>(anyhow!("{error:#}"))))
            .map(drop)
    }

    /// Whether the rows would last through it, as far as that can be known before it begins.
    pub fn check_safe(&self) -> Result<()> {
        let is_hung = self.holdings.is_none() && self.home().is_some_and(|at| at.running.is_some());
        ensure!(
            !is_hung || !self.stops_nodes(),
            "the controller runs but does not answer, so no rows can be moved"
        );
        self.steps(self.holdings.as_ref(), &[]).map(drop)
    }

    /// With a host out of reach, nodes are only started: one more that is away could be too many.
    pub(super) fn stops_nodes(&self) -> bool {
        self.unreachable.is_empty() && self.sites.iter().any(Site::must_stop)
    }

    pub(super) fn home(&self) -> Option<&Site> {
        self.sites.iter().find(|site| site.host.node == *self.deployment.controller_node())
    }

    pub(super) fn node_file(&self) -> String {
        self.for_nodes.to_json()
    }

    /// The site's units whose rows stay on their disks while it restarts.
    pub(super) fn lasting<'b>(&self, site: &'b Site) -> Vec<&'b Actor> {
        let Some(running) = site.running.as_ref().filter(|_| site.is_in_file) else {
            return Vec::new();
        };
        disks::lasting(&running.deployment, &self.for_nodes, &site.host.node.name)
    }

    /// The nodes to start before anything else: those that take no running unit's name.
    pub(super) fn first_starts(&self) -> Result<Vec<usize>> {
        Ok(match self.steps(self.holdings.as_ref(), &[])?.into_iter().next() {
            Some(Step::Start(sites)) => sites,
            _ => Vec::new(),
        })
    }

    /// What is left to do once the sites at `started` run.
    pub(super) fn steps(
        &self,
        holdings: Option<&Holdings>,
        started: &[usize],
    ) -> Result<Vec<Step>> {
        let (nodes, replicas) =
            (self.sketches(holdings, started), self.deployment.cluster.replicas);
        let steps = schedule(&nodes, holdings.is_some_and(|at| replicas < at.replicas));
        let steps = steps.map_err(|claim| {
            anyhow!("{claim} is taken by a node that cannot be stopped from here")
        })?;
        if let Some(holdings) = holdings.filter(|_| self.stops_nodes()) {
            self.check_journal(holdings)?;
            room::check(&nodes, &steps, holdings, replicas)?;
        }
        Ok(steps)
    }

    /// One for each site, and then for each other node that the controller knows.
    fn sketches(&self, holdings: Option<&Holdings>, started: &[usize]) -> Vec<Sketch> {
        let sketch = |host: &Host, deployment: &Deployment| {
            let actors = deployment.actors_on(&host.node.name);
            let units = actors.filter(|actor| actor.kind == ActorKind::Storage);
            (host.claims(deployment), units.map(disks::capacity_bytes).sum::<u64>())
        };
        let stops_nodes = self.stops_nodes();
        let mut nodes = Vec::from_iter(self.sites.iter().enumerate().map(|(at, site)| {
            let name = &site.host.node.name;
            let wanted = site.is_in_file.then(|| sketch(&site.host, self.deployment));
            let running =
                site.running.as_ref().map(|running| sketch(&site.host, &running.deployment));
            Sketch {
                name: name.clone(),
                has_controller: site.host.node == *self.deployment.controller_node(),
                running: if started.contains(&at) { wanted.clone() } else { running },
                wanted,
                must_stop: stops_nodes && site.must_stop(),
                lasting_bytes: self.lasting(site).into_iter().map(disks::capacity_bytes).sum(),
            }
        }));
        let mut others = BTreeMap::<_, (BTreeSet<_>, u64)>::new();
        for unit in
            holdings.iter().flat_map(|at| &at.units).filter(|at| at.state != UnitState::Down)
        {
            if !nodes.iter().any(|node| node.name == unit.identity.node) {
                let (names, bytes) = others.entry(&unit.identity.node).or_default();
                names.insert(unit_claim(&unit.identity.name));
                *bytes += unit.identity.capacity_bytes;
            }
        }
        nodes.extend(others.into_iter().map(|(name, units)| Sketch {
            name: name.clone(),
            running: Some(units),
            ..Sketch::default()
        }));
        nodes
    }

    async fn find_differences(&mut self) -> Result<()> {
        let found = side_by_side(self.sites.iter().map(async |site| {
            let name = &site.host.node.name;
            let running = self.predecessor(site).unwrap_or(site).running.as_ref();
            let Some(running) = running.filter(|_| site.is_in_file) else { return Ok(Vec::new()) };
            let mut lines = differences(&running.deployment, &self.for_nodes, name);
            let build = self.program.build_on(&site.host).await?;
            if build != running.build {
                lines.push(format!("build: {:.8} -> {build:.8}", running.build));
            }
            // An `up` that was interrupted may have left them so.
            let mut units = self.holdings.iter().flat_map(|holdings| holdings.units_on(name));
            if lines.is_empty() && units.any(|unit| unit.state == UnitState::Draining) {
                lines.push("its units were drained, and take no data".into());
            }
            Ok(lines)
        }));
        let found = every(found.await)?;
        self.sites.iter_mut().zip(found).for_each(|(site, lines)| site.differences = lines);
        Ok(())
    }

    /// Refuses what no order of restarts could do, since old and new nodes could not talk.
    fn check_compatible(&self, file_name: &str) -> Result<()> {
        let secret = self.token.as_ref().map(|token| &*token.secret);
        let Node { name, address, .. } = self.deployment.controller_node();
        for Site { host, running, .. } in &self.sites {
            let Some(running) = running else { continue };
            let Node { name: old_name, address: old_address, .. } =
                running.deployment.controller_node();
            let (fault, saver) = if running.wire_version != WIRE_VERSION {
                let theirs = running.wire_version;
                let fault = format!("speaks wire version {theirs}, and this build {WIRE_VERSION}");
                (fault, "with the release that runs now")
            } else if running.token.as_deref() != secret {
                ("runs with another token".into(), "with the old token")
            } else if old_address != address || old_name != name {
                let fault = format!("has its controller on node {old_name:?} at {old_address}");
                (fault, "from the controller that runs now")
            } else {
                continue;
            };
            // The journal that `up` chooses is in the folder of the controller's node.
            let leaves_journal = self.deployment.cluster.needs_state_dir()
                && (old_address != address || old_name != name);
            let disks = match leaves_journal && disks::has_disks(&running.deployment) {
                true => {
                    "\nThe new controller starts empty, so give the units another disk_dir too."
                }
                false => "",
            };
            bail!(
                "{} {fault}, so the cluster cannot change node by node, and nothing was touched. \
                 To keep the rows, stop your programs and go through a checkpoint, in a folder \
                 that every node has:\n  \
                 tensorferry checkpoint save DIR --address {old_address}    # {saver}\n  \
                 tensorferry down {file_name} --discard\n  \
                 tensorferry up {file_name}\n  \
                 tensorferry checkpoint load DIR --address {address}{disks}",
                host.place()
            );
        }
        Ok(())
    }

    fn check_journal(&self, holdings: &Holdings) -> Result<()> {
        let home = self.home().context("the controller's host is out of reach")?;
        let Some(running) = home.running.as_ref().filter(|_| home.must_stop()) else {
            return Ok(());
        };
        let old = &running.deployment.cluster.state_dir;
        let new = &self.for_nodes.cluster.state_dir;
        let cause = if old.is_none() { "it keeps no journal" } else { "its state_dir changes" };
        ensure!(
            holdings.kept_rows == 0 || old.is_some() && old == new,
            "restarting the controller would lose {} rows, since {cause}. Save a checkpoint, run \
             `down --discard` and `up`, and load it",
            holdings.kept_rows
        );
        Ok(())
    }
}
