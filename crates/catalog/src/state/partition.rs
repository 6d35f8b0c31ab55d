//! One partition: its rows by id and by key, and what its tasks have had.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use roaring::RoaringTreemap;
use tensorferry_protocol::{
    RowId, back_pressure::PartitionLimit, controller::Selection, listing::PartitionSummary,
    queue::Retention,
};
use tensorferry_stored::TaskReset;

use super::{
    garbage::Garbage,
    key_index::KeyIndex,
    ready_sets::ReadySets,
    recency::Recency,
    row::Row,
    row_table::{RowCursor, RowTable},
    tables::Tables,
    takers::Takers,
    task::Task,
};

#[derive(Default)]
pub struct Partition {
    pub name: Arc<str>,
    pub rows: RowTable,
    keys: KeyIndex,
    pub bytes: u64,
    pub rows_ever: u64,
    pub sealed: bool,
    pub retention: Retention,
    pub limit: PartitionLimit,
    pub metadata: Vec<u8>,
    pub pinned: RoaringTreemap,
    pub tasks: BTreeMap<String, Task>,
    /// Has each task that has had a row which still exists.
    pub takers: Takers,
    pub ready_sets: ReadySets,
    /// Only in a cache.
    pub recency: Option<Recency>,
}

impl Partition {
    pub fn new(name: Arc<str>) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn summary(&self) -> PartitionSummary {
        let (name, rows) = (self.name.to_string(), self.rows.len() as u64);
        PartitionSummary { name, rows, bytes: self.bytes, sealed: self.sealed }
    }

    pub fn has_limit(&self) -> bool {
        self.limit != PartitionLimit::default()
    }

    pub fn is_cache(&self) -> bool {
        matches!(self.retention, Retention::Cache { .. })
    }

    /// A cache's rows that are not pinned, least recently used first, each with the time of that use.
    pub fn by_use(&self) -> impl Iterator<Item = (u64, RowId)> {
        self.recency.iter().flat_map(|recency| recency.iter(&self.rows, &self.pinned))
    }

    /// Whether `task` is one of those after which rows are freed.
    pub fn waits_for(&self, task: &str) -> bool {
        matches!(&self.retention, Retention::UntilConsumedBy(tasks) if tasks.iter().any(|at| at == task))
    }

    /// Tells the ready sets of rows that have changed or come back.
    pub(super) fn note_changes(&mut self, ids: &[RowId]) {
        self.ready_sets.note_changes(ids, self.rows.len());
    }

    pub(super) fn reset(&mut self, reset: &TaskReset, version: u64, garbage: &mut Garbage) {
        self.ready_sets.forget(reset.task.as_deref(), garbage);
        match &reset.task {
            Some(name) => self.takers.forget(name),
            None => self.takers = Takers::default(),
        }
        match (&reset.task, reset.keep_state) {
            (None, false) => self.tasks.clear(),
            (None, true) => self.tasks.values_mut().for_each(|task| task.restart(version)),
            (Some(name), false) => _ = self.tasks.remove(name),
            (Some(name), true) => {
                self.tasks.get_mut(name).into_iter().for_each(|task| task.restart(version))
            }
        }
    }

    pub(super) fn reset_set_aside(&mut self, name: Option<&str>, version: u64) {
        let tasks = self.tasks.iter_mut().filter(|at| name.is_none_or(|name| name == at.0));
        let mut ids = Vec::new();
        for (_, task) in tasks.filter(|(_, task)| !task.set_aside.is_empty()) {
            task.version = version;
            ids.extend(task.reset_set_aside());
        }
        self.note_changes(&ids);
    }

    /// The tasks that must all finish with a row before it goes, if all have begun.
    fn retaining_tasks(&self) -> Option<Vec<&Task>> {
        let Retention::UntilConsumedBy(names) = &self.retention else { return None };
        names.iter().map(|name| self.tasks.get(name)).collect()
    }

    /// Removes those of `ids` that the partition's retention lets go.
    pub(super) fn free_consumed(&mut self, mut ids: Vec<RowId>, tables: &mut Tables) {
        let Some(tasks) = self.retaining_tasks() else { return };
        ids.retain(|&id| tasks.iter().all(|task| task.finished.contains(id)));
        self.remove(&ids, tables);
    }

    /// Whether a row would go once `task` had finished with it.
    pub fn waits_only_for(&self, task: &str, id: RowId) -> bool {
        let Retention::UntilConsumedBy(names) = &self.retention else { return false };
        let has_finished = |name| self.tasks.get(name).is_some_and(|at| at.finished.contains(id));
        self.waits_for(task) && names.iter().all(|name| name == task || has_finished(name))
    }

    /// The rows that the partition's retention lets go.
    pub fn consumed(&self) -> RoaringTreemap {
        let finished =
            self.retaining_tasks().into_iter().flatten().map(|task| task.finished.clone());
        finished.reduce(|all, more| all & more).unwrap_or_default()
    }

    pub(super) fn free_all_consumed(&mut self, tables: &mut Tables) {
        self.remove(&Vec::from_iter(self.consumed()), tables);
    }

    pub fn by_key(&self, key: &str) -> Option<(RowId, &Row)> {
        let mut rows = self.keys.candidates(key).filter_map(|id| Some((id, self.rows.get(id)?)));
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
            self.keys.insert(key, id);
        }
        self.rows.push(id, Row { ordinal: self.rows_ever, ..row });
        self.rows_ever += 1;
    }

    pub(super) fn remove(&mut self, ids: &[RowId], tables: &mut Tables) {
        for &id in ids {
            let Some(row) = self.rows.remove(id) else { continue };
            row.key.iter().for_each(|key| self.keys.remove(key, id));
            self.ready_sets.index_tags(id, &row, tables, false);
            self.recency.iter_mut().for_each(|recency| recency.forget(id, &row));
            self.pinned.remove(id);
            self.bytes -= row.release(tables);
        }
        self.note_changes(ids);
        self.remove_from_tasks(ids);
    }

    fn remove_from_tasks(&mut self, ids: &[RowId]) {
        let Some(&first) = ids.iter().min() else { return };
        let (all, mut emptied) = (LazyCell::new(|| RoaringTreemap::from_iter(ids)), Vec::new());
        for name in self.takers.since(first) {
            let task = self.tasks.get_mut(name).expect("a reset forgets its takers");
            task.forget_rows(ids, || &*all);
            emptied.extend(task.has_no_rows().then(|| name.clone()));
        }
        emptied.iter().for_each(|name| self.takers.forget(name));
    }

    /// Returns the rows, whose cells have yet to be released.
    pub(super) fn discard(self, garbage: &mut Garbage) -> RowCursor {
        self.ready_sets.discard(garbage);
        garbage.add(self.keys.into_garbage());
        self.recency.into_iter().for_each(|recency| garbage.add(recency.into_garbage()));
        self.rows.cursor(0)
    }

    pub(super) fn strip(&mut self, ids: &[RowId], fields: &[String], tables: &mut Tables) {
        let mut fields: Vec<_> = fields.iter().filter_map(|field| tables.name_id(field)).collect();
        fields.sort_unstable();
        for &id in ids {
            let Some(row) = self.rows.get_mut(id) else { continue };
            let (gone, kept): (Vec<_>, Vec<_>) =
                row.cells.iter().partition(|cell| fields.binary_search(&cell.field).is_ok());
            row.cells = kept.into();
            self.bytes -= gone.iter().map(|cell| tables.release(cell)).sum::<u64>();
        }
    }
}
