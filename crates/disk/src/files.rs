//! The two files of a unit's disk, as far as the rest of this crate needs them.

use std::{collections::BTreeMap, io, ops::Range};

use parking_lot::Mutex;

use crate::pages::PAGE_BYTES;

/// Offsets, lengths and buffers of the data file are aligned to its pages.
pub trait Files: Send + Sync {
    /// What was never written reads as zeros.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, buffer: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Gives that space back to the file system.
    fn release(&self, bytes: Range<u64>) -> io::Result<()>;
    fn read_index(&self) -> io::Result<Vec<u8>>;
    /// Both of these return once the index is synced.
    fn append_index(&self, frames: &[u8]) -> io::Result<()>;
    fn replace_index(&self, frames: &[u8]) -> io::Result<()>;
}

/// Files for tests and simulations, which can fill up, lose power and flip bits.
#[derive(Default)]
pub struct MemoryFiles(Mutex<Medium>);

#[derive(Default)]
struct Medium {
    /// By offset.
    pages: BTreeMap<u64, Vec<u8>>,
    /// What each page that was written since the last sync held then.
    unsynced: BTreeMap<u64, Vec<u8>>,
    index: Vec<u8>,
    is_full: bool,
}

const SECTOR_BYTES: usize = 512;

impl MemoryFiles {
    /// While it is, every write is torn in the middle, and fails.
    pub fn set_full(&self, is_full: bool) {
        self.0.lock().is_full = is_full;
    }

    /// Each sector that was written since the last sync stays only if `stays` says so.
    pub fn cut_power(&self, mut stays: impl FnMut() -> bool) {
        let Medium { pages, unsynced, .. } = &mut *self.0.lock();
        for (offset, old) in std::mem::take(unsynced) {
            let sectors =
                pages.get_mut(&offset).into_iter().flat_map(|at| at.chunks_mut(SECTOR_BYTES));
            for (new, old) in sectors.zip(old.chunks(SECTOR_BYTES)).filter(|_| !stays()) {
                new.copy_from_slice(old);
            }
        }
    }

    /// `pick` gives a number below the one that it is given.
    pub fn flip_data_bit(&self, mut pick: impl FnMut(usize) -> usize) {
        let pages = &mut self.0.lock().pages;
        let at = pick(pages.len().max(1));
        pages
            .values_mut()
            .nth(at)
            .into_iter()
            .for_each(|page| page[pick(PAGE_BYTES as usize)] ^= 1);
    }

    pub fn flip_index_bit(&self, pick: impl FnOnce(usize) -> usize) {
        let index = &mut self.0.lock().index;
        let at = pick(index.len().max(1));
        index.get_mut(at).into_iter().for_each(|byte| *byte ^= 1);
    }

    pub fn data_bytes(&self) -> u64 {
        self.0.lock().pages.len() as u64 * PAGE_BYTES
    }
}

impl Medium {
    /// How much of `bytes` is written, and the outcome.
    fn accept(&self, bytes: usize) -> (usize, io::Result<()>) {
        match self.is_full {
            true => (bytes / 2, Err(io::ErrorKind::StorageFull.into())),
            false => (bytes, Ok(())),
        }
    }
}

impl Files for MemoryFiles {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let pages = &self.0.lock().pages;
        for (offset, page) in
            (offset..).step_by(PAGE_BYTES as usize).zip(buffer.chunks_mut(PAGE_BYTES as usize))
        {
            page.copy_from_slice(
                pages.get(&offset).map_or(&[0; PAGE_BYTES as usize], |at| &at[..]),
            );
        }
        Ok(())
    }

    fn write(&self, offset: u64, buffer: &[u8]) -> io::Result<()> {
        let medium = &mut *self.0.lock();
        let (bytes, outcome) = medium.accept(buffer.len());
        for (offset, new) in
            (offset..).step_by(PAGE_BYTES as usize).zip(buffer[..bytes].chunks(PAGE_BYTES as usize))
        {
            let page = medium.pages.entry(offset).or_insert_with(|| vec![0; PAGE_BYTES as usize]);
            medium.unsynced.entry(offset).or_insert_with(|| page.clone());
            page[..new.len()].copy_from_slice(new);
        }
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        self.0.lock().unsynced.clear();
        Ok(())
    }

    fn release(&self, bytes: Range<u64>) -> io::Result<()> {
        self.0.lock().pages.retain(|offset, _| !bytes.contains(offset));
        Ok(())
    }

    fn read_index(&self) -> io::Result<Vec<u8>> {
        Ok(self.0.lock().index.clone())
    }

    fn append_index(&self, frames: &[u8]) -> io::Result<()> {
        let medium = &mut *self.0.lock();
        let (bytes, outcome) = medium.accept(frames.len());
        medium.index.extend(&frames[..bytes]);
        outcome
    }

    fn replace_index(&self, frames: &[u8]) -> io::Result<()> {
        let medium = &mut *self.0.lock();
        medium.accept(frames.len()).1.map(|()| medium.index = frames.into())
    }
}
