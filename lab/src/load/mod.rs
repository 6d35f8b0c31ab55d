//! `tensorferry load`: staged load on the store or an HTTP service.

mod coordinator;
mod http;
mod live;
mod messages;
mod metrics;
mod stages;
mod store;
mod target;
mod tokens;
mod verdict;
mod worker;

use std::{path::PathBuf, pin::pin, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tensorferry_actors::client::ClientOptions;
use tensorferry_command::{Context, Outcome, interruption, raise_file_limit};
use tensorferry_deployment::{Deployment, parse_duration};
use tensorferry_protocol::random_id;
use tensorferry_transport::Token;
use tensorferry_workload::{
    limits::LOAD_WORKERS,
    load::{Plan, Schedule, Stage, TargetPlan},
};
use tokio::sync::watch;

pub use self::worker::host_load_workers;
use self::{
    coordinator::{Site, Test},
    target::{HttpArguments, StoreArguments},
    worker::check_memory,
};
use crate::{
    outputs::Outputs,
    own_cluster::OwnCluster,
    setup::{self, ClusterAccess},
};

#[derive(clap::Args)]
pub struct Load {
    /// For DURATION, move towards USERS users at SPAWN_RATE a second. Repeat it for more stages
    #[arg(long, value_name = "DURATION:USERS:SPAWN_RATE", value_parser = stages::parse)]
    #[arg(required_unless_present = "scenario")]
    stage: Vec<Stage>,
    /// Read the stages from a TOML, YAML or JSON file
    #[arg(long, value_name = "FILE", conflicts_with = "stage")]
    scenario: Option<PathBuf>,
    /// Open loop: so many requests arrive a second, and latency counts from their arrival
    #[arg(long, value_name = "PER_SECOND")]
    rate: Option<f64>,
    /// How long one request may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// How many failed requests the result lists. All are counted
    #[arg(long, value_name = "N", default_value_t = 1000)]
    list_failures: usize,
    /// Print no live figures
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    workers: Workers,
    #[command(flatten)]
    store: StoreArguments,
    #[command(flatten)]
    http: HttpArguments,
    #[command(flatten)]
    limits: verdict::Limits,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Workers")]
struct Workers {
    /// How many share the users, each on a thread of its own [default: 1, or one for each node]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    workers: Option<u32>,
    /// Place the workers on this deployment's nodes, in turn. Its cluster is the store
    #[arg(long, value_name = "FILE")]
    deployment: Option<PathBuf>,
    /// Use only this node of the deployment. Repeat it for more
    #[arg(long, value_name = "NAME", requires = "deployment")]
    node: Vec<String>,
    /// How long the workers have to come
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    wait_time: Duration,
}

struct Placement {
    /// One for each worker.
    sites: Vec<Site>,
    /// The one that is under load, or whose nodes send it.
    cluster: Option<ClusterAccess>,
    own_cluster: Option<OwnCluster>,
}

impl Load {
    pub async fn run(self, context: &Context) -> Result<Outcome> {
        let (plan, mut config) = self.plan()?;
        plan.check()?;
        self.outputs.check()?;
        raise_file_limit();
        let Placement { sites, cluster, own_cluster } = self.sites(&plan, context).await?;
        config["workers"] = sites.len().into();
        config["placed"] = self.workers.deployment.is_some().into();
        let nodes: Vec<_> = sites.iter().map(|site| site.name().to_owned()).collect();

        let (interrupt, stop) = watch::channel(false);
        let on_event = live::display(plan.schedule.duration(), self.quiet);
        let mut test =
            pin!(Test { plan, sites, wait: self.workers.wait_time, stop, on_event }.run());
        let outcome = tokio::select! {
            outcome = &mut test => outcome?,
            () = interruption()? => {
                interrupt.send_replace(true);
                test.await?
            }
        };
        setup::add_to_config(&mut config, cluster.as_ref()).await;
        drop(own_cluster);
        let result = verdict::judge(outcome, config, &self.limits, *interrupt.borrow());
        self.outputs.publish(&result.member("worker_nodes", nodes), false, context)
    }

    /// The plan, and what the result's config says of it.
    fn plan(&self) -> Result<(Plan, Value)> {
        let Self { timeout, list_failures: listed_failures, .. } = *self;
        let schedule = self.schedule()?;
        ensure!(!self.workers.wait_time.is_zero(), "--wait-time must be more than 0");
        let (target, mut config) = self.http.plan()?.map_or_else(|| self.store.plan(), Ok)?;
        let stages = schedule.stages().map(|(_, Stage { duration, users, spawn_rate, rate })| {
            let seconds = duration.as_secs_f64();
            let spawn_rate = (spawn_rate < stages::AT_ONCE).then_some(spawn_rate);
            json!({"seconds": seconds, "users": users, "spawn_rate": spawn_rate, "rate": rate})
        });
        config["stages"] = stages.collect();
        Ok((Plan { run: random_id(), schedule, target, timeout, listed_failures }, config))
    }

    async fn sites(&self, plan: &Plan, context: &Context) -> Result<Placement> {
        if let Some(path) = &self.workers.deployment {
            let deployment = Deployment::load(path)?;
            let cluster = ClusterAccess::of(&deployment)?;
            let sites = self.workers.on_nodes(&deployment, &cluster.token)?;
            return Ok(Placement { sites, cluster: Some(cluster), own_cluster: None });
        }
        check_memory(plan, 1)?;
        let (cluster, own_cluster) = match (&plan.target, self.store.address()?) {
            (TargetPlan::Http(_), _) => (None, None),
            (_, Some(address)) => (Some(ClusterAccess::at(&address)?), None),
            (TargetPlan::Store(_), None) => {
                let rows = store::ROWS_PER_USER as u64 + 1;
                let bytes = plan.value_bytes(1).saturating_mul(rows);
                let own = OwnCluster::holding(context, bytes).await?;
                (Some(own.access.clone()), Some(own))
            }
        };
        let options = cluster.as_ref().map_or_else(ClientOptions::new, ClusterAccess::options);
        let sites = self.workers.over(&[Site::local(worker::workers(options, true))])?;
        Ok(Placement { sites, cluster, own_cluster })
    }

    fn schedule(&self) -> Result<Schedule> {
        let mut stages = match &self.scenario {
            Some(path) => stages::load(path)?,
            None => self.stage.clone(),
        };
        stages.iter_mut().for_each(|stage| stage.rate = stage.rate.or(self.rate));
        Ok(stages.try_into()?)
    }
}

impl Workers {
    fn on_nodes(&self, deployment: &Deployment, token: &Token) -> Result<Vec<Site>> {
        let named = self.node.iter().map(|name| deployment.node(name));
        let mut nodes = named.collect::<Result<Vec<_>, _>>()?;
        if nodes.is_empty() {
            nodes.extend(&deployment.nodes);
        }
        let sites = nodes.iter().map(|node| Site::node(&node.name, &node.address, token.clone()));
        self.over(&sites.collect::<Vec<_>>())
    }

    /// A site for each worker.
    fn over(&self, sites: &[Site]) -> Result<Vec<Site>> {
        let count = self.workers.map_or(sites.len(), |count| count as usize);
        LOAD_WORKERS.check(count)?;
        Ok(sites.iter().cycle().take(count).cloned().collect())
    }
}
