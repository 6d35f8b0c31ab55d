//! Values that differ from call to call, and checks on them, which take no time from the calls.
//!
//! Filling or checking a large value takes as long as moving it. So each version of the value is a
//! window into one buffer that is filled once, and a timed get is checked in samples.

use tensorferry_actors::client::RegisteredBuffer;
use tensorferry_memory::Pool;
use tensorferry_protocol::{ErrorKind, Result};
use tensorferry_workload::pattern;

const PAGE: usize = 4096;
/// Each starts a page after the last, so that all are aligned alike.
const VERSIONS: u64 = 256;
/// Of a value that is larger than this many pages, a timed get has so many checked.
const SAMPLED_PAGES: usize = 16;

/// What every writer puts from.
pub struct Source {
    buffer: RegisteredBuffer,
    size: usize,
}

/// What one reader gets into.
pub struct Destination {
    buffer: RegisteredBuffer,
    size: usize,
    seed: u64,
    gets: usize,
}

impl Source {
    pub fn new(size_bytes: u64, seed: u64) -> Result<Self> {
        let size = size_bytes as usize;
        let mut buffer = allocate(size + VERSIONS as usize * PAGE)?;
        pattern::fill(&mut buffer, seed);
        Ok(Self { buffer, size })
    }

    pub fn version(&self, version: u64) -> &[u8] {
        &self.buffer[start(version)..][..self.size]
    }
}

impl Destination {
    pub fn new(size_bytes: u64, seed: u64) -> Result<Self> {
        let size = size_bytes as usize;
        Ok(Self { buffer: allocate(size + PAGE)?, size, seed, gets: 0 })
    }

    /// Where the next get goes. It lies a page away from the last, and its ends are wiped, so no
    /// byte is right unless that get brings it.
    pub fn next(&mut self) -> &mut [u8] {
        self.gets += 1;
        let (size, end) = (self.size, self.size.min(PAGE));
        let place = &mut self.buffer[self.gets % 2 * PAGE..][..size];
        place[..end].fill(0);
        place[size - end..].fill(0);
        place
    }

    /// Checks every byte of the last get.
    pub fn check(&self, version: u64) -> Result<(), String> {
        pattern::check_from(self.last(), self.seed, start(version)).map_err(|it| it.to_string())
    }

    /// Checks pages from all over the last get, and others the next time.
    pub fn check_sample(&self, version: u64) -> Result<(), String> {
        let step = self.size.div_ceil(PAGE * SAMPLED_PAGES);
        let mut pages = self.last().chunks(PAGE).enumerate().skip(self.gets % step).step_by(step);
        let is_right = |(number, page)| {
            pattern::check_from(page, self.seed, start(version) + number * PAGE).is_ok()
        };
        // The whole check says where the first wrong byte is.
        if pages.all(is_right) { Ok(()) } else { self.check(version) }
    }

    fn last(&self) -> &[u8] {
        &self.buffer[self.gets % 2 * PAGE..][..self.size]
    }
}

fn start(version: u64) -> usize {
    (version % VERSIONS) as usize * PAGE
}

fn allocate(bytes: usize) -> Result<RegisteredBuffer> {
    let buffer = Pool::default().take(bytes);
    let failed = |error| ErrorKind::Io.error(format!("cannot allocate {bytes} bytes: {error}"));
    buffer.map(RegisteredBuffer::new).map_err(failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_get_that_brings_another_version_or_leaves_a_part_out_fails_the_check() {
        for size in [1, 100, PAGE, 3 * PAGE + 5, 64 * PAGE] {
            let source = Source::new(size as u64, 7).unwrap();
            let mut destination = Destination::new(size as u64, 7).unwrap();
            for _ in 0..3 {
                destination.next().copy_from_slice(source.version(300));
                assert_eq!(
                    [destination.check(300), destination.check_sample(300)],
                    [Ok(()), Ok(())]
                );
                assert!(destination.check(301).is_err() && destination.check_sample(301).is_err());
            }
            destination.next()[..size / 2].copy_from_slice(&source.version(300)[..size / 2]);
            assert!(destination.check(300).is_err() && destination.check_sample(300).is_err());
        }
    }
}
