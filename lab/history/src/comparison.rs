//! Baselines, and whether a value has regressed from one. Nothing here reads a clock.

use std::{collections::BTreeSet, fmt, str::FromStr, time::Duration};

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use tensorferry_workload::{Better, Metric};

use crate::{
    Run,
    baseline::{Baseline, EarlierValues},
};

const DEFAULT_THRESHOLD: f64 = 0.1;
/// No spread excuses a value that is more than this many times worse than its baseline.
const WORST_NOISE_FACTOR: f64 = 4.0;
/// A run dated further ahead than any wrong time zone explains would never leave the window.
const CLOCK_SKEW: TimeDelta = TimeDelta::days(1);

/// How runs are judged.
#[derive(Clone, Debug)]
pub struct Policy {
    /// How old a run may be and still count towards a baseline.
    pub window: Duration,
    /// None leaves it to [each metric](Self::statistic_for).
    pub statistic: Option<Statistic>,
    /// The last one for a metric wins, and then the last one for all metrics.
    pub thresholds: Vec<Threshold>,
}

/// Which of a metric's earlier values is its baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Statistic {
    Best,
    Median,
}

/// By what fraction of its baseline a metric may be worse: `5%` for all, or `NAME=5%`.
#[derive(Clone, Debug, PartialEq)]
pub struct Threshold {
    pub metric: Option<String>,
    pub fraction: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regressed,
    Ok,
    /// Better than the baseline by more than the threshold and the spread.
    Improved,
    NoBaseline,
    /// Its run is invalid, so its value says nothing.
    Invalid,
}

/// One metric of one run, against its baseline.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub better: Better,
    pub baseline: Option<f64>,
    pub baseline_runs: usize,
    pub value: f64,
    /// As a fraction of the baseline. None without one, or when the value has left zero.
    pub change: Option<f64>,
    pub threshold: f64,
    /// The change that noise explains, as a fraction of the baseline.
    pub spread: Option<f64>,
    pub verdict: Verdict,
}

impl Policy {
    /// When the oldest run that counts at `now` was created.
    pub fn window_start(&self, now: DateTime<Utc>) -> DateTime<Utc> {
        let window = TimeDelta::from_std(self.window).unwrap_or(TimeDelta::MAX);
        now.checked_sub_signed(window).unwrap_or_default().max(DateTime::UNIX_EPOCH)
    }

    /// Those of `stored` that `run` is judged by. It is never its own baseline.
    pub fn basis<'a>(&self, run: &Run, stored: &'a [Run], now: DateTime<Utc>) -> Vec<&'a Run> {
        let window = self.window_start(now)..=now + CLOCK_SKEW;
        let matching = stored.iter().filter(|other| other.series == run.series);
        let recent = matching.filter(|other| window.contains(&other.created));
        recent.filter(|other| other.counts() && other.id != run.id).collect()
    }

    /// Judges each metric of `run`, in order of name.
    pub fn compare<'a>(&self, run: &'a Run, basis: &[&Run]) -> Vec<(&'a str, Comparison)> {
        let comparisons = run.metrics.iter().map(|(name, &metric)| {
            let mut earlier = EarlierValues::default();
            basis
                .iter()
                .filter_map(|other| other.metrics.get(name))
                .for_each(|&it| earlier.add(it));
            (name.as_str(), self.judge(run, name, metric, &earlier))
        });
        comparisons.collect()
    }

    /// The metrics of the newest run of `basis` that `run` lacks.
    pub fn missing<'a>(run: &Run, basis: &[&'a Run]) -> BTreeSet<&'a str> {
        let newest = basis.iter().max_by_key(|other| other.created);
        let names = newest.into_iter().flat_map(|newest| newest.metrics.keys());
        names.filter(|name| !run.metrics.contains_key(*name)).map(String::as_str).collect()
    }

    /// The best of noisy values is a lucky one, so a metric that has a spread gets the median.
    pub fn statistic_for(&self, metric: &Metric) -> Statistic {
        let usual = if metric.spread.is_some() { Statistic::Median } else { Statistic::Best };
        self.statistic.unwrap_or(usual)
    }

    pub(crate) fn judge(
        &self,
        run: &Run,
        name: &str,
        metric: Metric,
        earlier: &EarlierValues,
    ) -> Comparison {
        let Metric { value, better, .. } = metric;
        let baseline = earlier.baseline(self.statistic_for(&metric), better);
        let change = baseline.map(|baseline| match value - baseline.value {
            0.0 => 0.0,
            difference => difference / baseline.value.abs(),
        });
        let mut comparison = Comparison {
            better,
            baseline: baseline.map(|baseline| baseline.value),
            baseline_runs: baseline.map_or(0, |baseline| baseline.runs),
            value,
            change: change.filter(|change| change.is_finite()),
            threshold: self.threshold(name),
            spread: baseline.and_then(|baseline| relative_spread(metric, baseline)),
            verdict: Verdict::Ok,
        };
        // In binary, 1.1 is a hair more than 10% above 1.
        let beyond = comparison.tolerance() + 1e-12;
        comparison.verdict = match change.map(|up| if better == Better::Higher { up } else { -up })
        {
            _ if run.invalid.is_some() => Verdict::Invalid,
            None => Verdict::NoBaseline,
            Some(gain) if gain < -beyond => Verdict::Regressed,
            Some(gain) if gain > beyond => Verdict::Improved,
            Some(_) => Verdict::Ok,
        };
        comparison
    }

    fn threshold(&self, name: &str) -> f64 {
        let last_for =
            |metric| self.thresholds.iter().rfind(|given| given.metric.as_deref() == metric);
        let given = last_for(Some(name)).or_else(|| last_for(None));
        given.map_or(DEFAULT_THRESHOLD, |given| given.fraction)
    }
}

