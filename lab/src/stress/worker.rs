//! The threads of a stress test.

use std::{
    iter,
    ops::Range,
    sync::{
        RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use tensorferry_actors::{
    client::{ClientOptions, RegisteredBuffer, blocking::Client},
    data::{Batch, Column, Query, Rows},
};
use tensorferry_memory::Pool;
use tensorferry_protocol::{ActorKind, DType, Error, ErrorKind, Result};
use tensorferry_workload::{
    Link, pattern,
    progress::ProgressBar,
    stress::{FailedKeys, Tally},
};

use crate::values::{FIELD, MISMATCH, check_value, open_links};

/// How far a prefill worker may get ahead of its decoder in the same process.
pub const LEAD_BATCHES: usize = 2;
/// A `--wait-time` of 0 is for the values, and must not make connecting impossible.
const LEAST_CONNECT_TIME: Duration = Duration::from_secs(2);
/// How long a waiting decoder may take to notice Ctrl-C.
const WAIT_SLICE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Prefill,
    Decode,
}

pub struct Job {
    pub options: ClientOptions,
    pub devices: Vec<String>,
    pub partition: String,
    /// The partition is this run's alone, and goes at the end.
    pub scratch: bool,
    pub keep: bool,
    pub keys: u64,
    pub value_bytes: u64,
    pub batch_keys: u64,
    pub workers: u64,
    pub wait: Duration,
    pub timeout: Duration,
    pub stop: AtomicBool,
    pub bar: ProgressBar,
}

pub struct Worked {
    pub side: Side,
    pub tally: Tally,
    /// Or why the worker did not start.
    pub links: Result<Vec<Link>>,
}

/// Ties a prefill worker to its decoder when both are in this process: a message for each batch.
/// A partner that has ended, however it did, holds nobody up.
enum Partner {
    None,
    Decoder(SyncSender<()>),
    Prefiller(Receiver<()>),
}

struct Worker<'a> {
    job: &'a Job,
    client: Client,
    buffer: RegisteredBuffer,
    /// Whether a value that is missing is waited for. One wait in vain ends that.
    patient: bool,
}

impl Side {
    pub fn name(self) -> &'static str {
        if self == Self::Prefill { "prefill" } else { "decode" }
    }

    pub fn call(self) -> &'static str {
        if self == Self::Prefill { "put" } else { "get" }
    }
}

impl Job {
    /// Runs the workers of each side to their end.
    pub fn run(&self, sides: &[Side]) -> Vec<Worked> {
        // The barrier: each worker drops its sender once it is ready or has failed, and then
        // waits at the gate, which opens when no sender is left.
        let (ready, all_ready) = mpsc::channel::<()>();
        let gate = RwLock::new(Instant::now());
        let worked = thread::scope(|scope| {
            let mut start = gate.write().expect("nobody else has it yet");
            let mut threads = Vec::new();
            for number in 0..self.workers {
                let (sender, receiver) = mpsc::sync_channel(LEAD_BATCHES);
                let partners = match sides {
                    [_] => [Partner::None, Partner::None],
                    _ => [Partner::Decoder(sender), Partner::Prefiller(receiver)],
                };
                for (&side, partner) in sides.iter().zip(partners) {
                    let (ready, gate) = (ready.clone(), &gate);
                    let barrier = move || {
                        drop(ready);
                        *gate.read().expect("its writer does not panic")
                    };
                    let work = move || self.work(side, number, partner, barrier);
                    threads.push((side, number, thread::Builder::new().spawn_scoped(scope, work)));
                }
            }
            drop(ready);
            let _ = all_ready.recv();
            *start = Instant::now();
            drop(start);
            let join = threads.into_iter().map(|(side, number, thread)| match thread {
                Ok(thread) => thread.join().expect("a worker does not panic"),
                Err(error) => {
                    self.not_started(side, number, ErrorKind::Io.error(error.to_string()))
                }
            });
            join.collect::<Vec<_>>()
        });
        if self.scratch && worked.iter().any(|worked| worked.links.is_ok()) {
            let client =
                Client::connect_with(&self.options.clone().connect_timeout(LEAST_CONNECT_TIME));
            if let Err(error) = client.and_then(|client| client.clear_partition(&self.partition)) {
                tracing::warn!("the partition {} is left over: {error}", self.partition);
            }
        }
        worked
    }

