//! Ends and extends leases.

use std::time::Duration;

use tensorferry_protocol::{
    ErrorKind, Result,
    events::EventKind,
    lease::{Acknowledge, Confirm, Extend, GiveBack, LeaseId, LeaseTerms, lease_ended},
    queue::AckMode,
    readable,
    session::ChangeId,
};
use tensorferry_stored::{Lease, Record};

use super::reply::{HandleChange, MaybeDecision, NewChange, done};
use crate::catalog::Catalog;

const CANCELLED: &str = "the take was cancelled";

pub fn check_terms(terms: LeaseTerms, hold: AckMode) -> Result<()> {
    let fault = if terms != LeaseTerms::default() && hold != AckMode::UntilAcknowledged {
        "lease_timeout and max_attempts need a lease"
    } else if terms.timeout == Some(Duration::ZERO) {
        "lease_timeout must be above 0"
    } else if terms.max_attempts == Some(0) {
        "max_attempts must be at least 1"
    } else {
        return Ok(());
    };
    Err(ErrorKind::InvalidInput.error(fault))
}

impl Catalog {
    /// The clock of leases. It stands still while the controller could not have heard an extension.
    pub(crate) fn awake_time(&self) -> Duration {
        (self.now - self.started).saturating_sub(self.stalled)
    }

    pub(crate) fn start_lease_time(&mut self, id: LeaseId) {
        let Some(lease) = self.state.leases.get(id).filter(|at| at.may_go_back()) else { return };
        if let Some(timeout) = lease.terms.timeout {
            self.state.leases.set_deadline(id, self.awake_time().checked_add(timeout));
        }
        self.state.leases.starts.entry(id).or_insert(self.now - self.started);
    }

    pub(crate) fn expire_leases(&mut self) {
        let mut budget = self.step();
        while let Some((deadline, id)) = self.state.leases.first_deadline()
            && deadline <= self.awake_time()
            && budget.allows(1 + self.state.leases.get(id).map_or(0, |lease| lease.rows.len()))
        {
            self.tell_expired(id);
            self.apply(Record::LeaseFailed(id));
        }
    }

    fn tell_expired(&mut self, id: LeaseId) {
        let Some(Lease { partition, task, rows, terms, .. }) = self.state.leases.get(id) else {
            return;
        };
        let (client, rows) = (self.client_name(id.0), readable::count(rows.len() as u64, "row"));
        let message = format!(
            "the lease of {client:?} on {rows} of partition {partition:?}, for task {task:?}, was \
             neither acknowledged nor extended in {:?}",
            terms.timeout.unwrap_or_default()
        );
        self.notices.add(EventKind::LeaseExpired, &client, message);
    }

    pub(super) fn check_held(&self, lease: LeaseId) -> Result<()> {
        self.state.leases.get(lease).map(drop).ok_or_else(|| lease_ended(lease))
    }

    /// Undoes a take, whether it is leased or still waits.
    pub(super) fn give_back(&mut self, lease: LeaseId, was_tried: bool) {
        self.cancel_change(lease, CANCELLED);
        if self.state.leases.get(lease).is_some() {
            self.apply(match was_tried {
                true => Record::LeaseFailed(lease),
                false => Record::LeaseEnded { lease, acknowledged: false },
            });
        }
    }
}

impl HandleChange<Confirm> for Catalog {
    /// A lease that a reset or a clear has ended is no error: the take came before that.
    fn handle_change(&mut self, request: Confirm, attempt: NewChange) -> MaybeDecision<()> {
        let lease = (attempt.change_id.session, request.take);
        if self.state.leases.get(lease).is_some() {
            self.apply(Record::LeaseConfirmed(lease));
        }
        done()
    }
}

impl HandleChange<Acknowledge> for Catalog {
    fn handle_change(&mut self, request: Acknowledge, _: NewChange) -> MaybeDecision<()> {
        self.check_held(request.lease)?;
        self.apply(Record::LeaseEnded { lease: request.lease, acknowledged: true });
        done()
    }
}

impl HandleChange<Extend> for Catalog {
    fn handle_change(&mut self, request: Extend, _: NewChange) -> MaybeDecision<()> {
        let Extend { lease, timeout } = request;
        check_terms(LeaseTerms { timeout, max_attempts: None }, AckMode::UntilAcknowledged)?;
        self.check_held(lease)?;
        timeout.into_iter().for_each(|timeout| self.apply(Record::LeaseTimeoutSet(lease, timeout)));
        self.start_lease_time(lease);
        done()
    }
}

impl HandleChange<GiveBack> for Catalog {
    fn handle_change(&mut self, request: GiveBack, attempt: NewChange) -> MaybeDecision<()> {
        let GiveBack { lease: (session, sequence), was_tried } = request;
        self.give_back(request.lease, was_tried);
        // A copy of the take may still be on its way.
        if session == attempt.change_id.session && !self.is_settled_or_closed(session, sequence) {
            let change_id = ChangeId { session, sequence, settled_below: 0 };
            self.apply(Record::decided(change_id, (&ErrorKind::Stale.error(CANCELLED)).into()));
        }
        done()
    }
}
