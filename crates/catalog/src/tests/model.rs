//! Random operations on the catalog and on the plain reference, which must agree after each.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tensorferry_protocol::{
    CellType, DType, ExtentId, PutId, SessionId, Tags, UnitId,
    checkpoint::EndSave,
    cluster::{Epoch, Order},
    controller::{Clear, ClearPartition, Commit, Destination, FieldChoice, Locate, Selection},
    layout::{ColumnLayout, Extent, PutData},
    limits::STEP_SIZE,
    listing::TagFilter,
    progress::ViewRows,
    queue::{AckMode, ReadyFilter, ResetTask, Retention, Seal, SetRetention, Take},
    sampler::{Grouping, Length, Sampler},
    session::{ChangeId, CloseSession},
};
use tensorferry_stored::{self as stored, CatalogSnapshot, Record, partitions::PartitionsSnapshot};

use super::{
    reference::{self, Reference},
    rig::{EPOCH, Rig, names},
    sessions::heartbeat,
};
use crate::{
    catalog::Catalog,
    event::Event,
    state::{budget::Budget, snapshot_writer::SnapshotWriter},
};

const PARTITIONS: [&str; 2] = ["p", "q"];
const TASKS: [&str; 2] = ["t", "u"];
const FIELDS: [&str; 3] = ["a", "b", "c"];
const SAVER: u64 = 0;

struct Trial {
    rig: Rig,
    reference: Reference,
    rng: Rng,
    sessions: [u64; 2],
    /// What the unit holds: for each extent, where it starts in its put and its unfreed bytes.
    held: BTreeMap<ExtentId, (u64, BTreeSet<u64>)>,
    snapshot: CatalogSnapshot,
    records: Vec<Record>,
    /// The save under way, what it has read, and what it should come to.
    save: Option<(ChangeId, Vec<u8>, PartitionsSnapshot)>,
}

impl Trial {
    fn pick(&mut self, names: &[&str]) -> String {
        names[self.rng.usize(..names.len())].into()
    }

    fn some_fields(&mut self) -> Vec<String> {
        let mut fields = names(&FIELDS);
        self.rng.shuffle(&mut fields);
        fields.split_off(self.rng.usize(..=FIELDS.len()))
    }

    fn selection(&mut self, partition: &str) -> Selection {
        let count = self.rng.usize(1..5);
        let rows =
            self.reference.partitions.get(partition).into_iter().flat_map(|at| at.rows.keys());
        let stray = (self.rng.u8(..8) == 0).then_some(u64::MAX);
        let mut ids = self.rng.choose_multiple(rows.copied().chain(stray), count);
        self.rng.shuffle(&mut ids);
        if ids.is_empty() || self.rng.bool() {
            return Selection::Keys(
                self.rng.choose_multiple((0..30).map(|key| format!("k{key}")), count),
            );
        }
        Selection::Ids(ids)
    }

