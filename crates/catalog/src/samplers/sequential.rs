//! The oldest rows.

use tensorferry_protocol::RowId;

use super::Offer;

pub fn choose(offer: &Offer, count: usize) -> Option<Vec<RowId>> {
    let ready = &offer.set.ready;
    let enough = if offer.last { 1 } else { count };
    (ready.len() >= enough as u64).then(|| ready.iter().take(count).collect())
}
