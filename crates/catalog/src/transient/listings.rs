//! The listings whose clients have yet to read on.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use roaring::RoaringTreemap;
use tensorferry_protocol::listing::TagFilter;

use crate::{
    event::Peer,
    state::{row_table::RowCursor, tables::Tables, units::Units},
};

/// What a listing says of each row.
pub enum ListingKind {
    Rows {
        filter: Vec<TagFilter>,
        among: Option<RoaringTreemap>,
        lost: bool,
        left: u64,
    },
    Progress {
        fields: Vec<String>,
        each_field: bool,
        consumed: RoaringTreemap,
        set_aside: RoaringTreemap,
        rows_ever: u64,
    },
}

/// It has the rows, and all that they refer to, as they were when it began.
pub struct Listing {
    pub kind: ListingKind,
    pub rows: RowCursor,
    pub tables: Tables,
    pub units: Units,
    pub peer: Peer,
    pub next_page: u32,
    pub lapses_at: Instant,
}

#[derive(Default)]
pub struct Listings {
    pub open: BTreeMap<u64, Listing>,
    pub by_peer: BTreeSet<(Peer, u64)>,
    pub count: u64,
}

impl Listings {
    pub fn of_peer(&self, peer: Peer) -> impl Iterator<Item = u64> {
        self.by_peer.range((peer, 0)..=(peer, u64::MAX)).map(|&(_, number)| number)
    }
}