    fn commit(&mut self, partition: String) {
        let rows = match self.rng.u8(..30) {
            0 => Destination::New(70),
            1..8 => Destination::New(self.rng.u32(1..5)),
            _ => Destination::Rows(self.selection(&partition)),
        };
        let (mut columns, mut bytes) = (Vec::new(), 0);
        for field in self.some_fields() {
            let mut column = ColumnLayout { field, runs: Vec::new() };
            for _ in 0..rows.count() {
                let cell_type =
                    CellType::tensor(DType::U8, (0..self.rng.u8(..3)).map(|_| self.rng.u64(..3)));
                column.push(1, &cell_type, 0, bytes);
                bytes += cell_type.bytes();
            }
            columns.push(column);
        }
        let id = PutId { session: SessionId(self.rig.session), sequence: self.rig.sequence + 1 };
        let snapshots = BTreeSet::from([0, self.rng.u64(..=bytes), self.rng.u64(..=bytes), bytes]);
        let ranges: Vec<_> =
            snapshots.iter().zip(snapshots.iter().skip(1)).map(|(&at, &end)| at..end).collect();
        let extent = |range: &std::ops::Range<u64>| Extent {
            bytes: range.end - range.start,
            copies: [UnitId(0)].into_iter().collect(),
        };
        let put_data =
            (bytes > 0).then(|| PutData { id, extents: ranges.iter().map(extent).collect() });
        let tagged = if self.rng.bool() { rows.count() } else { 0 };
        let tag = |_| Tags::from([(self.pick(&["n", "m"]), self.rng.i64(0..4).into())]);
        let tags = (0..tagged).map(tag).collect();
        let if_absent = self.rng.u8(..5) == 0;
        let commit = Commit {
            partition,
            rows,
            if_absent,
            if_present: false,
            fence: None,
            turn: None,
            pin: false,
            soft_pin: None,
            tags,
            put_data,
            columns,
            describe: false,
        };
        let expected = self.reference.commit(&commit);
        assert_eq!(self.rig.change(commit).ok().map(|committed| committed.ids), expected);
        for (index, range) in (0..).zip(ranges).filter(|_| expected.is_some()) {
            self.held.insert(ExtentId { put: id, index }, (range.start, range.collect()));
        }
    }

    fn clear(&mut self, partition: String) {
        let (rows, fields) =
            (self.selection(&partition), self.rng.bool().then(|| self.some_fields()));
        if let Some(stored) = self.reference.partitions.get_mut(&partition) {
            for id in Vec::from_iter((0..rows.count()).filter_map(|at| stored.find(&rows, at))) {
                let cells = &mut stored.rows.get_mut(&id).unwrap().cells;
                match &fields {
                    Some(fields) => cells.retain(|field, _| !fields.contains(field)),
                    None => _ = stored.rows.remove(&id),
                }
            }
        }
        self.rig.change(Clear { partition, rows, fields }).unwrap();
    }

    fn condition(&mut self) -> TagFilter {
        let (tag, bound) = (self.pick(&["n", "m"]), self.rng.i64(0..4));
        match self.rng.u8(..6) {
            0 => TagFilter::above(tag, bound),
            1 => TagFilter::at_least(tag, bound as f64 - 0.5),
            2 => TagFilter::below(tag, bound),
            3 => TagFilter::at_most(tag, bound),
            4 => TagFilter::equal(tag, bound),
            _ => TagFilter::not_equal(tag, bound),
        }
    }

    /// Reads one part of a save, which must show the moment at which it began.
    fn continue_save(&mut self) {
        let Some((save, stream, expected)) = &mut self.save else { return };
        if !self.rig.read_snapshot(*save, stream).unwrap() {
            assert_eq!(PartitionsSnapshot::from_parts(stream).unwrap(), *expected);
            self.rig.ask(EndSave { save: *save }).unwrap();
            self.save = None;
        }
    }

    /// Under a session of its own, which no step settles or closes.
    fn begin_save(&mut self) {
        let mut whole = SnapshotWriter::without_leases(&self.rig.catalog.state);
        let expected = whole.next_part(Budget::UNLIMITED).unwrap();
        self.rig.open(SAVER);
        self.save = Some((self.rig.begin_save(), Vec::new(), expected));
    }

    fn take(&mut self, partition: String) {
        let sampler = match self.rng.u8(..5) {
            0 => Sampler::Groups(Grouping::consecutive(2)),
            1 => Sampler::Groups(Grouping::by_tag("m", 2)),
            2 => Sampler::TokenBudget { tokens: 5, length: Length::Tag("n".into()) },
            _ => Sampler::Sequential,
        };
        let filter = Vec::from_iter((0..self.rng.u8(..5) / 2).map(|_| self.condition()));
        let fields = names(&FIELDS[..self.rng.usize(1..3)]);
        let wanted = ReadyFilter {
            partition,
            task: self.pick(&TASKS),
            fields,
            filter,
            ..ReadyFilter::default()
        };
        let hold = if self.rng.bool() { AckMode::UntilRead } else { AckMode::UntilAcknowledged };
        let take = Take { wanted, count: 2 * self.rng.u32(1..4), sampler, hold, ..Take::default() };
        let expected = self.reference.take(&take, self.rig.session, self.rig.sequence + 1);
        assert_eq!(self.rig.take(take), expected);
    }

