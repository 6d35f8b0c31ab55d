//! Has each unit compare what it holds with what the catalog says it does, a little at a time.
//!
//! The questions travel in the order queue, so a unit answers them as of the moment that they were
//! asked. No fault makes the two differ. If a bug does, a missing copy then shows as short or lost
//! bytes and is rebuilt, and an extent that no row uses is freed.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashSet;
use tensorferry_protocol::{
    UnitId,
    cluster::{Mismatch, Order},
};
use tensorferry_stored::Record;

use crate::{catalog::Catalog, state::puts::Totals, transient::waiting::Timer};

const PUTS_PER_STEP: u32 = 4096;
const STEP_PAUSE: Duration = Duration::from_secs(1);
const PASS_PAUSE: Duration = Duration::from_secs(3);

impl Catalog {
    pub(super) fn begin_audits(&mut self) {
        if !std::mem::replace(&mut self.audit.has_begun, true) {
            self.waiting.set_timer(self.now + PASS_PAUSE, Timer::Audit);
        }
    }

    pub(crate) fn continue_audit(&mut self) {
        let (puts, from) = (&self.state.tables.puts, self.audit.next_slot);
        let mut checks = self.audited::<Vec<_>>();
        for extent in puts.live_extents(from..from + PUTS_PER_STEP) {
            for unit in extent.copies {
                checks.entry(*unit).and_modify(|check| check.push((extent.id, extent.live_bytes)));
            }
        }
        let is_last = from + PUTS_PER_STEP >= puts.slot_count();
        for (unit, check) in checks.into_iter().filter(|(_, check)| !check.is_empty()) {
            self.order(unit, Order::Check(check));
        }
        self.audit.next_slot = if is_last { 0 } else { from + PUTS_PER_STEP };
        self.waiting
            .set_timer(self.now + if is_last { PASS_PAUSE } else { STEP_PAUSE }, Timer::Audit);
        if is_last {
            self.count_extents();
        }
    }

    /// The units that are keeping up with their orders.
    fn audited<T: Default>(&self) -> BTreeMap<UnitId, T> {
        let connections = self
            .connections
            .by_unit
            .iter()
            .filter(|(_, connection)| connection.is_up() && connection.orders.is_short());
        connections.map(|(&unit, _)| (unit, T::default())).collect()
    }

    fn count_extents(&mut self) {
        let mut counts = self.audited::<u64>();
        counts.retain(|&unit, _| !self.may_hold_more(unit));
        for (copies, Totals { extents, .. }) in self.state.tables.puts.totals() {
            copies
                .iter()
                .for_each(|&unit| _ = counts.entry(unit).and_modify(|count| *count += extents));
        }
        counts.into_iter().for_each(|(unit, count)| self.order(unit, Order::Count(count)));
    }

    /// Whether the unit has reason to hold extents that the catalog does not list on it.
    fn may_hold_more(&self, unit: UnitId) -> bool {
        self.moves.is_copying_to(unit)
            || self.checkpoints.unsaved.is_saving()
            || self.state.has_unreleased()
    }

    pub(super) fn note_loss_on(&mut self, unit: UnitId) {
        self.notices.failed_units.push(self.state.units.name(unit).into());
        // This plans the rebuild.
        self.connections.view_version += 1;
    }

    pub(super) fn repair_mismatch(
        &mut self,
        unit: UnitId,
        Mismatch { missing, damaged, has_surplus }: Mismatch,
    ) {
        if !missing.is_empty() {
            let missing = HashSet::from_iter(missing);
            let live = self.state.tables.puts.all_live_extents();
            let lost = live.filter(|at| missing.contains(&at.id) && at.copies.contains(&unit));
            let extents = Vec::from_iter(lost.map(|extent| extent.id));
            if !extents.is_empty() {
                self.apply(Record::CopiesLost { unit, extents });
                self.note_loss_on(unit);
            }
        }
        if !damaged.is_empty() {
            self.repair_damage(unit, damaged);
        }
        if has_surplus && !self.may_hold_more(unit) {
            self.send_inventory(|other| other == unit);
        }
    }
}
