//! The coordinator of a load test: it gathers the workers, starts them together, and adds up
//! what they report.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tensorferry_protocol::{Error, ErrorKind, Result, readable};
use tensorferry_transport::{
    Token,
    message::{Address, Deadline, Link},
};
use tensorferry_workload::load::{Ledger, Outcome, Plan, Progress, Second, Share};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout_at},
};

use super::messages::{Begin, Collect, SILENCE, StartWorker, WORKER};
use crate::service::PerConnection;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Where a worker runs.
#[derive(Clone)]
pub struct Site {
    node: String,
    dial: Arc<dyn Fn() -> Arc<Link> + Send + Sync>,
}

impl Site {
    /// This process.
    pub fn local(workers: PerConnection) -> Self {
        let workers = Arc::new(workers);
        Self { node: "local".into(), dial: Arc::new(move || Link::local(workers.clone())) }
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
    pub async fn run(mut self) -> Result<Outcome> {
        let mut stop = self.stop.clone();
        let workers = tokio::select! {
            workers = self.gather() => workers?,
            Ok(_) = stop.wait_for(|&stop| stop) => {
                return Err(ErrorKind::Interrupted.error("interrupted before the workers came"));
            }
        };
        let nodes = Vec::from_iter(self.sites.iter().map(Site::name));
        let mut ledger = Ledger::new(self.plan.schedule.clone(), &nodes, self.plan.listed_failures);
        (self.on_event)(Event::Began);
        let (report, mut reports) = mpsc::unbounded_channel();
        for (worker, number) in workers.into_iter().zip(0..) {
            let (report, stop) = (report.clone(), self.stop.clone());
            tokio::spawn(async move {
                let report = |progress| _ = report.send((number, progress));
                follow(&worker, stop, report).await.unwrap_or_else(|error| report(Err(error)));
            });
        }
        drop(report);
        while let Some((worker, progress)) = reports.recv().await {
            let shown = ledger.history().len();
            match progress {
                Ok(progress) => ledger.add(worker, progress),
                Err(reason) => {
                    let node = self.sites[worker as usize].name();
                    ledger.lose(worker, reason.to_string());
                    (self.on_event)(Event::Lost { worker, node, reason: &reason });
                }
            }
            ledger.history()[shown..]
                .iter()
                .for_each(|second| (self.on_event)(Event::Second(second)));
        }
        Ok(ledger.outcome())
    }

    async fn gather(&self) -> Result<Vec<Address>> {
        let (deadline, workers) = (Deadline::after(self.wait), self.sites.len() as u32);
        let starting = self.sites.iter().zip(0..).map(|(site, worker)| {
            start(
                site,
                StartWorker { plan: self.plan.clone(), share: Share { worker, workers } },
                deadline,
            )
        });
        let started = join_all(starting).await;
        let came = started.iter().flatten().count();
        let failed = started.iter().zip(&self.sites);
        let failed =
            failed.filter_map(|(started, site)| Some((started.as_ref().err()?, &site.node)));
        let mut causes: Vec<_> = failed.map(|(error, node)| format!("{node}: {error}")).collect();
        if causes.is_empty() {
            return started.into_iter().collect();
        }
        causes.sort();
        causes.dedup();
        let waited = readable::seconds(self.wait.as_secs_f64());
        let within =
            if deadline.has_passed() { format!(" within {waited}") } else { String::new() };
        let message = format!("{came} of {workers} workers came{within}; {}", causes.join("; "));
        Err(ErrorKind::Unavailable.error(message))
    }
}

/// Tries again while the node or the store is not up yet, but not after a refusal.
async fn start(site: &Site, start: StartWorker, deadline: Deadline) -> Result<Address> {
    let worker = (site.dial)().actor(WORKER);
    let mut failure = None;
    while let Ok(reply) = timeout_at(deadline.at.into(), worker.call(&start, deadline)).await {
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

async fn follow(
    worker: &Address,
    stop: watch::Receiver<bool>,
    report: impl Fn(Result<Progress>),
) -> Result<()> {
    worker.call(&Begin, Deadline::after(SILENCE)).await?;
    loop {
        sleep(POLL_INTERVAL).await;
        let collect = Collect { stop: *stop.borrow() };
        let progress = worker.call(&collect, Deadline::after(SILENCE)).await?;
        let finished = progress.finished;
        report(Ok(progress));
        if finished {
            return Ok(());
        }
    }
}
