//! A cache's rows in order of use. A restart may forget it.
//!
//! A soft pin is a use that lies in the future, so its row comes after all others until then.

use std::{collections::BTreeSet, ops::Range};

use roaring::RoaringTreemap;
use tensorferry_protocol::{RowId, progress::CacheCounts};

use super::{row::Row, row_table::RowTable};

/// Rows that have not been used since it was made come first, in order of id. So making one costs
/// nothing, however many rows there are. Pinned rows are left out.
pub struct Recency {
    made_at: u64,
    /// Has all those first rows.
    unused: Range<RowId>,
    by_time: BTreeSet<(u64, RowId)>,
    pub counts: CacheCounts,
}

impl Recency {
    /// `time` must be later than any use so far.
    pub fn new(time: u64, rows: &RowTable) -> Self {
        Self {
            made_at: time,
            unused: rows.ids(),
            by_time: BTreeSet::new(),
            counts: CacheCounts::default(),
        }
    }

    pub fn touch(&mut self, id: RowId, row: &mut Row, time: u64, is_pinned: bool) {
        self.forget(id, row);
        row.used = time;
        if !is_pinned {
            self.by_time.insert((time, id));
        }
    }

    pub fn forget(&mut self, id: RowId, row: &Row) {
        self.by_time.remove(&(row.used, id));
    }

    /// Spares later calls of [`Self::iter`] the rows at the front that have been used or pinned.
    pub fn skip_used(&mut self, rows: &RowTable, pinned: &RoaringTreemap) {
        let first = self.iter(rows, pinned).next().filter(|&(time, _)| time == self.made_at);
        self.unused.start = first.map_or(self.unused.end, |(_, id)| id);
    }

    /// Least recently used first, each with the time of that use.
    pub fn iter<'a>(
        &'a self,
        rows: &'a RowTable,
        pinned: &'a RoaringTreemap,
    ) -> impl Iterator<Item = (u64, RowId)> {
        let older = rows.iter_from(self.unused.start).take_while(|(id, _)| *id < self.unused.end);
        // A row may still have a soft pin's time from when its partition was last a cache.
        let is_used = |id, time| time >= self.made_at && self.by_time.contains(&(time, id));
        let unused =
            older.filter(move |(id, row)| !is_used(*id, row.used) && !pinned.contains(*id));
        unused.map(|(id, _)| (self.made_at, id)).chain(self.by_time.iter().copied())
    }

    pub fn into_garbage(self) -> impl Iterator<Item = usize> {
        self.by_time.into_iter().map(|_| 1)
    }
}
