//! Each metric over time, with every run judged by the runs before it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chrono::{DateTime, Utc};
use tensorferry_workload::Metric;

use crate::{Comparison, Policy, Run, baseline::EarlierValues};

/// Runs that match.
pub struct Series<'a> {
    pub newest: &'a Run,
    /// The newest valid post-merge run, which stands for the present code.
    pub merged: Option<&'a Run>,
    pub trends: Vec<Trend<'a>>,
}

pub struct Trend<'a> {
    pub metric: &'a str,
    /// Oldest first, and never empty.
    pub points: Vec<Point<'a>>,
}

pub struct Point<'a> {
    pub run: &'a Run,
    /// Against the baseline of the moment at which the run was created.
    pub comparison: Comparison,
}

/// The trends of `runs`, which are oldest first. Those before `since` only feed baselines.
pub fn trends<'a>(runs: &'a [Run], policy: &Policy, since: DateTime<Utc>) -> Vec<Series<'a>> {
    let mut matching = BTreeMap::<_, Vec<&Run>>::new();
    for run in runs {
        matching.entry((&run.benchmark, &run.series)).or_default().push(run);
    }
    let series = matching.into_values().filter_map(|runs| {
        let shown = || runs.iter().filter(|run| run.created >= since);
        let names: BTreeSet<_> = shown().flat_map(|run| run.metrics.keys()).collect();
        let trends = names.into_iter().map(|name| trend(name, &runs, policy, since)).collect();
        let merged = shown().rfind(|run| run.counts()).copied();
        Some(Series { newest: shown().next_back()?, merged, trends })
    });
    series.collect()
}

fn trend<'a>(name: &'a str, runs: &[&'a Run], policy: &Policy, since: DateTime<Utc>) -> Trend<'a> {
    let mut by_age = VecDeque::<(DateTime<Utc>, Metric)>::new();
    let (mut earlier, mut points) = (EarlierValues::default(), Vec::new());
    for (run, &metric) in runs.iter().filter_map(|&run| Some((run, run.metrics.get(name)?))) {
        while let Some(&(created, oldest)) = by_age.front()
            && created < policy.window_start(run.created)
        {
            by_age.pop_front();
            earlier.remove(oldest);
        }
        if run.created >= since {
            points.push(Point { run, comparison: policy.judge(run, name, metric, &earlier) });
        }
        if run.counts() {
            by_age.push_back((run.created, metric));
            earlier.add(metric);
        }
    }
    Trend { metric: name, points }
}

#[cfg(test)]
mod tests {
    use tensorferry_workload::Better;

    use super::*;
    use crate::{
        Statistic,
        comparison::tests::{day, merged, policy},
    };

    #[test]
    fn each_point_is_judged_as_check_would_have_judged_it_then() {
        let runs: Vec<Run> = (0..60)
            .map(|day| Run {
                post_merge: day % 5 != 0,
                ..merged(day, (day * 37 % 23) as f64, Better::Lower)
            })
            .collect();
        for statistic in [Statistic::Best, Statistic::Median] {
            let policy = policy(statistic, &[]);
            let series = trends(&runs, &policy, day(10));
            let points = &series[0].trends[0].points;
            assert_eq!(points.len(), 50);
            for (point, earlier) in points.iter().zip(10..) {
                let basis = policy.basis(point.run, &runs[..earlier], point.run.created);
                assert_eq!(point.comparison, policy.compare(point.run, &basis)[0].1);
            }
        }
    }
}
