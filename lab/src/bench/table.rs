//! A table of throughput and latency, by size and by the number of clients.

mod callers;
mod messages;
mod payload;
mod sizes;
mod trials;

use std::{collections::BTreeSet, fmt, time::Duration};

use serde_json::json;
use tensorferry_protocol::{Placement, Result, Transport, random_id, readable};
use tensorferry_workload::{
    BenchmarkResult,
    Better::{Higher, Lower},
    Link,
    bench::TableRow,
    progress,
};

use self::messages::{MOST_ROWS_PER_CLIENT, TableTrial, TimedCalls};
pub use self::{
    messages::{MOST_CLIENTS, TimeGets, TimePuts},
    sizes::Sizes,
    trials::TableTrials,
};
use super::{
    cluster::MemoryNeed,
    driver::{Driven, Driver, deadline},
    findings::{Findings, Transports, metric_prefix, transports_setting},
};

/// Each client has a row for each unit while all take no more than this. Beyond it they have fewer,
/// down to one for each unit between them.
const ROWS_BYTES: u64 = 256 << 20;

/// Clients that share rows still go round this many, or those with a near unit would set the rate.
const SHARED_ROWS: u32 = 4;

pub struct TablePlan {
    sizes: Sizes,
    clients: BTreeSet<u32>,
    duration: Duration,
    transports: Transports,
}

#[derive(Clone, Copy)]
struct Case {
    size_bytes: u64,
    clients: u32,
    /// How many units the writer spreads its rows over.
    units: u64,
}

struct Measured {
    case: Case,
    transport: Option<Transport>,
    /// The put's, and then the get's.
    calls: [TimedCalls; 2],
    /// The store had no room for a put from every client at once.
    was_cramped: bool,
}

impl Case {
    fn rows(self) -> u64 {
        let units = self.units.clamp(1, MOST_ROWS_PER_CLIENT.into());
        (ROWS_BYTES / self.size_bytes).clamp(units, units * u64::from(self.clients))
    }

    /// The store has the rows, and a put from each client. The writers share one source.
    fn memory_need(self) -> MemoryNeed {
        let clients = u64::from(self.clients);
        let [store_bytes, client_bytes] =
            [self.rows() + clients, 1 + clients].map(|it| it * self.size_bytes);
        MemoryNeed { store_bytes, client_bytes }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, plural) =
            (readable::bytes(self.size_bytes as f64), if self.clients == 1 { "" } else { "s" });
        write!(formatter, "{size} with {} client{plural}", self.clients)
    }
}

impl TablePlan {
    pub fn new(
        sizes: Option<Sizes>,
        clients: &[u32],
        duration: Duration,
        transports: Transports,
    ) -> Self {
        let clients = if clients.is_empty() { &[1] } else { clients }.iter().copied().collect();
        Self { sizes: sizes.unwrap_or_default(), clients, duration, transports }
    }

    pub fn memory_needs(&self, units: u64) -> Vec<MemoryNeed> {
        self.cases(units).into_iter().map(Case::memory_need).collect()
    }

    fn cases(&self, units: u64) -> Vec<Case> {
        let with = |&clients| {
            self.sizes.0.iter().map(move |&size_bytes| Case { size_bytes, clients, units })
        };
        self.clients.iter().flat_map(with).collect()
    }

    pub async fn measure(&self, driver: &Driver<'_>) -> anyhow::Result<BenchmarkResult> {
        let view = &driver.cluster.survey.members.view;
        let is_local = view.placement == Placement::Local;
        let cases = self.cases(if is_local { 1 } else { view.units.len() as u64 });
        let bar = progress::bar("bench", (cases.len() * self.transports.len()) as u64);
        let measure = async |case: Case, transport| {
            bar.set_message(case.to_string());
            let measured = self.measure_case(driver, case, transport).await;
            bar.inc(1);
            measured
        };
        let findings = Findings::gather(&self.transports, &cases, measure).await?;
        Ok(self.result(driver, &findings))
    }

