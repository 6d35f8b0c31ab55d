//! Tasks that keep asking for rows in vain. No request of theirs waits long, yet they are stalled.

use std::{
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use tensorferry_protocol::SessionId;

use crate::state::ready::ReadyQuery;

/// A task that pauses for longer than this starts its wait afresh.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A task has given up once it is silent for three of its pauses, or for this if that is longer.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Attempt {
    pub query: Rc<ReadyQuery>,
    pub wanted: u64,
    pub session: Option<SessionId>,
}

pub struct Retries {
    pub since: Instant,
    pub last: Attempt,
    /// When the last attempt ended, and how long after the one before.
    ended: Instant,
    pause: Duration,
}

/// By partition and task.
#[derive(Default)]
pub struct Retrying {
    pub by_partition: BTreeMap<String, BTreeMap<String, Retries>>,
    next_sweep: Option<Instant>,
}

impl Retries {
    pub fn goes_on(&self, now: Instant) -> bool {
        now - self.ended < (3 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// One attempt alone says nothing of whether there will be another.
    pub fn is_repeated(&self) -> bool {
        !self.pause.is_zero()
    }
}

impl Retrying {
    pub fn note(&mut self, partition: &str, last: Attempt, began: Instant, now: Instant) {
        if self.next_sweep.is_none_or(|next| next <= now) {
            self.next_sweep = Some(now + LONGEST_PAUSE);
            self.by_partition.retain(|_, tasks| {
                tasks.retain(|_, retries| now - retries.ended < LONGEST_PAUSE);
                !tasks.is_empty()
            });
        }
        let (since, pause) = match self.before(partition, &last.query.task, began) {
            Some(earlier) => (earlier.since, (now - earlier.ended).max(Duration::from_nanos(1))),
            None => (began, Duration::ZERO),
        };
        let tasks = self.by_partition.entry(partition.into()).or_default();
        tasks.insert(last.query.task.clone(), Retries { since, last, ended: now, pause });
    }

    /// The attempts that one which `began` then continues.
    pub fn before(&self, partition: &str, task: &str, began: Instant) -> Option<&Retries> {
        let retries = self.by_partition.get(partition)?.get(task)?;
        (began.saturating_duration_since(retries.ended) < LONGEST_PAUSE).then_some(retries)
    }

    pub fn end(&mut self, partition: &str, task: &str) {
        self.by_partition.get_mut(partition).map(|tasks| tasks.remove(task));
    }
}
