//! Address ranges from the kernel, aligned for huge pages.

use std::{
    ffi::c_void,
    io,
    ops::Range,
    os::fd::BorrowedFd,
    ptr::{NonNull, null_mut},
};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::fork::Process;

pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(crate) struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
    /// Set if children do not inherit this mapping. Its addresses may be something else there.
    only_in: Option<Process>,
}

// SAFETY: a mapping belongs to no thread, and this type gives out only raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Private, zeroed memory.
    pub(crate) fn private(bytes: usize) -> io::Result<Self> {
        let mapping = Self::aligned(bytes, ProtFlags::READ | ProtFlags::WRITE)?;
        // Only a hint: without huge pages the memory works the same.
        let _ = mapping.advise(0..bytes, libc::MADV_HUGEPAGE);
        Ok(mapping)
    }

    /// The start of `file`, which forked children do not see.
    pub(crate) fn shared(
        file: BorrowedFd<'_>,
        bytes: usize,
        access: ProtFlags,
    ) -> io::Result<Self> {
        let mut mapping = Self::aligned(bytes, ProtFlags::empty())?;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: this replaces only the range that `mapping` has just reserved.
        unsafe { mmap(mapping.pointer(0).cast(), mapping.bytes, access, flags, file, 0) }?;
        mapping.advise(0..bytes, libc::MADV_DONTFORK)?;
        mapping.only_in = Some(Process::current());
        let _ = mapping.advise(0..bytes, libc::MADV_HUGEPAGE);
        // A core dump of every client would otherwise contain the whole store.
        let _ = mapping.advise(0..bytes, libc::MADV_DONTDUMP);
        Ok(mapping)
    }

    fn aligned(bytes: usize, access: ProtFlags) -> io::Result<Self> {
        let too_large = || io::Error::from(io::ErrorKind::OutOfMemory);
        let page = rustix::param::page_size();
        let bytes = bytes.max(1).checked_next_multiple_of(page).ok_or_else(too_large)?;
        let padded = bytes.checked_add(HUGE_PAGE_BYTES).ok_or_else(too_large)?;
        // SAFETY: the kernel picks a fresh range, and only its unused ends are unmapped.
        let start = unsafe {
            let base = mmap_anonymous(null_mut(), padded, access, MapFlags::PRIVATE)?.cast::<u8>();
            let head = base.addr().next_multiple_of(HUGE_PAGE_BYTES) - base.addr();
            if head > 0 {
                munmap(base.cast(), head)?;
            }
            munmap(base.add(head + bytes).cast(), HUGE_PAGE_BYTES - head)?;
            base.add(head)
        };
        Ok(Self { start: NonNull::new(start).ok_or_else(too_large)?, bytes, only_in: None })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn pointer(&self, offset: usize) -> *mut u8 {
        assert!(offset <= self.bytes);
        self.start.as_ptr().wrapping_add(offset)
    }

    /// `advice` must be of a kind that leaves the contents as they are.
    pub(crate) fn advise(&self, range: Range<usize>, advice: i32) -> io::Result<()> {
        assert!(range.end <= self.bytes);
        let start = self.pointer(range.start).cast::<c_void>();
        // SAFETY: the range is inside this mapping, and its contents do not change.
        match unsafe { libc::madvise(start, range.len(), advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.only_in.is_none_or(Process::is_current) {
            // SAFETY: every pointer into the mapping is held beside a handle that owns it.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), self.bytes) };
        }
    }
}
