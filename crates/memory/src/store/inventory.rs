//! Brings the store into line with what a restarted controller knows.

use std::ops::Bound::{Excluded, Included, Unbounded};

use tensorferry_protocol::cluster::Inventory;

use super::Store;

impl Store {
    /// Keeps the listed extents, and frees the others in their span that had been kept. Undecided
    /// ones may yet be committed, so they are left.
    pub fn retain(&mut self, inventory: &Inventory) {
        let Inventory { after, live, is_last } = inventory;
        let end = match live.last() {
            _ if *is_last => Unbounded,
            Some(last) if Some(last) > after.as_ref() => Included(*last),
            _ => return,
        };
        live.iter().for_each(|id| _ = self.undecided.remove(id));
        let span = self.extents.range((after.map_or(Unbounded, Excluded), end)).map(|(id, _)| *id);
        let dead =
            span.filter(|id| live.binary_search(id).is_err() && !self.undecided.contains_key(id));
        dead.collect::<Vec<_>>().into_iter().for_each(|id| self.free(id));
    }
}
