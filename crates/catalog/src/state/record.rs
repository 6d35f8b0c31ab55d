//! The changes that a catalog can undergo.

use serde::{Deserialize, Serialize};
use tensorferry_protocol::{
    Result, RowId, SessionId, UnitId,
    cluster::UnitIdentity,
    controller::Commit,
    session::{Settled, Stamp},
};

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
}
