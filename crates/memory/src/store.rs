//! A unit's bookkeeping: which extents exist, where they lie, and who holds them. It touches no
//! payload and reads no clock.

mod copies;
mod extent;
mod inventory;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Range, time::Instant};

use tensorferry_protocol::{
    Error, ErrorKind, ExtentId, PutId, Result,
    snapshot::MemorySnapshot,
    unit::{ExtentRange, GRANULE_BYTES, Spans},
};

use self::extent::StoredExtent;
use crate::allocator::Allocator;

pub struct ExtentStore {
    capacity_bytes: u64,
    allocator: Allocator,
    extents: BTreeMap<ExtentId, StoredExtent>,
    /// Extents that the controller has not yet ordered kept, and when they were made.
    undecided: BTreeMap<ExtentId, Instant>,
    pins_made: u64,
    pinned_bytes: u64,
    high_water: u64,
    /// What was freed since it was last taken, if anyone has asked for that.
    frees: Option<Vec<ExtentRange>>,
}

/// Ranges that stay out of reuse, even once freed, until this is given to [`ExtentStore::unpin`].
#[derive(Debug)]
#[must_use]
pub struct Pinned {
    number: u64,
    extents: Vec<ExtentId>,
    bytes: u64,
}

impl ExtentStore {
    pub fn new(capacity_bytes: u64) -> Self {
        let capacity_bytes = capacity_bytes / GRANULE_BYTES * GRANULE_BYTES;
        Self {
            capacity_bytes,
            allocator: Allocator::new(capacity_bytes),
            extents: BTreeMap::new(),
            undecided: BTreeMap::new(),
            pins_made: 0,
            pinned_bytes: 0,
            high_water: 0,
            frees: None,
        }
    }

    /// Makes an extent, and returns where it lies.
    pub fn create(&mut self, id: ExtentId, bytes: u64, now: Instant) -> Result<Spans> {
        let spans = self.create_kept(id, bytes)?;
        self.undecided.insert(id, now);
        Ok(spans)
    }

    /// The same for one that needs no order to keep it.
    pub fn create_kept(&mut self, id: ExtentId, bytes: u64) -> Result<Spans> {
        if bytes == 0 || self.extents.contains_key(&id) {
            return Err(ErrorKind::Conflict.error("the extent is empty or exists already"));
        }
        let rounded = bytes.checked_next_multiple_of(GRANULE_BYTES);
        let Some(ranges) = rounded.and_then(|bytes| self.allocator.allocate(bytes)) else {
            let free = self.free_bytes();
            return Err(ErrorKind::Full.error(format!("{bytes} bytes do not fit in {free} free")));
        };
        self.high_water = ranges.iter().fold(self.high_water, |most, range| most.max(range.end));
        let extent = StoredExtent::new(bytes, ranges);
        let mut spans = Spans::new();
        extent.locate(0..bytes, &mut spans);
        self.extents.insert(id, extent);
        Ok(spans)
    }

    /// Whether it has any memory left.
    pub fn contains(&self, id: ExtentId) -> bool {
        self.extents.contains_key(&id)
    }

    /// The parts of `range` that are not freed, in a copy that is still being filled too.
    pub fn unfreed(&self, id: ExtentId, range: &Range<u64>) -> Vec<Range<u64>> {
        self.extents.get(&id).map(|extent| extent.unfreed(range)).unwrap_or_default()
    }

    /// Makes [`Self::take_frees`] give every free from now on.
    pub fn log_frees(&mut self) {
        self.frees.get_or_insert_default();
    }

