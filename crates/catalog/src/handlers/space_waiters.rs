//! Decides which of the puts that wait for free space may go ahead.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tensorferry_protocol::{
    Error, ErrorKind, Outcome, Result, SessionId,
    cluster::ClusterView,
    codec,
    controller::{AwaitRoom, Commit, Destination},
    progress::WaitingPut,
    readable,
};

use super::{
    free_space::FreeSpace,
    notices::FULL_TIME,
    reply::{Handle, MaybeReply},
};
use crate::{
    catalog::Catalog,
    event::Caller,
    transient::{
        space_waiters::{BlockedPut, SpaceStatus, SpaceWaiter, SpaceWaiters},
        waiting::{Timer, Wait},
    },
};

/// How long room is kept for a put that was told to go ahead.
const RESERVATION_TIME: Duration = Duration::from_secs(2);
/// Another writer may have been quicker than a put that was told to go ahead, so attempts are spaced.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// A put that has settled for fewer copies is looked at again after this long.
const SETTLING_PAUSE: Duration = Duration::from_millis(1);
/// Once a put has lacked room for this long, the units make every new put wait its turn.
/// A cache finds room sooner, and so keeps its short path.
const STARVING_TIME: Duration = Duration::from_millis(100);
/// Up to this many units and waiting puts together, a pass over them follows every event.
const QUICK_PASS_SIZE: usize = 64;
/// Beyond that, passes are spaced. This is some twenty times what a pass takes.
const PASS_PAUSE_PER_ITEM: Duration = Duration::from_micros(5);

impl Handle<AwaitRoom> for Catalog {
    fn handle_request(&mut self, request: AwaitRoom, caller: Caller) -> MaybeReply<ClusterView> {
        let AwaitRoom { put, bytes, replicas, min_replicas, unreachable, commit } = request;
        let (now, min_replicas) = (self.now, min_replicas.max(self.settings.replicas));
        let units = self.connections.by_unit.len() as u32;
        let replicas = replicas.min(units).max(min_replicas);
        self.admit(put, caller.peer)?;
        self.check_capacity(bytes, min_replicas)?;
        self.check_unwritten(&commit, put.session)?;

        let known = self.space_waiters.by_put.get(&(put.session, put.sequence));
        let known = known.and_then(|number| self.space_waiters.waiters.get_key_value(number));
        let (number, since, not_before, is_starving) = match known {
            Some((&number, &SpaceWaiter { stage, since, not_before, is_starving, .. })) => {
                if let SpaceStatus::Waiting(older) = stage {
                    let error = ErrorKind::Interrupted.error("the put asked again");
                    self.cancel_request(older, error.with_outcome(Outcome::Undelivered));
                }
                (number, since, not_before, is_starving)
            }
            None => {
                self.space_waiters.next_waiter += 1;
                (self.space_waiters.next_waiter, now, now, false)
            }
        };
        let stage = SpaceStatus::Waiting(caller.ticket);
        let overtakes_at = since + caller.deadline.saturating_duration_since(since) / 2;
        let waiter = SpaceWaiter {
            put,
            bytes,
            replicas,
            min_replicas,
            unreachable,
            commit,
            stage,
            since,
            not_before,
            overtakes_at,
            is_starving,
        };
        self.space_waiters.waiters.insert(number, waiter);
        self.space_waiters.by_put.insert((put.session, put.sequence), number);
        self.waiting.keep(caller, Wait::Room(number));
        // A unit has just refused this put, so what it last reported is out of date.
        self.want_reports();
        Ok(None)
    }
}

impl Catalog {
    pub(super) fn waiting_puts(&self) -> Vec<WaitingPut> {
        let waiters = self
            .space_waiters
            .waiters
            .values()
            .filter(|at| matches!(at.stage, SpaceStatus::Waiting(_)));
        let waiting = waiters.filter_map(|waiter| {
            let client = self.state.sessions.get(&waiter.put.session)?.client.clone();
            let (waited, bytes) = (self.now - waiter.since, waiter.all_copies_bytes());
            Some(WaitingPut { client, waited, bytes, stuck: self.why_stuck(&waiter.commit) })
        });
        waiting.collect()
    }

