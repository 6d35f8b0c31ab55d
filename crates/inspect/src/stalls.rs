//! Says in sentences what holds the pipeline up.

use std::{cmp::Reverse, time::Duration};

use tensorferry_protocol::{
    progress::{PartitionProgress, Shortage, Waiter},
    readable::{self, count},
};

use crate::{Status, status::span};

/// A shorter wait is a pipeline's ordinary rhythm.
pub(crate) const STALL_TIME: Duration = Duration::from_secs(2);

/// Puts come first, and then takes and reads by how long they have waited.
pub(crate) fn stalls(status: &Status) -> impl Iterator<Item = String> {
    let partitions = &status.progress.partitions;
    let mut waits = Vec::from_iter(partitions.iter().flat_map(waits));
    waits.sort_by_key(|(waited, _)| Reverse(*waited));
    let puts = full_store(status).into_iter().chain(partitions.iter().filter_map(at_limit));
    puts.chain(waits.into_iter().map(|(_, text)| text))
}

fn full_store(status: &Status) -> Option<String> {
    let puts = &status.progress.waiting_puts;
    let oldest = puts.first().filter(|put| put.waited >= STALL_TIME)?;
    let (size, (free, capacity)) = (|bytes: u64| readable::bytes(bytes as f64), status.room());
    let mut text = format!(
        "a put by {:?} has waited {} for {} of room",
        oldest.client,
        span(oldest.waited),
        size(oldest.bytes)
    );
    if puts.len() > 1 {
        text += &format!(", with {} more behind it", puts.len() - 1);
    }
    if capacity == 0 {
        return Some(text + ": no storage unit is up");
    }
    text += &format!(": {} of {} are free", size(free), size(capacity));
    text.extend(status.progress.holders.iter().map(|holders| format!("; {holders}")));
    let stuck =
        puts.iter().filter(|put| put.waited >= STALL_TIME).find_map(|put| put.stuck.as_ref());
    Some(text + &stuck.map(|why| format!("; {why}")).unwrap_or_default())
}

fn at_limit(partition: &PartitionProgress) -> Option<String> {
    let held = partition.held_back.as_ref().filter(|held| held.stalled >= STALL_TIME)?;
    let (name, time, cause) = (&partition.summary.name, span(held.stalled), &held.cause);
    Some(format!("partition {name:?} holds back new rows, and has freed none for {time}: {cause}"))
}

/// One sentence for each task, from its oldest waiter.
fn waits(partition: &PartitionProgress) -> Vec<(Duration, String)> {
    let mut told = Vec::new();
    let stalled = partition.waiters.iter().filter(|waiter| waiter.waited >= STALL_TIME);
    let explain = |waiter: &Waiter| {
        if told.contains(&waiter.task) {
            return None;
        }
        told.push(waiter.task.clone());
        let who = waiter.task.as_ref().map_or("a reader".into(), |task| format!("task {task:?}"));
        let (name, wanted) = (&partition.summary.name, count(waiter.wanted, "row"));
        let (waited, cause) = (span(waiter.waited), cause(partition, waiter));
        let text = format!("{who} has waited {waited} for {wanted} of partition {name:?}: {cause}");
        Some((waiter.waited, text))
    };
    stalled.filter_map(explain).collect()
}

pub(crate) fn cause(partition: &PartitionProgress, waiter: &Waiter) -> String {
    if partition.summary.rows == 0 {
        return "it has no rows".into();
    }
    let Shortage { ready, missing, lacking, present } = &waiter.shortage;
    let mut parts = vec![format!("{ready} ready")];
    parts.extend((*missing > 0).then(|| format!("{missing} not put yet")));
    parts.extend(lacking.iter().map(|(field, rows)| format!("{rows} without {field:?}")));
    if let Some(last) = parts.last_mut().filter(|_| !present.is_empty()) {
        let fields = Vec::from_iter(present.iter().map(|field| format!("{field:?}")));
        *last += &format!(" (they have {})", fields.join(", "));
    }
    if let Some(task) = partition.tasks.iter().find(|at| Some(&at.name) == waiter.task.as_ref()) {
        let counts =
            [(task.leased, "on lease"), (task.set_aside, "set aside"), (task.consumed, "consumed")];
        let counts = counts.iter().filter(|(rows, _)| *rows > 0);
        parts.extend(counts.map(|(rows, what)| format!("{rows} {what}")));
        parts.extend(task.leases.first().map(|lease| {
            format!("the oldest lease held by {:?} for {}", lease.holder, span(lease.age))
        }));
        let taken = task.leased + task.set_aside + task.consumed_present;
        let others = partition.summary.rows.saturating_sub(ready + taken);
        if *ready >= waiter.wanted {
            parts.push("but its sampler can make no batch of them".into());
        } else if lacking.is_empty() {
            parts.push(match others {
                0 => "and no more have been put".into(),
                _ => format!("{others} outside its tag filter"),
            });
        }
    }
    readable::with_marks(parts.join(", "))
}
