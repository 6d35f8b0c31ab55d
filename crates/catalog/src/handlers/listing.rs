//! Lists rows and their progress. Each request gets a step's worth, and all pages show one moment.

use std::time::Duration;

use roaring::RoaringTreemap;
use serde::Serialize;
use tensorferry_protocol::{
    Error, ErrorKind, RowId, limits,
    listing::{List, ListPartitions, ListedRow, NextPage, Page, PartitionSummary, check_filter},
    progress::{NextProgress, ProgressPage, RowProgress, ViewRows},
};

use super::{
    checks::{check_fields, check_partition},
    reply::{Handle, MaybeReply, reply},
};
use crate::{
    catalog::Catalog,
    event::{Caller, Peer},
    state::{
        State, budget::Budget, partition::Partition, ready::FieldIds, row::Row, tables::Tables,
        units::Units,
    },
    transient::{
        listings::{Listing, ListingKind},
        waiting::Timer,
    },
};

/// Roughly: a page ends with the row that takes it past this.
const PAGE_BYTES: usize = limits::MIB;
/// How long a listing is kept for a client that does not read on.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// What a listed row counts towards a step, beside being looked at.
const LISTED_SIZE: usize = 3;

/// A reply that holds some of a listing's rows.
trait ListingPage: Serialize + Sized {
    /// Returns the page, and the row at which the next begins. None if the listing is of another kind.
    fn fill<'a>(
        kind: &mut ListingKind,
        rows: impl Iterator<Item = (RowId, &'a Row)>,
        context: (&Tables, &Units),
        budget: Budget,
    ) -> Option<(Self, Option<RowId>)>;

    fn followed_by(self, next: Option<NextPage>) -> Self;
}

impl ListingPage for Page {
    fn fill<'a>(
        kind: &mut ListingKind,
        rows: impl Iterator<Item = (RowId, &'a Row)>,
        (tables, units): (&Tables, &Units),
        mut budget: Budget,
    ) -> Option<(Self, Option<RowId>)> {
        let ListingKind::Rows { filter, among, lost, left } = kind else { return None };
        let (mut page, mut bytes) = (Self::default(), 0);
        let mut previous: Option<&Row> = None;
        for (id, row) in rows {
            if *left == 0 {
                break;
            } else if bytes >= PAGE_BYTES || !budget.allows(1) {
                return Some((page, Some(id)));
            } else if among.as_ref().is_some_and(|ids| !ids.contains(id))
                || !row.meets(filter, tables)
                || *lost && !row.is_lost(tables, units)
            {
                continue;
            }
            if !previous.replace(row).is_some_and(|previous| row.has_fields_of(previous)) {
                let mut names =
                    Vec::from_iter(row.cells.iter().map(|cell| tables.names[cell.field].clone()));
                names.sort_unstable();
                bytes += names.iter().map(String::len).sum::<usize>();
                page.field_sets.push(names);
            }
            let (key, fields) =
                (row.key.as_deref().map(str::to_owned), page.field_sets.len() as u32 - 1);
            let (tags, lost) = (row.named_tags(tables), row.is_lost(tables, units));
            page.rows.push(ListedRow { id, key, tags, fields, lost });
            bytes += 16 + row.key_and_tag_bytes(tables);
            budget.spend(LISTED_SIZE);
            *left -= 1;
        }
        Some((page, None))
    }

    fn followed_by(self, next: Option<NextPage>) -> Self {
        Self { next, ..self }
    }
}

impl ListingPage for ProgressPage {
    fn fill<'a>(
        kind: &mut ListingKind,
        mut rows: impl Iterator<Item = (RowId, &'a Row)>,
        (tables, units): (&Tables, &Units),
        budget: Budget,
    ) -> Option<(Self, Option<RowId>)> {
        let ListingKind::Progress { fields, each_field, consumed, set_aside, rows_ever } = kind
        else {
            return None;
        };
        let by_field = vec![Vec::new(); if *each_field { fields.len() } else { 0 }];
        let mut progress =
            RowProgress { by_field, rows_ever: *rows_ever, ..RowProgress::default() };
        let (count, fields) =
            (budget.0.div_ceil(1 + fields.len() / 8), FieldIds::new(fields, tables));
        for (id, row) in rows.by_ref().take(count) {
            progress.ids.push(id);
            progress.produced.push(fields.all_in(row, tables, units));
            for (position, flags) in progress.by_field.iter_mut().enumerate() {
                flags.push(fields.has(position, row, tables, units));
            }
            progress.consumed.push(consumed.contains(id));
            progress.set_aside.push(set_aside.contains(id));
        }
        Some((Self { rows: progress, next: None }, rows.next().map(|(id, _)| id)))
    }

    fn followed_by(self, next: Option<NextPage>) -> Self {
        Self { next, ..self }
    }
}

fn lapsed() -> Error {
    ErrorKind::Stale.error("the listing has lapsed; list again")
}

impl Catalog {
    fn set_aside(&self, partition: &str, task: &str) -> RoaringTreemap {
        let task = self.state.partitions.get(partition).and_then(|at| at.tasks.get(task));
        task.map(|task| task.set_aside.clone()).unwrap_or_default()
    }

