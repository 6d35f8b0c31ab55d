use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tensorferry_catalog::{Answers, Caller, Catalog, Image, Settings};
use tensorferry_protocol::{
    DType, ErrorKind, Form, HostId, Incarnation, ParcelId, Request, SessionId, UnitId,
    cluster::{RegisterUnit, UnitIdentity},
    controller::{Clear, ClearPartition, Commit, Destination, ReserveRows, Selection},
    copies::{Depart, Drain, DrainStep},
    layout::{ColumnLayout, Extent, Parcel, Run},
    queue::{Acknowledge, Claim, Demand, Hold, Retention, Seal, SetRetention, Take},
    session::{Change, CloseSession, OpenSession, Stamp, Stamped},
};

use crate::{Journal, Options};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/journal-1");

struct Running {
    journal: Journal,
    catalog: Catalog,
    stamp: Stamp,
}

fn open(folder: &Path, compact_at_bytes: u64) -> tensorferry_protocol::Result<Running> {
    let options = Options { sync: true, compact_at_bytes };
    let (journal, catalog) = Journal::open(folder, Settings::default(), options, Result::unwrap)?;
    let stamp = Stamp { session: SessionId(0), sequence: 0, settled_below: 0 };
    Ok(Running { journal, catalog, stamp })
}

impl Running {
    fn ask<R: Request>(&mut self, request: R) -> R::Reply
    where
        Catalog: Answers<R>,
    {
        let caller = Caller { ticket: 0, peer: 0, deadline: Instant::now() };
        let reply = self.catalog.answer(request, caller, Instant::now()).unwrap().unwrap();
        self.journal.append(self.catalog.drain_records());
        self.journal.write().unwrap();
        reply
    }

    fn change<C: Change>(&mut self, change: C) -> C::Reply
    where
        Catalog: Answers<Stamped<C>>,
    {
        self.stamp.sequence += 1;
        self.ask(Stamped { stamp: self.stamp, change })
    }

    fn join(&mut self, name: String) -> UnitId {
        let identity = UnitIdentity {
            node: name.clone(),
            address: Some(name.clone()),
            name,
            incarnation: Incarnation(7),
            host: HostId(1),
            capacity_bytes: 4096,
            writer_link: Default::default(),
            reader_link: Default::default(),
        };
        self.ask(RegisterUnit { identity, free_bytes: 4096, followed: None }).unit
    }

    /// A little of everything, under names that end in `round`.
    fn work(&mut self, round: u64) {
        let (session, name) = (SessionId(round), |name: &str| format!("{name}{round}"));
        self.stamp.session = session;
        self.ask(OpenSession { session, client: "client".into() });
        let [unit, ..] = ["store", "drained", "gone"].map(|unit| self.join(name(unit)));
        self.ask(Depart { units: vec![name("gone"), name("store")] });
        self.join(name("store"));
        let id = ParcelId { session, sequence: self.stamp.sequence + 1 };
        let extents = [Extent { bytes: 64, copies: [unit].into_iter().collect() }].into();
        let column = |(field, offset): (&str, u64)| ColumnLayout {
            field: field.into(),
            runs: vec![Run { rows: 4, form: Form::tensor(DType::F32, [2]), parcel: 0, offset }],
        };
        let keys = |keys: &str| Selection::Keys(keys.chars().map(String::from).collect());
        let tags = [("step", 3.into()), ("score", 0.5.into()), ("note", "é".into())];
        let commit = Commit {
            partition: name("p"),
            rows: Destination::Rows(keys("abcd")),
            if_absent: false,
            tags: vec![tags.map(|(name, tag)| (name.into(), tag)).into(); 4],
            parcel: Some(Parcel { id, extents }),
            columns: [("x", 0), ("y", 32)].map(column).into(),
            describe: false,
        };
        let ids = self.change(commit).ids;
        self.change(Clear { partition: name("p"), rows: keys("a"), fields: None });
        self.change(Clear {
            partition: name("p"),
            rows: keys("b"),
            fields: Some(vec!["y".into()]),
        });
        let demand = Demand { partition: name("p"), task: "train".into(), ..Demand::default() };
        let take = Take { demand, count: 1, hold: Hold::UntilAcknowledged, ..Take::default() };
        self.change(take.clone());
        self.change(Acknowledge { take: self.stamp.sequence });
        self.change(take);
        let (partition, task, ids) = (name("p"), "own".into(), ids[3..].into());
        self.change(Claim { partition, task, ids, state: vec![1, 2], ..Claim::default() });
        let retention = Retention::UntilConsumedBy(vec!["train".into(), "own".into()]);
        self.change(SetRetention { partition: name("p"), retention });
        self.change(Seal { partition: name("p") });
        self.change(ReserveRows { partition: name("q"), count: 2 });
        self.change(ClearPartition { partition: name("q") });
        self.ask(Drain { units: vec![name("drained")], step: DrainStep::Begin { partly: true } });
        self.ask(OpenSession { session: SessionId(round + 1000), client: "brief".into() });
        self.ask(CloseSession { session: SessionId(round + 1000), actors: Vec::new() });
    }
}

fn files(folder: &Path, extension: &str) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// One round in an image and one in a log. The committed sample was written by this.
fn write_two_rounds(folder: &Path) -> Image {
    open(folder, u64::MAX).unwrap().work(1);
    let mut compacting = open(folder, 0).unwrap();
    compacting.ask(OpenSession { session: SessionId(0), client: "idle".into() });
    let give_up = Instant::now() + Duration::from_secs(60);
    while files(folder, "image").is_empty() || files(folder, "log").len() > 1 {
        assert!(Instant::now() < give_up, "the logs were not compacted");
        std::thread::sleep(Duration::from_millis(10));
    }
    drop(compacting);
    let mut running = open(folder, u64::MAX).unwrap();
    running.work(2);
    running.catalog.image()
}

fn copy_of_sample() -> TempDir {
    let folder = TempDir::new().unwrap();
    for file in fs::read_dir(SAMPLE).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

#[test]
fn a_compacted_journal_and_the_sample_of_format_1_give_the_catalog_that_wrote_them() {
    let folder = TempDir::new().unwrap();
    let written = write_two_rounds(folder.path());
    for folder in [folder, copy_of_sample()] {
        assert_eq!(open(folder.path(), u64::MAX).unwrap().catalog.image(), written);
    }
}

#[test]
fn a_damaged_image_or_head_is_named() {
    for extension in ["image", "json"] {
        let folder = copy_of_sample();
        let file = files(folder.path(), extension).remove(0);
        let mut bytes = fs::read(&file).unwrap();
        bytes[30] ^= 1;
        fs::write(&file, bytes).unwrap();
        let error = open(folder.path(), u64::MAX).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.to_string().contains(&format!(".{extension} is damaged")), "{error}");
    }
}

#[test]
fn a_later_format_is_refused_by_number() {
    let folder = copy_of_sample();
    fs::write(folder.path().join("journal.json"), r#"{"format": 2}"#).unwrap();
    let error = open(folder.path(), u64::MAX).err().unwrap();
    assert!(error.to_string().contains("it has format 2"), "{error}");
}