    /// Rows that fill the store while they wait for a field can never be consumed and freed.
    fn why_stuck(&self, commit: &Commit) -> Option<String> {
        let (name, tables) = (&commit.partition, &self.state.tables);
        let partition = self.state.partitions.get(name.as_str()).filter(|at| !at.is_cache())?;
        let Destination::Rows(rows) = &commit.rows else { return None };
        let (_, row) = (0..rows.count()).next().and_then(|at| partition.selected(rows, at))?;
        let lacks = |field: &&String| tables.name_id(field).and_then(|id| row.cell(id)).is_none();
        let field = commit.columns.iter().map(|column| &column.field).find(lacks)?;
        let remedy = if partition.has_limit() { "lower its limit" } else { "use set_limit" };
        (partition.bytes > commit.bytes()).then(|| {
            format!(
                "the pipeline may be stuck: partition {name:?} holds {}, and its rows have no \
                 room for their field {field:?}; {remedy}, so that new rows wait while there is \
                 still room",
                readable::bytes(partition.bytes as f64)
            )
        })
    }

    fn check_capacity(&self, bytes: u64, replicas: u32) -> Result<()> {
        let capacities = self.free_space(replicas, |_, unit| Some(unit.capacity_bytes));
        // Where not even one byte would fit, units are missing, and may be on their way.
        if capacities.fit(bytes, replicas) || !capacities.fit(1, replicas) {
            return Ok(());
        }
        let (needed, capacity) = (bytes.saturating_mul(replicas.into()), capacities.total_bytes());
        let apart = match needed <= capacity {
            true => format!(
                ", but too unevenly to keep its copies on different {}",
                self.separation().plural()
            ),
            false => String::new(),
        };
        Err(ErrorKind::Full.error(format!(
            "the put needs {needed} bytes, and all the storage units together hold {capacity}{apart}; \
             put less at once, or give them more {}",
            self.kind_of_room()
        )))
    }

    /// The setting that decides how much fits.
    fn kind_of_room(&self) -> &str {
        if self.state.units.members().any(|(_, unit)| unit.disk.is_some()) {
            "disk"
        } else {
            "memory"
        }
    }

    fn free_bytes(&self) -> u64 {
        self.free_space(1, |connection, _| connection.is_up().then_some(connection.free_bytes))
            .total_bytes()
    }

    pub(super) fn no_space_error(&mut self, waiter: u64) -> Error {
        if !self.connections.by_unit.values().any(|connection| connection.is_up()) {
            return ErrorKind::Unavailable.error("no storage unit came up before the deadline");
        }
        self.tell_full(waiter);
        let holders = self.holders();
        let ahead = self.space_waiters.waiters.range(..waiter);
        let ahead = ahead.filter(|(_, waiter)| !matches!(waiter.stage, SpaceStatus::Idle)).count();
        let apart = match self.space_waiters.waiters[&waiter].replicas {
            1 => String::new(),
            replicas => format!(" on {replicas} different {}", self.separation().plural()),
        };
        let remedy = self.why_stuck(&self.space_waiters.waiters[&waiter].commit);
        let remedy = remedy.unwrap_or_else(|| {
            format!("free some of that, or give the storage units more {}", self.kind_of_room())
        });
        ErrorKind::Full.error(format!(
            "the store is full: the put needs {} bytes{apart}, {} are free, and {ahead} older puts \
             wait; {holders}; {remedy}",
            self.space_waiters.waiters[&waiter].all_copies_bytes(),
            self.free_bytes(),
        ))
    }

