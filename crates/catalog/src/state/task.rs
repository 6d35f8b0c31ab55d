//! What one task has had from one partition.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringTreemap;
use tensorferry_protocol::{RowId, queue::Rank};
use tensorferry_stored::{
    Lease,
    partitions::{RankBatch, StoredTask},
};

use super::row_table::RowTable;

/// Random draws never leave, so the batches that hold them need a bound of their own.
const DRAWN_BATCHES_PER_RANK: u64 = 1 << 16;

/// See [`StoredTask`].
#[derive(Clone, Default)]
pub struct Task {
    pub taken: RoaringTreemap,
    pub finished: RoaringTreemap,
    pub version: u64,
    pub state: Vec<u8>,
    pub draws: u64,
    pub batches: BTreeMap<(u32, u64), RankBatch>,
    forgotten: BTreeMap<u32, RoaringTreemap>,
    pub failures: BTreeMap<RowId, u32>,
    pub set_aside: RoaringTreemap,
    pub tags_met: BTreeSet<String>,
    pub left_behind: u64,
    pub finished_ever: u64,
}

impl Task {
    pub fn has_forgotten(&self, rank: u32, batch: u64) -> bool {
        self.forgotten.get(&rank).is_some_and(|batches| batches.contains(batch))
    }

    /// Forgets every row, and keeps the sampler's state.
    pub(super) fn restart(&mut self, version: u64) {
        let (state, draws) = (std::mem::take(&mut self.state), self.draws);
        *self = Self { version, state, draws, ..Self::default() };
    }

    pub(super) fn remember(&mut self, rank: u32, index: u64, batch: RankBatch, rows: &RowTable) {
        while let Some((&(_, oldest), old)) = self.batches.range((rank, 0)..(rank, index)).next()
            && old.holders == 0
            // An empty share has no rows to outlast, and its rank may still come for it.
            && !(old.rows.is_empty() && old.readers.is_empty())
            && (!old.consumes && index - oldest > DRAWN_BATCHES_PER_RANK
                || old.rows.iter().all(|&id| rows.get(id).is_none()))
        {
            self.batches.remove(&(rank, oldest));
            self.forgotten.entry(rank).or_default().insert(oldest);
        }
        self.batches.insert((rank, index), batch);
    }

    /// Whether it keeps nothing about any row.
    pub fn has_no_rows(&self) -> bool {
        self.taken.is_empty() && self.failures.is_empty()
    }

