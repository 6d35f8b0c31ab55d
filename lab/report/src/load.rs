//! The report on a load test.

use tensorferry_protocol::readable;
use tensorferry_workload::{
    Summary,
    load::{Failure, Figures, Outcome, Second, SizeFigures},
};

use crate::{
    Part, Report,
    chart::{ALERT, Chart, Scale, Style},
    table::{Cell, Table, Unit, latency_cells, latency_columns},
};

const SHOWN: [&str; 10] =
    ["scope", "users", "requests", "failures", "requests/s", "bytes/s", "p50", "p90", "p99", "max"];
const STREAMED: [&str; 7] =
    ["scope", "tokens", "tokens/s", "ttft p50", "ttft p99", "itl p50", "itl p99"];
const USERS: Scale = Scale::Linear(Unit::Count);
/// How many failed requests a terminal shows.
const PRINTED_FAILURES: usize = 10;

/// Picks one kind of time from a set of figures.
type Times = fn(&Figures) -> Option<&Summary>;
const LATENCY: Times = |of| of.latency.as_ref();
const FIRST_TOKEN: Times = |of| Some(&of.stream.as_ref()?.ttft);
const BETWEEN_TOKENS: Times = |of| of.stream.as_ref()?.itl.as_ref();

/// One second's figures, to print while the test runs.
pub fn live_line(second: &Second) -> String {
    let Second { stage, users, figures, .. } = second;
    let (rate, failures) = (readable::number(figures.requests_per_second), figures.failures);
    let [p50, p90, p99] = percentiles(figures.latency.as_ref()).map(readable::seconds);
    let moved = match &figures.stream {
        Some(stream) => format!("{} tokens/s", readable::number(stream.tokens_per_second)),
        None => readable::bytes_per_second(figures.bytes_per_second),
    };
    format!(
        "stage {stage}  {users} users  {rate} requests/s  {moved}  {failures} failed  \
         p50 {p50}  p90 {p90}  p99 {p99}"
    )
}

pub(crate) fn report(outcome: &Outcome) -> Report {
    use Unit::{Bytes, BytesPerSecond, Count, Number, Seconds, Text};
    let names = ["scope", "users", "length", "requests", "failures", "requests/s", "bytes"];
    let columns = names.into_iter().zip([Text, Count, Seconds, Count, Count, Number, Bytes]);
    let columns = columns.chain(latency_columns()).chain([("bytes/s", BytesPerSecond)]);
    let streamed =
        STREAMED[1..].iter().copied().zip([Count, Number, Seconds, Seconds, Seconds, Seconds]);
    let mut data = Table::new(columns.chain(streamed));
    for stage in &outcome.stages {
        data.push(row(format!("stage {}", stage.stage), Some(stage.users), &stage.figures));
    }
    if outcome.operations.len() > 1 {
        for (operation, figures) in &outcome.operations {
            data.push(row(operation.name().to_owned(), None, figures));
        }
    }
    if outcome.sizes.iter().any(|of| of.size_bytes != outcome.sizes[0].size_bytes) {
        for SizeFigures { size_bytes, operation, figures } in &outcome.sizes {
            let scope = format!("{} {}", operation.name(), readable::bytes(*size_bytes as f64));
            data.push(row(scope, None, figures));
        }
    }
    for of in outcome.nodes.iter().filter(|_| outcome.nodes.len() > 1) {
        data.push(row(format!("node {}", of.node), None, &of.figures));
    }
    data.push(row("total".to_owned(), None, &outcome.total));
    let mut parts = vec![Part::Table(data.select(&SHOWN))];
    if outcome.total.stream.is_some() {
        parts.push(Part::Table(data.select(&STREAMED)));
    }
    if outcome.resent_requests > 0 {
        parts.push(Part::Note(format!(
            "{} requests were sent again, as the server had closed their idle connection unread",
            outcome.resent_requests
        )));
    }
    for second in &outcome.history {
        data.push(row(format!("second {}", second.second), Some(second.users), &second.figures));
    }
    parts.push(Part::Heading("Over time".into()));
    parts.extend(over_time(outcome).into_iter().map(Part::Chart));
    parts.push(Part::Heading("By stage".into()));
    parts.extend(by_stage(outcome).map(Part::Chart));
    if outcome.total.failures > 0 {
        parts.extend(failures(outcome));
    }
    Report { parts, data, ..Report::default() }
}

fn row(scope: String, users: Option<u32>, of: &Figures) -> impl Iterator<Item = Cell> {
    let cells = [
        Cell::Text(scope),
        users.map_or(Cell::Empty, |users| Cell::count(users.into())),
        Cell::Number(of.seconds),
        Cell::count(of.requests),
        Cell::count(of.failures),
        Cell::Number(of.requests_per_second),
        Cell::count(of.bytes),
    ];
    let stream = of.stream.as_ref();
    let [ttft, itl] = [FIRST_TOKEN, BETWEEN_TOKENS].map(|times| times(of));
    let further = [
        Some(of.bytes_per_second),
        stream.map(|stream| stream.tokens as f64),
        stream.map(|stream| stream.tokens_per_second),
        ttft.map(|times| times.p50_seconds),
        ttft.and_then(|times| times.p99_seconds),
        itl.map(|times| times.p50_seconds),
        itl.and_then(|times| times.p99_seconds),
    ];
    cells.into_iter().chain(latency_cells(of.latency.as_ref())).chain(further.map(Cell::number))
}

