//! One worker's users, each a task on the worker's thread.

use std::{
    cell::{Cell, RefCell},
    fmt,
    iter::Peekable,
    rc::Rc,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant, SystemTime},
};

use futures::future::LocalBoxFuture;
use tensorferry_protocol::{Error, ErrorKind, readable};
use tokio::{
    sync::{Notify, Semaphore},
    task::{JoinSet, yield_now},
    time::{sleep, sleep_until, timeout_at},
};

use super::{
    Failure, Operation, Plan, Progress, Share,
    progress::{Slot, keep_earliest},
};
use crate::{Link, Recorder};

/// How long requests in flight may go on once the test has been stopped.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// What is put under load.
pub trait Target {
    /// `number` is unique among all workers.
    fn user(&self, number: u32) -> Box<dyn User>;

    /// Removes what the users left behind, and names the links that they used.
    fn finish(&self) -> LocalBoxFuture<'_, Vec<Link>> {
        Box::pin(async { Vec::new() })
    }
}

/// Makes one request at a time.
pub trait User {
    /// Chooses the next request and makes its payload. This is not timed.
    fn prepare(&mut self) -> Operation;

    /// The future is dropped if it takes too long.
    fn request(&mut self, id: RequestId) -> LocalBoxFuture<'_, Result<Served, Fault>>;

    /// The size of the value that the last request was about, if that is known.
    fn size_bytes(&self) -> Option<u64> {
        None
    }

    /// How many requests it has had to send again since it was last asked.
    fn take_resent(&mut self) -> u64 {
        0
    }

    /// The schedule has stopped this user, for now.
    fn rest(&mut self) {}
}

pub struct Served {
    /// When the reply was complete, which is before it was checked.
    pub at: Instant,
    pub bytes: u64,
    pub stream: Option<Stream>,
}

/// The tokens of a streamed reply.
pub struct Stream {
    pub first_token: Instant,
    /// The time from each token to the next.
    pub gaps: Recorder,
    pub tokens: u64,
}

#[derive(Debug)]
pub struct Fault {
    pub status: String,
    pub message: String,
}

impl Fault {
    pub fn new(status: &str, message: impl ToString) -> Self {
        Self { status: status.to_owned(), message: message.to_string() }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(error.kind().name(), error)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RequestId {
    run: u64,
    worker: u32,
    number: u64,
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}-{}-{}", self.run, self.worker, self.number)
    }
}

pub struct Crew {
    plan: Plan,
    share: Share,
    started: Instant,
    started_by_clock: SystemTime,
    /// Known once the last request has ended. Cleaning up is no part of it.
    length: Cell<Option<Duration>>,
    /// Users with a lower index make requests, and the others rest.
    active: Cell<usize>,
    /// No further request starts.
    over: Cell<bool>,
    stopped: Notify,
    /// A permit for each open-loop arrival that is due, so a backlog costs no memory.
    due: Arc<Semaphore>,
    arrivals: RefCell<Peekable<Box<dyn Iterator<Item = Duration>>>>,
    open_loop: bool,
    issued: Cell<u64>,
    in_flight: Cell<u64>,
    progress: RefCell<Progress>,
}

impl Crew {
    /// Starts the clock, and the users as tasks of the current `LocalSet`.
    pub fn start(plan: Plan, share: Share, target: Box<dyn Target>) -> Rc<Self> {
        let arrivals: Box<dyn Iterator<Item = Duration>> = Box::new(plan.schedule.arrivals(share));
        let crew = Rc::new(Self {
            share,
            started: Instant::now(),
            started_by_clock: SystemTime::now(),
            length: Cell::new(None),
            active: Cell::new(0),
            over: Cell::new(false),
            stopped: Notify::new(),
            due: Arc::new(Semaphore::new(0)),
            arrivals: RefCell::new(arrivals.peekable()),
            open_loop: plan.schedule.is_open_loop(),
            issued: Cell::new(0),
            in_flight: Cell::new(0),
            progress: RefCell::default(),
            plan,
        });
        tokio::task::spawn_local(crew.clone().run(target));
        crew
    }

    /// Ends the test early. A later [`collect`](Self::collect) says when the users have gone.
    pub fn stop(&self) {
        self.stopped.notify_one();
    }

    /// Hands over what was counted since the last call.
    pub fn collect(&self) -> Progress {
        let mut progress = self.progress.take();
        keep_earliest(&mut progress.failures, self.plan.listed_failures);
        progress.elapsed = self.length.get().unwrap_or_else(|| self.started.elapsed());
        progress
    }

    async fn run(self: Rc<Self>, target: Box<dyn Target>) {
        let mut users = JoinSet::new();
        let pacer = self.open_loop.then(|| self.start_pacer());
        let whole = async {
            self.follow_schedule(&*target, &mut users).await;
            join(&mut users).await;
        };
        tokio::select! {
            () = whole => {}
            () = self.stopped.notified() => {
                self.over.set(true);
                self.due.close();
                let deadline = Instant::now() + STOP_GRACE;
                while self.in_flight.get() > 0 && Instant::now() < deadline {
                    sleep(Duration::from_millis(5)).await;
                }
                users.shutdown().await;
            }
        }
        drop(pacer);
        self.length.set(Some(self.started.elapsed()));
        let links = target.finish().await;
        let progress = &mut *self.progress.borrow_mut();
        progress.abandoned = self.in_flight.get();
        progress.links = links;
        progress.finished = true;
    }

