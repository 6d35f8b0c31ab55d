//! A catalog with a clock that tests move, and shorthand for its requests.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use tensorferry_protocol::{
    CellType, DType, HostId, Incarnation, LinkSettings, PutId, Request, Result, RowId, SessionId,
    UnitId,
    checkpoint::{BeginSave, ReadSnapshot},
    cluster::{
        Epoch, Mismatch, Order, Orders, PollOrders, RegisterUnit, Registration, UnitIdentity,
    },
    codec,
    controller::{Clear, Commit, Committed, Destination, FieldChoice, Locate, Located, Selection},
    layout::{ColumnLayout, Extent, PutData, Run},
    lease::{Acknowledge, Confirm, GiveBack},
    progress::{NextProgress, RowProgress, ViewRows},
    queue::{AckMode, ReadyFilter, Take, Taken},
    session::{Change, ChangeId, OpenSession, SessionChange},
};
use tensorferry_stored::{self as stored, CatalogSnapshot};

use crate::{
    catalog::{Catalog, Settings},
    event::{AnyRequest, Caller, Effect, Event, Ticket},
};

pub const EPOCH: Epoch = Epoch { catalog: Incarnation(1), number: 0 };
pub const CAPACITY: u64 = 1000;
pub const CELL: u64 = 8;
pub const UNIT_PEER: u64 = 1000;

pub struct Rig {
    pub catalog: Catalog,
    pub now: Instant,
    /// Whose requests are sent. Its connection has the same number.
    pub session: u64,
    pub sequence: u64,
    pub patience: Duration,
    /// For the next unit.
    pub host: u64,
    /// For the next poll.
    pub mismatch: Mismatch,
    /// For the next unit, which then holds rows.
    pub followed: Option<Epoch>,
    ticket: Ticket,
    replies: HashMap<Ticket, Result<Vec<u8>>>,
    done: HashMap<UnitId, u64>,
}

pub fn keys(keys: &[&str]) -> Selection {
    Selection::Keys(names(keys))
}

pub fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

/// A take by task "t" of field "a" that does not wait.
pub fn take(count: u32) -> Take {
    let wanted = ReadyFilter {
        partition: "p".into(),
        task: "t".into(),
        fields: names(&["a"]),
        ..ReadyFilter::default()
    };
    Take { wanted, count, ..Take::default() }
}

