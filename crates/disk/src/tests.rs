use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use tempfile::TempDir;
use tensorferry_memory::{Arena, Caching};
use tensorferry_protocol::{
    ErrorKind, ExtentId, Incarnation, PutId, Result, SessionId, cluster::Epoch, unit::ExtentRange,
};

use crate::{Contents, Disk, Files, Folder, Job, MemoryFiles, Store};

const MEMORY_BYTES: u64 = 64 << 10;
const DISK_BYTES: u64 = 1 << 20;

fn id(number: u64) -> ExtentId {
    ExtentId { put: PutId { session: SessionId(7), sequence: number }, index: 0 }
}

fn bytes_of(number: u64, range: Range<u64>) -> Vec<u8> {
    range.map(|at| (at % 251 + at / 251 + number * 31) as u8).collect()
}

/// A store whose jobs end when the test says so.
struct Rig {
    store: Store,
    arena: Arc<Arena>,
    disk: Disk,
    jobs: Vec<Job>,
    now: Instant,
    random: Rng,
}

impl Rig {
    fn open(files: Arc<dyn Files>) -> Self {
        let (contents, now) = (Contents::read(&files.read_index().unwrap()), Instant::now());
        let (store, arena) = (
            Store::on_disk(MEMORY_BYTES, DISK_BYTES, contents, now),
            Arena::create(MEMORY_BYTES).unwrap(),
        );
        Self {
            store,
            disk: Disk::new(files, arena.clone()),
            arena,
            jobs: Vec::new(),
            now,
            random: Rng::with_seed(1),
        }
    }

    /// Ends any one of the jobs under way, or else lets a second pass.
    fn step(&mut self) {
        self.jobs.extend(std::iter::from_fn(|| self.store.next_job(false, self.now)));
        match self.random.choice(0..self.jobs.len()) {
            Some(at) => self.store.finish(self.jobs.swap_remove(at).run(&self.disk), self.now),
            None => self.now += Duration::from_secs(1),
        }
    }

    fn until<T>(&mut self, mut attempt: impl FnMut(&mut Store, Instant) -> Option<T>) -> T {
        for _ in 0..10_000 {
            match attempt(&mut self.store, self.now) {
                Some(outcome) => return outcome,
                None => self.step(),
            }
        }
        panic!("it waits for ever")
    }

    fn put(&mut self, number: u64, bytes: u64) -> Result<()> {
        let spans = self.until(|store, now| store.create(id(number), bytes, now).transpose())?;
        self.arena.copy_in(&spans, &[bytes_of(number, 0..bytes)], Caching::Keep).unwrap();
        self.store.keep(id(number).put, self.now);
        Ok(())
    }

    /// Whatever it gets must be right.
    fn check(&mut self, number: u64, range: Range<u64>) -> Result<()> {
        let ranges = [ExtentRange { extent: id(number), range: range.clone() }];
        let (pin, spans) = self.until(|store, _| store.pin(&ranges).transpose())?;
        let outcome = self.until(|store, _| store.loaded(&pin)).map(|()| {
            let mut read = [vec![0; (range.end - range.start) as usize]];
            self.arena.copy_out(&spans, &mut read, Caching::Keep).unwrap();
            assert!(
                read[0] == bytes_of(number, range.clone()),
                "extent {number} is garbled in {range:?}"
            );
            assert_eq!(spans[0].start % 64, range.start % 64);
        });
        self.store.unpin(pin, self.now);
        outcome
    }

    fn flush(&mut self) -> Result<()> {
        let mark = self.store.flush(self.now);
        self.until(|store, _| store.flushed(mark))
    }

    fn free(&mut self, number: u64, range: Range<u64>) {
        self.store.change(|extents| extents.free_range(id(number), range));
    }

    fn settle(&mut self) {
        (0..20).for_each(|_| self.step());
    }
}

