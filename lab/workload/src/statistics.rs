//! Latency statistics.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use tensorferry_protocol::snapshot::Latencies;

/// The percentiles at which a [`Summary`] samples the distribution, closer together in the tail.
const CURVE: [f64; 19] = [
    0.0, 5.0, 10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0, 80.0, 90.0, 95.0, 98.0, 99.0, 99.5, 99.8,
    99.9, 99.99, 99.999,
];

/// Collects durations in constant memory. The mean, minimum and maximum are exact, and
/// percentiles are within 1%. It can travel in a message, and merges without loss.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Travelling", into = "Travelling")]
pub struct Recorder {
    histogram: Histogram<u64>,
    total: Duration,
    min: Duration,
    max: Duration,
}

/// The figures of a [`Recorder`] as results hold them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub count: u64,
    pub mean_seconds: f64,
    pub min_seconds: f64,
    pub max_seconds: f64,
    pub p50_seconds: f64,
    /// These three are None only in a summary that was cut to what is [supported](Self::supported).
    pub p90_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
    pub p999_seconds: Option<f64>,
    /// Pairs of a percentile and its latency in seconds, as far as the count can support.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub distribution: Vec<(f64, f64)>,
}

impl Summary {
    /// Without the percentiles that no sample lies beyond: p90 takes 10 samples, and p99 takes 100.
    pub fn supported(mut self) -> Self {
        let finest = (100.0 - 100.0 / self.count as f64).max(50.0);
        self.p90_seconds.take_if(|_| self.count < 10);
        self.p99_seconds.take_if(|_| self.count < 100);
        self.p999_seconds.take_if(|_| self.count < 1000);
        self.distribution.retain(|&(percentile, _)| percentile <= finest);
        self
    }
}

impl Default for Recorder {
    fn default() -> Self {
        let zero = Duration::ZERO;
        Self { histogram: Latencies::recorder(), total: zero, min: Duration::MAX, max: zero }
    }
}

impl Recorder {
    pub fn record(&mut self, latency: Duration) {
        self.record_many(latency, 1);
    }

    fn record_many(&mut self, latency: Duration, count: u64) {
        let nanoseconds = u64::try_from(latency.as_nanos()).unwrap_or(u64::MAX);
        if self.histogram.record_n(nanoseconds, count).is_err() {
            self.histogram.saturating_record_n(nanoseconds, count);
        }
        let sum = Duration::from_nanos(nanoseconds.saturating_mul(count));
        self.total = self.total.saturating_add(sum);
        self.min = self.min.min(latency);
        self.max = self.max.max(latency);
    }

    pub fn merge(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("the histogram grows as needed");
        self.total = self.total.saturating_add(other.total);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// The sum of all that was recorded.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// None if nothing was recorded.
    pub fn percentile(&self, percentile: f64) -> Option<Duration> {
        if self.histogram.is_empty() {
            return None;
        }
        // A bucket's upper edge can lie past the largest value in it.
        let edge = Duration::from_nanos(self.histogram.value_at_percentile(percentile));
        Some(edge.min(self.max).max(self.min))
    }

    /// None if nothing was recorded.
    pub fn summary(&self) -> Option<Summary> {
        let count = self.count();
        let at = |percentile| self.percentile(percentile).map(|latency| latency.as_secs_f64());
        let finest = 100.0 - 100.0 / count as f64;
        let supported = CURVE.into_iter().filter(|&percentile| percentile <= finest.max(90.0));
        Some(Summary {
            count,
            mean_seconds: self.total.as_secs_f64() / count as f64,
            min_seconds: self.min.as_secs_f64(),
            max_seconds: self.max.as_secs_f64(),
            p50_seconds: at(50.0)?,
            p90_seconds: at(90.0),
            p99_seconds: at(99.0),
            p999_seconds: at(99.9),
            distribution: supported.filter_map(|p| Some((p, at(p)?))).collect(),
        })
    }
}

/// Only the buckets are known, so here the mean, minimum and maximum are within 1% too.
impl From<&Latencies> for Recorder {
    fn from(latencies: &Latencies) -> Self {
        let mut recorder = Self::default();
        for (latency, count) in latencies.buckets() {
            recorder.record_many(latency, count);
        }
        recorder
    }
}

/// Zero over no time.
pub(crate) fn per_second(count: u64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { count as f64 / time.as_secs_f64() }
}

#[derive(Serialize, Deserialize)]
struct Travelling {
    latencies: Latencies,
    total: Duration,
    min: Duration,
    max: Duration,
}

impl From<Recorder> for Travelling {
    fn from(Recorder { histogram, total, min, max }: Recorder) -> Self {
        Self { latencies: Latencies::from(&histogram), total, min, max }
    }
}

impl From<Travelling> for Recorder {
    fn from(Travelling { latencies, total, min, max }: Travelling) -> Self {
        Self { total, min, max, ..Self::from(&latencies) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(milliseconds: impl Iterator<Item = u64>) -> Recorder {
        let mut recorder = Recorder::default();
        milliseconds.for_each(|each| recorder.record(Duration::from_millis(each)));
        recorder
    }

    #[test]
    fn extremes_and_mean_are_exact_and_percentiles_within_one_percent() {
        let summary = recorded(1..=10_000).summary().unwrap();
        assert_eq!((summary.count, summary.min_seconds, summary.max_seconds), (10_000, 1e-3, 10.0));
        assert!((summary.mean_seconds - 5.0005).abs() < 1e-9);
        let tail = [summary.p90_seconds, summary.p99_seconds, summary.p999_seconds];
        let found = [summary.p50_seconds].into_iter().chain(tail.map(Option::unwrap));
        for (found, exact) in found.zip([5.0, 9.0, 9.9, 9.99]) {
            assert!((found / exact - 1.0).abs() < 0.01 && found <= 10.0, "{found} for {exact}");
        }
    }

    #[test]
    fn parts_that_travelled_merge_into_the_whole() {
        let mut sum = Recorder::default();
        for part in [recorded(1..400), recorded(0..0), recorded(400..=1000)] {
            let sent = serde_json::to_string(&part).unwrap();
            sum.merge(&serde_json::from_str(&sent).unwrap());
        }
        assert_eq!(sum.summary(), recorded(1..=1000).summary());
    }

    #[test]
    fn a_percentile_is_supported_once_a_sample_lies_beyond_it() {
        for (count, shown) in [(9, 0), (10, 1), (99, 1), (100, 2), (999, 2), (1000, 3)] {
            let of = recorded(1..=count).summary().unwrap().supported();
            let tail = [of.p90_seconds, of.p99_seconds, of.p999_seconds];
            assert_eq!(tail.iter().flatten().count(), shown, "{count} samples");
        }
    }

    #[test]
    fn nothing_recorded_gives_no_figures() {
        assert_eq!(Recorder::default().summary(), None);
    }
}