    async fn follow_schedule(self: &Rc<Self>, target: &dyn Target, users: &mut JoinSet<()>) {
        let (schedule, Share { worker, workers }) = (&self.plan.schedule, self.share);
        let mut alarms = Vec::<Rc<Notify>>::new();
        let mut now = Duration::ZERO;
        while now < schedule.duration() {
            // One user always stays to work off a backlog of arrivals.
            let wanted = self.share.of(schedule.users_at(now)).max(self.open_loop.into()) as usize;
            for index in self.active.replace(wanted)..wanted {
                if let Some(alarm) = alarms.get(index) {
                    alarm.notify_one();
                } else {
                    alarms.push(Rc::default());
                    let user = target.user(index as u32 * workers + worker);
                    users.spawn_local(self.clone().work(index, user, alarms[index].clone()));
                }
            }
            sleep_until((self.started + schedule.next_change(now)).into()).await;
            now = self.started.elapsed();
        }
        self.over.set(true);
        alarms.iter().for_each(|alarm| alarm.notify_one());
    }

    /// Makes arrivals due until the handle is dropped. It has a thread of its own, since tokio's
    /// timers fire up to a millisecond late, and that would count as the target's latency.
    fn start_pacer(&self) -> mpsc::Sender<()> {
        self.close_if_all_arrived();
        let (handle, dropped) = mpsc::channel();
        let (due, started) = (self.due.clone(), self.started);
        let arrivals = self.plan.schedule.arrivals(self.share);
        thread::spawn(move || {
            for arrival in arrivals {
                let wait = arrival.saturating_sub(started.elapsed());
                if dropped.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Disconnected) {
                    return;
                }
                due.add_permits(1);
            }
        });
        handle
    }

    /// Sends home the users that wait for an arrival.
    fn close_if_all_arrived(&self) {
        if self.arrivals.borrow_mut().peek().is_none() {
            self.due.close();
        }
    }

    async fn work(self: Rc<Self>, index: usize, mut user: Box<dyn User>, alarm: Rc<Notify>) {
        let end = self.started + self.plan.schedule.duration();
        loop {
            while index >= self.active.get() {
                if self.over.get() {
                    return;
                }
                user.rest();
                alarm.notified().await;
            }
            let operation = user.prepare();
            let start = if self.open_loop {
                let Ok(permit) = self.due.acquire().await else { return };
                if index >= self.active.get() {
                    continue;
                }
                permit.forget();
                let arrival = self.arrivals.borrow_mut().next();
                self.close_if_all_arrived();
                self.started + arrival.expect("the pacer gives one permit for each arrival")
            } else {
                match Instant::now() {
                    now if now < end && !self.over.get() => now,
                    _ => return,
                }
            };
            if !self.attempt(&mut *user, operation, start).await {
                // A request that fails without waiting would keep the thread to itself.
                yield_now().await;
            }
        }
    }

    /// Makes the request that should have begun at `start`, and says whether it succeeded.
    async fn attempt(&self, user: &mut dyn User, operation: Operation, start: Instant) -> bool {
        let number = self.issued.replace(self.issued.get() + 1);
        let id = RequestId { run: self.plan.run, worker: self.share.worker, number };
        let late = |status, what| {
            let limit = readable::seconds(self.plan.timeout.as_secs_f64());
            Err(Fault::new(status, format!("{what} within {limit}")))
        };
        let now = Instant::now();
        self.in_flight.update(|count| count + 1);
        let outcome = if self.open_loop && now - start > self.plan.timeout {
            late("unsent", "no user was free")
        } else {
            let reply = timeout_at((now + self.plan.timeout).into(), user.request(id)).await;
            reply.unwrap_or_else(|_| late(ErrorKind::TimedOut.name(), "no complete reply"))
        };
        self.in_flight.update(|count| count - 1);
        let succeeded = outcome.is_ok();
        self.progress.borrow_mut().resent += user.take_resent();
        let size_bytes = user.size_bytes();
        self.count(id, operation, size_bytes, start, outcome);
        succeeded
    }

    fn count(
        &self,
        id: RequestId,
        operation: Operation,
        size_bytes: Option<u64>,
        start: Instant,
        outcome: Result<Served, Fault>,
    ) {
        let (began, ended) = (start - self.started, self.started.elapsed());
        let slot = Slot {
            ended_in_second: ended.as_secs(),
            ended_in_stage: self.plan.schedule.stage_at(ended),
            started_in_stage: self.plan.schedule.stage_at(began),
            operation,
            size_bytes,
        };
        let progress = &mut *self.progress.borrow_mut();
        let counts = progress.counts.entry(slot).or_default();
        match outcome {
            Ok(Served { at, bytes, stream }) => {
                counts.bytes += bytes;
                counts.latencies.record(at - start);
                if let Some(Stream { first_token, gaps, tokens }) = stream {
                    counts.tokens += tokens;
                    counts.first_tokens.record(first_token - start);
                    counts.token_gaps.merge(&gaps);
                }
            }
            Err(Fault { status, message }) => {
                counts.failures += 1;
                *progress.statuses.entry(status.clone()).or_default() += 1;
                let by_clock = humantime::format_rfc3339_micros(self.started_by_clock + began);
                progress.failures.push(Failure {
                    id: id.to_string(),
                    operation,
                    status,
                    message,
                    start: by_clock.to_string(),
                    start_seconds: began.as_secs_f64(),
                    duration_seconds: (ended - began).as_secs_f64(),
                });
                if progress.failures.len() > 2 * self.plan.listed_failures {
                    keep_earliest(&mut progress.failures, self.plan.listed_failures);
                }
            }
        }
    }
}

async fn join(users: &mut JoinSet<()>) {
    while let Some(ended) = users.join_next().await {
        ended.expect("a user does not panic");
    }
}
