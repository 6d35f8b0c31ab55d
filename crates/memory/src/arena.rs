//! A storage unit's memory: one memfd, mapped by the unit and by its `shm` clients.

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create},
    mm::ProtFlags,
};

use crate::{
    Keepalive, Target, fork,
    mapping::{HUGE_PAGE_BYTES, Mapping},
};

/// From Linux 6.1. The libc crate lacks it on some targets.
const MADV_COLLAPSE: i32 = 25;

/// Other processes share this memory, so the compiler cannot check who uses a range. The unit's
/// holds do: each handle here is made for a range that a hold covers, and keeps that hold alive.
pub struct Arena {
    file: OwnedFd,
    bytes: usize,
    writable: Mapping,
    /// For views, so that a stray write faults instead of changing a stored row.
    read_only: Mapping,
    /// Which huge pages this process has faulted in.
    warm: Box<[AtomicBool]>,
}

impl Arena {
    /// Makes an arena. No memory is committed until it is [warmed](Self::warm) or written.
    pub fn create(bytes: u64) -> io::Result<Arc<Self>> {
        let file = memfd_create("tensorferry", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, bytes)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Self::open(file)
    }

    /// Maps the arena that another process made.
    pub fn open(file: OwnedFd) -> io::Result<Arc<Self>> {
        // A file that could shrink would turn a read into SIGBUS.
        if !fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the arena's size is not sealed"));
        }
        fork::close_in_children(file.as_fd());
        let bytes = usize::try_from(fstat(&file)?.st_size).map_err(io::Error::other)?;
        let writable = Mapping::shared(file.as_fd(), bytes, ProtFlags::READ | ProtFlags::WRITE)?;
        let read_only = Mapping::shared(file.as_fd(), bytes, ProtFlags::READ)?;
        let warm = (0..bytes.div_ceil(HUGE_PAGE_BYTES)).map(|_| AtomicBool::new(false)).collect();
        Ok(Arc::new(Self { file, bytes, writable, read_only, warm }))
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    /// Where the arena starts in this process, for registering it with a device.
    pub fn address(&self) -> *mut u8 {
        self.writable.pointer(0)
    }

    pub fn contains(&self, span: &Range<u64>) -> bool {
        span.start <= span.end && span.end <= self.bytes()
    }

    /// Faults a span in, which costs several times as much when left to the copy.
    pub fn warm(&self, span: &Range<u64>) {
        for page in self.huge_pages(span).filter(|&page| !self.warm[page].load(Relaxed)) {
            let start = page * HUGE_PAGE_BYTES;
            let whole = start..self.bytes.min(start + HUGE_PAGE_BYTES);
            // Most systems give shared memory no huge pages unless asked to collapse it, which
            // needs one page present. Other processes then map it a hundred times faster.
            // An older kernel refuses these hints, and the copy takes the faults.
            let _ = self.writable.advise(start..start + 1, libc::MADV_POPULATE_WRITE);
            let _ = self.writable.advise(whole.clone(), MADV_COLLAPSE);
            let _ = self.writable.advise(whole, libc::MADV_POPULATE_WRITE);
            self.warm[page].store(true, Relaxed);
        }
    }

    /// The bytes of a span, to be copied or sent.
    pub fn source(self: &Arc<Self>, span: &Range<u64>, hold: &Keepalive) -> Bytes {
        self.window(&self.writable, span, hold)
    }

    /// The bytes of a span, in a mapping that cannot be written.
    pub fn view(self: &Arc<Self>, span: &Range<u64>, hold: &Keepalive) -> Bytes {
        self.window(&self.read_only, span, hold)
    }

    /// A span that was reserved for writing.
    pub fn target(self: &Arc<Self>, span: &Range<u64>, hold: &Keepalive) -> Target {
        let span = self.checked(span);
        let owner = Arc::new((self.clone(), hold.clone()));
        // SAFETY: the span is inside a mapping that `owner` keeps, and the hold is its only writer.
        unsafe { Target::from_raw(self.writable.pointer(span.start), span.len(), owner) }
    }

    fn window(self: &Arc<Self>, mapping: &Mapping, span: &Range<u64>, hold: &Keepalive) -> Bytes {
        let span = self.checked(span);
        let owner = Arc::new((self.clone(), hold.clone()));
        // SAFETY: the span is inside a mapping that `owner` keeps, and a held extent is immutable.
        unsafe { crate::target::source_from_raw(mapping.pointer(span.start), span.len(), owner) }
    }

    fn checked(&self, span: &Range<u64>) -> Range<usize> {
        assert!(self.contains(span), "{span:?} is outside an arena of {} bytes", self.bytes);
        span.start as usize..span.end as usize
    }

    fn huge_pages(&self, span: &Range<u64>) -> Range<usize> {
        let span = self.checked(span);
        span.start / HUGE_PAGE_BYTES..span.end.div_ceil(HUGE_PAGE_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_mapping_sees_the_first_and_outlives_it() {
        let hold: Keepalive = Arc::new(());
        let first = Arena::create((5 << 20) + 64).unwrap();
        let second = Arena::open(first.file().try_clone_to_owned().unwrap()).unwrap();
        let span = (5 << 20) - 2..(5 << 20) + 2;
        first.target(&span, &hold).copy_from_slice(b"tens");
        second.warm(&(0..second.bytes()));
        let view = second.view(&span, &hold);
        drop((first, second));
        assert_eq!(&view[..], b"tens");
    }

    #[test]
    fn a_file_that_can_shrink_is_refused() {
        let file = memfd_create("loose", MemfdFlags::ALLOW_SEALING).unwrap();
        assert!(Arena::open(file).is_err());
    }
}
