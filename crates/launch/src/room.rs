//! Goes through a schedule beforehand, to see whether the rows have somewhere to be at each step.
//!
//! It counts whole nodes, so a drain can still find that large extents do not fit. That too loses
//! nothing.

use anyhow::{Result, ensure};
use tensorferry_protocol::replicas::spare_room;

use super::{
    question::Holdings,
    schedule::{Sketch, Step},
    size,
};

const WAYS_OUT: &str = "clear or consume rows, or go through a checkpoint";

pub(super) fn check(
    nodes: &[Sketch],
    steps: &[Step],
    holdings: &Holdings,
    new_replicas: u32,
) -> Result<()> {
    let bytes = holdings.kept_bytes.saturating_sub(holdings.redundancy.lost_bytes);
    let capacity = |units: &Option<(_, u64)>| units.as_ref().map_or(0, |units| units.1);
    let mut rooms = Vec::from_iter(nodes.iter().map(|node| capacity(&node.running)));
    let fit =
        |rooms: &[u64], replicas| spare_room(rooms.iter().copied(), bytes, replicas).is_some();
    let lacking = |rooms: &[u64], replicas: u32| {
        let usable: u64 = rooms.iter().map(|&room| room.min(bytes)).sum();
        size((bytes * u64::from(replicas)).saturating_sub(usable))
    };
    let mut replicas = holdings.replicas;
    for step in steps {
        match step {
            Step::Start(started) => {
                started.iter().for_each(|&at| rooms[at] = capacity(&nodes[at].wanted));
                if started.iter().any(|&at| nodes[at].has_controller) {
                    replicas = new_replicas;
                }
            }
            Step::Stop(at) => {
                let has_copies = replicas > 1 && fit(&rooms, replicas);
                let lasting = nodes[*at].lasting_bytes;
                let must_move = std::mem::replace(&mut rooms[*at], lasting) > lasting;
                ensure!(
                    !must_move || has_copies || fit(&rooms, replicas),
                    "the rows of node {:?} have nowhere to go: the cluster holds {}, and the other \
                     nodes have {} in all. To make room, add a node with {} for the time being, \
                     {WAYS_OUT}",
                    nodes[*at].name,
                    size(bytes * u64::from(replicas)),
                    size(rooms.iter().sum()),
                    lacking(&rooms, replicas),
                );
            }
        }
    }
    ensure!(
        fit(&rooms, replicas),
        "the file leaves no room for {replicas} copies of every row: {} would be missing. To make \
         room, give the units more memory, add a node, {WAYS_OUT}",
        lacking(&rooms, replicas)
    );
    Ok(())
}
