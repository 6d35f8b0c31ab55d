//! Tells operators of changes that no single decision stands for: lost rows, a full store, and
//! evictions in sum.

use std::{sync::Arc, time::Duration};

use tensorferry_protocol::{
    RowId, SessionId, UnitId,
    events::EventKind,
    readable::{self, count},
};
use tensorferry_stored::Record;

use super::checks::quote_some;
use crate::{catalog::Catalog, transient::waiting::Timer};

/// A cache evicts all the time, so that is told in sums.
const EVICTION_PERIOD: Duration = Duration::from_secs(10);
/// The store is full once a put has waited this long, and has room once none has for as long.
pub(super) const FULL_TIME: Duration = Duration::from_secs(2);

pub(super) fn size(bytes: u64) -> String {
    readable::bytes(bytes as f64)
}

impl Catalog {
    /// `what` completes a sentence about the unit.
    pub(super) fn tell_of_unit(&mut self, kind: EventKind, unit: UnitId, what: &str) {
        let Some(unit) = self.state.units.get(unit) else { return };
        let (name, node) = (&unit.identity.name, &unit.identity.node);
        self.notices.add(kind, name, format!("unit {name:?} on node {node:?} {what}"));
    }

    pub(super) fn client_name(&self, session: SessionId) -> String {
        self.state.sessions.get(&session).map(|at| at.client.clone()).unwrap_or_default()
    }

    /// Called after units have come or gone, and between the passes of a rebuild.
    pub(super) fn tell_redundancy(&mut self) {
        let mut now = self.redundancy();
        // After a restart, a unit that has yet to redial or to check its disk is not known to be down.
        if self
            .connections
            .by_unit
            .values()
            .any(|at| at.heard.is_none() || at.proven_after.is_some())
        {
            now.short_bytes = self.notices.redundancy.short_bytes;
        }
        let notices = &mut self.notices;
        let before = std::mem::replace(&mut notices.redundancy, now);
        let units = std::mem::take(&mut notices.failed_units);
        let subject = units.first().map_or("", String::as_str);
        let cause = match units.is_empty() {
            true => String::new(),
            false => format!(" with unit {}", quote_some(&units)),
        };
        if now.lost_bytes > before.lost_bytes || now.lost_bytes > 0 && !units.is_empty() {
            let message = format!(
                "rows were lost{cause}: {} have no copy left; a get names them, so write them \
                 again or clear them",
                size(now.lost_bytes)
            );
            notices.add(EventKind::RowsLost, subject, message);
        } else if now.lost_bytes == 0 && before.lost_bytes > 0 {
            let message = "no row is lost any more: their units are back, or they were replaced";
            notices.add(EventKind::RowsBack, "", message.into());
        }
        if now.short_bytes > 0 && before.short_bytes == 0 {
            let message =
                format!("{} of rows lack a copy on a unit that is up", size(now.short_bytes));
            notices.add(EventKind::CopiesShort, subject, message);
        } else if now.short_bytes == 0 && before.short_bytes > 0 && now.lost_bytes == 0 {
            notices.add(EventKind::CopiesRebuilt, "", "every row has all its copies again".into());
        }
    }

    /// For a put that has waited long for room, or in vain.
    pub(super) fn tell_full(&mut self, waiter: u64) {
        if self.notices.full_at.replace(self.now).is_none() {
            let waiter = &self.space_waiters.waiters[&waiter];
            let (client, bytes) = (self.client_name(waiter.put.session), size(waiter.bytes));
            let message = format!(
                "the store is full: a put by {client:?} finds no room for {bytes}; {}",
                self.holders()
            );
            self.notices.add(EventKind::StoreFull, &client, message);
        }
    }

    /// For a put that was committed.
    pub(super) fn tell_room(&mut self) {
        if self.notices.full_at.is_some_and(|at| self.now - at >= FULL_TIME) {
            self.notices.full_at = None;
            self.notices.add(EventKind::StoreHasRoom, "", "puts find room again".into());
        }
    }

    /// Clears rows of a cache. `cause` completes "it dropped them".
    pub(super) fn drop_cached(&mut self, name: Arc<str>, ids: Vec<RowId>, cause: &'static str) {
        let (rows, before) = (ids.len() as u64, self.state.partitions[&name].bytes);
        self.apply(Record::RowsCleared { partition: name.to_string(), ids });
        let Some(cache) = self.state.partitions.get_transient_mut(&name) else { return };
        cache.recency.iter_mut().for_each(|recency| recency.counts.evictions += rows);
        if self.notices.evicted.is_empty() {
            self.waiting.set_timer(self.now + EVICTION_PERIOD, Timer::Evictions);
        }
        let sums = self.notices.evicted.entry((name, cause)).or_default();
        *sums = (sums.0 + rows, sums.1 + before - cache.bytes);
    }

    pub(crate) fn tell_evictions(&mut self) {
        for ((cache, cause), (rows, bytes)) in std::mem::take(&mut self.notices.evicted) {
            let (rows, bytes) = (count(rows, "row"), size(bytes));
            let message =
                format!("cache {cache:?} dropped {rows} ({bytes}) in {EVICTION_PERIOD:?}, {cause}");
            self.notices.add(EventKind::Evicted, &cache, message);
        }
    }
}
