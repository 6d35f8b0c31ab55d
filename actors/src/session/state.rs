//! A client's standing with the controller: its session, its open changes and its view.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tensorferry_protocol::{
    Error, ErrorKind, Outcome, Request, Result, SessionId,
    cluster::{ClusterView, UnitIdentity, ViewCluster},
    controller::CONTROLLER,
    events::{EventKind, Notice},
    lease::LeaseId,
    limits::{HEARTBEAT_INTERVAL, SESSION_REDIAL},
    random_id, readable,
    session::{Change, ChangeId, CloseSession, Heartbeat, OpenSession, SessionChange, Settled},
    shortcut::SHORTCUT,
    snapshot::ActorSnapshot,
};
use tensorferry_transport::{
    clock,
    message::{Address, Deadline},
};
use tokio::sync::Notify;

use super::{Failed, Links, Settings, View, retry, turns::Turns};

pub(crate) struct Session {
    pub links: Links,
    pub suspects: Suspects,
    pub turns: Turns,
    /// The controller's node, for requests that pass through two of its actors.
    pub shortcut: Address,
    controller: Address,
    client: String,
    opening: tokio::sync::Mutex<()>,
    standing: Mutex<Standing>,
    view: Mutex<Option<Arc<View>>>,
    beat_now: Notify,
}

#[derive(Default)]
struct Standing {
    id: Option<SessionId>,
    /// Sequences go on rising from one session to the next.
    last_sequence: u64,
    /// A take that may have been confirmed has its delivery here.
    open_sequences: BTreeMap<u64, Option<Delivery>>,
    is_closed: bool,
}

impl Standing {
    fn settled(&self) -> Settled {
        let except = self.open_sequences.keys().copied().collect();
        Settled { below: self.last_sequence + 1, except }
    }

    /// Returns the session, if one is open, and the takes that will never reach their callers.
    fn close(&mut self) -> Option<(SessionId, Vec<u64>)> {
        self.is_closed = true;
        let session = self.id.take()?;
        let is_undelivered = |(&take, delivery): (&u64, &Option<Delivery>)| {
            (!delivery.as_ref()?.decide(false)).then_some(take)
        };
        Some((session, self.open_sequences.iter().filter_map(is_undelivered).collect()))
    }
}

/// The nodes that failed a probe and have not answered one since.
#[derive(Default)]
pub(crate) struct Suspects(pub(super) Mutex<HashSet<String>>);

impl Suspects {
    pub(crate) fn contains(&self, unit: &UnitIdentity) -> bool {
        let nodes = self.0.lock();
        !nodes.is_empty() && nodes.contains(&unit.node)
    }
}

/// The number of one change. Dropping it settles that change, whatever became of it.
pub(crate) struct Sequence {
    session: Arc<Session>,
    id: SessionId,
    number: u64,
}

/// Whether a take's rows reach its caller. The caller's thread may race the closing of the client,
/// so the first to ask decides.
#[derive(Clone, Default)]
pub(crate) struct Delivery(Arc<OnceLock<bool>>);

impl Delivery {
    pub(crate) fn decide(&self, is_delivered: bool) -> bool {
        *self.0.get_or_init(|| is_delivered)
    }
}

impl Sequence {
    pub(crate) fn change_id(&self) -> ChangeId {
        let lowest_open = self.session.standing.lock().open_sequences.keys().next().copied();
        ChangeId {
            session: self.id,
            sequence: self.number,
            settled_below: lowest_open.unwrap_or(0),
        }
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        self.session.standing.lock().open_sequences.remove(&self.number);
    }
}

/// The attempts at one request to the controller.
#[derive(Default)]
pub(crate) struct Attempts {
    /// One of them may have been carried out.
    in_doubt: bool,
}

impl Attempts {
    pub(crate) fn failed(&mut self, error: Error) -> Failed {
        self.in_doubt |= error.outcome() == Outcome::Unknown;
        let is_curable =
            |error: &Error| error.outcome() != Outcome::Refused && error.is_link_failure();
        Failed::for_now_if(is_curable, error)
    }
}

impl Session {
    pub(crate) fn new(settings: &Settings, client: String) -> Arc<Self> {
        let links = Links::new(&settings.address, settings.token.clone(), &client);
        // A node's own writers and readers keep nothing from one use to the next.
        if settings.node.is_none() {
            links.node(None).stay_with_one_catalog(client.clone());
        }
        Arc::new(Self {
            shortcut: links.node(None).actor(SHORTCUT),
            controller: links.node(None).actor(CONTROLLER),
            links,
            suspects: Suspects::default(),
            turns: Turns::default(),
            client,
            opening: Default::default(),
            standing: Mutex::default(),
            view: Mutex::default(),
            beat_now: Notify::new(),
        })
    }

    /// The open session, which is a new one if the controller closed the last.
    pub(crate) async fn open(&self, deadline: Deadline) -> Result<SessionId> {
        if let Some(id) = self.id() {
            return Ok(id);
        }
        Box::pin(self.reopen(deadline)).await
    }

    async fn reopen(&self, deadline: Deadline) -> Result<SessionId> {
        let turn = tokio::time::timeout_at(deadline.at.into(), self.opening.lock()).await;
        let _turn = turn.map_err(|_| {
            ErrorKind::Unavailable.error(format!("{}: no session in time", self.controller))
        })?;
        if let Some(id) = self.id() {
            return Ok(id);
        }
        if self.standing.lock().is_closed {
            return Err(closed());
        }
        let request = OpenSession { session: SessionId(random_id()), client: self.client.clone() };
        self.see(self.ask(&request, deadline).await?);
        self.standing.lock().id = Some(request.session);
        Ok(request.session)
    }

