//! Tells units with rows on their disks alone which ones a task will take next.

use std::collections::BTreeMap;

use tensorferry_protocol::{
    UnitId, cluster::Order, queue::Take, sampler::Sampler, unit::ExtentRange,
};

use crate::{catalog::Catalog, state::ready::ReadyQuery};

/// A second batch keeps the disk busy while the first is read.
const BATCHES_AHEAD: usize = 2;
const MOST_CELLS: usize = 8192;

impl Catalog {
    /// Follows a take of `count` rows.
    pub(super) fn read_ahead(&mut self, take: &Take, query: &ReadyQuery, count: usize) {
        // The other samplers do not go by age.
        if self.connections.spilled.is_empty()
            || matches!(take.sampler, Sampler::Random { .. } | Sampler::Priority { .. })
        {
            return;
        }
        let Some(partition) = self.state.partitions.get(take.wanted.partition.as_str()) else {
            return;
        };
        let Some(set) = partition.ready_sets.get(query) else { return };
        let tables = &self.state.tables;
        let fields = Vec::from_iter(query.fields.iter().filter_map(|name| tables.name_id(name)));
        let rows =
            set.ready.iter().take(BATCHES_AHEAD * count).filter_map(|id| partition.rows.get(id));
        let rows = Vec::from_iter(rows.take(MOST_CELLS / fields.len().max(1)));
        let mut wanted = BTreeMap::<UnitId, Vec<ExtentRange>>::new();
        // A put lies column after column, so a batch's cells join in this order.
        for batch in rows.chunks(count.max(1)) {
            let cells = fields
                .iter()
                .flat_map(|&field| batch.iter().filter_map(move |row| row.cell(field)));
            for (extent, range) in cells.flat_map(|cell| tables.extents_under(cell)) {
                let unit =
                    extent.copies.iter().find(|unit| self.connections.spilled.contains(unit));
                let Some(ranges) = unit.map(|&unit| wanted.entry(unit).or_default()) else {
                    continue;
                };
                match ranges.last_mut() {
                    Some(last) if (last.extent, last.range.end) == (extent.id, range.start) => {
                        last.range.end = range.end
                    }
                    _ => ranges.push(ExtentRange { extent: extent.id, range }),
                }
            }
        }
        for (unit, ranges) in wanted {
            if self.connections.by_unit[&unit].is_up()
                && self.connections.by_unit[&unit].orders.is_short()
            {
                self.order(unit, Order::ReadAhead(ranges));
            }
        }
    }
}
