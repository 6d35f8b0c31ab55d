//! Every partition at one moment, as checkpoints and the journal store it.
//!
//! These are stored formats: a change here needs a new version of both.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Form, RowId, Tag, layout::Parcel, queue::Retention};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub next_row: RowId,
    /// Of fields and tags.
    pub names: Vec<String>,
    pub forms: Vec<Form>,
    pub parcels: Vec<Parcel>,
    /// In order of name.
    pub partitions: Vec<PartitionContents>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionContents {
    pub name: String,
    pub retention: Retention,
    pub sealed: bool,
    pub rows_ever: u64,
    /// In order of id.
    pub rows: Vec<RowContents>,
    pub tasks: BTreeMap<String, TaskContents>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowContents {
    pub id: RowId,
    /// How many rows were made in the partition before it.
    pub ordinal: u64,
    pub key: Option<String>,
    /// By index into the names, in rising order, as are the cells.
    pub tags: Vec<(u32, Tag)>,
    pub cells: Vec<Cell>,
}

/// One cell, with indices into tables of names, forms and parcels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cell {
    /// With `parcel`, it means nothing if the cell is empty.
    pub offset: u64,
    pub parcel: u32,
    pub field: u32,
    /// The form, with its first dimension divided by `scale`: ragged cells then share one entry.
    pub form: u32,
    pub scale: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskContents {
    /// Rows that are not offered again.
    pub taken: Vec<RowId>,
    /// Those of them that everyone has finished reading.
    pub finished: Vec<RowId>,
    pub version: u64,
    pub state: Vec<u8>,
    pub draws: u64,
    /// By rank and batch index.
    pub batches: BTreeMap<(u32, u64), RankBatch>,
    /// By rank: the indices of batches whose rows are gone.
    pub forgotten: BTreeMap<u32, Vec<u64>>,
}

/// The rows that one rank gets for one batch index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankBatch {
    pub rows: Vec<RowId>,
    /// False for random draws.
    pub consumes: bool,
    /// Other ranks were dealt theirs at the same time, so it stands even if it is given back.
    pub dealt: bool,
    /// The number of leases on it.
    pub holders: u32,
    /// The peers that have finished with it.
    pub readers: BTreeSet<u32>,
}

impl RankBatch {
    /// Ends one lease, of a peer that has read the rows or of one that gives them back. Returns
    /// whether that settles them: read by all `peers`, or free to be offered again.
    pub fn let_go(&mut self, reader: Option<u32>, peers: u32) -> bool {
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

impl Contents {
    pub fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.partitions.iter().flat_map(|partition| &partition.rows).flat_map(|row| &row.cells)
    }

    /// It saturates, and is 0 for a cell whose form is not in the table.
    pub fn cell_bytes(&self, cell: &Cell) -> u64 {
        self.forms.get(cell.form as usize).map_or(0, Form::bytes).saturating_mul(cell.scale.into())
    }
}