    pub(crate) async fn begin(self: &Arc<Self>, deadline: Deadline) -> Result<Sequence> {
        let id = self.open(deadline).await?;
        let mut standing = self.standing.lock();
        standing.last_sequence += 1;
        let number = standing.last_sequence;
        standing.open_sequences.insert(number, None);
        Ok(Sequence { session: self.clone(), id, number })
    }

    /// Asks until the controller answers or the deadline passes.
    pub(crate) async fn ask<R: Request>(
        &self,
        request: &R,
        deadline: Deadline,
    ) -> Result<R::Reply> {
        self.send(request, &mut Attempts::default(), deadline).await
    }

    /// The same for a change. Any error but `OutcomeUnknown` means that it did not happen.
    pub(crate) async fn change<C: Change>(
        &self,
        change: &SessionChange<C>,
        deadline: Deadline,
    ) -> Result<C::Reply> {
        let mut attempts = Attempts::default();
        let reply = self.send(change, &mut attempts, deadline).await;
        reply.map_err(|error| self.conclude::<C>(change.change_id, &attempts, error))
    }

    /// The error for a change whose last attempt ended with `error`.
    pub(crate) fn conclude<C: Change>(
        &self,
        change_id: ChangeId,
        attempts: &Attempts,
        error: Error,
    ) -> Error {
        if error.kind() == ErrorKind::SessionClosed {
            self.forget(change_id.session);
        }
        if attempts.in_doubt && error.outcome() != Outcome::Refused {
            let message = format!("the {} happened wholly or not at all: {error}", C::NAME);
            // That all rows are gone is the greater news, and the same as later calls will bring.
            let is_lost = error.kind() == ErrorKind::Lost;
            let kind = if is_lost { ErrorKind::Lost } else { ErrorKind::OutcomeUnknown };
            return kind.error(message).with_outcome(Outcome::Unknown);
        }
        error
    }

    pub(crate) async fn send<R: Request>(
        &self,
        request: &R,
        attempts: &mut Attempts,
        deadline: Deadline,
    ) -> Result<R::Reply> {
        retry!(deadline, async {
            self.controller.call(request, deadline).await.map_err(|error| attempts.failed(error))
        })
        .await
    }

    /// Has the closing of the client undo this take, unless it is delivered first.
    pub(crate) fn await_delivery(&self, (session, take): LeaseId) -> Option<Delivery> {
        let mut standing = self.standing.lock();
        standing.id.filter(|&own| own == session)?;
        Some(standing.open_sequences.get_mut(&take)?.insert(Delivery::default()).clone())
    }

    /// Tells operators what this client did. `what` completes a sentence about it.
    pub(crate) async fn tell(&self, kind: EventKind, what: &str, deadline: Deadline) {
        let (subject, message) = (self.client.clone(), format!("{:?} {what}", self.client));
        let notice = Notice { kind, subject, message: readable::with_marks(message) };
        let _ = self.controller.call(&notice, deadline).await;
    }

    pub(crate) fn is_open(&self) -> bool {
        self.id().is_some()
    }

    pub(crate) fn forget(&self, id: SessionId) {
        self.standing.lock().id.take_if(|own| *own == id);
    }

    fn id(&self) -> Option<SessionId> {
        self.standing.lock().id
    }

    /// The latest view. There is one from the first [`Self::open`] on.
    pub(crate) fn view(&self) -> Arc<View> {
        self.view.lock().clone().expect("a session has been opened")
    }

    pub(crate) async fn refresh_view(&self, deadline: Deadline) -> Result<Arc<View>> {
        Ok(self.see(self.ask(&ViewCluster, deadline).await?))
    }

    pub(crate) fn see(&self, cluster: ClusterView) -> Arc<View> {
        let view = Arc::new(View { cluster, seen: clock::now() });
        *self.view.lock() = Some(view.clone());
        view
    }

    /// Tells the controller what is settled without waiting for the next heartbeat.
    pub(crate) fn beat_now(&self) {
        self.beat_now.notify_one();
    }

    /// Waits for the next heartbeat's time, and returns the open session.
    pub(super) async fn next_beat(&self, pause: Duration) -> Option<SessionId> {
        let _ = tokio::time::timeout(pause, self.beat_now.notified()).await;
        self.id()
    }

    /// Returns whether the controller heard it.
    pub(super) async fn beat(&self, session: SessionId, actors: Vec<ActorSnapshot>) -> bool {
        let view = self.view();
        self.links.prune(&view);
        let settled = self.standing.lock().settled();
        let heartbeat = Heartbeat { session, settled, view_version: view.cluster.version, actors };
        match self.controller.call(&heartbeat, Deadline::traced(HEARTBEAT_INTERVAL * 4, 0)).await {
            Ok(newer) => drop(newer.map(|cluster| self.see(cluster))),
            Err(error) if error.kind() == ErrorKind::SessionClosed => self.forget(session),
            Err(error) => return error.kind() == ErrorKind::Lost,
        }
        true
    }

    pub(super) async fn close(&self, last_report: impl FnOnce(SessionId) -> Vec<ActorSnapshot>) {
        let closed = self.standing.lock().close();
        if let Some((session, undelivered)) = closed {
            let request = CloseSession { session, undelivered, actors: last_report(session) };
            // Rows would be lost if the controller never heard this, so it is worth a redial.
            let time = if request.undelivered.is_empty() { Duration::ZERO } else { SESSION_REDIAL };
            let _ = self.ask(&request, Deadline::traced(time, 0)).await;
        }
    }
}

pub(crate) fn closed() -> Error {
    ErrorKind::Closed.error("the client is closed")
}
