//! `tensorferry stress`: a producer and a consumer of fixed-size values, as in KV-cache hand-over.

mod worker;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use clap::value_parser;
use serde_json::json;
use tensorferry_actors::client::ClientOptions;
use tensorferry_command::{Context, Outcome, interruption};
use tensorferry_deployment::{parse_address, parse_duration, parse_size};
use tensorferry_memory::machine;
use tensorferry_protocol::{Transport, limits, random_id, readable};
use tensorferry_workload::{
    BenchmarkResult,
    Better::{Higher, Lower},
    Slices,
    limits::LOAD_WORKERS,
    progress,
    stress::{RoleFigures, Tally},
};

use self::worker::{Job, LEAD_BATCHES, Side, Worked};
use crate::{
    outputs::Outputs,
    own_cluster::OwnCluster,
    setup::{self, ClusterAccess},
    values::parse_transport,
};

#[derive(clap::Args)]
pub struct Stress {
    /// prefill puts the values; decode gets, checks and frees them; both runs the two side by side
    #[arg(long, value_enum, ignore_case = true, default_value = "both")]
    role: Role,
    /// How many keys, over all workers
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    max_requests: u64,
    /// The size of each value
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = parse_size)]
    value_length: u64,
    /// Keys in each call
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    batch_size: u64,
    /// Workers for each role, each with its own keys, buffers and connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    num_workers: u64,
    /// auto, zmq (or tcp), shm or rdma [default: the deployment's links]
    #[arg(long, visible_alias = "transport", value_parser = parse_transport)]
    protocol: Option<Transport>,
    /// The RDMA device, or a list that the workers take in turn
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    device_name: Vec<String>,
    /// How long a worker waits for the store to come up, and decode for the next value
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    wait_time: Duration,
    /// How long a call may take. A worker whose calls fail for this long gives up
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Print each worker's figures too. The result and the files always have them
    #[arg(long)]
    detailed_stats: bool,
    /// The controller's node. Without it, --role both starts a cluster of its own
    #[arg(long, env = "TENSORFERRY_ADDRESS", value_name = "HOST:PORT", value_parser = parse_address)]
    address: Option<String>,
    /// Where the two roles meet [default: stress, or a new one for --role both]
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// Leave the values in the store after decoding them
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Prefill,
    Decode,
    Both,
}

impl Stress {
    pub async fn run(mut self, context: &Context) -> Result<Outcome> {
        self.protocol = tensorferry_access::named_transport(self.protocol)?;
        self.check()?;
        let (cluster, _own) = self.cluster(context).await?;
        let job = Arc::new(self.job(cluster.options()));
        let interrupted = interruption()?;
        let mut running = tokio::task::spawn_blocking({
            let (job, sides) = (job.clone(), self.sides());
            move || job.run(sides)
        });
        let worked = tokio::select! {
            worked = &mut running => worked?,
            () = interrupted => {
                job.stop.store(true, Relaxed);
                tokio::select! {
                    worked = running => worked?,
                    () = interruption()? => return Ok(Outcome::Interrupted),
                }
            }
        };
        job.bar.finish_and_clear();
        let not_started = worked.iter().filter_map(|worked| worked.links.as_ref().err());
        if let Some(error) =
            not_started.clone().next().filter(|_| not_started.count() == worked.len())
        {
            bail!("no worker started: {error}");
        }
        let mut result = self.result(&worked, job.stop.load(Relaxed));
        setup::add_to_config(&mut result.config, Some(&cluster)).await;
        self.outputs.publish(&result, self.detailed_stats, context)
    }

