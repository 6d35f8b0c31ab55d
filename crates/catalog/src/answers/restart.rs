//! What a journal needs of the catalog: taking over from an earlier run, and ordering nothing that
//! a power cut could take back.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use tensorferry_protocol::{
    Error, ErrorKind, Result, SessionId, UnitId,
    cluster::{Epoch, Order},
    session::Stamp,
};

use crate::{Catalog, Record};

/// How far the records have come, by their count in this run.
#[derive(Default)]
pub struct Durability {
    applied: u64,
    /// None without a journal.
    synced: Option<u64>,
    /// Each order, with the count that must be synced before it goes.
    withheld: VecDeque<(u64, UnitId, Order)>,
    last_join: u64,
    last_eviction: u64,
    /// Why the journal can take no new changes just now.
    refusal: Option<Error>,
    /// Why this run can take none ever again.
    succeeded: Option<Error>,
    /// A refused writer drops its parcel, so a late duplicate must be refused too. No record is
    /// needed, since a duplicate does not outlive its connection.
    refused: BTreeMap<(SessionId, u64), Error>,
}

impl Durability {
    pub fn count(&mut self, record: &Record) {
        self.applied += 1;
        if matches!(record, Record::UnitJoined(_)) {
            self.last_join = self.applied;
        }
    }

    /// Swaps new orders for those that may go now. A `Keep` never waits: it destroys nothing, and
    /// must reach its unit before any `Discard`. The others keep their order.
    pub fn withhold(&mut self, orders: &mut Vec<(UnitId, Order)>) {
        let Some(synced) = self.synced else { return };
        let waiting = orders.extract_if(.., |(_, order)| !matches!(order, Order::Keep(_)));
        self.withheld.extend(waiting.map(|(unit, order)| (self.applied, unit, order)));
        if self.withheld.front().is_some_and(|&(count, ..)| count <= synced) {
            let ready = self.withheld.partition_point(|&(count, ..)| count <= synced);
            orders.extend(self.withheld.drain(..ready).map(|(_, unit, order)| (unit, order)));
            self.withheld.shrink_to(2 * self.withheld.len().max(4096));
        }
    }

    pub fn withheld(&self) -> impl Iterator<Item = (UnitId, &Order)> {
        self.withheld.iter().map(|(_, unit, order)| (*unit, order))
    }

    pub fn note_eviction(&mut self) {
        self.last_eviction = self.applied;
    }

    /// Whether the units have yet to hear of the last eviction, so their reports do not show it.
    pub fn withholds_eviction(&self) -> bool {
        self.synced.is_some_and(|synced| synced < self.last_eviction)
    }
}

impl Catalog {
    /// Gives up what ended with the earlier run, and tells each unit what it should still hold.
    /// With `records_lost`, that run may have answered for records that are gone.
    ///
    /// No request may come before [`Self::records_synced`] has covered the records of this call.
    pub fn take_over(&mut self, records_lost: bool, now: Instant) {
        self.now = Some(now);
        self.durability.synced = Some(0);
        if records_lost {
            self.presences.clear();
            self.apply(Record::RecordsLost);
        }
        // Those in the controller's own process died with it.
        let members = self.state.units.members();
        let hosted = members.filter(|(_, unit)| unit.address.is_none()).map(|(unit, _)| unit);
        for unit in hosted.collect::<Vec<_>>() {
            self.give_up_unit(unit);
        }
        let inventory = self.state.inventory();
        self.state.units.orders.splice(..0, inventory);
        self.follow_up(now);
    }

    pub fn records_applied(&self) -> u64 {
        self.durability.applied
    }

    /// How many records must be synced before any reply goes. Were a unit's id given out again, a
    /// writer's commit could name the wrong unit.
    pub fn records_to_sync_first(&self) -> u64 {
        self.durability.last_join
    }

    /// Whether orders wait for a sync.
    pub fn awaits_sync(&self) -> bool {
        !self.durability.withheld.is_empty()
    }

    /// Lets go the orders that follow from this many records.
    pub fn records_synced(&mut self, count: u64, now: Instant) {
        self.durability.synced = Some(count);
        self.forget_refusals();
        self.follow_up(now);
    }

    /// Refuses new changes, without a record, while the journal has no room.
    pub fn refuse_changes(&mut self, refusal: Option<Error>) {
        self.durability.refusal = refusal;
    }

    fn forget_refusals(&mut self) {
        let mut refused = std::mem::take(&mut self.durability.refused);
        refused.retain(|&(session, sequence), _| !self.is_over(session, sequence));
        self.durability.refused = refused;
    }

    pub(super) fn check_recordable(&mut self, stamp: Stamp) -> Result<()> {
        let Durability { refusal, succeeded, refused, .. } = &mut self.durability;
        let change = (stamp.session, stamp.sequence);
        let Some(error) = refused.get(&change).or(succeeded.as_ref()).or(refusal.as_ref()).cloned()
        else {
            return Ok(());
        };
        refused.insert(change, error.clone());
        self.dismiss_take(change, "the take was sent again");
        Err(error)
    }

    /// Learns from the epoch that a unit last followed whether a later run has been here.
    pub(super) fn check_succession(&mut self, followed: Option<Epoch>) -> Result<()> {
        let Epoch { catalog, number: own } = self.epoch;
        let later = followed.filter(|other| other.catalog == catalog && other.number > own);
        let Some(Epoch { number, .. }) = later else { return Ok(()) };
        let message = format!(
            "this controller has epoch {own}, and its units have followed epoch {number}: another \
             has succeeded it, or its state_dir is an old copy; start it on the latest one"
        );
        self.durability.succeeded = Some(ErrorKind::Conflict.error(&message));
        Err(ErrorKind::Stale.error(message))
    }
}
