//! What the workers of a stress test count.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Slices, Summary, statistics::per_second};

/// The counts of one worker, or of several merged.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    keys: Counts,
    batches: Counts,
    bytes: u64,
    errors: BTreeMap<String, ErrorCount>,
    /// Of the calls that succeeded.
    pub latencies: Slices,
    /// From the end of one batch to the end of the next.
    pub intervals: Slices,
    operation_time: Duration,
    /// From the barrier to the end of the last batch.
    wall_time: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub succeeded: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorCount {
    pub keys: u64,
    pub first_message: String,
}

/// Keys that failed for one cause. No key is in two of these.
#[derive(Clone, Debug)]
pub struct FailedKeys {
    pub keys: u64,
    pub error: &'static str,
    pub message: String,
}

/// A [`Tally`] as a result holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub keys: Counts,
    /// A batch fails if any of its keys does.
    pub batches: Counts,
    /// Of the keys that succeeded.
    pub bytes: u64,
    pub errors: BTreeMap<String, ErrorCount>,
    /// Of the batches that succeeded.
    pub latency: Option<Summary>,
    /// Over the time spent inside calls, summed over workers: the rate that one caller sees.
    pub by_operation_time: Rates,
    /// Over the time from the barrier to the end: the rate of all workers together.
    pub by_wall_time: Rates,
}

/// Of what succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub seconds: f64,
    pub keys_per_second: f64,
    pub batches_per_second: f64,
    pub bytes_per_second: f64,
}

/// An item of a stress result's `roles`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoleFigures {
    pub role: String,
    pub combined: Figures,
    pub workers: Vec<Figures>,
}

impl Tally {
    /// Counts a call on `keys` values of `value_bytes` each.
    pub fn batch(&mut self, keys: u64, value_bytes: u64, took: Duration, failed: Vec<FailedKeys>) {
        let succeeded = keys - failed.iter().map(|failed| failed.keys).sum::<u64>();
        self.keys.succeeded += succeeded;
        self.bytes += succeeded * value_bytes;
        self.operation_time += took;
        if failed.is_empty() {
            self.batches.succeeded += 1;
            self.latencies.record(took);
        } else {
            self.batches.failed += 1;
        }
        failed.into_iter().for_each(|failed| self.fail(failed));
    }

    /// Notes that a batch has ended, so long after the barrier.
    pub fn batch_ended(&mut self, wall_time: Duration) {
        self.intervals.record(wall_time.saturating_sub(self.wall_time));
        self.wall_time = wall_time;
    }

    pub fn sum(tallies: &[Self]) -> Self {
        let mut sum = Self::default();
        tallies.iter().for_each(|tally| sum.merge(tally));
        sum
    }

    /// Counts keys that failed without a call, such as those of a worker that did not start.
    pub fn fail(&mut self, FailedKeys { keys, error, message }: FailedKeys) {
        self.count_error(error, ErrorCount { keys, first_message: message });
    }

    fn count_error(&mut self, error: &str, count: ErrorCount) {
        self.keys.failed += count.keys;
        match self.errors.get_mut(error) {
            Some(known) => known.keys += count.keys,
            None => drop(self.errors.insert(error.to_owned(), count)),
        }
    }

    fn merge(&mut self, other: &Self) {
        self.keys.succeeded += other.keys.succeeded;
        other.errors.iter().for_each(|(error, count)| self.count_error(error, count.clone()));
        self.batches.succeeded += other.batches.succeeded;
        self.batches.failed += other.batches.failed;
        self.bytes += other.bytes;
        self.latencies.merge(&other.latencies);
        self.intervals.merge(&other.intervals);
        self.operation_time += other.operation_time;
        self.wall_time = self.wall_time.max(other.wall_time);
    }

    fn figures(&self) -> Figures {
        let rates = |time: Duration| Rates {
            seconds: time.as_secs_f64(),
            keys_per_second: per_second(self.keys.succeeded, time),
            batches_per_second: per_second(self.batches.succeeded, time),
            bytes_per_second: per_second(self.bytes, time),
        };
        Figures {
            keys: self.keys,
            batches: self.batches,
            bytes: self.bytes,
            errors: self.errors.clone(),
            latency: self.latencies.whole().summary(),
            by_operation_time: rates(self.operation_time),
            by_wall_time: rates(self.wall_time),
        }
    }
}

impl RoleFigures {
    pub fn new(role: &str, workers: &[Tally]) -> Self {
        let combined = Tally::sum(workers);
        let workers = workers.iter().map(Tally::figures).collect();
        Self { role: role.to_owned(), combined: combined.figures(), workers }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_batches_are_counted_apart_and_each_failure_once() {
        let failed = |keys, error| FailedKeys { keys, error, message: format!("{keys} keys") };
        let seconds = Duration::from_secs;
        let mut workers = [Tally::default(), Tally::default()];
        workers[0].batch(4, 100, seconds(1), vec![]);
        workers[0].batch(4, 100, seconds(3), vec![failed(1, "mismatch"), failed(2, "full")]);
        workers[0].batch_ended(seconds(5));
        workers[1].batch(3, 100, seconds(4), vec![failed(3, "full")]);
        workers[1].batch_ended(seconds(4));
        let all = RoleFigures::new("decode", &workers).combined;
        assert_eq!(all.keys, Counts { succeeded: 5, failed: 6 });
        assert_eq!(all.batches, Counts { succeeded: 1, failed: 2 });
        assert_eq!((all.errors["full"].keys, all.errors["mismatch"].keys), (5, 1));
        assert_eq!((all.bytes, all.latency.unwrap().max_seconds), (500, 1.0));
        assert_eq!(all.by_operation_time.bytes_per_second, 500.0 / 8.0);
        assert_eq!(all.by_wall_time.keys_per_second, 1.0);
    }
}
