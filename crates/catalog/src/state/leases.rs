//! The leases of every take that has not ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use tensorferry_protocol::{RowId, SessionId};
use tensorferry_stored::{Lease, LeaseId};

#[derive(Default)]
pub struct Leases {
    pub(super) all: BTreeMap<LeaseId, Lease>,
    /// Those that need no acknowledgement, and so end when their sequence is settled.
    pub(super) until_settled: BTreeSet<LeaseId>,
    /// By partition and task.
    by_task: HashMap<Arc<str>, HashMap<String, BTreeSet<LeaseId>>>,
    /// The number of leases on each row that has any.
    by_row: HashMap<RowId, u32>,
    /// When those with a timeout fail, on the catalog's clock. They are not stored, and start afresh
    /// after a restart.
    deadlines: HashMap<LeaseId, Duration>,
    by_deadline: BTreeSet<(Duration, LeaseId)>,
    /// When each was given, likewise.
    pub starts: HashMap<LeaseId, Duration>,
}

impl Leases {
    pub(super) fn insert(&mut self, id: LeaseId, lease: Lease) {
        if !lease.needs_acknowledgement {
            self.until_settled.insert(id);
        }
        let tasks = self.by_task.entry(lease.partition.clone()).or_default();
        tasks.entry(lease.task.clone()).or_default().insert(id);
        lease.rows.iter().for_each(|&row| *self.by_row.entry(row).or_default() += 1);
        self.all.insert(id, lease);
    }

    pub(super) fn remove(&mut self, id: LeaseId) -> Option<Lease> {
        let lease = self.all.remove(&id)?;
        self.until_settled.remove(&id);
        self.set_deadline(id, None);
        self.starts.remove(&id);
        let tasks = self.by_task.get_mut(&lease.partition).expect("it was indexed");
        if tasks.get_mut(&lease.task).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            tasks.remove(&lease.task);
        }
        if tasks.is_empty() {
            self.by_task.remove(&lease.partition);
        }
        for row in &lease.rows {
            if let Some(count @ 2..) = self.by_row.remove(row) {
                self.by_row.insert(*row, count - 1);
            }
        }
        Some(lease)
    }

    pub fn set_deadline(&mut self, id: LeaseId, deadline: Option<Duration>) {
        self.deadlines.remove(&id).inspect(|&old| _ = self.by_deadline.remove(&(old, id)));
        self.deadlines.extend(deadline.map(|deadline| (id, deadline)));
        self.by_deadline.extend(deadline.map(|deadline| (deadline, id)));
    }

    pub fn first_deadline(&self) -> Option<(Duration, LeaseId)> {
        self.by_deadline.first().copied()
    }

    pub fn has_row(&self, row: RowId) -> bool {
        self.by_row.contains_key(&row)
    }

    pub fn of_session(&self, session: SessionId) -> impl Iterator<Item = (LeaseId, &Lease)> {
        self.all.range((session, 0)..=(session, u64::MAX)).map(|(&id, lease)| (id, lease))
    }

    pub fn get(&self, id: LeaseId) -> Option<&Lease> {
        self.all.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (LeaseId, &Lease)> {
        self.all.iter().map(|(&id, lease)| (id, lease))
    }

    pub fn ids_of_task(&self, partition: &str, task: &str) -> impl Iterator<Item = LeaseId> {
        let ids = self.by_task.get(partition).and_then(|tasks| tasks.get(task));
        ids.into_iter().flatten().copied()
    }

    pub fn of_task(&self, partition: &str, task: &str) -> impl Iterator<Item = &Lease> {
        self.ids_of_task(partition, task).map(|id| &self.all[&id])
    }

    /// A task's leases whose rows may yet be offered again.
    pub fn held_by(&self, partition: &str, task: &str) -> impl Iterator<Item = &Lease> {
        self.of_task(partition, task).filter(|lease| lease.may_go_back())
    }

    pub(super) fn forget(&mut self, partition: &str, task: Option<&str>) {
        let tasks = self.by_task.get(partition).into_iter().flatten();
        let ids =
            tasks.filter(|(name, _)| task.is_none_or(|task| task == *name)).flat_map(|at| at.1);
        Vec::from_iter(ids.copied()).into_iter().for_each(|id| _ = self.remove(id));
    }
}
