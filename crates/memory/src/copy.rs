//! Copies between lists of buffers.

use std::ops::{Deref, DerefMut};

/// Whether a copy's destination should stay in the processor's caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    Keep,
    /// Stores skip the caches, which saves reading each line before it is overwritten.
    Bypass,
}

impl Caching {
    /// For a copy that is part of a transfer of `bytes`. The C library makes this choice for each
    /// call, so it never sees that many rows add up to more than the caches hold.
    pub fn for_transfer(bytes: usize) -> Self {
        if bytes >= 16 << 20 { Self::Bypass } else { Self::Keep }
    }
}

/// Copies `sources`, back to back, into `targets`, back to back.
///
/// # Panics
/// If their total lengths differ.
pub fn copy<S, T>(sources: &[S], targets: &mut [T], caching: Caching)
where
    S: Deref<Target = [u8]>,
    T: DerefMut<Target = [u8]>,
{
    let mut sources = sources.iter().map(|source| &**source).filter(|source| !source.is_empty());
    let mut source: &[u8] = &[];
    for target in targets {
        let mut target: &mut [u8] = target;
        while !target.is_empty() {
            if source.is_empty() {
                source = sources.next().expect("the sources are shorter than the targets");
            }
            let bytes = source.len().min(target.len());
            let (from, to);
            (from, source) = source.split_at(bytes);
            (to, target) = target.split_at_mut(bytes);
            match caching {
                Caching::Bypass if bytes >= 1024 => stream(from, to),
                _ => to.copy_from_slice(from),
            }
        }
    }
    assert!(source.is_empty() && sources.next().is_none(), "the targets are too short");
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
fn stream(from: &[u8], to: &mut [u8]) {
    if !is_x86_feature_detected!("avx2") {
        return to.copy_from_slice(from);
    }
    let head = to.as_ptr().align_offset(64).min(to.len());
    let tail = head + (to.len() - head) / 64 * 64;
    to[..head].copy_from_slice(&from[..head]);
    to[tail..].copy_from_slice(&from[tail..]);
    // SAFETY: AVX2 is present, and both slices are the same whole number of aligned lines.
    unsafe { stream_lines(&from[head..tail], &mut to[head..tail]) }
}

/// # Safety
/// `to` must start on a cache line, and both must be the same whole number of lines long.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn stream_lines(from: &[u8], to: &mut [u8]) {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};

    const PAGE: usize = 4096;
    let (bytes, from, to) = (to.len(), from.as_ptr(), to.as_mut_ptr());
    let line = |at: usize| {
        for half in [at, at + 32] {
            // SAFETY: every caller below passes the start of a line that is inside both slices.
            unsafe {
                _mm256_stream_si256(to.add(half).cast(), _mm256_loadu_si256(from.add(half).cast()));
            }
        }
    };
    // The hardware prefetches within a page, so four pages at once keep more reads in flight.
    let interleaved = bytes / (4 * PAGE) * (4 * PAGE);
    for block in (0..interleaved).step_by(4 * PAGE) {
        for at in (block..block + PAGE).step_by(64) {
            (0..4).for_each(|page| line(at + page * PAGE));
        }
    }
    (interleaved..bytes).step_by(64).for_each(line);
    // Streaming stores are not ordered with the later store that publishes them.
    _mm_sfence();
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn any_cut_of_either_side_copies_the_same_bytes(
            bytes in 0..150_000usize,
            source_cut in 1..70_000usize,
            target_cuts in vec(0..70_000usize, 0..4),
            bypass: bool,
        ) {
            let data: Vec<u8> = (0..bytes).map(|at| (at % 251) as u8).collect();
            let mut copied = vec![0xff; bytes];
            let mut rest = &mut copied[..];
            let mut targets = Vec::new();
            for cut in target_cuts {
                targets.push(rest.split_off_mut(..cut.min(rest.len())).unwrap());
            }
            targets.push(rest);
            let sources: Vec<_> = data.chunks(source_cut).collect();
            copy(&sources, &mut targets, if bypass { Caching::Bypass } else { Caching::Keep });
            prop_assert!(copied == data);
        }
    }
}
