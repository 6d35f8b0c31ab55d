//! A put: plan, write, commit, and start again where that can help.

use std::{
    collections::HashSet,
    rc::Rc,
    time::{Duration, Instant},
};

use tensorferry_protocol::{
    Error, ErrorKind, ParcelId, Placement, Result, UnitId,
    cluster::{AwaitRoom, UnitState, UnitView},
    controller::{Commit, Committed, Destination, Selection},
    layout::{Extent, Parcel},
    limits::{self, UNIT_PATIENCE},
    session::Stamped,
};
use tensorferry_transport::message::Deadline;

use super::{
    Writer,
    placement::{Candidate, Placer},
    plan::{Plan, plan},
    send::send,
    shortcut::Shortcut,
};
use crate::{
    client::{Agent, Operation, Retry, Sequence, View},
    data::{Batch, Rows},
};

/// How long a view's free bytes steer puts away from full units.
const FREE_BYTES_TRUST: Duration = Duration::from_secs(1);

pub struct Put {
    pub partition: String,
    pub batch: Batch,
}

impl Operation for Put {
    const NAME: &'static str = "put";
    type Actor = Writer;
    type Output = Rows<()>;

    async fn run(self, agent: &Agent, deadline: Deadline) -> Result<Rows<()>> {
        let Self { partition, mut batch } = self;
        limits::check_name("the partition's name", &partition)?;
        batch.check()?;
        let mut sequence = agent.session.begin(deadline).await?;
        let view = agent.session.view();
        // Only hashing needs the keys, and copying thousands shows in a large put's time.
        let rows = match (view.cluster.placement, batch.rows.count()) {
            (Placement::Hash, _) => batch.rows.clone(),
            (_, count) => std::mem::replace(&mut batch.rows, Destination::New(count as u32)),
        };
        let commit = Commit {
            partition,
            rows,
            if_absent: batch.if_absent,
            tags: std::mem::take(&mut batch.tags),
            parcel: None,
            columns: Vec::new(),
            describe: batch.describe,
        };
        let mut attempts = Attempts {
            agent,
            deadline,
            batch,
            commit: Stamped { stamp: sequence.stamp(), change: commit },
            view,
            failures: Vec::new(),
            slow_unit: None,
            blocked_since: None,
            place_in_line: None,
            retry: Retry::default(),
        };
        loop {
            match attempts.attempt(&sequence).await {
                Ok(Committed { ids, skipped, stored }) => {
                    let is_described = stored.is_some();
                    let mut rows = Rows::described(stored.unwrap_or_default());
                    if let Destination::Rows(Selection::Keys(keys)) =
                        &mut attempts.commit.change.rows
                        && is_described
                    {
                        rows.keys = keys.drain(..).map(Some).collect();
                    }
                    rows.ids = ids;
                    rows.skipped = skipped.into_iter().map(|position| position as usize).collect();
                    return Ok(rows);
                }
                Err(setback) => Box::pin(attempts.recover(setback, sequence)).await?,
            }
            // Extent ids are never reused, so each attempt is a parcel of its own.
            sequence = agent.session.begin(deadline).await?;
        }
    }
}

enum Setback {
    NoRoom { bytes: u64 },
    Unit(UnitId, Error),
    Commit(Error),
}

struct Attempts<'a> {
    agent: &'a Agent,
    deadline: Deadline,
    batch: Batch,
    commit: Stamped<Commit>,
    view: Rc<View>,
    /// Each time that a unit could not be reached. One gets a second try, with a new connection.
    failures: Vec<(UnitId, Error)>,
    /// The unit of the last failure, if that took long: it may only be busy.
    slow_unit: Option<UnitId>,
    blocked_since: Option<Instant>,
    /// The first attempt that found the store full.
    place_in_line: Option<Sequence>,
    retry: Retry,
}

