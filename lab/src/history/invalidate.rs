//! `history invalidate`.

use anyhow::{Context as _, Result, ensure};
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use serde_json::json;
use tensorferry_command::Context;
use tensorferry_history::{
    DateTime, Utc, parse_time,
    store::{Amendment, Filter},
};

use super::{Database, find_run};

#[derive(clap::Args, Debug)]
#[command(group(ArgGroup::new("which").required(true).multiple(true)))]
pub struct Arguments {
    /// Runs by id, or by a start of it that only one run has
    #[arg(group = "which", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    /// The runs of this commit, given whole or by its start
    #[arg(group = "which", long, value_name = "SHA", value_parser = NonEmptyStringValueParser::new())]
    commit: Option<String>,
    /// The runs created before this time, as when a slowdown has been accepted
    #[arg(group = "which", long, value_name = "TIME", value_parser = parse_time)]
    before: Option<DateTime<Utc>>,
    /// Only runs of this benchmark
    #[arg(long, value_name = "NAME")]
    benchmark: Option<String>,
    /// Why, for `list` to show
    #[arg(long, default_value = "invalidated")]
    reason: String,
    /// Make the runs valid again
    #[arg(long, conflicts_with = "reason")]
    undo: bool,
}

pub fn run(arguments: Arguments, database: &Database, context: &Context) -> Result<()> {
    let Arguments { ids, commit, before, benchmark, reason, undo } = arguments;
    let mut store = database.open()?;
    let filter = Filter { benchmark, commit_prefix: commit, before, ..Filter::default() };
    let mut runs = if ids.is_empty() { store.find(&filter)? } else { Vec::new() };
    for id in ids {
        runs.push(find_run(&mut *store, &id, &filter).context("nothing was changed")?);
    }
    ensure!(!runs.is_empty(), "{store} has no such run; nothing was changed");
    // A run that is invalid already keeps its reason.
    let changing = runs.iter().filter(|run| run.invalid.is_some() == undo);
    let ids: Vec<_> = changing.map(|run| run.id.as_str()).collect();
    store.amend(&ids, &Amendment::Invalid((!undo).then_some(reason)))?;
    let state = if undo { "valid" } else { "invalid" };
    context.print(&json!({"changed": ids}), || {
        format!("runs made {state}: {} ({} were already)", ids.len(), runs.len() - ids.len())
    })
}
