//! The names of things. None is ever reused.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// A row's id: cluster-wide, rising and never reused.
pub type RowId = u64;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(Encode, Decode)]
        #[cbor(transparent)]
        pub struct $name(#[n(0)] pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "{:x}", self.0)
            }
        }
    )*};
}

ids! {
    /// One client's standing with the controller. It outlives connections.
    #[derive(Default)]
    SessionId(u64);
    /// One start of a storage unit or a controller, drawn at random.
    Incarnation(u64);
    /// The controller's short name for one incarnation of one storage unit.
    UnitId(u32);
    /// A unit's folder on its disk, which outlives incarnations.
    DiskId(u64);
    /// Equal for processes that share a kernel and a network namespace.
    HostId(u64);
    /// One client's way into a node's memory. Its holds end when it closes.
    ChannelId(u64);
}

/// A put, named after the change that commits it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub struct PutId {
    #[n(0)]
    pub session: SessionId,
    #[n(1)]
    pub sequence: u64,
}

/// One piece of a put. Every copy of it has this same id, and the same bytes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Encode, Decode,
)]
pub struct ExtentId {
    #[n(0)]
    pub put: PutId,
    #[n(1)]
    pub index: u32,
}

/// Names a hold, which keeps a unit from reusing memory. The client picks the number, so that it
/// can release a hold whose grant it never heard of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HoldId {
    pub channel: ChannelId,
    pub number: u64,
}

/// Draws from the kernel each time, so a forked child never repeats its parent.
pub fn random_id() -> u64 {
    #[cfg(feature = "simulation")]
    if let Some(id) = SEEDED_IDS.with_borrow_mut(|ids| Some(ids.as_mut()?.u64(..))) {
        return id;
    }
    getrandom::u64().expect("the kernel gives no random bytes")
}

#[cfg(feature = "simulation")]
thread_local! {
    /// Where this thread's ids come from while it runs a simulation.
    pub static SEEDED_IDS: std::cell::RefCell<Option<fastrand::Rng>> = const { std::cell::RefCell::new(None) };
}