impl Attempts<'_> {
    async fn attempt(&mut self, sequence: &Sequence) -> Result<Committed, Setback> {
        let Plan { columns, extents, bytes } = self.plan();
        let extents = extents.ok_or(Setback::NoRoom { bytes })?;
        let (stamp, units) = (sequence.stamp(), &self.view.cluster.units);
        let id = ParcelId { session: stamp.session, sequence: stamp.sequence };
        let placed = extents.iter().map(|extent| Extent {
            bytes: extent.bytes,
            copies: extent.copies.iter().map(|&copy| units[copy].id).collect(),
        });
        self.commit.change.parcel = (bytes > 0).then(|| Parcel { id, extents: placed.collect() });
        self.commit.change.columns = columns;
        self.commit.stamp = stamp;
        if let Some(shortcut) = Shortcut::find(self.agent, &self.commit.change, &extents, units) {
            let put = shortcut.put(self.agent, &self.commit, self.deadline).await;
            if let Some(committed) = put.map_err(Setback::Commit)? {
                return Ok(committed);
            }
        }

        let is_used = |at, _| extents.iter().any(|extent| extent.copies.contains(&at));
        let watchdog = self.agent.watchdog(&self.view, is_used, self.failures.len());
        let started = Instant::now();
        let sent = watchdog.guard(send(self.agent, id, &extents, units, self.deadline)).await;
        let mut written = sent.map_err(|(unit, error)| {
            if error.kind() == ErrorKind::Full {
                Setback::NoRoom { bytes }
            } else {
                self.slow_unit = (started.elapsed() >= limits::HANDSHAKE_TIME).then_some(unit);
                Setback::Unit(unit, error)
            }
        })?;

        let holders = written.leave_to_controller();
        self.agent.session.change(&self.commit, self.deadline).await.map_err(|error| {
            if error.kind() != ErrorKind::OutcomeUnknown {
                written.take_back(holders);
            }
            Setback::Commit(error)
        })
    }

    /// Goes by free bytes while they are recent. Otherwise it hopes, and the units decide.
    fn plan(&self) -> Plan {
        let turn = self.agent.next_turn();
        let by = |free: bool| {
            let cluster = &self.view.cluster;
            let units = cluster.units.iter().map(|unit| Candidate {
                node: &unit.identity.node,
                room_bytes: match self.is_usable(unit) {
                    false => 0,
                    true if free => unit.free_bytes,
                    true => unit.identity.capacity_bytes,
                },
                distance: self.agent.distance(&unit.identity),
            });
            let (policy, replicas) = (cluster.placement, cluster.replicas as usize);
            plan(&self.batch, Placer { policy, replicas, turn, units: units.collect() })
        };
        let informed = (self.view.seen.elapsed() < FREE_BYTES_TRUST).then(|| by(true));
        informed.filter(|plan| plan.extents.is_some()).unwrap_or_else(|| by(false))
    }

    fn is_usable(&self, unit: &UnitView) -> bool {
        unit.state == UnitState::Up
            && !self.agent.session.suspects.contains(&unit.identity)
            && self.failures.iter().filter(|(failed, _)| *failed == unit.id).count() < 2
    }

    /// Prepares the next attempt, or returns the error that ends the put.
    async fn recover(&mut self, setback: Setback, sequence: Sequence) -> Result<()> {
        let error = match setback {
            Setback::NoRoom { bytes } => match self.missing_units(bytes) {
                Some(error) if self.waits_for_units() => {
                    self.failures.clear();
                    error
                }
                // A restarted controller thinks at first that every unit is down.
                Some(error)
                    if self.blocked_since.get_or_insert_with(Instant::now).elapsed()
                        < UNIT_PATIENCE =>
                {
                    error
                }
                Some(error) => return Err(error),
                None => return self.await_room(bytes, sequence).await,
            },
            Setback::Unit(unit, error) if error.is_link_failure() => {
                self.failures.push((unit, error.clone()));
                error
            }
            Setback::Unit(_, error) | Setback::Commit(error)
                if matches!(error.kind(), ErrorKind::Stale | ErrorKind::SessionClosed) =>
            {
                error
            }
            Setback::Unit(_, error) | Setback::Commit(error) => return Err(error),
        };
        if !self.retry.pause(self.deadline).await {
            return Err(error);
        }
        self.agent.session.open(self.deadline).await?;
        self.view = self.agent.session.refresh_view(self.deadline).await?;
        Ok(())
    }

    /// A cluster with replicas is meant to be mended while its calls wait, and a slow unit that the
    /// controller still hears from will come round.
    fn waits_for_units(&self) -> bool {
        let slow = self.slow_unit.and_then(|unit| self.view.unit(unit));
        self.view.cluster.replicas > 1 || slow.is_some_and(|unit| unit.state == UnitState::Up)
    }

    /// An error, if the put could not fit even in an empty store without units that are down.
    fn missing_units(&self, bytes: u64) -> Option<Error> {
        let cluster = &self.view.cluster;
        let staying = cluster.units.iter().filter(|unit| unit.state != UnitState::Draining);
        let (up, down): (Vec<_>, Vec<_>) = staying.partition(|unit| self.is_usable(unit));
        let capacity: u64 = up.iter().map(|unit| unit.identity.capacity_bytes).sum();
        let nodes: HashSet<_> = up.iter().map(|unit| &unit.identity.node).collect();
        let replicas = u64::from(cluster.replicas);
        let has_nodes = nodes.len() as u64 >= replicas;
        let is_starting = up.is_empty() && down.is_empty() && self.failures.is_empty();
        if is_starting || has_nodes && (down.is_empty() || capacity >= bytes * replicas) {
            return None;
        }
        let names: Vec<_> = down.iter().map(|unit| unit.identity.name.clone()).collect();
        let need = match names.is_empty() {
            true if replicas == 1 => "a unit, and none is left".into(),
            true => format!("units on {replicas} nodes, and {} have any", nodes.len()),
            false => format!("units that are down: {}", names.join(", ")),
        };
        let cause =
            self.failures.last().map(|(_, error)| format!(" ({error})")).unwrap_or_default();
        Some(ErrorKind::Unavailable.error(format!("the put needs {need}{cause}")).about(names))
    }

    async fn await_room(&mut self, bytes: u64, sequence: Sequence) -> Result<()> {
        if !self.retry.pause(self.deadline).await {
            return Err(ErrorKind::Full.error(format!("no room for {bytes} bytes by the deadline")));
        }
        let session = &self.agent.session;
        let put = self.place_in_line.get_or_insert(sequence).stamp();
        match session.ask(&AwaitRoom { put, bytes }, self.deadline).await {
            Ok(cluster) => self.view = session.see(cluster),
            Err(error) if error.kind() == ErrorKind::SessionClosed => {
                session.forget(put.session);
                self.place_in_line = None;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Drop for Attempts<'_> {
    fn drop(&mut self) {
        // The controller keeps this put's place, and any room promised to it, until it hears.
        if self.place_in_line.take().is_some() {
            self.agent.session.beat_now();
        }
    }
}
