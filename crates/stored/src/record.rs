//! The changes that a catalog can undergo.

use std::time::Duration;

use minicbor::{Decode, Encode};
use tensorferry_protocol::{
    ExtentId, RowId, SessionId, Tags, UnitId,
    back_pressure::PartitionLimit,
    controller::{Commit, Destination, Selection},
    layout::{ColumnLayout, PutData},
    lease::LeaseTerms,
    queue::{AckMode, Rank, ResetTask, Retention},
    session::ChangeId,
};

use crate::{ChangeResult, LeaseId, Settled, UnitIdentity, partitions::PartitionsSnapshot};

/// One decided change. Applying the same records in the same order gives the same catalog.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Record {
    #[n(0)]
    SessionOpened {
        #[n(0)]
        session: SessionId,
        #[n(1)]
        client: String,
    },
    #[n(1)]
    SessionClosed(#[n(0)] SessionId),
    #[n(2)]
    Settled {
        #[n(0)]
        session: SessionId,
        #[n(1)]
        settled: Settled,
    },
    #[n(3)]
    Decided {
        #[n(0)]
        session: SessionId,
        #[n(1)]
        sequence: u64,
        #[n(2)]
        settled_below: u64,
        #[n(3)]
        result: ChangeResult,
    },
    /// The unit gets the next id.
    #[n(4)]
    UnitJoined(#[n(0)] UnitIdentity),
    #[n(5)]
    UnitLost(#[n(0)] UnitId),
    #[n(6)]
    Committed(#[n(0)] CommittedRows),
    #[n(7)]
    Reserved {
        #[n(0)]
        partition: String,
        #[n(1)]
        count: u32,
    },
    #[n(8)]
    RowsCleared {
        #[n(0)]
        partition: String,
        #[cbor(n(1), with = "crate::list")]
        ids: Vec<RowId>,
    },
    #[n(9)]
    FieldsCleared {
        #[n(0)]
        partition: String,
        #[cbor(n(1), with = "crate::list")]
        ids: Vec<RowId>,
        #[n(2)]
        fields: Vec<String>,
    },
    #[n(10)]
    PartitionCleared(#[n(0)] String),
    #[n(11)]
    Taken {
        #[n(0)]
        lease: LeaseId,
        #[n(1)]
        hold: AckMode,
        #[n(2)]
        partition: String,
        #[n(3)]
        task: String,
        #[n(4)]
        rank: Option<Rank>,
        #[n(5)]
        choice: TakenRows,
        /// As in a [`Lease`](crate::Lease), as are the next.
        #[cbor(n(6), default)]
        needs_confirmation: bool,
        #[cbor(n(7), default)]
        terms: LeaseTerms,
        #[cbor(n(8), default)]
        finishes_batch: bool,
    },
    #[n(12)]
    LeaseEnded {
        #[n(0)]
        lease: LeaseId,
        #[n(1)]
        acknowledged: bool,
    },
    #[n(13)]
    TaskReset(#[n(0)] TaskReset),
    #[n(14)]
    Sealed(#[n(0)] String),
    /// As format 1 had it: the rows that the retention lets go are removed with it.
    #[n(15)]
    RetentionSet {
        #[n(0)]
        partition: String,
        #[n(1)]
        retention: Retention,
    },
    /// A load in one record, as format 1 had it.
    #[n(16)]
    Loaded(#[n(0)] PartitionsSnapshot),
    /// A power cut may have taken records that had been answered for.
    #[n(17)]
    RecordsLost,
    #[n(18)]
    UnitReturned(#[n(0)] UnitId),
    #[n(19)]
    DrainSet {
        #[n(0)]
        unit: UnitId,
        #[n(1)]
        draining: bool,
    },
    /// `to` now has a copy of each extent, in the place of the one on `from`.
    #[n(20)]
    Moved {
        #[n(0)]
        extents: Vec<ExtentId>,
        #[n(1)]
        from: Option<UnitId>,
        #[n(2)]
        to: UnitId,
    },
    #[n(21)]
    LeaseConfirmed(#[n(0)] LeaseId),
    /// The unit turned out not to have these extents.
    #[n(22)]
    CopiesLost {
        #[n(0)]
        unit: UnitId,
        #[n(1)]
        extents: Vec<ExtentId>,
    },
    /// The id of a new catalog's first row.
    #[n(23)]
    RowIdsStarted(#[n(0)] RowId),
    #[n(24)]
    MetadataSet {
        #[n(0)]
        partition: String,
        #[cbor(n(1), with = "minicbor::bytes")]
        value: Vec<u8>,
    },
    #[n(25)]
    PinsSet {
        #[n(0)]
        partition: String,
        #[cbor(n(1), with = "crate::list")]
        ids: Vec<RowId>,
        #[n(2)]
        pinned: bool,
    },
    /// The next part of a load, which is named by the session and sequence of its change.
    #[n(26)]
    LoadStaged {
        #[n(0)]
        load: (SessionId, u64),
        #[n(1)]
        part: PartitionsSnapshot,
    },
    /// What was staged replaces every partition.
    #[n(27)]
    LoadFinished(#[n(0)] (SessionId, u64)),
    /// Rows that were consumed before it are cleared by records of their own.
    #[n(28)]
    RetentionChanged {
        #[n(0)]
        partition: String,
        #[n(1)]
        retention: Retention,
    },
    /// It was given back or timed out, and counts as an attempt at its rows.
    #[n(29)]
    LeaseFailed(#[n(0)] LeaseId),
    #[n(30)]
    LeaseTimeoutSet(#[n(0)] LeaseId, #[n(1)] Duration),
    #[n(31)]
    LimitSet {
        #[n(0)]
        partition: String,
        #[n(1)]
        limit: PartitionLimit,
    },
    #[n(32)]
    SetAsideReset {
        #[n(0)]
        partition: String,
        /// None for every task.
        #[n(1)]
        task: Option<String>,
    },
    /// See [`StoredTask::tags_met`](crate::partitions::StoredTask::tags_met).
    #[n(33)]
    TagsMet {
        #[n(0)]
        partition: String,
        #[n(1)]
        task: String,
        #[n(2)]
        tags: Vec<String>,
    },
    #[n(34)]
    LeftBehind {
        #[n(0)]
        partition: String,
        #[n(1)]
        task: String,
        #[n(2)]
        rows: u64,
    },
    /// `later` has just joined with the disk that `earlier` had, and so has its copies.
    #[n(40)]
    DiskInherited {
        #[n(0)]
        earlier: UnitId,
        #[n(1)]
        later: UnitId,
    },
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct CommittedRows {
    #[n(0)]
    pub partition: String,
    /// Those from the counter on are new rows.
    #[cbor(n(1), with = "crate::list")]
    pub ids: Vec<RowId>,
    /// Empty, or one for each row; likewise `tags`.
    #[cbor(n(2), with = "crate::list")]
    pub keys: Vec<String>,
    /// Positions of rows that are left alone. Their ids mean nothing.
    #[n(3)]
    pub skipped: Vec<u32>,
    #[cbor(n(4), with = "crate::list")]
    pub tags: Vec<Tags>,
    #[cbor(n(5), with = "crate::list")]
    pub columns: Vec<ColumnLayout>,
    /// None if every cell is empty.
    #[n(6)]
    pub put_data: Option<PutData>,
    /// Pins the rows that are not skipped.
    #[cbor(n(7), default)]
    pub pin: bool,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct TaskReset {
    #[n(0)]
    pub partition: String,
    /// None for every task.
    #[n(1)]
    pub task: Option<String>,
    #[n(2)]
    pub keep_state: bool,
}

/// What a take or claim got.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum TakenRows {
    #[n(0)]
    Rows(#[n(0)] Vec<RowId>),
    /// At random, and they stay on offer.
    #[n(1)]
    Drawn(#[n(0)] Vec<RowId>),
    /// For each rank.
    #[n(2)]
    Dealt(#[n(0)] Vec<Vec<RowId>>),
    /// What its rank already has for this batch.
    #[n(3)]
    Again,
    #[n(4)]
    Claimed {
        #[n(0)]
        rows: Vec<RowId>,
        #[cbor(n(1), with = "minicbor::bytes")]
        state: Vec<u8>,
    },
}

impl Record {
    pub fn decided(
        ChangeId { session, sequence, settled_below }: ChangeId,
        result: ChangeResult,
    ) -> Self {
        Self::Decided { session, sequence, settled_below, result }
    }

    pub fn committed(commit: Commit, ids: Vec<RowId>, skipped: Vec<u32>) -> Self {
        let Commit { partition, rows, tags, put_data, columns, pin, .. } = commit;
        let keys = match rows {
            Destination::Rows(Selection::Keys(keys)) => keys,
            _ => Vec::new(),
        };
        Self::Committed(CommittedRows {
            partition,
            ids,
            keys,
            skipped,
            tags,
            columns,
            put_data,
            pin,
        })
    }
}

impl From<ResetTask> for TaskReset {
    fn from(ResetTask { partition, task, keep_state }: ResetTask) -> Self {
        Self { partition, task, keep_state }
    }
}

impl TakenRows {
    /// The newly chosen rows that go to the one who asked.
    pub fn share(&self, rank: Option<Rank>) -> &[RowId] {
        match self {
            Self::Rows(rows) | Self::Drawn(rows) | Self::Claimed { rows, .. } => rows,
            Self::Dealt(shares) => &shares[rank.map_or(0, |own| own.rank as usize)],
            Self::Again => &[],
        }
    }
}
