//! A unit's decisions, as a plain state machine: no I/O, no clock, no async and no payload.

mod copies;
mod disk;
#[cfg(test)]
mod tests;

use std::time::Instant;

use tensorferry_disk::{Pin, Store};
use tensorferry_protocol::{
    ErrorKind, ExtentId, Incarnation, PutId, Result,
    cluster::{
        CopyOrder, Epoch, Mismatch, Order, Orders, PollOrders, RegisterUnit, Registration,
        UnitIdentity,
    },
    limits::HEARTBEAT_INTERVAL,
    unit::{ExtentRange, Spans},
};

use self::disk::DiskProgress;

const UNDECIDED_PER_REPORT: usize = 4096;

/// An order's registration and number.
pub(super) type CopyId = (Registration, u64);

pub(super) struct State {
    identity: UnitIdentity,
    store: Store,
    /// The run of a controller whose extents it has.
    followed: Option<Epoch>,
    registration: Option<Registration>,
    /// How many orders of that registration have been carried out.
    done: u64,
    /// Room is being kept for a put that has long been waiting.
    keeps_room: bool,
    is_stopping: bool,
    /// A writer was turned away, and the unit has not been half empty since.
    is_wanted: bool,
    report_is_due: bool,
    /// When the undecided puts are next listed, which takes a pass over them.
    next_listing: Option<Instant>,
    /// What the controller has yet to hear of.
    mismatch: Mismatch,
    copy: Option<(CopyId, Vec<ExtentId>)>,
    disk: DiskProgress,
}

/// A new extent that a client asks for.
pub(super) struct NewExtent {
    pub meant_for: Incarnation,
    pub id: ExtentId,
    pub bytes: u64,
    /// It need not wait behind the put that room is being kept for.
    pub has_turn: bool,
}

