//! Carries out a plan, node by node.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use tensorferry_access as access;
use tensorferry_protocol::{
    ActorKind, WIRE_VERSION,
    events::{EventKind, Notice},
    snapshot::PlacedActor,
};
use tokio::time::{Instant, sleep};

use super::{
    Action, Ending, Host, PlacedLink, Plan, every,
    judge::Judge,
    plan::Site,
    question::Question,
    ready::{Fault, Readiness},
    roster,
    schedule::Step,
    shell_word, side_by_side,
};

const LOG_LINES: usize = 40;
/// A link that fails this often between actors that are up will go on failing.
const LINK_ATTEMPTS: u32 = 3;
/// A node that is taken down again holds nothing worth waiting long for.
const UNDO_GRACE: Duration = Duration::from_secs(5);
/// For the transfers that a node has under way once its rows have moved.
const STOP_GRACE: Duration = Duration::from_secs(30);
/// Settings of this process that its nodes should share.
const PASSED_ON: [&str; 2] = ["TENSORFERRY_LOG", "TENSORFERRY_LOG_FORMAT"];

/// Why a launch that began did not end in a running cluster.
pub struct Failure {
    pub reason: anyhow::Error,
    /// The nodes whose logs may say more.
    suspects: Vec<String>,
}

impl From<anyhow::Error> for Failure {
    fn from(reason: anyhow::Error) -> Self {
        Self { reason, suspects: Vec::new() }
    }
}

pub struct Launch<'a> {
    plan: &'a Plan<'a>,
    /// Marks the processes that this launch starts.
    id: String,
    /// For any one wait.
    patience: Duration,
    /// The sites that it has told to stop, and the one whose stop it has not seen end.
    stopped: RefCell<Vec<usize>>,
    stopping: Cell<Option<usize>>,
}

/// By site: the shell text that runs the command there.
type Commands = BTreeMap<usize, String>;

impl<'a> Launch<'a> {
    pub fn new(plan: &'a Plan, patience: Duration) -> Self {
        let (stopped, stopping) = Default::default();
        Self { plan, id: access::random_hex::<8>(), patience, stopped, stopping }
    }

    /// Returns once every actor and link is up, as far as their hosts can be reached.
    pub async fn run(&self) -> Result<Vec<PlacedLink>, Failure> {
        let Plan { deployment, sites, unreachable, .. } = self.plan;
        let (commands, first) = (self.provide().await?, self.plan.first_starts()?);
        let Some(home) = sites.iter().position(|at| at.host.node == *deployment.controller_node())
        else {
            self.start(&first, &commands).await?;
            return Ok(Vec::new());
        };
        let judge = Judge { host: &sites[home].host, command: commands[&home].clone() };
        let away = || unreachable.iter().map(|(host, _)| host);
        roster::keep(judge.host, sites.iter().map(|site| &site.host).chain(away())).await?;

        let began = Instant::now();
        self.start(&first, &commands).await?;
        if self.plan.stops_nodes() {
            self.await_ready(&judge, self.servers(&first), &first, began).await?;
            self.roll(&judge, &first, &commands).await?;
        }
        let mut placed = deployment.placed_actors();
        placed.retain(|actor| away().all(|host| host.node.name != actor.node));
        let links = self.await_ready(&judge, placed, &first, began).await?;

        if unreachable.is_empty() {
            if self.plan.changes().iter().any(|change| change.action == Action::Forget) {
                let units = self.plan.forgotten_units(&judge.holdings().await?);
                judge.ask::<()>(Question::Stopped(units)).await?;
            }
            roster::keep(judge.host, sites.iter().filter(|at| at.is_in_file).map(|at| &at.host))
                .await?;
            judge.ask::<()>(Question::Applied(deployment.placed_actors(), self.notice())).await?;
        }
        Ok(links)
    }

    /// Has the command on every host that will need it, before any node stops.
    async fn provide(&self) -> Result<Commands> {
        let Plan { deployment, program, sites, .. } = self.plan;
        let needs_it = |site: &Site| {
            site.is_in_file && site.action().is_some()
                || site.host.node == *deployment.controller_node()
        };
        let involved = sites.iter().enumerate().filter(|(_, site)| needs_it(site));
        let provided =
            involved.map(async |(at, site)| Ok((at, program.provide(&site.host).await?)));
        Ok(every(side_by_side(provided).await)?.into_iter().collect())
    }

