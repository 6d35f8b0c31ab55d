//! The report on `bench` with batches.

use std::collections::BTreeMap;

use serde::Deserialize;
use tensorferry_workload::{Link, Summary};

use crate::{
    Part, Report,
    chart::{Chart, Scale},
    table::{Cell, Table, Unit, latency_cells, latency_columns},
};

/// What the report needs of an item of the result's `cases`.
#[derive(Deserialize)]
pub(crate) struct Case {
    transport: String,
    dtype: String,
    shape: Vec<u64>,
    bytes: u64,
    put: Figures,
    get: Figures,
}

#[derive(Deserialize)]
struct Figures {
    bytes_per_second: f64,
    cold_bytes_per_second: Option<f64>,
    latency: Option<Summary>,
    #[serde(default)]
    links: Vec<Link>,
}

/// An item of the result's `skipped`.
#[derive(Deserialize)]
pub(crate) struct Skipped {
    pub case: String,
    pub reason: String,
}

const SHOWN: [&str; 11] = [
    "shape",
    "dtype",
    "bytes",
    "operation",
    "transport",
    "bytes/s",
    "p50",
    "p90",
    "p99",
    "max",
    "cold bytes/s",
];

const OPERATIONS: [&str; 2] = ["put", "get"];

impl Case {
    fn figures(&self) -> [&Figures; 2] {
        [&self.put, &self.get]
    }

    fn shape(&self) -> String {
        self.shape.iter().map(u64::to_string).collect::<Vec<_>>().join("×")
    }
}

pub(crate) fn report(cases: &[Case]) -> Report {
    let data = table(cases);
    let mut lines = BTreeMap::<_, Vec<&Case>>::new();
    for case in cases {
        lines.entry(format!("{} {}", case.transport, case.dtype)).or_default().push(case);
    }
    lines.values_mut().for_each(|line| line.sort_by_key(|case| case.bytes));
    let mut parts = Vec::new();
    for (index, operation) in OPERATIONS.into_iter().enumerate() {
        let title = format!("Throughput of {operation}, by size and transport");
        let (size, rate) = (Scale::Log(Unit::Bytes), Scale::Linear(Unit::BytesPerSecond));
        let mut chart = Chart::new(title, size, rate);
        let point = |case: &&Case| (case.bytes as f64, case.figures()[index].bytes_per_second);
        lines.iter().for_each(|(name, line)| chart.line(name, line.iter().map(point)));
        parts.push(Part::Chart(chart));
    }
    for (index, operation) in OPERATIONS.into_iter().enumerate() {
        // A sweep has too many cases for one plot, so each line's largest stands for it.
        let largest = lines.iter().filter_map(|(name, line)| Some((name, line.last()?)));
        let summaries = largest.map(|(name, case)| {
            (format!("{name} {}", case.shape()), case.figures()[index].latency.as_ref())
        });
        let title = format!("Latency of {operation}, by percentile");
        parts.push(Part::Chart(Chart::distributions(title, summaries)));
    }
    parts.push(Part::Table(data.select(&SHOWN)));
    Report { parts, data, ..Report::default() }
}

fn table(cases: &[Case]) -> Table {
    use Unit::{Bytes, BytesPerSecond, Text};
    let names = ["transport", "dtype", "shape", "operation", "bytes", "bytes/s"];
    let columns = names.into_iter().zip([Text, Text, Text, Text, Bytes, BytesPerSecond]);
    let mut table =
        Table::new(columns.chain(latency_columns()).chain([("cold bytes/s", BytesPerSecond)]));
    for case in cases {
        for (operation, figures) in OPERATIONS.into_iter().zip(case.figures()) {
            let texts = [&Link::transports(&figures.links), &case.dtype, &case.shape(), operation]
                .map(Cell::text);
            let numbers = [Cell::count(case.bytes), Cell::Number(figures.bytes_per_second)];
            let latencies = latency_cells(figures.latency.as_ref());
            table.push(
                texts
                    .into_iter()
                    .chain(numbers)
                    .chain(latencies)
                    .chain([Cell::number(figures.cold_bytes_per_second)]),
            );
        }
    }
    table
}