    async fn measure_case(
        &self,
        driver: &Driver<'_>,
        case: Case,
        transport: Option<Transport>,
    ) -> Result<Measured> {
        let (Driver { writer, reader, .. }, Case { size_bytes, clients, .. }) = (driver, case);
        let (need, duration, seed) = (case.memory_need(), self.duration, random_id());
        driver.cluster.check_memory(need)?;
        // An overwritten row keeps its bytes until the new ones are there.
        let fitting = driver.room(2 * size_bytes, need.store_bytes).await? / size_bytes;
        let rows = case.rows().min(fitting.saturating_sub(clients.into())).max(1) as u32;
        let rows_each = rows.div_ceil(clients).max(rows.min(case.units as u32).min(SHARED_ROWS));
        let trial = |actor| {
            let assignment = driver.assign(actor, transport);
            TableTrial { assignment, size_bytes, clients, rows, rows_each, seed, duration }
        };
        let deadline = || deadline(duration, u64::from(clients * (rows_each + 2)) * size_bytes);
        let calls = async {
            let puts = writer.node.call(&TimePuts(trial(writer)), deadline()).await?;
            let gets = TimeGets { trial: trial(reader), versions: puts.versions.clone() };
            Ok([puts, reader.node.call(&gets, deadline()).await?])
        };
        let calls = driver.end(calls.await).await?;
        Ok(Measured { case, transport, calls, was_cramped: fitting <= clients.into() })
    }

    fn result(&self, driver: &Driver, findings: &Findings<Measured>) -> BenchmarkResult {
        let config = json!({
            "sizes": self.sizes.0,
            "clients": self.clients,
            "seconds": self.duration.as_secs_f64(),
            "transport": transports_setting(&self.transports),
        });
        let (mut result, mut table) = (BenchmarkResult::new("bench", config), Vec::new());
        for (index, (call, actor)) in
            [("put", &driver.writer), ("get", &driver.reader)].into_iter().enumerate()
        {
            for measured in &findings.measured {
                let (timed, Case { size_bytes, clients, .. }) =
                    (&measured.calls[index], measured.case);
                let row = row(call, actor, measured, timed);
                let prefix = metric_prefix(&self.transports, measured.transport);
                let name = format!("{prefix}{call}_{}_x{clients}", sizes::exact(size_bytes));
                // No p99: it comes and goes with the number of calls, and `history` would miss it.
                let (rate, calls) = (row.bytes_per_second, &timed.calls);
                result = result
                    .metric_with_spread(
                        format!("{name}_bytes_per_second"),
                        rate,
                        Higher,
                        calls.rate_spread(rate),
                    )
                    .metric_with_spread(
                        format!("{name}_p50_seconds"),
                        row.p50_seconds,
                        Lower,
                        calls.percentile_spread(50.0),
                    )
                    .links(actor.links(&timed.links));
                table.push(row);
            }
        }
        let cramped = findings.measured.iter().filter(|measured| measured.was_cramped);
        let remarks = BTreeSet::from_iter(cramped.map(|measured| {
            format!(
                "{}: the store was too small for all to put at once, so puts waited for room",
                measured.case
            )
        }));
        let all = findings.measured.iter().flat_map(|measured| &measured.calls);
        let mismatches = all.filter_map(|timed| timed.mismatch.clone()).collect();
        findings.conclude(result.member("table", table).member("remarks", remarks), mismatches)
    }
}

fn row(call: &str, actor: &Driven, measured: &Measured, timed: &TimedCalls) -> TableRow {
    let Case { size_bytes, clients, .. } = measured.case;
    let latency = timed.calls.whole().summary().expect("each client makes a call").supported();
    let calls_per_second = latency.count as f64 / timed.elapsed.as_secs_f64();
    TableRow {
        call: call.into(),
        transport: Link::transports(&Vec::from_iter(actor.links(&timed.links))),
        asked_transport: measured.transport.map(|transport| transport.to_string()),
        size_bytes,
        clients,
        bytes_per_second: calls_per_second * size_bytes as f64,
        calls_per_second,
        p50_seconds: latency.p50_seconds,
        p99_seconds: latency.p99_seconds,
        latency,
    }
}
