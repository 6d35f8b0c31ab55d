//! A load test's metrics, each with how far it varied while the load was steady.

use tensorferry_workload::{
    BenchmarkResult,
    Better::{self, Higher, Lower},
    load::{Figures, Outcome, StageFigures},
    spread,
};

/// A stage's seconds are averaged in up to this many periods, whose figures are compared.
const PERIODS: usize = 10;

type Figure = fn(&Figures) -> Option<f64>;

const FIGURES: [(&str, Better, Figure); 10] = [
    ("requests_per_second", Higher, |of| Some(of.requests_per_second)),
    ("bytes_per_second", Higher, |of| Some(of.bytes_per_second)),
    ("p50_seconds", Lower, |of| Some(of.latency.as_ref()?.p50_seconds)),
    ("p90_seconds", Lower, |of| of.latency.as_ref()?.p90_seconds),
    ("p99_seconds", Lower, |of| of.latency.as_ref()?.p99_seconds),
    ("tokens_per_second", Higher, |of| Some(of.stream.as_ref()?.tokens_per_second)),
    ("ttft_p50_seconds", Lower, |of| Some(of.stream.as_ref()?.ttft.p50_seconds)),
    ("ttft_p99_seconds", Lower, |of| of.stream.as_ref()?.ttft.p99_seconds),
    ("itl_p50_seconds", Lower, |of| Some(of.stream.as_ref()?.itl.as_ref()?.p50_seconds)),
    ("itl_p99_seconds", Lower, |of| of.stream.as_ref()?.itl.as_ref()?.p99_seconds),
];

pub fn add(mut result: BenchmarkResult, outcome: &Outcome) -> BenchmarkResult {
    let Outcome { total, stages, .. } = outcome;
    let overall =
        |figure| mean(stages.iter().filter_map(|stage| relative_spread(outcome, stage, figure)));
    let requests = total.requests as f64;
    result = result
        .metric_with_spread(
            "requests",
            requests,
            Higher,
            overall(FIGURES[0].2).map(|it| it * requests),
        )
        .metric_with_spread("failures", total.failures as f64, Lower, Some(0.0));
    for (name, better, figure) in FIGURES {
        let each = stages.iter().filter(|_| stages.len() > 1).map(|stage| {
            let relative = relative_spread(outcome, stage, figure);
            (format!("stage_{}_{name}", stage.stage), &stage.figures, relative)
        });
        for (name, of, relative) in each.chain([(name.to_owned(), total, overall(figure))]) {
            let value = figure(of).unwrap_or(f64::NAN);
            result = result.metric_with_spread(name, value, better, relative.map(|it| it * value));
        }
    }
    result
}

/// As a fraction of the figure. A ramp is no noise, so only seconds with all users count.
fn relative_spread(outcome: &Outcome, stage: &StageFigures, figure: Figure) -> Option<f64> {
    let steady = outcome.history.iter().filter(|second| {
        (second.stage, second.users) == (stage.stage, stage.users) && !second.is_sliver()
    });
    let values = Vec::from_iter(steady.filter_map(|second| figure(&second.figures)));
    let periods = values.chunks(values.len().div_ceil(PERIODS).max(1));
    let varied = spread(periods.filter_map(|period| mean(period.iter().copied())))?;
    Some(varied / mean(values.into_iter())?).filter(|relative| relative.is_finite())
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
    (count > 0.0).then(|| sum / count)
}
