//! Stops nodes, once that is known to lose no row.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tensorferry_deployment::Deployment;
use tensorferry_protocol::{WIRE_VERSION, readable::count};

use super::{
    Ending, Host, Program,
    host::Running,
    judge::Judge,
    question::Holdings,
    roster::{Found, survey_all},
    side_by_side, size,
};

pub struct Shutdown<'a> {
    deployment: &'a Deployment,
    found: Vec<Found>,
    /// The only node to stop.
    name: Option<&'a str>,
}

fn running(found: &Found) -> Option<&Running> {
    found.survey.as_ref().ok()?.running.as_ref()
}

impl<'a> Shutdown<'a> {
    pub async fn of(deployment: &'a Deployment, name: Option<&'a str>) -> Result<Self> {
        let found = survey_all(deployment).await?;
        if let Some(name) = name.filter(|name| found.iter().all(|at| at.host.node.name != *name)) {
            deployment.node(name)?;
        }
        Ok(Self { deployment, found, name })
    }

    fn chosen(&self) -> impl Iterator<Item = &Found> {
        self.found.iter().filter(|found| match self.name {
            Some(name) => found.host.node.name == name,
            None => found.is_in_file || running(found).is_some(),
        })
    }

    fn is_home(&self, found: &Found) -> bool {
        found.host.node == *self.deployment.controller_node()
    }

    /// Moves one node's rows away. Fails, and says how to keep them, if rows would be lost.
    pub async fn secure_rows(&self, program: &Program) -> Result<()> {
        let stores = |found: &&Found| {
            running(found).is_some_and(|at| at.units(&found.host.node.name).next().is_some())
        };
        let home = self.found.iter().find(|found| self.is_home(found)).expect("it is in the file");
        let stops_home = running(home).is_some() && self.chosen().any(|at| self.is_home(at));
        if !stops_home && !self.chosen().any(|found| stores(&found)) {
            return Ok(());
        }
        let unknown = "cannot tell whether rows would be lost";
        let (judge, holdings) = self.ask(home, program).await.context(unknown)?;
        let has_journal = running(home).is_some_and(|at| at.deployment.cluster.state_dir.is_some());
        if self.name.is_none() || stops_home && !has_journal {
            return self.check_empty(&holdings);
        }
        for found in self.chosen().filter(stores) {
            let running = running(found).expect("it stores");
            judge.vacate(&found.host, running).await.context("rows would be lost")?;
        }
        Ok(())
    }

    async fn ask<'b>(&self, home: &'b Found, program: &Program) -> Result<(Judge<'b>, Holdings)> {
        let survey = home.survey.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let running =
            survey.running.as_ref().context("the controller is not running; `up` starts it")?;
        ensure!(
            running.wire_version == WIRE_VERSION,
            "the cluster speaks wire version {}; save a checkpoint with the release that it runs",
            running.wire_version
        );
        let judge = Judge { host: &home.host, command: program.find(&home.host).await? };
        let holdings = judge.holdings().await?;
        Ok((judge, holdings))
    }

    fn check_empty(&self, holdings: &Holdings) -> Result<()> {
        let Holdings { kept_rows, kept_bytes, partitions, redundancy, .. } = holdings;
        let are_all_lost = *kept_bytes > 0 && *kept_bytes <= redundancy.lost_bytes;
        let has_units =
            holdings.units.iter().any(|unit| unit.free_bytes < unit.identity.capacity_bytes);
        if *kept_rows == 0 || are_all_lost && !has_units {
            return Ok(());
        }
        let names = Vec::from_iter(partitions.iter().map(|name| format!("{name:?}")));
        bail!(
            "{} ({}) would be lost, such as those of partition {}. To keep them, run `tensorferry \
             checkpoint save DIR --address {}` first",
            count(*kept_rows, "row"),
            size(*kept_bytes),
            names.join(", "),
            self.deployment.controller_node().address
        )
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
        if self.name.is_none() && outcomes.iter().all(|(_, outcome)| outcome.is_ok()) {
            let removals = side_by_side(outcomes.iter().map(|(host, _)| host.remove_journal(None)));
            let removals = removals.await;
            for ((_, outcome), removal) in outcomes.iter_mut().zip(removals) {
                if let Err(error) = removal {
                    *outcome = Err(error.context("the journal could not be removed"));
                }
            }
        }
        outcomes
    }
}
