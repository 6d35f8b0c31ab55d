//! One extent: where its bytes lie, and which of them are freed or pinned.

use std::ops::Range;

use rangemap::RangeSet;
use tensorferry_protocol::unit::{GRANULE_BYTES, Spans};

use crate::allocator::Allocator;

pub(super) struct StoredExtent {
    bytes: u64,
    /// Where its first byte lies in the arena.
    start: u64,
    /// Absent for an extent in one piece, whole and unpinned. A unit may have millions of those.
    fragments: Option<Box<Fragments>>,
}

#[derive(Default)]
struct Fragments {
    /// The offsets in the extent and in the arena of each piece after the first.
    pieces: Vec<(u64, u64)>,
    freed: RangeSet<u64>,
    /// The granules of `freed` that the allocator has back.
    returned: RangeSet<u64>,
    /// Whether a pin has kept freed granules from the allocator.
    deferred: bool,
    pins: Vec<(u64, Range<u64>)>,
    /// It is a copy that is still being filled.
    unfinished: bool,
}

impl Fragments {
    fn is_plain(&self) -> bool {
        self.pins.is_empty() && self.pieces.is_empty() && self.freed.is_empty() && !self.unfinished
    }
}

impl StoredExtent {
    pub(super) fn new(bytes: u64, ranges: Vec<Range<u64>>) -> Self {
        let mut offset = 0;
        let pieces = ranges.windows(2).map(|pair| {
            offset += pair[0].end - pair[0].start;
            (offset, pair[1].start)
        });
        let fragments = (ranges.len() > 1)
            .then(|| Box::new(Fragments { pieces: pieces.collect(), ..Fragments::default() }));
        Self { bytes, start: ranges[0].start, fragments }
    }

    /// An extent of which only `live` is not freed. `granules` covers that, and lies in `places`.
    pub(super) fn sparse(
        bytes: u64,
        live: &[Range<u64>],
        granules: &RangeSet<u64>,
        places: Vec<Range<u64>>,
    ) -> Self {
        let mut pieces = Vec::new();
        let (mut places, mut place) = (places.into_iter(), 0..0);
        for mut range in granules.iter().cloned() {
            while !range.is_empty() {
                if place.is_empty() {
                    place = places.next().expect("the places are as large as the granules");
                }
                let length = (range.end - range.start).min(place.end - place.start);
                pieces.push((range.start, place.start));
                (range.start, place.start) = (range.start + length, place.start + length);
            }
        }
        let start = if pieces[0].0 == 0 { pieces.remove(0).1 } else { 0 };
        let rounded = bytes.next_multiple_of(GRANULE_BYTES);
        let live = RangeSet::from_iter(live.iter().cloned());
        let with_slack =
            |gap: Range<u64>| gap.start..if gap.end == bytes { rounded } else { gap.end };
        let freed = live.gaps(&(0..bytes)).map(with_slack).collect();
        let returned = granules.gaps(&(0..rounded)).collect();
        let fragments = Fragments { pieces, freed, returned, ..Fragments::default() };
        Self { bytes, start, fragments: Some(Box::new(fragments)) }
    }

    pub(super) fn set_unfinished(&mut self, unfinished: bool) {
        self.fragments.get_or_insert_default().unfinished = unfinished;
        self.fragments.take_if(|fragments| fragments.is_plain());
    }

    /// The parts of `range` that can be read.
    pub(super) fn live(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let is_unfinished = self.fragments.as_ref().is_some_and(|fragments| fragments.unfinished);
        if is_unfinished { Vec::new() } else { self.unfreed(range) }
    }

    pub(super) fn unfreed(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let range = range.start..range.end.min(self.bytes);
        match &self.fragments {
            _ if range.is_empty() => Vec::new(),
            Some(fragments) => fragments.freed.gaps(&range).collect(),
            None => vec![range],
        }
    }

    pub(super) fn live_bytes(&self) -> u64 {
        match self.fragments {
            Some(_) => {
                self.live(&(0..self.bytes)).iter().map(|range| range.end - range.start).sum()
            }
            None => self.bytes,
        }
    }

