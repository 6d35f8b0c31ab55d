//! Asks the kernel whether the CPU may touch a range of addresses, which a caller only claims.

use std::{fs::File, io, ops::Range, os::fd::AsRawFd};

use crate::fork::PerProcess;

/// What may be done with some memory. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

/// Checks the buffers of one call. It remembers the last mapping, in which the next mostly lies too.
#[derive(Default)]
pub struct AccessCheck {
    last: Option<(Range<usize>, Access)>,
}

impl AccessCheck {
    /// Before Linux 6.11, only the first and the last byte are looked at.
    pub fn allows(&mut self, range: Range<usize>, wanted: Access) -> bool {
        let mut at = range.start;
        while at < range.end {
            if !self.last.as_ref().is_some_and(|(mapping, _)| mapping.contains(&at)) {
                match MAPS.get().at(at) {
                    Ok(found) => self.last = found,
                    Err(Unsupported) => return can_touch_ends(range, wanted),
                }
            }
            match &self.last {
                Some((mapping, access)) if *access >= wanted => at = mapping.end,
                _ => return false,
            }
        }
        true
    }
}

static MAPS: PerProcess<Maps> = PerProcess::new();

struct Maps(Option<File>);

struct Unsupported;

impl Default for Maps {
    fn default() -> Self {
        Self(File::open("/proc/self/maps").ok())
    }
}

/// The front of Linux's `struct procmap_query`, which may be cut short.
#[repr(C)]
#[derive(Default)]
struct MapQuery {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
    permissions: u64,
}

const PROCMAP_QUERY: u32 = 0xc068_6611;
const READABLE: u64 = 1;
const WRITABLE: u64 = 2;

impl Maps {
    /// None if nothing readable is mapped there.
    fn at(&self, address: usize) -> Result<Option<(Range<usize>, Access)>, Unsupported> {
        let maps = self.0.as_ref().ok_or(Unsupported)?;
        let (size, address) = (size_of::<MapQuery>() as u64, address as u64);
        let mut query = MapQuery { size, flags: READABLE, address, ..MapQuery::default() };
        // SAFETY: the kernel reads and writes no more of the query than its `size`.
        if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) } != 0 {
            return if last_error_is(libc::ENOENT) { Ok(None) } else { Err(Unsupported) };
        }
        let access = if query.permissions & WRITABLE == 0 { Access::Read } else { Access::Write };
        Ok(Some((query.start as usize..query.end as usize, access)))
    }
}

/// Has the kernel touch each end, since it reports a fault where the process would die of it.
/// Futex calls can do so without changing a byte, even while other threads write there.
fn can_touch_ends(range: Range<usize>, wanted: Access) -> bool {
    let unused = 0u32;
    let unused = (&raw const unused).expose_provenance();
    [range.start, range.end - 1].into_iter().all(|address| {
        let word = address & !3;
        let (first, call, second, argument) = match wanted {
            Access::Read => (word, libc::FUTEX_CMP_REQUEUE, unused, 0),
            Access::Write => (unused, libc::FUTEX_WAKE_OP, word, libc::FUTEX_OP_OR << 28),
        };
        let call = call | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the kernel checks the address. It compares the word, or atomically ORs it with 0.
        let status = unsafe {
            libc::syscall(libc::SYS_futex, first, call, 0usize, 0usize, second, argument)
        };
        status >= 0 || !last_error_is(libc::EFAULT)
    })
}

fn last_error_is(code: i32) -> bool {
    io::Error::last_os_error().raw_os_error() == Some(code)
}

#[cfg(test)]
mod tests {
    use rustix::mm::{MprotectFlags, mprotect};

    use super::*;
    use crate::mapping::Mapping;

    #[test]
    fn both_ways_of_asking_find_what_is_read_only_or_out_of_reach() {
        let page = rustix::param::page_size();
        let mapping = Mapping::private(3 * page).unwrap();
        let start = mapping.pointer(0).expose_provenance();
        // SAFETY: the pages are this test's own.
        unsafe {
            mapping.pointer(0).write(7);
            mprotect(mapping.pointer(page).cast(), page, MprotectFlags::READ).unwrap();
            mprotect(mapping.pointer(2 * page).cast(), page, MprotectFlags::empty()).unwrap();
        }
        let mut check = AccessCheck::default();
        for (range, may_read, may_write) in [
            (start..start + page, true, true),
            (start..start + page + 1, true, false),
            (start + page..start + 2 * page, true, false),
            (start..start + 2 * page + 1, false, false),
            (start + 2 * page..start + 3 * page, false, false),
            (8..16, false, false),
        ] {
            for (wanted, expected) in [(Access::Read, may_read), (Access::Write, may_write)] {
                let answers =
                    [check.allows(range.clone(), wanted), can_touch_ends(range.clone(), wanted)];
                assert_eq!(answers, [expected; 2], "{wanted:?} of {range:x?}");
            }
        }
        // SAFETY: the first page is still readable.
        assert_eq!(unsafe { mapping.pointer(0).read() }, 7);
    }
}
