//! Drops rows from partitions that are marked as caches.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tensorferry_protocol::{RowId, controller::SetPinned, queue::Retention};
use tensorferry_stored::{ChangeResult, Record};

use super::reply::{HandleChange, MaybeDecision, NewChange, decided};
use crate::{
    catalog::Catalog,
    state::{budget::Budget, partition::Partition, recency::Recency},
    transient::waiting::Timer,
};

/// Rows expire in bunches this far apart, not one timer each.
const EXPIRY_STEP: Duration = Duration::from_millis(50);

impl Catalog {
    pub(crate) fn review_all_caches(&mut self) {
        let names = self.caches.by_name.keys().chain(self.state.partitions.keys());
        BTreeSet::from_iter(names.cloned()).iter().for_each(|name| self.review_cache(name));
    }

    /// Starts or stops keeping the order of use, after a partition has changed its retention.
    pub(super) fn review_cache(&mut self, name: &str) {
        self.forget_cache(name);
        let Some(partition) = self.state.partitions.get_transient_mut(name) else { return };
        if !partition.is_cache() {
            let recency = partition.recency.take().into_iter();
            return recency.for_each(|recency| self.state.garbage.add(recency.into_garbage()));
        }
        let time = self.caches.next_use(self.now);
        partition.recency.get_or_insert_with(|| Recency::new(time, &partition.rows));
        let name = partition.name.clone();
        self.caches.by_name.insert(name.clone(), None);
        self.trim_cache(&name, 0);
        self.expire_rows(name);
    }

    pub(super) fn forget_cache(&mut self, name: &str) {
        if let Some((name, Some(timer))) = self.caches.by_name.remove_entry(name) {
            self.waiting.cancel_timer(timer, Timer::Expiry(name));
        }
    }

    /// Notes that rows were used just now, the earlier ones last: a prompt's later blocks are of no
    /// use without its first.
    pub(super) fn touch(&mut self, name: &str, ids: &[RowId]) {
        self.set_uses(name, ids, |now, before| now.max(before));
    }

    /// Replaces any soft pin that the rows have.
    pub(super) fn soft_pin(&mut self, name: &str, ids: &[RowId], time: Duration) {
        let nanoseconds = time.as_nanos().try_into().unwrap_or(u64::MAX);
        self.set_uses(name, ids, |now, _| now.saturating_add(nanoseconds));
    }

    /// `choose` gets the time now, and that of the row's use so far.
    fn set_uses(&mut self, name: &str, ids: &[RowId], choose: impl Fn(u64, u64) -> u64) {
        let Some(partition) = self.state.partitions.get_transient_mut(name) else { return };
        let Some(recency) = &mut partition.recency else { return };
        for &id in ids.iter().rev() {
            if let Some(row) = partition.rows.get_mut(id) {
                let time = choose(self.caches.next_use(self.now), row.used);
                recency.touch(id, row, time, partition.pinned.contains(id));
            }
        }
        if let Retention::Cache { expire_after: Some(after), .. } = partition.retention {
            let name = partition.name.clone();
            self.expire_within(name, after);
        }
    }

    pub(super) fn count_lookup(&mut self, name: &str, asked: usize, found: usize) {
        let cache = self.state.partitions.get_transient_mut(name);
        if let Some(Recency { counts, .. }) = cache.and_then(|cache| cache.recency.as_mut()) {
            counts.hits += found as u64;
            counts.misses += (asked - found) as u64;
        }
    }

    /// A timer that is set already is for an older row.
    fn expire_within(&mut self, name: Arc<str>, time: Duration) {
        if let Some(timer @ None) = self.caches.by_name.get_mut(&name)
            && let Some(at) = self.now.checked_add(time.max(EXPIRY_STEP))
        {
            *timer = Some(at);
            self.waiting.set_timer(at, Timer::Expiry(name));
        }
    }

    pub(crate) fn expire_rows(&mut self, name: Arc<str>) {
        let Some(timer) = self.caches.by_name.get_mut(&name) else { return };
        timer.take().inspect(|&at| self.waiting.cancel_timer(at, Timer::Expiry(name.clone())));
        let Retention::Cache { expire_after: Some(after), .. } =
            self.state.partitions[&name].retention
        else {
            return;
        };
        let time = self.caches.time(self.now);
        let age = |used: u64| Duration::from_nanos(time.saturating_sub(used));
        self.evict(&name, "as they had expired", Budget(0), |used, _| age(used) >= after);
        let oldest = self.state.partitions[&name].by_use().next();
        if let Some((used, _)) = oldest {
            self.expire_within(name, after.saturating_sub(age(used)));
        }
    }

    /// Brings a cache back within its capacity.
    pub(super) fn trim_cache(&mut self, name: &str, written: usize) {
        if let Some(cache) = self.state.partitions.get(name)
            && let Retention::Cache { capacity_bytes: Some(capacity), .. } = cache.retention
            && cache.bytes > capacity
        {
            let excess = cache.bytes - capacity;
            self.evict(name, "to stay within its capacity", Budget(written), |_, freed| {
                freed < excess
            });
        }
    }

    pub(super) fn skip_used_rows(&mut self, name: &str) {
        if let Some(Partition { recency: Some(recency), rows, pinned, .. }) =
            self.state.partitions.get_transient_mut(name)
        {
            recency.skip_used(rows, pinned);
        }
    }

    /// Clears rows, least recently used first, while `goes` says so of a row's last use and the
    /// bytes freed before it. Beyond as many as were just `written`, and a step more, a job goes on.
    /// Returns the bytes freed.
    pub(super) fn evict(
        &mut self,
        name: &str,
        cause: &'static str,
        mut written: Budget,
        goes: impl Fn(u64, u64) -> bool,
    ) -> u64 {
        self.skip_used_rows(name);
        let cache = &self.state.partitions[name];
        let (mut ids, mut spared, mut freed) = (Vec::new(), Vec::new(), 0);
        for (used, id) in cache.by_use() {
            let row = cache.rows.get(id).expect("a row that is gone has no use");
            if !goes(used, freed) {
                break;
            } else if self.state.leases.has_row(id) {
                spared.push(id);
            } else if written.allows(1) || self.jobs.budget.allows(row.size()) {
                freed += row.cells.iter().map(|cell| self.state.tables.bytes(cell)).sum::<u64>();
                ids.push(id);
            } else {
                self.jobs.caches.insert(cache.name.clone());
                break;
            }
        }
        if !ids.is_empty() {
            self.drop_cached(cache.name.clone(), ids, cause);
        }
        // Being leased counts as being used.
        if !spared.is_empty() {
            self.touch(name, &spared);
        }
        freed
    }
}

impl HandleChange<SetPinned> for Catalog {
    fn handle_change(&mut self, request: SetPinned, _: NewChange) -> MaybeDecision<Vec<u32>> {
        let SetPinned { partition, rows, pinned } = request;
        let (ids, absent) = self.find_ids(&partition, &rows)?;
        if !ids.is_empty() {
            self.apply(Record::PinsSet { partition: partition.clone(), ids: ids.clone(), pinned });
            self.touch(&partition, &ids);
            self.trim_cache(&partition, 0);
        }
        decided(ChangeResult::Cleared { absent: absent.clone() }, absent)
    }
}
