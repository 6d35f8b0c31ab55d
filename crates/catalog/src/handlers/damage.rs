//! What follows when pages on a unit's disk fail their checksums.

use std::{collections::BTreeMap, ops::Range};

use tensorferry_protocol::{
    ExtentId, PutId, SessionId, UnitId,
    events::EventKind,
    layout::{ColumnLayout, Extent, PutData},
    unit::ExtentRange,
};
use tensorferry_stored::{CommittedRows, Record, partitions::Cell};

use crate::{catalog::Catalog, state::units::lost_copy};

type Damage = BTreeMap<ExtentId, Vec<Range<u64>>>;

impl Catalog {
    /// An extent with another copy is rebuilt from that. Of any other, only the cells that the
    /// damage touches are lost.
    pub(super) fn repair_damage(&mut self, unit: UnitId, damaged: Vec<ExtentRange>) {
        let mut reported = Damage::new();
        damaged.into_iter().for_each(|at| reported.entry(at.extent).or_default().push(at.range));
        let (mut extents, mut sole) = (Vec::new(), Damage::new());
        for extent in
            self.state.tables.puts.all_live_extents().filter(|at| at.copies.contains(&unit))
        {
            let Some(ranges) = reported.remove(&extent.id) else { continue };
            let others = extent.copies.iter().filter(|&&other| other != unit);
            // One that is down may not come back. The next read reports the damage again.
            match others
                .filter_map(|other| Some(self.connections.by_unit.get(other)?.is_up()))
                .max()
            {
                Some(true) => extents.push(extent.id),
                Some(false) => {}
                None => _ = sole.insert(extent.id, ranges),
            }
        }
        let mut records = self.losses_of_cells(unit, &sole);
        records.extend((!extents.is_empty()).then_some(Record::CopiesLost { unit, extents }));
        if !records.is_empty() {
            records.into_iter().for_each(|record| self.apply(record));
            self.tell_of_unit(EventKind::DiskDamaged, unit, "found damaged pages on its disk");
            self.note_loss_on(unit);
        }
    }

    /// Each damaged cell is written over with one of its type, whose only copy is lost.
    fn losses_of_cells(&self, unit: UnitId, damage: &Damage) -> Vec<Record> {
        let (tables, mut records) = (&self.state.tables, Vec::new());
        let is_damaged = |cell: &&Cell| {
            tables.extents_under(cell).any(|(extent, part)| {
                let mut ranges = damage.get(&extent.id).into_iter().flatten();
                ranges.any(|range| range.start < part.end && part.start < range.end)
            })
        };
        for partition in self.state.partitions.values().filter(|_| !damage.is_empty()) {
            for (id, row) in partition.rows.iter_from(0) {
                for cell in row.cells.iter().filter(is_damaged) {
                    let mut column =
                        ColumnLayout { field: tables.names[cell.field].clone(), runs: Vec::new() };
                    column.push(1, &tables.cell_type(cell), 0, 0);
                    let sequence =
                        (self.epoch.number << 40) + self.journal.applied + records.len() as u64;
                    let extent = Extent {
                        bytes: tables.bytes(cell),
                        copies: [lost_copy(unit)].into_iter().collect(),
                    };
                    records.push(Record::Committed(CommittedRows {
                        partition: partition.name.to_string(),
                        ids: vec![id],
                        keys: Vec::new(),
                        skipped: Vec::new(),
                        tags: Vec::new(),
                        columns: vec![column],
                        put_data: Some(PutData {
                            id: PutId { session: SessionId(0), sequence },
                            extents: [extent].into_iter().collect(),
                        }),
                        pin: false,
                    }));
                }
            }
        }
        records
    }
}