#[test]
fn what_was_flushed_outlives_any_crash_and_nothing_is_ever_garbled() {
    for seed in 0..20 {
        let (mut random, files) = (Rng::with_seed(seed), Arc::new(MemoryFiles::default()));
        let mut rig = Rig::open(files.clone());
        // The ranges that are in use, by their extents and starts, and the last extent that is safe.
        let (mut live, mut safe) = (BTreeMap::<(u64, u64), u64>::new(), 0);
        for number in 1..400 {
            let some = random.choice(&live).map(|(&(number, start), &end)| (number, start..end));
            match (random.u8(..40), some) {
                (0, _) => files.set_full(random.u8(..3) == 0),
                (1..=2, _) => safe = if rig.flush().is_ok() { number - 1 } else { safe },
                (3, _) => {
                    files.cut_power(|| random.bool());
                    rig = Rig::open(files.clone());
                    live.retain(|&(at, _), _| at <= safe || rig.store.extents().contains(id(at)));
                    // As the controller's inventory does.
                    for at in 1..number {
                        let mut from = 0;
                        for (&(_, start), &end) in live.range((at, 0)..(at + 1, 0)) {
                            rig.free(at, std::mem::replace(&mut from, end)..start);
                        }
                        rig.free(at, from..u64::MAX);
                    }
                }
                (4..=11, Some((at, range))) => {
                    let start = if random.bool() { range.start } else { random.u64(range.clone()) };
                    let end =
                        if random.bool() { range.end } else { random.u64(start..range.end) + 1 };
                    rig.free(at, start..end);
                    live.remove(&(at, range.start));
                    let rest = [range.start..start, end..range.end]
                        .into_iter()
                        .filter(|rest| !rest.is_empty());
                    live.extend(rest.map(|rest| ((at, rest.start), rest.end)));
                }
                // Where the disk is full and memory too, a read waits.
                (12..=19, Some((at, range)))
                    if rig.store.disk_snapshot().unwrap().unwritten_bytes < MEMORY_BYTES / 2 =>
                {
                    rig.check(at, random.u64(range.clone())..range.end).unwrap();
                }
                (20..=27, _) => rig.step(),
                _ => {
                    let bytes = random.u64(1..if random.clone().bool() { 200 } else { 16_000 });
                    live.extend(rig.put(number, bytes).ok().map(|()| ((number, 0), bytes)));
                }
            }
        }
        files.set_full(false);
        for (&(number, start), &end) in &live {
            rig.check(number, start..end).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            rig.free(number, start..end);
        }
        rig.settle();
        let snapshot = rig.store.disk_snapshot().unwrap();
        assert_eq!(
            (snapshot.used_bytes, snapshot.unwritten_bytes, snapshot.damaged_pages),
            (0, 0, 0)
        );
        assert_eq!(
            (files.data_bytes(), rig.store.snapshot().used_bytes, snapshot.failure),
            (0, 0, None)
        );
    }
}

#[test]
fn an_extent_that_is_cleared_in_time_costs_no_write_and_the_least_used_leave_memory() {
    let files = Arc::new(MemoryFiles::default());
    let mut rig = Rig::open(files.clone());
    rig.put(9, 1000).unwrap();
    rig.free(9, 0..1000);
    rig.settle();
    assert!(files.read_index().unwrap().is_empty());

    (1..=4).for_each(|number| rig.put(number, 16_000).unwrap());
    rig.flush().unwrap();
    [2, 1, 3, 4].into_iter().for_each(|number| rig.check(number, 0..16_000).unwrap());
    rig.put(5, 16_000).unwrap();
    [1, 3, 4].into_iter().for_each(|number| rig.check(number, 0..16_000).unwrap());
    assert_eq!(rig.store.disk_snapshot().unwrap().misses, 0);
    rig.store.read_ahead(vec![ExtentRange { extent: id(2), range: 0..8000 }]);
    rig.settle();
    [0..8000, 8000..16_000].into_iter().for_each(|range| rig.check(2, range).unwrap());
    assert_eq!(rig.store.disk_snapshot().unwrap().misses, 1);
}

