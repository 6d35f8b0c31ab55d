//! The catalog and its parts. `handlers` adds the decisions, and `dispatch` the way in.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use tensorferry_protocol::{Placement, SessionId, cluster::Epoch, events::Notice, limits};
use tensorferry_stored::CatalogSnapshot;

use crate::{
    event::{Effect, Peer},
    state::{State, budget::Budget},
    transient::{
        audit::Audit,
        caches::Caches,
        checkpoints::Checkpoints,
        drains::Drains,
        earlier_peers::EarlierPeers,
        flushes::Flushes,
        grace_periods::GracePeriods,
        jobs::Jobs,
        journal_progress::JournalProgress,
        limit_waiters::LimitWaiters,
        listings::Listings,
        liveness::{ClosedSessions, Livenesses},
        moves::Moves,
        notices::Notices,
        reports::Reports,
        retrying::Retrying,
        row_waiters::RowWaiters,
        space_waiters::SpaceWaiters,
        task_rates::TaskRates,
        unit_connections::UnitConnections,
        waiting::Waiting,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub placement: Placement,
    pub replicas: u32,
    /// Whether a put must be on its units' disks before it is committed.
    pub sync: bool,
    /// How long a session may be silent before it is closed, and what it held comes back.
    pub session_silence: Duration,
    /// How long a unit may be silent before its copies no longer count.
    pub unit_timeout: Duration,
    pub copy_bytes_per_second: u64,
    /// See [`limits::STEP_SIZE`]. Tests make it small.
    pub step_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            placement: Placement::default(),
            replicas: 1,
            sync: false,
            session_silence: limits::SESSION_SILENCE,
            unit_timeout: limits::UNIT_TIMEOUT,
            copy_bytes_per_second: limits::COPY_BYTES_PER_SECOND,
            step_size: limits::STEP_SIZE,
        }
    }
}

pub struct Catalog {
    pub(crate) settings: Settings,
    pub(crate) epoch: Epoch,
    pub(crate) state: State,
    /// Encoded, and only once someone has asked for them.
    pub(crate) records: Option<Vec<Vec<u8>>>,
    pub(crate) waiting: Waiting,
    pub(crate) liveness: Livenesses,
    pub(crate) closed_sessions: ClosedSessions,
    pub(crate) audit: Audit,
    pub(crate) reports: Reports,
    pub(crate) notices: Notices,
    pub(crate) task_rates: TaskRates,
    pub(crate) retrying: Retrying,
    pub(crate) earlier_peers: EarlierPeers,
    pub(crate) connections: UnitConnections,
    pub(crate) grace_periods: GracePeriods,
    pub(crate) flushes: Flushes,
    pub(crate) moves: Moves,
    pub(crate) drains: Drains,
    pub(crate) space_waiters: SpaceWaiters,
    pub(crate) limit_waiters: LimitWaiters,
    pub(crate) listings: Listings,
    pub(crate) row_waiters: RowWaiters,
    pub(crate) caches: Caches,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) jobs: Jobs,
    /// The open sessions that were last heard on each connection.
    pub(crate) sessions_by_peer: BTreeSet<(Peer, SessionId)>,
    pub(crate) started: Instant,
    /// How long it has been unable to hear anybody, in all.
    pub(crate) stalled: Duration,
    /// The time of the event under way.
    pub(crate) now: Instant,
    pub(crate) journal: JournalProgress,
}

impl Catalog {
    pub fn new(settings: Settings, epoch: Epoch, now: Instant) -> Self {
        Self {
            settings,
            epoch,
            state: State::default(),
            records: None,
            waiting: Waiting::default(),
            liveness: Livenesses::default(),
            closed_sessions: ClosedSessions::default(),
            audit: Audit::default(),
            reports: Reports::default(),
            notices: Notices::default(),
            task_rates: TaskRates::default(),
            retrying: Retrying::default(),
            earlier_peers: EarlierPeers::default(),
            connections: UnitConnections::new(epoch),
            grace_periods: GracePeriods::default(),
            flushes: Flushes::default(),
            moves: Moves::default(),
            drains: Drains::default(),
            space_waiters: SpaceWaiters::default(),
            limit_waiters: LimitWaiters::default(),
            listings: Listings::default(),
            row_waiters: RowWaiters::default(),
            caches: Caches::default(),
            checkpoints: Checkpoints::default(),
            jobs: Jobs::default(),
            sessions_by_peer: BTreeSet::new(),
            started: now,
            stalled: Duration::ZERO,
            now,
            journal: JournalProgress::default(),
        }
    }

    /// What the records applied so far have made.
    pub fn snapshot(&self) -> CatalogSnapshot {
        self.state.snapshot()
    }

    /// One step's worth of long work.
    pub(crate) fn step(&self) -> Budget {
        Budget(self.settings.step_size)
    }

    pub fn drain_effects(&mut self) -> impl Iterator<Item = Effect> + use<> {
        std::mem::take(&mut self.waiting.effects).into_iter()
    }

    /// The next thing that operators should be told of.
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.unread.pop_front()
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// How many rows there are, in all partitions.
    pub fn row_count(&self) -> u64 {
        self.state.partitions.values().map(|partition| partition.rows.len() as u64).sum()
    }

    /// Makes [`Self::drain_records`] yield every record from now on.
    pub fn keep_records(&mut self) {
        self.records.get_or_insert_default();
    }

    /// The encoded [`Record`]s applied since the last call. They belong together: a journal keeps
    /// all of them or none.
    pub fn drain_records(&mut self) -> Vec<Vec<u8>> {
        self.records.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// When an [`Event::Timer`](crate::Event::Timer) next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        if self.has_jobs() {
            return Some(self.now);
        }
        let lease = self.state.leases.first_deadline();
        let lease = lease.and_then(|(at, _)| (self.started + self.stalled).checked_add(at));
        self.waiting.next_deadline().into_iter().chain(lease).min()
    }

    /// Whether long work is under way. Each timer event does a step of it.
    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
            || !self.moves.unplanned.is_empty()
            || self.state.has_unreleased()
            || !self.state.garbage.is_empty()
    }
}
