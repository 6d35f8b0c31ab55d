//! The oldest whole groups, as GRPO needs all the responses to one prompt together.

use tensorferry_protocol::RowId;

use super::Offer;

pub fn choose(offer: &Offer, count: usize) -> Option<Vec<RowId>> {
    let groups = offer.set.groups.as_ref()?;
    let enough = if offer.last { 1 } else { count / groups.size() };
    (groups.count() >= enough).then(|| groups.rows().take(count).collect())
}