/// The spreads of a value and of its baseline together, as a fraction of the baseline.
fn relative_spread(metric: Metric, baseline: Baseline) -> Option<f64> {
    let scale = Some(baseline.value.abs()).filter(|&scale| scale > 0.0)?;
    let both = metric.spread.into_iter().chain(baseline.spread);
    let most = match metric.better {
        Better::Higher => 1.0 - 1.0 / WORST_NOISE_FACTOR,
        Better::Lower => WORST_NOISE_FACTOR - 1.0,
    };
    Some((both.reduce(f64::hypot)? / scale).min(most))
}

impl Comparison {
    /// The largest change that is neither a regression nor an improvement.
    pub fn tolerance(&self) -> f64 {
        self.threshold.max(self.spread.unwrap_or(0.0))
    }

    /// The change for people: `-12.5%`.
    pub fn change_text(&self) -> String {
        match (self.change, self.baseline) {
            (Some(change), _) => format!("{:+.1}%", change * 100.0),
            (None, Some(_)) => "from zero".to_owned(),
            (None, None) => "-".to_owned(),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Regressed => "regressed",
            Self::Ok => "ok",
            Self::Improved => "improved",
            Self::NoBaseline => "no baseline",
            Self::Invalid => "invalid",
        })
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(if *self == Self::Best { "best" } else { "median" })
    }
}

