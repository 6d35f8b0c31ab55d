//! `status`: every actor's snapshot, once.

use clap::Args;
use serde_json::{Value, json};
use tensorferry_protocol::snapshot::{ActorSnapshot, Latencies};
use tensorferry_workload::units;

use super::{Context, Outcome, Target, table};
use crate::inspect;

#[derive(Args)]
pub(super) struct Status {
    #[command(flatten)]
    target: Target,
}

impl Status {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Outcome> {
        let status = self.target.cluster().status().await?;
        context.print(&document(&status), || text(&status))?;
        for actor in &status.actors {
            if let Some(problem) = &actor.problem {
                eprintln!(
                    "{} {:?} on node {:?} is down: {problem}",
                    actor.placed.kind, actor.placed.name, actor.placed.node
                );
            }
        }
        Ok(if status.is_healthy() { Outcome::Success } else { Outcome::Failure })
    }
}

fn document(status: &inspect::Status) -> Value {
    let actors = status.actors.iter().map(|actor| {
        let mut document = actor.snapshot.as_ref().map_or_else(|| json!({}), snapshot_document);
        document["name"] = json!(actor.placed.name);
        document["state"] = json!(if actor.problem.is_some() { "down" } else { "up" });
        document
    });
    let clients: Vec<_> = status.clients.iter().map(snapshot_document).collect();
    json!({"format": 1, "cluster": status.cluster, "actors": actors.collect::<Vec<_>>(), "clients": clients})
}

fn snapshot_document(snapshot: &ActorSnapshot) -> Value {
    let messages = snapshot.messages.iter().map(|(name, counts)| {
        let at = |quantile| counts.latencies.quantile(quantile).map(|time| time.as_secs_f64());
        (name.clone(), json!({"count": counts.count, "errors": counts.errors, "p50_seconds": at(0.5), "p99_seconds": at(0.99)}))
    });
    json!({
        "name": snapshot.name, "kind": snapshot.kind, "node": snapshot.node,
        "messages": Value::Object(messages.collect()),
        "bytes_in": snapshot.bytes_in, "bytes_out": snapshot.bytes_out,
        "links": snapshot.links, "memory": snapshot.memory,
    })
}

fn text(status: &inspect::Status) -> String {
    let snapshots =
        status.actors.iter().filter_map(|actor| actor.snapshot.as_ref()).chain(&status.clients);
    let at = |latencies: &Latencies, quantile| {
        latencies.quantile(quantile).map_or("-".into(), |time| units::seconds(time.as_secs_f64()))
    };
    let messages = snapshots.flat_map(|snapshot| {
        snapshot.messages.iter().map(|(name, counts)| {
            let errors: u64 = counts.errors.values().sum();
            let (p50, p99) = (at(&counts.latencies, 0.5), at(&counts.latencies, 0.99));
            [
                snapshot.name.clone(),
                snapshot.node.clone(),
                name.clone(),
                counts.count.to_string(),
                errors.to_string(),
                p50,
                p99,
            ]
        })
    });
    table(["actor", "node", "message", "count", "errors", "p50", "p99"], messages)
}
