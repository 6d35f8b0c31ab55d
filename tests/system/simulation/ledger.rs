//! What the clients have been told, and so what the store must hold.

use std::collections::BTreeMap;

/// Not a whole number of granules, so that rows share them.
pub const ROW_BYTES: u64 = 88;

/// Names a row's bytes.
pub type Stamp = u64;
pub type Contents = BTreeMap<String, Stamp>;

pub fn bytes_of(stamp: Stamp) -> Vec<u8> {
    stamp.to_le_bytes().repeat(ROW_BYTES as usize / 8)
}

pub fn stamp_of(bytes: &[u8]) -> Stamp {
    let stamp = u64::from_le_bytes(*bytes.first_chunk().expect("a row is short"));
    assert!(stamp != 0 && bytes == bytes_of(stamp), "a row is garbled");
    stamp
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    MaybePut,
    Put,
    MaybeAcknowledged,
    Acknowledged,
}

#[derive(Default)]
pub struct Ledger {
    /// For each partition that one client owns: what it may hold. Two, while a change's outcome is
    /// not known.
    pub partitions: BTreeMap<String, Vec<Contents>>,
    /// The rows of the queue that all clients share.
    pub queue: BTreeMap<Stamp, Fate>,
    pub is_ending: bool,
}

impl Ledger {
    pub fn backlog(&self) -> usize {
        self.queue.values().filter(|&&fate| fate == Fate::Put).count()
    }

    /// Compares a whole partition with what it may hold.
    pub fn settle(&mut self, partition: &str, found: Contents) {
        let allowed = self.partitions.get_mut(partition).unwrap();
        assert!(allowed.contains(&found), "{partition} should hold {allowed:?}, not {found:?}");
        *allowed = vec![found];
    }
}