fn percentiles(latency: Option<&Summary>) -> [f64; 3] {
    let known = latency.map(|of| [Some(of.p50_seconds), of.p90_seconds, of.p99_seconds]);
    known.unwrap_or_default().map(|seconds| seconds.unwrap_or(f64::NAN))
}

fn latency_chart(title: &str, x: Scale, points: &[(f64, &Figures)], times: Times) -> Chart {
    let mut chart = Chart::new(title, x, Scale::Log(Unit::Seconds));
    for (index, name) in ["p50", "p90", "p99"].into_iter().enumerate() {
        let line = points.iter().map(|(x, of)| (*x, percentiles(times(of))[index]));
        chart.line(name, line);
    }
    chart
}

fn over_time(outcome: &Outcome) -> Vec<Chart> {
    let whole = outcome.history.iter().filter(|second| !second.is_sliver());
    let end = |second: &Second| second.second as f64 + second.figures.seconds;
    let points: Vec<_> = whole.clone().map(|second| (end(second), &second.figures)).collect();
    let (time, number) = (Scale::Linear(Unit::Seconds), Scale::Linear(Unit::Number));
    let mut users = Chart::new("Users", time, USERS);
    users.line("users", whole.map(|second| (end(second), f64::from(second.users))));
    let mut rate = Chart::new("Requests a second", time, number);
    rate.line("all", points.iter().map(|(x, of)| (*x, of.requests_per_second)));
    if points.iter().any(|(_, of)| of.failures > 0) {
        let failed = points.iter().map(|(x, of)| (*x, of.failures as f64 / of.seconds));
        rate.add("failed", ALERT, Style::Line, failed);
    }
    let mut bytes = Chart::new("Bytes a second", time, Scale::Linear(Unit::BytesPerSecond));
    bytes.line("all", points.iter().map(|(x, of)| (*x, of.bytes_per_second)));
    let mut charts = vec![users, rate, latency_chart("Latency", time, &points, LATENCY), bytes];
    if outcome.total.stream.is_some() {
        let mut tokens = Chart::new("Tokens a second", time, number);
        let token_rate = |of: &Figures| of.stream.as_ref().map_or(0.0, |it| it.tokens_per_second);
        tokens.line("all", points.iter().map(|(x, of)| (*x, token_rate(of))));
        charts[3] = tokens;
        charts.push(latency_chart("Time to first token", time, &points, FIRST_TOKEN));
        charts.push(latency_chart("Time between tokens", time, &points, BETWEEN_TOKENS));
    }
    charts
}

fn by_stage(outcome: &Outcome) -> [Chart; 4] {
    let stages = outcome.stages.iter();
    let mut points: Vec<_> = stages.clone().map(|of| (f64::from(of.users), &of.figures)).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let number = Scale::Linear(Unit::Number);
    let mut rate = Chart::new("Requests a second against users", USERS, number);
    rate.line("stages", points.iter().map(|(users, of)| (*users, of.requests_per_second)));
    let stages = stages.map(|of| (format!("stage {}", of.stage), of.figures.latency.as_ref()));
    let operations = outcome.operations.iter().filter(|_| outcome.operations.len() > 1);
    let operations = operations.map(|(which, of)| (which.name().to_owned(), of.latency.as_ref()));
    [
        rate,
        latency_chart("Latency against users", USERS, &points, LATENCY),
        Chart::distributions("Latency by percentile", stages),
        Chart::distributions("Latency of each operation", operations),
    ]
}

fn failures(outcome: &Outcome) -> Vec<Part> {
    let mut statuses = Table::new([("status", Unit::Text), ("failures", Unit::Count)]);
    for (status, &count) in &outcome.failures_by_status {
        statuses.push([Cell::Alert(status.clone()), Cell::count(count)]);
    }
    let mut parts = vec![Part::Heading("Failures".into()), Part::Table(statuses)];
    let listed = &outcome.failed_requests;
    if !listed.is_empty() {
        parts.push(Part::Table(failure_table(&listed[..listed.len().min(PRINTED_FAILURES)])));
    }
    if listed.len() > PRINTED_FAILURES {
        let title = format!("The first {} of {}", listed.len(), outcome.total.failures);
        parts.push(Part::Details(title, failure_table(listed)));
    }
    parts
}

fn failure_table(failures: &[Failure]) -> Table {
    use Unit::{Seconds, Text};
    let names = ["start", "duration", "failed request", "status", "message"];
    let mut table = Table::new(names.into_iter().zip([Seconds, Seconds, Text, Text, Text]));
    for failure in failures {
        let times = [failure.start_seconds, failure.duration_seconds].map(Cell::Number);
        let texts = [&failure.id, &failure.status, &failure.message].map(Cell::text);
        table.push(times.into_iter().chain(texts));
    }
    table
}
