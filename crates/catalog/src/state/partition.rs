//! One partition's rows, by id and by key.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use tensorferry_protocol::{RowId, controller::Selection};

use super::{
    cells::{Cells, NameId},
    row::Row,
    row_table::RowTable,
};

#[derive(Default)]
pub struct Partition {
    pub rows: RowTable,
    /// Each key's hash and row. The key itself is kept once, in the row.
    keys: HashTable<(u64, RowId)>,
    hasher: RandomState,
    pub bytes: u64,
}

impl Partition {
    pub fn by_key(&self, key: &str) -> Option<(RowId, &Row)> {
        let hash = self.hasher.hash_one(key);
        let candidates = self.keys.iter_hash(hash).filter(|entry| entry.0 == hash);
        let mut rows = candidates.filter_map(|&(_, id)| Some((id, self.rows.get(id)?)));
        rows.find(|(_, row)| row.key.as_deref() == Some(key))
    }

    /// The row at one position of a selection.
    pub fn selected(&self, selection: &Selection, position: usize) -> Option<(RowId, &Row)> {
        match selection {
            Selection::Keys(keys) => self.by_key(&keys[position]),
            Selection::Ids(ids) => Some((ids[position], self.rows.get(ids[position])?)),
        }
    }

    pub(super) fn insert(&mut self, id: RowId, row: Row) {
        if let Some(key) = row.key.as_deref() {
            let hash = self.hasher.hash_one(key);
            self.keys.insert_unique(hash, (hash, id), |entry| entry.0);
        }
        self.rows.push(id, row);
    }

    pub(super) fn remove(&mut self, id: RowId, store: &mut Cells) {
        let Some(row) = self.rows.remove(id) else { return };
        if let Some(key) = row.key.as_deref()
            && let Ok(entry) =
                self.keys.find_entry(self.hasher.hash_one(key), |entry| entry.1 == id)
        {
            entry.remove();
            if self.keys.capacity() > 64.max(8 * self.keys.len()) {
                self.keys.shrink_to(2 * self.keys.len(), |entry| entry.0);
            }
        }
        self.bytes -= row.release(store);
    }

    /// Removes `fields`, which are in order, from a row.
    pub(super) fn strip(&mut self, id: RowId, fields: &[NameId], store: &mut Cells) {
        let Some(row) = self.rows.get_mut(id) else { return };
        let (gone, kept): (Vec<_>, Vec<_>) =
            row.cells.iter().partition(|cell| fields.binary_search(&cell.field).is_ok());
        row.cells = kept.into();
        self.bytes -= gone.iter().map(|cell| store.release(cell)).sum::<u64>();
    }

    pub(super) fn release(self, store: &mut Cells) {
        for row in self.rows.into_rows() {
            row.release(store);
        }
    }
}
