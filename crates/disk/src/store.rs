//! A unit's extents behind one set of calls, with a disk or without.

use std::{ops::Range, time::Instant};

use tensorferry_memory::{ExtentStore, Pinned, total_bytes};
use tensorferry_protocol::{
    ErrorKind, ExtentId, PutId, Result,
    cluster::{Epoch, Inventory},
    snapshot::{DiskSnapshot, MemorySnapshot},
    unit::{ExtentRange, Spans},
};

use crate::{Contents, Done, FlushMark, Job, cache::CachePin, tier::Tier};

/// With a disk, [`Store::extents`] only keeps account, so its own space must never run out.
const ENDLESS_BYTES: u64 = 1 << 62;

/// Where a call gives `None` or `false`, it has changed nothing and can succeed after some [`Job`].
pub struct Store {
    /// Which extents exist, and which of their bytes are freed. Without a disk, also where they lie.
    extents: ExtentStore,
    tier: Option<Tier>,
}

/// Memory that stays as it is until this is given to [`Store::unpin`].
#[derive(Debug)]
#[must_use]
pub struct Pin(Held);

#[derive(Debug)]
enum Held {
    Plain(Pinned),
    /// With the extent that it is filling.
    Cached(CachePin, Option<ExtentId>),
}

fn whole(extent: ExtentId, live: &[Range<u64>]) -> Vec<ExtentRange> {
    live.iter().map(|range| ExtentRange { extent, range: range.clone() }).collect()
}

impl Store {
    pub fn in_memory(memory_bytes: u64) -> Self {
        Self { extents: ExtentStore::new(memory_bytes), tier: None }
    }

    pub fn on_disk(memory_bytes: u64, disk_bytes: u64, contents: Contents, now: Instant) -> Self {
        let mut extents = ExtentStore::new(ENDLESS_BYTES);
        let tier = Tier::new(memory_bytes, disk_bytes, contents, &mut extents, now);
        extents.log_frees();
        Self { extents, tier: Some(tier) }
    }

    pub fn has_disk(&self) -> bool {
        self.tier.is_some()
    }

    pub fn extents(&self) -> &ExtentStore {
        &self.extents
    }

