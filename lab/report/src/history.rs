//! The reports of `history`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tensorferry_history::{Comparison, Point, Policy, Run, Series, Trend, Verdict};
use tensorferry_workload::Better;

use crate::{
    Part, Report,
    chart::{ALERT, COLOURS, Chart, MUTED, Scale, Style},
    settings,
    table::{Cell, Table, Unit},
};

const RUN_COLUMNS: [&str; 10] = [
    "id",
    "created",
    "benchmark",
    "kind",
    "commit",
    "branch",
    "pull request",
    "host",
    "invalid",
    "build",
];

/// One metric of two runs.
#[derive(Serialize)]
pub struct SideBySide {
    a: Option<f64>,
    b: Option<f64>,
    /// As a fraction of `a`.
    change: Option<f64>,
    verdict: &'static str,
    #[serde(skip)]
    change_text: Option<String>,
}

impl SideBySide {
    /// `compared` is B against A.
    pub fn new(
        a: Option<f64>,
        b: Option<f64>,
        compared: Option<&Comparison>,
        is_valid: bool,
    ) -> Self {
        let is_past_threshold = compared.is_some_and(|of| {
            of.spread.is_some() && of.change.is_some_and(|change| change.abs() > of.threshold)
        });
        let verdict = match compared.map(|of| of.verdict) {
            None => "only_in_a",
            Some(_) if a.is_none() => "only_in_b",
            Some(_) if !is_valid => "invalid",
            Some(Verdict::Regressed) => "worse",
            Some(Verdict::Improved) => "better",
            Some(_) if is_past_threshold => "within_spread",
            Some(_) => "same",
        };
        let change = compared.and_then(|of| of.change);
        Self { a, b, change, verdict, change_text: compared.map(Comparison::change_text) }
    }
}

/// One run against its baselines, with the metrics that it lacks.
pub fn check(
    run: &Run,
    comparisons: &[(&str, Comparison)],
    missing: &BTreeSet<&str>,
    remarks: &[String],
    problems: &[String],
) -> Report {
    let mut data = Table::new(comparison_columns());
    comparisons.iter().for_each(|(name, of)| data.push(comparison_cells(name, of)));
    for name in missing {
        let cells = [Cell::text(name)].into_iter().chain([const { Cell::Empty }; 4]);
        data.push(cells.chain([Cell::Alert("missing".into())]));
    }
    let mut parts = vec![Part::Table(data.clone())];
    if comparisons.iter().any(|(_, of)| of.tolerance() > of.threshold) {
        parts.push(Part::Note("Thresholds are widened to the spread of the runs.".into()));
    }
    parts.extend(remarks.iter().cloned().map(Part::Note));
    parts.extend(problems.iter().cloned().map(Part::Alert));
    Report { title: run.benchmark.clone(), parts, data }
}

/// Two runs, each with the name that it was given by.
pub fn compare(runs: [(&str, &Run); 2], metrics: &BTreeMap<&str, SideBySide>) -> Report {
    use Unit::{Number, Percent, Text};
    let mut parts = Vec::new();
    for (side, (name, run)) in ["A", "B"].into_iter().zip(runs) {
        let when = Unit::Time.show(run.created.timestamp() as f64);
        let invalid = run.invalid.iter().map(|why| format!("; invalid: {why}")).collect::<String>();
        parts.push(Part::Note(format!("{side} is {name}: {}, {when} UTC{invalid}", run.benchmark)));
    }
    let names = ["metric", "A", "B", "change", "B is"];
    let mut data = Table::new(names.into_iter().zip([Text, Number, Number, Percent, Text]));
    for (name, of) in metrics {
        let measure = |value| Cell::Measure(value, Unit::of_metric(name));
        let [a, b] = [of.a, of.b].map(|value| value.map_or(Cell::Empty, measure));
        let verdict = Cell::text(match of.verdict {
            "only_in_a" => "missing",
            "only_in_b" => "new",
            "within_spread" => "within the spread",
            word => word,
        });
        data.push([Cell::text(name), a, b, Cell::optional(&of.change_text), verdict]);
    }
    parts.push(Part::Table(data.clone()));
    let mut differences = Table::new(["setting that differs", "A", "B"].map(|name| (name, Text)));
    for (name, [a, b]) in runs[0].1.config_differences(runs[1].1) {
        differences.push([Cell::Text(name), Cell::text(a), Cell::text(b)]);
    }
    parts.extend((!differences.rows.is_empty()).then_some(Part::Table(differences)));
    Report { title: "Two runs".into(), parts, data }
}

