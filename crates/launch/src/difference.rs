//! What a running node would have to restart for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tensorferry_deployment::{Actor, Deployment, format_size};
use tensorferry_protocol::{ActorKind, LinkSettings};

/// The other nodes ask the controller for these, or have no use for them.
const CONTROLLER_KEYS: [&str; 6] =
    ["placement", "replicas", "state_dir", "sync", "unit_timeout", "copy_rate"];

/// One line for each setting of `node` that differs.
pub(super) fn differences(old: &Deployment, new: &Deployment, node: &str) -> Vec<String> {
    let names = |of: &Deployment| BTreeSet::from_iter(of.actors_on(node).map(|at| at.name.clone()));
    let (had, has) = (names(old), names(new));
    let mut lines = Vec::from_iter(had.difference(&has).map(|name| format!("{name} leaves it")));
    lines.extend(has.difference(&had).map(|name| format!("{name} is new on it")));

    let staying = &had & &has;
    let [before, after] = [old, new].map(|of| settings(of, new, node, &staying));
    let listens_on_address =
        [&before, &after].iter().all(|at| at.get("listen") == at.get("address"));
    for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        if key == "listen" && listens_on_address {
            continue;
        }
        let [before, after] =
            [&before, &after].map(|all| all.get(key).map_or("unset", String::as_str));
        lines.extend((before != after).then(|| format!("{key}: {before} -> {after}")));
    }
    lines
}

/// Those of a node that was started with `own`, in a cluster that has the units of `now`.
fn settings(
    own: &Deployment,
    now: &Deployment,
    node: &str,
    actors: &BTreeSet<String>,
) -> BTreeMap<String, String> {
    let mut cluster = own.cluster_json();
    cluster["token_file"].take();
    if own.controller_node().name != node {
        CONTROLLER_KEYS.iter().for_each(|key| _ = cluster[key].take());
    }
    let mut settings = BTreeMap::new();
    flatten("", cluster, &mut settings);
    if let Ok(node) = own.node(node) {
        let keys = json!({ "address": node.address, "listen": node.listen, "http": node.http });
        flatten("", keys, &mut settings);
    }
    for actor in own.actors_on(node).filter(|actor| actors.contains(&actor.name)) {
        let Actor { name, kind, memory_bytes, prefault, rdma, .. } = actor;
        let memory = format_size(*memory_bytes);
        let mut keys =
            json!({ "kind": kind, "memory": memory, "prefault": prefault, "rdma": rdma });
        match kind {
            ActorKind::Controller => {}
            ActorKind::Storage => {
                if let Some(disk) = &actor.disk {
                    keys["disk"] = format_size(disk.bytes).into();
                    keys["disk_dir"] = disk.dir.to_string_lossy().into();
                }
                for kind in [ActorKind::Writer, ActorKind::Reader] {
                    keys[format!("link from a {kind}")] = json!(own.client_link(kind, actor));
                }
            }
            ActorKind::Writer | ActorKind::Reader => {
                for unit in now.actors_of(ActorKind::Storage) {
                    keys[format!("link to {}", unit.name)] = json!(link(own, now, actor, unit));
                }
            }
        }
        flatten(name, keys, &mut settings);
    }
    settings
}

/// To a unit that its own file lacks, an actor does as that unit tells users' clients to.
fn link(own: &Deployment, now: &Deployment, from: &Actor, to: &Actor) -> LinkSettings {
    match own.actors_of(ActorKind::Storage).find(|unit| unit.name == to.name) {
        Some(to) => own.link(from, to),
        None => LinkSettings { rdma: from.rdma.clone(), ..now.client_link(from.kind, to) },
    }
}

fn flatten(path: &str, value: Value, into: &mut BTreeMap<String, String>) {
    match value {
        Value::Null => {}
        Value::Object(members) => members.into_iter().for_each(|(key, member)| {
            flatten(format!("{path} {key}").trim_start(), member, into);
        }),
        Value::String(text) => _ = into.insert(path.into(), text),
        other => _ = into.insert(path.into(), other.to_string()),
    }
}
