//! One metric's earlier values, and the baseline that they give.

use tensorferry_workload::{Better, Metric};

use crate::Statistic;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Baseline {
    pub value: f64,
    /// How many runs it was drawn from.
    pub runs: usize,
    /// How far they varied, within a run or from one to the next. None if none has a spread.
    pub spread: Option<f64>,
}

/// Both lists are kept in rising order, so that a window can slide over many runs.
#[derive(Default)]
pub(crate) struct EarlierValues {
    values: Vec<f64>,
    spreads: Vec<f64>,
}

impl EarlierValues {
    pub fn add(&mut self, metric: Metric) {
        self.lists(metric).for_each(|(list, value)| list.insert(place(list, value), value));
    }

    /// `metric` must have been added.
    pub fn remove(&mut self, metric: Metric) {
        self.lists(metric).for_each(|(list, value)| _ = list.remove(place(list, value)));
    }

    fn lists(&mut self, metric: Metric) -> impl Iterator<Item = (&mut Vec<f64>, f64)> {
        let spread = metric.spread.map(|spread| (&mut self.spreads, spread));
        [(&mut self.values, metric.value)].into_iter().chain(spread)
    }

    pub fn baseline(&self, statistic: Statistic, better: Better) -> Option<Baseline> {
        let value = match (statistic, better) {
            (Statistic::Best, Better::Higher) => *self.values.last()?,
            (Statistic::Best, Better::Lower) => *self.values.first()?,
            (Statistic::Median, _) => median(&self.values)?,
        };
        let spread = median(&self.spreads).map(|within| within.max(self.between_runs()));
        Some(Baseline { value, runs: self.values.len(), spread })
    }

    /// Twice the range of the middle half, which is about three standard deviations, and which no
    /// single odd run moves. Fewer than four runs have only their whole range.
    fn between_runs(&self) -> f64 {
        let outer = self.values.len() / 4;
        let range = self.values[self.values.len() - 1 - outer] - self.values[outer];
        if outer == 0 { range } else { 2.0 * range }
    }
}

fn place(ascending: &[f64], value: f64) -> usize {
    ascending.partition_point(|&other| other < value)
}

fn median(ascending: &[f64]) -> Option<f64> {
    let count = ascending.len();
    Some(ascending.get(count / 2)?.midpoint(ascending[(count - 1) / 2]))
}
