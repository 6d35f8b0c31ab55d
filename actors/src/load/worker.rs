//! A load worker: one thread, on which its share of the users run.

use std::{
    mem,
    rc::Rc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use tensorferry_protocol::{ActorKind, ErrorKind, Result, limits};
use tensorferry_workload::load::{Crew, Target};
use tokio::sync::oneshot;

use super::{Begin, Collect, Hire, SILENCE, Targets, WORKER, check_memory};
use crate::{
    machine,
    runtime::{Call, Disconnected, Mailbox, Metrics, spawn_system},
};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Worker {
    targets: Targets,
    state: State,
    last_heard: Instant,
    dismissed: bool,
    /// The thread ends when this is dropped.
    _thread: oneshot::Sender<()>,
}

enum State {
    Idle,
    Ready(Box<Hire>, Box<dyn Target>),
    Running(Rc<Crew>),
}

impl Worker {
    pub(super) fn launch(targets: Targets) -> Result<Mailbox<Self>> {
        let (started, start) = std::sync::mpsc::channel();
        spawn_system("ferry-load", move || async move {
            let (_thread, ended) = oneshot::channel();
            let (state, last_heard) = (State::Idle, Instant::now());
            let worker = Self { targets, state, last_heard, dismissed: false, _thread };
            let _ = started.send(worker.start());
            let _ = ended.await;
        })?;
        let address = start.recv().map_err(|_| ErrorKind::Io.error("the worker crashed"))?;
        let metrics = Metrics::new(WORKER, ActorKind::Writer, &machine::host_name());
        Ok(Mailbox::new(address, metrics).route::<Hire>().route::<Begin>().route::<Collect>())
    }

    fn admit(&self, Hire { plan, share }: &Hire) -> Result<()> {
        if matches!(self.state, State::Running(_)) || share.worker >= share.workers {
            return Err(ErrorKind::Conflict.error("the worker is busy, or has no share"));
        }
        limits::LOAD_WORKERS.check(share.workers as usize)?;
        plan.check()?;
        check_memory(plan, share.workers)
    }

    fn crew(&self) -> Result<&Crew> {
        match &self.state {
            State::Running(crew) if !self.dismissed => Ok(crew),
            State::Running(_) => Err(ErrorKind::Stale.error("the coordinator was silent too long")),
            _ => Err(ErrorKind::Conflict.error("the worker has not begun")),
        }
    }

    /// Ends the load if the coordinator has gone, and the actor once the users have cleaned up.
    fn watch(&mut self, context: &mut Context<Self>) {
        match &self.state {
            State::Running(crew) if self.dismissed || self.last_heard.elapsed() > SILENCE => {
                self.dismissed = true;
                crew.stop();
                if crew.collect().finished {
                    context.stop();
                }
            }
            _ if self.dismissed => context.stop(),
            _ => {}
        }
    }
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(WATCH_INTERVAL, Self::watch);
    }
}

impl Handler<Call<Hire>> for Worker {
    type Result = ();

    fn handle(&mut self, call: Call<Hire>, context: &mut Context<Self>) {
        let (hire, responder, _) = call.open();
        if let Err(error) = self.admit(&hire) {
            return responder.reply::<Hire>(Err(error));
        }
        // Ends a little early, so that the reason for a failure still reaches the coordinator.
        let time = responder.deadline.remaining().mul_f32(0.8);
        let target = (self.targets)(hire.plan.clone(), time).into_actor(self);
        context.wait(target.map(|target, worker, _| {
            responder.reply::<Hire>(
                target.map(|target| worker.state = State::Ready(hire.into(), target)),
            );
        }));
    }
}

impl Handler<Call<Begin>> for Worker {
    type Result = ();

    fn handle(&mut self, call: Call<Begin>, _: &mut Context<Self>) {
        let (Begin, responder, now) = call.open();
        self.last_heard = now;
        self.state = match mem::replace(&mut self.state, State::Idle) {
            State::Ready(hire, target) => {
                State::Running(Crew::start(hire.plan, hire.share, target))
            }
            other => other,
        };
        responder.reply::<Begin>(self.crew().map(drop));
    }
}

impl Handler<Call<Collect>> for Worker {
    type Result = ();

    fn handle(&mut self, call: Call<Collect>, _: &mut Context<Self>) {
        let (Collect { stop }, responder, now) = call.open();
        self.last_heard = now;
        responder.reply::<Collect>(self.crew().map(|crew| {
            if stop {
                crew.stop();
            }
            crew.collect()
        }));
    }
}

impl Handler<Disconnected> for Worker {
    type Result = ();

    fn handle(&mut self, _: Disconnected, context: &mut Context<Self>) {
        self.dismissed = true;
        self.watch(context);
    }
}
