//! What `up` and `down` ask on the controller's host, since their own may reach it by ssh alone.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tensorferry_protocol::{
    cluster::{UnitState, UnitView},
    copies::{DrainMode, Redundancy},
    events::Notice,
    readable::{count, with_marks},
    snapshot::PlacedActor,
};

use super::size;

const PARTITIONS_NAMED: usize = 3;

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
    /// Whether anything accepts connections at the address.
    Listens,
    /// Whether these answer, and their links to each other are up.
    Ready(Vec<PlacedActor>),
    Holdings,
    Losses,
    /// Tells the controller not to wait for these units.
    Stopped(Vec<String>),
    /// Empties these units, and gives the bytes that they held.
    Drain(Vec<String>, DrainMode),
    /// Waits until each unit that has a disk has its rows there.
    Flush,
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
    /// The partitions that have them.
    pub partitions: Vec<String>,
    pub redundancy: Redundancy,
}

/// The rows that cannot be read.
#[derive(Default, Serialize, Deserialize)]
pub struct Losses {
    /// Each partition that has lost rows, and how many.
    pub partitions: Vec<(String, u64)>,
    pub redundancy: Redundancy,
    pub down_units: Vec<String>,
}

/// The first few, for a message.
pub(super) fn quote_some<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = if names.len() > PARTITIONS_NAMED { " and others" } else { "" };
    let quoted = Vec::from_iter(names.take(PARTITIONS_NAMED).map(|name| format!("{name:?}")));
    quoted.join(", ") + more
}

impl Losses {
    pub fn rows(&self) -> u64 {
        self.partitions.iter().map(|(_, rows)| rows).sum()
    }

    /// `file_name` is for advice.
    pub fn warnings(&self, file_name: &str) -> Vec<String> {
        let Self { partitions, redundancy, down_units } = self;
        let lost = (!partitions.is_empty()).then(|| {
            format!(
                "the cluster has lost {} ({}), in partition {}. `tensorferry ls PARTITION --lost \
                 --file {file_name}` names them. Rows that were on a disk come back once their unit \
                 has that folder again, so check its disk_dir. Write others again, or run \
                 `tensorferry clear --lost --file {file_name}`",
                count(self.rows(), "row"),
                size(redundancy.lost_bytes),
                quote_some(partitions.iter().map(|(name, _)| name)),
            )
        });
        let short = (!down_units.is_empty() && redundancy.short_bytes > 0).then(|| {
            format!(
                "unit {} is down, and {} of rows lack a copy; those with no other will be lost",
                quote_some(down_units.iter()),
                size(redundancy.short_bytes)
            )
        });
        lost.into_iter().chain(short).map(with_marks).collect()
    }
}

impl Holdings {
    pub(super) fn lost_among_kept(&self, losses: &Losses) -> u64 {
        let kept = BTreeSet::from_iter(&self.partitions);
        losses.partitions.iter().filter(|(name, _)| kept.contains(name)).map(|at| at.1).sum()
    }

    pub(super) fn units_on(&self, node: &str) -> impl Iterator<Item = &UnitView> {
        self.units.iter().filter(move |unit| unit.identity.node == node)
    }

    pub(super) fn has_live_units_on(&self, node: &str) -> bool {
        self.units_on(node).any(|unit| unit.state != UnitState::Down)
    }
}
