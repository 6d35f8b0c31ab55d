//! How far production and consumption have come.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    RowId,
    back_pressure::PartitionLimit,
    copies::Redundancy,
    listing::{NextPage, PartitionSummary},
    request,
    snapshot::{ClientSnapshot, ClientTotals},
};

/// Reads the state of each row of a partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewRows {
    pub partition: String,
    pub task: Option<String>,
    pub fields: Vec<String>,
    /// Asks for [`RowProgress::by_field`].
    pub each_field: bool,
}
request!(ViewRows, "view_rows" => ProgressPage);

/// Reads on in a [`ViewRows`], as a [`NextPage`] does in a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextProgress(pub NextPage);
request!(NextProgress, "next_progress" => ProgressPage);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgressPage {
    pub rows: RowProgress,
    pub next: Option<NextPage>,
}

impl ProgressPage {
    pub fn append(&mut self, Self { rows, next }: Self) {
        self.rows.ids.extend(rows.ids);
        self.rows.produced.extend(rows.produced);
        self.rows.by_field.iter_mut().zip(rows.by_field).for_each(|(all, more)| all.extend(more));
        self.rows.consumed.extend(rows.consumed);
        self.rows.set_aside.extend(rows.set_aside);
        self.next = next;
    }
}

/// Every row of a partition at one moment, reserved ones too, in order of id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowProgress {
    /// The rows.
    pub ids: Vec<RowId>,
    /// Whether each has all the fields asked about.
    pub produced: Vec<bool>,
    /// For each of those fields, whether each row has it. Empty unless asked for.
    pub by_field: Vec<Vec<bool>>,
    /// Whether the task has had each, and does not merely hold it on lease.
    pub consumed: Vec<bool>,
    /// Whether the task has set each aside, after too many attempts.
    pub set_aside: Vec<bool>,
    /// How many rows were ever made in the partition.
    pub rows_ever: u64,
}

/// Reads what operators see of the controller's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewProgress {
    /// Whether to fill [`Progress::clients`], which is large where they are many.
    pub each_client: bool,
}
request!(ViewProgress, "view_progress" => Progress);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Every one that exists or is waited for, in order of name.
    pub partitions: Vec<PartitionProgress>,
    /// In order of name.
    pub tasks: Vec<TaskRate>,
    /// Oldest first.
    pub waiting_puts: Vec<WaitingPut>,
    /// Says what fills the store, while puts wait for room.
    pub holders: Option<String>,
    pub clients: Vec<ClientSnapshot>,
    pub client_totals: ClientTotals,
    pub redundancy: Redundancy,
    /// Why every change is being refused, if it is.
    pub refusal: Option<String>,
    pub empty_start: Option<EmptyStart>,
}

impl Progress {
    /// Whether rows are lost, or changes are being refused.
    pub fn is_failing(&self) -> bool {
        let has_survivors =
            |start: &EmptyStart| !start.clients.is_empty() || start.journal_missing.is_some();
        self.redundancy.lost_bytes > 0
            || self.refusal.is_some()
            || self.empty_start.as_ref().is_some_and(has_survivors)
    }
}

/// One task's work in all partitions since the controller started, cleared ones included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRate {
    pub name: String,
    pub consumed: u64,
    pub rows_per_second: f64,
}

/// What shows that the controller has taken the place of one that had other rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EmptyStart {
    pub age: Duration,
    /// Those from before it that are still running. All their calls are refused.
    pub clients: Vec<String>,
    /// Says which units wait for the journal of their rows, and what to do.
    pub journal_missing: Option<String>,
    /// What units held for a controller that kept no journal.
    pub dropped_bytes: u64,
}

/// A put that waits for room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitingPut {
    pub client: String,
    pub waited: Duration,
    /// Of all copies.
    pub bytes: u64,
    /// Why it is likely that no room will come, and what to do.
    pub stuck: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionProgress {
    pub summary: PartitionSummary,
    /// None unless it is a cache.
    pub cache: Option<CacheCounts>,
    pub pinned_rows: u64,
    pub limit: PartitionLimit,
    pub held_back: Option<HeldBack>,
    pub tasks: Vec<TaskProgress>,
    /// Oldest first.
    pub waiters: Vec<Waiter>,
}

/// A cache's rows since the controller started: those that lookups found, did not find, and that
/// it dropped by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheCounts {
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
}

/// The puts that wait at a partition's limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldBack {
    pub puts: u64,
    /// How long they have waited since the partition last shrank.
    pub stalled: Duration,
    /// How full it is, and what keeps it so.
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskProgress {
    pub name: String,
    /// For the fields and filter that the task last asked with. It may lag after many changes.
    pub ready: u64,
    pub leased: u64,
    /// Since the task was last reset, whether or not the rows still exist.
    pub consumed: u64,
    /// Those of them that do.
    pub consumed_present: u64,
    pub set_aside: u64,
    /// Ready rows of a sealed partition that will never make a whole group.
    pub left_behind: u64,
    /// Oldest first. The youngest are left out where there are hundreds.
    pub leases: Vec<HeldLease>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldLease {
    pub holder: String,
    pub rows: u64,
    /// It starts afresh when the controller does.
    pub age: Duration,
}

/// A request that waits for rows, or a task that keeps asking in vain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiter {
    /// Empty if the request names no session.
    pub client: String,
    /// None if it waits for named rows.
    pub task: Option<String>,
    pub waited: Duration,
    pub wanted: u64,
    pub shortage: Shortage,
}

/// Why there are too few rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shortage {
    pub ready: u64,
    /// Rows that were asked for by name, and do not exist.
    pub missing: u64,
    /// The fields that hold it up, each with the number of rows that lack it. Counting stops after
    /// some thousands of rows.
    pub lacking: Vec<(String, u64)>,
    /// The fields that the first few of those rows do have.
    pub present: Vec<String>,
}