    /// A commit carries the change id of its last attempt, so its reservation is known by size alone.
    pub(super) fn use_reserved_space(&mut self, session: SessionId, bytes: u64) {
        let SpaceWaiters { waiters, by_put, .. } = &mut self.space_waiters;
        let own = by_put.range((session, 0)..=(session, u64::MAX)).map(|(_, number)| number);
        let reserved = own.filter(|at| matches!(waiters[at].stage, SpaceStatus::Reserved { .. }));
        let closest = reserved.min_by_key(|at| (waiters[at].bytes.abs_diff(bytes), **at));
        if let Some(waiter) = closest.and_then(|number| waiters.get_mut(number))
            && waiter.bytes / 2 <= bytes
        {
            waiter.stage = SpaceStatus::Idle;
            self.want_reports();
        }
    }

    /// How long to wait between passes over all units and waiting puts, if a pass is too slow to
    /// follow every event.
    fn pass_pause(&self) -> Option<Duration> {
        let size = self.connections.by_unit.len() + self.space_waiters.waiters.len();
        (size > QUICK_PASS_SIZE).then(|| PASS_PAUSE_PER_ITEM * size as u32)
    }

    fn want_reports(&mut self) {
        match self.pass_pause() {
            Some(_) => self.space_waiters.wants_reports = true,
            None => self.ask_for_reports(),
        }
    }

    fn wake_space_waiters_at(&mut self, time: Option<Instant>) {
        if self.space_waiters.timer != time {
            self.space_waiters.timer.inspect(|&at| self.waiting.cancel_timer(at, Timer::Room));
            self.space_waiters.timer = time.inspect(|&at| self.waiting.set_timer(at, Timer::Room));
        }
    }

    pub(crate) fn serve_space_waiters(&mut self) {
        if self.space_waiters.waiters.is_empty() && !self.space_waiters.keeps_room {
            return;
        }
        if let Some(next) = self.space_waiters.next_pass.filter(|&next| self.now < next) {
            return self.wake_space_waiters_at(Some(next));
        }
        self.space_waiters.next_pass = self.pass_pause().map(|pause| self.now + pause);
        self.drop_ended_space_waiters();
        let replicas = self.space_waiters.waiters.values().map(|waiter| waiter.replicas).max();
        let mut free_space = self.free_space(replicas.unwrap_or(1), |connection, _| {
            connection.is_up().then_some(connection.free_bytes * u64::from(connection.reported))
        });
        let reserved = self
            .space_waiters
            .waiters
            .values()
            .filter(|at| matches!(at.stage, SpaceStatus::Reserved { .. }));
        let mut by_replicas = BTreeMap::<_, u64>::new();
        for waiter in reserved {
            let bytes = by_replicas.entry(waiter.replicas).or_default();
            *bytes = bytes.saturating_add(waiter.bytes);
        }
        by_replicas.into_iter().for_each(|(replicas, bytes)| free_space.take(bytes, replicas));
        let blocked = self.grant_room(&mut free_space);
        if let Some(waiter) = blocked
            && self.now - self.space_waiters.waiters[&waiter].since >= FULL_TIME
        {
            self.tell_full(waiter);
        }

        let mut up = self.connections.by_unit.values().filter(|connection| connection.is_up());
        if let Some(waiter) = blocked
            && !self.state.has_unreleased()
            && up.all(|connection| connection.reported && !connection.orders.has_frees())
        {
            self.evict_for(waiter, &free_space);
        }
        let keeps_room = self.space_waiters.waiters.values().any(|waiter| {
            waiter.is_starving
                && !matches!(waiter.stage, SpaceStatus::Idle)
                && self.is_running(waiter.put.session)
        });
        if std::mem::replace(&mut self.space_waiters.keeps_room, keeps_room) != keeps_room {
            self.connections.to_wake.extend(self.connections.by_unit.keys());
        }
        // The units' frequent reports see to whatever else depends on the time.
        let wakes = self.space_waiters.waiters.values().filter_map(|waiter| match waiter.stage {
            SpaceStatus::Reserved { until } => Some(until),
            SpaceStatus::Waiting(_) => Some(waiter.not_before).filter(|&due| due > self.now),
            SpaceStatus::Idle => None,
        });
        self.wake_space_waiters_at(wakes.min());
        // Only now, or a steady stream of puts would never leave all the reports in.
        if std::mem::take(&mut self.space_waiters.wants_reports) {
            self.ask_for_reports();
        }
    }

