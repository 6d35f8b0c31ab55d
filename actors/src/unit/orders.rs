//! Carries a unit's registration and polls to the controller, and its orders back.

use std::{convert::Infallible, rc::Rc, time::Duration};

use actix::Addr;
use tensorferry_protocol::{Error, ErrorKind, Result, limits::LINK_SILENCE};
use tensorferry_transport::{
    clock,
    message::{Address, Deadline},
};
use tokio::sync::Notify;

use super::actor::{Unit, on_unit};

const REDIAL_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Follower {
    pub unit: Addr<Unit>,
    pub name: String,
    pub controller: Address,
    pub report_now: Rc<Notify>,
    /// The last failure that was logged.
    pub complaint: Option<ErrorKind>,
}

impl Follower {
    /// Follows the controller, across its restarts, until it refuses this unit for good.
    pub(super) async fn follow(mut self) -> Error {
        loop {
            let Err(error) = self.register_and_poll().await;
            if matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Closed) {
                return error.within(format_args!("unit {:?}", self.name));
            }
            if self.complaint.replace(error.kind()) != Some(error.kind()) {
                tracing::warn!(unit = self.name, "waiting for the controller: {error}");
            }
            tokio::time::sleep(REDIAL_PAUSE).await;
        }
    }

    async fn register_and_poll(&mut self) -> Result<Infallible> {
        let request = on_unit(&self.unit, |unit, _| unit.state.register()).await?;
        let registration = self.controller.call(&request, Deadline::after(LINK_SILENCE)).await?;
        on_unit(&self.unit, move |unit, _| {
            unit.state.adopt(registration).inspect(|()| unit.copier.keep_only(unit.state.copy()))
        })
        .await??;
        tracing::debug!(unit = self.name, "registered with {}", self.controller);
        self.complaint = None;

        let mut orders = None;
        loop {
            let poll = on_unit(&self.unit, |unit, context| {
                if let Some(order) =
                    orders.and_then(|orders| unit.state.carry_out(orders, clock::now()))
                {
                    unit.start_copy(order, context);
                }
                let mut poll = unit.state.poll(clock::now());
                if poll.pinned_bytes > 0 && unit.state.is_crowded() {
                    poll.largest_pin = unit.clients.largest_pin();
                }
                poll
            });
            let poll = poll.await?;
            orders = tokio::select! {
                biased;
                reply = self.controller.call(&poll, Deadline::traced(LINK_SILENCE, 0)) => Some(reply?),
                () = self.report_now.notified() => None,
            };
        }
    }
}
