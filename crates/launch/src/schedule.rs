//! The order in which nodes stop and start.

use std::{cmp::Reverse, collections::BTreeSet};

/// A node, as far as order and room are concerned.
#[derive(Clone, Debug, Default)]
pub(super) struct Sketch {
    pub name: String,
    pub has_controller: bool,
    /// Its [claims](crate::Host::claims), and its units' capacity: as it runs, and as it should.
    pub running: Option<(BTreeSet<String>, u64)>,
    pub wanted: Option<(BTreeSet<String>, u64)>,
    pub must_stop: bool,
    /// The capacity of those units whose rows stay on their disks while it restarts.
    pub lasting_bytes: u64,
}

/// By position among the sketches.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Start(Vec<usize>),
    Stop(usize),
}

/// Nodes start as early as they can, and those that grow restart first, since both make room for
/// the rest. A node waits until no other has its address, or the name of one of its units, since a
/// unit that joins displaces its namesake.
///
/// Fails with a claim that is in the way, of a node which is not to stop.
pub(super) fn schedule(nodes: &[Sketch], controller_first: bool) -> Result<Vec<Step>, String> {
    let (mut nodes, mut steps) = (nodes.to_vec(), Vec::new());
    loop {
        let is_due = |at: &usize| nodes[*at].running.is_none() && nodes[*at].wanted.is_some();
        let due = Vec::from_iter((0..nodes.len()).filter(is_due));
        let ready =
            Vec::from_iter(due.iter().copied().filter(|&at| conflict(&nodes, at).is_none()));
        let blocked = due.iter().find_map(|&at| conflict(&nodes, at)).cloned();
        if !ready.is_empty() {
            ready.iter().for_each(|&at| nodes[at].running = nodes[at].wanted.clone());
            steps.push(Step::Start(ready));
        }
        let bytes = |units: &Option<(_, u64)>| units.as_ref().map_or(0, |at| i128::from(at.1));
        let next = (0..nodes.len()).filter(|&at| nodes[at].must_stop).min_by_key(|&at| {
            let Sketch { has_controller, running, wanted, .. } = &nodes[at];
            let stays_down = conflict(&nodes, at).is_some();
            (
                stays_down && *has_controller,
                !(controller_first && *has_controller),
                stays_down,
                Reverse(bytes(wanted) - bytes(running)),
                *has_controller,
            )
        });
        let Some(next) = next else { return blocked.map_or(Ok(steps), Err) };
        (nodes[next].running, nodes[next].must_stop) = (None, false);
        steps.push(Step::Stop(next));
    }
}

/// What `node` should have, and another has.
fn conflict(nodes: &[Sketch], node: usize) -> Option<&String> {
    let (wanted, _) = nodes[node].wanted.as_ref()?;
    let mut others = nodes.iter().enumerate().filter(|&(at, _)| at != node);
    others.find_map(|(_, other)| other.running.as_ref()?.0.intersection(wanted).next())
}

#[cfg(test)]
pub(super) mod tests {
    use super::{Step::*, *};

    /// Each unit is one letter, and the controller is on node `a`.
    pub(crate) fn node(
        name: &str,
        running: Option<(&str, u64)>,
        wanted: Option<(&str, u64)>,
    ) -> Sketch {
        let units =
            |(names, bytes): (&str, u64)| (names.chars().map(String::from).collect(), bytes);
        Sketch {
            name: name.into(),
            has_controller: name == "a",
            must_stop: running.is_some() && running != wanted,
            running: running.map(units),
            wanted: wanted.map(units),
            lasting_bytes: 0,
        }
    }

    #[test]
    fn new_and_growing_nodes_come_before_those_that_shrink_or_leave() {
        let nodes = [
            node("a", Some(("0", 8)), Some(("0", 4))),
            node("b", Some(("1", 8)), None),
            node("c", Some(("2", 8)), Some(("2", 9))),
            node("d", None, Some(("3", 8))),
        ];
        let steps = [Start(vec![3]), Stop(2), Start(vec![2]), Stop(0), Start(vec![0]), Stop(1)];
        assert_eq!(schedule(&nodes, false).unwrap(), steps);
    }

    #[test]
    fn no_unit_starts_beside_its_namesake_and_the_controller_is_never_left_stopped() {
        let swapped =
            [node("a", Some(("0", 8)), Some(("1", 8))), node("b", Some(("1", 8)), Some(("0", 8)))];
        assert_eq!(schedule(&swapped, true).unwrap(), [Stop(1), Stop(0), Start(vec![0, 1])]);
        let taken = [node("a", Some(("0", 8)), Some(("0", 8))), node("b", None, Some(("0", 8)))];
        assert_eq!(schedule(&taken, false), Err("0".into()));
    }
}
