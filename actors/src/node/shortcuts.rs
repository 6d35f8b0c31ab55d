//! Passes the two halves of a small put or get from one actor of this node to the next.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use tensorferry_protocol::{
    Error, ErrorKind, Request, Result, codec,
    controller::{Commit, Locate},
    session::SessionChange,
    shortcut::{LocateAndFetch, StoreAndCommit},
    unit::{Fetch, StoreInline},
};
use tensorferry_transport::message::{Deadline, Incoming, PeerId, Replier};

use crate::{
    controller::Controller,
    runtime::{Sender, Service, turn_away},
    unit::Unit,
};

pub(super) struct Shortcuts {
    pub controller: Sender<Controller>,
    pub units: HashMap<String, Sender<Unit>>,
}

impl Service for Arc<Shortcuts> {
    fn deliver(&self, message: &str, Incoming { body, payload, deadline, replier }: Incoming) {
        let node = self.clone();
        match message {
            StoreAndCommit::NAME => match codec::decode(&body) {
                Ok(request) => node.store_and_commit(request, payload, deadline, replier),
                Err(error) => turn_away(replier, error),
            },
            LocateAndFetch::NAME => match codec::decode(&body) {
                Ok(request) => node.locate_and_fetch(request, deadline, replier),
                Err(error) => turn_away(replier, error),
            },
            _ => {
                let error = ErrorKind::Protocol.error(format!("a node has no message {message:?}"));
                turn_away(replier, error);
            }
        }
    }

    fn disconnected(&self, _: PeerId) {}
}

impl Shortcuts {
    fn store_and_commit(
        self: Arc<Self>,
        StoreAndCommit { unit, store, commit }: StoreAndCommit,
        payload: Bytes,
        deadline: Deadline,
        caller: Replier,
    ) {
        let Some(unit) = self.units.get(&unit) else {
            return answer::<StoreAndCommit>(caller, Ok(None), Bytes::new());
        };
        let node = self.clone();
        let replier = after::<StoreInline>(caller, move |stored, _, caller| {
            if stored.is_err() {
                return answer::<StoreAndCommit>(caller, Ok(None), Bytes::new());
            }
            let replier = after::<SessionChange<Commit>>(caller, |committed, _, caller| {
                answer::<StoreAndCommit>(caller, committed.map(Some), Bytes::new());
            });
            node.controller.send(Arc::unwrap_or_clone(commit), Bytes::new(), deadline, replier);
        });
        unit.send(store, payload, deadline, replier);
    }

    fn locate_and_fetch(
        self: Arc<Self>,
        LocateAndFetch { units, locate }: LocateAndFetch,
        deadline: Deadline,
        caller: Replier,
    ) {
        let node = self.clone();
        let replier = after::<Locate>(caller, move |located, _, caller| {
            let found = units.iter().enumerate().find_map(|(at, (id, name))| {
                Some((at, located.as_ref().ok()?.small_ranges_on(*id)?, node.units.get(name)?))
            });
            // Where there is no fetch or it fails, the reader gets its locations and goes the long way.
            let finish = move |at, payload, caller| {
                answer::<LocateAndFetch>(caller, located.map(|located| (at, located)), payload);
            };
            let Some((at, ranges, unit)) = found else { return finish(None, Bytes::new(), caller) };
            let replier = after::<Fetch>(caller, move |fetched, payload, caller| {
                finish(fetched.is_ok().then_some(at), payload, caller);
            });
            unit.send(Fetch { incarnation: None, ranges }, Bytes::new(), deadline, replier);
        });
        self.controller.send(locate, Bytes::new(), deadline, replier);
    }
}

/// A replier for an `R`, whose reply goes to `next` instead of the caller.
fn after<R: Request>(
    caller: Replier,
    next: impl FnOnce(Result<R::Reply>, Bytes, Replier) + Send + Sync + 'static,
) -> Replier {
    caller.then(|reply, payload, caller| {
        next(reply.map_err(Error::clone).and_then(codec::decode), payload, caller);
    })
}

fn answer<R: Request>(caller: Replier, reply: Result<R::Reply>, payload: Bytes) {
    caller.send(reply.map(|reply| codec::encode(&reply)).as_deref(), payload);
}
