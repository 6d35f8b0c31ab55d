//! Which units exist, and what passes between them and the controller.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{ExtentId, HostId, Incarnation, LinkSettings, Placement, PutId, UnitId, request};

/// What a writer or reader needs to know of the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterView {
    /// Rises when a unit comes, goes or changes state, but not with its free bytes.
    pub version: u64,
    pub placement: Placement,
    pub replicas: u32,
    /// In order of name, so that `hash` placement is the same for every writer.
    pub units: Vec<UnitView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitView {
    pub id: UnitId,
    pub state: UnitState,
    pub free_bytes: u64,
    pub identity: UnitIdentity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnitState {
    Up,
    /// Silent or disconnected. It gets no new data, and may come back with what it has.
    Down,
    /// Up, but it gets no new data, and what it has is being moved away.
    Draining,
}

/// What a unit says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitIdentity {
    pub name: String,
    pub incarnation: Incarnation,
    pub node: String,
    pub host: HostId,
    /// None on the controller's node, which a client reaches by the address that it was given.
    pub address: Option<String>,
    pub capacity_bytes: u64,
    /// For clients in users' processes that name no transport of their own.
    pub writer_link: LinkSettings,
    pub reader_link: LinkSettings,
}

/// Reads the current view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ViewCluster;
request!(ViewCluster, "view_cluster" => ClusterView);

/// Joins the cluster. Repeating it for the same incarnation gives the same id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegisterUnit {
    pub identity: UnitIdentity,
    pub free_bytes: u64,
    /// The latest run of a controller that it has followed. An earlier run answers `Stale`.
    pub followed: Option<Epoch>,
}
request!(RegisterUnit, "register_unit" => Registration);

/// One run of a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    /// Drawn at random when a catalog starts empty.
    pub catalog: Incarnation,
    /// 0 without a journal. With one it starts at 1, and rises each time that the catalog is taken
    /// up again. A unit refuses a lower one.
    pub number: u64,
}

impl Epoch {
    pub fn has_journal(self) -> bool {
        self.number > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub unit: UnitId,
    pub epoch: Epoch,
    /// Changes when a unit that was given up is taken back.
    pub term: u64,
}

/// A unit's heartbeat, and how orders reach it: the controller never dials.
///
/// The reply waits for an urgent order or for the heartbeat interval. A newer poll from the same
/// unit makes the controller answer the older one with nothing. An unknown registration is
/// `Stale`, and the unit registers again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PollOrders {
    pub registration: Registration,
    /// How many orders of this registration the unit has carried out.
    pub done: u64,
    pub free_bytes: u64,
    /// Held by views and transfers, so that no eviction could free them just now.
    pub pinned_bytes: u64,
    /// The client that pins the most of that, and how much, while the unit is short of room.
    pub largest_pin: Option<(String, u64)>,
    /// Puts that have waited a while for their `Keep`. The controller orders a `Discard` of
    /// those that can no longer be committed.
    pub undecided: Vec<PutId>,
    pub mismatch: Mismatch,
}
request!(PollOrders, "poll_orders" => Orders);

/// Where a unit differs from what the controller thinks it holds. Only a bug can cause that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    /// Extents that failed an [`Order::Check`].
    pub missing: Vec<ExtentId>,
    /// It has more extents than an [`Order::Count`] said.
    pub has_surplus: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// The number of the first order here. They are sent again until a poll counts them as done.
    pub first: u64,
    pub orders: Vec<Order>,
    /// A put has long been waiting for room, so the unit turns away those that have not waited.
    pub keep_room: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The put was committed. Not urgent.
    Keep(PutId),
    /// Drops the put's extents, unless a `Keep` came first.
    Discard(PutId),
    /// No row uses this range of the extent any more.
    FreeRange(ExtentId, Range<u64>),
    /// No row uses any of the extent any more.
    Free(ExtentId),
    /// In place of orders that the unit may have missed, as after a restart of the controller.
    Retain(Box<Inventory>),
    Copy(Box<CopyOrder>),
    /// The unit should have these extents, each with at least so many bytes not freed. Not urgent.
    Check(Vec<(ExtentId, u64)>),
    /// It should have this many extents, apart from the undecided. Not urgent.
    Count(u64),
}

/// Tells a unit to fetch extents from another. It has at most one such order at a time, and drops
/// an unfinished one when its registration changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyOrder {
    /// The order is void under any other.
    pub registration: Registration,
    pub number: u64,
    pub source: UnitIdentity,
    /// Each with its whole size.
    pub extents: Vec<(ExtentId, u64)>,
    pub bytes_per_second: u64,
}

/// One page of the extents that a unit should hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    /// The page spans the ids after this one, up to its own last.
    pub after: Option<ExtentId>,
    /// In rising order.
    pub live: Vec<ExtentId>,
    /// Its span has no end.
    pub is_last: bool,
}
