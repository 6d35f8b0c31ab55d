//! How much a figure varied within one run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Recorder;

const MOST_SLICES: usize = 16;

/// The distance between the highest and the lowest of `values`, less the outer tenth at each end.
/// None for fewer than two.
pub fn spread(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
    values.sort_by(f64::total_cmp);
    let outer = (values.len() + 2) / 10;
    (values.len() > 1).then(|| values[values.len() - 1 - outer] - values[outer])
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// Durations in the order of their calls, in up to 16 slices of equal count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slices {
    slices: Vec<Recorder>,
    /// A slice is full at two to this power.
    doublings: u32,
}

impl Slices {
    pub fn record(&mut self, duration: Duration) {
        if self.slices.last().is_none_or(|last| last.count() >> self.doublings > 0) {
            if self.slices.len() == MOST_SLICES {
                self.slices = self.slices.chunks(2).map(sum).collect();
                self.doublings += 1;
            }
            self.slices.push(Recorder::default());
        }
        self.slices.last_mut().expect("one was pushed").record(duration);
    }

    /// Adds the calls of a caller that ran beside this one, so that each slice stays one period.
    pub fn merge(&mut self, other: &Self) {
        let mut shorter = other.clone();
        if shorter.slices.len() > self.slices.len() {
            std::mem::swap(self, &mut shorter);
        }
        let (ours, theirs) = (self.slices.len(), shorter.slices.len());
        for (index, slice) in shorter.slices.iter().enumerate() {
            self.slices[index * ours / theirs].merge(slice);
        }
    }

    pub fn whole(&self) -> Recorder {
        sum(&self.slices)
    }

    /// In seconds.
    pub fn percentile_spread(&self, percentile: f64) -> Option<f64> {
        let each = self.filled().filter_map(|slice| slice.percentile(percentile));
        spread(each.map(|time| time.as_secs_f64()))
    }

    /// The spread of a rate that these calls gave, in that rate's unit.
    pub fn rate_spread(&self, rate: f64) -> Option<f64> {
        let pace = |of: &Recorder| of.count() as f64 / of.total().as_secs_f64();
        Some(spread(self.filled().map(pace))? / pace(&self.whole()) * rate)
    }

    /// The last slice may have too few calls to compare.
    fn filled(&self) -> impl Iterator<Item = &Recorder> {
        self.slices.iter().filter(|slice| (slice.count() * 2) >> self.doublings > 0)
    }
}

fn sum(slices: &[Recorder]) -> Recorder {
    let mut sum = Recorder::default();
    slices.iter().for_each(|slice| sum.merge(slice));
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sliced(milliseconds: impl IntoIterator<Item = u64>) -> Slices {
        let mut slices = Slices::default();
        milliseconds.into_iter().for_each(|each| slices.record(Duration::from_millis(each)));
        slices
    }

    #[test]
    fn a_slow_period_is_spread_but_calls_that_differ_all_along_are_not() {
        let mixed = sliced((0..4097).map(|call| 10 + call % 2 * 30));
        assert_eq!((mixed.whole().count(), mixed.rate_spread(1.0)), (4097, Some(0.0)));
        let mut slowed = sliced((0..1024).map(|call| if call < 512 { 10 } else { 40 }));
        slowed.merge(&sliced([10, 10, 10, 10, 40, 40, 40, 40]));
        assert!((slowed.percentile_spread(50.0).unwrap() - 0.03).abs() < 1e-3);
        assert!((slowed.rate_spread(40.0).unwrap() - 75.0).abs() < 1e-6);
    }

    #[test]
    fn one_value_has_no_spread_and_one_outlier_among_many_adds_none() {
        assert_eq!([spread([]), spread([3.0]), spread([3.0, 1.0])], [None, None, Some(2.0)]);
        assert_eq!(spread([1.0; 9].into_iter().chain([50.0])), Some(0.0));
    }
}