    fn end_lease(&mut self) {
        let Some(lease) = self.rng.choice(&self.reference.leases) else { return };
        let (take, acknowledged) = (lease.sequence, self.rng.bool());
        self.rig.session = lease.session;
        self.reference.end_leases(|lease| (lease.sequence == take).then_some(acknowledged));
        match acknowledged {
            true => self.rig.acknowledge(take).unwrap(),
            false => self.rig.give_back(take).unwrap(),
        }
    }

    fn step(&mut self) {
        let (partition, client) = (self.pick(&PARTITIONS), self.rng.usize(..2));
        let session = self.sessions[client];
        self.rig.session = session;
        match self.rng.u8(..102) {
            0..38 => self.commit(partition),
            38..48 => self.clear(partition),
            48..73 => self.take(partition),
            73..84 => self.end_lease(),
            84..88 => {
                let below = self.rig.sequence + 1;
                heartbeat(&mut self.rig, below, &[]).unwrap();
                self.reference.end_leases(|at| (at.session == session && !at.held).then_some(true));
            }
            88..91 => {
                self.rig
                    .ask(CloseSession {
                        session: SessionId(session),
                        undelivered: vec![],
                        actors: vec![],
                    })
                    .unwrap();
                self.reference.end_leases(|at| (at.session == session).then_some(!at.held));
                self.sessions[client] += 2;
                self.rig.open(session + 2);
            }
            91..93 => {
                let task = self.pick(&TASKS);
                self.reference.reset(&partition, &task);
                self.rig
                    .change(ResetTask { partition, task: Some(task), keep_state: self.rng.bool() })
                    .unwrap();
            }
            93 => {
                self.reference.partitions.entry(partition.clone()).or_default().sealed = true;
                self.rig.change(Seal { partition }).unwrap();
            }
            94..96 => {
                let stored = self.reference.partitions.entry(partition.clone()).or_default();
                stored.freed_after = names(&TASKS[self.rng.usize(..2)..]);
                stored.free_consumed();
                let retention = Retention::UntilConsumedBy(stored.freed_after.clone());
                self.rig.change(SetRetention { partition, retention }).unwrap();
                self.rig.finish_jobs();
            }
            96 => {
                TASKS.iter().for_each(|task| self.reference.reset(&partition, task));
                self.reference.partitions.remove(&partition);
                self.rig.change(ClearPartition { partition }).unwrap();
            }
            97 => {
                self.rig.catalog.drain_records();
                self.snapshot =
                    stored::decode(&stored::encode(&self.rig.catalog.snapshot())).unwrap();
                self.records.clear();
            }
            98..100 => self.restart(),
            _ if self.save.is_none() => self.begin_save(),
            _ => {}
        }
        self.continue_save();
        self.rig.tell(Event::Timer);
        let records = self.rig.catalog.drain_records();
        self.records.extend(records.iter().map(|record| stored::decode(record).unwrap()));
    }

    /// Goes on with a catalog made only of the last snapshot and the records since.
    fn restart(&mut self) {
        // This unit goes by its orders alone, and would miss those that were still to come.
        while self.save.is_some() {
            self.continue_save();
        }
        self.rig.finish_jobs();
        self.compare_memory();
        let epoch = Epoch { number: self.rig.catalog.epoch.number + 1, ..EPOCH };
        let (snapshot, records) = (self.snapshot.clone(), self.records.clone());
        let catalog =
            Catalog::resume(self.rig.catalog.settings, epoch, snapshot, records, self.rig.now);
        let sequence = self.rig.sequence;
        self.rig = Rig::around(catalog);
        self.rig.sequence = sequence;
        self.rig.catalog.keep_records();
    }