/// A row for each run.
pub fn list(runs: &[Run]) -> Report {
    let mut data = Table::new(RUN_COLUMNS.map(|name| (name, Unit::Text)));
    runs.iter().for_each(|run| data.push(run_cells(run)));
    let parts = vec![Part::Table(data.select(&RUN_COLUMNS[..9]))];
    Report { title: "Runs".into(), parts, data }
}

/// Each metric's trend with its baseline and regressions.
pub fn trends(all: &[Series], policy: &Policy) -> Report {
    let days = policy.window.as_secs_f64() / 86_400.0;
    let statistic = match policy.statistic {
        Some(statistic) => format!("{statistic} value"),
        None => "best value, or for a metric with a spread the median,".into(),
    };
    let mut parts = present_regressions(all);
    parts.push(Part::Note(format!(
        "Each run is compared with the {statistic} of the valid post-merge runs in the {} days \
         before it. Times are in UTC.",
        Unit::Number.show(days)
    )));
    let texts = RUN_COLUMNS.into_iter().chain(["config"]).map(|name| (name, Unit::Text));
    let mut data = Table::new(texts.chain(comparison_columns()));
    for series in all {
        parts.extend(section(series, &label(series.newest, all)));
        for Trend { metric, points } in &series.trends {
            for Point { run, comparison } in points {
                let cells = run_cells(run).into_iter().chain([Cell::text(&run.config)]);
                let mut compared = comparison_cells(metric, comparison);
                compared[3] = comparison.change.map_or(Cell::Empty, Cell::Number);
                data.push(cells.chain(compared));
            }
        }
    }
    Report { title: "Benchmark history".into(), parts, data }
}

/// Those of each series' newest post-merge run, and of a pull request that is newer.
fn present_regressions(all: &[Series]) -> Vec<Part> {
    let mut table = regression_table();
    for Series { newest, merged, trends } in all {
        let is_present =
            |run: &Run| run.id == newest.id || merged.is_some_and(|it| it.id == run.id);
        for Trend { metric, points } in trends {
            let present = points.iter().filter(|at| is_regression(at) && is_present(at.run));
            present.for_each(|point| table.push(regression_cells(metric, point)));
        }
    }
    match table.rows.len() {
        0 => vec![Part::Note(
            "No present regression: the latest runs are within their thresholds.".into(),
        )],
        count => vec![Part::Alert(format!("Present regressions: {count}")), Part::Table(table)],
    }
}

fn regression_table() -> Table {
    let text = |name| (name, Unit::Text);
    let columns = [text("benchmark")].into_iter().chain(comparison_columns().take(5));
    Table::new(
        columns.chain([("created", Unit::Time)]).chain(["kind", "commit", "build"].map(text)),
    )
}

fn regression_cells(metric: &str, Point { run, comparison }: &Point) -> Vec<Cell> {
    let [_, _, benchmark, kind, commit, ..] = run_cells(run);
    let [metric, baseline, value, _, threshold, _] = comparison_cells(metric, comparison);
    let change = Cell::Alert(comparison.change_text());
    let created = Cell::Number(run.created.timestamp() as f64);
    let link = |url| Cell::Link("build".into(), url);
    let build = run.provenance.build_url.clone().map_or(Cell::Empty, link);
    vec![benchmark, metric, baseline, value, change, threshold, created, kind, commit, build]
}

/// The benchmark, with the settings that tell this series from its others.
fn label(run: &Run, all: &[Series]) -> String {
    let others = all.iter().map(|series| series.newest).filter(|it| it.benchmark == run.benchmark);
    let differences = BTreeMap::from_iter(others.flat_map(|other| run.config_differences(other)));
    let own = differences.iter().filter(|(_, [ours, _])| !ours.is_null());
    own.fold(run.benchmark.clone(), |label, (name, [ours, _])| format!("{label}, {name} {ours}"))
}

