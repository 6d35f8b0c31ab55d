//! `top`: a live view in the terminal.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::ensure;
use clap::Args;
use tensorferry_command::{Context, Outcome, interruption};
use tensorferry_deployment::parse_duration;
use tensorferry_inspect::top::{self, COLUMNS};

use super::cluster::FileOrAddress;

#[derive(Args)]
pub(super) struct Top {
    #[command(flatten)]
    cluster: FileOrAddress,
    /// The time between refreshes
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    interval: Duration,
    /// The column that actors are first sorted by
    #[arg(long, value_name = "COLUMN", default_value = COLUMNS[0], value_parser = COLUMNS)]
    sort: String,
}

impl Top {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Outcome> {
        ensure!(
            !context.json && io::stdin().is_terminal() && io::stdout().is_terminal(),
            "top needs a terminal, and prints no JSON; use `tensorferry status`"
        );
        ensure!(self.interval >= Duration::from_millis(100), "--interval must be at least 100ms");
        let cluster = self.cluster.find()?.inspector();
        let first = cluster.status().await?;
        let column = COLUMNS.iter().position(|&column| column == self.sort).unwrap_or(0);
        top::run(&cluster, first, self.interval, column, interruption()?).await?;
        Ok(Outcome::Success)
    }
}
