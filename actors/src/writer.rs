//! The writer: it sends a batch's bytes to units, then commits them at the controller.

mod checkpoint;
mod drain;
mod limit;
mod placement;
mod plan;
mod probe;
mod put;
mod send;
mod shortcut;

use std::sync::Arc;

use actix::{Actor, Context, Handler};
pub(crate) use checkpoint::{CHECKPOINT_TIME, LoadCheckpoint, SaveCheckpoint};
pub(crate) use drain::DrainUnits;
pub(crate) use limit::Reserve;
pub(crate) use probe::Probe;
pub(crate) use put::Put;

use crate::session::{ClientContext, Job, Operation};

pub(crate) struct Writer(pub Arc<ClientContext>);

impl Actor for Writer {
    type Context = Context<Self>;
}

impl<O: Operation> Handler<Job<O>> for Writer {
    type Result = ();

    fn handle(&mut self, job: Job<O>, _: &mut Context<Self>) {
        job.spawn(self.0.clone());
    }
}