fn section(series: &Series, label: &str) -> Vec<Part> {
    let newest = series.newest;
    let mut latest = Table::new(comparison_columns());
    let mut regressions = regression_table();
    let mut regressed = Vec::new();
    for Trend { metric, points } in &series.trends {
        for point in points {
            if point.run.id == newest.id {
                latest.push(comparison_cells(metric, &point.comparison));
            }
            if is_regression(point) {
                regressed.push((metric, point));
            }
        }
    }
    regressed.sort_by_key(|(_, point)| std::cmp::Reverse(point.run.created));
    regressed.iter().for_each(|(metric, point)| regressions.push(regression_cells(metric, point)));
    let when = Unit::Time.show(newest.created.timestamp() as f64);
    let mut parts = vec![
        Part::Heading(newest.benchmark.clone()),
        Part::Note(format!(
            "{label}: the latest run is {} ({}, {when}).",
            newest.short_id(),
            newest.kind()
        )),
        Part::Table(latest),
    ];
    let mut trends = Vec::from_iter(&series.trends);
    trends.sort_by_key(|trend| !trend.points.last().is_some_and(is_regression));
    parts.extend(trends.into_iter().map(|trend| Part::Chart(chart(trend))));
    if !regressions.rows.is_empty() {
        parts.push(Part::Details(format!("Regressions: {}", regressions.rows.len()), regressions));
    }
    parts.push(Part::Details("Configuration".into(), settings(&newest.config)));
    parts
}

fn is_regression(point: &Point) -> bool {
    point.comparison.verdict == Verdict::Regressed
}

fn chart(Trend { metric, points }: &Trend) -> Chart {
    let higher = points.last().is_some_and(|point| point.comparison.better == Better::Higher);
    let title = format!("{metric} ({} is better)", if higher { "higher" } else { "lower" });
    let mut chart = Chart::new(title, Scale::Dates, Scale::Linear(Unit::of_metric(metric)));
    let time = |point: &Point| point.run.created.timestamp_millis() as f64 / 1000.0;
    let values = |keep: fn(&Point) -> bool| {
        let kept = points.iter().filter(move |point| keep(point));
        kept.map(move |point| (time(point), point.comparison.value))
    };
    chart.line("post-merge", values(|point| point.run.counts()));
    let proposed = values(|point| !point.run.post_merge && point.run.invalid.is_none());
    chart.add("pull request", COLOURS[1], Style::Rings, proposed);
    let baseline =
        points.iter().filter_map(|point| Some((time(point), point.comparison.baseline?)));
    chart.add("baseline", MUTED, Style::Dashed, baseline);
    chart.add("invalid", MUTED, Style::Rings, values(|point| point.run.invalid.is_some()));
    chart.add("regression", ALERT, Style::Dots, values(is_regression));
    chart
}

fn comparison_columns() -> impl Iterator<Item = (&'static str, Unit)> {
    use Unit::{Number, Percent, Text};
    let names = ["metric", "baseline", "value", "change", "threshold", "verdict"];
    names.into_iter().zip([Text, Number, Number, Percent, Percent, Text])
}

fn comparison_cells(name: &str, of: &Comparison) -> [Cell; 6] {
    let measure = |value| Cell::Measure(value, Unit::of_metric(name));
    let verdict = if of.verdict == Verdict::Regressed { Cell::Alert } else { Cell::Text };
    [
        Cell::text(name),
        of.baseline.map_or(Cell::Empty, measure),
        measure(of.value),
        Cell::Text(of.change_text()),
        Cell::Number(of.threshold.max((of.spread.unwrap_or(0.0) * 1000.0).round() / 1000.0)),
        verdict(of.verdict.to_string()),
    ]
}

fn run_cells(run: &Run) -> [Cell; 10] {
    let from = &run.provenance;
    [
        Cell::text(run.short_id()),
        Cell::text(run.created.format("%Y-%m-%dT%H:%M:%SZ")),
        Cell::text(&run.benchmark),
        Cell::text(run.kind()),
        Cell::optional(&from.commit.as_ref().map(|_| from.short_commit())),
        Cell::optional(&from.branch),
        Cell::optional(&from.pull_request),
        Cell::optional(&from.host),
        Cell::optional(&run.invalid),
        Cell::optional(&from.build_url),
    ]
}
