//! `tensorferry up`: makes what runs agree with a deployment file and this build.

use std::{path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use clap::Args;
use serde_json::{Value, json};
use tensorferry_command::{Context, Outcome, interruption};
use tensorferry_deployment::{Deployment, parse_duration};
use tensorferry_launch::{Action, Change, Launch, PlacedLink, Plan, Program, shell_word};
use tensorferry_protocol::readable::{printable, with_marks};
use tokio::time::timeout;

use super::check::{placement_json, placement_tables};

const SIGNAL_LAG: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Up {
    /// The deployment file: TOML, YAML or JSON
    file: PathBuf,
    /// Print what would change, and whether the rows have room, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for a node that has started, and for copies that make no headway
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
}

impl Up {
    pub(super) async fn run(self, context: &Context) -> Result<Outcome> {
        let deployment = Deployment::load(&self.file)?;
        let (name, program) = (shell_word(&self.file.to_string_lossy()), context.program.clone());
        let plan = Plan::make(&deployment, &name, Program::new(program)?).await?;
        for line in deployment.advice(plan.token.is_some()) {
            eprintln!("note: {line}");
        }
        let changes = plan.changes();
        match self.dry_run {
            true => {
                context.print(&json!({ "format": 1, "changes": changes }), || listed(&changes))?
            }
            false if changes.is_empty() && plan.check_reachable().is_err() => {}
            false => eprintln!("{}", listed(&changes)),
        }
        plan.check_safe().context("nothing was changed")?;
        if self.dry_run {
            warn_of_losses(&plan, &name).await;
            let reached = plan.check_reachable().inspect_err(|error| eprintln!("error: {error}"));
            return Ok(if reached.is_ok() { Outcome::Success } else { Outcome::Failure });
        }

        let launch = Launch::new(&plan, self.timeout);
        let links = unless_interrupted(launch.run(), Result::is_err).await?;
        let (failure, outcome) = match (links, plan.check_reachable()) {
            (None, _) => (anyhow!("interrupted").into(), Outcome::Interrupted),
            (Some(Ok(links)), Ok(())) => {
                let lost_rows = warn_of_losses(&plan, &name).await;
                return report(context, &deployment, &plan, &links, lost_rows);
            }
            (Some(Ok(_)), Err(error)) => {
                warn_of_losses(&plan, &name).await;
                let done = "the other nodes run, and none was restarted or removed";
                (anyhow!("{error}\n{done}").into(), Outcome::Failure)
            }
            (Some(Err(failure)), reached) => {
                reached.unwrap_or_else(|error| eprintln!("error: {error}"));
                (failure, Outcome::Failure)
            }
        };
        launch.undo(&failure).await;
        let error = with_marks(format!("{:#}", failure.reason));
        eprintln!("error: {error}");
        context.print_json(&json!({ "format": 1, "up": false, "error": error }))?;
        Ok(outcome)
    }
}

/// None if a signal ends the work. Ctrl-C also reaches the shells that it has started, and their
/// failure may be noticed first.
pub(super) async fn unless_interrupted<T>(
    work: impl Future<Output = T>,
    has_failed: impl Fn(&T) -> bool,
) -> Result<Option<T>> {
    let mut interrupted = pin!(interruption()?);
    let done = tokio::select! {
        biased;
        () = &mut interrupted => return Ok(None),
        done = work => done,
    };
    let is_cause = has_failed(&done) && timeout(SIGNAL_LAG, interrupted).await.is_ok();
    Ok((!is_cause).then_some(done))
}

/// Returns how many rows are lost, if the controller can say.
async fn warn_of_losses(plan: &Plan<'_>, file_name: &str) -> Option<u64> {
    let losses = plan.losses().await?;
    losses.warnings(file_name).iter().for_each(|warning| eprintln!("warning: {warning}"));
    Some(losses.rows())
}

fn listed(changes: &[Change]) -> String {
    let mut lines = Vec::new();
    for Change { node, action, differences } in changes {
        lines.push(with_marks(match action {
            Action::Start => format!("node {node:?} will start"),
            Action::Restart => format!("node {node:?} will restart, for:"),
            Action::Remove => {
                format!("node {node:?} has left the file, and will be drained and stopped")
            }
            Action::Forget => format!("node {node:?} has left the file, and is not running"),
        }));
        lines.extend(differences.iter().map(|line| format!("  {}", printable(line))));
    }
    if lines.is_empty() {
        "every node is already running as the file says".into()
    } else {
        lines.join("\n")
    }
}

fn report(
    context: &Context,
    deployment: &Deployment,
    plan: &Plan,
    links: &[PlacedLink],
    lost_rows: Option<u64>,
) -> Result<Outcome> {
    let changes = plan.changes();
    let started = changes.iter().filter(|change| change.action == Action::Start);
    let started = Vec::from_iter(started.map(|change| change.node));
    let token_file = plan.token.as_ref().and_then(|token| token.file.as_ref());
    let token_file = token_file.map(|path| path.to_string_lossy());
    let mut document = placement_json(deployment, links);
    document["up"] = true.into();
    document["started"] = started.into();
    document["lost_rows"] = lost_rows.into();
    document["changes"] = json!(changes);
    document["token_file"] = Value::from(token_file.clone());
    context.print(&document, || {
        let mut text = format!(
            "{}\n\nPrograms connect after:\n  export TENSORFERRY_ADDRESS={}",
            placement_tables(deployment, links),
            shell_word(&deployment.controller_node().address)
        );
        if let Some(path) = token_file {
            if plan.token.as_ref().is_some_and(|token| token.is_own) {
                text += "\n  # Your own programs, here and on the nodes' hosts, need not set this:";
            }
            text += &format!("\n  export TENSORFERRY_TOKEN=\"$(cat {})\"", shell_word(&path));
        }
        text
    })?;
    Ok(Outcome::Success)
}