    /// Key numbers do not depend on the workers or batches, so the two roles may differ in those.
    fn range(&self, worker: u64) -> Range<u64> {
        let bound = |worker: u64| {
            worker * (self.keys / self.workers) + worker.min(self.keys % self.workers)
        };
        bound(worker)..bound(worker + 1)
    }

    fn work(
        &self,
        side: Side,
        number: u64,
        partner: Partner,
        barrier: impl FnOnce() -> Instant,
    ) -> Worked {
        let (mut worker, links) = match self.start(side, number) {
            Ok(started) => started,
            Err(error) => return self.not_started(side, number, error),
        };
        worker.patient = matches!(partner, Partner::None);
        let (mut left, mut tally) = (self.range(number), Tally::default());
        let started = barrier();
        let mut failing_since = None;
        while !left.is_empty() && !self.stop.load(Relaxed) {
            if let Partner::Prefiller(prefiller) = &partner
                && prefiller.recv().is_err()
                && self.stop.load(Relaxed)
            {
                break;
            }
            let keys = left.start..left.end.min(left.start.saturating_add(self.batch_keys));
            let (count, began) = (keys.end - keys.start, Instant::now());
            left.start = keys.end;
            let (took, outcome) = match side {
                Side::Prefill => worker.put(keys),
                Side::Decode => worker.get(keys),
            };
            if outcome.is_ok()
                && self.stop.load(Relaxed)
                && outcome.iter().flatten().any(is_missing)
            {
                break;
            }
            failing_since = outcome.is_err().then(|| failing_since.unwrap_or(began));
            let failed =
                outcome.unwrap_or_else(|error| vec![failed(count, error.kind().name(), error)]);
            tally.batch(count, self.value_bytes, took, failed);
            tally.batch_ended(started.elapsed());
            self.bar.inc(count);
            if failing_since.is_some_and(|since| since.elapsed() >= self.timeout)
                && !left.is_empty()
            {
                tally.fail(self::failed(
                    left.end - left.start,
                    "not_attempted",
                    "the calls kept failing",
                ));
                break;
            }
            if let Partner::Decoder(decoder) = &partner {
                let _ = decoder.send(());
            }
        }
        worker.client.close();
        Worked { side, tally, links: Ok(links) }
    }

    fn start(&self, side: Side, number: u64) -> Result<(Worker<'_>, Vec<Link>)> {
        let time = self.wait.max(LEAST_CONNECT_TIME);
        let name = format!("{}-{number}", side.name());
        let mut options = self.options.clone().name(name).connect_timeout(time);
        if let Some(device) = self.devices.iter().cycle().nth(number as usize) {
            options = options.rdma_device(device);
        }
        let client = Client::connect_with(&options)?;
        let kind = if side == Side::Prefill { ActorKind::Writer } else { ActorKind::Reader };
        let links = futures::executor::block_on(open_links(client.as_async(), kind, time))?;
        let keys = self.range(number);
        let bytes = self.batch_keys.min(keys.end - keys.start) * self.value_bytes;
        let mut buffer = Pool::default()
            .take(bytes as usize)
            .map_err(|error| ErrorKind::Io.error(format!("cannot allocate its buffer: {error}")))?;
        // Touches every page, so that no timed call pays for that.
        buffer.fill(1);
        let buffer = RegisteredBuffer::new(buffer);
        Ok((Worker { job: self, client, buffer, patient: false }, links))
    }

    fn not_started(&self, side: Side, number: u64, error: Error) -> Worked {
        let (keys, mut tally) = (self.range(number), Tally::default());
        tally.fail(failed(keys.end - keys.start, "not_started", &error));
        Worked { side, tally, links: Err(error) }
    }
}

