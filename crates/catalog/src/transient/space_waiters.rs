//! The puts that wait for free space, oldest first.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tensorferry_protocol::{SessionId, UnitId, controller::Commit, session::ChangeId};

use crate::event::Ticket;

/// How long later puts wait behind one for which no memory is coming back. It doubles each time.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

pub struct SpaceWaiter {
    pub put: ChangeId,
    /// Of one copy.
    pub bytes: u64,
    /// Falls towards `min_replicas` while no room can be made for so many copies.
    pub replicas: u32,
    pub min_replicas: u32,
    pub unreachable: Vec<UnitId>,
    pub commit: Commit,
    pub stage: SpaceStatus,
    pub since: Instant,
    pub not_before: Instant,
    /// From here on, half way to its deadline, no older put holds it up if it fits.
    pub overtakes_at: Instant,
    pub is_starving: bool,
}

impl SpaceWaiter {
    pub fn all_copies_bytes(&self) -> u64 {
        self.bytes.saturating_mul(self.replicas.into())
    }
}

#[derive(Clone, Copy)]
pub enum SpaceStatus {
    Waiting(Ticket),
    Reserved {
        until: Instant,
    },
    /// It keeps its place in case it asks again.
    Idle,
}

/// The oldest put that does not fit. Memory that comes back is kept for it. While none does, later
/// puts may use what is free, since they may be just what the consumers are waiting for.
pub struct BlockedPut {
    pub waiter: u64,
    pub free_bytes: u64,
    pub gained_at: Instant,
    pub patience: Duration,
    /// What later puts may still use.
    pub spare_bytes: u64,
}

#[derive(Default)]
pub struct SpaceWaiters {
    /// Oldest first.
    pub waiters: BTreeMap<u64, SpaceWaiter>,
    pub next_waiter: u64,
    /// Each one's number, by its session and sequence.
    pub by_put: BTreeMap<(SessionId, u64), u64>,
    /// In a large cluster: when they may next be gone through, and whether the units should report then.
    pub next_pass: Option<Instant>,
    pub wants_reports: bool,
    pub blocked: Option<BlockedPut>,
    pub keeps_room: bool,
    pub next_eviction: Option<Instant>,
    pub timer: Option<Instant>,
}

impl SpaceWaiters {
    pub fn has_waiters(&self) -> bool {
        self.waiters.values().any(|waiter| matches!(waiter.stage, SpaceStatus::Waiting(_)))
    }

    /// Whether units must turn away puts that have not waited.
    pub fn keeps_room(&self) -> bool {
        self.keeps_room
    }

    pub fn set_idle(&mut self, waiter: u64) {
        self.waiters.entry(waiter).and_modify(|waiter| waiter.stage = SpaceStatus::Idle);
    }
}

impl BlockedPut {
    pub fn new(waiter: u64, free_bytes: u64, now: Instant) -> Self {
        Self { waiter, free_bytes, gained_at: now, patience: FIRST_PATIENCE, spare_bytes: 0 }
    }

    pub fn note_free(&mut self, free_bytes: u64, now: Instant) {
        if std::mem::replace(&mut self.free_bytes, free_bytes) < free_bytes {
            self.gained_at = now;
        }
    }

    /// Whether a later put, which fits, may go first.
    pub fn lets_pass(&mut self, all_copies_bytes: u64, now: Instant) -> bool {
        if all_copies_bytes > self.spare_bytes && now >= self.gained_at + self.patience {
            (self.spare_bytes, self.gained_at) = (self.free_bytes, now);
            self.patience *= 2;
        }
        let left = self.spare_bytes.checked_sub(all_copies_bytes);
        left.inspect(|&left| self.spare_bytes = left).is_some()
    }
}
