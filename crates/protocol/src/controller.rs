//! Requests about rows, which the controller answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    RowId, Tags, UnitId, change,
    cluster::ClusterView,
    layout::{ColumnLayout, PutData},
    lease::Fence,
    listing::TagFilter,
    request,
    sampler::Grouping,
    session::ChangeId,
};

/// The name of the controller in its node's directory, whatever the deployment calls it.
pub const CONTROLLER: &str = "@controller";

/// Existing rows, in the order wanted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    Keys(Vec<String>),
    Ids(Vec<RowId>),
}

/// The rows that a put writes. No key or id may appear twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    /// This many new rows without keys.
    New(u32),
    /// Keys that are absent become new rows. Ids must exist or be reserved.
    Rows(Selection),
}

impl Selection {
    pub fn count(&self) -> usize {
        match self {
            Self::Keys(keys) => keys.len(),
            Self::Ids(ids) => ids.len(),
        }
    }
}

impl Commit {
    /// Of its cells.
    pub fn bytes(&self) -> u64 {
        let runs = self.columns.iter().flat_map(|column| &column.runs);
        runs.map(|run| run.bytes()).fold(0, u64::saturating_add)
    }
}

impl Destination {
    pub fn count(&self) -> usize {
        match self {
            Self::New(count) => *count as usize,
            Self::Rows(rows) => rows.count(),
        }
    }
}

/// Makes a put's rows, fields and tags visible together.
///
/// It is `Stale` if a copy is on a unit that the controller has given up, and the writer starts
/// again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub partition: String,
    pub rows: Destination,
    /// Leaves alone each row that already has a field or a tag.
    pub if_absent: bool,
    /// Leaves out each row that does not exist.
    pub if_present: bool,
    pub fence: Option<Fence>,
    /// The sequence under which it waited at the partition's limit.
    pub turn: Option<u64>,
    /// Pins each row that it writes. Without it, a row keeps any pin that it has.
    pub pin: bool,
    /// In a cache, each row that it writes counts as in use for this long. Without it, a row keeps
    /// any soft pin that it has.
    pub soft_pin: Option<Duration>,
    /// Empty, or one for each row.
    pub tags: Vec<Tags>,
    /// None if every cell is empty. Its id is the change id's session and sequence. It may have
    /// padding between runs, which is freed with the last cell of its extent.
    pub put_data: Option<PutData>,
    pub columns: Vec<ColumnLayout>,
    /// Asks for [`Committed::stored`].
    pub describe: bool,
}
change!(Commit, "commit" => Committed);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committed<L = Located> {
    /// Of every row but those that `if_present` left out.
    pub ids: Vec<RowId>,
    /// Positions in the batch that `if_absent` left alone, or `if_present` left out.
    pub skipped: Vec<u32>,
    /// The rows as they now are, with their tags and the fields common to them. Keys that the
    /// commit itself gave are left out.
    pub stored: Option<L>,
}

/// Which fields of the rows are wanted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FieldChoice {
    /// All that every row has.
    Common,
    /// These, in this order. It is an error if a row lacks one.
    Exactly(Vec<String>),
    /// Those of these that every row has.
    Among(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Locate {
    pub partition: String,
    /// A row may appear more than once.
    pub rows: Selection,
    pub fields: FieldChoice,
    /// Leaves out rows that are missing, lost, or lack an `Exactly` field, instead of failing.
    pub skip_missing: bool,
    /// Asks for keys and tags.
    pub with_tags: bool,
}
request!(Locate, "locate" => Located);

/// The controller writes this straight from its rows, field by field, and never holds it whole. So
/// the replies that carry it are generic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Located {
    pub ids: Vec<RowId>,
    /// Empty unless asked for; likewise `tags`.
    pub keys: Vec<Option<String>>,
    pub tags: Vec<Tags>,
    /// Positions in the request that `skip_missing` left out.
    pub skipped: Vec<u32>,
    pub columns: Vec<ColumnLayout>,
    pub puts: Vec<PutData>,
    /// Of the view that has every unit named here.
    pub view_version: u64,
}

/// Makes rows with consecutive ids and no data, and replies with the first id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReserveRows {
    pub partition: String,
    pub count: u32,
    /// As in a [`Commit`].
    pub turn: Option<u64>,
}
change!(ReserveRows, "reserve_rows" => RowId);

/// Removes rows, or only some of their fields. What is already absent is no error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clear {
    pub partition: String,
    pub rows: Selection,
    pub fields: Option<Vec<String>>,
}
change!(Clear, "clear" => Cleared);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cleared {
    /// Positions in the request that named no row.
    pub absent: Vec<u32>,
}

/// Removes the rows that meet every condition, all at one moment, and replies with their number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClearWhere {
    pub partition: String,
    pub filter: Vec<TagFilter>,
    /// A group goes whole if any of its rows meets them, and stays whole if any is spared.
    pub groups: Option<Grouping>,
    /// Otherwise rows that a task is working on are spared.
    pub leased: bool,
    /// Only rows that have lost a cell meet the conditions, of which there need then be none.
    pub lost: bool,
}
change!(ClearWhere, "clear_where" => u64);

/// Pins or unpins rows. It replies with the positions that named no row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetPinned {
    pub partition: String,
    pub rows: Selection,
    pub pinned: bool,
}
change!(SetPinned, "set_pinned" => Vec<u32>);

/// Removes a partition with all that it holds, and replies with the number of rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClearPartition {
    pub partition: String,
}
change!(ClearPartition, "clear_partition" => u64);

/// Waits, oldest first, until the units that are up have room for a put that they refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwaitRoom {
    /// The put's first attempt, which keeps its place in line. It stays open until the put ends.
    pub put: ChangeId,
    /// Of one copy.
    pub bytes: u64,
    /// How many copies it wants room for. It settles for fewer where eviction cannot make that room.
    pub replicas: u32,
    /// The fewest that will do. Both count as at least the cluster's `replicas`.
    pub min_replicas: u32,
    /// Units that the writer cannot reach, so their room is of no use to it.
    pub unreachable: Vec<UnitId>,
    /// Without `put_data`. No cached row is evicted for a commit that would be refused.
    pub commit: Commit,
}
request!(AwaitRoom, "await_room" => ClusterView);
