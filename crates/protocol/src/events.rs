//! What happened in a cluster, for its operators. No event has a row's key, tags or bytes in it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Incarnation, request};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    ControllerStarted,
    NodeStopping,
    DeploymentApplied,
    UnitJoined,
    UnitDown,
    UnitBack,
    UnitGivenUp,
    UnitLeft,
    DrainStarted,
    DrainFinished,
    DrainStopped,
    RowsLost,
    RowsBack,
    CopiesShort,
    CopiesRebuilt,
    StoreFull,
    StoreHasRoom,
    Evicted,
    SessionClosed,
    LeaseExpired,
    PartitionCleared,
    CheckpointSaved,
    CheckpointFailed,
    CheckpointLoaded,
    JournalFailing,
    JournalWorking,
    DiskFailing,
    DiskWorking,
    DiskDamaged,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it tells of something that went wrong.
    pub fn is_trouble(self) -> bool {
        matches!(
            self,
            Self::UnitDown
                | Self::UnitGivenUp
                | Self::DrainStopped
                | Self::RowsLost
                | Self::CopiesShort
                | Self::StoreFull
                | Self::SessionClosed
                | Self::LeaseExpired
                | Self::CheckpointFailed
                | Self::JournalFailing
                | Self::DiskFailing
                | Self::DiskDamaged
        )
    }
}

/// An event that has not been given its time yet. As a request, it tells the controller of one that
/// happened elsewhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: EventKind,
    /// The name of the unit, node, client, task or partition that it is about.
    pub subject: String,
    /// A sentence that stands by itself, with the cause.
    pub message: String,
}
request!(Notice, "notice" => ());

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimedNotice {
    pub time: SystemTime,
    pub notice: Notice,
}

/// A place in one controller process's sequence of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventCursor {
    pub run: Incarnation,
    pub number: u64,
}

/// Reads the events that the controller has kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ViewEvents {
    /// Leaves out those up to here.
    pub after: Option<EventCursor>,
    /// Only this many of the latest.
    pub limit: Option<u32>,
}
request!(ViewEvents, "view_events" => EventPage);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventPage {
    /// Oldest first.
    pub events: Vec<TimedNotice>,
    pub end: EventCursor,
}
