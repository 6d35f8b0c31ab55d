//! Which ranges of an arena, or of a file, are free.
//!
//! The range allocators on crates.io search linearly, stop at 4 GiB, or take back only whole
//! allocations. This one is an index by size over a `RangeSet`.

use std::{collections::BTreeSet, ops::Range};

use rangemap::RangeSet;

pub struct Allocator {
    free: RangeSet<u64>,
    /// The length and start of each range in `free`.
    by_size: BTreeSet<(u64, u64)>,
    free_bytes: u64,
}

impl Allocator {
    pub fn new(bytes: u64) -> Self {
        let mut allocator = Self { free: RangeSet::new(), by_size: BTreeSet::new(), free_bytes: 0 };
        allocator.free(0..bytes);
        allocator
    }

    pub fn free_bytes(&self) -> u64 {
        self.free_bytes
    }

    /// The tightest range that fits, or else the fewest that add up. So this fails only when
    /// fewer bytes are free, however they are scattered.
    pub fn allocate(&mut self, mut bytes: u64) -> Option<Vec<Range<u64>>> {
        self.free_bytes = self.free_bytes.checked_sub(bytes)?;
        let mut ranges = Vec::with_capacity(1);
        while bytes > 0 {
            let tightest = self.by_size.range((bytes, 0)..).next();
            let &(size, start) = tightest.or(self.by_size.last()).expect("enough is free");
            let taken = size.min(bytes);
            self.by_size.remove(&(size, start));
            if taken < size {
                self.by_size.insert((size - taken, start + taken));
            }
            self.free.remove(start..start + taken);
            ranges.push(start..start + taken);
            bytes -= taken;
        }
        Some(ranges)
    }

    /// Takes back any part of what was allocated.
    pub fn free(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        assert!(!self.free.overlaps(&range), "{range:?} was freed twice");
        let mut merged = range.clone();
        for edge in [range.start.checked_sub(1), Some(range.end)].into_iter().flatten() {
            if let Some(neighbour) = self.free.get(&edge) {
                self.by_size.remove(&(neighbour.end - neighbour.start, neighbour.start));
                merged = merged.start.min(neighbour.start)..merged.end.max(neighbour.end);
            }
        }
        self.by_size.insert((merged.end - merged.start, merged.start));
        self.free_bytes += range.end - range.start;
        self.free.insert(range);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn no_byte_is_given_twice_and_all_come_back_whole(
            steps in vec((any::<bool>(), 1..200u64, any::<Index>()), 1..200),
        ) {
            let mut allocator = Allocator::new(1000);
            let mut used = [false; 1000];
            let mut held: Vec<Range<u64>> = Vec::new();
            for (allocate, bytes, pick) in steps {
                let free = used.iter().filter(|used| !**used).count() as u64;
                prop_assert_eq!(allocator.free_bytes(), free);
                if allocate {
                    let ranges = allocator.allocate(bytes);
                    prop_assert_eq!(ranges.is_some(), bytes <= free);
                    for range in ranges.into_iter().flatten() {
                        for at in range.clone() {
                            prop_assert!(!std::mem::replace(&mut used[at as usize], true));
                        }
                        held.push(range);
                    }
                } else if !held.is_empty() {
                    let range = pick.get_mut(&mut held);
                    let front = range.start..range.end.min(range.start + bytes);
                    range.start = front.end;
                    used[front.start as usize..front.end as usize].fill(false);
                    allocator.free(front);
                }
            }
            held.into_iter().for_each(|range| allocator.free(range));
            prop_assert_eq!(allocator.allocate(1000).unwrap().len(), 1);
        }
    }
}