#[test]
fn a_flipped_bit_costs_its_page_and_one_in_the_index_its_frame() {
    let files = Arc::new(MemoryFiles::default());
    let mut rig = Rig::open(files.clone());
    for number in 1..=3 {
        rig.put(number, 10_000).unwrap();
        rig.flush().unwrap();
    }
    files.flip_data_bit(|_| 1);
    files.flip_index_bit(|bytes| bytes / 2);
    let mut rig = Rig::open(files);
    assert_eq!(rig.check(1, 0..10_000).unwrap_err().kind(), ErrorKind::Stale);
    assert_eq!(rig.store.take_damaged(), [ExtentRange { extent: id(1), range: 4092..8184 }]);
    assert!(!rig.store.extents().contains(id(2)));
    for (number, range) in [(1, 0..4092), (1, 8184..10_000), (3, 0..10_000)] {
        rig.check(number, range).unwrap();
    }
}

#[test]
fn on_a_full_disk_memory_takes_what_it_can_and_the_rest_follows_later() {
    let files = Arc::new(MemoryFiles::default());
    let mut rig = Rig::open(files.clone());
    files.set_full(true);
    (1..=3).for_each(|number| rig.put(number, 16_000).unwrap());
    assert_eq!(rig.flush().unwrap_err().to_string(), "its disk is full");
    assert_eq!(rig.put(4, 16_000).unwrap_err().kind(), ErrorKind::Full);
    assert!(rig.store.free_bytes() < 16_000);
    rig.check(1, 0..16_000).unwrap();
    files.set_full(false);
    rig.flush().unwrap();
    rig.put(4, 16_000).unwrap();
}

const EPOCH: Epoch = Epoch { catalog: Incarnation(5), number: 2 };

fn write_sample(disk_dir: &Path) {
    let mut rig =
        Rig::open(Arc::new(Folder::open(&disk_dir.join("store-0"), "sample", "store-0").unwrap()));
    rig.store.follow(EPOCH);
    [(1, 10_000), (2, 5), (3, 100)]
        .into_iter()
        .for_each(|(number, bytes)| rig.put(number, bytes).unwrap());
    rig.flush().unwrap();
    rig.free(1, 4000..9000);
    rig.free(3, 0..100);
    rig.settle();
}

#[test]
fn a_real_folder_and_the_sample_of_format_1_give_their_extents_back() {
    let (fresh, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    write_sample(fresh.path());
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/disk-1/store-0");
    fs::create_dir(copy.path().join("store-0")).unwrap();
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join("store-0").join(file.file_name())).unwrap();
    }
    for disk_dir in [&fresh, &copy] {
        let folder = Folder::open(&disk_dir.path().join("store-0"), "sample", "store-0").unwrap();
        assert_eq!(Contents::read(&folder.read_index().unwrap()).followed, Some(EPOCH));
        let mut rig = Rig::open(Arc::new(folder));
        for (number, range) in [(1, 0..4000), (1, 9000..10_000), (2, 0..5)] {
            rig.check(number, range).unwrap();
        }
        assert!(!rig.store.extents().contains(id(3)));
    }
    let about = |name| fs::metadata(fresh.path().join("store-0").join(name)).unwrap();
    let modes =
        ["", "data", "index", "unit.json"].map(|name| about(name).permissions().mode() & 0o777);
    assert_eq!((modes, about("data").blocks() * 512), ([0o700, 0o600, 0o600, 0o600], 3 * 4096));
}

#[test]
fn a_folder_that_is_in_use_or_someone_elses_is_refused_and_left_alone() {
    let disk_dir = TempDir::new().unwrap();
    let refusal =
        |cluster, unit| Folder::open(disk_dir.path(), cluster, unit).err().unwrap().to_string();
    let first = Folder::open(disk_dir.path(), "ours", "unit").unwrap();
    assert!(refusal("ours", "unit").contains("another unit is using it"));
    let label = first.path().join("unit.json");
    drop(first);
    assert!(refusal("theirs", "unit").contains(r#"another cluster, "ours""#));
    fs::write(&label, r#"{"format": 2}"#).unwrap();
    assert!(refusal("ours", "unit").contains("format 2"));
    fs::remove_file(&label).unwrap();
    assert!(refusal("ours", "unit").contains("not a unit's"));
    assert_eq!(fs::read_dir(label.parent().unwrap()).unwrap().count(), 2);
}