    pub fn take_frees(&mut self) -> Vec<ExtentRange> {
        self.frees.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Where the ranges lie, provided that none of their bytes has been freed.
    pub fn locate(&self, ranges: &[ExtentRange]) -> Result<Spans> {
        let mut spans = Spans::new();
        for ExtentRange { extent, range } in ranges {
            let extent = self.extents.get(extent).filter(|extent| extent.has(range));
            extent.ok_or_else(freed)?.locate(range.clone(), &mut spans);
        }
        Ok(spans)
    }

    pub fn pin(&mut self, ranges: &[ExtentRange]) -> Result<(Pinned, Spans)> {
        let spans = self.locate(ranges)?;
        self.pins_made += 1;
        let mut pinned = Pinned { number: self.pins_made, extents: Vec::new(), bytes: 0 };
        for ExtentRange { extent: id, range } in ranges {
            let extent = self.extents.get_mut(id).expect("just located");
            if extent.pin(pinned.number, range.clone()) {
                pinned.extents.push(*id);
            }
            pinned.bytes += range.end - range.start;
        }
        self.pinned_bytes += pinned.bytes;
        Ok((pinned, spans))
    }

    pub fn unpin(&mut self, pinned: Pinned) {
        self.pinned_bytes -= pinned.bytes;
        for id in pinned.extents {
            self.update(id, |extent, allocator| extent.unpin(pinned.number, allocator));
        }
    }

    /// Frees part of an extent. Its memory is reused once no pin covers it.
    pub fn free_range(&mut self, id: ExtentId, range: Range<u64>) {
        self.frees
            .iter_mut()
            .for_each(|log| log.push(ExtentRange { extent: id, range: range.clone() }));
        self.update(id, |extent, allocator| extent.free(range, allocator));
    }

    pub fn free(&mut self, id: ExtentId) {
        self.undecided.remove(&id);
        self.free_range(id, 0..u64::MAX);
    }

    /// Notes that a put was committed, so that [`Self::discard`] leaves it alone. Returns
    /// whether any of it was still here.
    pub fn keep(&mut self, put: PutId) -> bool {
        let was_here = self.first_undecided(put).is_some();
        while let Some(id) = self.first_undecided(put) {
            self.undecided.remove(&id);
        }
        was_here
    }

    pub fn discard(&mut self, put: PutId) {
        while let Some(id) = self.first_undecided(put) {
            self.free(id);
        }
    }

    /// Frees every extent that is not undecided.
    pub fn free_kept(&mut self) {
        let ids: Vec<_> =
            self.extents.keys().filter(|id| !self.undecided.contains_key(id)).copied().collect();
        ids.into_iter().for_each(|id| self.free(id));
    }

    /// Puts that were made by `time`, and neither kept nor discarded since.
    pub fn undecided_since(&self, time: Instant) -> impl Iterator<Item = PutId> {
        self.undecided.iter().filter(move |&(_, &made)| made <= time).map(|(id, _)| id.put)
    }

    pub fn free_bytes(&self) -> u64 {
        self.allocator.free_bytes()
    }

    /// No byte at or past this offset of the arena has ever been used.
    pub fn high_water(&self) -> u64 {
        self.high_water
    }

    pub fn snapshot(&self) -> MemorySnapshot {
        let used_bytes = self.capacity_bytes - self.free_bytes();
        MemorySnapshot {
            capacity_bytes: self.capacity_bytes,
            used_bytes,
            // Two pins of one range count it twice.
            pinned_bytes: self.pinned_bytes.min(used_bytes),
            free_bytes: self.free_bytes(),
            extents: self.extents.len() as u64,
        }
    }

    fn first_undecided(&self, put: PutId) -> Option<ExtentId> {
        let ids = ExtentId { put, index: 0 }..=ExtentId { put, index: u32::MAX };
        self.undecided.range(ids).next().map(|(id, _)| *id)
    }

    fn update(&mut self, id: ExtentId, change: impl FnOnce(&mut StoredExtent, &mut Allocator)) {
        if let Some(extent) = self.extents.get_mut(&id) {
            change(extent, &mut self.allocator);
            if extent.is_gone() {
                self.extents.remove(&id);
            }
        }
    }
}

fn freed() -> Error {
    ErrorKind::Stale.error("the bytes asked for are not on this unit any more")
}
