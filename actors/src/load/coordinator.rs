//! The coordinator of a load test: it gathers the workers, starts them together, and adds up
//! what they report.

use std::{sync::Arc, time::Duration};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};
use futures::future::join_all;
use tensorferry_protocol::{Error, ErrorKind, Result};
use tensorferry_transport::{
    Token,
    message::{Address, Deadline, Link},
};
use tensorferry_workload::{
    load::{Ledger, Outcome, Plan, Progress, Second, Share},
    units,
};
use tokio::{
    sync::{oneshot, watch},
    time::{sleep, timeout_at},
};

use super::{Agency, Begin, Collect, Hire, SILENCE, Targets, WORKER};
use crate::runtime::{Directory, spawn_system};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Where a worker runs.
#[derive(Clone)]
pub struct Site {
    node: String,
    dial: Arc<dyn Fn() -> Arc<Link> + Send + Sync>,
}

impl Site {
    /// This process.
    pub fn local(targets: Targets) -> Self {
        let directory = Directory::new("local", "", None);
        Agency::open(&directory, targets);
        Self { node: "local".into(), dial: Arc::new(move || Link::local(directory.clone())) }
    }

    pub fn node(name: &str, address: &str, token: Token) -> Self {
        let address = address.to_owned();
        Self { node: name.into(), dial: Arc::new(move || Link::remote(&address, token.clone())) }
    }

    pub fn name(&self) -> &str {
        &self.node
    }
}

/// What happens while a test runs.
pub enum Event<'a> {
    Began,
    Second(&'a Second),
    Lost { worker: u32, node: &'a str, reason: &'a Error },
}

pub struct Test {
    pub plan: Plan,
    /// One for each worker.
    pub sites: Vec<Site>,
    /// How long the workers have to come.
    pub wait: Duration,
    /// Turns true to end the test early.
    pub stop: watch::Receiver<bool>,
    pub on_event: Box<dyn FnMut(Event) + Send>,
}

impl Test {
    /// Fails only if the test could not begin.
    pub async fn run(self) -> Result<Outcome> {
        let (report, outcome) = oneshot::channel();
        spawn_system("ferry-coordinator", move || async move {
            let _ = report.send(self.coordinate().await);
        })?;
        outcome.await.map_err(|_| crashed())?
    }

    async fn coordinate(self) -> Result<Outcome> {
        let mut stop = self.stop.clone();
        let workers = tokio::select! {
            workers = self.gather() => workers?,
            Ok(_) = stop.wait_for(|&stop| stop) => {
                return Err(ErrorKind::Interrupted.error("interrupted before the workers came"));
            }
        };
        let ledger =
            Ledger::new(self.plan.schedule.clone(), workers.len(), self.plan.listed_failures);
        let (done, outcome) = oneshot::channel();
        Coordinator { test: self, workers, ledger, done: Some(done) }.start();
        outcome.await.map_err(|_| crashed())
    }

    async fn gather(&self) -> Result<Vec<Address>> {
        let (deadline, workers) = (Deadline::after(self.wait), self.sites.len() as u32);
        let hiring = self.sites.iter().zip(0..).map(|(site, worker)| {
            hire(site, Hire { plan: self.plan.clone(), share: Share { worker, workers } }, deadline)
        });
        let hired = join_all(hiring).await;
        let came = hired.iter().flatten().count();
        let failed = hired.iter().zip(&self.sites);
        let failed = failed.filter_map(|(hired, site)| Some((hired.as_ref().err()?, &site.node)));
        let mut causes: Vec<_> = failed.map(|(error, node)| format!("{node}: {error}")).collect();
        if causes.is_empty() {
            return hired.into_iter().collect();
        }
        causes.sort();
        causes.dedup();
        let waited = units::seconds(self.wait.as_secs_f64());
        let within =
            if deadline.has_passed() { format!(" within {waited}") } else { String::new() };
        let message = format!("{came} of {workers} workers came{within}; {}", causes.join("; "));
        Err(ErrorKind::Unavailable.error(message))
    }
}

/// Tries again while the node or the store is not up yet, but not after a refusal.
async fn hire(site: &Site, hire: Hire, deadline: Deadline) -> Result<Address> {
    let worker = (site.dial)().actor(WORKER);
    let mut failure = None;
    while let Ok(reply) = timeout_at(deadline.at.into(), worker.call(&hire, deadline)).await {
        match reply {
            Ok(()) => return Ok(worker),
            // A later attempt has little time, and so often says less.
            Err(error) if error.is_link_failure() || error.kind() == ErrorKind::TimedOut => {
                failure.get_or_insert(error);
            }
            Err(error) => return Err(error),
        }
        sleep(POLL_INTERVAL.min(deadline.remaining())).await;
        if deadline.has_passed() {
            break;
        }
    }
    Err(failure.unwrap_or_else(|| ErrorKind::TimedOut.error("no answer")))
}

fn crashed() -> Error {
    ErrorKind::Io.error("the coordinator crashed")
}

struct Coordinator {
    test: Test,
    workers: Vec<Address>,
    ledger: Ledger,
    done: Option<oneshot::Sender<Outcome>>,
}

/// A worker's progress, or why there will be no more.
struct Heard(u32, Result<Progress>);

impl Message for Heard {
    type Result = ();
}

impl Actor for Coordinator {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        (self.test.on_event)(Event::Began);
        for (worker, number) in self.workers.drain(..).zip(0..) {
            let (coordinator, stop) = (context.address(), self.test.stop.clone());
            actix::spawn(async move {
                if let Err(error) = follow(&worker, number, &coordinator, stop).await {
                    coordinator.do_send(Heard(number, Err(error)));
                }
            });
        }
    }
}

async fn follow(
    worker: &Address,
    number: u32,
    coordinator: &Addr<Coordinator>,
    stop: watch::Receiver<bool>,
) -> Result<()> {
    worker.call(&Begin, Deadline::after(SILENCE)).await?;
    loop {
        sleep(POLL_INTERVAL).await;
        let collect = Collect { stop: *stop.borrow() };
        let progress = worker.call(&collect, Deadline::after(SILENCE)).await?;
        let finished = progress.finished;
        coordinator.do_send(Heard(number, Ok(progress)));
        if finished {
            return Ok(());
        }
    }
}

impl Handler<Heard> for Coordinator {
    type Result = ();

    fn handle(&mut self, Heard(worker, progress): Heard, context: &mut Context<Self>) {
        let Self { test: Test { sites, on_event, .. }, ledger, .. } = self;
        let shown = ledger.history().len();
        match progress {
            Ok(progress) => ledger.add(worker, progress),
            Err(reason) => {
                let node = sites[worker as usize].name();
                ledger.lose(worker, node, reason.to_string());
                on_event(Event::Lost { worker, node, reason: &reason });
            }
        }
        ledger.history()[shown..].iter().for_each(|second| on_event(Event::Second(second)));
        if let Some(done) = self.done.take_if(|_| ledger.is_complete()) {
            let _ = done.send(ledger.outcome());
            context.stop();
        }
    }
}