/// How long a call took, and either the keys that failed or the error that failed them all.
type Attempt = (Duration, Result<Vec<FailedKeys>>);

impl Worker<'_> {
    fn put(&mut self, keys: Range<u64>) -> Attempt {
        let Job { partition, value_bytes, .. } = self.job;
        let shape = [keys.end - keys.start, *value_bytes];
        let values = &mut self.buffer[..(shape[0] * shape[1]) as usize];
        for (value, key) in values.chunks_mut(*value_bytes as usize).zip(keys.clone()) {
            pattern::fill(value, key);
        }
        let (batch, started) = (Batch::with_keys(keys.map(name)), Instant::now());
        let put = Column::dense(DType::U8, &shape, &*values)
            .and_then(|column| self.client.put_from(partition, &batch.field(FIELD, column)));
        (started.elapsed(), put.map(|_| Vec::new()))
    }

    fn get(&mut self, keys: Range<u64>) -> Attempt {
        let (mut took, mut rows) = self.read(&keys);
        if self.patient && rows.as_ref().is_ok_and(|rows| !rows.skipped().is_empty()) {
            self.patient = self.await_values(&keys);
            (took, rows) = self.read(&keys);
        }
        (took, rows.and_then(|rows| self.check_and_free(keys, &rows)))
    }

    fn read(&mut self, keys: &Range<u64>) -> (Duration, Result<Rows<()>>) {
        let query = Query::keys(keys.clone().map(name)).fields([FIELD]).skip_missing();
        let slots = self.buffer.chunks_mut(self.job.value_bytes as usize);
        let mut slots: Vec<_> = slots.take((keys.end - keys.start) as usize).collect();
        let started = Instant::now();
        let rows = self.client.get_rows_into(&self.job.partition, query, &mut slots);
        (started.elapsed(), rows)
    }

    /// Whether they all came in time.
    fn await_values(&self, keys: &Range<u64>) -> bool {
        let started = Instant::now();
        while started.elapsed() < self.job.wait && !self.job.stop.load(Relaxed) {
            let slice = WAIT_SLICE.min(self.job.wait.saturating_sub(started.elapsed()));
            let query = Query::keys(keys.clone().map(name)).fields([FIELD]);
            match self.client.wait_for(&self.job.partition, query, slice) {
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                outcome => return outcome.is_ok(),
            }
        }
        false
    }

    fn check_and_free(&self, keys: Range<u64>, rows: &Rows<()>) -> Result<Vec<FailedKeys>> {
        let Job { partition, value_bytes, keep, .. } = self.job;
        let runs = rows.field(FIELD).into_iter().flat_map(Column::runs);
        let mut sizes = runs.flat_map(|(rows, form)| iter::repeat_n(form.bytes(), *rows as usize));
        let mut skipped = rows.skipped().iter().peekable();
        let (mut good, mut failures) = (Vec::new(), Vec::new());
        let slots = self.buffer.chunks(*value_bytes as usize);
        for (position, (key, slot)) in iter::zip(keys, slots).enumerate() {
            let checked = if skipped.next_if_eq(&&position).is_some() {
                Err((ErrorKind::MissingRow.name(), "it is not in the store".to_owned()))
            } else {
                check_value(sizes.next().unwrap_or(0), slot, *value_bytes, key)
                    .map_err(|cause| (MISMATCH, cause))
            };
            match checked {
                Ok(()) => good.push(name(key)),
                Err((error, cause)) => {
                    failures.push(failed(1, error, format!("{}: {cause}", name(key))))
                }
            }
        }
        // A value that is wrong stays, as evidence.
        if !keep && !good.is_empty() {
            self.client.clear(partition, Query::keys(good))?;
        }
        Ok(failures)
    }
}

fn name(key: u64) -> String {
    format!("key-{key}")
}

fn failed(keys: u64, error: &'static str, message: impl ToString) -> FailedKeys {
    FailedKeys { keys, error, message: message.to_string() }
}

fn is_missing(keys: &FailedKeys) -> bool {
    keys.error == ErrorKind::MissingRow.name()
}