    /// `all` gives the same rows as `ids`.
    pub(super) fn forget_rows<'a>(&mut self, ids: &[RowId], all: impl Fn() -> &'a RoaringTreemap) {
        for rows in [&mut self.taken, &mut self.finished, &mut self.set_aside] {
            // A subtraction goes through all that it is taken from.
            match ids.len() {
                _ if rows.is_empty() => {}
                ..64 => ids.iter().for_each(|&id| _ = rows.remove(id)),
                _ => *rows -= all(),
            }
        }
        self.forget_failures(ids);
    }

    fn forget_failures(&mut self, ids: &[RowId]) {
        if !self.failures.is_empty() {
            ids.iter().for_each(|id| _ = self.failures.remove(id));
        }
    }

    /// Counts an attempt at the rows of a lease that has failed.
    pub(super) fn count_failure(&mut self, rows: &[RowId], max_attempts: Option<u32>) {
        for &id in rows.iter().filter(|&&id| self.taken.contains(id) && !self.finished.contains(id))
        {
            let failures = self.failures.entry(id).or_default();
            *failures = failures.saturating_add(1);
            self.set_aside.extend(max_attempts.is_some_and(|most| *failures >= most).then_some(id));
        }
    }

    /// Returns the rows that are offered again.
    pub(super) fn reset_set_aside(&mut self) -> Vec<RowId> {
        self.taken -= &self.set_aside;
        let ids = Vec::from_iter(std::mem::take(&mut self.set_aside));
        self.forget_failures(&ids);
        ids
    }

    /// Returns the rows that this settles, and whether they are finished or else offered again.
    pub(super) fn end_lease(&mut self, lease: Lease, mut acknowledged: bool) -> (Vec<RowId>, bool) {
        let Lease { mut rows, rank, finishes_batch, .. } = lease;
        if let Some(Rank { rank, batch: index, peer, peers }) = rank
            && let Some(batch) = self.batches.get_mut(&(rank, index))
        {
            let is_settled = batch.end_lease(acknowledged.then_some(peer), peers);
            // As when a worker's successor was done before its death was noticed.
            if finishes_batch && batch.holders == 0 && batch.readers.len() >= peers as usize {
                acknowledged = true;
            } else if !is_settled {
                return (Vec::new(), false);
            } else if !acknowledged {
                self.batches.remove(&(rank, index));
            }
        }
        if acknowledged {
            let is_new =
                |id: &&RowId| !self.finished.contains(**id) && !self.set_aside.contains(**id);
            self.finished_ever += rows.iter().filter(is_new).count() as u64;
        }
        // A row that was cleared meanwhile is no longer among those taken.
        rows.retain(|&id| self.taken.contains(id) && !self.set_aside.contains(id));
        if acknowledged {
            self.finished.extend(&rows);
            self.forget_failures(&rows);
        } else {
            rows.iter().for_each(|&id| _ = self.taken.remove(id));
        }
        (rows, acknowledged)
    }

    /// Rows that were dealt to a rank, or given back by one, and that no peer has or has had.
    pub fn unclaimed(&self) -> impl Iterator<Item = RowId> {
        let batches = self.batches.values();
        let idle = batches.filter(|at| at.consumes && at.holders == 0 && at.readers.is_empty());
        idle.flat_map(|batch| batch.rows.iter().copied())
    }

    /// Moves out what it has had of the rows up to `last`.
    pub fn split_off_rows(&mut self, last: RowId) -> StoredTask {
        let sets = [&mut self.taken, &mut self.finished, &mut self.set_aside];
        let [taken, finished, set_aside] = sets.map(|rows| {
            let ids = Vec::from_iter(rows.iter().take_while(|&id| id <= last));
            ids.last().inspect(|&&last| _ = rows.remove_range(..=last));
            ids
        });
        let later = self.failures.split_off(&(last + 1));
        let failures = std::mem::replace(&mut self.failures, later).into_iter().collect();
        StoredTask { taken, finished, failures, set_aside, ..StoredTask::default() }
    }

    pub fn into_stored(self) -> StoredTask {
        let forgotten = self.forgotten.into_iter();
        StoredTask {
            taken: self.taken.into_iter().collect(),
            finished: self.finished.into_iter().collect(),
            version: self.version,
            state: self.state,
            draws: self.draws,
            batches: self.batches,
            forgotten: forgotten.map(|(rank, set)| (rank, set.into_iter().collect())).collect(),
            failures: self.failures.into_iter().collect(),
            set_aside: self.set_aside.into_iter().collect(),
            tags_met: self.tags_met,
            left_behind: self.left_behind,
            finished_ever: self.finished_ever,
        }
    }

    /// Adds the next part of a snapshot.
    pub(super) fn append(&mut self, part: StoredTask) {
        self.taken.extend(part.taken);
        self.finished.extend(part.finished);
        self.failures.extend(part.failures);
        self.set_aside.extend(part.set_aside);
        (self.version, self.state, self.draws) = (part.version, part.state, part.draws);
        (self.batches, self.tags_met) = (part.batches, part.tags_met);
        (self.left_behind, self.finished_ever) = (part.left_behind, part.finished_ever);
        let forgotten = part.forgotten.into_iter();
        self.forgotten = forgotten.map(|(rank, set)| (rank, set.into_iter().collect())).collect();
    }
}
