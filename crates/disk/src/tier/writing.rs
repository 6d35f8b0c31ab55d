//! Writes filled extents behind, oldest first, and then makes them safe.
//!
//! An extent is safe once its pages are synced and the index names them. Only then may its memory go.

use std::{
    io,
    time::{Duration, Instant},
};

use tensorferry_memory::{ExtentStore, Pieces as Cursor};
use tensorferry_protocol::{ErrorKind, ExtentId, Result, cluster::Epoch, unit::ExtentRange};

use super::{Entry, Stage, Tier, reading::by_buffer};
use crate::{
    cache::CachePin,
    index::{Placed, Record},
    jobs::{Commit, Segment, Work, Write},
    pages::{self, Piece, Pieces},
};

/// Many rows are consumed and cleared sooner, and then cost the disk nothing.
const WRITE_DELAY: Duration = Duration::from_secs(1);
/// It does not wait once one part in this many of the memory is dirty.
const HURRY_SHARE: u64 = 2;
const MOST_WRITING: usize = 2;
/// While more is being written, a sync waits for one part in this many of the memory.
const SYNC_SHARE: u64 = 4;
const MOST_UNSYNCED_BYTES: u64 = 256 << 20;
const PAGES_PER_JOB: u64 = 2048;
const EXTENTS_PER_JOB: usize = 512;
/// Between commits that only free, and between attempts on a disk that fails.
const PAUSE: Duration = Duration::from_secs(1);
/// The index is rewritten once it has this many records more than twice its extents.
const SPARE_RECORDS: u64 = if cfg!(test) { 16 } else { 16_384 };

/// The extents that were filled by some moment.
#[derive(Clone, Copy, Debug)]
pub struct FlushMark {
    serial: u64,
    failures: u64,
}

impl Tier {
    /// Notes that an extent's bytes will not change any more.
    pub fn filled(&mut self, extent: ExtentId, now: Instant) {
        if let Some((entry, _)) = self.entries.get_mut(&extent)
            && let Stage::Filling { memory_bytes } = entry.stage
        {
            self.last_serial += 1;
            entry.stage = Stage::Filled { memory_bytes, serial: self.last_serial };
            self.queue.insert(self.last_serial, (extent, now));
            self.unsafe_serials.insert(self.last_serial);
        }
    }

    pub fn follow(&mut self, epoch: Epoch) {
        self.records.push(Record::Followed(epoch.catalog, epoch.number));
    }

    /// Has all that is filled written at once, on a disk that has failed too.
    pub fn flush(&mut self, now: Instant) -> FlushMark {
        self.flush_serial = self.last_serial;
        self.write_failure.iter_mut().for_each(|(_, retry)| *retry = now);
        FlushMark { serial: self.last_serial, failures: self.write_failures }
    }

    /// None while it is under way.
    pub fn flushed(&self, mark: FlushMark) -> Option<Result<()>> {
        if self.unsafe_serials.first().is_none_or(|&first| first > mark.serial) {
            return Some(Ok(()));
        }
        let failure = self.write_failure.as_ref().filter(|_| self.write_failures > mark.failures);
        failure.map(|(failure, _)| Err(ErrorKind::Io.error(failure)))
    }

    fn entry_of(&mut self, write: &Write) -> Option<&mut (Entry, u64)> {
        let is_it = |stage| matches!(stage, Stage::Filled { serial, .. } if serial == write.serial);
        self.entries.get_mut(&write.placed.extent).filter(|(entry, _)| is_it(entry.stage))
    }

    fn is_due(&self, serial: u64, filled: Instant, now: Instant) -> bool {
        self.write_failure.as_ref().is_none_or(|(_, retry)| *retry <= now && self.writing == 0)
            && (self.is_pressed
                || serial <= self.flush_serial
                || self.dirty_bytes > self.memory_bytes / HURRY_SHARE
                || filled + WRITE_DELAY <= now)
    }

    pub(super) fn next_write(&mut self, extents: &ExtentStore, now: Instant) -> Option<Work> {
        let (mut chosen, mut count) = (Vec::new(), 0);
        while self.writing < MOST_WRITING
            && count < PAGES_PER_JOB
            && chosen.len() < EXTENTS_PER_JOB
            && let Some((&serial, &(extent, filled))) = self.queue.first_key_value()
            && self.is_due(serial, filled, now)
        {
            let needed = count + self.entries[&extent].1;
            if needed > self.free_places.free_bytes() {
                // The rest is released, and the next commit makes it free.
                self.next_idle_commit = now;
                break;
            }
            self.queue.pop_first();
            chosen.push((serial, extent));
            count = needed;
        }
        if chosen.is_empty() {
            return self.next_commit(now);
        }
        // One allocation for all, so that small extents are written together.
        let mut places = Cursor::new(self.free_places.allocate(count).expect("they were counted"));
        let (mut writes, mut pins, mut segments) = (Vec::new(), Vec::new(), Vec::new());
        for (serial, extent) in chosen {
            let (entry, _) = &self.entries[&extent];
            let mut pieces = Pieces::new();
            for piece in &entry.pieces {
                let mut first = piece.first;
                pieces.extend(places.take(piece.count as usize).into_iter().map(|at| {
                    first += at.end - at.start;
                    Piece {
                        first: first - (at.end - at.start),
                        count: at.end - at.start,
                        place: at.start,
                    }
                }));
            }
            let placed = Placed { extent, bytes: entry.bytes, pieces };
            pins.push(self.plan_segments(&placed, extents, &mut segments));
            writes.push(Write { serial, placed });
        }
        self.writing += 1;
        Some(Work::Write(writes, pins, segments, self.write_failures))
    }

