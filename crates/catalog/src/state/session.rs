//! What the controller remembers of one client's changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorferry_protocol::{
    Result,
    session::{Settled, Stamp},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub client: String,
    settled: Settled,
    /// Encoded, by sequence, until settled.
    pub replies: BTreeMap<u64, Result<Vec<u8>>>,
}

fn covers(settled: &Settled, sequence: u64) -> bool {
    sequence < settled.below && settled.except.binary_search(&sequence).is_err()
}

impl Session {
    pub fn new(client: String) -> Self {
        Self { client, settled: Settled::default(), replies: BTreeMap::new() }
    }

    pub fn is_settled(&self, sequence: u64) -> bool {
        covers(&self.settled, sequence)
    }

    pub fn would_learn_from(&self, report: &Settled) -> bool {
        report.below > self.settled.below
            || self.settled.except.iter().any(|&sequence| covers(report, sequence))
    }

    /// Reports may overtake each other, so this adds to what is settled and never takes away.
    pub(super) fn settle(&mut self, report: &Settled) {
        let known = &mut self.settled;
        known.except.retain(|&sequence| !covers(report, sequence));
        let news = known.below..report.below;
        known.except.extend(report.except.iter().filter(|sequence| news.contains(sequence)));
        known.below = known.below.max(report.below);
        self.replies.retain(|&sequence, _| !covers(known, sequence));
    }

    pub(super) fn remember(&mut self, stamp: Stamp, reply: Result<Vec<u8>>) {
        self.replies.insert(stamp.sequence, reply);
        let known = &mut self.settled;
        known.below = known.below.max(stamp.settled_below);
        known.except.drain(..known.except.partition_point(|&open| open < stamp.settled_below));
        while let Some(first) = self.replies.first_entry()
            && *first.key() < stamp.settled_below
        {
            drop(first.remove());
        }
    }
}
