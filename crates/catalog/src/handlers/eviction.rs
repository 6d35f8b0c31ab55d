//! Evicts cached rows for a put that waits for room, but only if that makes it fit.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc, time::Duration};

use foldhash::HashMap;
use tensorferry_protocol::{Result, RowId};

use super::{free_space::FreeSpace, moves::space_for};
use crate::{
    catalog::Catalog,
    transient::space_waiters::{SpaceStatus, SpaceWaiter},
};

/// A full store evicts at least this share of its caches, so that not every put has to wait, or
/// else a step's worth.
const LEAST_EVICTION: u64 = 64;
/// After a search in vain, the next waits this long for each row that was looked at. That is some
/// twenty times what looking took.
const PAUSE_PER_ROW: Duration = Duration::from_micros(2);

impl Catalog {
    /// `free_space` is what is free, and not reserved for older puts.
    pub(super) fn evict_for(&mut self, waiter: u64, free_space: &FreeSpace) {
        let names = Vec::from_iter(self.caches.by_name.keys().cloned());
        if names.is_empty() {
            return self.settle_for_fewer_copies(waiter);
        }
        if self.space_waiters.next_eviction.is_some_and(|next| self.now < next) {
            return;
        }
        let SpaceWaiter { bytes, replicas, ref unreachable, stage, .. } =
            self.space_waiters.waiters[&waiter];
        // Evicting a row that is under a view frees nothing.
        let at_most = self.free_space(replicas, |connection, unit| {
            connection.is_up().then(|| unit.capacity_bytes.saturating_sub(connection.pinned_bytes))
        });
        if !at_most.fit_without(unreachable, bytes, replicas) {
            return self.settle_for_fewer_copies(waiter);
        }
        let free_space = free_space.without(unreachable);
        names.iter().for_each(|name| self.skip_used_rows(name));
        match self.choose_evictions(&names, bytes, replicas, free_space) {
            Ok(chosen) => {
                // Its partition may have been sealed, or its rows cleared, while it waited.
                let SpaceWaiter { commit, put, .. } = &self.space_waiters.waiters[&waiter];
                if let Err(refusal) = self.check_unwritten(commit, put.session)
                    && let SpaceStatus::Waiting(ticket) = stage
                {
                    return self.cancel_request(ticket, refusal);
                }
                for (name, ids) in names.iter().zip(chosen).filter(|(_, ids)| !ids.is_empty()) {
                    self.drop_cached(name.clone(), ids, "to make room for puts");
                }
            }
            Err(looked_at) => {
                self.space_waiters.next_eviction = Some(self.now + PAUSE_PER_ROW * looked_at);
                self.settle_for_fewer_copies(waiter);
            }
        }
    }

    /// The rows to clear from each cache, least recently used first. If all would not be enough,
    /// the number of rows that were looked at.
    fn choose_evictions(
        &self,
        names: &[Arc<str>],
        bytes: u64,
        replicas: u32,
        mut free_space: FreeSpace,
    ) -> Result<Vec<Vec<RowId>>, u32> {
        let (tables, unsaved) = (&self.state.tables, &self.checkpoints.unsaved);
        let caches = Vec::from_iter(names.iter().map(|name| &self.state.partitions[name]));
        let least = caches.iter().map(|cache| cache.bytes).sum::<u64>() / LEAST_EVICTION;
        let uses = caches.iter().map(|cache| cache.by_use());
        let mut uses = Vec::from_iter(uses);
        let oldest =
            uses.iter_mut().enumerate().filter_map(|(at, uses)| Some(Reverse((uses.next()?, at))));
        let mut oldest = BinaryHeap::from_iter(oldest);

        let (mut chosen, mut freed, mut looked_at) = (vec![Vec::new(); names.len()], 0, 0_u32);
        let mut freed_by_extent = HashMap::<_, u64>::default();
        let (mut step, at_first) = (self.step(), free_space.clone());
        while (freed < least && step.has_some() || !free_space.fit(bytes, replicas))
            && let Some(Reverse(((_, id), at))) = oldest.pop()
        {
            oldest.extend(uses[at].next().map(|next| Reverse((next, at))));
            looked_at = looked_at.saturating_add(1);
            let row = caches[at].rows.get(id).expect("its use is current");
            step.spend(row.size());
            let parts = || row.cells.iter().flat_map(|cell| tables.extents_under(cell));
            let holders = parts().flat_map(|(extent, _)| extent.copies);
            let is_in_vain = holders.map(|&unit| at_first.has_room_for_copy(unit, bytes)).min();
            if is_in_vain == Some(true)
                || self.state.leases.has_row(id)
                || unsaved.is_saving() && parts().any(|(extent, _)| unsaved.contains(extent.id))
            {
                continue;
            }
            for (extent, range) in parts() {
                let (mut gained, so_far) =
                    (range.end - range.start, freed_by_extent.entry(extent.id).or_default());
                (freed, *so_far) = (freed + gained, *so_far + gained);
                // The rest of its last granule comes back with it.
                if *so_far == extent.live_bytes {
                    gained += space_for(extent.live_bytes) - extent.live_bytes;
                }
                extent.copies.iter().for_each(|&unit| free_space.add(unit, gained));
            }
            chosen[at].push(id);
        }
        if free_space.fit(bytes, replicas) { Ok(chosen) } else { Err(looked_at) }
    }
}
