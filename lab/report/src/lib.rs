//! Results and their history for people and spreadsheets. A [`Report`] is tables and charts, and
//! renders as text, Markdown or one self-contained page.

mod bench;
mod chart;
mod heat_map;
pub mod history;
mod load;
mod matrix;
mod page;
mod size_table;
mod stress;
mod table;

use std::collections::BTreeSet;

use chart::Chart;
use heat_map::HeatMap;
pub use load::live_line;
use serde::de::DeserializeOwned;
pub use table::Table;
use table::{Cell, Unit};
use tensorferry_protocol::readable::printable;
use tensorferry_workload::{BenchmarkResult, bench::MeasuredCluster};

#[derive(Default)]
pub struct Report {
    title: String,
    parts: Vec<Part>,
    /// The figures that `--csv` writes.
    data: Table,
}

enum Part {
    /// Shown only on the page. A terminal has had it before the run.
    Subtitle(String),
    Heading(String),
    Note(String),
    /// Something that went wrong.
    Alert(String),
    Table(Table),
    /// Shown only on the page, folded under this title.
    Details(String, Table),
    Chart(Chart),
    HeatMap(HeatMap),
}

impl Report {
    /// The report on a result of `bench`, `stress` or `load`. `detailed` prints each worker too.
    pub fn of(result: &BenchmarkResult, detailed: bool) -> serde_json::Result<Self> {
        let has = |name| result.members.contains_key(name);
        let members = || result.members.clone().into();
        let mut report = match result.benchmark.as_str() {
            "stress" => stress::report(&member::<Vec<_>>(result, "roles")?, detailed),
            "load" => load::report(&serde_json::from_value(members())?),
            _ if has("matrix") => matrix::report(&serde_json::from_value(members())?),
            _ if has("table") => size_table::report(&member::<Vec<_>>(result, "table")?),
            _ => bench::report(&member::<Vec<_>>(result, "cases")?),
        };
        let cluster: Option<MeasuredCluster> = member(result, "cluster")?;
        report.parts.extend(cluster.map(|cluster| Part::Subtitle(cluster.to_string())));
        for skipped in member::<Option<Vec<_>>>(result, "skipped")?.into_iter().flatten() {
            let bench::Skipped { case, reason } = skipped;
            report.parts.push(Part::Note(format!("skipped {case}: {reason}")));
        }
        let remarks: Option<Vec<String>> = member(result, "remarks")?;
        report.parts.extend(remarks.into_iter().flatten().map(Part::Note));
        report.title = format!("tensorferry {}, {}", result.benchmark, result.created);
        let transports: BTreeSet<_> = result.links.iter().map(|link| &*link.transport).collect();
        let remarks = [
            (!transports.is_empty())
                .then(|| format!("transport: {}", Vec::from_iter(transports).join(", "))),
            result.verified.map(|right| format!("verified: {}", if right { "yes" } else { "NO" })),
        ];
        let remarks: Vec<_> = remarks.into_iter().flatten().collect();
        report.parts.extend((!remarks.is_empty()).then(|| Part::Note(remarks.join("; "))));
        let problems: Option<Vec<String>> = member(result, "problems")?;
        report.parts.extend(problems.into_iter().flatten().map(Part::Alert));
        if !result.links.is_empty() {
            let mut links = Table::new(["from", "to", "transport"].map(|name| (name, Unit::Text)));
            for link in &result.links {
                links.push([&link.from, &link.to, &link.transport].map(Cell::text));
            }
            report.parts.push(Part::Details("Links".into(), links));
        }
        report.parts.push(Part::Details("Configuration".into(), settings(&result.config)));
        Ok(report)
    }

    /// For a terminal.
    pub fn to_text(&self) -> String {
        let parts = self.parts.iter().filter_map(|part| match part {
            Part::Note(text) | Part::Alert(text) => Some(printable(text)),
            Part::Table(table) => Some(table.to_text()),
            _ => None,
        });
        parts.collect::<Vec<_>>().join("\n\n")
    }

    /// For a comment on a pull request.
    pub fn to_markdown(&self) -> String {
        let parts = self.parts.iter().filter_map(|part| match part {
            Part::Note(text) => Some(table::markdown_text(text)),
            Part::Alert(text) => Some(format!("**{}**", table::markdown_text(text))),
            Part::Table(table) => Some(table.to_markdown()),
            _ => None,
        });
        parts.collect::<Vec<_>>().join("\n\n")
    }

    /// A page with no script, which loads nothing.
    pub fn to_html(&self) -> String {
        page::Page(self).to_string()
    }

    pub fn to_csv(&self) -> String {
        self.data.to_csv()
    }
}

fn member<T: DeserializeOwned>(result: &BenchmarkResult, name: &str) -> serde_json::Result<T> {
    T::deserialize(result.members.get(name).unwrap_or_default())
}

fn settings(config: &serde_json::Value) -> Table {
    let mut table = Table::new([("setting", Unit::Text), ("value", Unit::Text)]);
    for (name, value) in config.as_object().into_iter().flatten().filter(|(_, v)| !v.is_null()) {
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        table.push([Cell::text(name), Cell::Text(value)]);
    }
    table
}
