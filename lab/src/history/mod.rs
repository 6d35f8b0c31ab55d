//! `tensorferry history`: results over time, and regressions.

mod check;
mod compare;
mod invalidate;
mod record;
mod show;

use std::{
    env,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use serde_json::Value;
use tensorferry_command::{Context, Outcome};
use tensorferry_deployment::{parse_duration, read_text};
use tensorferry_history::{
    Policy, Run, Statistic, Threshold, read_runs,
    store::{self, Access, Filter, Store},
};
use tensorferry_protocol::limits;
use tensorferry_report::Report;
use tensorferry_workload::limits::RESULT_FILE_BYTES;

#[derive(clap::Args, Debug)]
pub struct History {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand, Debug)]
enum Command {
    /// Store results, with the host, commit and build that they came from
    Record(record::Arguments),
    /// Compare a result with its baselines. Stores nothing
    ///
    /// Exits 1 if a metric has regressed or is missing, or if the result is invalid.
    Check(check::Arguments),
    /// Show two results side by side
    Compare(compare::Arguments),
    /// Show the stored runs, oldest first
    List(show::List),
    /// Keep runs out of every baseline
    Invalidate(invalidate::Arguments),
    /// Write a page with each metric's trend, baseline and regressions
    Report(show::Trends),
}

#[derive(clap::Args, Debug)]
struct Database {
    /// An SQLite file, or an OpenSearch URL that may end with an index's name
    ///
    /// OpenSearch's credentials come from the URL, or from TENSORFERRY_HISTORY_USER and
    /// TENSORFERRY_HISTORY_PASSWORD.
    #[arg(long, global = true, value_name = "PATH|URL", default_value = "tensorferry-history.db")]
    #[arg(env = "TENSORFERRY_HISTORY_DB", hide_env_values = true)]
    db: String,
    /// Trust these certificates (PEM) for an https URL, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(clap::Args, Debug)]
struct Judging {
    /// How old a run may be and still count towards a baseline; a bare number is days
    #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = parse_days)]
    window: Duration,
    /// Which value in the window is the baseline [default: best, or median for a metric with a spread]
    #[arg(long, value_name = "best|median")]
    baseline: Option<Statistic>,
    /// How much worse than its baseline a metric may be: 5% for all, or NAME=5% [default: 10%]
    #[arg(long, value_name = "[NAME=]PERCENT")]
    threshold: Vec<Threshold>,
}

#[derive(clap::Args, Debug)]
struct Printing {
    /// Markdown suits a comment on a pull request
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Format {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

impl Printing {
    fn is_json(&self, context: &Context) -> bool {
        context.json || self.format == Format::Json
    }

    fn print(&self, document: &Value, report: &Report, context: &Context) -> Result<()> {
        let is_markdown = self.format == Format::Markdown;
        let text = || if is_markdown { report.to_markdown() } else { report.to_text() };
        Context { json: self.is_json(context), program: Vec::new() }.print(document, text)
    }
}

impl History {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        // The stores block, and OpenSearch's cannot do so on the thread of another runtime.
        thread::scope(|scope| scope.spawn(|| dispatch(self, context)).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn dispatch(History { command, database }: History, context: &Context) -> Result<Outcome> {
    match command {
        Command::Check(arguments) => return check::run(arguments, &database, context),
        Command::Compare(arguments) => compare::run(arguments, &database, context)?,
        Command::Record(arguments) => record::run(arguments, &database, context)?,
        Command::List(arguments) => show::list(arguments, &database, context)?,
        Command::Invalidate(arguments) => invalidate::run(arguments, &database, context)?,
        Command::Report(arguments) => show::report(arguments, &database, context)?,
    }
    Ok(Outcome::Success)
}

impl Database {
    fn open(&self) -> Result<Box<dyn Store>> {
        let is_port = |port: &str| port.parse::<u16>().is_ok();
        if self.db.rsplit_once(':').is_some_and(|(host, port)| !host.contains('/') && is_port(port))
        {
            bail!("--db looks like a server: start it with http:// or https://, or a file with ./");
        }
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let user = variable("TENSORFERRY_HISTORY_USER");
        let password = variable("TENSORFERRY_HISTORY_PASSWORD").unwrap_or_default();
        let authorities = self.ca_file.as_deref().map(|path| {
            read_text(path, limits::DEPLOYMENT_BYTES).with_context(|| path.display().to_string())
        });
        let access = Access {
            credentials: user.map(|user| (user, password)),
            authorities: authorities.transpose()?.map(String::into_bytes),
        };
        Ok(store::open(&self.db, &access)?)
    }
}

impl From<Judging> for Policy {
    fn from(Judging { window, baseline, threshold }: Judging) -> Self {
        Self { window, statistic: baseline, thresholds: threshold }
    }
}

fn parse_days(text: &str) -> Result<Duration> {
    let unit = if text.contains(char::is_alphabetic) { "" } else { "d" };
    Ok(parse_duration(&format!("{text}{unit}"))?)
}

/// `-` is standard input.
fn read_results(path: &Path) -> Result<Vec<Run>> {
    let file = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let read = || anyhow::Ok(read_runs(&read_text(file, RESULT_FILE_BYTES)?)?);
    read().with_context(|| file.display().to_string())
}

fn read_one_result(path: &Path) -> Result<Run> {
    match <[Run; 1]>::try_from(read_results(path)?) {
        Ok([run]) => Ok(run),
        Err(runs) => bail!("{} holds {} results; give one at a time", path.display(), runs.len()),
    }
}

/// The one run among those of `filter` whose id starts with `id`.
fn find_run(store: &mut dyn Store, id: &str, filter: &Filter) -> Result<Run> {
    let mut found = store.find(&Filter { id_prefix: Some(id.into()), ..filter.clone() })?;
    match found.len() {
        0 => bail!("{store} has no run {id:?}"),
        1 => Ok(found.remove(0)),
        many => bail!("{many} ids start with {id:?}; give more of it"),
    }
}
