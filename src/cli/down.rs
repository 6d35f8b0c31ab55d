//! `tensorferry down`: stops the nodes that `up` started.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tensorferry_command::{Context, Outcome};
use tensorferry_deployment::{Deployment, parse_duration};
use tensorferry_launch::{Ending, Program, Shutdown};
use tensorferry_protocol::readable::with_marks;

use super::up::unless_interrupted;

#[derive(Args)]
pub(super) struct Down {
    /// The deployment file that `up` was given
    file: PathBuf,
    /// Stop this node alone, once its rows are on its disks or have moved to the others
    #[arg(long, value_name = "NODE")]
    name: Option<String>,
    /// Stop even if rows are lost by it. Those on the units' disks are never deleted
    #[arg(long)]
    discard: bool,
    /// How long a node has to finish its calls before it is killed
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
}

impl Down {
    pub(super) async fn run(self, context: &Context) -> Result<Outcome> {
        let deployment = Deployment::load(&self.file)?;
        let program = Program::new(context.program.clone())?;
        let shutdown = Shutdown::of(&deployment, self.name.as_deref(), program).await?;
        let work = async {
            if !self.discard {
                shutdown.secure_rows().await?;
            }
            anyhow::Ok(shutdown.stop(self.timeout).await)
        };
        let has_failed = |done: &Result<Vec<(_, Result<_>)>>| {
            !done.as_ref().is_ok_and(|outcomes| outcomes.iter().all(|(_, at)| at.is_ok()))
        };
        let Some(done) = unless_interrupted(work, has_failed).await? else {
            shutdown.tell_of_drained().await;
            eprintln!("error: interrupted; `down` can be run again");
            context.print_json(&json!({ "format": 1, "nodes": [], "error": "interrupted" }))?;
            return Ok(Outcome::Interrupted);
        };
        let outcomes = match done {
            Ok(outcomes) => outcomes,
            Err(error) => {
                shutdown.tell_of_drained().await;
                let error = with_marks(format!("{error:#}"));
                eprintln!("error: {error}\nnothing was stopped; --discard stops it all the same");
                context.print_json(&json!({ "format": 1, "nodes": [], "error": error }))?;
                return Ok(Outcome::Failure);
            }
        };

        let mut nodes = Vec::new();
        for (host, outcome) in &outcomes {
            let (name, place) = (&host.node.name, host.place());
            match outcome {
                Ok(Ending::Stopped) => eprintln!("stopped {place}"),
                Ok(Ending::Killed) => eprintln!("killed {place} after {:?}", self.timeout),
                Ok(Ending::NotRunning) => eprintln!("{place} was not running"),
                Err(error) => eprintln!("error: {error:#}"),
            }
            nodes.push(match outcome {
                Ok(outcome) => json!({ "name": name, "outcome": outcome }),
                Err(error) => {
                    json!({ "name": name, "outcome": "failed", "error": format!("{error:#}") })
                }
            });
        }
        if self.name.is_none() && shutdown.keeps_disks() {
            eprintln!(
                "the journal and the disk folders stay, and `up` brings back the rows in them"
            );
        }
        let warnings = shutdown.warnings().await;
        warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        context.print_json(&json!({ "format": 1, "nodes": nodes, "warnings": warnings }))?;
        if outcomes.iter().any(|(_, outcome)| outcome.is_err()) {
            return Ok(Outcome::Failure);
        }
        Ok(Outcome::Success)
    }
}
