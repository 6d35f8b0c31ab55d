//! The coordinator's sums over all workers.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Failure, Figures, LostWorker, NodeFigures, Operation, Outcome, Progress, Schedule, Second,
    Share, SizeFigures, StageFigures, StreamFigures,
    progress::{Counts, keep_earliest},
};
use crate::{Link, statistics::per_second};

pub struct Ledger {
    schedule: Schedule,
    listed_failures: usize,
    workers: Vec<Worker>,
    /// Seconds to which some worker may still add. Only these hold a histogram.
    open_seconds: BTreeMap<u64, Counts>,
    history: Vec<Second>,
    started_in_stage: BTreeMap<usize, Counts>,
    ended_in_stage: BTreeMap<usize, Counts>,
    sizes: BTreeMap<(u64, Operation), Counts>,
    nodes: BTreeMap<String, Counts>,
    operations: BTreeMap<Operation, Counts>,
    statuses: BTreeMap<String, u64>,
    failures: Vec<Failure>,
    lost: Vec<LostWorker>,
    abandoned: u64,
    resent: u64,
    links: Vec<Link>,
}

#[derive(Default)]
struct Worker {
    node: String,
    reported: Duration,
    done: bool,
}

impl Ledger {
    /// `nodes` names the node of each worker.
    pub fn new(schedule: Schedule, nodes: &[&str], listed_failures: usize) -> Self {
        let workers = nodes.iter().map(|&node| Worker { node: node.into(), ..Worker::default() });
        Self {
            schedule,
            listed_failures,
            workers: workers.collect(),
            open_seconds: BTreeMap::new(),
            history: Vec::new(),
            started_in_stage: BTreeMap::new(),
            ended_in_stage: BTreeMap::new(),
            sizes: BTreeMap::new(),
            nodes: nodes.iter().map(|&node| (node.into(), Counts::default())).collect(),
            operations: BTreeMap::new(),
            statuses: BTreeMap::new(),
            failures: Vec::new(),
            lost: Vec::new(),
            abandoned: 0,
            resent: 0,
            links: Vec::new(),
        }
    }

    pub fn add(&mut self, worker: u32, progress: Progress) {
        let state = &mut self.workers[worker as usize];
        (state.reported, state.done) = (progress.elapsed, progress.finished);
        let node = self.nodes.get_mut(&state.node).expect("each worker's node has an entry");
        for (slot, counts) in &progress.counts {
            node.merge(counts);
            if let Some(size) = slot.size_bytes {
                self.sizes.entry((size, slot.operation)).or_default().merge(counts);
            }
            self.open_seconds.entry(slot.ended_in_second).or_default().merge(counts);
            self.started_in_stage.entry(slot.started_in_stage).or_default().merge(counts);
            self.ended_in_stage.entry(slot.ended_in_stage).or_default().merge(counts);
            self.operations.entry(slot.operation).or_default().merge(counts);
        }
        for (status, count) in progress.statuses {
            *self.statuses.entry(status).or_default() += count;
        }
        self.failures.extend(progress.failures);
        keep_earliest(&mut self.failures, self.listed_failures);
        self.abandoned += progress.abandoned;
        self.links.extend(progress.links);
        self.resent += progress.resent;
        self.close_seconds();
    }

    /// Nothing more will come from this worker.
    pub fn lose(&mut self, worker: u32, reason: String) {
        let state = &mut self.workers[worker as usize];
        state.done = true;
        let (node, last_report_seconds) = (state.node.clone(), state.reported.as_secs_f64());
        self.lost.push(LostWorker { worker, node, last_report_seconds, reason });
        self.close_seconds();
    }

    /// The seconds that every worker has reported on.
    pub fn history(&self) -> &[Second] {
        &self.history
    }

    pub fn outcome(&self) -> Outcome {
        let elapsed = self.elapsed();
        let mut total = Counts::default();
        self.operations.values().for_each(|counts| total.merge(counts));
        let operations = self.operations.iter();
        let sizes = self.sizes.iter().map(|(&(size_bytes, operation), counts)| SizeFigures {
            size_bytes,
            operation,
            figures: figures(counts, elapsed),
        });
        let nodes = self.nodes.iter().map(|(node, counts)| NodeFigures {
            node: node.clone(),
            figures: figures(counts, elapsed),
        });
        Outcome {
            sizes: sizes.collect(),
            nodes: nodes.collect(),
            resent_requests: self.resent,
            total: figures(&total, elapsed),
            stages: self.stages(),
            operations: operations
                .map(|(&name, counts)| (name, figures(counts, elapsed)))
                .collect(),
            history: self.history.clone(),
            failures_by_status: self.statuses.clone(),
            failed_requests: self.failures.clone(),
            lost_workers: self.lost.clone(),
            abandoned_requests: self.abandoned,
            links: self.links.clone(),
        }
    }

    fn elapsed(&self) -> Duration {
        self.workers.iter().map(|worker| worker.reported).max().unwrap_or_default()
    }

    fn stages(&self) -> Vec<StageFigures> {
        let (elapsed, last) = (self.elapsed(), self.schedule.stages().len() - 1);
        let begun = self.schedule.stages().take_while(|&(start, _)| start < elapsed);
        let stages = begun.enumerate().map(|(index, (start, stage))| {
            // The last stage lasts until its requests have ended.
            let length = if index == last { Duration::MAX } else { stage.duration };
            let length = length.min(elapsed - start);
            let counts = self.started_in_stage.get(&index).cloned().unwrap_or_default();
            let ended = self.ended_in_stage.get(&index).cloned().unwrap_or_default();
            let figures = figures_with_rates_of(&ended, &counts, length);
            StageFigures { stage: index + 1, users: stage.users, figures }
        });
        stages.collect()
    }

