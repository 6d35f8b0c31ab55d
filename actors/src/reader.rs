//! The reader: it asks the controller where cells lie, then gathers them from the units.

mod gather;
mod get;
mod lease;
mod scatter;
mod shortcut;
mod take;
mod view;

use std::sync::Arc;

use actix::{Actor, Context, Handler};
pub(crate) use get::{Arrangement, Get, GetInto};
pub(crate) use lease::{ConfirmOffer, EndLease};
pub use lease::{Confirmed, Offer, Offered};
pub(crate) use take::{ClaimRows, TakeAndRead, TakeUnread};
pub(crate) use view::GetView;

use crate::session::{ClientContext, Job, Operation};

pub(crate) struct Reader(pub Arc<ClientContext>);

impl Actor for Reader {
    type Context = Context<Self>;
}

impl<O: Operation> Handler<Job<O>> for Reader {
    type Result = ();

    fn handle(&mut self, job: Job<O>, _: &mut Context<Self>) {
        job.spawn(self.0.clone());
    }
}
