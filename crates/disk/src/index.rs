//! The index file: a log of which extents lie where in the data file.
//!
//! It need not say which parts of an extent were freed. The controller knows that, and where two
//! extents claim a page, the earlier one must have given it up. So a damaged frame costs only the
//! extents that it names.

use std::collections::HashMap;

use minicbor::{Decode, Encode};
use rangemap::RangeSet;
use tensorferry_protocol::{ExtentId, Incarnation, cluster::Epoch};
use tensorferry_stored as stored;

use crate::pages::{Piece, Pieces};

/// A frame is this, its payload's length and CRC-32 in four little-endian bytes each, and records.
const MARK: [u8; 4] = *b"\xf7idx";
const HEADER_BYTES: usize = 12;
const FRAME_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Record {
    /// The extent's pages have been synced.
    #[n(0)]
    Written(#[n(0)] Placed),
    #[n(1)]
    Freed(#[n(0)] ExtentId),
    /// The catalog whose extents follow, and the number of its run.
    #[n(2)]
    Followed(#[n(0)] Incarnation, #[n(1)] u64),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Placed {
    #[n(0)]
    pub extent: ExtentId,
    #[n(1)]
    pub bytes: u64,
    #[cbor(n(2), with = "tensorferry_protocol::numbered::small_vec")]
    pub pieces: Pieces,
}

/// What an index says is on the disk.
#[derive(Default)]
pub struct Contents {
    pub followed: Option<Epoch>,
    /// In the order in which they were written. No two have a place in common.
    pub(crate) extents: Vec<Placed>,
    pub(crate) places: RangeSet<u64>,
    pub(crate) records: u64,
    /// Bytes of the index that were torn or damaged.
    pub skipped_bytes: u64,
}

pub fn encode(records: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let (mut frames, mut payload, mut records) =
        (Vec::new(), Vec::new(), records.into_iter().peekable());
    while let Some(record) = records.next() {
        stored::encode_into(&record, &mut payload);
        if payload.len() >= FRAME_BYTES || records.peek().is_none() {
            let header = [
                MARK,
                (payload.len() as u32).to_le_bytes(),
                crc32fast::hash(&payload).to_le_bytes(),
            ];
            frames.extend(header.as_flattened());
            frames.append(&mut payload);
        }
    }
    frames
}

/// The payload of the frame that `bytes` starts with, if that is sound.
fn frame(bytes: &[u8]) -> Option<&[u8]> {
    let ([mark, length, sum], _) = bytes.get(..HEADER_BYTES)?.as_chunks().0.split_first_chunk()?;
    let payload = bytes[HEADER_BYTES..].get(..u32::from_le_bytes(*length) as usize)?;
    (*mark == MARK && crc32fast::hash(payload).to_le_bytes() == *sum).then_some(payload)
}

impl Contents {
    pub fn read(mut index: &[u8]) -> Self {
        let (mut contents, mut written, mut latest) = (Self::default(), Vec::new(), HashMap::new());
        while !index.is_empty() {
            let Some(mut payload) = frame(index) else {
                (index, contents.skipped_bytes) = (&index[1..], contents.skipped_bytes + 1);
                continue;
            };
            index = &index[HEADER_BYTES + payload.len()..];
            while let Ok((record, rest)) = stored::decode_front(payload) {
                (payload, contents.records) = (rest, contents.records + 1);
                let replaced = match record {
                    Record::Written(placed) => {
                        let replaced = latest.insert(placed.extent, written.len());
                        written.push(Some(placed));
                        replaced
                    }
                    Record::Freed(extent) => latest.remove(&extent),
                    Record::Followed(catalog, number) => {
                        contents.followed = Some(Epoch { catalog, number });
                        None
                    }
                };
                replaced.into_iter().for_each(|at| written[at] = None);
            }
        }
        drop(latest);
        written.into_iter().rev().flatten().for_each(|placed| contents.claim(placed));
        contents.extents.reverse();
        contents
    }

    /// Takes an extent, less the places that later ones have.
    fn claim(&mut self, mut placed: Placed) {
        let mut own = Pieces::new();
        for piece in &placed.pieces {
            own.extend(self.places.gaps(&piece.places()).map(|free| Piece {
                first: piece.first + (free.start - piece.place),
                count: free.end - free.start,
                place: free.start,
            }));
        }
        self.places.extend(own.iter().map(Piece::places));
        placed.pieces = own;
        self.extents.extend((!placed.pieces.is_empty()).then_some(placed));
    }

    /// The shortest index that says the same.
    pub(crate) fn into_index(self) -> Vec<u8> {
        let followed = self.followed.map(|epoch| Record::Followed(epoch.catalog, epoch.number));
        encode(followed.into_iter().chain(self.extents.into_iter().map(Record::Written)))
    }
}