impl State {
    pub(super) fn new(identity: UnitIdentity, store: Store, followed: Option<Epoch>) -> Self {
        Self {
            store,
            followed,
            identity,
            registration: None,
            done: 0,
            keeps_room: false,
            is_stopping: false,
            is_wanted: false,
            report_is_due: false,
            next_listing: None,
            mismatch: Mismatch::default(),
            copy: None,
            disk: DiskProgress::default(),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.identity.name
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn identity(&self) -> &UnitIdentity {
        &self.identity
    }

    /// Whether it is full enough for anyone to ask what fills it.
    pub(super) fn is_crowded(&self) -> bool {
        self.is_wanted || self.store.free_bytes() < self.identity.capacity_bytes / 2
    }

    pub(super) fn refuse_writes(&mut self) {
        self.is_stopping = true;
    }

    pub(super) fn check_incarnation(&self, meant_for: Incarnation) -> Result<()> {
        if meant_for == self.identity.incarnation {
            return Ok(());
        }
        Err(ErrorKind::Stale.error("it has restarted"))
    }

    fn check_running(&self) -> Result<()> {
        if self.is_stopping { Err(ErrorKind::Unavailable.error("it is stopping")) } else { Ok(()) }
    }

    /// None if it must wait for the disk, as it does behind any call that `is_waiting` for memory.
    pub(super) fn create(
        &mut self,
        extent: NewExtent,
        is_waiting: bool,
        now: Instant,
    ) -> Result<Option<Spans>> {
        self.check_incarnation(extent.meant_for)?;
        self.check_running()?;
        let spans = match self.keeps_room && !extent.has_turn {
            true => Err(ErrorKind::Full.error("an older put is waiting for room")),
            false if is_waiting => Ok(None),
            false => self.store.create(extent.id, extent.bytes, now),
        };
        let is_tight = self.store.free_bytes() < self.identity.capacity_bytes / 2;
        self.is_wanted = spans.is_err() || self.is_wanted && is_tight;
        spans
    }

    pub(super) fn filled(&mut self, extent: ExtentId, now: Instant) {
        self.store.filled(extent, now);
    }

    pub(super) fn pin_new(&mut self, extent: ExtentId, bytes: u64) -> Result<Pin> {
        self.store.pin_new(extent, bytes)
    }

    pub(super) fn pin(&mut self, ranges: &[ExtentRange]) -> Result<Option<(Pin, Spans)>> {
        self.store.pin(ranges)
    }

    pub(super) fn unpin(&mut self, pin: Pin, now: Instant) {
        self.reclaim(|store| store.unpin(pin, now));
    }

    /// Drops a put that its writer will not commit.
    pub(super) fn abandon(&mut self, put: PutId) {
        self.reclaim(|store| store.change(|extents| extents.discard(put)));
    }

    /// Makes a change that the controller did not order, and so has to be told of if writers wait.
    fn reclaim(&mut self, change: impl FnOnce(&mut Store)) {
        let before = self.store.free_bytes();
        change(&mut self.store);
        self.report_is_due |= self.is_wanted && self.store.free_bytes() > before;
    }

    /// Whether to poll again without waiting for the last poll's reply.
    pub(super) fn take_report_due(&mut self) -> bool {
        std::mem::take(&mut self.report_is_due)
    }

    pub(super) fn register(&self) -> RegisterUnit {
        RegisterUnit {
            identity: self.identity.clone(),
            free_bytes: self.store.free_bytes(),
            followed: self.followed,
            is_recovering: self.store.has_disk() && self.registration.is_none(),
        }
    }

    /// Takes the reply to [`Self::register`].
    pub(super) fn adopt(&mut self, registration: Registration) -> Result<()> {
        let epoch = registration.epoch;
        match self.followed {
            Some(known) if known.catalog != epoch.catalog => {
                if self.store.extents().kept_extents() > 0 {
                    tracing::warn!(
                        unit = self.name(),
                        "the controller started empty; dropping all data"
                    );
                }
                // An undecided extent may belong to the new controller, which will rule on it.
                self.store.change(|extents| extents.free_kept());
            }
            Some(known) if known.number > epoch.number => {
                return Err(ErrorKind::Stale.error("that controller has been succeeded"));
            }
            _ => {}
        }
        if self.followed.replace(epoch) != Some(epoch) {
            self.store.follow(epoch);
        }
        if self.registration.replace(registration) != Some(registration) {
            (self.done, self.keeps_room, self.mismatch, self.disk) = Default::default();
            self.stop_copy();
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, now: Instant) -> PollOrders {
        let mut undecided = Vec::new();
        if self.next_listing.is_none_or(|next| next <= now)
            && let Some(time) = now.checked_sub(HEARTBEAT_INTERVAL)
        {
            self.next_listing = Some(now + HEARTBEAT_INTERVAL / 2);
            undecided.extend(self.store.extents().undecided_since(time).take(UNDECIDED_PER_REPORT));
            undecided.dedup();
        }
        self.mismatch.damaged.append(&mut self.disk.damaged);
        PollOrders {
            registration: self.registration.expect("it polls only once it has registered"),
            done: self.done,
            free_bytes: self.store.free_bytes(),
            pinned_bytes: self.store.snapshot().pinned_bytes,
            largest_pin: None,
            undecided,
            mismatch: self.mismatch.clone(),
            disk: self.disk_report(),
        }
    }

    /// Takes the reply to the last [`Self::poll`], and returns the copy to start, if any.
    pub(super) fn carry_out(
        &mut self,
        Orders { first, orders, keep_room }: Orders,
        now: Instant,
    ) -> Option<CopyOrder> {
        (self.keeps_room, self.mismatch) = (keep_room, Mismatch::default());
        let mut copy = None;
        // Those that it has done come again if the poll that said so was lost.
        for order in orders.into_iter().skip(self.done.saturating_sub(first) as usize) {
            self.done += 1;
            match order {
                Order::Keep(put) => {
                    if !self.store.keep(put, now) {
                        self.report_bug(format_args!(
                            "it freed {put:?}, which a later order keeps"
                        ));
                    }
                }
                Order::Discard(put) => self.store.change(|all| all.discard(put)),
                Order::FreeRange(extent, range) => {
                    self.store.change(|all| all.free_range(extent, range))
                }
                Order::Free(extent) => self.store.change(|all| all.free(extent)),
                Order::Retain(inventory) => {
                    self.mismatch.missing.extend(self.store.retain(&inventory, now))
                }
                Order::Flush(number) => self.begin_flush(number, now),
                Order::ReadAhead(ranges) => self.store.read_ahead(ranges),
                Order::Copy(order) => copy = self.accept_copy(*order),
                Order::Check(extents) => self.check(extents),
                Order::Count(count) => self.check_count(count),
            }
        }
        copy
    }

    fn check(&mut self, mut extents: Vec<(ExtentId, u64)>) {
        extents.retain(|&(extent, bytes)| self.store.extents().live_bytes(extent) < bytes);
        if let [(first, _), others @ ..] = &extents[..] {
            let more = others.len();
            self.report_bug(format_args!("it lacks {first:?} and {more} more that rows use"));
        }
        self.mismatch.missing.extend(extents.into_iter().map(|(extent, _)| extent));
    }

    fn check_count(&mut self, expected: u64) {
        let count = self.store.extents().kept_extents();
        if count > expected {
            self.report_bug(format_args!("it holds {count} extents, and rows use {expected}"));
            self.mismatch.has_surplus = true;
        }
    }

    /// A running cluster mends the damage, while a simulation stops at its cause.
    fn report_bug(&self, what: std::fmt::Arguments) {
        tracing::error!(unit = self.name(), "a bug in tensorferry: {what}");
        #[cfg(test)]
        assert!(!crate::simulation::is_running(), "unit {:?}: {what}", self.name());
    }
}
