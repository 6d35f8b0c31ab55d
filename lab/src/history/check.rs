//! `history check`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use tensorferry_command::{Context, Outcome};
use tensorferry_history::{
    Comparison, Policy, Run, Utc, Verdict,
    store::{Filter, Store},
};
use tensorferry_protocol::readable::printable;
use tensorferry_report::history;

use super::{Database, Judging, Printing, read_one_result};
use crate::outputs::note;

/// How many of a benchmark's newest runs are searched for one that nearly matches.
const SEARCHED_RUNS: usize = 200;

#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// One result in the shared format; - is standard input
    file: PathBuf,
    #[command(flatten)]
    judging: Judging,
    /// Also exit 1 if no run matches, as after a change of machine or settings
    #[arg(long)]
    require_baseline: bool,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(arguments: Arguments, database: &Database, context: &Context) -> Result<Outcome> {
    let Arguments { file, judging, require_baseline, printing } = arguments;
    let run = &read_one_result(&file)?;
    let (policy, now) = (Policy::from(judging), Utc::now());
    let mut store = database.open()?;
    ensure!(
        store.exists(),
        "there is no history in {store}; check --db, or start a new one there with \
         `tensorferry history record {} --post-merge`",
        file.display()
    );
    let (series, since) = (Some(run.series.clone()), Some(policy.window_start(now)));
    let stored = store.find(&Filter { series, since, ..Filter::default() })?;
    let basis = policy.basis(run, &stored, now);
    let comparisons = policy.compare(run, &basis);
    let missing = Policy::missing(run, &basis);

    let named = policy.thresholds.iter().filter_map(|threshold| threshold.metric.as_ref());
    for name in named.filter(|name| !run.metrics.contains_key(*name)) {
        note(&format!("warning: --threshold names {name:?}, which this result does not have"));
    }

    let count = |verdict| comparisons.iter().filter(|(_, of)| of.verdict == verdict).count();
    let regressions = count(Verdict::Regressed);
    let compared = comparisons.len() - count(Verdict::NoBaseline);
    let statistics = run.metrics.values().map(|metric| policy.statistic_for(metric));
    let statistic = statistics.max().expect("a result has a metric");
    let against = match basis.len() {
        1 => "one post-merge run".to_owned(),
        runs => format!("the {statistic} of {runs} post-merge runs"),
    };
    let (mut problems, mut remarks) = (Vec::new(), Vec::new());
    match (&run.invalid, compared, regressions) {
        (Some(reason), ..) => problems.push(format!("this result is invalid, since {reason}")),
        (_, 0, _) if require_baseline => problems.push(no_baseline(run, &mut *store)?),
        (_, 0, _) => remarks.push(no_baseline(run, &mut *store)?),
        (_, _, 0) => {
            remarks.push(format!("no regression in {compared} metrics, against {against}"))
        }
        _ => problems
            .push(format!("{regressions} of {compared} metrics regressed, against {against}")),
    }
    let lacks = |name| format!("this result lacks {name:?}, which the last post-merge run has");
    problems.extend(missing.iter().map(lacks));
    for line in problems.iter_mut().chain(&mut remarks) {
        *line = format!("{}: {line}", run.benchmark);
        if printing.is_json(context) {
            note(&printable(line));
        }
    }
    let report = history::check(run, &comparisons, &missing, &remarks, &problems);
    let document = json!({
        "id": run.id,
        "benchmark": run.benchmark,
        "baseline": statistic,
        "baseline_runs": basis.len(),
        "passed": problems.is_empty(),
        "problems": problems,
        "regressed": regressions > 0,
        "invalid": run.invalid,
        "metrics": BTreeMap::<_, Comparison>::from_iter(comparisons),
        "missing_metrics": missing,
    });
    printing.print(&document, &report, context)?;
    Ok(if problems.is_empty() { Outcome::Success } else { Outcome::Failure })
}

/// Says what sets the nearest post-merge run apart, so that a gate does not go blind unnoticed.
fn no_baseline(run: &Run, store: &mut dyn Store) -> Result<String> {
    let (benchmark, newest) = (Some(run.benchmark.clone()), Some(SEARCHED_RUNS));
    let others = store.find(&Filter { benchmark, newest, ..Filter::default() })?;
    let others = others.iter().rev().filter(|other| other.counts() && other.series != run.series);
    let nearest = others.map(|other| run.config_differences(other)).min_by_key(Vec::len);
    let differences = nearest
        .into_iter()
        .flatten()
        .map(|(name, [ours, theirs])| format!("{name} is {theirs} there and {ours} here"));
    let differences = Vec::from_iter(differences).join("; ");
    let hint = if differences.is_empty() { "" } else { ". In the nearest run, " };
    Ok(format!("no baseline: no matching valid post-merge run in the window{hint}{differences}"))
}