pub fn leased(count: u32) -> Take {
    Take { hold: AckMode::UntilAcknowledged, ..take(count) }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Got {
    Rows(Vec<RowId>),
    NotYet,
    End,
    UnknownTag,
}

impl From<Taken> for Got {
    fn from(taken: Taken) -> Self {
        match taken {
            Taken::Rows { located, .. } => Self::Rows(located.ids),
            Taken::NotYet => Self::NotYet,
            Taken::End { .. } => Self::End,
        }
    }
}

impl Rig {
    /// With session 1 open, and unit 0 up.
    pub fn new() -> Self {
        Self::with_step_size(Settings::default().step_size)
    }

    pub fn with_step_size(step_size: usize) -> Self {
        let settings = Settings { step_size, ..Settings::default() };
        let mut rig = Self::around(Catalog::new(settings, EPOCH, Instant::now()));
        rig.catalog.keep_records();
        rig.open(1);
        rig.register("store", 1).unwrap();
        rig
    }

    pub fn around(catalog: Catalog) -> Self {
        let (replies, done, mismatch, host) = Default::default();
        let (now, patience) = (Instant::now(), Duration::from_secs(10));
        Self {
            catalog,
            now,
            session: 1,
            sequence: 0,
            patience,
            host,
            mismatch,
            followed: None,
            ticket: 0,
            replies,
            done,
        }
    }

    /// Goes on with a catalog made of this one's records, and then with one made of its snapshot.
    pub fn restart(&mut self) {
        let records = self.catalog.drain_records();
        let records = records.iter().map(|record| stored::decode(record).unwrap());
        let snapshot = crate::advance(CatalogSnapshot::default(), records);
        let snapshot = stored::decode(&stored::encode(&snapshot)).unwrap();
        self.catalog = Catalog::resume(self.catalog.settings, EPOCH, snapshot, [], self.now);
        self.done.clear();
        self.register("store", 1).unwrap();
    }

    pub fn open(&mut self, session: u64) {
        self.session = session;
        self.ask(OpenSession { session: SessionId(session), client: format!("client-{session}") })
            .unwrap();
    }

    pub fn register(&mut self, name: &str, incarnation: u64) -> Result<UnitId> {
        self.register_on("a", name, incarnation)
    }

    pub fn register_on(&mut self, node: &str, name: &str, incarnation: u64) -> Result<UnitId> {
        let identity = UnitIdentity {
            disk: None,
            name: name.into(),
            incarnation: Incarnation(incarnation),
            node: node.into(),
            host: HostId(self.host),
            address: Some(node.into()).filter(|_| node != "home"),
            capacity_bytes: CAPACITY,
            writer_link: LinkSettings::default(),
            reader_link: LinkSettings::default(),
        };
        let followed = self.followed.take();
        let free_bytes = if followed.is_some() { 0 } else { CAPACITY };
        let ticket = self.send_on(
            UNIT_PEER,
            RegisterUnit { identity, free_bytes, followed, is_recovering: false },
        );
        self.reply::<Registration>(ticket).unwrap().map(|registration| registration.unit)
    }

    pub fn tell(&mut self, event: Event) {
        self.catalog.handle(event, self.now);
        self.catalog.assert_invariants();
    }

    pub fn send_on<R: Request + Into<AnyRequest>>(&mut self, peer: u64, request: R) -> Ticket {
        self.ticket += 1;
        let caller = Caller { ticket: self.ticket, peer, deadline: self.now + self.patience };
        self.tell(Event::Request(request.into(), caller));
        self.ticket
    }

    pub fn send<R: Request + Into<AnyRequest>>(&mut self, request: R) -> Ticket {
        self.send_on(self.session, request)
    }

    pub fn reply<T: DeserializeOwned>(&mut self, ticket: Ticket) -> Option<Result<T>> {
        for Effect::Reply { ticket, reply } in self.catalog.drain_effects() {
            assert!(self.replies.insert(ticket, reply).is_none(), "answered twice");
        }
        Some(self.replies.remove(&ticket)?.map(|bytes| codec::decode(&bytes).unwrap()))
    }

    pub fn ask<R: Request + Into<AnyRequest>>(&mut self, request: R) -> Result<R::Reply> {
        let ticket = self.send(request);
        loop {
            if let Some(reply) = self.reply(ticket) {
                return reply;
            }
            assert!(self.catalog.has_jobs(), "the request was kept");
            self.tell(Event::Timer);
        }
    }

    /// Returns the number of steps that it took.
    pub fn finish_jobs(&mut self) -> usize {
        let mut steps = 0;
        while self.catalog.has_jobs() {
            self.tell(Event::Timer);
            steps += 1;
        }
        steps
    }

    pub fn view_rows(&mut self, request: ViewRows) -> RowProgress {
        let mut pages = self.ask(request).unwrap();
        while let Some(next) = pages.next {
            // Checking the invariants after each page would take most of the model test's time.
            self.ticket += 1;
            let caller = Caller { ticket: self.ticket, peer: self.session, deadline: self.now };
            self.catalog.handle(Event::Request(NextProgress(next).into(), caller), self.now);
            pages.append(self.reply(self.ticket).unwrap().unwrap());
        }
        pages.rows
    }

    /// Adds a save's next bytes to `stream`, and returns whether there were any.
    pub fn read_snapshot(&mut self, save: ChangeId, stream: &mut Vec<u8>) -> Result<bool> {
        let bytes = self.ask(ReadSnapshot { save, offset: stream.len() as u64 })?;
        stream.extend(&bytes);
        Ok(!bytes.is_empty())
    }

    pub fn change_id(&mut self) -> ChangeId {
        self.sequence += 1;
        ChangeId { session: SessionId(self.session), sequence: self.sequence, settled_below: 0 }
    }

    pub fn change<C: Change>(&mut self, change: C) -> Result<C::Reply>
    where
        SessionChange<C>: Into<AnyRequest>,
    {
        let change_id = self.change_id();
        self.ask(SessionChange { change_id, change })
    }

    pub fn begin_save(&mut self) -> ChangeId {
        let change_id = self.change_id();
        self.ask(SessionChange { change_id, change: BeginSave }).unwrap();
        change_id
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(due) = self.catalog.next_deadline().filter(|&due| due <= end) {
            self.now = self.now.max(due);
            self.tell(Event::Timer);
        }
        self.now = end;
    }

    /// A commit for the next change id, of dense columns in one extent on the newest unit.
    pub fn commit_of(&self, rows: Destination, fields: &[&str]) -> Commit {
        let count = rows.count() as u64;
        let columns = (0..).zip(fields).map(|(index, &field)| {
            let cell_type = CellType::tensor(DType::U8, [CELL]);
            let run =
                Run { rows: count as u32, cell_type, put_data: 0, offset: index * count * CELL };
            ColumnLayout { field: field.into(), runs: vec![run] }
        });
        let bytes = count * CELL * fields.len() as u64;
        let unit = UnitId(self.catalog.state.units.next_id().0 - 1);
        let put_data = PutData {
            id: PutId { session: SessionId(self.session), sequence: self.sequence + 1 },
            extents: [Extent { bytes, copies: [unit].into_iter().collect() }].into(),
        };
        Commit {
            partition: "p".into(),
            rows,
            if_absent: false,
            if_present: false,
            fence: None,
            turn: None,
            pin: false,
            soft_pin: None,
            tags: Vec::new(),
            put_data: (bytes > 0).then_some(put_data),
            columns: columns.collect(),
            describe: false,
        }
    }

    pub fn put(&mut self, rows: &[&str], fields: &[&str]) -> Committed {
        self.change(self.commit_of(Destination::Rows(keys(rows)), fields)).unwrap()
    }

    pub fn append(&mut self, count: u32, fields: &[&str]) -> Vec<RowId> {
        self.change(self.commit_of(Destination::New(count), fields)).unwrap().ids
    }

    pub fn locate(&mut self, rows: Selection, fields: FieldChoice) -> Result<Located> {
        self.ask(Locate {
            partition: "p".into(),
            rows,
            fields,
            skip_missing: false,
            with_tags: true,
        })
    }

    pub fn put_tagged(&mut self, rows: Destination, fields: &[&str], tag: &str, values: &[i64]) {
        let tags = values.iter().map(|&value| [(tag.into(), value.into())].into()).collect();
        self.change(Commit { tags, ..self.commit_of(rows, fields) }).unwrap();
    }

    pub fn send_take(&mut self, take: Take) -> Ticket {
        let change_id = self.change_id();
        self.send(SessionChange { change_id, change: take })
    }

    /// As a client does it, with a confirmation where one is needed.
    pub fn take(&mut self, take: Take) -> Got {
        let needs_confirmation = take.needs_confirmation();
        let got = match self.change(take) {
            Err(error) if error.to_string().contains("none has the tag") => Got::UnknownTag,
            taken => taken.unwrap().into(),
        };
        if needs_confirmation && matches!(got, Got::Rows(_)) {
            // Under a number of its own, so that tests can go on counting their takes.
            let sequence = self.sequence + (1 << 32);
            let change_id =
                ChangeId { session: SessionId(self.session), sequence, settled_below: 0 };
            self.ask(SessionChange { change_id, change: Confirm { take: self.sequence } }).unwrap();
        }
        got
    }

    pub fn acknowledge(&mut self, take: u64) -> Result<()> {
        self.change(Acknowledge { lease: (SessionId(self.session), take) })
    }

    pub fn give_back(&mut self, take: u64) -> Result<()> {
        self.change(GiveBack { lease: (SessionId(self.session), take), was_tried: true })
    }

    pub fn woken(&mut self, ticket: Ticket) -> Option<Got> {
        self.reply::<Taken>(ticket).map(|taken| taken.unwrap().into())
    }

    pub fn ids(&mut self) -> Vec<RowId> {
        self.view_rows(ViewRows {
            partition: "p".into(),
            task: None,
            fields: Vec::new(),
            each_field: false,
        })
        .ids
    }

    pub fn clear(&mut self, rows: Selection) {
        self.change(Clear { partition: "p".into(), rows, fields: None }).unwrap();
    }

    pub fn poll(&mut self, unit: u32, free_bytes: u64, undecided: Vec<PutId>) -> Ticket {
        let registration = match self.catalog.state.units.is_member(UnitId(unit)) {
            true => self.catalog.registration(UnitId(unit)),
            false => Registration { unit: UnitId(unit), epoch: self.catalog.epoch, term: 0 },
        };
        let mismatch = std::mem::take(&mut self.mismatch);
        let done = self.done.get(&UnitId(unit)).copied().unwrap_or(0);
        self.send_on(
            UNIT_PEER,
            PollOrders {
                disk: None,
                registration,
                done,
                free_bytes,
                pinned_bytes: 0,
                largest_pin: None,
                undecided,
                mismatch,
            },
        )
    }

    /// Carries out the unit's orders, and returns those that are not part of an audit.
    pub fn orders(&mut self, unit: u32, undecided: Vec<PutId>) -> Vec<Order> {
        let mut orders = self.all_orders(unit, undecided);
        orders.retain(|order| !matches!(order, Order::Check(_) | Order::Count(_)));
        orders
    }

    pub fn all_orders(&mut self, unit: u32, undecided: Vec<PutId>) -> Vec<Order> {
        let patience = std::mem::take(&mut self.patience);
        let ticket = self.poll(unit, 0, undecided);
        self.patience = patience;
        self.pass(Duration::ZERO);
        let Orders { first, orders, .. } = self.reply(ticket).unwrap().unwrap();
        self.done.insert(UnitId(unit), first + orders.len() as u64);
        orders
    }
}
