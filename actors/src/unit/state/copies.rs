//! The extents that a unit is fetching from another.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use rangemap::RangeSet;
use tensorferry_disk::{FlushMark, Pin};
use tensorferry_protocol::{
    ExtentId, Result, cluster::CopyOrder, copies::ReportCopy, unit::ExtentRange,
};

use super::{CopyId, State};

impl State {
    /// The copy that is under way. The steps of any other must be skipped.
    pub(in crate::unit) fn copy(&self) -> Option<CopyId> {
        self.copy.as_ref().map(|(id, _)| *id)
    }

    pub(super) fn accept_copy(&mut self, order: CopyOrder) -> Option<CopyOrder> {
        self.stop_copy();
        self.registration.filter(|&own| own == order.registration)?;
        self.copy = Some(((order.registration, order.number), Vec::new()));
        Some(order)
    }

    pub(super) fn stop_copy(&mut self) {
        let unfinished = self.copy.take().into_iter().flat_map(|(_, unfinished)| unfinished);
        unfinished.for_each(|extent| self.store.change(|all| all.free(extent)));
    }

    /// Makes room for as many of the extents as it can, and returns their parts and pins. None
    /// if the first must wait for the disk.
    pub(in crate::unit) fn begin_copies(
        &mut self,
        extents: &[(ExtentId, u64)],
        outline: &[ExtentRange],
    ) -> Result<Option<(VecDeque<ExtentRange>, Vec<Pin>)>> {
        self.check_running()?;
        let (_, unfinished) = self.copy.as_mut().expect("a copy is under way");
        let (mut parts, mut pins, mut refusal) = (VecDeque::new(), Vec::new(), None);
        let mut extents = extents.iter();
        for live in outline.chunk_by(|left, right| left.extent == right.extent) {
            let Some(&(id, bytes)) = extents.find(|(id, _)| *id == live[0].extent) else { break };
            let ranges: Vec<_> = live.iter().map(|part| part.range.clone()).collect();
            match self.store.begin_copy(id, bytes, &ranges) {
                Ok(None) if parts.is_empty() => return Ok(None),
                Ok(None) => break,
                Ok(Some(pin)) => {
                    pins.push(pin);
                    parts.extend(live.iter().cloned());
                    unfinished.push(id);
                }
                Err(error) => refusal = Some(error),
            }
        }
        refusal.filter(|_| parts.is_empty()).map_or(Ok(Some((parts, pins))), Err)
    }

    /// Frees those of `parts` that the source has freed meanwhile, and so left out of `live`.
    pub(in crate::unit) fn skip_parts(&mut self, parts: Vec<ExtentRange>, live: &[ExtentRange]) {
        let mut freed = BTreeMap::<_, RangeSet<u64>>::new();
        parts.into_iter().for_each(|at| freed.entry(at.extent).or_default().insert(at.range));
        live.iter().for_each(|at| freed.entry(at.extent).or_default().remove(at.range.clone()));
        for (extent, ranges) in freed {
            ranges
                .into_iter()
                .for_each(|range| self.store.change(|all| all.free_range(extent, range)));
        }
    }

    /// The source's copy goes once this one is reported, so this one must be on the disk first.
    pub(in crate::unit) fn persist_copies(&mut self, now: Instant) -> Option<FlushMark> {
        let (_, unfinished) = self.copy.as_ref().expect("a copy is under way");
        unfinished.iter().for_each(|&extent| self.store.filled(extent, now));
        self.store.flush(now)
    }

    pub(in crate::unit) fn finish_copy(&mut self, outcome: Result<()>) -> ReportCopy {
        let ((registration, number), unfinished) = self.copy.as_mut().expect("a copy is under way");
        let (registration, number, extents) = (*registration, *number, std::mem::take(unfinished));
        if outcome.is_err() {
            extents.iter().for_each(|&extent| self.store.change(|all| all.free(extent)));
        }
        let finish = |extent| (extent, self.store.change(|all| all.finish_copy(extent)));
        let copied = outcome.map(|()| extents.into_iter().map(finish).collect());
        ReportCopy { registration, number, copied, free_bytes: self.store.free_bytes() }
    }
}
