//! Which pairs of nodes are measured together.

/// Rounds of (sender, receiver), which have every ordered pair whose receiver `receives` once, and
/// no node twice in a round. It is the circle method of a tournament, played home and away.
pub fn plan(nodes: usize, receives: impl Fn(usize) -> bool) -> Vec<Vec<(usize, usize)>> {
    // One seat stays, and the others turn. With an odd number of nodes, the one that stays is empty.
    let turning = nodes.next_multiple_of(2).saturating_sub(1);
    let mut rounds = Vec::new();
    for turn in 0..turning {
        let across = |step| ((turn + step) % turning, (turn + turning - step) % turning);
        let home =
            (1..=turning / 2).map(across).chain((turning < nodes).then_some((turn, turning)));
        let [mut first, mut second] = [Vec::new(), Vec::new()];
        for (a, b) in home {
            let mut wanted = [(a, b), (b, a)].into_iter().filter(|&(_, to)| receives(to));
            first.extend(wanted.next());
            second.extend(wanted.next());
        }
        rounds.extend([first, second].into_iter().filter(|round| !round.is_empty()));
    }
    rounds
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_pair_is_measured_once_and_no_node_is_in_two_pairs_at_a_time() {
        for (nodes, every) in (0..=9).chain([64]).flat_map(|nodes| [(nodes, 1), (nodes, 3)]) {
            let rounds = plan(nodes, |to| to % every == 0);
            let all = (0..nodes).flat_map(|from| (0..nodes).map(move |to| (from, to)));
            let mut found = rounds.concat();
            found.sort();
            assert_eq!(
                found,
                Vec::from_iter(all.filter(|&(from, to)| from != to && to % every == 0))
            );
            for round in &rounds {
                let busy = BTreeSet::from_iter(round.iter().flat_map(|&(from, to)| [from, to]));
                assert_eq!(busy.len(), 2 * round.len());
            }
        }
        assert_eq!(plan(64, |_| true).len(), 126);
    }
}
