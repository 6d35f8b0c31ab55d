//! What `bench` asks of the nodes that host its writer and reader, for a batch.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use tensorferry_protocol::{DType, Result, limits, request, snapshot::LinkSnapshot};

use crate::bench::placed::Assignment;

/// A made-up batch, whose every field has the same shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrialBatch {
    pub rows: u64,
    pub cols: u64,
    pub fields: u64,
    pub dtype: DType,
    /// Rows vary from about half of `cols` to all of it.
    pub ragged: bool,
}

impl TrialBatch {
    pub fn check(&self) -> Result<()> {
        limits::ROWS_PER_CALL.check(self.rows as usize)?;
        limits::FIELDS_PER_ROW.check(self.fields as usize)?;
        limits::CELLS_PER_CALL.check((self.rows * self.fields) as usize)?;
        let cells = self.rows * self.fields * self.dtype.size_bytes() as u64;
        limits::PUT_BYTES.check(cells.saturating_mul(self.cols) as usize)
    }

    /// The number of elements in each row's cell.
    pub fn row_lengths(&self) -> impl Iterator<Item = u64> + use<> {
        let (cols, spread) = (self.cols, if self.ragged { self.cols / 2 } else { 0 });
        (0..self.rows).map(move |row| cols - row * 7919 % (spread + 1))
    }

    pub fn field_bytes(&self) -> u64 {
        self.row_lengths().sum::<u64>() * self.dtype.size_bytes() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.field_bytes() * self.fields
    }
}

impl fmt::Display for TrialBatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, cols, fields, dtype, ragged } = *self;
        let fields = if fields > 1 { format!("{fields} x ") } else { String::new() };
        write!(formatter, "{fields}{rows} x {cols} {dtype}{}", if ragged { " ragged" } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub assignment: Assignment,
    pub batch: TrialBatch,
    /// Decides the batch's bytes.
    pub seed: u64,
    /// Whether this is the first pass with this batch, for which memory must be found.
    pub first: bool,
}

/// Asks a writer to empty the partition, make the batch, and time its put.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PutTrial(pub Trial);
request!(PutTrial, "put_trial" => TrialOutcome);

/// Asks a reader to time a get of the batch, and then check every byte.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GetTrial(pub Trial);
request!(GetTrial, "get_trial" => TrialOutcome);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialOutcome {
    pub elapsed: Duration,
    /// Those that carried payload.
    pub links: Vec<LinkSnapshot>,
    /// How what was read differs from what was put.
    pub mismatch: Option<String>,
}
