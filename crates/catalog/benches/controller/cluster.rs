//! Simulated clients and units, which keep just enough state to follow the protocol.

use std::collections::{BTreeSet, HashMap};

use tensorferry_catalog::{AnyRequest, Peer, Ticket};
use tensorferry_protocol::{
    PutId, RowId, SessionId, UnitId,
    cluster::{Order, Orders, PollOrders, Registration},
    controller::Commit,
    copies::ReportCopy,
    layout::{Extent, PutData},
    lease::{Acknowledge, Confirm},
    queue::{AckMode, Take, Taken},
    session::{Change, ChangeId, Greet, Heartbeat, OpenSession, SessionChange, Settled},
    snapshot::ActorSnapshot,
};

use crate::{
    controller::Controller,
    requests::{self, UNIT_BYTES},
};

/// A client's number also names its session and its connection.
pub type Client = usize;

const FIRST_UNIT_PEER: Peer = 1 << 32;

#[derive(Default)]
struct Session {
    next_sequence: u64,
    open_takes: BTreeSet<u64>,
    view_version: u64,
}

pub struct SentTake {
    pub client: Client,
    pub ticket: Ticket,
    sequence: u64,
    count: u32,
    hold: AckMode,
}

pub struct Cluster {
    pub controller: Controller,
    replicas: u32,
    sessions: Vec<Session>,
    /// Of the units that are up.
    units: Vec<UnitId>,
    polls: HashMap<Ticket, Registration>,
    random: fastrand::Rng,
}

fn peer_of(unit: UnitId) -> Peer {
    FIRST_UNIT_PEER + u64::from(unit.0)
}

impl Cluster {
    pub fn new(units: usize, replicas: u32) -> Self {
        let mut cluster = Self {
            controller: Controller::new(replicas),
            replicas,
            sessions: Vec::new(),
            units: Vec::new(),
            polls: HashMap::new(),
            random: fastrand::Rng::with_seed(1),
        };
        (0..units).for_each(|node| cluster.join(node));
        cluster
    }

    pub fn units(&self) -> usize {
        self.units.len()
    }

    /// Nodes must first join in order of their numbers, which are then their units' ids.
    pub fn join(&mut self, node: usize) {
        let unit = UnitId(node as u32);
        let registration = self.controller.ask(peer_of(unit), &requests::register(node));
        assert_eq!(registration.unit, unit);
        self.units.push(unit);
        self.poll(registration, 0);
    }

    pub fn fail(&mut self, node: usize) {
        let unit = UnitId(node as u32);
        self.units.retain(|&other| other != unit);
        self.serve_units();
        self.controller.disconnect(peer_of(unit));
    }

    fn poll(&mut self, registration: Registration, done: u64) {
        let (free_bytes, (pinned_bytes, undecided, mismatch)) = (UNIT_BYTES, Default::default());
        let poll = PollOrders {
            disk: None,
            registration,
            done,
            free_bytes,
            pinned_bytes,
            largest_pin: None,
            undecided,
            mismatch,
        };
        self.polls.insert(self.controller.send(peer_of(registration.unit), &poll), registration);
    }

    /// Each unit whose poll has been answered carries out its orders at once, and polls again.
    pub fn serve_units(&mut self) {
        for ticket in self.controller.answered() {
            let Some(registration) = self.polls.remove(&ticket) else { continue };
            let Orders { first, orders, .. } = self.controller.reply(ticket);
            self.poll(registration, first + orders.len() as u64);
            for order in orders {
                let Order::Copy(copy) = order else { continue };
                let (number, copied) = (copy.number, Ok(copy.extents));
                let report = ReportCopy { registration, number, copied, free_bytes: UNIT_BYTES };
                self.controller.ask(peer_of(registration.unit), &report);
            }
        }
    }

    pub fn connect(&mut self) -> Client {
        let (client, name) = (self.sessions.len(), format!("worker-{}", self.sessions.len()));
        self.controller.ask(client as Peer, &Greet { client: name.clone(), catalog: None });
        let open = OpenSession { session: SessionId(client as u64), client: name };
        let ticket = self.controller.send(client as Peer, &open);
        let view_version = self.controller.reply(ticket);
        self.sessions.push(Session { view_version, ..Session::default() });
        client
    }

    pub fn heartbeat(&mut self, client: Client, report: &[ActorSnapshot]) {
        let Session { next_sequence, open_takes, view_version } = &mut self.sessions[client];
        let heartbeat = Heartbeat {
            session: SessionId(client as u64),
            settled: Settled { below: *next_sequence, except: Vec::from_iter(open_takes.clone()) },
            view_version: *view_version,
            actors: report.to_vec(),
        };
        let ticket = self.controller.send(client as Peer, &heartbeat);
        *view_version = self.controller.reply::<Option<u64>>(ticket).unwrap_or(*view_version);
    }

    fn change_id(&mut self, client: Client) -> ChangeId {
        let session = &mut self.sessions[client];
        let sequence = session.next_sequence;
        session.next_sequence += 1;
        let settled_below = session.open_takes.first().copied().unwrap_or(sequence);
        ChangeId { session: SessionId(client as u64), sequence, settled_below }
    }

    pub fn change<C: Change>(&mut self, client: Client, change: C) -> C::Reply
    where
        SessionChange<C>: Into<AnyRequest>,
    {
        let change_id = self.change_id(client);
        self.controller.ask(client as Peer, &SessionChange { change_id, change })
    }

    /// The bytes lie in one extent on a random unit. A writer puts more copies on the next ones.
    pub fn put(&mut self, client: Client, commit: Commit) -> Vec<RowId> {
        let home = self.random.usize(..self.units.len());
        let copies =
            (home..home + self.replicas as usize).map(|at| self.units[at % self.units.len()]);
        let extent = Extent { bytes: commit.columns[0].bytes(), copies: copies.collect() };
        let (session, sequence) = (SessionId(client as u64), self.sessions[client].next_sequence);
        let put_data = Some(PutData { id: PutId { session, sequence }, extents: [extent].into() });
        let count = commit.rows.count();
        let ids = self.change(client, Commit { put_data, ..commit }).ids;
        assert_eq!(ids.len(), count);
        ids
    }

    pub fn send_take(&mut self, client: Client, change: Take) -> SentTake {
        let (change_id, Take { count, hold, .. }) = (self.change_id(client), &change);
        let (sequence, count, hold) = (change_id.sequence, *count, *hold);
        self.sessions[client].open_takes.insert(sequence);
        let ticket = self.controller.send(client as Peer, &SessionChange { change_id, change });
        SentTake { client, ticket, sequence, count, hold }
    }

    pub fn receive(&mut self, take: &SentTake) -> Vec<RowId> {
        let Taken::Rows { located, .. } = self.controller.reply::<Taken>(take.ticket) else {
            panic!("a take got no rows")
        };
        assert_eq!(located.ids.len(), take.count as usize);
        located.ids
    }

    /// Acknowledges a leased take, or confirms any other.
    pub fn finish(&mut self, SentTake { client, sequence, hold, .. }: SentTake) {
        match hold {
            AckMode::UntilAcknowledged => {
                self.change(client, Acknowledge { lease: (SessionId(client as u64), sequence) })
            }
            _ => self.change(client, Confirm { take: sequence }),
        }
        self.sessions[client].open_takes.remove(&sequence);
    }

    pub fn take(&mut self, client: Client, take: Take) -> Vec<RowId> {
        let sent = self.send_take(client, take);
        let ids = self.receive(&sent);
        self.finish(sent);
        ids
    }
}