    /// For a put for which no room can be made.
    pub(super) fn settle_for_fewer_copies(&mut self, waiter: u64) {
        let waiter = self.space_waiters.waiters.get_mut(&waiter);
        if let Some(waiter) = waiter.filter(|waiter| waiter.replicas > waiter.min_replicas) {
            waiter.replicas -= 1;
            waiter.not_before = waiter.not_before.max(self.now + SETTLING_PAUSE);
        }
    }

    /// Tells those that may to go ahead, and returns the number of the oldest that does not fit.
    fn grant_room(&mut self, free_space: &mut FreeSpace) -> Option<u64> {
        let (now, free_bytes) = (self.now, self.free_bytes());
        let has_reports = self
            .connections
            .by_unit
            .values()
            .all(|connection| connection.reported || !connection.is_up());
        let (mut waiters, mut first_blocked) =
            (std::mem::take(&mut self.space_waiters.waiters), None);
        let mut view = None;
        for (&number, waiter) in &mut waiters {
            let SpaceStatus::Waiting(ticket) = waiter.stage else { continue };
            if !self.is_running(waiter.put.session) {
                continue;
            }
            if !free_space.fit_without(&waiter.unreachable, waiter.bytes, waiter.replicas) {
                if first_blocked.is_none() {
                    first_blocked = Some(number);
                    waiter.is_starving |= has_reports && now - waiter.since >= STARVING_TIME;
                    self.space_waiters
                        .blocked
                        .take_if(|blocked| has_reports && blocked.waiter != number);
                    let new = || BlockedPut::new(number, free_bytes, now);
                    self.space_waiters.blocked.get_or_insert_with(new).note_free(free_bytes, now);
                }
                continue;
            }
            let bytes = waiter.all_copies_bytes();
            if let (Some(_), Some(blocked)) = (first_blocked, &mut self.space_waiters.blocked)
                && now < waiter.overtakes_at
                && !blocked.lets_pass(bytes, now)
            {
                continue;
            }
            free_space.take(waiter.bytes, waiter.replicas);
            if waiter.not_before <= now {
                waiter.not_before = now + RETRY_PAUSE;
                waiter.stage = SpaceStatus::Reserved { until: now + RESERVATION_TIME };
                let view = view.get_or_insert_with(|| codec::encode(&self.view()));
                self.waiting.reply(ticket, Ok(view.clone()));
            }
        }
        self.space_waiters.waiters = waiters;
        first_blocked
    }

    /// Drops puts that have ended or can no longer fit, and reservations that have lapsed.
    fn drop_ended_space_waiters(&mut self) {
        let mut ended = Vec::new();
        for (&number, waiter) in &self.space_waiters.waiters {
            if let Err(error) = self.check_open(waiter.put) {
                ended.push((number, error));
            }
        }
        let mut waiters = self.space_waiters.waiters.iter();
        if let Some((&number, first)) =
            waiters.find(|(_, at)| matches!(at.stage, SpaceStatus::Waiting(_)))
            && let Err(error) = self.check_capacity(first.bytes, first.min_replicas)
        {
            ended.push((number, error));
        }
        for (number, error) in ended {
            let Some(SpaceWaiter { put, stage, .. }) = self.space_waiters.waiters.remove(&number)
            else {
                continue;
            };
            self.space_waiters.by_put.remove(&(put.session, put.sequence));
            match stage {
                SpaceStatus::Waiting(ticket) => self.cancel_request(ticket, error),
                SpaceStatus::Reserved { .. } => self.want_reports(),
                SpaceStatus::Idle => {}
            }
        }
        for waiter in self.space_waiters.waiters.values_mut() {
            if matches!(waiter.stage, SpaceStatus::Reserved { until } if until <= self.now) {
                waiter.stage = SpaceStatus::Idle;
            }
        }
    }
}
