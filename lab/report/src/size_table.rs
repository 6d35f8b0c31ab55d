//! The report on `bench` by size and number of clients.

use std::collections::BTreeMap;

use tensorferry_workload::bench::TableRow;

use crate::{
    Part, Report,
    chart::{Chart, Scale},
    table::{Cell, Table, Unit, latency_cells, latency_columns},
};

const SHOWN: [&str; 11] = [
    "call",
    "transport",
    "clients",
    "size",
    "bytes/s",
    "calls/s",
    "calls",
    "p50",
    "p90",
    "p99",
    "max",
];

pub(crate) fn report(rows: &[TableRow]) -> Report {
    let mut parts = Vec::new();
    let mut plot = |what: &str, y: Scale, value: fn(&TableRow) -> Option<f64>| {
        for call in ["put", "get"] {
            let mut chart =
                Chart::new(format!("{what} of {call}, by size"), Scale::Log(Unit::Bytes), y);
            for (name, line) in lines(rows.iter().filter(|row| row.call == call)) {
                let point =
                    |row: &&TableRow| (row.size_bytes as f64, value(row).unwrap_or(f64::NAN));
                chart.line(name, line.iter().map(point));
            }
            parts.push(Part::Chart(chart));
        }
    };
    plot("Throughput", Scale::Linear(Unit::BytesPerSecond), |row| Some(row.bytes_per_second));
    plot("Median latency", Scale::Log(Unit::Seconds), |row| Some(row.p50_seconds));
    plot("p99 latency", Scale::Log(Unit::Seconds), |row| row.p99_seconds);
    let data = table(rows);
    parts.push(Part::Table(data.select(&SHOWN)));
    if rows.iter().any(|row| row.p99_seconds.is_none()) {
        parts.push(Part::Note(
            "p90 takes 10 calls and p99 takes 100: for more, raise --duration.".into(),
        ));
    }
    Report { parts, data, ..Report::default() }
}

/// By what was asked for, since `auto` changes its transport with the size.
fn lines<'a>(rows: impl Iterator<Item = &'a TableRow>) -> Vec<(String, Vec<&'a TableRow>)> {
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    rows.for_each(|row| lines.entry((&row.asked_transport, row.clients)).or_default().push(row));
    let named = lines.into_iter().map(|((asked, clients), line)| {
        let transport = asked.iter().map(|asked| format!("{asked}, ")).collect::<String>();
        (format!("{transport}{clients} client{}", if clients == 1 { "" } else { "s" }), line)
    });
    named.collect()
}

fn table(rows: &[TableRow]) -> Table {
    use Unit::{Bytes, BytesPerSecond, Count, Number, Text};
    let columns = SHOWN.into_iter().zip([Text, Text, Count, Bytes, BytesPerSecond, Number, Count]);
    let mut table = Table::new(columns.chain(latency_columns()));
    for row in rows {
        let transport = match row.asked_transport.as_ref().filter(|&it| *it != row.transport) {
            Some(asked) => format!("{} ({asked})", row.transport),
            None => row.transport.clone(),
        };
        let cells = [
            Cell::text(&row.call),
            Cell::Text(transport),
            Cell::count(row.clients.into()),
            Cell::count(row.size_bytes),
            Cell::Number(row.bytes_per_second),
            Cell::Number(row.calls_per_second),
            Cell::count(row.latency.count),
        ];
        table.push(cells.into_iter().chain(latency_cells(Some(&row.latency))));
    }
    table
}
