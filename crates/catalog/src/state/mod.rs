//! What must outlive a controller. Only [`State::apply`] changes it.

mod apply;
pub mod budget;
mod commit;
pub mod garbage;
mod groups;
mod interner;
mod inventory;
mod key_index;
pub mod leases;
mod loader;
pub mod partition;
pub mod partitions;
mod priorities;
pub mod puts;
pub mod ready;
pub mod ready_sets;
pub mod recency;
mod release;
pub mod row;
pub mod row_table;
mod slots;
pub mod snapshot;
pub mod snapshot_writer;
pub mod tables;
mod tag_index;
mod take;
mod takers;
pub mod task;
pub mod units;
mod weights;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use foldhash::HashMap;
use tensorferry_protocol::{RowId, SessionId};
use tensorferry_stored::Session;

use self::{
    garbage::Garbage, leases::Leases, loader::StagedLoad, partitions::Partitions, puts::Puts,
    row_table::RowCursor, tables::Tables, units::Units,
};

#[derive(Default)]
pub struct State {
    pub next_row: RowId,
    pub partitions: Partitions,
    pub tables: Tables,
    pub units: Units,
    pub sessions: HashMap<SessionId, Session>,
    pub leases: Leases,
    /// By the session and sequence of their changes, until those are settled.
    pub loads: BTreeMap<(SessionId, u64), StagedLoad>,
    /// Rows of partitions that are gone, whose cells `tables` still counts.
    pub cleared_rows: VecDeque<RowCursor>,
    /// The puts from before a load, and the slots of those whose frees are still to be ordered.
    replaced_puts: VecDeque<(Range<u32>, Puts)>,
    pub garbage: Garbage,
    /// How many rows the records of the event under way have changed.
    pub rows_changed: usize,
    /// Tasks that have finished rows, and how many, until the catalog has counted them.
    pub newly_finished: Vec<(String, u64)>,
    /// The latest version that any task was given.
    version: u64,
}