    fn plan_segments(
        &mut self,
        placed: &Placed,
        extents: &ExtentStore,
        segments: &mut Vec<Segment>,
    ) -> CachePin {
        let extent = placed.extent;
        let live = extents.unfreed(extent, &(0..placed.bytes));
        let live = Vec::from_iter(live.into_iter().map(|range| ExtentRange { extent, range }));
        let (pin, spans) = self.cache.pin(&live).expect("it stays in memory until it is safe");
        let mut spans = Cursor::new(spans);
        for piece in placed.pieces.iter().copied().flat_map(by_buffer) {
            let ranges = extents.unfreed(extent, &pages::bytes_of(&piece.pages())).into_iter();
            let parts =
                ranges.map(|range| (range.clone(), spans.take((range.end - range.start) as usize)));
            segments.push(Segment { extent, piece, parts: parts.collect() });
        }
        pin
    }

    pub(super) fn finish_writes(
        &mut self,
        writes: Vec<Write>,
        failures: u64,
        outcome: io::Result<()>,
        now: Instant,
    ) {
        self.writing -= 1;
        match outcome {
            Ok(()) if failures == self.write_failures => self.written.extend(writes),
            // A sync that failed meanwhile may have dropped these pages too.
            Ok(()) => self.write_again(writes, now),
            Err(error) => self.fail(writes, &error, now),
        }
    }

    fn write_again(&mut self, writes: Vec<Write>, now: Instant) {
        for write in writes {
            if self.entry_of(&write).is_some() {
                self.queue.insert(write.serial, (write.placed.extent, now - WRITE_DELAY));
            }
            self.released.extend(write.placed.pieces.iter().map(Piece::places));
        }
    }

    fn fail(&mut self, mut writes: Vec<Write>, error: &io::Error, now: Instant) {
        writes.append(&mut self.written);
        self.write_again(writes, now);
        let failure = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "its disk is full".into(),
            _ => format!("its disk cannot be written: {error}"),
        };
        self.write_failure = Some((failure, now + PAUSE));
        self.write_failures += 1;
    }

    /// Each sync holds the disk up.
    fn is_worth_a_sync(&self) -> bool {
        let pages =
            || self.written.iter().map(|write| pages::count(&write.placed.pieces)).sum::<u64>();
        let is_awaited = |write: &Write| write.serial <= self.flush_serial;
        !self.written.is_empty()
            && (self.writing == 0
                || self.written.iter().any(is_awaited)
                || pages() * pages::PAGE_BYTES
                    >= MOST_UNSYNCED_BYTES.min(self.memory_bytes / SYNC_SHARE))
    }

    pub(super) fn next_commit(&mut self, now: Instant) -> Option<Work> {
        let has_chores = !self.records.is_empty() || !self.released.is_empty();
        // With nothing left to write, no commit would show that the disk has been mended.
        if !has_chores && !self.is_committing && self.unsafe_serials.is_empty() {
            self.write_failure = None;
        }
        if self.is_committing
            || !(self.is_worth_a_sync() || has_chores && self.next_idle_commit <= now)
        {
            return None;
        }
        let mut writes = std::mem::take(&mut self.written);
        let gone = Vec::from_iter(writes.extract_if(.., |write| self.entry_of(write).is_none()));
        self.write_again(gone, now);
        let (records, released) =
            (std::mem::take(&mut self.records), std::mem::take(&mut self.released));
        self.index_records += (records.len() + writes.len()) as u64;
        // A rewrite that fails must not fail the commits after it.
        let compacts = self.index_records > 2 * self.entries.len() as u64 + SPARE_RECORDS;
        if compacts {
            self.index_records = self.entries.len() as u64;
        }
        (self.is_committing, self.next_idle_commit) = (true, now + PAUSE);
        Some(Work::Commit(Commit {
            records,
            writes,
            released: released.into_iter().collect(),
            compacts,
        }))
    }

    pub(super) fn finish_commit(&mut self, commit: Commit, outcome: io::Result<()>, now: Instant) {
        let Commit { mut records, writes, released, .. } = commit;
        self.is_committing = false;
        released.into_iter().for_each(|places| self.free_places.free(places));
        if let Err(error) = outcome {
            records.append(&mut self.records);
            self.records = records;
            return self.fail(writes, &error, now);
        }
        if !writes.is_empty() || self.unsafe_serials.is_empty() {
            self.write_failure = None;
        }
        writes.into_iter().for_each(|write| self.arrive(write));
    }

    /// Gives the extent its places, less those of the pages that were freed on the way.
    fn arrive(&mut self, mut write: Write) {
        let extent = write.placed.extent;
        let mut unused = std::mem::take(&mut write.placed.pieces);
        if let Some((entry, count)) = self.entry_of(&write) {
            let (count, dirty_bytes) = (*count, entry.dirty_bytes(*count));
            let pieces =
                entry.pieces.iter().flat_map(|piece| pages::cut(&mut unused, piece.pages()));
            (entry.pieces, entry.stage) = (pieces.collect(), Stage::OnDisk);
            self.dirty_pages -= count;
            self.dirty_bytes -= dirty_bytes;
            self.unsafe_serials.remove(&write.serial);
            self.cache.mark_clean(extent);
        } else {
            self.records.push(Record::Freed(extent));
        }
        self.released.extend(unused.iter().map(Piece::places));
    }
}
