//! Brings bytes back from the disk.

use std::{collections::BTreeMap, io, ops::Range};

use rangemap::RangeSet;
use tensorferry_memory::ExtentStore;
use tensorferry_protocol::{
    ErrorKind, ExtentId, Result,
    unit::{ExtentRange, Spans},
};

use super::Tier;
use crate::{
    cache::{CachePin, RunState, memory_for},
    jobs::{BUFFER_PAGES, Read, Segment, Work},
    pages::{self, Piece},
};

/// Jobs at once. A disk needs several requests in its queue to reach its speed.
const MOST_READING: usize = 4;
/// Small reads share a job, but not so many that the others stand idle.
const READS_PER_JOB: usize = 32;
/// Reading ahead takes at most one part in this many of the memory for each order.
const AHEAD_SHARE: u64 = 4;

/// A piece in parts that each fit a buffer.
pub(super) fn by_buffer(piece: Piece) -> impl Iterator<Item = Piece> {
    let firsts = piece.pages().step_by(BUFFER_PAGES as usize);
    firsts.filter_map(move |first| piece.within(&(first..first + BUFFER_PAGES)))
}

impl Tier {
    /// Pins ranges that are not freed, and begins to read those that memory lacks. None if there
    /// is no room for them yet.
    pub fn pin(&mut self, ranges: &[ExtentRange]) -> Result<Option<(CachePin, Spans)>> {
        let missing = self.missing(ranges);
        if !missing.is_empty() {
            let bytes = ranges.iter().map(|at| at.range.end - at.range.start).sum::<u64>();
            if bytes.max(memory_needed(&missing)) > self.memory_bytes {
                return Err(ErrorKind::LimitExceeded.error(format!(
                    "{bytes} bytes cannot be read at once in its {} of memory",
                    self.memory_bytes
                )));
            } else if !self.load(missing, ranges) {
                return Ok(None);
            }
        }
        self.cache.pin(ranges).map(Some)
    }

    /// Counts a client's read, which is a hit if it need not wait.
    pub fn count_read(&mut self, pin: &CachePin) {
        match self.cache.loaded(pin) {
            Some(_) => self.hits += 1,
            None => self.misses += 1,
        }
    }

    /// Reads the front of what will soon be asked for, if that waits for nothing.
    pub fn read_ahead(&mut self, mut ranges: Vec<ExtentRange>) {
        let mut bytes = 0;
        ranges.retain(|at| {
            bytes += memory_for(&at.range);
            bytes <= self.memory_bytes / AHEAD_SHARE
        });
        self.load(self.missing(&ranges), &ranges);
    }

    fn missing(&self, ranges: &[ExtentRange]) -> BTreeMap<ExtentId, RangeSet<u64>> {
        let mut missing = BTreeMap::<_, RangeSet<_>>::new();
        for ExtentRange { extent, range } in ranges {
            for gap in self.cache.gaps(*extent, range) {
                missing.entry(*extent).or_default().insert(gap);
            }
        }
        missing
    }

    fn load(&mut self, missing: BTreeMap<ExtentId, RangeSet<u64>>, wanted: &[ExtentRange]) -> bool {
        if !self.cache.make_room(memory_needed(&missing), wanted) {
            return false;
        }
        for (extent, ranges) in missing {
            ranges.into_iter().for_each(|range| self.plan_reads(extent, range));
        }
        true
    }

    fn plan_reads(&mut self, extent: ExtentId, range: Range<u64>) {
        let pieces = pages::select(&self.entries[&extent].0.pieces, pages::pages_of(&range));
        let pieces = Vec::from_iter(pieces.flat_map(by_buffer));
        let run = self.cache.add(extent, range.clone(), RunState::Loading(pieces.len()));
        for piece in pieces {
            let held = pages::bytes_of(&piece.pages());
            let range = range.start.max(held.start)..range.end.min(held.end);
            let part = ExtentRange { extent, range: range.clone() };
            let (pin, spans) = self.cache.pin(&[part]).expect("the run was just made");
            let segment = Segment { extent, piece, parts: [(range, spans)].into() };
            self.reads.push_back(Read { run, pin, segment });
        }
    }

    pub(super) fn next_read(&mut self) -> Option<Work> {
        if self.reads.is_empty() || self.reading == MOST_READING {
            return None;
        }
        self.reading += 1;
        let (most, mut pages) = (self.reads.len().div_ceil(MOST_READING).min(READS_PER_JOB), 0);
        let taken = self.reads.iter().take(most).take_while(|read| {
            pages += read.segment.piece.count;
            pages - read.segment.piece.count < BUFFER_PAGES
        });
        Some(Work::Read(self.reads.drain(..taken.count()).collect()))
    }

    pub(super) fn finish_reads(
        &mut self,
        reads: Vec<Read>,
        outcome: io::Result<Vec<(usize, u64)>>,
        extents: &ExtentStore,
    ) {
        self.reading -= 1;
        self.read_failure =
            outcome.as_ref().err().map(|error| format!("its disk cannot be read: {error}"));
        let damaged = outcome.unwrap_or_default();
        for (position, Read { run, pin, segment }) in reads.into_iter().enumerate() {
            let bad = Vec::from_iter(damaged.iter().filter(|at| at.0 == position).map(|at| at.1));
            let outcome = match &self.read_failure {
                Some(failure) => Err(ErrorKind::Unavailable.error(failure)),
                // The reader asks the controller again, which by then knows what follows from it.
                None if !bad.is_empty() => {
                    Err(ErrorKind::Stale.error("a page on its disk is damaged"))
                }
                None => Ok(()),
            };
            let extent = segment.extent;
            self.cache.end_read(run, pin, outcome);
            // A page that was freed during the read may hold anything.
            let Some((entry, _)) =
                self.entries.get(&extent).filter(|at| at.0.stage == super::Stage::OnDisk)
            else {
                continue;
            };
            for page in bad.into_iter().map(|page| page..page + 1) {
                if pages::select(&entry.pieces, page.clone()).eq(segment.piece.within(&page)) {
                    let live = extents.unfreed(extent, &pages::bytes_of(&page));
                    let new = live.into_iter().map(|range| ExtentRange { extent, range });
                    let new = Vec::from_iter(new.filter(|part| self.damaged.last() != Some(part)));
                    self.damaged_pages += u64::from(!new.is_empty());
                    self.damaged.extend(new);
                }
            }
        }
    }
}

fn memory_needed(missing: &BTreeMap<ExtentId, RangeSet<u64>>) -> u64 {
    missing.values().flat_map(RangeSet::iter).map(memory_for).sum()
}
