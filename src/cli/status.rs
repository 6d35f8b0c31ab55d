//! `status`: every actor's snapshot, once.

use clap::Args;
use tensorferry_command::{Context, Outcome, table};
use tensorferry_inspect::{
    document, findings,
    tables::{self, TextTable},
};
use tensorferry_protocol::readable::printable;

use super::cluster::FileOrAddress;

/// A job may have thousands of partitions or clients, and `--json` has them all.
const MOST_ROWS: usize = 200;

#[derive(Args)]
pub(super) struct Status {
    #[command(flatten)]
    cluster: FileOrAddress,
    /// Add each actor's count, errors and latencies for each type of message
    #[arg(long)]
    messages: bool,
}

impl Status {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Outcome> {
        let status = self.cluster.find()?.inspector().status().await?;
        context.print(&document(&status), || {
            let parts = [
                Some(tables::summary(&status)),
                shown(tables::nodes(&status)),
                shown(tables::actors(&status)),
                tables::storage_with_disks(&status)
                    .map_or_else(|| shown(tables::storage(&status)), shown),
                shown(tables::links(&status)),
                shown(tables::partitions(&status)),
                shown(tables::caches(&status)),
                shown(tables::tasks(&status)),
                shown(tables::holders(&status)),
                shown(tables::waiters(&status)),
                shown(tables::messages(&status)).filter(|_| self.messages),
            ];
            Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
        })?;
        for finding in findings(&status) {
            eprintln!("{}: {}", finding.severity.name(), printable(&finding.text));
        }
        Ok(if status.is_healthy() { Outcome::Success } else { Outcome::Failure })
    }
}

fn shown<const N: usize>(TextTable { header, rows }: TextTable<N>) -> Option<String> {
    let count = rows.len();
    let text = table(header, rows.into_iter().take(MOST_ROWS).map(|row| row.map(|cell| cell.text)));
    match count {
        0 => None,
        1..=MOST_ROWS => Some(text),
        _ => Some(format!("{text}\nand {} more; --json has them all", count - MOST_ROWS)),
    }
}
