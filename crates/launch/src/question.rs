//! What `up` and `down` ask on the controller's host, since their own may reach it by ssh alone.

use serde::{Deserialize, Serialize};
use tensorferry_protocol::{
    cluster::{UnitState, UnitView},
    copies::{DrainMode, Redundancy},
    events::Notice,
    snapshot::PlacedActor,
};

/// The file that `tensorferry probe` is given. It prints a `Result` of the answer.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub address: String,
    pub question: Question,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// What [`own_build`](crate::own_build) gives there.
    Build,
    /// Whether these answer, and their links to each other are up.
    Ready(Vec<PlacedActor>),
    Holdings,
    /// Empties these units, and gives the bytes that they held.
    Drain(Vec<String>, DrainMode),
    /// The bytes that only these units have.
    Measure(Vec<String>),
    /// Tells the controller of the file's actors, and operators of what was done.
    Applied(Vec<PlacedActor>, Option<Notice>),
}

/// What a running cluster holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Holdings {
    pub replicas: u32,
    pub units: Vec<UnitView>,
    /// Those that no cache may drop, with the bytes of one copy of them.
    pub kept_rows: u64,
    pub kept_bytes: u64,
    /// The names of the first few partitions that have them.
    pub partitions: Vec<String>,
    pub redundancy: Redundancy,
}

impl Holdings {
    pub(super) fn units_on(&self, node: &str) -> impl Iterator<Item = &UnitView> {
        self.units.iter().filter(move |unit| unit.identity.node == node)
    }

    pub(super) fn has_live_units_on(&self, node: &str) -> bool {
        self.units_on(node).any(|unit| unit.state != UnitState::Down)
    }
}
