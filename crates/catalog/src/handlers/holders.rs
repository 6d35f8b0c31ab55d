//! Says what fills the store.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::notices::size;
use crate::catalog::Catalog;

/// Thousands of puts may time out together, and this takes a pass over the partitions.
const REUSE_TIME: Duration = Duration::from_millis(500);
/// Whatever holds less than one part in this many of the used memory is not named.
const LEAST_SHARE: u64 = 8;

/// A name with `*` for each run of digits, so that a job's numbered partitions count together.
fn pattern(name: &str) -> String {
    let mut letters =
        Vec::from_iter(name.chars().map(|at| if at.is_ascii_digit() { '*' } else { at }));
    letters.dedup_by(|next, last| (*next, *last) == ('*', '*'));
    letters.into_iter().collect()
}

impl Catalog {
    pub(super) fn holders(&mut self) -> String {
        let now = self.now;
        if self.notices.holders.as_ref().is_none_or(|(until, _)| *until <= now) {
            self.notices.holders = Some((now + REUSE_TIME, self.find_holders()));
        }
        self.notices.holders.as_ref().map(|(_, text)| text.clone()).unwrap_or_default()
    }

    fn find_holders(&self) -> String {
        let (mut used, mut pinned, mut by_client) = (0, 0, BTreeMap::<&str, u64>::new());
        for (unit, identity) in self.state.units.members() {
            let connection = &self.connections.by_unit[&unit];
            if connection.is_up() {
                used += identity.capacity_bytes.saturating_sub(connection.free_bytes);
                pinned += connection.pinned_bytes;
                if let Some((client, bytes)) = &connection.largest_pin {
                    *by_client.entry(client).or_default() += bytes;
                }
            }
        }
        let totals = self.state.tables.puts.totals();
        let live: u64 = totals.map(|(copies, at)| at.live_bytes * copies.len() as u64).sum();

        let pinner = by_client.into_iter().max_by_key(|&(_, bytes)| bytes);
        let pinner =
            pinner.map(|(client, bytes)| format!(", {} of it for {client:?}", size(bytes)));
        let pins =
            format!("views and transfers pin {}{}", size(pinned), pinner.unwrap_or_default());
        let rest = used.saturating_sub(live + pinned);
        let reason = match self.checkpoints.unsaved.is_saving() {
            true => "a checkpoint that is being saved holds",
            false => "puts that are not committed, and padding, take",
        };
        let mut holders = vec![(pinned, pins), (rest, format!("{reason} {}", size(rest)))];
        let replicas = u64::from(self.settings.replicas);
        holders.extend(self.largest_partitions().map(|(bytes, text)| (bytes * replicas, text)));
        holders.retain(|&(bytes, _)| bytes > 0 && bytes >= used / LEAST_SHARE);
        holders.sort_by_key(|&(bytes, _)| Reverse(bytes));
        match Vec::from_iter(holders.into_iter().map(|(_, text)| text)) {
            texts if texts.is_empty() => "the units hold no rows".into(),
            texts => texts.join(", and "),
        }
    }

    /// One partition if it has most of the rows' bytes, or else one family of them, or else all.
    fn largest_partitions(&self) -> Option<(u64, String)> {
        let partitions = || self.state.partitions.values().filter(|at| at.bytes > 0);
        let total: u64 = partitions().map(|at| at.bytes).sum();
        let largest = partitions().max_by_key(|at| at.bytes)?;
        let (name, most) = (&largest.name, size(largest.bytes));
        if largest.bytes > total / 2 {
            return Some((total, format!("partition {name:?} holds {most}")));
        }
        let mut families = BTreeMap::<_, (u64, u64)>::new();
        for partition in partitions() {
            let (bytes, count) = families.entry(pattern(&partition.name)).or_default();
            (*bytes, *count) = (*bytes + partition.bytes, *count + 1);
        }
        let text = match families.into_iter().find(|(_, (bytes, _))| *bytes > total / 2) {
            Some((pattern, (bytes, count))) => {
                format!("{count} partitions named {pattern:?} hold {}", size(bytes))
            }
            None => {
                let (count, total) = (partitions().count(), size(total));
                format!(
                    "{count} partitions hold {total}, of which the largest, {name:?}, has {most}"
                )
            }
        };
        Some((total, text))
    }
}
