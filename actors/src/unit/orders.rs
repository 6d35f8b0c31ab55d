//! A unit's standing with the controller: it registers, reports, and carries out orders.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use actix::{Addr, Context, Handler, Message, MessageResult};
use tensorferry_protocol::{
    Error, ErrorKind, ParcelId, Result,
    cluster::{Order, PollOrders, RegisterUnit, Registration, UnitIdentity},
    limits::{HEARTBEAT_INTERVAL, LINK_SILENCE},
};
use tensorferry_transport::message::{Address, Deadline};
use tokio::sync::Notify;

use super::Unit;

const REDIAL_PAUSE: Duration = Duration::from_millis(200);
const UNDECIDED_PER_REPORT: usize = 4096;

/// Follows the controller, across its restarts, until it refuses this unit for good.
pub(super) async fn follow(
    unit: Addr<Unit>,
    identity: UnitIdentity,
    controller: Address,
    report_now: Rc<Notify>,
) -> Error {
    let mut follower =
        Follower { unit, identity, controller, report_now, progress: None, complaint: None };
    loop {
        let Err(error) = follower.register_and_poll().await;
        if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Closed) {
            return error;
        }
        if follower.complaint.replace(error.kind()) != Some(error.kind()) {
            tracing::warn!(unit = follower.identity.name, "waiting for the controller: {error}");
        }
        tokio::time::sleep(REDIAL_PAUSE).await;
    }
}

struct Follower {
    unit: Addr<Unit>,
    identity: UnitIdentity,
    controller: Address,
    report_now: Rc<Notify>,
    /// How many orders have been carried out, under which registration.
    progress: Option<(Registration, u64)>,
    /// The last failure that was logged.
    complaint: Option<ErrorKind>,
}

impl Follower {
    async fn register_and_poll(&mut self) -> Result<std::convert::Infallible> {
        let mut report = self.carry_out(Vec::new(), false).await?;
        let request = RegisterUnit {
            identity: self.identity.clone(),
            free_bytes: report.free_bytes,
            followed: self.progress.map(|(registration, _)| registration.epoch),
        };
        let registration = self.controller.call(&request, Deadline::after(LINK_SILENCE)).await?;
        self.unit.send(Adopt(registration)).await.map_err(stopped)??;
        tracing::debug!(unit = self.identity.name, "registered with {}", self.controller);
        self.complaint = None;

        let earlier = self.progress.filter(|(earlier, _)| *earlier == registration);
        let mut done = earlier.map_or(0, |(_, done)| done);
        let mut next_audit = Instant::now();
        loop {
            let Report { free_bytes, undecided } = report;
            let poll = PollOrders { registration, done, free_bytes, undecided };
            let mut orders = Vec::new();
            tokio::select! {
                reply = self.controller.call(&poll, Deadline::traced(LINK_SILENCE, 0)) => {
                    let reply = reply?;
                    orders.extend(reply.orders.into_iter().skip(done.saturating_sub(reply.first) as usize));
                }
                () = self.report_now.notified() => {}
            }
            done += orders.len() as u64;
            self.progress = Some((registration, done));
            let audit = Instant::now() >= next_audit;
            if audit {
                next_audit = Instant::now() + HEARTBEAT_INTERVAL / 2;
            }
            report = self.carry_out(orders, audit).await?;
        }
    }

    async fn carry_out(&self, orders: Vec<Order>, audit: bool) -> Result<Report> {
        self.unit.send(CarryOut { orders, audit }).await.map_err(stopped)
    }
}

fn stopped(_: actix::MailboxError) -> Error {
    ErrorKind::Closed.error("it has stopped")
}

struct Adopt(Registration);

impl Message for Adopt {
    type Result = Result<()>;
}

impl Handler<Adopt> for Unit {
    type Result = Result<()>;

    fn handle(&mut self, Adopt(registration): Adopt, _: &mut Context<Self>) -> Result<()> {
        let epoch = registration.epoch;
        match self.epoch {
            Some(known) if known.catalog != epoch.catalog => {
                tracing::warn!(
                    unit = self.identity.name,
                    "the controller started empty; dropping all data"
                );
                // An undecided extent may belong to the new controller, which will rule on it.
                self.store.free_kept();
            }
            Some(known) if known.number > epoch.number => {
                return Err(ErrorKind::Stale.error("that controller has been succeeded"));
            }
            _ => {}
        }
        self.epoch = Some(epoch);
        self.copy_under(registration);
        Ok(())
    }
}

struct CarryOut {
    orders: Vec<Order>,
    /// Whether to list the undecided parcels, which takes a pass over them.
    audit: bool,
}

struct Report {
    free_bytes: u64,
    undecided: Vec<ParcelId>,
}

impl Message for CarryOut {
    type Result = Report;
}

impl Handler<CarryOut> for Unit {
    type Result = MessageResult<CarryOut>;

    fn handle(
        &mut self,
        CarryOut { orders, audit }: CarryOut,
        context: &mut Context<Self>,
    ) -> Self::Result {
        for order in orders {
            match order {
                Order::Keep(parcel) => self.store.keep(parcel),
                Order::Discard(parcel) => self.store.discard(parcel),
                Order::FreeRange(extent, range) => self.store.free_range(extent, range),
                Order::Free(extent) => self.store.free(extent),
                Order::Retain(inventory) => self.store.retain(&inventory),
                Order::Copy(order) => self.start_copy(*order, context),
            }
        }
        let mut undecided = Vec::new();
        if let Some(time) = Instant::now().checked_sub(HEARTBEAT_INTERVAL).filter(|_| audit) {
            undecided.extend(self.store.undecided_since(time).take(UNDECIDED_PER_REPORT));
            undecided.dedup();
        }
        MessageResult(Report { free_bytes: self.store.free_bytes(), undecided })
    }
}
