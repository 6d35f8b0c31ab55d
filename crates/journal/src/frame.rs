//! A frame: some records that count together or not at all, behind a header that proves them.

pub const HEADER_BYTES: usize = 24;

pub struct Frame<'a> {
    pub payload: &'a [u8],
    /// The stream was on the disk up to this offset when the frame was written.
    pub synced: u64,
}

/// It covers the frame's offset, so a frame that lies inside a user's tag is not taken for one.
fn header_checksum(fields: &[u8], offset: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_le_bytes());
    hasher.update(fields);
    hasher.finalize()
}

/// Fills in the header of a frame whose payload is in place behind it.
pub fn seal(frame: &mut [u8], offset: u64, synced: u64) {
    let (header, payload) = frame.split_at_mut(HEADER_BYTES);
    header[..8].copy_from_slice(&(payload.len() as u64).to_le_bytes());
    header[8..16].copy_from_slice(&synced.to_le_bytes());
    header[16..20].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    let checksum = header_checksum(&header[..20], offset);
    header[20..].copy_from_slice(&checksum.to_le_bytes());
}

/// The frame at the front of `bytes`, which lie at `offset`, if it is whole and sound.
pub fn open(bytes: &[u8], offset: u64) -> Option<Frame<'_>> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (synced, rest) = rest.split_first_chunk()?;
    let (payload_checksum, rest) = rest.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let payload = rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    let synced = u64::from_le_bytes(*synced);
    let is_sound = synced <= offset
        && u32::from_le_bytes(*checksum) == header_checksum(&bytes[..20], offset)
        && u32::from_le_bytes(*payload_checksum) == crc32fast::hash(payload);
    is_sound.then_some(Frame { payload, synced })
}
