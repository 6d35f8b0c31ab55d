//! Opens and closes sessions, and makes each change happen once.

use std::time::Duration;

use tensorferry_protocol::{
    Error, ErrorKind, Outcome, Result, SessionId,
    cluster::ClusterView,
    codec,
    events::EventKind,
    limits::{self, SESSION_REDIAL},
    readable,
    session::{ChangeId, CloseSession, Heartbeat, OpenSession, SessionChange},
};
use tensorferry_stored::{ChangeResult, Record};

use super::{
    reply::{Decision, Encoded, Handle, HandleChange, MaybeReply, NewChange, reply},
    retries::Retryable,
};
use crate::{
    catalog::Catalog,
    event::{Caller, Peer},
    transient::{liveness::Liveness, waiting::Timer},
};

/// How long a client that was given up can still learn what became of its last changes.
const CLOSED_SESSION_TIME: Duration = Duration::from_secs(10 * 60);

fn closed() -> Error {
    ErrorKind::SessionClosed.error(
        "the controller has closed this client's session, after silence, a lost connection or a \
         restart; connect again",
    ).with_outcome(Outcome::Undelivered)
}

impl Catalog {
    pub(crate) fn expect_session(&mut self, session: SessionId) {
        let (heard_at, at) = (self.now, self.now + self.settings.session_silence);
        let liveness = Liveness { peer: None, newest_peer: 0, heard_at, closes_at: at, timer: at };
        self.liveness.insert(session, liveness);
        self.waiting.set_timer(at, Timer::Session(session));
    }

    fn note_activity(&mut self, session: SessionId, peer: Peer) -> Result<()> {
        let liveness = self.liveness.get_mut(&session).ok_or_else(closed)?;
        // A change that its client gave up must not land after those that it has made since.
        if peer < liveness.newest_peer {
            let error = ErrorKind::Interrupted.error("the client has redialled since it sent this");
            return Err(error.with_outcome(Outcome::Undelivered));
        }
        if liveness.peer != Some(peer) {
            self.sessions_by_peer.remove(&(liveness.newest_peer, session));
            self.sessions_by_peer.insert((peer, session));
        }
        (liveness.peer, liveness.newest_peer) = (Some(peer), peer);
        liveness.heard_at = self.now;
        liveness.closes_at = self.now + self.settings.session_silence;
        Ok(())
    }

    pub(super) fn admit(&mut self, change_id: ChangeId, peer: Peer) -> Result<()> {
        self.note_activity(change_id.session, peer)?;
        self.check_open(change_id)
    }

    /// Refuses a change id whose session is closed or whose sequence is settled.
    pub(super) fn check_open(&self, change_id: ChangeId) -> Result<()> {
        if self
            .state
            .sessions
            .get(&change_id.session)
            .ok_or_else(closed)?
            .is_settled(change_id.sequence)
        {
            return Err(ErrorKind::Stale.error("the client has already finished with this call"));
        }
        Ok(())
    }

    /// A stopped client would use no room that is kept for it.
    pub(super) fn is_running(&self, session: SessionId) -> bool {
        self.liveness.get(&session).is_some_and(|at| !at.looks_stopped(self.now))
    }

    /// Whether this change can no longer be made.
    pub(super) fn is_settled_or_closed(&self, session: SessionId, sequence: u64) -> bool {
        self.state.sessions.get(&session).is_none_or(|session| session.is_settled(sequence))
    }

    /// Keeps a change's outcome for its retries, and returns its reply.
    pub(super) fn remember<T>(
        &mut self,
        change_id: ChangeId,
        decision: Result<Decision<T>>,
    ) -> Result<Encoded<T>> {
        let (result, reply) = match decision {
            Ok(Decision { result, reply }) => (result, reply),
            Err(refusal) => ((&refusal).into(), Err(refusal)),
        };
        if !self.state.sessions[&change_id.session].results.contains_key(&change_id.sequence) {
            self.apply(Record::decided(change_id, result));
        }
        reply
    }

    pub(crate) fn await_redial(&mut self, peer: Peer) {
        let own = self.sessions_by_peer.range((peer, SessionId(0))..=(peer, SessionId(u64::MAX)));
        for (_, session) in Vec::from_iter(own.copied()) {
            self.sessions_by_peer.remove(&(peer, session));
            if let Some(liveness) = self.liveness.get_mut(&session) {
                liveness.peer = None;
                self.waiting.cancel_timer(liveness.timer, Timer::Session(session));
                liveness.closes_at = liveness.closes_at.min(self.now + SESSION_REDIAL);
                liveness.timer = liveness.closes_at;
                self.waiting.set_timer(liveness.timer, Timer::Session(session));
            }
        }
    }

    pub(crate) fn extend_sessions(&mut self, time: Duration) {
        for liveness in self.liveness.values_mut() {
            let time = time.min(self.now - liveness.heard_at);
            liveness.heard_at += time;
            liveness.closes_at += time;
        }
    }

