//! Each unit's connection, last report and orders.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use tensorferry_protocol::{
    UnitId,
    cluster::{Epoch, Orders},
};

use super::order_queue::OrderQueue;
use crate::event::{Peer, Ticket};

#[derive(Default)]
pub struct UnitConnection {
    /// None while the unit is down.
    pub peer: Option<Peer>,
    pub term: u64,
    pub heard: Option<Instant>,
    pub timer_is_set: bool,
    pub free_bytes: u64,
    pub pinned_bytes: u64,
    pub largest_pin: Option<(String, u64)>,
    /// Whether `free_bytes` is younger than the last request for a report.
    pub reported: bool,
    pub poll: Option<Ticket>,
    pub orders: OrderQueue,
    /// What its last reply said.
    pub keeps_room: bool,
    /// It has yet to say which extents its disk lacks, which it knows after this many orders.
    pub proven_after: Option<u64>,
    /// The number of the last flush that it has finished.
    pub flushed: u64,
    pub disk_failure: Option<String>,
}

impl UnitConnection {
    pub fn is_up(&self) -> bool {
        self.peer.is_some() && self.proven_after.is_none()
    }

    pub fn next_orders(&mut self, keep_room: bool) -> Orders {
        let (first, orders) = self.orders.next();
        self.keeps_room = keep_room;
        Orders { first, orders, keep_room }
    }
}

pub struct UnitConnections {
    /// Of every unit that is not lost.
    pub by_unit: BTreeMap<UnitId, UnitConnection>,
    /// Each open connection that a unit has been heard on. It may have moved to another since.
    pub by_peer: BTreeSet<(Peer, UnitId)>,
    /// Those with orders that wait for a sync of the journal.
    pub awaiting_sync: BTreeSet<UnitId>,
    /// Those that may have rows on their disks alone.
    pub spilled: BTreeSet<UnitId>,
    pub view_version: u64,
    /// The last view that was encoded, with its version and when it is too old.
    pub encoded_view: Option<(u64, Instant, Vec<u8>)>,
    /// Those whose polls are to be answered when the event under way ends.
    pub to_wake: Vec<UnitId>,
}

impl UnitConnections {
    pub fn new(epoch: Epoch) -> Self {
        // Versions go on rising across restarts without being stored.
        Self {
            by_unit: BTreeMap::new(),
            by_peer: BTreeSet::new(),
            awaiting_sync: BTreeSet::new(),
            spilled: BTreeSet::new(),
            view_version: (epoch.number << 32) + 1,
            encoded_view: None,
            to_wake: Vec::new(),
        }
    }

    pub fn forget_poll(&mut self, unit: UnitId) {
        self.by_unit.entry(unit).and_modify(|connection| connection.poll = None);
    }
}
