//! `tensorferry check`: validates a deployment file and prints its placement and what it survives.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tensorferry_command::{Context, Outcome, table};
use tensorferry_deployment::{Deployment, Survival, format_size};
use tensorferry_launch::PlacedLink;
use tensorferry_protocol::{ActorKind, ErrorKind, Transport};

#[derive(Args)]
pub(super) struct Check {
    /// The deployment file: TOML, YAML or JSON
    file: PathBuf,
}

impl Check {
    pub(super) fn run(self, context: &Context) -> Result<Outcome> {
        let deployment = match Deployment::load(&self.file) {
            Ok(deployment) => deployment,
            Err(error) if error.kind() == ErrorKind::Io => return Err(error.into()),
            Err(error) => {
                eprintln!("error: {error}");
                context.print_json(
                    &json!({ "format": 1, "valid": false, "error": error.to_string() }),
                )?;
                return Ok(Outcome::Failure);
            }
        };
        // The token file may exist only on the nodes' hosts, or be left for `up` to make.
        let token = tensorferry_access::named_token(Some(&deployment));
        let mut advice = deployment.advice(!matches!(token, Ok(None)));
        advice.extend(token.err().map(|error| error.to_string()));
        for line in &advice {
            eprintln!("note: {line}");
        }
        let links = asked_links(&deployment);
        let mut document = placement_json(&deployment, &links);
        document["valid"] = true.into();
        document["advice"] = advice.into();
        let survival = deployment.survival();
        document["survives"] = Value::from_iter(survival.iter().map(
            |Survival { fault, survives, detail }| {
                json!({ "fault": fault, "survives": survives, "detail": detail })
            },
        ));
        context.print(&document, || {
            let rows = survival.map(|Survival { fault, survives, detail }| {
                [fault.into(), if survives { "yes" } else { "no" }.into(), detail]
            });
            let survival = table(["fault", "rows survive", ""], rows);
            format!("{}\n\n{survival}", placement_tables(&deployment, &links))
        })?;
        Ok(Outcome::Success)
    }
}

fn asked_links(deployment: &Deployment) -> Vec<PlacedLink> {
    let clients = [ActorKind::Writer, ActorKind::Reader].map(|kind| deployment.actors_of(kind));
    let links = clients.into_iter().flatten().flat_map(|from| {
        deployment.actors_of(ActorKind::Storage).map(|to| PlacedLink {
            from: from.name.clone(),
            to: to.name.clone(),
            transport: deployment.link(from, to).transport,
        })
    });
    links.collect()
}

pub(super) fn placement_json(deployment: &Deployment, links: &[PlacedLink]) -> Value {
    let nodes = deployment.nodes.iter().map(|node| {
        json!({
            "name": node.name, "address": node.address, "listen": node.listen, "http": node.http,
            "labels": node.labels,
        })
    });
    let actors = deployment.actors.iter().map(|actor| {
        json!({
            "name": actor.name, "kind": actor.kind, "node": actor.node,
            "memory_bytes": actor.memory_bytes,
            "disk_bytes": actor.disk.as_ref().map(|disk| disk.bytes),
            "disk_dir": actor.disk.as_ref().map(|disk| disk.dir.to_string_lossy()),
        })
    });
    json!({
        "format": 1,
        "name": deployment.cluster.name,
        "address": deployment.controller_node().address,
        "placement": deployment.cluster.placement,
        "replicas": deployment.cluster.replicas,
        "nodes": nodes.collect::<Value>(),
        "actors": actors.collect::<Value>(),
        "links": links,
    })
}

pub(super) fn placement_tables(deployment: &Deployment, links: &[PlacedLink]) -> String {
    let actors = deployment.nodes.iter().flat_map(|node| {
        deployment.actors_on(&node.name).map(|actor| {
            let memory = (actor.memory_bytes > 0).then(|| format_size(actor.memory_bytes));
            let disk = actor.disk.as_ref().map_or_else(String::new, |disk| {
                format!("{} in {}", format_size(disk.bytes), disk.dir.display())
            });
            let (name, kind) = (actor.name.clone(), actor.kind.to_string());
            [node.name.clone(), node.address.clone(), name, kind, memory.unwrap_or_default(), disk]
        })
    });
    let disk = if deployment.actors.iter().any(|actor| actor.disk.is_some()) { "disk" } else { "" };
    let cluster = &deployment.cluster;
    let mut text = format!(
        "cluster {:?} at {}: placement {}, replicas {}\n\n{}",
        cluster.name,
        deployment.controller_node().address,
        cluster.placement,
        cluster.replicas,
        table(["node", "address", "actor", "kind", "memory", disk], actors)
    );
    if !links.is_empty() {
        text += &format!("\n\n{}", table(["from", "transport", "to"], link_rows(links)));
    }
    text
}

/// One row for each actor and transport, since there is a link for every pair.
fn link_rows(links: &[PlacedLink]) -> impl Iterator<Item = [String; 3]> {
    links.chunk_by(|one, other| one.from == other.from).flat_map(|links| {
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for link in links {
            targets.entry(link.transport).or_default().push(&*link.to);
        }
        let row = |(transport, to): (Transport, Vec<&str>)| {
            [links[0].from.clone(), transport.to_string(), to.join(", ")]
        };
        targets.into_iter().map(row)
    })
}
