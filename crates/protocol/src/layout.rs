//! Where cells lie.
//!
//! A put lays its cells out in one range of bytes, its *parcel*, and cuts that into extents for
//! the units. A cell's location is a range of a parcel, so a cell may span several units.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Form, ParcelId, UnitId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    pub id: ParcelId,
    /// Back to back from offset 0. An extent's position here is the `index` of its id.
    pub extents: SmallVec<[Extent; 1]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub bytes: u64,
    /// The units that hold a copy.
    pub copies: SmallVec<[UnitId; 4]>,
}

/// Cells of one form, in consecutive rows of a batch, that lie back to back in a parcel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub rows: u32,
    pub form: Form,
    /// An index into the message's parcels. With `offset`, it means nothing for empty cells.
    pub parcel: u32,
    pub offset: u64,
}

impl Run {
    pub fn bytes(&self) -> u64 {
        self.form.bytes().saturating_mul(self.rows.into())
    }
}

/// One field's cells for every row of a batch, in row order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnLayout {
    pub field: String,
    pub runs: Vec<Run>,
}

impl ColumnLayout {
    /// Appends cells, extending the last run where they continue it.
    pub fn push(&mut self, rows: u32, form: &Form, parcel: u32, offset: u64) {
        if let Some(last) = self.runs.last_mut()
            && last.form == *form
            && (last.bytes() == 0 || (last.parcel, last.offset + last.bytes()) == (parcel, offset))
        {
            last.rows += rows;
        } else {
            self.runs.push(Run { rows, form: form.clone(), parcel, offset });
        }
    }
}
