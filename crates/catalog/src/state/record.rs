//! The changes that a catalog can undergo.

use serde::{Deserialize, Serialize};
use tensorferry_protocol::{
    ExtentId, Result, RowId, SessionId, UnitId,
    cluster::UnitIdentity,
    contents::Contents,
    controller::Commit,
    queue::{Hold, Rank, ResetTask, Retention},
    session::{Settled, Stamp},
};

use super::leases::LeaseId;

/// One decided change. Applying the same records in the same order gives the same catalog.
// Stored files hold a variant's position: add new ones at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    SessionOpened {
        session: SessionId,
        client: String,
    },
    SessionClosed(SessionId),
    Settled {
        session: SessionId,
        settled: Settled,
    },
    /// A refusal is kept too: its writer drops the parcel, so a late duplicate must not succeed.
    Replied {
        stamp: Stamp,
        reply: Result<Vec<u8>>,
    },
    /// The unit gets the next id.
    UnitJoined(UnitIdentity),
    UnitLost(UnitId),
    /// Ids from the counter on are new rows.
    Committed {
        commit: Commit,
        ids: Vec<RowId>,
        skipped: Vec<u32>,
    },
    Reserved {
        partition: String,
        count: u32,
    },
    RowsCleared {
        partition: String,
        ids: Vec<RowId>,
    },
    FieldsCleared {
        partition: String,
        ids: Vec<RowId>,
        fields: Vec<String>,
    },
    PartitionCleared(String),
    Taken {
        lease: LeaseId,
        hold: Hold,
        partition: String,
        task: String,
        rank: Option<Rank>,
        choice: Choice,
    },
    LeaseEnded {
        lease: LeaseId,
        acknowledged: bool,
    },
    TaskReset(ResetTask),
    Sealed(String),
    RetentionSet {
        partition: String,
        retention: Retention,
    },
    Loaded(Contents),
    /// A power cut may have taken records that had been answered for.
    RecordsLost,
    UnitReturned(UnitId),
    DrainSet {
        unit: UnitId,
        draining: bool,
    },
    /// `to` now has a copy of each extent, in the place of the one on `from`.
    Moved {
        extents: Vec<ExtentId>,
        from: Option<UnitId>,
        to: UnitId,
    },
}

/// What a take or claim got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Choice {
    Rows(Vec<RowId>),
    /// At random, and they stay on offer.
    Drawn(Vec<RowId>),
    /// For each rank.
    Dealt(Vec<Vec<RowId>>),
    /// What its rank already has for this batch.
    Again,
    Claimed {
        rows: Vec<RowId>,
        state: Vec<u8>,
    },
}

impl Choice {
    /// The newly chosen rows that go to the one who asked.
    pub(crate) fn share(&self, rank: Option<Rank>) -> &[RowId] {
        match self {
            Self::Rows(rows) | Self::Drawn(rows) | Self::Claimed { rows, .. } => rows,
            Self::Dealt(shares) => &shares[rank.map_or(0, |own| own.rank as usize)],
            Self::Again => &[],
        }
    }
}
