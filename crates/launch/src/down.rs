//! Stops nodes, once that is known to lose no row.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tensorferry_deployment::{Actor, Deployment};
use tensorferry_protocol::{WIRE_VERSION, cluster::UnitState, readable::count};

use super::{
    Ending, Host, Program, disks,
    judge::Judge,
    question::{Holdings, Losses, Question, quote_some},
    roster::{Found, survey_all},
    side_by_side, size, strangers,
};

pub struct Shutdown<'a> {
    deployment: &'a Deployment,
    program: Program,
    found: Vec<Found>,
    /// The only node to stop.
    name: Option<&'a str>,
}

impl<'a> Shutdown<'a> {
    pub async fn of(
        deployment: &'a Deployment,
        name: Option<&'a str>,
        program: Program,
    ) -> Result<Self> {
        let found = survey_all(deployment).await?;
        if let Some(name) = name.filter(|name| found.iter().all(|at| at.host.node.name != *name)) {
            deployment.node(name)?;
        }
        Ok(Self { deployment, program, found, name })
    }

    fn chosen(&self) -> impl Iterator<Item = &Found> {
        let runs_elsewhere = |found: &Found| {
            let mut namesakes =
                self.found.iter().filter(|at| at.host.node.name == found.host.node.name);
            found.survey.is_ok() && namesakes.any(|at| at.running().is_some())
        };
        self.found.iter().filter(move |found| {
            self.name.is_none_or(|name| found.host.node.name == name)
                && (found.running().is_some()
                    || (found.is_in_file || self.name.is_some()) && !runs_elsewhere(found))
        })
    }

    /// The node that runs the controller, or else the one that should.
    fn home(&self) -> &Found {
        let in_file =
            || self.found.iter().find(|at| at.host.node == *self.deployment.controller_node());
        self.found
            .iter()
            .find(|at| at.runs_controller())
            .or_else(in_file)
            .expect("it is in the file")
    }

    fn is_home(&self, found: &Found) -> bool {
        std::ptr::eq(found, self.home())
    }

    /// Flushes the disks, and moves one node's other rows away. Fails, and says how to keep them, if rows would be lost.
    pub async fn secure_rows(&self) -> Result<()> {
        let stores = |found: &&Found| {
            found.running().is_some_and(|at| at.units(&found.host.node.name).next().is_some())
        };
        let home = self.home().running();
        let stops_home = home.is_some() && self.chosen().any(|at| self.is_home(at));
        if !stops_home && !self.chosen().any(|found| stores(&found)) {
            return Ok(());
        }
        let unknown = "cannot tell whether rows would be lost";
        let (judge, holdings) = self.ask().await.context(unknown)?;
        let has_journal = home.is_some_and(|at| at.deployment.cluster.state_dir.is_some());
        if self.name.is_none()
            && has_journal
            && holdings.units.iter().any(|at| at.identity.has_lasting_disk())
        {
            return check_on_disk(&judge, &holdings).await;
        } else if self.name.is_none() || stops_home && !has_journal {
            return self.check_empty(&judge, &holdings).await;
        }
        for found in self.chosen().filter(stores) {
            let running = found.running().expect("it stores");
            judge
                .secure(&found.host, running, &lasting(found))
                .await
                .context("rows would be lost")?;
        }
        Ok(())
    }

    /// Says what [`Self::secure_rows`] has left behind, if it did not get to its end.
    pub async fn tell_of_drained(&self) {
        if self.name.is_some()
            && let Ok((judge, _)) = self.ask().await
        {
            judge.tell_of_drained().await;
        }
    }

    async fn ask(&self) -> Result<(Judge<'_>, Holdings)> {
        let home = self.home();
        let survey = home.survey.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let running =
            survey.running.as_ref().context("the controller is not running; `up` starts it")?;
        ensure!(
            running.wire_version == WIRE_VERSION,
            "the cluster speaks wire version {}; save a checkpoint with the release that it runs",
            running.wire_version
        );
        let judge = Judge { host: &home.host, command: self.program.find(&home.host).await? };
        let holdings = judge.holdings().await?;
        Ok((judge, holdings))
    }

    async fn check_empty(&self, judge: &Judge<'_>, holdings: &Holdings) -> Result<()> {
        let Holdings { kept_rows, kept_bytes, partitions, redundancy, .. } = holdings;
        if *kept_rows == 0 {
            return Ok(());
        }
        let (address, losses) =
            (&judge.host.node.address, judge.ask::<Losses>(Question::Losses).await?);
        let whole_rows = kept_rows.saturating_sub(holdings.lost_among_kept(&losses));
        if whole_rows == 0 && *kept_bytes <= redundancy.lost_bytes {
            return Ok(());
        }
        let first = match losses.rows() {
            0 => String::new(),
            rows => format!(
                "`tensorferry clear --lost --address {address}`, since no checkpoint can be saved \
                 with the {} already lost, and ",
                count(rows, "row")
            ),
        };
        bail!(
            "{} ({}) would be lost, such as those of partition {}. To keep them, first run \
             {first}`tensorferry checkpoint save DIR --address {address}`",
            // A row that has lost one cell keeps its others.
            count(if whole_rows == 0 { *kept_rows } else { whole_rows }, "row"),
            size(kept_bytes.saturating_sub(redundancy.lost_bytes)),
            quote_some(partitions.iter()),
        )
    }

