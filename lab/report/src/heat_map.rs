//! A rate for each pair of nodes.

use std::collections::{BTreeMap, BTreeSet};

pub(crate) struct HeatMap {
    pub title: String,
    /// By the sender and the receiver. None for a link that failed.
    pub rates: BTreeMap<(String, String), Option<f64>>,
}

impl HeatMap {
    /// The senders and the receivers, with `gpu-2` before `gpu-10`.
    pub fn nodes(&self) -> [Vec<&String>; 2] {
        let (senders, receivers): (BTreeSet<_>, BTreeSet<_>) =
            self.rates.keys().map(|(from, to)| (from, to)).unzip();
        [senders, receivers].map(|names| {
            let mut names = Vec::from_iter(names);
            names.sort_by_key(|name| (name.trim_end_matches(char::is_numeric), name.len()));
            names
        })
    }
}
