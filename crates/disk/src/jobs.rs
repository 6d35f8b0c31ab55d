//! The disk's I/O, in pieces that any thread can run.

use std::{io, ops::Range, sync::Arc};

use smallvec::SmallVec;
use tensorferry_memory::{Arena, Caching, Pool};
use tensorferry_protocol::{ExtentId, unit::Spans};

use crate::{
    Contents, Files,
    cache::{CachePin, RunId},
    index::{self, Placed, Record},
    pages::{self, PAGE_BYTES, PAYLOAD_BYTES, Piece},
};

/// The most that one system call moves.
pub const BUFFER_PAGES: u64 = 512;

/// A unit's files and its arena.
pub struct Disk {
    files: Arc<dyn Files>,
    arena: Arc<Arena>,
    /// Payload passes through these, since pages have checksums and the arena's ranges do not.
    /// Each is one huge page, which a disk takes several times as fast as scattered small ones.
    buffers: Pool,
}

/// At most [`BUFFER_PAGES`] of an extent, and where their bytes that rows use lie in the arena.
pub struct Segment {
    pub extent: ExtentId,
    pub piece: Piece,
    pub parts: SmallVec<[(Range<u64>, Spans); 1]>,
}

/// One of the reads that fill a run.
pub struct Read {
    pub run: RunId,
    pub pin: CachePin,
    pub segment: Segment,
}

/// An extent on its way to the disk. Until it arrives, its places are this one's.
pub struct Write {
    pub serial: u64,
    pub placed: Placed,
}

/// Makes written extents safe, and gives space back.
pub struct Commit {
    pub records: Vec<Record>,
    pub writes: Vec<Write>,
    /// In pages.
    pub released: Vec<Range<u64>>,
    pub compacts: bool,
}

pub(crate) enum Work {
    Read(Vec<Read>),
    /// With the number of failures before it began.
    Write(Vec<Write>, Vec<CachePin>, Vec<Segment>, u64),
    Commit(Commit),
}

#[must_use]
pub struct Job(pub(crate) Work);

#[must_use]
pub struct Done {
    pub(crate) work: Work,
    /// For reads: the position of each that met damage, with the page.
    pub(crate) outcome: io::Result<Vec<(usize, u64)>>,
}

impl Job {
    /// It blocks.
    pub fn run(self, disk: &Disk) -> Done {
        let outcome = match &self.0 {
            Work::Read(reads) => disk.with_buffer(|buffer| disk.read(reads, buffer)),
            Work::Write(_, _, segments, _) => {
                disk.with_buffer(|buffer| disk.write(segments, buffer)).map(|()| Vec::new())
            }
            Work::Commit(commit) => disk.commit(commit).map(|()| Vec::new()),
        };
        Done { work: self.0, outcome }
    }

    /// For a job that no thread could be found for.
    pub fn fail(self, error: io::Error) -> Done {
        Done { work: self.0, outcome: Err(error) }
    }
}

/// Splits segments into those that lie back to back in the file and fit one buffer together.
fn neighbours<T>(mut items: &[T], piece: impl Fn(&T) -> Piece) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let first = piece(items.first()?).place;
        let mut end = first;
        let count = items.iter().map(&piece).take_while(|next| {
            std::mem::replace(&mut end, next.places().end) == next.place
                && end - first <= BUFFER_PAGES
        });
        let (together, rest) = items.split_at(count.count());
        items = rest;
        Some(together)
    })
}

/// Where a piece lies in a buffer that starts with the page at `origin`.
fn in_buffer(piece: Piece, origin: u64) -> Range<usize> {
    let offset = |place: u64| ((place - origin) * PAGE_BYTES) as usize;
    offset(piece.place)..offset(piece.places().end)
}

impl Disk {
    pub fn new(files: Arc<dyn Files>, arena: Arc<Arena>) -> Self {
        Self { files, arena, buffers: Pool::default() }
    }

    fn with_buffer<T>(&self, work: impl FnOnce(&mut [u8]) -> io::Result<T>) -> io::Result<T> {
        work(&mut self.buffers.take((BUFFER_PAGES * PAGE_BYTES) as usize)?)
    }

    fn write(&self, segments: &[Segment], buffer: &mut [u8]) -> io::Result<()> {
        for together in neighbours(segments, |segment| segment.piece) {
            let (origin, mut end) = (together[0].piece.place, 0);
            for segment in together {
                end = in_buffer(segment.piece, origin).end;
                self.fill(segment, &mut buffer[in_buffer(segment.piece, origin)])?;
            }
            self.files.write(origin * PAGE_BYTES, &buffer[..end])?;
        }
        Ok(())
    }

    fn fill(
        &self,
        Segment { extent, piece, parts }: &Segment,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        // What rows do not use must not be what the buffer held before.
        let used: u64 = parts.iter().map(|(range, _)| range.end - range.start).sum();
        if used < piece.count * PAYLOAD_BYTES {
            buffer.fill(0);
        }
        for (range, spans) in parts {
            let mut windows = pages::windows(piece.first, range.clone()).peekable();
            let from = windows.peek().map_or(0, |(start, _)| *start);
            let pages = buffer[from..].chunks_exact_mut(PAGE_BYTES as usize);
            let mut targets =
                Vec::from_iter(windows.zip(pages).map(|((_, window), page)| &mut page[window]));
            self.arena.copy_out(spans, &mut targets, Caching::Keep).map_err(io::Error::other)?;
        }
        pages::seal(*extent, piece.first, buffer);
        Ok(())
    }

    fn read(&self, reads: &[Read], buffer: &mut [u8]) -> io::Result<Vec<(usize, u64)>> {
        let (mut damaged, mut position) = (Vec::new(), 0);
        for together in neighbours(reads, |read| read.segment.piece) {
            let origin = together[0].segment.piece.place;
            let end = in_buffer(together[together.len() - 1].segment.piece, origin).end;
            self.files.read(origin * PAGE_BYTES, &mut buffer[..end])?;
            for Read { segment: Segment { extent, piece, parts }, .. } in together {
                let pages = &buffer[in_buffer(*piece, origin)];
                // A whole buffer is part of a read that no cache could hold.
                let caching =
                    if piece.count == BUFFER_PAGES { Caching::Bypass } else { Caching::Keep };
                let bad = pages::damaged(*extent, piece.first, pages);
                damaged.extend(bad.into_iter().map(|page| (position, page)));
                for (range, spans) in parts {
                    let windows = pages::windows(piece.first, range.clone());
                    let sources =
                        Vec::from_iter(windows.map(|(start, window)| &pages[start..][window]));
                    self.arena.copy_in(spans, &sources, caching).map_err(io::Error::other)?;
                }
                position += 1;
            }
        }
        Ok(damaged)
    }

    fn commit(&self, Commit { records, writes, released, compacts }: &Commit) -> io::Result<()> {
        // First, since on a full disk that may be what lets the rest succeed.
        for Range { start, end } in released {
            self.files.release(start * PAGE_BYTES..end.saturating_mul(PAGE_BYTES))?;
        }
        if !writes.is_empty() {
            self.files.sync()?;
        }
        let written = writes.iter().map(|write| Record::Written(write.placed.clone()));
        let frames = index::encode(records.iter().cloned().chain(written));
        if !frames.is_empty() {
            self.files.append_index(&frames)?;
        }
        if *compacts {
            self.files.replace_index(&Contents::read(&self.files.read_index()?).into_index())?;
        }
        Ok(())
    }
}
