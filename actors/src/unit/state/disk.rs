//! A unit's jobs for its disk, and what the controller hears of them.

use std::time::Instant;

use tensorferry_disk::{Done, FlushMark, Job};
use tensorferry_protocol::{ErrorKind, ExtentId, Result, cluster::DiskReport, unit::ExtentRange};

use super::State;

#[derive(Default)]
pub(super) struct DiskProgress {
    /// The flushes that the controller has ordered, oldest first.
    flushes: Vec<(u64, Option<FlushMark>)>,
    flushed: Option<(u64, Result<()>)>,
    /// Found since the last poll.
    pub damaged: Vec<ExtentRange>,
    reported: Option<DiskReport>,
}

impl State {
    pub(in crate::unit) fn next_job(&mut self, is_pressed: bool, now: Instant) -> Option<Job> {
        self.store.next_job(is_pressed, now)
    }

    pub(in crate::unit) fn finish_job(&mut self, done: Done, now: Instant) {
        self.reclaim(|store| store.finish(done, now));
        self.disk.damaged.extend(self.store.take_damaged());
    }

    /// Has all that is filled written at once.
    pub(in crate::unit) fn flush(&mut self, now: Instant) -> Option<FlushMark> {
        self.store.flush(now)
    }

    /// The same, once a writer has said that these are filled.
    pub(in crate::unit) fn persist(
        &mut self,
        extents: &[ExtentId],
        now: Instant,
    ) -> Result<Option<FlushMark>> {
        if !extents.iter().all(|&extent| self.store.extents().contains(extent)) {
            return Err(ErrorKind::Stale.error("the put has been dropped"));
        }
        extents.iter().for_each(|&extent| self.store.filled(extent, now));
        Ok(self.store.flush(now))
    }

    pub(super) fn begin_flush(&mut self, number: u64, now: Instant) {
        self.disk.flushes.push((number, self.store.flush(now)));
    }

    /// Makes a report due if the controller should hear of the disk.
    pub(in crate::unit) fn review_disk(&mut self) {
        let known = self.disk.reported.clone();
        self.report_is_due |= self.disk_report() != known || !self.disk.damaged.is_empty();
    }

    pub(super) fn disk_report(&mut self) -> Option<DiskReport> {
        let failure = self.store.disk_snapshot()?.failure;
        while let Some(&(number, mark)) = self.disk.flushes.first()
            && let Some(outcome) = self.store.flushed(mark)
        {
            // A later success covers all that an earlier flush asked for.
            self.disk.flushed = Some((number, outcome));
            self.disk.flushes.remove(0);
        }
        let (flushed, has_spilled) = (self.disk.flushed.clone(), self.store.has_spilled());
        Some(self.disk.reported.insert(DiskReport { flushed, failure, has_spilled }).clone())
    }
}