    /// Frees or discards extents, and whatever memory and pages they had.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut ExtentStore) -> T) -> T {
        let outcome = change(&mut self.extents);
        if let Some(tier) = &mut self.tier {
            for ExtentRange { extent, range } in self.extents.take_frees() {
                tier.free(extent, range, &self.extents);
            }
        }
        outcome
    }

    fn memory(&self) -> &ExtentStore {
        self.tier.as_ref().map_or(&self.extents, |tier| &tier.cache.memory)
    }

    /// What new extents can have.
    pub fn free_bytes(&self) -> u64 {
        self.tier.as_ref().map_or_else(|| self.extents.free_bytes(), Tier::free_bytes)
    }

    pub fn high_water(&self) -> u64 {
        self.memory().high_water()
    }

    pub fn snapshot(&self) -> MemorySnapshot {
        MemorySnapshot { extents: self.extents.snapshot().extents, ..self.memory().snapshot() }
    }

    pub fn disk_snapshot(&self) -> Option<DiskSnapshot> {
        self.tier.as_ref().map(Tier::snapshot)
    }

    /// Makes an extent. It is written once it has been said to be [filled](Self::filled).
    pub fn create(&mut self, id: ExtentId, bytes: u64, now: Instant) -> Result<Option<Spans>> {
        let Some(tier) = &mut self.tier else {
            return self.extents.create(id, bytes, now).map(Some);
        };
        let all = [Range { start: 0, end: bytes }];
        if !tier.make_room(&all)? {
            return Ok(None);
        }
        self.extents.create(id, bytes, now)?;
        tier.add(id, bytes, &all);
        tier.cache.locate(&whole(id, &all)).map(Some)
    }

    pub fn filled(&mut self, id: ExtentId, now: Instant) {
        self.tier.iter_mut().for_each(|tier| tier.filled(id, now));
    }

    /// Pins an extent that was just made. It counts as filled once it is unpinned.
    pub fn pin_new(&mut self, id: ExtentId, bytes: u64) -> Result<Pin> {
        let all = [ExtentRange { extent: id, range: 0..bytes }];
        Ok(Pin(match &mut self.tier {
            Some(tier) => Held::Cached(tier.cache.pin(&all)?.0, Some(id)),
            None => Held::Plain(self.extents.pin(&all)?.0),
        }))
    }

    /// Pins ranges for reading. Their bytes are there once the pin has been [loaded](Self::loaded).
    pub fn pin(&mut self, ranges: &[ExtentRange]) -> Result<Option<(Pin, Spans)>> {
        let Some(tier) = &mut self.tier else {
            return self
                .extents
                .pin(ranges)
                .map(|(pinned, spans)| Some((Pin(Held::Plain(pinned)), spans)));
        };
        self.extents.locate(ranges)?;
        Ok(tier.pin(ranges)?.map(|(pin, spans)| {
            tier.count_read(&pin);
            (Pin(Held::Cached(pin, None)), spans)
        }))
    }

    /// None while some of its bytes are being read.
    pub fn loaded(&self, pin: &Pin) -> Option<Result<()>> {
        match (&pin.0, &self.tier) {
            (Held::Cached(pin, _), Some(tier)) => tier.cache.loaded(pin),
            _ => Some(Ok(())),
        }
    }

    pub fn unpin(&mut self, pin: Pin, now: Instant) {
        match (pin.0, &mut self.tier) {
            (Held::Plain(pinned), _) => self.extents.unpin(pinned),
            (Held::Cached(pin, filling), Some(tier)) => {
                tier.cache.unpin(pin);
                filling.into_iter().for_each(|extent| tier.filled(extent, now));
            }
            (Held::Cached(..), None) => unreachable!("only a disk gives such pins"),
        }
    }

    /// As [`ExtentStore::keep`]. A put that was committed is filled, whatever holds it still has.
    pub fn keep(&mut self, put: PutId, now: Instant) -> bool {
        if let Some(tier) = &mut self.tier {
            tier.extents_of(put).into_iter().for_each(|extent| tier.filled(extent, now));
        }
        self.extents.keep(put)
    }

    /// As [`ExtentStore::retain`]. Returns the listed extents that never reached the disk.
    pub fn retain(&mut self, inventory: &Inventory, now: Instant) -> Vec<ExtentId> {
        self.change(|extents| extents.retain(inventory));
        let Some(tier) = &mut self.tier else { return Vec::new() };
        inventory.live.iter().for_each(|&extent| tier.filled(extent, now));
        inventory.live.iter().copied().filter(|&extent| !self.extents.contains(extent)).collect()
    }

    /// As [`ExtentStore::begin_copy`].
    pub fn begin_copy(
        &mut self,
        id: ExtentId,
        bytes: u64,
        live: &[Range<u64>],
    ) -> Result<Option<Pin>> {
        let Some(tier) = &mut self.tier else {
            return self
                .extents
                .begin_copy(id, bytes, live)
                .map(|pinned| Some(Pin(Held::Plain(pinned))));
        };
        if !live.is_sorted_by(|before, after| before.end <= after.start && !after.is_empty()) {
            return Err(ErrorKind::Protocol.error("the parts to copy are not in order"));
        } else if !tier.make_room(live)? {
            return Ok(None);
        }
        let pinned = self.extents.begin_copy(id, bytes, live)?;
        self.extents.unpin(pinned);
        tier.add(id, bytes, live);
        Ok(Some(Pin(Held::Cached(tier.cache.pin(&whole(id, live))?.0, None))))
    }

    /// As [`ExtentStore::locate_copies`]. With a disk, parts that were freed meanwhile are `Stale`.
    pub fn locate_copies(&self, ranges: &[ExtentRange]) -> Result<Spans> {
        let Some(tier) = &self.tier else { return Ok(self.extents.locate_copies(ranges)) };
        let bytes: u64 = ranges.iter().map(|at| at.range.end - at.range.start).sum();
        let spans =
            tier.cache.locate(ranges).ok().filter(|spans| total_bytes(spans) as u64 == bytes);
        spans.ok_or_else(|| ErrorKind::Stale.error("the copy has been freed"))
    }

    pub fn read_ahead(&mut self, mut ranges: Vec<ExtentRange>) {
        if let Some(tier) = &mut self.tier {
            ranges.retain(|range| self.extents.locate(std::slice::from_ref(range)).is_ok());
            tier.read_ahead(ranges);
        }
    }

    pub fn has_spilled(&self) -> bool {
        self.tier.as_ref().is_some_and(Tier::has_spilled)
    }

    /// Notes on the disk whose extents these are.
    pub fn follow(&mut self, epoch: Epoch) {
        self.tier.iter_mut().for_each(|tier| tier.follow(epoch));
    }

    /// Has all that is filled written at once. None without a disk.
    pub fn flush(&mut self, now: Instant) -> Option<FlushMark> {
        self.tier.as_mut().map(|tier| tier.flush(now))
    }

    /// None while it is under way.
    pub fn flushed(&self, mark: Option<FlushMark>) -> Option<Result<()>> {
        self.tier.as_ref().zip(mark).map_or(Some(Ok(())), |(tier, mark)| tier.flushed(mark))
    }

    /// The ranges that have failed their checksums since the last call.
    pub fn take_damaged(&mut self) -> Vec<ExtentRange> {
        self.tier.as_mut().map(|tier| std::mem::take(&mut tier.damaged)).unwrap_or_default()
    }

    /// It should be asked after each change, and several times a second. `is_pressed` says that a
    /// call is waiting for memory.
    pub fn next_job(&mut self, is_pressed: bool, now: Instant) -> Option<Job> {
        let tier = self.tier.as_mut()?;
        tier.is_pressed = is_pressed;
        tier.next_job(&self.extents, now)
    }

    pub fn finish(&mut self, done: Done, now: Instant) {
        self.tier.as_mut().expect("only a disk has jobs").finish(done, &self.extents, now);
    }
}