impl FromStr for Statistic {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Best, Self::Median].into_iter();
        all.find(|each| each.to_string().eq_ignore_ascii_case(text)).ok_or("use best or median")
    }
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (metric, amount) = match text.rsplit_once('=') {
            Some((metric, amount)) => (Some(metric.trim().to_owned()), amount.trim()),
            None => (None, text.trim()),
        };
        let percent = amount.trim_end_matches('%').trim().parse::<f64>().ok();
        let percent = percent
            .filter(|percent| percent.is_finite() && *percent >= 0.0)
            .ok_or("write a percentage, such as 5% or NAME=5%")?;
        if !amount.ends_with('%') && percent > 0.0 && percent < 1.0 {
            let as_fraction = (percent * 100.0) as f32;
            return Err(format!("it could mean {percent}% or {as_fraction}%; write the % sign"));
        }
        Ok(Self { metric, fraction: percent / 100.0 })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use tensorferry_workload::BenchmarkResult;

    use super::*;

    pub(crate) fn day(number: i64) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH + TimeDelta::days(20_000 + number)
    }

    pub(crate) fn merged(on_day: i64, value: f64, better: Better) -> Run {
        let mut result = BenchmarkResult::new("b", ()).metric("m", value, better);
        result.created = day(on_day).to_rfc3339();
        Run { post_merge: true, ..Run::new(result).unwrap() }
    }

    pub(crate) fn policy(statistic: Statistic, thresholds: &[&str]) -> Policy {
        let thresholds = thresholds.iter().map(|text| text.parse().unwrap()).collect();
        Policy { window: Duration::from_secs(14 * 86_400), statistic: Some(statistic), thresholds }
    }

    fn compared(policy: &Policy, run: &Run, stored: &[Run]) -> Comparison {
        policy.compare(run, &policy.basis(run, stored, day(0))).remove(0).1
    }

    #[test]
    fn only_recent_valid_matching_post_merge_runs_make_a_baseline() {
        let higher = |day, value| merged(day, value, Better::Higher);
        let run = higher(0, 999.0);
        let stored = [
            higher(-14, 100.0),
            higher(-2, 70.0),
            higher(-1, 80.0),
            higher(-1, 60.0),
            higher(-15, 500.0),
            higher(2, 501.0),
            Run { post_merge: false, ..higher(-1, 502.0) },
            Run { invalid: Some("noisy".into()), ..higher(-1, 503.0) },
            Run { series: "another".into(), ..higher(-1, 504.0) },
            run.clone(),
        ];
        let best = compared(&policy(Statistic::Best, &[]), &run, &stored);
        assert_eq!((best.baseline, best.baseline_runs), (Some(100.0), 4));
        let median = policy(Statistic::Median, &[]);
        assert_eq!(compared(&median, &run, &stored).baseline, Some(75.0));
        assert_eq!(compared(&median, &run, &stored[1..]).baseline, Some(70.0));
        assert_eq!(compared(&median, &run, &stored[4..]).verdict, Verdict::NoBaseline);
    }

    #[test]
    fn a_metric_regresses_only_past_its_threshold_in_its_own_direction() {
        use Better::*;
        use Verdict::*;
        for (better, baseline, value, verdict) in [
            (Higher, 100.0, 90.0, Ok),
            (Higher, 100.0, 89.99, Regressed),
            (Higher, 100.0, 120.0, Improved),
            (Lower, 1.0, 1.1, Ok),
            (Lower, 1.0, 1.101, Regressed),
            (Lower, 1.0, 0.5, Improved),
            (Lower, 0.0, 0.0, Ok),
            (Lower, 0.0, 1.0, Regressed),
            (Higher, 0.0, 1.0, Improved),
            (Higher, -10.0, -10.5, Ok),
            (Higher, -10.0, -12.0, Regressed),
        ] {
            let (run, stored) = (merged(0, value, better), [merged(-1, baseline, better)]);
            let found = compared(&policy(Statistic::Best, &[]), &run, &stored);
            assert_eq!(found.verdict, verdict, "{baseline} to {value}, {better:?}");
        }
    }

    #[test]
    fn a_change_within_the_spread_is_no_regression_but_noise_excuses_only_so_much() {
        use Better::*;
        use Verdict::*;
        let noisy = |day, (value, spread), better| {
            let mut run = merged(day, value, better);
            run.metrics.get_mut("m").unwrap().spread = Some(spread);
            run
        };
        let steady = [(100.0, 1.0)];
        let restless = [(70.0, 1.0), (85.0, 1.0), (100.0, 1.0), (115.0, 1.0), (400.0, 1.0)];
        for (better, earlier, now, verdict) in [
            (Higher, &steady[..], (85.0, 1.0), Regressed),
            (Higher, &steady, (85.0, 20.0), Ok),
            (Higher, &[(100.0, 30.0)], (75.0, 1.0), Ok),
            (Higher, &[(100.0, 30.0)], (65.0, 1.0), Regressed),
            (Higher, &restless, (60.0, 1.0), Ok),
            (Higher, &restless, (35.0, 1.0), Regressed),
            (Higher, &[(100.0, 500.0)], (24.0, 500.0), Regressed),
            (Lower, &steady, (300.0, 250.0), Ok),
            (Lower, &steady, (500.0, 450.0), Regressed),
            (Lower, &[(0.0, 0.0)], (1.0, 5.0), Regressed),
        ] {
            let stored = Vec::from_iter(earlier.iter().map(|&it| noisy(-1, it, better)));
            let policy = Policy { statistic: None, ..policy(Statistic::Best, &[]) };
            let found = compared(&policy, &noisy(0, now, better), &stored);
            assert_eq!(found.verdict, verdict, "{earlier:?} to {now:?}");
        }
    }

    #[test]
    fn a_metrics_own_threshold_beats_the_general_one() {
        let policy = policy(Statistic::Best, &["m=25%", "0.5%", "a=b=20"]);
        assert_eq!(["m", "other", "a=b"].map(|name| policy.threshold(name)), [0.25, 0.005, 0.2]);
        for refused in ["0.2", "-5%", "NaN", "m="] {
            assert!(refused.parse::<Threshold>().is_err(), "{refused}");
        }
    }
}
