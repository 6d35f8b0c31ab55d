//! Starts a worker for each connection that hires one, and passes it that connection's requests.

use bytes::Bytes;
use dashmap::{DashMap, mapref::one::Ref};
use tensorferry_protocol::{ErrorKind, Request, Result, limits};
use tensorferry_transport::message::{Incoming, PeerId};

use super::{Hire, Targets, WORKER, worker::Worker};
use crate::runtime::{Directory, Mailbox, Recipient};

pub(crate) struct Agency {
    targets: Targets,
    workers: DashMap<PeerId, Mailbox<Worker>>,
}

impl Agency {
    pub(crate) fn open(directory: &Directory, targets: Targets) {
        directory.add(WORKER, Self { targets, workers: DashMap::new() });
    }

    fn worker_for(&self, peer: PeerId, message: &str) -> Result<Ref<'_, PeerId, Mailbox<Worker>>> {
        if let Some(worker) = self.workers.get(&peer) {
            return Ok(worker);
        }
        if message != Hire::NAME {
            return Err(ErrorKind::Stale.error("the worker ended when its connection broke"));
        }
        limits::LOAD_WORKERS.check(self.workers.len() + 1)?;
        Ok(self.workers.entry(peer).insert(Worker::launch(self.targets.clone())?).downgrade())
    }
}

impl Recipient for Agency {
    fn deliver(&self, message: &str, request: Incoming) {
        match self.worker_for(request.replier.peer(), message) {
            Ok(worker) => worker.deliver(message, request),
            Err(error) => request.replier.send(Err(&error), Bytes::new()),
        }
    }

    fn disconnected(&self, peer: PeerId) {
        if let Some((_, worker)) = self.workers.remove(&peer) {
            worker.disconnected(peer);
        }
    }
}
