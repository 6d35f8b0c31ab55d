use std::{
    fmt::Debug,
    fs,
    path::Path,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tensorferry_catalog::{AnyRequest, Caller, Catalog, CatalogSnapshot, Effect, Event, Settings};
use tensorferry_protocol::{
    CellType, DType, ErrorKind, HostId, Incarnation, PutId, Request, SessionId, UnitId,
    cluster::{RegisterUnit, UnitIdentity},
    controller::{Clear, ClearPartition, Commit, Destination, ReserveRows, Selection},
    copies::{Drain, DrainMode, DrainStep, ReportStopped},
    layout::{ColumnLayout, Extent, PutData, Run},
    lease::{Acknowledge, Confirm},
    queue::{AckMode, Claim, ReadyFilter, Retention, Seal, SetRetention, Take},
    session::{Change, ChangeId, CloseSession, OpenSession, SessionChange},
};

use crate::{Journal, Metadata, Options, encode_snapshot};

/// Sends a change again, and checks that it is answered as it was.
type Retry = Box<dyn Fn(&mut Running)>;

struct Running {
    journal: Journal,
    catalog: Catalog,
    change_id: ChangeId,
    retries: Vec<Retry>,
}

fn open(folder: &Path, compact_at_bytes: u64) -> tensorferry_protocol::Result<Running> {
    let options = Options { sync: true, compact_at_bytes };
    let (journal, catalog) = Journal::open(folder, Settings::default(), options, Result::unwrap)?;
    let change_id = ChangeId { session: SessionId(0), sequence: 0, settled_below: 0 };
    Ok(Running { journal, catalog, change_id, retries: Vec::new() })
}

impl Running {
    fn ask<R>(&mut self, request: R) -> R::Reply
    where
        R: Request + Into<AnyRequest>,
    {
        let caller = Caller { ticket: 0, peer: 0, deadline: Instant::now() };
        self.catalog.handle(Event::Request(request.into(), caller), Instant::now());
        let Effect::Reply { reply, .. } = self.catalog.drain_effects().last().unwrap();
        let reply = tensorferry_protocol::codec::decode(&reply.unwrap()).unwrap();
        self.journal.append(self.catalog.drain_records());
        self.journal.write().unwrap();
        reply
    }

    fn change<C: Change<Reply: PartialEq + Debug> + Clone>(&mut self, change: C) -> C::Reply
    where
        SessionChange<C>: Into<AnyRequest>,
    {
        self.change_id.sequence += 1;
        let request = SessionChange { change_id: self.change_id, change };
        let reply = self.ask(request.clone());
        let first = reply.clone();
        self.retries.push(Box::new(move |running| {
            let [again, first] = [running.ask(request.clone()), first.clone()].map(without_view);
            assert_eq!(again, first);
        }));
        reply
    }

    fn join(&mut self, name: String) -> UnitId {
        let identity = UnitIdentity {
            disk: None,
            node: name.clone(),
            address: Some(name.clone()),
            name,
            incarnation: Incarnation(7),
            host: HostId(1),
            capacity_bytes: 4096,
            writer_link: Default::default(),
            reader_link: Default::default(),
        };
        self.ask(RegisterUnit { identity, free_bytes: 4096, followed: None, is_recovering: false })
            .unit
    }

    /// A little of everything, under names that end in `round`.
    fn work(&mut self, round: u64) {
        let (session, name) = (SessionId(round), |name: &str| format!("{name}{round}"));
        self.change_id.session = session;
        self.ask(OpenSession { session, client: "client".into() });
        let [unit, ..] = ["store", "drained", "gone"].map(|unit| self.join(name(unit)));
        self.ask(ReportStopped { units: vec![name("gone"), name("store")] });
        self.join(name("store"));
        let id = PutId { session, sequence: self.change_id.sequence + 1 };
        let extents = [Extent { bytes: 64, copies: [unit].into_iter().collect() }].into();
        let column = |(field, offset): (&str, u64)| ColumnLayout {
            field: field.into(),
            runs: vec![Run {
                rows: 4,
                cell_type: CellType::tensor(DType::F32, [2]),
                put_data: 0,
                offset,
            }],
        };
        let keys = |keys: &str| Selection::Keys(keys.chars().map(String::from).collect());
        let tags = [("step", 3.into()), ("score", 0.5.into()), ("note", "é".into())];
        let commit = Commit {
            partition: name("p"),
            rows: Destination::Rows(keys("abcd")),
            if_absent: false,
            if_present: false,
            fence: None,
            turn: None,
            pin: false,
            soft_pin: None,
            tags: vec![tags.map(|(name, tag)| (name.into(), tag)).into(); 4],
            put_data: Some(PutData { id, extents }),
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
        let wanted =
            ReadyFilter { partition: name("p"), task: "train".into(), ..ReadyFilter::default() };
        let take = Take { wanted, count: 1, hold: AckMode::UntilAcknowledged, ..Take::default() };
        self.change(take.clone());
        self.change(Acknowledge { lease: (self.change_id.session, self.change_id.sequence) });
        self.change(take);
        let (partition, task, ids) = (name("p"), "own".into(), ids[3..].into());
        self.change(Claim { partition, task, ids, state: vec![1, 2], ..Claim::default() });
        // Under a number of its own, so that the others are those of the format-1 sample.
        let change_id = ChangeId { sequence: u64::MAX, ..self.change_id };
        self.ask(SessionChange { change_id, change: Confirm { take: self.change_id.sequence } });
        let retention = Retention::UntilConsumedBy(vec!["train".into(), "own".into()]);
        self.change(SetRetention { partition: name("p"), retention });
        self.change(Seal { partition: name("p") });
        self.change(ReserveRows { partition: name("q"), count: 2, turn: None });
        self.change(ClearPartition { partition: name("q") });
        self.ask(Drain { units: vec![name("drained")], step: DrainStep::Begin(DrainMode::Urgent) });
        self.ask(OpenSession { session: SessionId(round + 1000), client: "brief".into() });
        self.ask(CloseSession {
            session: SessionId(round + 1000),
            undelivered: Vec::new(),
            actors: Vec::new(),
        });
    }
}

/// Each run numbers its views afresh.
fn without_view(reply: impl Debug) -> String {
    format!("{reply:?}").split("view_version").next().unwrap().into()
}

fn files(folder: &Path, extension: &str) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// One round in a snapshot and one in a log. The committed samples were written by this.
fn write_two_rounds(folder: &Path) -> (CatalogSnapshot, Vec<Retry>) {
    let mut running = open(folder, u64::MAX).unwrap();
    running.work(1);
    let retries = std::mem::take(&mut running.retries);
    drop(running);
    let mut compacting = open(folder, 0).unwrap();
    compacting.ask(OpenSession { session: SessionId(0), client: "idle".into() });
    let give_up = Instant::now() + Duration::from_secs(60);
    while files(folder, "image").is_empty() || files(folder, "log").len() > 1 {
        assert!(Instant::now() < give_up, "the logs were not compacted");
        std::thread::sleep(Duration::from_millis(10));
    }
    drop(compacting);
    let mut running = open(folder, u64::MAX).unwrap();
    running.retries = retries;
    running.work(2);
    (running.catalog.snapshot(), running.retries)
}

fn copy_of_sample(format: u32) -> TempDir {
    let sample = format!("{}/samples/journal-{format}", env!("CARGO_MANIFEST_DIR"));
    let folder = TempDir::new().unwrap();
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

/// Outcomes are compared by retrying their changes, since format 1 has them in a form of its own.
/// The samples' snapshots have no count of finished rows.
fn without_outcomes(mut snapshot: CatalogSnapshot) -> CatalogSnapshot {
    snapshot.sessions.values_mut().for_each(|session| session.results.clear());
    let tasks = snapshot.partitions.partitions.iter_mut().flat_map(|at| at.tasks.values_mut());
    tasks.for_each(|task| task.finished_ever = 0);
    snapshot
}

#[test]
fn a_compacted_journal_and_the_samples_give_the_catalog_that_wrote_them() {
    let folder = TempDir::new().unwrap();
    let (written, retries) = write_two_rounds(folder.path());
    for folder in [folder, copy_of_sample(1), copy_of_sample(2)] {
        for _ in 0..2 {
            let mut running = open(folder.path(), u64::MAX).unwrap();
            retries.iter().for_each(|retry| retry(&mut running));
            let snapshot = running.catalog.snapshot();
            assert_eq!(without_outcomes(snapshot), without_outcomes(written.clone()));
        }
    }
}

#[test]
fn a_migration_that_is_cut_short_at_any_step_loses_nothing() {
    type Step<'a> = &'a dyn Fn(&Path) -> std::io::Result<()>;
    let whole = open(copy_of_sample(1).path(), u64::MAX).unwrap().catalog.snapshot();
    let snapshot = encode_snapshot(&whole, 0);
    let first = |folder: &Path, extension| files(folder, extension).into_iter().min().unwrap();
    let steps: [Step; 9] = [
        &|at| fs::write(at.join("journal.draft"), &snapshot[..snapshot.len() / 2]),
        // From an earlier attempt, after which the first release ran again.
        &|at| {
            fs::write(at.join("journal.migrated"), encode_snapshot(&CatalogSnapshot::default(), 0))
        },
        &|at| fs::write(at.join("journal.migrated"), &snapshot),
        &|at| {
            let metadata = Metadata::decode(&fs::read(at.join("journal.json"))?).unwrap();
            fs::write(at.join("journal.json"), Metadata { format: 2, ..metadata }.encode())
        },
        &|at| fs::remove_file(first(at, "image")),
        &|at| fs::remove_file(first(at, "log")),
        &|at| fs::remove_file(first(at, "log")),
        &|at| fs::write(at.join("0000000000000000.log"), ""),
        &|at| fs::rename(at.join("journal.migrated"), at.join("0000000000000000.image")),
    ];
    for done in 1..=steps.len() {
        let folder = copy_of_sample(1);
        steps[..done].iter().for_each(|step| step(folder.path()).unwrap());
        assert_eq!(open(folder.path(), u64::MAX).unwrap().catalog.snapshot(), whole, "{done}");
        let count = |extension| files(folder.path(), extension).len();
        assert_eq!(["image", "log", "migrated", "draft"].map(count), [1, 1, 0, 0], "{done}");
    }
}

#[test]
fn a_migration_that_cannot_write_leaves_format_1_as_it_was() {
    let folder = copy_of_sample(1);
    let obstacle = folder.path().join("journal.migrated");
    fs::create_dir(&obstacle).unwrap();
    assert_eq!(open(folder.path(), u64::MAX).err().unwrap().kind(), ErrorKind::Io);
    let metadata =
        Metadata::decode(&fs::read(folder.path().join("journal.json")).unwrap()).unwrap();
    assert_eq!(metadata.format, 1);
    fs::remove_dir(obstacle).unwrap();
    let [kept, whole] = [folder, copy_of_sample(1)];
    let snapshot = |folder: TempDir| open(folder.path(), u64::MAX).unwrap().catalog.snapshot();
    assert_eq!(snapshot(kept), snapshot(whole));
}

#[test]
fn a_damaged_snapshot_or_metadata_is_named() {
    for (format, extension) in [(1, "image"), (1, "json"), (2, "image"), (2, "json")] {
        let folder = copy_of_sample(format);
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
    let folder = copy_of_sample(2);
    fs::write(folder.path().join("journal.json"), r#"{"format": 99}"#).unwrap();
    let error = open(folder.path(), u64::MAX).err().unwrap();
    assert!(error.to_string().contains("it has format 99"), "{error}");
}