    /// Whether the units' disks outlast this, and with them the journal that says what is on them.
    pub fn keeps_disks(&self) -> bool {
        let running = self.found.iter().filter_map(|found| Some(&found.running()?.deployment));
        let mut files = running.chain([self.deployment]);
        files.any(|file| disks::has_disks(file) && !file.cluster.declines_journal)
    }

    /// A disk that this file leaves out may still have rows, which only the journal makes sense of.
    async fn had_disks(&self) -> bool {
        let reached = self.found.iter().filter(|at| at.survey.is_ok());
        let answers = side_by_side(reached.map(|at| at.host.had_disks())).await;
        answers.into_iter().any(|answer| answer.unwrap_or(true))
    }

    /// What an operator would not expect, once the nodes have stopped.
    pub async fn warnings(&self) -> Vec<String> {
        let strangers = strangers::find(self.deployment, &self.found).await;
        let mut warnings = Vec::from_iter(strangers.iter().map(|stranger| {
            format!("{}. It is not this file's, and was left running", stranger.describe())
        }));
        let Some(name) = self.name else { return warnings };
        let stopped = self.chosen().filter_map(|found| Some((found, found.running()?)));
        for (found, running) in stopped {
            if self.is_home(found) {
                warnings.push("every call waits until `up` starts the controller again".into());
            } else if running.units(name).next().is_some()
                && let Ok((judge, Holdings { units, replicas, .. })) = self.ask().await
            {
                let on_disk = Vec::from_iter(lasting(found).iter().map(|unit| unit.name.clone()));
                if !on_disk.is_empty()
                    && let Ok(bytes @ 1..) = judge.ask::<u64>(Question::Measure(on_disk)).await
                {
                    warnings.push(format!(
                        "{} of rows stay on its disks. They cannot be read, and soon count as \
                         lost, until `up` starts it again",
                        size(bytes)
                    ));
                }
                let up =
                    units.iter().filter(|at| at.state == UnitState::Up && at.identity.node != name);
                let nodes = BTreeSet::from_iter(up.map(|unit| &unit.identity.node)).len() as u64;
                warnings.extend((nodes < replicas.into()).then(|| format!(
                    "every put fails until `up` starts a node again: replicas = {replicas} needs \
                     units on {}, and they are left on {nodes}",
                    count(replicas.into(), "node")
                )));
            }
        }
        warnings
    }

    /// Each node has `grace` to finish its calls. One that stops alone also moves what it still can.
    pub async fn stop(&self, grace: Duration) -> Vec<(&Host, Result<Ending>)> {
        // Calls in flight on the other nodes need the controller to finish.
        let (last, first): (Vec<_>, _) = self.chosen().partition(|found| self.is_home(found));
        let mut outcomes = Vec::new();
        for found in [first, last] {
            let stops = found.iter().map(|at| at.host.stop(grace, self.name.is_some(), None));
            outcomes.extend(found.iter().map(|at| &at.host).zip(side_by_side(stops).await));
        }
        // With every node stopped, the journal that `up` chose names only rows that are gone.
        if self.name.is_none()
            && !self.keeps_disks()
            && outcomes.iter().all(|(_, outcome)| outcome.is_ok())
            && !self.had_disks().await
        {
            let removals = side_by_side(outcomes.iter().map(|(host, _)| host.remove_journal(None)));
            let removals = removals.await;
            for ((_, outcome), removal) in outcomes.iter_mut().zip(removals) {
                if let Err(error) = removal {
                    *outcome = Err(error.context("the journal could not be removed"));
                }
            }
            // A controller that the file no longer has may have ended earlier.
            let ended = self.found.iter().filter(|at| !at.is_in_file && at.survey.is_ok());
            side_by_side(ended.map(|at| at.host.remove_journal(None))).await;
        }
        outcomes
    }
}

/// The node's units whose rows stay on their disks until `up` starts it again.
fn lasting(found: &Found) -> Vec<&Actor> {
    let file = found.running().filter(|_| found.is_in_file).map(|running| &running.deployment);
    file.map(|file| disks::lasting(file, file, &found.host.node.name)).unwrap_or_default()
}

/// For a cluster that has a journal, and stops as a whole.
async fn check_on_disk(judge: &Judge<'_>, holdings: &Holdings) -> Result<()> {
    let bare =
        holdings.units.iter().map(|unit| &unit.identity).filter(|unit| !unit.has_lasting_disk());
    let bare = Vec::from_iter(bare.map(|unit| unit.name.clone()));
    if holdings.kept_rows > 0 && !bare.is_empty() {
        let bytes = judge.ask::<u64>(Question::Measure(bare.clone())).await?;
        ensure!(
            bytes == 0,
            "{} of rows would be lost, since unit {} has no disk. To keep them, first `tensorferry \
             drain` such units, or run `tensorferry checkpoint save DIR --address {}`",
            size(bytes),
            quote_some(bare.iter()),
            judge.host.node.address
        );
    }
    judge.flush().await.context("rows would be lost")
}
