//! `events`: what has happened in a cluster, with times.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tensorferry_command::{Context, Outcome, interruption};
use tensorferry_inspect::{Inspector, events};
use tensorferry_protocol::events::{EventPage, ViewEvents};

use super::cluster::FileOrAddress;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub(super) struct Events {
    #[command(flatten)]
    cluster: FileOrAddress,
    /// Go on showing them, through restarts of the controller. With --json, each is one line
    #[arg(long, short)]
    follow: bool,
}

impl Events {
    pub(super) async fn run(self, context: &Context) -> Result<Outcome> {
        let cluster = self.cluster.find()?.inspector();
        let page = cluster.ask_controller(&ViewEvents::default()).await?;
        if self.follow {
            tokio::select! {
                // As in `tensorferry events --follow | head`.
                _ = follow(&cluster, page, context.json) => {}
                () = interruption()? => {}
            }
            return Ok(Outcome::Success);
        }
        let all = Value::from_iter(page.events.iter().map(events::document));
        context.print(&json!({ "format": 1, "events": all }), || {
            Vec::from_iter(page.events.iter().map(events::line)).join("\n")
        })?;
        Ok(Outcome::Success)
    }
}

/// Ends only when nobody reads on.
async fn follow(cluster: &Inspector, mut page: EventPage, as_json: bool) -> io::Result<()> {
    let mut is_away = false;
    loop {
        for event in page.events.drain(..) {
            let line =
                if as_json { events::document(&event).to_string() } else { events::line(&event) };
            writeln!(io::stdout(), "{line}")?;
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
        match cluster.ask_controller(&ViewEvents { after: Some(page.end), limit: None }).await {
            Ok(next) => (page, is_away) = (next, false),
            Err(_) if is_away => {}
            Err(error) => {
                eprintln!("waiting for the controller: {error}");
                is_away = true;
            }
        }
    }
}
