//! What `up` and `down` run on the controller's host, to ask about the cluster and to move rows.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tensorferry_command::{Context, Outcome};
use tensorferry_deployment::read_token;
use tensorferry_inspect::Inspector;
use tensorferry_launch::{
    self as launch,
    question::{self, Holdings, Losses, Question},
};
use tensorferry_protocol::{
    cluster::{UnitState, ViewCluster},
    copies::{Drain, DrainStep, ReportStopped, ViewRedundancy},
    progress::{PartitionProgress, ViewProgress},
    snapshot::SetMembers,
};
use tokio::{net::TcpStream, time::timeout};

use super::{cluster::Cluster, rows::count_lost};
use crate::{Error, ErrorKind};

const CONNECT_TIME: Duration = Duration::from_secs(3);

#[derive(Args)]
pub(super) struct Probe {
    /// The question, in the node's folder
    file: PathBuf,
}

impl Probe {
    pub(super) async fn run(self, context: &Context) -> Result<Outcome> {
        let question::Probe { address, question } = serde_json::from_slice(&fs::read(&self.file)?)?;
        let token = self.file.with_file_name("token");
        let token = if token.exists() { read_token(&token)? } else { String::new() };
        let answer = answer(&address, &token, question).await;
        context.print_json(&answer.map_err(|error| {
            error
                .downcast::<Error>()
                .unwrap_or_else(|error| ErrorKind::Io.error(format!("{error:#}")))
        }))?;
        Ok(Outcome::Success)
    }
}

async fn answer(address: &str, token: &str, question: Question) -> Result<Value> {
    let cluster = Cluster::at(address, Some(token))?;
    let inspector = cluster.inspector();
    Ok(match question {
        Question::Build => json!(launch::own_build()?),
        Question::Listens => {
            json!(
                timeout(CONNECT_TIME, TcpStream::connect(address)).await.is_ok_and(|at| at.is_ok())
            )
        }
        Question::Losses => json!(losses(&cluster, &inspector).await?),
        Question::Stopped(units) => {
            json!(inspector.ask_controller(&ReportStopped { units }).await?)
        }
        Question::Ready(actors) => json!(launch::probe(&inspector, &actors).await),
        Question::Holdings => json!(holdings(&inspector).await?),
        Question::Drain(units, mode) => {
            let client = cluster.client("drain").await?;
            let drained = client.drain_as(units, mode).await;
            client.close().await;
            json!(drained?)
        }
        Question::Flush => {
            let client = cluster.client("flush").await?;
            let flushed = client.flush().await;
            client.close().await;
            // These name the units that have no disk, or the rows that are lost. The rest is flushed.
            let is_partial = |error: &Error| {
                matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Lost)
                    && !error.subjects().is_empty()
            };
            json!(flushed.or_else(|error| if is_partial(&error) { Ok(()) } else { Err(error) })?)
        }
        Question::Measure(units) => {
            json!(inspector.ask_controller(&Drain { units, step: DrainStep::Measure }).await?)
        }
        Question::Applied(actors, notice) => {
            inspector.ask_controller(&SetMembers(actors)).await?;
            if let Some(notice) = notice {
                inspector.ask_controller(&notice).await?;
            }
            Value::Null
        }
    })
}

async fn losses(cluster: &Cluster, inspector: &Inspector) -> Result<Losses> {
    let units = inspector.ask_controller(&ViewCluster).await?.units;
    let down = units.into_iter().filter(|unit| unit.state == UnitState::Down);
    let down_units = down.map(|unit| unit.identity.name).collect();
    let redundancy = inspector.ask_controller(&ViewRedundancy).await?;
    let mut losses = Losses { partitions: Vec::new(), redundancy, down_units };
    if redundancy.lost_bytes > 0 {
        let client = cluster.client("ls").await?;
        let counts = count_lost(&client).await;
        client.close().await;
        losses.partitions.extend(counts?);
    }
    Ok(losses)
}

async fn holdings(inspector: &Inspector) -> Result<Holdings> {
    let view = inspector.ask_controller(&ViewCluster).await?;
    let progress = inspector.ask_controller(&ViewProgress { each_client: false }).await?;
    let (replicas, units, redundancy) = (view.replicas, view.units, progress.redundancy);
    let mut holdings = Holdings { replicas, units, redundancy, ..Holdings::default() };
    for PartitionProgress { summary, cache, pinned_rows, .. } in progress.partitions {
        let rows = if cache.is_some() { pinned_rows } else { summary.rows };
        if rows > 0 {
            holdings.kept_rows += rows;
            // A cache's pinned rows are taken to be of its usual size.
            holdings.kept_bytes +=
                (summary.bytes as f64 * rows as f64 / summary.rows as f64) as u64;
            holdings.partitions.push(summary.name);
        }
    }
    Ok(holdings)
}
