//! The data file's pages. Each has 4,092 bytes of one extent, and a checksum that also says which.
//!
//! No two extents share a page, so a torn write harms only what was being written, and space comes
//! back without moving anything.

use std::ops::Range;

use minicbor::{Decode, Encode};
use smallvec::SmallVec;
use tensorferry_protocol::{ExtentId, unit::DISK_STEP_BYTES};

pub const PAGE_BYTES: u64 = 4096;
pub const PAYLOAD_BYTES: u64 = PAGE_BYTES - 4;
const _: () = assert!(DISK_STEP_BYTES.is_multiple_of(PAYLOAD_BYTES));

/// Consecutive pages of an extent, which are consecutive in the file too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Piece {
    /// Counted from the extent's start.
    #[n(0)]
    pub first: u64,
    #[n(1)]
    pub count: u64,
    /// Where the first lies in the file, in pages. It means nothing until they are written.
    #[n(2)]
    pub place: u64,
}

/// In rising order.
pub type Pieces = SmallVec<[Piece; 1]>;

impl Piece {
    pub fn pages(&self) -> Range<u64> {
        self.first..self.first + self.count
    }

    pub fn places(&self) -> Range<u64> {
        self.place..self.place + self.count
    }

    pub fn within(&self, pages: &Range<u64>) -> Option<Self> {
        let (first, end) = (self.first.max(pages.start), self.pages().end.min(pages.end));
        (first < end).then(|| Self {
            first,
            count: end - first,
            place: self.place + (first - self.first),
        })
    }
}

/// The pages that have some of these bytes.
pub fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PAYLOAD_BYTES..bytes.end.div_ceil(PAYLOAD_BYTES)
}

pub fn bytes_of(pages: &Range<u64>) -> Range<u64> {
    pages.start * PAYLOAD_BYTES..pages.end * PAYLOAD_BYTES
}

pub fn count(pieces: &[Piece]) -> u64 {
    pieces.iter().map(|piece| piece.count).sum()
}

/// The pages of rising `ranges`, with no place yet.
pub fn covering(ranges: &[Range<u64>]) -> Pieces {
    let mut pieces = Pieces::new();
    for Range { start, end } in ranges.iter().map(pages_of) {
        match pieces.last_mut() {
            Some(last) if start <= last.pages().end => last.count = end - last.first,
            _ => pieces.push(Piece { first: start, count: end - start, place: 0 }),
        }
    }
    pieces
}

fn overlapping(pieces: &[Piece], pages: &Range<u64>) -> Range<usize> {
    let from = pieces.partition_point(|piece| piece.pages().end <= pages.start);
    from..from + pieces[from..].partition_point(|piece| piece.first < pages.end)
}

pub fn select(pieces: &[Piece], pages: Range<u64>) -> impl Iterator<Item = Piece> {
    pieces[overlapping(pieces, &pages)].iter().filter_map(move |piece| piece.within(&pages))
}

/// Takes `pages` out of `pieces`, and returns what that was.
pub fn cut(pieces: &mut Pieces, pages: Range<u64>) -> Pieces {
    let at = overlapping(pieces, &pages);
    let hit = Pieces::from_iter(pieces.drain(at.clone()));
    let sides = [hit.first().zip(Some(0..pages.start)), hit.last().zip(Some(pages.end..u64::MAX))];
    pieces.insert_many(
        at.start,
        sides.into_iter().flatten().filter_map(|(piece, side)| piece.within(&side)),
    );
    hit.iter().filter_map(|piece| piece.within(&pages)).collect()
}

fn checksum(extent: ExtentId, page: u64, payload: &[u8]) -> [u8; 4] {
    let name = [extent.put.session.0, extent.put.sequence, extent.index.into(), page];
    let mut sum = crc32fast::Hasher::new();
    sum.update(name.map(u64::to_le_bytes).as_flattened());
    sum.update(payload);
    sum.finalize().to_le_bytes()
}

/// Ends each page of `buffer` with its checksum.
pub fn seal(extent: ExtentId, first: u64, buffer: &mut [u8]) {
    for (page, bytes) in (first..).zip(buffer.chunks_exact_mut(PAGE_BYTES as usize)) {
        let (payload, sum) = bytes.split_at_mut(PAYLOAD_BYTES as usize);
        sum.copy_from_slice(&checksum(extent, page, payload));
    }
}

/// The pages of `buffer` that are not what [`seal`] made.
pub fn damaged(extent: ExtentId, first: u64, buffer: &[u8]) -> Vec<u64> {
    let pages = (first..).zip(buffer.chunks_exact(PAGE_BYTES as usize));
    let is_damaged = |(page, bytes): &(u64, &[u8])| {
        let (payload, sum) = bytes.split_at(PAYLOAD_BYTES as usize);
        sum != checksum(extent, *page, payload)
    };
    pages.filter(is_damaged).map(|(page, _)| page).collect()
}

/// For each page that has some of an extent's `bytes`: where that page starts in a buffer which
/// begins with page `first`, and which of its bytes they are.
pub fn windows(first: u64, bytes: Range<u64>) -> impl Iterator<Item = (usize, Range<usize>)> {
    pages_of(&bytes).map(move |page| {
        let Range { start, end } = bytes_of(&(page..page + 1));
        let window =
            (bytes.start.max(start) - start) as usize..(bytes.end.min(end) - start) as usize;
        (((page - first) * PAGE_BYTES) as usize, window)
    })
}
