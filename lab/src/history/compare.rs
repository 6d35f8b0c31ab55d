//! `history compare`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::{Context as _, Result};
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use tensorferry_command::Context;
use tensorferry_history::{Policy, Run, Threshold, store::Filter};
use tensorferry_report::history::{self, SideBySide};

use super::{Database, Printing, find_run, read_one_result};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// The earlier result: a file, or a stored run's id or the start of it
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    a: String,
    /// The later result
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    b: String,
    /// The change that counts as none: 5% for all, or NAME=5% [default: 10%]
    #[arg(long, value_name = "[NAME=]PERCENT")]
    threshold: Vec<Threshold>,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(arguments: Arguments, database: &Database, context: &Context) -> Result<()> {
    let Arguments { a: a_name, b: b_name, threshold: thresholds, printing } = arguments;
    let (a, b) = (find(&a_name, database)?, find(&b_name, database)?);
    let policy = Policy { window: Duration::MAX, statistic: None, thresholds };
    let compared = BTreeMap::from_iter(policy.compare(&b, &[&a]));
    let names = BTreeSet::from_iter(a.metrics.keys().chain(b.metrics.keys()));
    let metrics = names.into_iter().map(|name| {
        let [in_a, in_b] = [&a, &b].map(|run| run.metrics.get(name).map(|metric| metric.value));
        let is_valid = a.invalid.is_none() && b.invalid.is_none();
        (name.as_str(), SideBySide::new(in_a, in_b, compared.get(name.as_str()), is_valid))
    });
    let metrics = BTreeMap::from_iter(metrics);
    let differences = a.config_differences(&b).into_iter();
    let differences = differences.map(|(name, [a, b])| (name, json!({"a": a, "b": b})));
    let about = |run: &Run| {
        let Run { id, benchmark, created, invalid, config, .. } = run;
        json!({"id": id, "benchmark": benchmark, "created": created, "invalid": invalid, "config": config})
    };
    let document = json!({
        "a": about(&a),
        "b": about(&b),
        "matching": a.series == b.series,
        "config_differences": BTreeMap::from_iter(differences),
        "metrics": metrics,
    });
    printing.print(&document, &history::compare([(&a_name, &a), (&b_name, &b)], &metrics), context)
}

/// A file wins over an id of the same spelling.
fn find(name: &str, database: &Database) -> Result<Run> {
    if Path::new(name).exists() || !name.chars().all(|letter| letter.is_ascii_hexdigit()) {
        return read_one_result(Path::new(name));
    }
    let found = find_run(&mut *database.open()?, &name.to_ascii_lowercase(), &Filter::default());
    found.with_context(|| format!("{name} is no file"))
}
