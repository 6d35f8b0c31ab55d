//! Asks a cluster about itself from its controller's host, and gets a node's rows out of harm's way.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use tensorferry_deployment::Actor;
use tensorferry_protocol::{
    ErrorKind, cluster::UnitState, copies::DrainMode, readable::with_marks,
};
use tokio::time::{Instant, sleep};

use super::{
    Host,
    host::Running,
    question::{Holdings, Probe, Question},
    shell_word, size,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// Of a call's timeout each. A large memory takes several to reach its disk.
const FLUSH_ATTEMPTS: u32 = 30;

pub(super) struct Judge<'a> {
    pub host: &'a Host,
    /// The shell text that runs this command there.
    pub command: String,
}

impl Judge<'_> {
    /// The inner error is the cluster's, and the outer one the host's.
    async fn try_ask<T: DeserializeOwned>(
        &self,
        question: Question,
    ) -> Result<tensorferry_protocol::Result<T>> {
        let probe =
            serde_json::to_string(&Probe { address: self.host.node.address.clone(), question })?;
        let answer =
            self.host.call(&format!("ask {} {}", shell_word(&probe), self.command)).await?;
        serde_json::from_str(&answer)
            .with_context(|| format!("{} gave an unreadable answer", self.host.place()))
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, question: Question) -> Result<T> {
        Ok(self.try_ask(question).await??)
    }

    pub(super) async fn holdings(&self) -> Result<Holdings> {
        self.ask(Question::Holdings).await
    }

    /// For a change that ends early. A drain goes on without whoever began it.
    pub(super) async fn tell_of_drained(&self) {
        let units = self.holdings().await.map(|holdings| holdings.units).unwrap_or_default();
        let drained = units.iter().filter(|unit| unit.state == UnitState::Draining);
        for node in BTreeSet::from_iter(drained.map(|unit| &unit.identity.node)) {
            let node = with_marks(format!("node {node:?}"));
            eprintln!("{node} stays drained: it takes no data until `up` restarts it");
        }
    }

    /// Waits until every row has its copies, for as long as that comes nearer within `patience`.
    pub(super) async fn await_copies(&self, patience: Duration) -> Result<()> {
        let (mut least, mut deadline) = (u64::MAX, Instant::now());
        loop {
            let Holdings { replicas, units, redundancy, .. } = self.holdings().await?;
            let down = units.iter().find(|unit| unit.state == UnitState::Down);
            let nodes = BTreeSet::from_iter(units.iter().map(|unit| &unit.identity.node));
            let short = redundancy.short_bytes;
            if down.is_none() && (short == 0 || nodes.len() < replicas as usize) {
                return Ok(());
            } else if short < least {
                if least == u64::MAX && down.is_none() {
                    eprintln!("waiting for copies of {}", size(short));
                }
                (least, deadline) = (short, Instant::now() + patience);
            } else if Instant::now() >= deadline {
                let Some(unit) = down else {
                    bail!("{} of rows still lack a copy; the units may have no room", size(short))
                };
                bail!("unit {:?} is down", unit.identity.name);
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    pub(super) async fn flush(&self) -> Result<()> {
        eprintln!("flushing the disks");
        for _ in 1..FLUSH_ATTEMPTS {
            match self.try_ask(Question::Flush).await? {
                Err(error) if error.kind() == ErrorKind::TimedOut => eprintln!("waiting: {error}"),
                flushed => return Ok(flushed?),
            }
        }
        self.ask(Question::Flush).await
    }

    /// Returns once stopping the node can lose no row that a cache could not drop anyway. The
    /// `lasting` units keep theirs on their disks.
    pub(super) async fn secure(
        &self,
        host: &Host,
        running: &Running,
        lasting: &[&Actor],
    ) -> Result<()> {
        let (node, holdings) = (&host.node.name, self.holdings().await?);
        let mut units = Vec::from_iter(holdings.units_on(node).map(|at| at.identity.name.clone()));
        ensure!(
            holdings.redundancy.lost_bytes == 0 || units.len() >= running.units(node).count(),
            "rows are lost, and {} may still have them: it runs, but is cut off from the controller",
            host.place()
        );
        let leaving = |unit: &mut String| lasting.iter().all(|at| at.name != *unit);
        let leaving = Vec::from_iter(units.extract_if(.., leaving));
        if !leaving.is_empty() {
            self.vacate(host, leaving, holdings.replicas).await?;
        }
        if units.is_empty() { Ok(()) } else { self.flush().await }
    }

    async fn vacate(&self, host: &Host, units: Vec<String>, replicas: u32) -> Result<()> {
        let only_here = async || self.ask::<u64>(Question::Measure(units.clone())).await;
        eprintln!("moving the rows off {}", host.place());
        match self.try_ask::<u64>(Question::Drain(units.clone(), DrainMode::Whole)).await? {
            Ok(_) => {}
            // With one copy, a put could still land there.
            Err(_) if replicas > 1 && only_here().await? == 0 => {
                eprintln!("they cannot move, so their other copies stand in");
            }
            Err(error) if error.kind() == ErrorKind::Full => {
                self.ask::<u64>(Question::Drain(units.clone(), DrainMode::Evicting)).await?;
            }
            Err(error) => return Err(error.into()),
        }
        let left = only_here().await?;
        ensure!(left == 0, "{} of rows have no other copy that is up", size(left));
        Ok(())
    }
}
