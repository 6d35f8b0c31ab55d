//! How the emptying of each unit stands.

use std::collections::{BTreeMap, BTreeSet};

use tensorferry_protocol::{Error, UnitId, copies::DrainMode};

#[derive(Default)]
pub struct Drains {
    /// Draining units on which the last pass found nothing.
    pub emptied: BTreeSet<UnitId>,
    /// How each was last told to drain. After a restart that is `Whole`, until it is told again.
    pub modes: BTreeMap<UnitId, DrainMode>,
    /// Why each unit's last drain stopped.
    pub stopped: BTreeMap<UnitId, Error>,
}
