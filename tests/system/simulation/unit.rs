//! A store over a plain arena, which follows the controller's orders.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::Rc,
    time::Duration,
};

use futures::future::AbortHandle;
use tensorferry_memory::{Pinned, Store};
use tensorferry_protocol::{
    ErrorKind, ExtentId, HostId, Incarnation, Result,
    cluster::{Order, PollOrders, RegisterUnit, Registration, UnitIdentity},
    copies::{CopyOrder, ReportCopy},
    unit::{ExtentRange, Spans},
};

use super::world::{Plant, Process, World};

/// Small enough to be full now and then, so that memory is soon reused.
const CAPACITY: u64 = 3072;

pub struct Unit {
    pub process: Rc<Process>,
    pub identity: UnitIdentity,
    pub store: RefCell<Store>,
    arena: RefCell<Vec<u8>>,
    registration: Cell<Option<Registration>>,
    job: RefCell<Option<AbortHandle>>,
    unfinished: RefCell<Vec<ExtentId>>,
}

/// A pin that ends when its holder lets go or dies.
pub struct Hold {
    unit: Rc<Unit>,
    pinned: Option<Pinned>,
    spans: Spans,
}

impl Hold {
    fn places(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().flat_map(|span| span.start as usize..span.end as usize)
    }

    pub fn read(&self) -> Vec<u8> {
        let arena = self.unit.arena.borrow();
        self.places().map(|at| arena[at]).collect()
    }

    pub fn write(&self, bytes: &[u8]) {
        let mut arena = self.unit.arena.borrow_mut();
        self.places().zip(bytes).for_each(|(at, byte)| arena[at] = *byte);
    }

    pub fn release(&mut self) {
        self.pinned.take().into_iter().for_each(|pin| self.unit.store.borrow_mut().unpin(pin));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release();
    }
}

impl Unit {
    /// On a node of its name.
    pub fn start(world: &Rc<World>, name: &str) -> Rc<Self> {
        let process = world.start_process();
        let identity = UnitIdentity {
            name: name.into(),
            incarnation: Incarnation(process.id),
            node: name.into(),
            host: HostId(0),
            address: Some(name.into()),
            capacity_bytes: CAPACITY,
            writer_link: Default::default(),
            reader_link: Default::default(),
        };
        let (store, arena) = (Store::new(CAPACITY).into(), vec![0; CAPACITY as usize].into());
        let (registration, job, unfinished) = Default::default();
        let unit = Rc::new(Self { process, identity, store, arena, registration, job, unfinished });
        world.units.borrow_mut().insert(unit.identity.incarnation, unit.clone());
        unit.process.spawn(unit.clone().follow());
        unit
    }

    pub fn kill(&self) {
        self.process.world.units.borrow_mut().remove(&self.identity.incarnation);
        self.process.kill();
    }

    /// Sends a message from `caller`, and returns the unit if it arrives.
    pub async fn reach(caller: &Process, incarnation: Incarnation) -> Result<Rc<Self>> {
        let arrived = caller.hop().await;
        let unit = caller.world.units.borrow().get(&incarnation).cloned();
        let unit = unit.filter(|unit| arrived && !unit.process.is_cut_off.get());
        unit.ok_or_else(|| ErrorKind::Unavailable.error("no answer"))
    }

    pub fn pin(self: &Rc<Self>, extent: ExtentId, range: Range<u64>) -> Result<Hold> {
        let (pinned, spans) = self.store.borrow_mut().pin(&[ExtentRange { extent, range }])?;
        Ok(Hold { unit: self.clone(), pinned: Some(pinned), spans })
    }

    async fn follow(self: Rc<Self>) {
        let (process, mut done) = (&self.process, 0);
        loop {
            let followed = self.registration.get().map(|registration| registration.epoch);
            let (identity, free_bytes) = (self.identity.clone(), self.store.borrow().free_bytes());
            let request = RegisterUnit { identity, free_bytes, followed };
            let registration = process.ask(&request).await.unwrap();
            if self.registration.replace(Some(registration)) != Some(registration) {
                self.stop_copy();
                done = 0;
            }
            while let Ok(reply) = process.ask(&self.poll(registration, done)).await {
                for order in reply.orders.into_iter().skip((done - reply.first) as usize) {
                    self.carry_out(order);
                    done += 1;
                }
            }
        }
    }

    fn poll(&self, registration: Registration, done: u64) -> PollOrders {
        let (store, made_by) =
            (self.store.borrow(), self.process.world.now() - Duration::from_secs(1));
        let undecided = store.undecided_since(made_by).collect();
        PollOrders { registration, done, free_bytes: store.free_bytes(), undecided }
    }

    fn carry_out(self: &Rc<Self>, order: Order) {
        let store = || self.store.borrow_mut();
        match order {
            Order::Keep(parcel) => store().keep(parcel),
            Order::Discard(parcel) if self.process.world.plant == Some(Plant::IgnoreDiscards) => {
                store().keep(parcel);
            }
            Order::Discard(parcel) => store().discard(parcel),
            Order::FreeRange(extent, range) => store().free_range(extent, range),
            Order::Free(extent) => store().free(extent),
            Order::Retain(inventory) => store().retain(&inventory),
            Order::Copy(order) if self.registration.get() == Some(order.registration) => {
                self.stop_copy();
                self.job.replace(Some(self.process.spawn(self.clone().copy_and_report(*order))));
            }
            Order::Copy(_) => {}
        }
    }

    fn stop_copy(&self) {
        self.job.take().inspect(|job| job.abort());
        self.free_unfinished();
    }

    fn free_unfinished(&self) {
        self.unfinished.take().into_iter().for_each(|id| self.store.borrow_mut().free(id));
    }

    async fn copy_and_report(self: Rc<Self>, order: CopyOrder) {
        let copied = self.copy(&order).await.map(|()| {
            let finished = self.unfinished.take().into_iter();
            finished.map(|id| (id, self.store.borrow_mut().finish_copy(id))).collect()
        });
        self.free_unfinished();
        let CopyOrder { registration, number, .. } = order;
        let free_bytes = self.store.borrow().free_bytes();
        let _ = self.process.ask(&ReportCopy { registration, number, copied, free_bytes }).await;
    }

    async fn copy(self: &Rc<Self>, order: &CopyOrder) -> Result<()> {
        let source = Self::reach(&self.process, order.source.incarnation).await?;
        let (mut reads, mut pins) = (Vec::new(), Vec::new());
        for &(extent, bytes) in &order.extents {
            let parts = source.store.borrow().outline(&[ExtentRange { extent, range: 0..bytes }]);
            let live: Vec<_> = parts.iter().map(|part| part.range.clone()).collect();
            let Ok(pinned) = self.store.borrow_mut().begin_copy(extent, bytes, &live) else {
                continue;
            };
            self.unfinished.borrow_mut().push(extent);
            let spans = self.store.borrow().locate_copies(&parts);
            pins.push(Hold { unit: self.clone(), pinned: Some(pinned), spans });
            reads.push(Vec::from_iter(live.into_iter().map(|at| source.pin(extent, at).unwrap())));
        }
        // The source goes on freeing while the bytes are under way.
        self.process.world.pause(0..500).await;
        Self::reach(&self.process, order.source.incarnation).await?;
        for (target, parts) in pins.iter().zip(reads) {
            target.write(&Vec::from_iter(parts.iter().flat_map(Hold::read)));
        }
        Ok(())
    }
}
