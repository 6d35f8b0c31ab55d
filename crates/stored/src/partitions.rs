//! Every partition at one moment, as checkpoints and the journal store it.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};
use tensorferry_protocol::{
    CellType, RowId, Tag, back_pressure::PartitionLimit, layout::PutData, queue::Retention,
};

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct PartitionsSnapshot {
    #[n(0)]
    pub next_row: RowId,
    /// Of fields and tags.
    #[n(1)]
    pub names: Vec<String>,
    #[n(2)]
    pub cell_types: Vec<CellType>,
    #[n(3)]
    pub puts: Vec<PutData>,
    /// In order of name.
    #[n(4)]
    pub partitions: Vec<StoredPartition>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct StoredPartition {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub retention: Retention,
    #[n(2)]
    pub sealed: bool,
    #[n(3)]
    pub rows_ever: u64,
    /// In order of id.
    #[n(4)]
    pub rows: Vec<StoredRow>,
    #[n(5)]
    pub tasks: BTreeMap<String, StoredTask>,
    #[cbor(n(6), default, with = "minicbor::bytes")]
    pub metadata: Vec<u8>,
    #[cbor(n(7), default)]
    pub limit: PartitionLimit,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct StoredRow {
    #[n(0)]
    pub id: RowId,
    /// How many rows were made in the partition before it.
    #[n(1)]
    pub ordinal: u64,
    #[n(2)]
    pub key: Option<String>,
    /// By index into the names, in rising order, as are the cells.
    #[cbor(n(3), with = "crate::list")]
    pub tags: Vec<(u32, Tag)>,
    #[cbor(n(4), with = "crate::list")]
    pub cells: Vec<Cell>,
    /// A cache never drops it.
    #[cbor(n(5), default)]
    pub pinned: bool,
}

/// One cell, with indices into tables of names, cell types and puts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Cell {
    /// With `put_data`, it means nothing if the cell is empty.
    #[n(0)]
    pub offset: u64,
    #[n(1)]
    pub put_data: u32,
    #[n(2)]
    pub field: u32,
    /// The cell type, with its first dimension divided by `scale`: ragged cells then share one entry.
    #[n(3)]
    pub cell_type: u32,
    #[n(4)]
    pub scale: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct StoredTask {
    /// Rows that are not offered again.
    #[n(0)]
    pub taken: Vec<RowId>,
    /// Those of them that everyone has finished reading.
    #[n(1)]
    pub finished: Vec<RowId>,
    #[n(2)]
    pub version: u64,
    #[cbor(n(3), with = "minicbor::bytes")]
    pub state: Vec<u8>,
    #[n(4)]
    pub draws: u64,
    /// By rank and batch index.
    #[n(5)]
    pub batches: BTreeMap<(u32, u64), RankBatch>,
    /// By rank: the indices of batches whose rows are gone.
    #[n(6)]
    pub forgotten: BTreeMap<u32, Vec<u64>>,
    /// Unfinished rows in order of id, each with the number of failed leases that it has been in.
    #[cbor(n(7), default)]
    pub failures: Vec<(RowId, u32)>,
    /// Those of `taken` that failed too often.
    #[cbor(n(8), default)]
    pub set_aside: Vec<RowId>,
    /// Tags that its takes have asked for and found, and so are not misspelt.
    #[cbor(n(9), default)]
    pub tags_met: BTreeSet<String>,
    /// The rows that made no whole group when it last reached the end.
    #[cbor(n(10), default)]
    pub left_behind: u64,
    /// How many rows it has finished, cleared ones included.
    #[cbor(n(11), default)]
    pub finished_ever: u64,
}

/// The rows that one rank gets for one batch index.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct RankBatch {
    #[n(0)]
    pub rows: Vec<RowId>,
    /// False for random draws.
    #[n(1)]
    pub consumes: bool,
    /// Other ranks were dealt theirs at the same time, so it stands even if it is given back.
    #[n(2)]
    pub dealt: bool,
    /// The number of leases on it.
    #[n(3)]
    pub holders: u32,
    /// The peers that have finished with it.
    #[n(4)]
    pub readers: BTreeSet<u32>,
}

/// In a checkpoint, the next bytes of the stream are the next bytes of this file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Segment {
    #[n(0)]
    pub file: u32,
    #[n(1)]
    pub bytes: u64,
}

impl RankBatch {
    /// Ends one lease, of a peer that has read the rows or of one that gives them back. Returns
    /// whether that settles them: read by all `peers`, or free to be offered again.
    pub fn end_lease(&mut self, reader: Option<u32>, peers: u32) -> bool {
        self.holders -= 1;
        self.readers.extend(reader);
        self.holders == 0
            && match reader {
                Some(_) => self.readers.len() >= peers as usize,
                // Once a peer has these rows, whoever takes this one's place must get them too.
                None => !self.dealt && self.readers.is_empty(),
            }
    }
}

impl PartitionsSnapshot {
    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.partitions.iter().flat_map(|partition| &partition.rows).flat_map(|row| &row.cells)
    }

    /// It saturates, and is 0 for a cell whose cell type is not in the table.
    pub fn cell_bytes(&self, cell: &Cell) -> u64 {
        self.cell_types
            .get(cell.cell_type as usize)
            .map_or(0, CellType::bytes)
            .saturating_mul(cell.scale.into())
    }
}
