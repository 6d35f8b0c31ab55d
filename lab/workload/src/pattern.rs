//! Payload bytes that depend on a seed and on their position, so that a reader can check them
//! without a copy of what was written. Shifted, swapped, zeroed and foreign bytes all show.

const WORD: usize = size_of::<u64>();
/// Words are compared a block at a time, since a loop without an early exit is vectorised.
const BLOCK: usize = 4096;
/// Odd, so that no two words of a payload are equal.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// The first byte that differs from the pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the byte at offset {offset} is {found:#04x}, but {expected:#04x} was written")]
pub struct Mismatch {
    pub offset: usize,
    pub expected: u8,
    pub found: u8,
}

/// Writes the pattern of `seed`. A shorter payload is a prefix of a longer one.
pub fn fill(bytes: &mut [u8], seed: u64) {
    let mut words = Words::new(seed);
    let (whole, rest) = bytes.as_chunks_mut::<WORD>();
    for word in whole {
        *word = words.next().to_le_bytes();
    }
    rest.copy_from_slice(&words.next().to_le_bytes()[..rest.len()]);
}

/// Compares every byte with what [`fill`] writes for `seed`.
pub fn check(bytes: &[u8], seed: u64) -> Result<(), Mismatch> {
    check_from(bytes, seed, 0)
}

/// The same for the part of a pattern that begins at `start`, which is a multiple of 8.
pub fn check_from(bytes: &[u8], seed: u64, start: usize) -> Result<(), Mismatch> {
    assert!(start.is_multiple_of(WORD), "a pattern is made of whole words");
    let skipped = STEP.wrapping_mul((start / WORD) as u64);
    let mut words = Words(Words::new(seed).0.wrapping_add(skipped));
    for (index, block) in bytes.chunks(BLOCK).enumerate() {
        let at_block = words;
        let (whole, rest) = block.as_chunks::<WORD>();
        let differing =
            whole.iter().fold(0, |bits, word| bits | (u64::from_le_bytes(*word) ^ words.next()));
        if differing != 0 || !rest.is_empty() {
            check_bytewise(block, at_block, index * BLOCK)?;
        }
    }
    Ok(())
}

fn check_bytewise(block: &[u8], mut words: Words, start: usize) -> Result<(), Mismatch> {
    let pattern = std::iter::repeat_with(|| words.next().to_le_bytes()).flatten();
    match (start..).zip(pattern.zip(block)).find(|(_, (expected, found))| expected != *found) {
        Some((offset, (expected, &found))) => Err(Mismatch { offset, expected, found }),
        None => Ok(()),
    }
}

#[derive(Clone, Copy)]
struct Words(u64);

impl Words {
    /// SplitMix64's finaliser: neighbouring seeds must not give shifted copies of one sequence.
    fn new(seed: u64) -> Self {
        let mixed = seed.wrapping_add(STEP);
        let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(mixed ^ (mixed >> 31))
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(STEP);
        // Without the shift, the low byte of a word would repeat every 256 words.
        self.0 ^ (self.0 >> 32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(length: usize, seed: u64) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fill(&mut bytes, seed);
        bytes
    }

    #[test]
    fn a_flipped_bit_is_found_at_its_offset_whatever_the_length() {
        for length in [0, 1, 7, 8, 9, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK + 13] {
            let mut bytes = filled(length, 3);
            assert_eq!(check(&bytes, 3), Ok(()));
            for offset in 0..length {
                bytes[offset] ^= 0x10;
                assert_eq!(check(&bytes, 3).unwrap_err().offset, offset);
                bytes[offset] ^= 0x10;
            }
        }
    }

    #[test]
    fn zeroed_shifted_swapped_and_foreign_bytes_fail() {
        let mut bytes = filled(4 * BLOCK, 0);
        assert!(check(&[0; 64], 0).is_err());
        assert!(check(&bytes, 1).is_err());
        assert!(check(&bytes[WORD..], 0).is_err());
        assert!(check(&bytes[WORD..], 1).is_err());
        assert_eq!(check_from(&bytes[BLOCK + WORD..], 0, BLOCK + WORD), Ok(()));
        assert!(check_from(&bytes[BLOCK..], 0, BLOCK + WORD).is_err());
        bytes[BLOCK..3 * BLOCK].rotate_left(BLOCK);
        assert_eq!(check(&bytes, 0).unwrap_err().offset / WORD, BLOCK / WORD);
    }
}
