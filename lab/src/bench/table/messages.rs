//! What `bench` asks of the nodes that host its writer and reader, for a row of the table.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tensorferry_protocol::{ErrorKind, Result, limits, request, snapshot::LinkSnapshot};
use tensorferry_workload::{Slices, limits::LOAD_SECONDS};

use crate::bench::placed::Assignment;

pub const MOST_CLIENTS: u32 = 1024;
pub const MOST_ROWS_PER_CLIENT: u32 = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableTrial {
    pub assignment: Assignment,
    pub size_bytes: u64,
    pub clients: u32,
    /// Of all clients together.
    pub rows: u32,
    /// How many of them each client goes round.
    pub rows_each: u32,
    pub seed: u64,
    pub duration: Duration,
}

impl TableTrial {
    pub fn check(&self) -> Result<()> {
        limits::PUT_BYTES.check(self.size_bytes as usize)?;
        LOAD_SECONDS.check(self.duration.as_secs() as usize)?;
        if self.clients > MOST_CLIENTS
            || self.rows_each > MOST_ROWS_PER_CLIENT
            || !(self.rows_each.max(1)..=self.clients * self.rows_each).contains(&self.rows)
        {
            return Err(
                ErrorKind::InvalidInput.error("the trial has too many or too few clients or rows")
            );
        }
        Ok(())
    }
}

/// Has each client overwrite its rows, again and again.
#[derive(Serialize, Deserialize)]
pub struct TimePuts(pub TableTrial);
request!(TimePuts, "time_puts" => TimedCalls);

/// Has each client read its rows, again and again.
#[derive(Serialize, Deserialize)]
pub struct TimeGets {
    pub trial: TableTrial,
    /// As the puts left them.
    pub versions: Vec<Vec<u64>>,
}
request!(TimeGets, "time_gets" => TimedCalls);

#[derive(Default, Serialize, Deserialize)]
pub struct TimedCalls {
    pub calls: Slices,
    /// From the common start to the end of the last call.
    pub elapsed: Duration,
    /// Those that carried payload.
    pub links: Vec<LinkSnapshot>,
    /// For each row, the versions of the value that its writers put last.
    pub versions: Vec<Vec<u64>>,
    /// How what was read differs from what was put.
    pub mismatch: Option<String>,
}
