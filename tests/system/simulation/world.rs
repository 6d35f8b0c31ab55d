//! The clock, the processes, and the network between them.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Range,
    pin::pin,
    rc::Rc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
    executor::{LocalPool, LocalSpawner},
    future::{AbortHandle, Either, abortable, select},
    task::LocalSpawnExt,
};
use tensorferry_catalog::{Answers, Catalog};
use tensorferry_protocol::{Incarnation, Request, Result, codec};

use super::{controller::Controller, ledger::Ledger, unit::Unit};

/// No message is under way for longer.
pub const LONGEST_DELAY: Duration = Duration::from_millis(300);
/// How long the controller may keep a request.
const CALL_TIME: Duration = Duration::from_secs(1);
const STORY_TIME: Duration = Duration::from_secs(3600);

/// A mistake that the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
    ReadWithoutPin,
    ReplyBeforeJournal,
    RetryAsNewChange,
    IgnoreDiscards,
}

pub struct World {
    pub plant: Option<Plant>,
    pub is_lossy: Cell<bool>,
    pub controller: RefCell<Controller>,
    /// Those that are alive.
    pub units: RefCell<BTreeMap<Incarnation, Rc<Unit>>>,
    pub ledger: RefCell<Ledger>,
    now: Cell<Instant>,
    random: RefCell<Rng>,
    timers: RefCell<BTreeMap<(Instant, u64), oneshot::Sender<()>>>,
    last_id: Cell<u64>,
    spawner: LocalSpawner,
}

/// A node or a client. Its id is that of its connection too.
pub struct Process {
    pub world: Rc<World>,
    pub id: u64,
    pub is_cut_off: Cell<bool>,
    tasks: RefCell<Vec<AbortHandle>>,
}

impl World {
    /// Runs `story` to its end, and returns the controller's digest.
    pub fn run<F>(seed: u64, plant: Option<Plant>, story: impl FnOnce(Rc<Self>) -> F) -> u64
    where
        F: Future<Output = ()> + 'static,
    {
        let (mut pool, start, mut random) =
            (LocalPool::new(), Instant::now(), Rng::with_seed(seed));
        let world = Rc::new(Self {
            plant,
            is_lossy: Cell::new(true),
            controller: RefCell::new(Controller::new(random.fork(), plant, start)),
            units: RefCell::default(),
            ledger: RefCell::default(),
            now: Cell::new(start),
            random: RefCell::new(random),
            timers: RefCell::default(),
            last_id: Cell::new(0),
            spawner: pool.spawner(),
        });
        let (ended, mut end) = oneshot::channel();
        let story = story(world.clone());
        world.spawn(async move {
            story.await;
            _ = ended.send(());
        });
        loop {
            pool.run_until_stalled();
            if end.try_recv().unwrap().is_some() {
                world.units.take();
                return world.controller.borrow().digest();
            }
            world.advance();
            assert!(world.now() - start < STORY_TIME, "the cluster does not recover");
        }
    }

    fn advance(&self) {
        let (mut timers, mut controller) = (self.timers.borrow_mut(), self.controller.borrow_mut());
        let timer = timers.first_entry().expect("every task waits for ever");
        let due = timer.key().0;
        match controller.next_deadline().filter(|&at| at < due) {
            Some(at) => {
                self.now.set(at.max(self.now()));
                controller.tick(self.now());
            }
            None => {
                self.now.set(due);
                let _ = timer.remove().send(());
            }
        }
    }

    pub fn now(&self) -> Instant {
        self.now.get()
    }

    pub fn pick(&self, range: Range<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.pick(0..count) == 0
    }

    pub fn new_id(&self) -> u64 {
        self.last_id.replace(self.last_id.get() + 1) + 1
    }

    pub async fn sleep(&self, time: Duration) {
        let (sender, rung) = oneshot::channel();
        self.timers.borrow_mut().insert((self.now() + time, self.new_id()), sender);
        let _ = rung.await;
    }

    pub async fn pause(&self, millis: Range<u64>) {
        self.sleep(Duration::from_millis(self.pick(millis))).await;
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.spawner.spawn_local(task).unwrap();
    }

    pub fn start_process(self: &Rc<Self>) -> Rc<Process> {
        let (is_cut_off, tasks) = Default::default();
        Rc::new(Process { world: self.clone(), id: self.new_id(), is_cut_off, tasks })
    }
}

impl Process {
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) -> AbortHandle {
        let (task, handle) = abortable(task);
        self.tasks.borrow_mut().push(handle.clone());
        self.world.spawn(async move { _ = task.await });
        handle
    }

    /// What it has sent still arrives, and then its connection closes.
    pub fn kill(self: &Rc<Self>) {
        self.tasks.take().iter().for_each(AbortHandle::abort);
        let process = self.clone();
        self.world.spawn(async move {
            let world = &process.world;
            world.sleep(LONGEST_DELAY).await;
            process.is_cut_off.set(true);
            world.controller.borrow_mut().disconnected(process.id, world.now());
        });
    }

    /// One message to or from this process. Returns whether it arrived.
    pub async fn hop(&self) -> bool {
        let world = &self.world;
        let longest = if world.one_in(10) { LONGEST_DELAY.as_millis() as u64 } else { 10 };
        world.pause(0..longest).await;
        !(self.is_cut_off.get() || world.is_lossy.get() && world.one_in(40))
    }

    /// Sends a request to the controller, sometimes twice. None if no reply came in time.
    pub async fn call<R: Request>(self: &Rc<Self>, request: &R) -> Option<Result<R::Reply>>
    where
        Catalog: Answers<R>,
    {
        let world = &self.world;
        let (sender, mut replies) = mpsc::unbounded();
        for _ in 0..=u8::from(world.is_lossy.get() && world.one_in(10)) {
            let (process, sender, frame) = (self.clone(), sender.clone(), codec::encode(request));
            let run = world.controller.borrow().run();
            world.spawn(async move {
                let world = &process.world;
                // A message does not outlive the process that its connection leads to.
                if !process.hop().await || world.controller.borrow().run() != run {
                    return;
                }
                let (request, now): (R, _) = (codec::decode(&frame).unwrap(), world.now());
                let reply =
                    world.controller.borrow_mut().deliver(request, process.id, now, CALL_TIME);
                if let Ok(reply) = reply.await
                    && process.hop().await
                {
                    let _ = sender.unbounded_send(reply);
                }
            });
        }
        // A caller that gives up early has its next attempt race this one.
        let is_hasty = world.is_lossy.get() && world.one_in(20);
        let patience = if is_hasty { Duration::from_millis(5) } else { CALL_TIME + LONGEST_DELAY };
        match select(replies.next(), pin!(world.sleep(patience))).await {
            Either::Left((reply, _)) => Some(reply?.map(|bytes| codec::decode(&bytes).unwrap())),
            Either::Right(_) => None,
        }
    }

    /// Calls until the controller answers.
    pub async fn ask<R: Request>(self: &Rc<Self>, request: &R) -> Result<R::Reply>
    where
        Catalog: Answers<R>,
    {
        loop {
            match self.call(request).await {
                Some(Err(error)) if error.is_link_failure() => {}
                Some(reply) => return reply,
                None => {}
            }
        }
    }
}
