//! Units with disks: how one takes over from its last run, and what it reports.

use tensorferry_protocol::{
    UnitId,
    cluster::{DiskReport, UnitIdentity},
    events::EventKind,
};
use tensorferry_stored::Record;

use super::notices::size;
use crate::{catalog::Catalog, event::Peer};

impl Catalog {
    pub(super) fn last_with_disk_of(&self, identity: &UnitIdentity) -> Option<UnitId> {
        let id = identity.disk?.id;
        let units = self.state.units.iter();
        let earlier =
            units.filter(|(_, unit)| unit.identity.disk.is_some_and(|disk| disk.id == id));
        earlier.last().map(|(unit, _)| unit)
    }

    /// It gets a new id, so that no put which was sent to its last run can still be committed.
    pub(super) fn join_with_disk(
        &mut self,
        identity: UnitIdentity,
        namesake: Option<UnitId>,
        (free_bytes, peer): (u64, Peer),
    ) -> UnitId {
        let (later, earlier) = (self.state.units.next_id(), self.last_with_disk_of(&identity));
        if let Some(other) = namesake.filter(|&other| Some(other) != earlier) {
            self.give_up_unit(other, "it was started again, with another disk");
        }
        let what = format!("joined, with {} on disk", size(identity.capacity_bytes));
        self.apply(Record::UnitJoined(identity.into()));
        if let Some(earlier) = earlier {
            if self.state.units.is_member(earlier) {
                self.drop_unit(earlier);
            }
            self.apply(Record::DiskInherited { earlier, later });
            self.tell_of_unit(EventKind::UnitBack, later, "has restarted, with its disk");
        } else {
            self.tell_of_unit(EventKind::UnitJoined, later, &what);
        }
        self.note_report(later, free_bytes, peer);
        self.send_inventory(|unit| unit == later);
        let connection = self.connections.by_unit.get_mut(&later).expect("it was just heard");
        connection.proven_after = Some(connection.orders.end());
        self.join_flushes(later);
        later
    }

    pub(super) fn note_disk_report(&mut self, unit: UnitId, done: u64, report: DiskReport) {
        let DiskReport { flushed, failure, has_spilled } = report;
        let connection = self.connections.by_unit.get_mut(&unit).expect("it was just heard");
        if connection.proven_after.take_if(|orders| *orders <= done).is_some() {
            self.connections.view_version += 1;
        }
        if has_spilled {
            self.connections.spilled.insert(unit);
        }
        match (std::mem::replace(&mut connection.disk_failure, failure.clone()), failure) {
            (None, Some(failure)) => {
                let what = format!("goes on from memory: {failure}");
                self.tell_of_unit(EventKind::DiskFailing, unit, &what);
            }
            (Some(_), None) => {
                self.tell_of_unit(EventKind::DiskWorking, unit, "can use its disk again")
            }
            _ => {}
        }
        flushed.into_iter().for_each(|(number, outcome)| self.note_flushed(unit, number, outcome));
    }
}