    fn sides(&self) -> &'static [Side] {
        match self.role {
            Role::Prefill => &[Side::Prefill],
            Role::Decode => &[Side::Decode],
            Role::Both => &[Side::Prefill, Side::Decode],
        }
    }

    /// The buffers of one role's workers.
    fn buffer_bytes(&self) -> u64 {
        let keys = self.batch_size.saturating_mul(self.num_workers).min(self.max_requests);
        keys.saturating_mul(self.value_length)
    }

    fn check(&self) -> Result<()> {
        ensure!(self.value_length > 0, "--value-length must be more than 0");
        ensure!(!self.timeout.is_zero(), "--timeout must be more than 0");
        LOAD_WORKERS.check(self.num_workers as usize)?;
        limits::ROWS_PER_CALL.check(self.batch_size as usize)?;
        self.partition.iter().try_for_each(|name| limits::check_name("--partition", name))?;
        let needed = self.buffer_bytes().saturating_mul(self.sides().len() as u64);
        let there = machine::available_memory_bytes();
        ensure!(
            needed <= there,
            "the workers' buffers need {} and {} is available; lower --batch-size, --num-workers \
             or --value-length",
            readable::bytes(needed as f64),
            readable::bytes(there as f64)
        );
        self.outputs.check()
    }

    async fn cluster(&self, context: &Context) -> Result<(ClusterAccess, Option<OwnCluster>)> {
        if let Some(address) = &self.address {
            return Ok((ClusterAccess::at(address)?, None));
        }
        ensure!(self.role == Role::Both, "the two roles meet in a running store: pass --address");
        ensure!(!self.keep, "--keep needs a store that outlives the test: pass --address");
        // One batch more is being put, and one more being read.
        let own =
            OwnCluster::holding(context, self.buffer_bytes() * (LEAD_BATCHES as u64 + 2)).await?;
        Ok((own.access.clone(), Some(own)))
    }

    fn job(&self, mut options: ClientOptions) -> Job {
        if let Some(transport) = self.protocol {
            options = options.transport(transport);
        }
        let scratch = self.role == Role::Both && self.partition.is_none() && !self.keep;
        let usual = if scratch { format!("stress-{:016x}", random_id()) } else { "stress".into() };
        Job {
            options: options.timeout(self.timeout),
            devices: self.device_name.iter().filter(|name| !name.is_empty()).cloned().collect(),
            partition: self.partition.clone().unwrap_or(usual),
            scratch,
            keep: self.keep,
            keys: self.max_requests,
            value_bytes: self.value_length,
            batch_keys: self.batch_size,
            workers: self.num_workers,
            wait: self.wait_time,
            timeout: self.timeout,
            stop: false.into(),
            bar: progress::bar("keys", self.max_requests.saturating_mul(self.sides().len() as u64)),
        }
    }

    fn result(&self, worked: &[Worked], interrupted: bool) -> BenchmarkResult {
        let config = json!({
            "role": self.role,
            "max_requests": self.max_requests,
            "value_length": self.value_length,
            "batch_size": self.batch_size,
            "num_workers": self.num_workers,
            "protocol": self.protocol,
            "device_name": self.device_name,
        });
        let links = worked.iter().flat_map(|worked| worked.links.iter().flatten().cloned());
        let mut result = BenchmarkResult::new("stress", config).links(links);
        let mut problems = Vec::from_iter(interrupted.then(|| "interrupted".to_owned()));
        let mut roles = Vec::new();
        for &side in self.sides() {
            let of_side = worked.iter().filter(|worked| worked.side == side);
            let tallies: Vec<_> = of_side.map(|worked| worked.tally.clone()).collect();
            let role = RoleFigures::new(side.name(), &tallies);
            let (all, call) = (&role.combined, side.call());
            let latency = all.latency.as_ref();
            let Tally { latencies, intervals, .. } = Tally::sum(&tallies);
            let rate = |value, of: &Slices| (value, Higher, of.rate_spread(value));
            let time = |value: Option<f64>, percentile| {
                (value.unwrap_or(f64::NAN), Lower, latencies.percentile_spread(percentile))
            };
            for (name, (value, better, spread)) in [
                ("keys", (all.keys.succeeded as f64, Higher, Some(0.0))),
                ("failed_keys", (all.keys.failed as f64, Lower, Some(0.0))),
                ("keys_per_second", rate(all.by_wall_time.keys_per_second, &intervals)),
                ("bytes_per_second", rate(all.by_wall_time.bytes_per_second, &intervals)),
                (
                    "operation_bytes_per_second",
                    rate(all.by_operation_time.bytes_per_second, &latencies),
                ),
                ("p50_seconds", time(latency.map(|of| of.p50_seconds), 50.0)),
                ("p99_seconds", time(latency.and_then(|of| of.p99_seconds), 99.0)),
            ] {
                result = result.metric_with_spread(format!("{call}_{name}"), value, better, spread);
            }
            if all.keys.failed > 0 {
                let (name, failed, keys) = (side.name(), all.keys.failed, self.max_requests);
                problems.push(format!("{name}: {failed} of {keys} keys failed"));
            }
            if side == Side::Decode {
                result = result.verified(all.keys.failed == 0 && all.keys.succeeded > 0);
            }
            roles.push(role);
        }
        result.member("roles", roles).problems(problems, interrupted)
    }
}
