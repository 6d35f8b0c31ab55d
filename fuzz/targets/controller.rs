//! A catalog with one session and one unit, which must outlive whatever it is sent.

use std::time::{Duration, Instant};

use tensorferry_catalog::{AnyRequest, Caller, Catalog, CatalogSnapshot, Event, Settings, advance};
use tensorferry_protocol::{
    HostId, Incarnation, SessionId,
    cluster::{Epoch, RegisterUnit, UnitIdentity},
    session::{ChangeId, OpenSession},
};
use tensorferry_stored as stored;

pub const SESSION: SessionId = SessionId(0);

pub struct Controller {
    catalog: Catalog,
    now: Instant,
    ticket: u64,
}

impl Controller {
    pub fn start() -> Self {
        let epoch = Epoch { catalog: Incarnation(0), number: 0 };
        let now = Instant::now();
        let mut catalog = Catalog::new(Settings::default(), epoch, now);
        catalog.keep_records();
        let mut controller = Self { catalog, now, ticket: 0 };
        controller.send(OpenSession { session: SESSION, client: "fuzz".into() });
        let identity = UnitIdentity {
            disk: None,
            name: "unit".into(),
            incarnation: Incarnation(0),
            node: "node".into(),
            host: HostId(0),
            address: None,
            capacity_bytes: 1 << 20,
            writer_link: Default::default(),
            reader_link: Default::default(),
        };
        controller.send(RegisterUnit {
            identity,
            free_bytes: 1 << 20,
            followed: None,
            is_recovering: false,
        });
        controller
    }

    /// The change id for the next change.
    pub fn change_id(&self) -> ChangeId {
        ChangeId { session: SESSION, sequence: self.ticket + 1, settled_below: 0 }
    }

    pub fn send(&mut self, request: impl Into<AnyRequest>) {
        self.ticket += 1;
        let caller =
            Caller { ticket: self.ticket, peer: 1, deadline: self.now + Duration::from_secs(5) };
        self.tell(Event::Request(request.into(), caller));
    }

    pub fn pass_a_second(&mut self) {
        self.now += Duration::from_secs(1);
        self.tell(Event::Timer);
    }

    fn tell(&mut self, event: Event) {
        self.catalog.handle(event, self.now);
        self.catalog.assert_invariants();
    }

    /// Checks that a restart would give the same catalog.
    pub fn finish(mut self) {
        let records = self.catalog.drain_records();
        let records = records.iter().map(|record| stored::decode(record).unwrap());
        let [replayed, held] =
            [advance(CatalogSnapshot::default(), records), self.catalog.snapshot()];
        // Encoded, since a tag may be a NaN.
        assert!(stored::encode(&replayed) == stored::encode(&held));
        self.tell(Event::TakeOver { records_lost: false });
    }
}