    fn compare_rows(&mut self, name: &str) {
        let empty = reference::Partition::default();
        let rows = &self.reference.partitions.get(name).unwrap_or(&empty).rows;
        for (task, field) in TASKS.into_iter().cycle().zip(FIELDS) {
            let (partition, fields) = (name.to_owned(), names(&[field]));
            let view = ViewRows {
                partition: partition.clone(),
                task: Some(task.into()),
                fields,
                each_field: true,
            };
            let progress = self.rig.view_rows(view.clone());
            assert!(progress.ids.iter().eq(rows.keys()));
            let has_field = Vec::from_iter(rows.values().map(|row| row.cells.contains_key(field)));
            assert_eq!((&progress.produced, &progress.by_field[0]), (&has_field, &has_field));
            let leases = self.reference.leases.iter().filter(|at| at.held && at.task == task);
            let leased: Vec<_> = leases.flat_map(|lease| &lease.rows).collect();
            let consumed =
                rows.iter().map(|(id, row)| row.taken.contains(task) && !leased.contains(&id));
            assert_eq!(progress.consumed, Vec::from_iter(consumed));

            let (ids, fields) = (Selection::Ids(progress.ids), FieldChoice::Exactly(view.fields));
            let locate =
                Locate { partition, rows: ids, fields, skip_missing: true, with_tags: true };
            let located = self.rig.ask(locate).unwrap();
            let having = || rows.values().filter(|row| row.cells.contains_key(field));
            let cells = reference::cells(&located.columns[0].runs, &located.puts);
            assert!(cells.iter().eq(having().map(|row| &row.cells[field])));
            assert!(
                located.keys.iter().zip(&located.tags).eq(having().map(|at| (&at.key, &at.tags)))
            );
        }
    }

    /// The unit must hold the bytes of every cell, and no others.
    fn compare_memory(&mut self) {
        if self.save.is_some() || self.rig.catalog.has_jobs() {
            return;
        }
        for order in self.rig.orders(0, vec![]) {
            match order {
                Order::Free(extent) => assert!(self.held.remove(&extent).is_some()),
                Order::FreeRange(extent, mut range) => {
                    let (start, bytes) = self.held.get_mut(&extent).unwrap();
                    assert!(range.all(|byte| bytes.remove(&(*start + byte))) && !bytes.is_empty());
                }
                _ => {}
            }
        }
        let held =
            self.held.iter().flat_map(|(id, (_, bytes))| bytes.iter().map(|&at| (id.put, at)));
        let rows = self.reference.partitions.values().flat_map(|partition| partition.rows.values());
        let cells = rows.flat_map(|row| row.cells.values());
        let cells = cells.filter_map(|(cell_type, waiter)| Some((cell_type.bytes(), (*waiter)?)));
        let mut used: Vec<_> =
            cells.flat_map(|(bytes, (id, at))| (at..at + bytes).map(move |at| (id, at))).collect();
        used.sort_unstable();
        assert!(held.eq(used));
    }
}

#[test]
fn the_catalog_agrees_with_a_plain_reference_across_restarts() {
    let seeds = std::env::var("TENSORFERRY_MODEL_SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rig = Rig::with_step_size([2, 5, 12, 40, STEP_SIZE][seed as usize % 5]);
        rig.open(2);
        let (reference, held, snapshot, records) = Default::default();
        let rng = Rng::with_seed(seed);
        let mut trial =
            Trial { rig, reference, rng, sessions: [1, 2], held, snapshot, records, save: None };
        trial
            .records
            .extend(trial.rig.catalog.drain_records().iter().map(|at| stored::decode(at).unwrap()));
        for _ in 0..250 {
            trial.step();
            PARTITIONS.iter().for_each(|name| trial.compare_rows(name));
            trial.compare_memory();
        }
    }
}