    pub(crate) fn check_session(&mut self, session: SessionId) {
        match self.liveness.get_mut(&session) {
            Some(liveness) if liveness.closes_at > self.now => {
                liveness.timer = liveness.closes_at;
                self.waiting.set_timer(liveness.timer, Timer::Session(session));
            }
            Some(liveness) => {
                let cause = match liveness.peer {
                    Some(_) => format!("it was silent for {:?}", self.settings.session_silence),
                    None => "its connection broke, and it did not come back".into(),
                };
                self.tell_closed(session, &cause);
                let mut last = self.state.sessions[&session].clone();
                // Closing the session undoes these.
                last.results.retain(|_, result| {
                    !matches!(result, ChangeResult::Taken { .. } | ChangeResult::Claimed(true))
                });
                self.closed_sessions.insert(session, last);
                self.waiting
                    .set_timer(self.now + CLOSED_SESSION_TIME, Timer::ClosedSession(session));
                self.close_session(session);
            }
            None => {}
        }
    }

    fn held_rows(&self, session: SessionId) -> u64 {
        let held = self.state.leases.of_session(session).filter(|(_, lease)| lease.may_go_back());
        held.map(|(_, lease)| lease.rows.len() as u64).sum()
    }

    fn tell_closed(&mut self, session: SessionId, cause: &str) {
        let client = self.client_name(session);
        let mut message = format!("the session of {client:?} is closed: {cause}");
        if let rows @ 1.. = self.held_rows(session) {
            message += &format!("; its leases on {} end", readable::count(rows, "row"));
        }
        self.notices.add(EventKind::SessionClosed, &client, message);
    }

    fn close_session(&mut self, session: SessionId) {
        self.reports.forget(session);
        if let Some(liveness) = self.liveness.remove(&session) {
            self.waiting.cancel_timer(liveness.timer, Timer::Session(session));
            self.sessions_by_peer.remove(&(liveness.newest_peer, session));
            self.apply(Record::SessionClosed(session));
            self.cancel_abandoned_changes(session, closed());
        }
    }
}

impl<C: Retryable> Handle<SessionChange<C>> for Catalog
where
    Self: HandleChange<C>,
{
    fn handle_request(
        &mut self,
        SessionChange { change_id, change }: SessionChange<C>,
        caller: Caller,
    ) -> MaybeReply<C::Reply> {
        if let Some(session) = self.closed_sessions.get(&change_id.session) {
            let result = session.results.get(&change_id.sequence);
            let result = result.ok_or_else(|| closed().with_outcome(Outcome::Refused))?;
            return self.recall((change_id, &change), result.clone()).map(Some);
        }
        self.admit(change_id, caller.peer)?;
        if let Some(result) =
            self.state.sessions[&change_id.session].results.get(&change_id.sequence)
        {
            return self.recall((change_id, &change), result.clone()).map(Some);
        }
        self.check_recordable::<C>(change_id)?;
        let decision = self.handle_change(change, NewChange { change_id, caller }).transpose();
        decision.map(|decision| self.remember(change_id, decision)).transpose()
    }
}

impl Handle<OpenSession> for Catalog {
    fn handle_request(&mut self, request: OpenSession, caller: Caller) -> MaybeReply<ClusterView> {
        let OpenSession { session, client } = request;
        limits::NAME_BYTES
            .check(client.len())
            .map_err(|error| error.within("the client's name"))?;
        if !self.liveness.contains_key(&session) {
            // Its first reply was lost, so it has made no change.
            self.closed_sessions.remove(&session);
            self.apply(Record::SessionOpened { session, client });
            self.expect_session(session);
        }
        self.note_activity(session, caller.peer)?;
        Ok(Some(Encoded::from_bytes(self.recent_view().to_vec())))
    }
}

impl Handle<Heartbeat> for Catalog {
    fn handle_request(
        &mut self,
        heartbeat: Heartbeat,
        caller: Caller,
    ) -> MaybeReply<Option<ClusterView>> {
        let Heartbeat { session, settled, view_version, actors } = heartbeat;
        if !settled.except.is_sorted() {
            return Err(ErrorKind::Protocol.error("open sequences must be in rising order"));
        }
        self.note_activity(session, caller.peer)?;
        self.reports.note(session, actors, self.now);
        let settled = settled.into();
        if self.state.sessions[&session].would_learn_from(&settled) {
            self.apply(Record::Settled { session, settled });
            self.forget_refusals();
            self.cancel_abandoned_changes(
                session,
                ErrorKind::Stale.error("the call was abandoned"),
            );
        }
        if view_version == self.connections.view_version {
            return reply(None);
        }
        Ok(Some(Encoded::from_bytes([&codec::encode(&Some(())), self.recent_view()].concat())))
    }
}

impl Handle<CloseSession> for Catalog {
    fn handle_request(&mut self, request: CloseSession, _: Caller) -> MaybeReply<()> {
        let CloseSession { session, undelivered, actors } = request;
        if self.liveness.contains_key(&session) {
            self.reports.note(session, actors, self.now);
        }
        undelivered.into_iter().for_each(|take| self.give_back((session, take), false));
        // A client that leaves nothing undone is no news.
        if self.held_rows(session) > 0 {
            self.tell_closed(session, "it left");
        }
        self.close_session(session);
        reply(())
    }
}
