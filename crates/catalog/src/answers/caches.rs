//! Drops rows from partitions that are marked as caches.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;
use tensorferry_protocol::{RowId, queue::Retention};

use super::waiting::Timer;
use crate::{Catalog, Record, state::recency::Recency};

/// Rows expire in bunches this far apart, not one timer each.
const EXPIRY_STEP: Duration = Duration::from_millis(50);
/// A full store evicts at least this share of its caches, so that not every put has to wait.
const LEAST_EVICTION: u64 = 64;

#[derive(Default)]
pub struct Caches {
    by_name: BTreeMap<Arc<str>, Recency>,
    /// Uses are timed in nanoseconds from the first.
    origin: Option<Instant>,
    latest_use: u64,
    pub timer: Option<Instant>,
}

impl Caches {
    fn time(&mut self, now: Instant) -> u64 {
        now.saturating_duration_since(*self.origin.get_or_insert(now)).as_nanos() as u64
    }

    pub fn forget(&mut self, name: &str) {
        self.by_name.remove(name);
    }

    pub fn forget_all(&mut self) {
        self.by_name.clear();
    }
}

impl Catalog {
    /// Starts or stops keeping the order of use, after partitions changed their retention.
    pub(crate) fn review_caches(&mut self) {
        let partitions = &self.state.partitions;
        self.caches.by_name.retain(|name, _| partitions.get(name).is_some_and(|at| at.is_cache()));
        let caches = partitions.values().filter(|partition| partition.is_cache());
        for name in caches.map(|cache| cache.name.clone()).collect::<Vec<_>>() {
            let mut ids = Vec::new();
            self.caches.by_name.entry(name.clone()).or_insert_with(|| {
                ids.extend(self.state.partitions[&name].rows.iter_from(0).map(|(id, _)| id));
                Recency::default()
            });
            self.touch(&name, &ids);
            self.trim_cache(&name);
        }
    }

    /// Notes that rows were used just now.
    pub(super) fn touch(&mut self, name: &str, ids: &[RowId]) {
        if !self.caches.by_name.contains_key(name) {
            return;
        }
        let time = self.caches.time(self.now());
        let (Some(recency), Some(partition)) =
            (self.caches.by_name.get_mut(name), self.state.partitions.unrecorded(name))
        else {
            return;
        };
        for &id in ids {
            self.caches.latest_use = time.max(self.caches.latest_use + 1);
            recency.touch(id, self.caches.latest_use, &mut partition.rows);
        }
        if let Retention::Cache { expire_after: Some(after), .. } = partition.retention {
            self.expire_by(self.now().checked_add(after.max(EXPIRY_STEP)));
        }
    }

    fn expire_by(&mut self, at: Option<Instant>) {
        if let Some(at) = at
            && self.caches.timer.is_none_or(|set| at < set)
        {
            self.caches.timer.replace(at).inspect(|&set| self.waiting.cancel(set, Timer::Expiry));
            self.waiting.set(at, Timer::Expiry);
        }
    }

    pub(crate) fn expire_rows(&mut self) {
        self.caches.timer = None;
        let time = self.caches.time(self.now());
        for name in self.caches.by_name.keys().cloned().collect::<Vec<_>>() {
            let Retention::Cache { expire_after: Some(after), .. } =
                self.state.partitions[&name].retention
            else {
                continue;
            };
            let age = |used: u64| Duration::from_nanos(time.saturating_sub(used));
            self.evict(std::slice::from_ref(&name), |used, _| age(used) >= after);
            if let Some((used, _)) = self.oldest_in(&name) {
                let left = after.saturating_sub(age(used)).max(EXPIRY_STEP);
                self.expire_by(self.now().checked_add(left));
            }
        }
    }

    /// Brings a cache back within its capacity.
    pub(super) fn trim_cache(&mut self, name: &str) {
        if self.caches.by_name.contains_key(name)
            && let Some(cache) = self.state.partitions.get(name)
            && let Retention::Cache { capacity_bytes: Some(capacity), .. } = cache.retention
            && cache.bytes > capacity
        {
            let excess = cache.bytes - capacity;
            let name = cache.name.clone();
            self.evict(&[name], |_, freed| freed < excess);
        }
    }

    /// Frees `bytes` of one copy for a put, unless all the caches together would not be enough.
    pub(super) fn evict_for_room(&mut self, bytes: u64) {
        let names: Vec<_> = self.caches.by_name.keys().cloned().collect();
        let cached: u64 = names.iter().map(|name| self.state.partitions[name].bytes).sum();
        if bytes <= cached && !self.durability.withholds_eviction() {
            self.evict(&names, |_, freed| freed < bytes.max(cached / LEAST_EVICTION));
            self.durability.note_eviction();
        }
    }

    fn oldest_in(&mut self, name: &str) -> Option<(u64, RowId)> {
        self.caches.by_name.get_mut(name)?.oldest(&self.state.partitions.get(name)?.rows)
    }

    /// Clears rows, least recently used first, while `goes` says so of a row's last use and the
    /// bytes freed before it.
    fn evict(&mut self, names: &[Arc<str>], goes: impl Fn(u64, u64) -> bool) {
        let leases = self.state.leases.held.values().chain(self.state.leases.reading.values());
        let leases = leases.filter(|lease| names.contains(&lease.partition));
        let leased: HashSet<_> = leases.flat_map(|lease| lease.rows.iter().copied()).collect();
        let mut fates = vec![(Vec::new(), Vec::new()); names.len()];
        let mut freed = 0;
        while let Some(((used, id), at)) =
            (0..names.len()).filter_map(|at| Some((self.oldest_in(&names[at])?, at))).min()
            && goes(used, freed)
        {
            self.caches.by_name.entry(names[at].clone()).and_modify(Recency::pop_oldest);
            let (cleared, spared) = &mut fates[at];
            if leased.contains(&id) {
                spared.push(id);
                continue;
            }
            let row = self.state.partitions[&names[at]].rows.get(id).expect("its use is current");
            freed += row.cells.iter().map(|cell| self.state.cells.bytes(cell)).sum::<u64>();
            cleared.push(id);
        }
        for (name, (ids, spared)) in names.iter().zip(fates) {
            if !ids.is_empty() {
                self.apply(Record::RowsCleared { partition: name.to_string(), ids });
            }
            // Being leased counts as being used.
            if !spared.is_empty() {
                self.touch(name, &spared);
            }
        }
    }
}
