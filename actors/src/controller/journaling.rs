//! Puts the journal between the catalog and its replies.

use std::time::Instant;

use bytes::Bytes;
use tensorferry_catalog::{Catalog, Event, Settings};
use tensorferry_deployment::ClusterSettings;
#[cfg(not(test))]
use tensorferry_journal::Journal;
use tensorferry_journal::{Options, Outbox};
use tensorferry_protocol::{
    Error, ErrorKind, Incarnation, Outcome, Request, Result,
    checkpoint::{BeginSave, EndSave, ReadSnapshot, Saved},
    cluster::{Epoch, ViewCluster},
    progress::ViewProgress,
    random_id,
    session::{CloseSession, Greet, Heartbeat, OpenSession, SessionChange},
};
use tensorferry_transport::clock;

use crate::runtime::{Responder, row_ids};
#[cfg(test)]
use crate::simulation::disk::Journal;

/// What `status` and a save need. No restart can make their replies harmful, so they are answered
/// even while a change cannot be written.
const ALWAYS_ANSWERED: &[&str] = &[
    Greet::NAME,
    OpenSession::NAME,
    Heartbeat::NAME,
    CloseSession::NAME,
    ViewCluster::NAME,
    ViewProgress::NAME,
    SessionChange::<BeginSave>::NAME,
    ReadSnapshot::NAME,
    Saved::NAME,
    EndSave::NAME,
];

pub(super) struct Journaling {
    journal: Journal,
    outbox: Outbox<(Responder, Result<Vec<u8>>)>,
    write_is_due: bool,
    is_refusing: bool,
    /// The last write failed, so only a reply that waits is worth another before the retry.
    has_failed: bool,
}

/// The catalog to start with, and its journal if the cluster keeps one.
pub(super) fn open(
    cluster: &ClusterSettings,
    settings: Settings,
    synced: impl Fn(Result<()>) + Send + Sync + 'static,
) -> Result<(Catalog, Option<Journaling>)> {
    let first_row_id = Event::FirstRowId(row_ids::above_all_earlier());
    let Some(folder) = &cluster.state_dir else {
        let epoch = Epoch { catalog: Incarnation(random_id()), number: 0 };
        let mut catalog = Catalog::new(settings, epoch, clock::now());
        catalog.handle(first_row_id, clock::now());
        return Ok((catalog, None));
    };
    let started = Instant::now();
    let options = Options { sync: cluster.sync, ..Options::default() };
    let (mut journal, mut catalog) = Journal::open(folder, settings, options, synced)?;
    catalog.handle(first_row_id, clock::now());
    journal.append(catalog.drain_records());
    tracing::info!("took up the journal in {} in {:.2?}", folder.display(), started.elapsed());
    let outbox = Outbox::new(cluster.sync);
    let journaling =
        Journaling { journal, outbox, write_is_due: true, is_refusing: false, has_failed: false };
    Ok((catalog, Some(journaling)))
}

impl Journaling {
    /// Answers all that wait for a write which has failed.
    fn answer_unwritten(&mut self, failure: &Error, catalog: &Catalog) {
        let (written, synced) = (self.journal.written(), self.journal.synced());
        let is_readable = self.outbox.is_readable(catalog, written, synced);
        let knows_units = catalog.records_to_sync_first() <= synced;
        // The changes stand if a later write succeeds, so their clients must ask again.
        let undecided =
            ErrorKind::Interrupted.error(failure.to_string()).with_outcome(Outcome::Unknown);
        for (responder, reply) in self.outbox.abandon() {
            let was_refused = reply.as_ref().is_err_and(|error| error.kind() == failure.kind());
            let is_safe = is_readable || ALWAYS_ANSWERED.contains(&responder.message);
            let stands = was_refused || knows_units && is_safe;
            let reply = if stands { reply.as_deref() } else { Err(&undecided) };
            responder.reply_encoded(reply, Bytes::new());
        }
    }

    /// Keeps a reply of the catalog's until the journal has what it tells of.
    pub(super) fn hold(&mut self, responder: Responder, reply: Result<Vec<u8>>, catalog: &Catalog) {
        self.outbox.hold((responder, reply), catalog);
    }

    /// Hands new records to the journal, and sends the replies that need wait no longer. Returns
    /// whether a [write](Self::write) has become due.
    pub(super) fn record(&mut self, catalog: &mut Catalog) -> bool {
        let Self { journal, outbox, write_is_due, has_failed, .. } = self;
        journal.append(catalog.drain_records());
        if !journal.is_written() {
            let is_worth_trying = !*has_failed || !outbox.is_empty();
            return is_worth_trying && !std::mem::replace(write_is_due, true);
        }
        let (written, synced) = (journal.written(), journal.synced());
        while let Some((responder, reply)) = outbox.release(written, synced) {
            responder.reply_encoded(reply.as_deref(), Bytes::new());
        }
        if !outbox.is_empty() {
            journal.sync_now();
        } else if catalog.awaits_sync() {
            journal.sync_soon();
        }
        false
    }

    /// Returns what the catalog must be told, if the journal refuses changes or did until now.
    pub(super) fn write(&mut self, catalog: &Catalog) -> Option<Event> {
        self.write_is_due = false;
        let written = self.journal.write();
        if let Err(error) = &written {
            self.answer_unwritten(error, catalog);
        }
        self.has_failed = written.is_err();
        let refusal = written.and_then(|()| self.journal.reserve()).err();
        let was_refusing = std::mem::replace(&mut self.is_refusing, refusal.is_some());
        (was_refusing || self.is_refusing).then_some(Event::JournalRefuses(refusal))
    }

    pub(super) fn synced(&self) -> Event {
        Event::Synced(self.journal.synced())
    }
}