    async fn roll(
        &self,
        judge: &Judge<'_>,
        started: &[usize],
        commands: &Commands,
    ) -> Result<(), Failure> {
        for step in self.plan.steps(Some(&judge.holdings().await?), started)? {
            match step {
                Step::Stop(at) => {
                    let Site { host, running, .. } = &self.plan.sites[at];
                    let running = running.as_ref().expect("only a node that runs is stopped");
                    let vacated = async {
                        judge.await_copies(self.patience).await?;
                        judge.secure(host, running, &self.plan.lasting(&self.plan.sites[at])).await
                    };
                    vacated.await.with_context(|| format!("{} was left running", host.place()))?;
                    self.stopped.borrow_mut().push(at);
                    self.stopping.set(Some(at));
                    host.stop(STOP_GRACE, false, None).await?;
                    self.stopping.set(None);
                    eprintln!("stopped {}", host.place());
                }
                Step::Start(sites) => {
                    let began = Instant::now();
                    self.start(&sites, commands).await?;
                    self.await_ready(judge, self.servers(&sites), &sites, began).await?;
                }
            }
        }
        Ok(judge.await_copies(self.patience).await?)
    }

    /// The controller and the units of these sites. Links can be tried only once all nodes are back.
    fn servers(&self, sites: &[usize]) -> Vec<PlacedActor> {
        let is_there = |node| sites.iter().any(|&at| self.plan.sites[at].host.node.name == node);
        let placed = self.plan.deployment.placed_actors().into_iter();
        let servers = placed.filter(|actor| match actor.kind {
            ActorKind::Storage => is_there(actor.node.clone()),
            kind => kind == ActorKind::Controller,
        });
        servers.collect()
    }

