//! A storage unit: it owns an arena and the extents in it, and knows nothing of rows.

mod copier;
mod files;
mod orders;
mod requests;
mod warmer;

use std::{rc::Rc, sync::Arc};

use actix::{Actor, Addr, Context, Handler, Message};
use tensorferry_memory::{Arena, Pinned, Store};
use tensorferry_protocol::{
    ActorKind, Error, RdmaSettings, Result,
    checkpoint::{LoadExtent, SaveFile},
    cluster::{Epoch, UnitIdentity},
    copies::Outline,
    snapshot::Inspect,
    unit::{self, Abandon, Fetch, Pin, Release, Reserve},
};
use tensorferry_transport::{
    Gateway, OpenChannel, Token, Workers, message::Address, rdma::Negotiate,
};
use tokio::sync::{Notify, mpsc};

use self::{copier::Copier, warmer::Warmer};
use crate::runtime::{Directory, Disconnected, Mailbox, Metrics, io_error};

pub(crate) struct Unit {
    identity: UnitIdentity,
    store: Store,
    arena: Arc<Arena>,
    gateway: Arc<Gateway>,
    rdma: RdmaSettings,
    warmer: Warmer,
    copier: Copier,
    metrics: Arc<Metrics>,
    epoch: Option<Epoch>,
    /// Whether a writer was turned away since memory last came back without an order.
    refused: bool,
    report_now: Rc<Notify>,
    stopping: bool,
}

/// What the units of one node share.
pub(crate) struct Surroundings<'a> {
    pub directory: &'a Directory,
    pub controller: Address,
    pub controller_address: &'a str,
    pub token: Token,
    pub workers: Workers,
    /// Ends the node.
    pub failed: mpsc::Sender<Error>,
}

impl Actor for Unit {
    type Context = Context<Self>;
}

impl Unit {
    pub(crate) fn launch(
        identity: UnitIdentity,
        prefault: bool,
        rdma: RdmaSettings,
        node: &Surroundings,
    ) -> Result<Addr<Self>> {
        let name = identity.name.clone();
        let arena = Arena::create(identity.capacity_bytes)
            .map_err(io_error(format_args!("unit {name:?} cannot make its arena")))?;
        let gateway = Gateway::start(arena.clone(), node.token.clone(), node.workers.clone())
            .map_err(io_error(format_args!("unit {name:?} cannot open its socket")))?;
        let metrics = Metrics::new(&name, ActorKind::Storage, &identity.node);
        let report_now = Rc::new(Notify::new());
        let unit = Self {
            identity: identity.clone(),
            store: Store::new(identity.capacity_bytes),
            warmer: Warmer::start(arena.clone(), prefault)
                .map_err(io_error("cannot start a thread"))?,
            copier: Copier::new(
                node.controller.clone(),
                node.controller_address,
                node.token.clone(),
            ),
            arena,
            gateway: gateway.clone(),
            rdma,
            metrics: metrics.clone(),
            epoch: None,
            refused: false,
            report_now: report_now.clone(),
            stopping: false,
        };
        let address = unit.start();
        let mailbox = Mailbox::new(address.clone(), metrics)
            .route::<unit::Store>()
            .route::<Fetch>()
            .route::<Reserve>()
            .route::<Pin>()
            .route::<Release>()
            .route::<Abandon>()
            .route::<Outline>()
            .route::<SaveFile>()
            .route::<LoadExtent>()
            .route::<OpenChannel>()
            .route::<Negotiate>()
            .route::<Inspect>();
        node.directory.add(&name, mailbox);
        node.directory.add_gateway(&name, gateway);
        let following =
            orders::follow(address.clone(), identity, node.controller.clone(), report_now);
        let failed = node.failed.clone();
        actix::spawn(async move {
            let _ = failed.try_send(following.await.within(format_args!("unit {name:?}")));
        });
        Ok(address)
    }

    /// Runs a change that the controller did not order, and tells it if writers may now fit.
    fn reclaim(&mut self, change: impl FnOnce(&mut Store)) {
        let before = self.store.free_bytes();
        change(&mut self.store);
        if self.store.free_bytes() > before && self.refused {
            self.report_now.notify_one();
        }
    }
}

/// Unpins when the last user of a hold lets go, on whichever thread that is.
struct PinGuard(Option<Pinned>, Addr<Unit>);

struct Unpin(Pinned);

impl Message for Unpin {
    type Result = ();
}

impl Drop for PinGuard {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|pinned| self.1.do_send(Unpin(pinned)));
    }
}

impl Handler<Unpin> for Unit {
    type Result = ();

    fn handle(&mut self, Unpin(pinned): Unpin, _: &mut Context<Self>) {
        self.reclaim(|store| store.unpin(pinned));
    }
}

impl Handler<Disconnected> for Unit {
    type Result = ();

    fn handle(&mut self, Disconnected(peer): Disconnected, _: &mut Context<Self>) {
        self.gateway.disconnected(peer);
    }
}

/// Makes the unit refuse new writes, and asks how many transfers are still under way.
pub(crate) struct WindDown;

impl Message for WindDown {
    type Result = usize;
}

impl Handler<WindDown> for Unit {
    type Result = usize;

    fn handle(&mut self, _: WindDown, _: &mut Context<Self>) -> usize {
        self.stopping = true;
        self.gateway.transfers()
    }
}