    fn close_seconds(&mut self) {
        let running = self.workers.iter().filter(|worker| !worker.done);
        let known = match running.map(|worker| worker.reported).min() {
            Some(slowest) => Duration::from_secs(slowest.as_secs()),
            None => self.elapsed(),
        };
        loop {
            let second = self.history.len() as u64;
            let start = Duration::from_secs(second);
            if start >= known {
                return;
            }
            let length = (known - start).min(Duration::from_secs(1));
            let counts = self.open_seconds.remove(&second).unwrap_or_default();
            let mut figures = figures(&counts, length);
            let streamed =
                figures.stream.iter_mut().flat_map(|of| of.itl.iter_mut().chain([&mut of.ttft]));
            streamed.chain(&mut figures.latency).for_each(|of| of.distribution = Vec::new());
            let end = start + length - Duration::from_nanos(1);
            let (stage, users) = (self.schedule.stage_at(end) + 1, self.users_at(end));
            self.history.push(Second { second, stage, users, figures });
        }
    }

    fn users_at(&self, time: Duration) -> u32 {
        let (planned, workers) = (self.schedule.users_at(time), self.workers.len() as u32);
        let gone = self.lost.iter().filter(|lost| lost.last_report_seconds < time.as_secs_f64());
        planned - gone.map(|lost| Share { worker: lost.worker, workers }.of(planned)).sum::<u32>()
    }
}

fn figures(counts: &Counts, time: Duration) -> Figures {
    figures_with_rates_of(counts, counts, time)
}

fn figures_with_rates_of(ended: &Counts, counts: &Counts, time: Duration) -> Figures {
    let stream = counts.first_tokens.summary().map(|ttft| StreamFigures {
        tokens: counts.tokens,
        tokens_per_second: per_second(ended.tokens, time),
        ttft,
        itl: counts.token_gaps.summary(),
    });
    Figures {
        seconds: time.as_secs_f64(),
        requests: counts.requests(),
        failures: counts.failures,
        bytes: counts.bytes,
        requests_per_second: per_second(ended.requests(), time),
        bytes_per_second: per_second(ended.bytes, time),
        latency: counts.latencies.summary(),
        stream,
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{progress::Slot, schedule::tests::stage},
        *,
    };

    /// Requests as (second in which they ended, stage of their start, count, milliseconds each).
    fn progress(elapsed: f64, finished: bool, requests: &[(u64, usize, u64, u64)]) -> Progress {
        let counts = requests.iter().map(|&(second, started_in_stage, count, milliseconds)| {
            let mut counts = Counts::default();
            (0..count).for_each(|_| counts.latencies.record(Duration::from_millis(milliseconds)));
            let (ended_in_stage, operation) = (second.min(1) as usize, Operation::Http);
            (
                Slot {
                    ended_in_second: second,
                    ended_in_stage,
                    started_in_stage,
                    operation,
                    size_bytes: None,
                },
                counts,
            )
        });
        let elapsed = Duration::from_secs_f64(elapsed);
        Progress { elapsed, finished, counts: counts.collect(), ..Progress::default() }
    }

    fn ledger() -> Ledger {
        let stages = vec![stage(1.0, 2, 100.0, None), stage(2.0, 6, 100.0, None)];
        Ledger::new(stages.try_into().unwrap(), &["a", "b"], 10)
    }

    #[test]
    fn percentiles_come_from_all_requests_and_a_second_waits_for_every_worker() {
        let mut ledger = ledger();
        ledger.add(0, progress(3.0, true, &[(0, 0, 95, 1), (1, 1, 20, 7)]));
        assert!(ledger.history().is_empty());
        ledger.add(1, progress(1.5, false, &[(0, 0, 3, 500), (1, 0, 2, 900)]));
        assert_eq!(ledger.history().len(), 1);
        ledger.add(1, progress(3.5, true, &[(3, 1, 3, 7)]));
        let outcome = ledger.outcome();
        let rates = outcome.history.iter().map(|second| second.figures.requests_per_second);
        assert_eq!(rates.collect::<Vec<_>>(), [98.0, 22.0, 0.0, 6.0]);
        let [first, second] = [0, 1].map(|index| &outcome.stages[index].figures);
        assert_eq!((first.requests, first.requests_per_second), (100, 98.0));
        assert_eq!((second.requests, second.requests_per_second), (23, 10.0));
        let latency = first.latency.as_ref().unwrap();
        assert!(latency.p90_seconds < Some(0.00101) && latency.p99_seconds == Some(0.9));
        assert_eq!(outcome.total.requests, 123);
        assert_eq!(Vec::from_iter(outcome.nodes.iter().map(|of| of.figures.requests)), [115, 8]);
    }

    #[test]
    fn a_lost_worker_keeps_its_counts_and_takes_its_users_with_it() {
        let mut ledger = ledger();
        ledger.add(1, progress(1.2, false, &[(0, 0, 5, 1)]));
        ledger.lose(1, "the link broke".into());
        ledger.add(0, progress(3.0, true, &[(2, 1, 1, 1)]));
        let outcome = ledger.outcome();
        assert_eq!(
            outcome.history.iter().map(|second| second.users).collect::<Vec<_>>(),
            [2, 3, 3]
        );
        assert_eq!((outcome.total.requests, outcome.lost_workers[0].last_report_seconds), (6, 1.2));
    }
}