    /// `new` are the sites that were started after `began`.
    async fn await_ready(
        &self,
        judge: &Judge<'_>,
        actors: Vec<PlacedActor>,
        new: &[usize],
        began: Instant,
    ) -> Result<Vec<PlacedLink>, Failure> {
        let hosts = Vec::from_iter(new.iter().map(|&at| &self.plan.sites[at].host));
        let (deadline, mut link_attempts) = (Instant::now() + self.patience, 0);
        loop {
            let answer = judge.ask::<Readiness>(Question::Ready(actors.clone())).await;
            check_alive(&hosts).await?;
            let mut readiness = answer?;
            link_attempts += u32::from(!readiness.link_faults.is_empty());
            let mut faults = strangers(&hosts, &readiness, began.elapsed());
            faults.append(&mut readiness.actor_faults);
            faults.append(&mut readiness.link_faults);
            if faults.is_empty() {
                return Ok(readiness.links);
            }
            if link_attempts == LINK_ATTEMPTS || Instant::now() >= deadline {
                return Err(not_ready(faults));
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Shows the logs that explain a failure. If no node ran before, it also stops those that this
    /// launch started. In a live cluster they may have been given rows already, so there it only
    /// brings back the nodes that it stopped.
    pub async fn undo(&self, failure: &Failure) {
        let hosts = || self.plan.sites.iter().map(|site| &site.host);
        let in_file = self.plan.sites.iter().filter(|site| site.is_in_file).map(|site| &site.host);
        for host in in_file.filter(|host| failure.suspects.contains(&host.node.name)) {
            match host.latest_log(LOG_LINES).await {
                Ok(log) => eprintln!("the log of {} ends with:\n{}", host.place(), indent(&log)),
                Err(error) => eprintln!("warning: {error:#}"),
            }
        }
        if self.plan.sites.iter().any(|site| site.running.is_some())
            || !self.plan.unreachable.is_empty()
        {
            self.start_as_before().await;
            if self.plan.stops_nodes()
                && let Some(judge) = self.plan.judge().await
            {
                judge.tell_of_drained().await;
            }
            return eprintln!(
                "what runs is left running; `up` can be run again, and goes on from here"
            );
        }
        side_by_side(hosts().map(async |host| {
            let undo = async {
                let ending = host.stop(UNDO_GRACE, false, Some(&self.id)).await?;
                host.remove_journal(Some(&self.id)).await.map(|()| ending)
            };
            match undo.await {
                Ok(Ending::NotRunning) => {}
                Ok(_) => eprintln!("stopped {}", host.place()),
                Err(error) => eprintln!("warning: it may still run: {error:#}"),
            }
        }))
        .await;
    }

    async fn start(&self, sites: &[usize], commands: &Commands) -> Result<()> {
        let file = self.plan.node_file();
        let starts = sites.iter().map(async |at| {
            let host = &self.plan.sites[*at].host;
            self.start_node(host, &commands[at], &file).await?;
            eprintln!("started {}", host.place());
            Ok(())
        });
        every(side_by_side(starts).await).map(drop)
    }

    /// Starts the nodes that were stopped to make way for what then did not come up.
    async fn start_as_before(&self) {
        let Plan { deployment, sites, program, .. } = self.plan;
        if let Some(at) = self.stopping.take() {
            let _ = sites[at].host.stop(STOP_GRACE, false, None).await;
        }
        let in_file = sites.iter().filter(|site| site.is_in_file);
        let wanted = BTreeSet::from_iter(in_file.flat_map(|site| site.host.claims(deployment)));
        for at in self.stopped.take() {
            let Site { host, running: Some(before), .. } = &sites[at] else { continue };
            let claims = host.claims(&before.deployment);
            if claims.is_disjoint(&wanted) {
                continue;
            }
            let start = async {
                let surveys = every(side_by_side(sites.iter().map(|at| at.host.survey())).await)?;
                let running = sites.iter().zip(&surveys);
                let running =
                    running.filter_map(|(at, now)| Some((&at.host, now.running.as_ref()?)));
                let running = Vec::from_iter(running);
                if running.iter().any(|(other, _)| other.node.name == host.node.name) {
                    return Ok(());
                }
                // A unit that has moved to another node by now would be displaced there.
                for (other, now) in running {
                    if let Some(claim) = other.claims(&now.deployment).intersection(&claims).next()
                    {
                        bail!("{} now has {claim}", other.place());
                    }
                }
                self.start_node(host, &program.provide(host).await?, &before.file).await?;
                eprintln!("started {} again, with its old settings", host.place());
                Ok(())
            };
            if let Err(error) = start.await {
                eprintln!("{} stays stopped: {error:#}", host.place());
            }
        }
    }

    async fn start_node(&self, host: &Host, command: &str, file: &str) -> Result<()> {
        let Plan { token, program, .. } = self.plan;
        let arguments: [&str; 7] = [
            &self.id,
            &WIRE_VERSION.to_string(),
            &program.build_on(host).await?,
            file,
            token.as_ref().map_or("", |token| &token.secret),
            &host.node.name,
            if token.as_ref().is_some_and(|token| token.is_own) { "--keep-token" } else { "" },
        ];
        let exports = PASSED_ON.iter().filter_map(|name| {
            Some(format!("export {name}={}; ", shell_word(&std::env::var(name).ok()?)))
        });
        let (exports, arguments) =
            (exports.collect::<String>(), arguments.map(shell_word).join(" "));
        host.call(&format!("{exports}start {arguments} {command}")).await.map(drop)
    }

    fn notice(&self) -> Option<Notice> {
        let changes = self.plan.changes();
        let done = [
            (Action::Start, "started"),
            (Action::Restart, "restarted"),
            (Action::Remove, "removed"),
            (Action::Forget, "forgotten"),
        ];
        let parts = done.into_iter().filter_map(|(action, verb)| {
            let nodes =
                Vec::from_iter(changes.iter().filter(|at| at.action == action).map(|at| at.node));
            match nodes.len() {
                0 => None,
                1..=8 => Some(format!("{verb} node {}", nodes.join(", "))),
                many => Some(format!("{verb} {many} nodes")),
            }
        });
        (!changes.is_empty()).then(|| Notice {
            kind: EventKind::DeploymentApplied,
            subject: self.plan.deployment.cluster.name.clone(),
            message: format!("`up` has {}", Vec::from_iter(parts).join("; ")),
        })
    }
}

/// Actors older than their start belong to another process, which holds a new node's port.
fn strangers(new: &[&Host], readiness: &Readiness, age: Duration) -> Vec<Fault> {
    let is_older = |host: &&&Host| {
        readiness.uptimes.iter().any(|(node, uptime)| *node == host.node.name && *uptime > age)
    };
    let fault = |host: &&Host| Fault {
        node: host.node.name.clone(),
        text: format!("{}: another process serves {}", host.place(), host.node.address),
    };
    new.iter().filter(is_older).map(fault).collect()
}

async fn check_alive(hosts: &[&Host]) -> Result<(), Failure> {
    let surveys = every(side_by_side(hosts.iter().map(|host| host.survey())).await)?;
    let ended = hosts.iter().zip(surveys).filter(|(_, survey)| survey.running.is_none());
    let (suspects, reasons): (Vec<_>, Vec<_>) = ended
        .map(|(host, _)| (host.node.name.clone(), format!("{} failed to start", host.place())))
        .unzip();
    if suspects.is_empty() {
        return Ok(());
    }
    Err(Failure { reason: anyhow!(reasons.join("\n")), suspects })
}

fn not_ready(faults: Vec<Fault>) -> Failure {
    let (suspects, texts): (_, Vec<_>) =
        faults.into_iter().map(|fault| (fault.node, fault.text)).unzip();
    Failure {
        reason: anyhow!("the cluster did not come up:\n{}", indent(&texts.join("\n"))),
        suspects,
    }
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}
