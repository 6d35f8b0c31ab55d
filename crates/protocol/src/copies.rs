//! Copying extents from unit to unit, to rebuild lost copies and to drain a unit.

use serde::{Deserialize, Serialize};

use crate::{ExtentId, Incarnation, Result, cluster::Registration, request, unit::ExtentRange};

/// Asks a unit which parts of these ranges it still has, in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListLiveRanges {
    pub incarnation: Incarnation,
    pub ranges: Vec<ExtentRange>,
}
request!(ListLiveRanges, "outline" => Vec<ExtentRange>);

/// Ends a [`CopyOrder`](crate::cluster::CopyOrder). From here on only the controller frees the new copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportCopy {
    pub registration: Registration,
    pub number: u64,
    /// The extents that the unit now has, each with its bytes that are not freed.
    pub copied: Result<Vec<(ExtentId, u64)>>,
    pub free_bytes: u64,
}
request!(ReportCopy, "report_copy" => ());

/// One step of emptying units. Each may be repeated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub units: Vec<String>,
    pub step: DrainStep,
}
request!(Drain, "drain" => Option<u64>);

/// The reply is None until the step is done, and then the bytes that the units hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainStep {
    /// Has every unit report its free bytes afresh.
    Refresh,
    /// Once they have, gives these units no more data.
    Begin(DrainMode),
    /// Done when they are empty. It is an error if the drain has stopped.
    Watch,
    /// Changes nothing, and gives the bytes that have no copy on any other unit that is up.
    Measure,
}

/// What a drain does about bytes that fit nowhere else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DrainMode {
    /// It is refused with `Full`.
    Whole,
    /// Caches drop rows to make room. It is `Full` if that cannot be enough.
    Evicting,
    /// For units that will stop in any case: it also evicts, moves what fits, and ignores the
    /// cluster's copy rate.
    Urgent,
}

/// Says that these units have stopped for good, so that the controller need not wait for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportStopped {
    pub units: Vec<String>,
}
request!(ReportStopped, "depart" => ());

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewRedundancy;
request!(ViewRedundancy, "view_redundancy" => Redundancy);

/// How much data lacks copies. With both figures at zero, every cell has all its replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Redundancy {
    /// Of cells that have fewer copies than `replicas` on units that are up, and are not lost.
    pub short_bytes: u64,
    /// Of cells whose every unit has been given up.
    pub lost_bytes: u64,
}
