//! Runs each case on each transport, and keeps what came of it.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tensorferry_command::Context;
use tensorferry_protocol::{ErrorKind, Transport, readable::printable};
use tensorferry_workload::{BenchmarkResult, bench::MeasuredCluster};

use crate::outputs::note;

/// None stands for the deployment's links.
pub type Transports = Vec<Option<Transport>>;

pub struct Findings<M> {
    pub measured: Vec<M>,
    /// The cases that did not fit in memory, and why.
    skipped: Vec<(String, String)>,
    failures: Vec<String>,
}

impl<M> Findings<M> {
    /// Goes on past a case that does not fit, and past a transport that fails. It is an error only
    /// if nothing could be measured.
    pub async fn gather<C: Copy + ToString>(
        transports: &Transports,
        cases: &[C],
        measure: impl AsyncFn(C, Option<Transport>) -> tensorferry_protocol::Result<M>,
    ) -> Result<Self> {
        let mut findings = Self { measured: Vec::new(), skipped: Vec::new(), failures: Vec::new() };
        for &transport in transports {
            let named = transport.filter(|_| transports.len() > 1);
            let on = named.map(|transport| format!(" on {transport}")).unwrap_or_default();
            for &case in cases {
                let label = case.to_string() + &on;
                match measure(case, transport).await {
                    Ok(measured) => findings.measured.push(measured),
                    Err(error) if error.kind() == ErrorKind::Full => {
                        findings.skipped.push((label, error.to_string()));
                    }
                    Err(error) => {
                        let failure = format!("{label} failed: {error}");
                        if named.is_some() {
                            note(&printable(&format!("warning: {failure}")));
                        }
                        findings.failures.push(failure);
                        break;
                    }
                }
            }
        }
        match (&findings.measured[..], &findings.failures[..], &findings.skipped[..]) {
            ([], [], [(case, reason), ..]) => bail!("{case} does not fit: {reason}"),
            ([], failures, _) => bail!("{}", failures.join("; ")),
            _ => Ok(findings),
        }
    }

    /// Adds what was skipped or went wrong.
    pub fn conclude(&self, result: BenchmarkResult, mismatches: Vec<String>) -> BenchmarkResult {
        let skipped =
            self.skipped.iter().map(|(case, reason)| json!({"case": case, "reason": reason}));
        conclude(
            result.member("skipped", Vec::from_iter(skipped)),
            self.failures.clone(),
            mismatches,
        )
    }
}

pub fn conclude(
    result: BenchmarkResult,
    mut problems: Vec<String>,
    mismatches: Vec<String>,
) -> BenchmarkResult {
    let result = result.verified(mismatches.is_empty());
    problems.extend(
        mismatches.iter().map(|it| format!("what was read differs from what was put: {it}")),
    );
    result.problems(problems, false)
}

/// Tells one transport's metrics from the others', where there are others.
pub fn metric_prefix(transports: &Transports, transport: Option<Transport>) -> String {
    let named = transport.filter(|_| transports.len() > 1);
    named.map(|transport| format!("{transport}_")).unwrap_or_default()
}

/// The transports, as a result's config has them.
pub fn transports_setting(transports: &Transports) -> Value {
    let names = Vec::from_iter(transports.iter().flatten().map(|transport| transport.name()));
    (!names.is_empty()).then(|| names.join(",")).into()
}

/// Says what is about to be measured, so that a wrong cluster need not be waited for.
pub fn announce(cluster: &MeasuredCluster, context: &Context) -> Result<()> {
    let text: String = cluster.to_string().lines().map(|line| printable(line) + "\n").collect();
    if context.json {
        note(&text);
        return Ok(());
    }
    context.print(cluster, || text)
}
