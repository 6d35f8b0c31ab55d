//! Whether a load test passed, and its result.

use std::time::Duration;

use serde_json::{Value, json};
use tensorferry_deployment::parse_duration;
use tensorferry_protocol::readable;
use tensorferry_workload::{
    BenchmarkResult,
    load::{Figures, LostWorker, Outcome, StageFigures},
};

use super::metrics;
use crate::values::MISMATCH;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Limits (a breach exits 1)")]
pub struct Limits {
    /// The highest median latency that any stage may have
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_p50: Option<Duration>,
    /// The highest 90th percentile that any stage may have
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_p90: Option<Duration>,
    /// The highest 99th percentile that any stage may have, such as 250ms
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_p99: Option<Duration>,
    /// The fewest requests a second that the whole test may have
    #[arg(long, value_name = "PER_SECOND")]
    min_rate: Option<u64>,
    /// The highest 99th percentile of the time to first token that any stage may have
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "url")]
    max_ttft: Option<Duration>,
    /// The highest 99th percentile of the time between tokens that any stage may have
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "url")]
    max_itl: Option<Duration>,
    /// The fewest tokens a second that the whole test may have
    #[arg(long, value_name = "PER_SECOND", requires = "url")]
    min_token_rate: Option<u64>,
}

pub fn judge(
    outcome: Outcome,
    config: Value,
    limits: &Limits,
    interrupted: bool,
) -> BenchmarkResult {
    let mut problems = problems(&outcome, interrupted);
    problems.extend(limits.breaches(&outcome));
    let checks_payload = config["target"] == "store";
    let mut result =
        metrics::add(BenchmarkResult::new("load", config).links(outcome.links.clone()), &outcome);
    if checks_payload {
        result = result.verified(!outcome.failures_by_status.contains_key(MISMATCH));
    }
    if let Value::Object(members) = json!(outcome) {
        result.members.extend(members);
    }
    result.problems(problems, interrupted)
}

fn problems(outcome: &Outcome, interrupted: bool) -> Vec<String> {
    let Figures { requests, failures, seconds, .. } = outcome.total;
    let mut problems = Vec::new();
    if interrupted {
        let (after, abandoned) = (readable::seconds(seconds), outcome.abandoned_requests);
        problems
            .push(format!("interrupted after {after}; {abandoned} requests were left in flight"));
    }
    if failures > 0 {
        problems.push(format!("{failures} of {requests} requests failed"));
    } else if requests == 0 {
        problems.push("no request was completed".to_owned());
    }
    for LostWorker { worker, node, last_report_seconds, reason } in &outcome.lost_workers {
        let after = readable::seconds(*last_report_seconds);
        problems.push(format!("worker {worker} on {node} was lost after {after}: {reason}"));
    }
    problems
}

impl Limits {
    /// Latency is judged by stage, since a long light stage would hide a short heavy one.
    fn breaches(&self, outcome: &Outcome) -> Vec<String> {
        let mut breaches = Vec::new();
        for StageFigures { stage, figures, .. } in &outcome.stages {
            let (latency, stream) = (figures.latency.as_ref(), figures.stream.as_ref());
            let itl = stream.and_then(|of| of.itl.as_ref());
            for (flag, what, limit, found) in [
                ("p50", "p50", self.max_p50, latency.map(|of| of.p50_seconds)),
                ("p90", "p90", self.max_p90, latency.and_then(|of| of.p90_seconds)),
                ("p99", "p99", self.max_p99, latency.and_then(|of| of.p99_seconds)),
                (
                    "ttft",
                    "p99 of the time to first token",
                    self.max_ttft,
                    stream.and_then(|of| of.ttft.p99_seconds),
                ),
                (
                    "itl",
                    "p99 of the time between tokens",
                    self.max_itl,
                    itl.and_then(|of| of.p99_seconds),
                ),
            ] {
                if let (Some(limit), Some(found)) = (limit.map(|it| it.as_secs_f64()), found)
                    && found > limit
                {
                    let [found, limit] = [found, limit].map(readable::seconds);
                    breaches.push(format!(
                        "stage {stage}: {what} is {found}, above --max-{flag} {limit}"
                    ));
                }
            }
        }
        breaches.extend(self.token_breach(outcome));
        let rate = outcome.total.requests_per_second;
        if let Some(least) = self.min_rate.filter(|&least| rate < least as f64) {
            breaches.push(format!("{rate:.1} requests a second is below --min-rate {least}"));
        }
        breaches
    }

    /// A limit that found nothing to judge has not been kept.
    fn token_breach(&self, outcome: &Outcome) -> Option<String> {
        let Some(stream) = &outcome.total.stream else {
            let is_asked =
                self.max_ttft.or(self.max_itl).is_some() || self.min_token_rate.is_some();
            return is_asked.then(|| {
                "no reply streamed a token, so the limits on tokens cannot be checked; does the \
                 body have \"stream\": true?"
                    .into()
            });
        };
        if self.max_itl.is_some() && stream.itl.is_none() {
            return Some("no reply streamed two tokens, so --max-itl cannot be checked".into());
        }
        let rate = stream.tokens_per_second;
        let least = self.min_token_rate.filter(|&least| rate < least as f64)?;
        Some(format!("{rate:.1} tokens a second is below --min-token-rate {least}"))
    }
}
