//! What a worker has done since it was last asked.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::Operation;
use crate::{Link, Recorder};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Every request that ended before this time is in this message or an earlier one.
    pub(super) elapsed: Duration,
    pub(super) counts: BTreeMap<Slot, Counts>,
    pub(super) failures: Vec<Failure>,
    pub(super) statuses: BTreeMap<String, u64>,
    /// Requests that were in flight when the test was stopped, and were not waited for.
    pub(super) abandoned: u64,
    pub(super) resent: u64,
    pub(super) links: Vec<Link>,
    /// Nothing follows this message.
    pub finished: bool,
}

/// All the ways in which a request is grouped, so that a worker counts it just once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Slot {
    pub ended_in_second: u64,
    pub ended_in_stage: usize,
    pub started_in_stage: usize,
    pub operation: Operation,
    pub size_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Counts {
    pub failures: u64,
    pub bytes: u64,
    /// Of the requests that succeeded.
    pub latencies: Recorder,
    pub tokens: u64,
    pub first_tokens: Recorder,
    pub token_gaps: Recorder,
}

impl Counts {
    pub fn requests(&self) -> u64 {
        self.failures + self.latencies.count()
    }

    pub fn merge(&mut self, other: &Self) {
        self.failures += other.failures;
        self.bytes += other.bytes;
        self.latencies.merge(&other.latencies);
        self.tokens += other.tokens;
        self.first_tokens.merge(&other.first_tokens);
        self.token_gaps.merge(&other.token_gaps);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub id: String,
    pub operation: Operation,
    /// An HTTP status code, or a word such as `timed_out`.
    pub status: String,
    pub message: String,
    /// By the worker's clock, in RFC 3339.
    pub start: String,
    /// From the start of the test.
    pub start_seconds: f64,
    pub duration_seconds: f64,
}

/// Leaves the `most` that started first, in order.
pub(super) fn keep_earliest(failures: &mut Vec<Failure>, most: usize) {
    failures.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
    failures.truncate(most);
}
