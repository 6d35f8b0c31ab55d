//! Deals one batch to several ranks, so that none waits long for the one with the most tokens.

use std::{cmp::Reverse, collections::BinaryHeap};

use tensorferry_protocol::{RowId, sampler::Length};

use super::{Offer, groups, sequential};

/// Each swap narrows the gap, and the first few do nearly all the good.
const SWAPS_PER_RANK: usize = 4;

#[derive(Clone, Default)]
struct Hand {
    total: u128,
    /// Each item's length and position.
    items: Vec<(u128, usize)>,
}

pub fn choose(
    offer: &Offer,
    count: usize,
    ranks: usize,
    length: &Length,
) -> Option<Vec<Vec<RowId>>> {
    let (rows, size) = match &offer.set.groups {
        Some(index) => (groups::choose(offer, count * ranks)?, index.size()),
        None => (sequential::choose(offer, count * ranks)?, 1),
    };
    let total = |item: &[RowId]| item.iter().map(|&id| u128::from(offer.length(id, length))).sum();
    let hands = deal(rows.chunks(size).map(total).collect(), ranks);
    let share = |mut hand: Hand| {
        hand.items.sort_unstable_by_key(|&(_, position)| position);
        hand.items.iter().flat_map(|&(_, at)| &rows[at * size..][..size]).copied().collect()
    };
    Some(hands.into_iter().map(share).collect())
}

/// Longest first, each to the lightest hand with room. Hands differ by at most one item.
fn deal(lengths: Vec<u128>, ranks: usize) -> Vec<Hand> {
    let room = |rank| lengths.len() / ranks + usize::from(rank < lengths.len() % ranks);
    let mut items: Vec<_> = lengths.iter().copied().zip(0..).collect();
    items.sort_by_key(|&(length, _)| Reverse(length));
    let mut hands = vec![Hand::default(); ranks];
    let open = (0..ranks).filter(|&rank| room(rank) > 0);
    let mut open: BinaryHeap<_> = open.map(|rank| Reverse((0, rank))).collect();
    for item in items {
        let Reverse((_, rank)) = open.pop().expect("there is room for every item");
        hands[rank].total += item.0;
        hands[rank].items.push(item);
        if hands[rank].items.len() < room(rank) {
            open.push(Reverse((hands[rank].total, rank)));
        }
    }
    for _ in 0..(SWAPS_PER_RANK * ranks).min(4096) {
        if narrow_gap(&mut hands).is_none() {
            break;
        }
    }
    hands
}

/// Makes the best swap between the heaviest hand and the lightest, if any helps.
fn narrow_gap(hands: &mut [Hand]) -> Option<()> {
    let heavy = (0..hands.len()).max_by_key(|&rank| hands[rank].total)?;
    let light = (0..hands.len()).min_by_key(|&rank| hands[rank].total)?;
    let [heavy, light] = hands.get_disjoint_mut([heavy, light]).ok()?;
    let gap = heavy.total - light.total;
    light.items.sort_unstable();
    let swaps = heavy.items.iter().enumerate().flat_map(|(from, &(given, _))| {
        let ideal = light.items.partition_point(|&(taken, _)| taken + gap / 2 < given);
        let others = &light.items;
        (ideal.saturating_sub(1)..=ideal)
            .filter_map(move |to| Some((given.checked_sub(others.get(to)?.0)?, from, to)))
    });
    let helpful = swaps.filter(|&(moved, ..)| 0 < moved && moved < gap);
    let (moved, from, to) = helpful.min_by_key(|&(moved, ..)| gap.abs_diff(2 * moved))?;
    std::mem::swap(&mut heavy.items[from], &mut light.items[to]);
    heavy.total -= moved;
    light.total += moved;
    Some(())
}
