//! A matrix in the shared result format.

use std::collections::BTreeMap;

use anyhow::bail;
use tensorferry_protocol::{Result, Transport, readable};
use tensorferry_workload::{
    BenchmarkResult,
    Better::Higher,
    bench::{FailedLink, MatrixLink},
    median,
};

use super::{
    messages::{PairOutcome, PlainTcp, Transfers},
    slow,
};
use crate::bench::findings::{Transports, conclude, metric_prefix};

/// How many causes of failure the problems name. `failed_links` has them all.
const NAMED_FAILURES: usize = 10;

/// What came of one sender and one receiver.
pub struct Pair {
    pub from: String,
    pub to: String,
    same_host: bool,
    tcp: Result<PlainTcp>,
    transfers: Vec<(Option<Transport>, Result<Transfers>)>,
}

impl Pair {
    pub fn new(
        from: &str,
        to: &str,
        same_host: bool,
        transports: &Transports,
        outcome: Result<PairOutcome>,
    ) -> Self {
        let PairOutcome { tcp, transfers } = outcome.unwrap_or_else(|error| PairOutcome {
            transfers: vec![Err(error.clone()); transports.len()],
            tcp: Err(error),
        });
        let transfers = transports.iter().copied().zip(transfers).collect();
        Self { from: from.into(), to: to.into(), same_host, tcp, transfers }
    }

    /// Takes each figure of a second measurement that is higher, and keeps any wrong byte of either.
    pub fn keep_better(&mut self, again: Self) {
        if let (Ok(ours), Ok(theirs)) = (&mut self.tcp, again.tcp)
            && theirs.bytes_per_second > ours.bytes_per_second
        {
            *ours = theirs;
        }
        for ((_, ours), (_, theirs)) in self.transfers.iter_mut().zip(again.transfers) {
            if let (Ok(ours), Ok(mut theirs)) = (ours, theirs) {
                if theirs.bytes_per_second > ours.bytes_per_second {
                    std::mem::swap(ours, &mut theirs);
                }
                ours.mismatch = ours.mismatch.take().or(theirs.mismatch);
            }
        }
    }
}

/// Each transfer that worked, with its pair and what was asked for.
fn worked(pairs: &[Pair]) -> impl Iterator<Item = (&Pair, Option<Transport>, &Transfers)> {
    pairs.iter().flat_map(|pair| {
        pair.transfers
            .iter()
            .filter_map(move |(asked, outcome)| Some((pair, *asked, outcome.as_ref().ok()?)))
    })
}

pub fn links(pairs: &[Pair]) -> Vec<MatrixLink> {
    let links = worked(pairs).map(|(pair, asked, transfers)| MatrixLink {
        from: pair.from.clone(),
        to: pair.to.clone(),
        transport: transfers.transport.to_string(),
        asked_transport: asked.map(|asked| asked.to_string()),
        same_host: pair.same_host,
        bytes_per_second: transfers.bytes_per_second,
        tcp_bytes_per_second: pair.tcp.as_ref().ok().map(|tcp| tcp.bytes_per_second),
        round_trip_seconds: pair.tcp.as_ref().ok().map(|tcp| tcp.round_trip.as_secs_f64()),
    });
    links.collect()
}

/// It is an error if no link could be measured.
pub fn result(
    mut result: BenchmarkResult,
    pairs: &[Pair],
    transports: &Transports,
) -> anyhow::Result<BenchmarkResult> {
    let (matrix, failed) = (links(pairs), failed_links(pairs));
    if matrix.is_empty() {
        bail!("{}", problems(&failed).join("; "));
    }
    let (slow, mut remarks) = (slow::find(&matrix), Vec::new());
    for &transport in transports {
        let mut all = Vec::from_iter(worked(pairs).filter(|&(_, asked, _)| asked == transport));
        all.sort_by(|a, b| a.2.bytes_per_second.total_cmp(&b.2.bytes_per_second));
        let Some(&(pair, _, slowest)) = all.first() else { continue };
        let (prefix, middle) = (metric_prefix(transports, transport), all[all.len() / 2].2);
        for (name, of) in [("slowest", slowest), ("median", middle)] {
            let name = format!("{prefix}{name}_link_bytes_per_second");
            result = result.metric_with_spread(name, of.bytes_per_second, Higher, of.spread);
        }
        let tcp =
            all.iter().filter_map(|(pair, ..)| Some(pair.tcp.as_ref().ok()?.bytes_per_second));
        let [middle, tcp, slowest] =
            [middle.bytes_per_second, median(tcp).unwrap_or(f64::NAN), slowest.bytes_per_second]
                .map(readable::bytes_per_second);
        let on = transport.map(|transport| format!(" on {transport}")).unwrap_or_default();
        remarks.push(format!(
            "median link{on}: {middle}, and plain TCP {tcp}; slowest: {} to {}, at {slowest}",
            pair.from, pair.to
        ));
    }
    if slow.is_empty() {
        remarks.push("no link is below half the speed of the others".into());
    }
    remarks.extend(caveats(pairs, result.config["sizes"][0].as_u64().unwrap_or(0)));
    let mismatches = worked(pairs).filter_map(|(Pair { from, to, .. }, _, transfers)| {
        Some(format!("from {from} to {to}: {}", transfers.mismatch.as_ref()?))
    });
    let result = result.member("matrix", matrix).member("slow", slow).member("remarks", remarks);
    Ok(conclude(result.member("failed_links", &failed), problems(&failed), mismatches.collect()))
}

/// What makes some figures worth less.
fn caveats(pairs: &[Pair], asked_bytes: u64) -> impl Iterator<Item = String> {
    let no_tcp = worked(pairs).find_map(|(Pair { from, to, tcp, .. }, ..)| {
        let error = tcp.as_ref().err()?;
        Some(format!("plain TCP needs a free port, which {from} could not use on {to}: {error}"))
    });
    let smallest = worked(pairs).min_by_key(|(.., transfers)| transfers.transfer_bytes);
    let cramped =
        smallest.filter(|(.., it)| it.transfer_bytes < asked_bytes).map(|(pair, _, it)| {
            let size = readable::bytes(it.transfer_bytes as f64);
            format!(
                "the unit on {} had room only for transfers of {size}, which may be slower",
                pair.to
            )
        });
    no_tcp.into_iter().chain(cramped)
}

fn failed_links(pairs: &[Pair]) -> Vec<FailedLink> {
    let failed = pairs.iter().flat_map(|Pair { from, to, transfers, .. }| {
        transfers.iter().filter_map(|(asked, outcome)| {
            Some(FailedLink {
                from: from.clone(),
                to: to.clone(),
                asked_transport: asked.map(|asked| asked.to_string()),
                error: outcome.as_ref().err()?.to_string(),
            })
        })
    });
    failed.collect()
}

/// A line for each cause, since a node that is down fails all of its links.
fn problems(failed: &[FailedLink]) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    failed.iter().for_each(|link| by_cause.entry(&link.error).or_default().push(link));
    let lines = by_cause.iter().take(NAMED_FAILURES).map(|(error, links)| {
        let FailedLink { from, to, .. } = links[0];
        let more =
            if links.len() > 1 { format!(" and {} more", links.len() - 1) } else { String::new() };
        format!("the link from {from} to {to}{more} failed: {error}")
    });
    let unnamed = by_cause.values().skip(NAMED_FAILURES).map(Vec::len).sum::<usize>();
    lines.chain((unnamed > 0).then(|| format!("{unnamed} more links failed"))).collect()
}