    fn first_page<P: ListingPage>(
        &mut self,
        (partition, from): (&str, RowId),
        mut kind: ListingKind,
        peer: Peer,
    ) -> MaybeReply<P> {
        let State { partitions, tables, units, .. } = &self.state;
        let table = partitions.get(partition).map(|partition| &partition.rows);
        let rows = table.into_iter().flat_map(|rows| rows.iter_from(from));
        let (page, next) =
            P::fill(&mut kind, rows, (tables, units), self.step()).ok_or_else(lapsed)?;
        let Some((table, next)) = table.zip(next) else { return reply(page) };
        if self.listings.open.len() >= limits::LISTINGS
            || self.listings.of_peer(peer).count() >= limits::CLIENT_LISTINGS
        {
            return Err(ErrorKind::LimitExceeded.error(
                "too many large listings are being read; try again, or ask for fewer rows",
            ));
        }
        // A listing from before a restart must not be taken for a new one.
        let (number, lapses_at) =
            ((self.epoch.number << 40) + self.listings.count, self.now + IDLE_TIME);
        let (rows, tables, units) = (table.cursor(next), tables.clone(), units.clone());
        self.listings.count += 1;
        self.listings.by_peer.insert((peer, number));
        self.listings
            .open
            .insert(number, Listing { kind, rows, tables, units, peer, next_page: 0, lapses_at });
        self.waiting.set_timer(lapses_at, Timer::Listing(number));
        reply(page.followed_by(Some(NextPage { listing: number, page: 0 })))
    }

    fn next_page<P: ListingPage>(
        &mut self,
        NextPage { listing: number, page }: NextPage,
    ) -> MaybeReply<P> {
        let step = self.step();
        let listing = self.listings.open.get_mut(&number).filter(|at| at.next_page == page);
        let Listing { kind, rows, tables, units, next_page, lapses_at, .. } =
            listing.ok_or_else(lapsed)?;
        let (filled, next) =
            P::fill(kind, rows.iter(), (tables, units), step).ok_or_else(lapsed)?;
        let Some(next) = next else {
            self.drop_listing(number);
            return reply(filled);
        };
        rows.skip_to(next);
        self.waiting.cancel_timer(*lapses_at, Timer::Listing(number));
        (*next_page, *lapses_at) = (page + 1, self.now + IDLE_TIME);
        self.waiting.set_timer(*lapses_at, Timer::Listing(number));
        reply(filled.followed_by(Some(NextPage { listing: number, page: page + 1 })))
    }

    pub(crate) fn drop_listing(&mut self, number: u64) {
        if let Some(listing) = self.listings.open.remove(&number) {
            self.listings.by_peer.remove(&(listing.peer, number));
            self.waiting.cancel_timer(listing.lapses_at, Timer::Listing(number));
            self.state.garbage.add(listing.rows.into_garbage());
        }
    }

    pub(crate) fn drop_listings_of(&mut self, peer: Peer) {
        Vec::from_iter(self.listings.of_peer(peer))
            .into_iter()
            .for_each(|at| self.drop_listing(at));
    }
}

impl Handle<List> for Catalog {
    fn handle_request(&mut self, request: List, caller: Caller) -> MaybeReply<Page> {
        let List { partition, filter, set_aside_by, lost, after, limit } = request;
        check_partition(&partition)?;
        check_filter(&filter)?;
        let among = set_aside_by.map(|task| self.set_aside(&partition, &task));
        let from = after.map_or(0, |after| after.saturating_add(1));
        let kind = ListingKind::Rows { filter, among, lost, left: limit.unwrap_or(u64::MAX) };
        self.first_page((&partition, from), kind, caller.peer)
    }
}

impl Handle<NextPage> for Catalog {
    fn handle_request(&mut self, request: NextPage, _: Caller) -> MaybeReply<Page> {
        self.next_page(request)
    }
}

impl Handle<ViewRows> for Catalog {
    fn handle_request(&mut self, request: ViewRows, caller: Caller) -> MaybeReply<ProgressPage> {
        let ViewRows { partition: name, task, fields, each_field } = request;
        check_partition(&name)?;
        check_fields(fields.iter())?;
        let partition = self.state.partitions.get(name.as_str());
        let set_aside = task.as_ref().map(|task| self.set_aside(&name, task)).unwrap_or_default();
        let consumed = partition.zip(task).and_then(|(partition, task)| {
            Some(&partition.tasks.get(&task)?.taken - self.leased(partition, &task) - &set_aside)
        });
        let (consumed, rows_ever) =
            (consumed.unwrap_or_default(), partition.map_or(0, |at| at.rows_ever));
        let kind = ListingKind::Progress { fields, each_field, consumed, set_aside, rows_ever };
        self.first_page((&name, 0), kind, caller.peer)
    }
}

impl Handle<NextProgress> for Catalog {
    fn handle_request(&mut self, request: NextProgress, _: Caller) -> MaybeReply<ProgressPage> {
        self.next_page(request.0)
    }
}

impl Handle<ListPartitions> for Catalog {
    fn handle_request(
        &mut self,
        _: ListPartitions,
        _: Caller,
    ) -> MaybeReply<Vec<PartitionSummary>> {
        reply(self.state.partitions.values().map(Partition::summary).collect())
    }
}
