//! Requests that are kept as data, and everything that is due at some time.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use foldhash::HashMap;
use tensorferry_protocol::{Result, SessionId, UnitId};

use crate::event::{Caller, Effect, Peer, Ticket};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Request(Ticket),
    Session(SessionId),
    ClosedSession(SessionId),
    Unit(UnitId),
    GracePeriod(UnitId),
    Moves,
    Room,
    Limit(Arc<str>),
    Listing(u64),
    Expiry(Arc<str>),
    Audit,
    Evictions,
}

/// What a kept request waits for.
#[derive(Clone, Debug)]
pub enum Wait {
    Orders(UnitId),
    /// With its number of arrival.
    Room(u64),
    /// With its partition and its number of arrival.
    Rows(Arc<str>, u64),
    /// Likewise.
    Limit(Arc<str>, u64),
    /// With its number.
    Flush(u64),
}

#[derive(Default)]
pub struct Waiting {
    pub requests: HashMap<Ticket, (Caller, Wait)>,
    pub by_peer: BTreeSet<(Peer, Ticket)>,
    pub timers: BTreeSet<(Instant, Timer)>,
    pub effects: Vec<Effect>,
}

impl Waiting {
    pub fn keep(&mut self, caller: Caller, wait: Wait) {
        self.set_timer(caller.deadline, Timer::Request(caller.ticket));
        self.by_peer.insert((caller.peer, caller.ticket));
        self.requests.insert(caller.ticket, (caller, wait));
    }

    pub fn reply(&mut self, ticket: Ticket, reply: Result<Vec<u8>>) {
        if let Some((caller, _)) = self.requests.remove(&ticket) {
            self.cancel_timer(caller.deadline, Timer::Request(ticket));
            self.by_peer.remove(&(caller.peer, ticket));
            self.effects.push(Effect::Reply { ticket, reply });
        }
    }

    pub fn set_timer(&mut self, at: Instant, timer: Timer) {
        self.timers.insert((at, timer));
    }

    pub fn cancel_timer(&mut self, at: Instant, timer: Timer) {
        self.timers.remove(&(at, timer));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        self.timers.first().filter(|(at, _)| *at <= now)?;
        self.timers.pop_first().map(|(_, timer)| timer)
    }

    pub fn wait(&self, ticket: Ticket) -> Option<Wait> {
        self.requests.get(&ticket).map(|(_, wait)| wait.clone())
    }
}