    pub(super) fn has(&self, range: &Range<u64>) -> bool {
        range.start < range.end
            && range.end <= self.bytes
            && self.fragments.as_ref().is_none_or(|at| !at.unfinished && !at.freed.overlaps(range))
    }

    pub(super) fn is_gone(&self) -> bool {
        let first = self.fragments.as_ref().and_then(|fragments| fragments.returned.first());
        first == Some(&(0..self.rounded_bytes()))
    }

    /// Appends the arena's ranges for `range`, joined to the last one where they continue it.
    pub(super) fn locate(&self, mut range: Range<u64>, spans: &mut Spans) {
        let pieces = self.fragments.as_ref().map_or(&[][..], |fragments| &fragments.pieces);
        let mut next = pieces.partition_point(|&(offset, _)| offset <= range.start);
        while !range.is_empty() {
            let (offset, start) = next.checked_sub(1).map_or((0, self.start), |at| pieces[at]);
            let end = pieces.get(next).map_or(range.end, |&(offset, _)| offset.min(range.end));
            let span = start + (range.start - offset)..start + (end - offset);
            match spans.last_mut() {
                Some(last) if last.end == span.start => last.end = span.end,
                _ => spans.push(span),
            }
            range.start = end;
            next += 1;
        }
    }

    /// Returns whether this is the first range of pin `number` here.
    pub(super) fn pin(&mut self, number: u64, range: Range<u64>) -> bool {
        let pins = &mut self.fragments.get_or_insert_default().pins;
        let first = pins.last().is_none_or(|&(last, _)| last != number);
        pins.push((number, range));
        first
    }

    pub(super) fn unpin(&mut self, number: u64, allocator: &mut Allocator) {
        let Some(fragments) = &mut self.fragments else { return };
        fragments.pins.retain(|&(pin, _)| pin != number);
        if fragments.is_plain() {
            self.fragments = None;
        } else if std::mem::take(&mut fragments.deferred) {
            self.reclaim(0..self.rounded_bytes(), allocator);
        }
    }

    pub(super) fn free(&mut self, range: Range<u64>, allocator: &mut Allocator) {
        // The slack after the last byte goes with it.
        let end = if range.end >= self.bytes { self.rounded_bytes() } else { range.end };
        if range.start < end.min(self.bytes) {
            self.fragments.get_or_insert_default().freed.insert(range.start..end);
            self.reclaim(outward(&(range.start..end)), allocator);
        }
    }

    /// Gives the allocator the granules in `window` that are wholly freed and not pinned.
    fn reclaim(&mut self, window: Range<u64>, allocator: &mut Allocator) {
        let Some(fragments) = &mut self.fragments else { return };
        let mut ready = RangeSet::new();
        for freed in fragments.freed.overlapping(&window) {
            let whole = inward(&(freed.start.max(window.start)..freed.end.min(window.end)));
            if !whole.is_empty() {
                ready.extend(fragments.returned.gaps(&whole));
            }
        }
        for pinned in fragments.pins.iter().map(|(_, range)| outward(range)) {
            if ready.overlaps(&pinned) {
                fragments.deferred = true;
                ready.remove(pinned);
            }
        }
        fragments.returned.extend(ready.iter().cloned());
        let mut spans = Spans::new();
        ready.into_iter().for_each(|range| self.locate(range, &mut spans));
        spans.into_iter().for_each(|span| allocator.free(span));
    }

    fn rounded_bytes(&self) -> u64 {
        self.bytes.next_multiple_of(GRANULE_BYTES)
    }
}

fn inward(range: &Range<u64>) -> Range<u64> {
    range.start.next_multiple_of(GRANULE_BYTES)..range.end / GRANULE_BYTES * GRANULE_BYTES
}

pub(super) fn outward(range: &Range<u64>) -> Range<u64> {
    range.start / GRANULE_BYTES * GRANULE_BYTES..range.end.next_multiple_of(GRANULE_BYTES)
}
