//! The report on `bench --matrix`.

use std::collections::BTreeMap;

use serde::Deserialize;
use tensorferry_workload::bench::{FailedLink, MatrixLink, SlowLinks};

use crate::{
    Part, Report,
    heat_map::HeatMap,
    table::{Cell, Table, Unit},
};

/// Of more links than this, a terminal shows the slowest.
const PRINTED_LINKS: usize = 30;
/// How many slow hosts and links are named. The result has them all.
const NAMED_SLOW: usize = 10;

/// What the report needs of the result.
#[derive(Deserialize)]
pub(crate) struct Members {
    matrix: Vec<MatrixLink>,
    failed_links: Vec<FailedLink>,
    slow: Vec<SlowLinks>,
}

pub(crate) fn report(Members { matrix, failed_links, slow }: &Members) -> Report {
    let pair = |from: &String, to: &String| (from.clone(), to.clone());
    let mut maps = BTreeMap::<_, BTreeMap<_, _>>::new();
    for MatrixLink { from, to, asked_transport, bytes_per_second, .. } in matrix {
        maps.entry(asked_transport).or_default().insert(pair(from, to), Some(*bytes_per_second));
    }
    for FailedLink { from, to, asked_transport, .. } in failed_links {
        maps.entry(asked_transport).or_default().insert(pair(from, to), None);
    }
    let maps = maps.into_iter().map(|(asked, rates)| {
        let on = asked.iter().map(|asked| format!(" on {asked}")).collect::<String>();
        HeatMap { title: format!("tensorferry{on}"), rates }
    });
    let rates = matrix.iter().map(|link| (pair(&link.from, &link.to), link.tcp_bytes_per_second));
    let plain = HeatMap { title: "Plain TCP".into(), rates: rates.collect() };
    let mut parts = Vec::from_iter(maps.chain([plain]).map(Part::HeatMap));

    let data = table(matrix);
    if matrix.len() <= PRINTED_LINKS {
        parts.push(Part::Table(data.clone()));
    } else {
        let mut slowest = matrix.clone();
        slowest.sort_by(|a, b| a.bytes_per_second.total_cmp(&b.bytes_per_second));
        parts.push(Part::Note(format!("The {PRINTED_LINKS} slowest of {} links:", matrix.len())));
        parts.push(Part::Table(table(&slowest[..PRINTED_LINKS])));
        parts.push(Part::Details("Every link".into(), data.clone()));
    }
    parts.extend(slow.iter().take(NAMED_SLOW).map(|slow| Part::Alert(slow.message.clone())));
    if slow.len() > NAMED_SLOW {
        let more = slow.len() - NAMED_SLOW;
        parts.push(Part::Alert(format!("{more} more are slow: --json or --output lists them")));
    }
    Report { parts, data, ..Report::default() }
}

fn table(links: &[MatrixLink]) -> Table {
    use Unit::{BytesPerSecond, Seconds, Text};
    let names = ["from", "to", "transport", "bytes/s", "tcp bytes/s", "round trip"];
    let mut table = Table::new(names.into_iter().zip([
        Text,
        Text,
        Text,
        BytesPerSecond,
        BytesPerSecond,
        Seconds,
    ]));
    for link in links {
        let texts = [&link.from, &link.to, &link.transport].map(Cell::text);
        let numbers =
            [Some(link.bytes_per_second), link.tcp_bytes_per_second, link.round_trip_seconds];
        table.push(texts.into_iter().chain(numbers.map(Cell::number)));
    }
    table
}
