//! `bench`: how fast a cluster moves a batch, each of several sizes, or bytes between each two nodes.

mod batch;
mod cluster;
mod driver;
mod findings;
mod matrix;
mod placed;
mod service;
mod table;

use std::{path::PathBuf, pin::pin, time::Duration};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use tensorferry_command::{Context, Outcome, interruption, raise_file_limit};
use tensorferry_deployment::{Deployment, parse_address, parse_duration};
use tensorferry_protocol::Transport;
use tensorferry_workload::{BenchmarkResult, limits::LOAD_SECONDS};

pub use self::service::host_bench;
use self::{
    batch::{BatchArguments, BatchPlan},
    cluster::Cluster,
    driver::Driver,
    matrix::MatrixPlan,
    table::{Sizes, TablePlan},
};
use crate::{outputs::Outputs, setup::ClusterAccess};

const USUAL_DURATION: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Bench {
    /// The deployment file of the running cluster to measure, in place of --address
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The controller's node [default: TENSORFERRY_ADDRESS, or else a private cluster is started]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address, conflicts_with = "file")]
    address: Option<String>,
    /// auto, zmq, shm or rdma for every link, or a list to run in turn [default: the deployment's links]
    #[arg(long, value_delimiter = ',')]
    transport: Vec<Transport>,
    /// Which of the deployment's writers to drive [default: its first]
    #[arg(long, value_name = "NAME")]
    writer: Option<String>,
    /// Which of the deployment's readers to drive [default: its first]
    #[arg(long, value_name = "NAME")]
    reader: Option<String>,
    /// Storage units in the private cluster
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u64).range(1..=256))]
    units: u64,
    #[command(flatten)]
    timed: Timed,
    #[command(flatten)]
    batch: BatchArguments,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Args)]
#[command(next_help_heading = "A table by size, or a matrix by node")]
#[group(conflicts_with = "BatchArguments")]
struct Timed {
    /// The sizes of one call: a list, or a range in steps of 4 [default: 4KiB..64MiB; 8MiB for --matrix]
    #[arg(long, value_name = "SIZE,SIZE|SIZE..SIZE")]
    sizes: Option<Sizes>,
    /// How many clients call at once, or a list to run in turn [default: 1]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..=table::MOST_CLIENTS.into()))]
    clients: Vec<u32>,
    /// How long each row of the table or matrix is measured [default: 1s]
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Measure from each node to each other node that has a unit, and name the slow links
    #[arg(long, conflicts_with_all = ["clients", "writer", "reader", "units"])]
    matrix: bool,
}

enum Plan {
    Batch(BatchPlan),
    Table(TablePlan),
    Matrix(MatrixPlan),
}

impl Bench {
    pub async fn run(self, context: &Context) -> Result<Outcome> {
        self.outputs.check()?;
        raise_file_limit();
        let plan = self.plan()?;
        let mut interrupted = pin!(interruption()?);
        let cluster = tokio::select! {
            biased;
            () = &mut interrupted => return Ok(Outcome::Interrupted),
            cluster = self.cluster(&plan, context) => cluster?,
        };
        let measured = tokio::select! {
            biased;
            () = interrupted => None,
            result = self.measure(&plan, &cluster, context) => Some(result),
        };
        // The writer's node removes the rows, unless it is what has failed.
        let has_passed = matches!(&measured, Some(Ok(result)) if result.passed());
        if !has_passed && !matches!(plan, Plan::Matrix(_)) {
            tokio::select! {
                () = cluster.remove_rows() => {}
                () = interruption()? => {}
            }
        }
        drop(cluster);
        match measured {
            Some(result) => self.outputs.publish(&result?, false, context),
            None => Ok(Outcome::Interrupted),
        }
    }

    fn plan(&self) -> Result<Plan> {
        let mut transports = Vec::new();
        for &transport in &self.transport {
            ensure!(!transports.contains(&Some(transport)), "--transport names {transport} twice");
            transports.push(Some(transport));
        }
        if transports.is_empty() {
            transports.push(tensorferry_access::named_transport(None)?);
        }
        let Timed { sizes, clients, duration, matrix } = &self.timed;
        if !matrix && sizes.is_none() && clients.is_empty() && duration.is_none() {
            return Ok(Plan::Batch(self.batch.plan(transports)?));
        }
        let duration = duration.unwrap_or(USUAL_DURATION);
        ensure!(!duration.is_zero(), "--duration must be more than 0");
        LOAD_SECONDS.check(duration.as_secs() as usize)?;
        Ok(match matrix {
            true => Plan::Matrix(MatrixPlan::new(sizes.as_ref(), duration, transports)?),
            false => Plan::Table(TablePlan::new(sizes.clone(), clients, duration, transports)),
        })
    }

    async fn cluster(&self, plan: &Plan, context: &Context) -> Result<Cluster> {
        if let Some(file) = &self.file {
            let deployment = Deployment::load(file)?;
            return Cluster::running(ClusterAccess::of(&deployment)?, Some(&deployment)).await;
        }
        if let Some(address) = tensorferry_access::named_address(self.address.as_deref())? {
            return Cluster::running(ClusterAccess::at(&address)?, None).await;
        }
        let needs = match plan {
            Plan::Batch(plan) => plan.memory_needs(),
            Plan::Table(plan) => plan.memory_needs(self.units),
            Plan::Matrix(plan) => plan.memory_needs(),
        };
        Cluster::private(context, self.units, &needs).await
    }

    async fn measure(
        &self,
        plan: &Plan,
        cluster: &Cluster,
        context: &Context,
    ) -> Result<BenchmarkResult> {
        let driver = || Driver::new(cluster, self.writer.as_deref(), self.reader.as_deref());
        let driver = (!matches!(plan, Plan::Matrix(_))).then(driver).transpose()?;
        let described = cluster.describe(driver.iter().flat_map(Driver::actors));
        findings::announce(&described, context)?;
        let mut result = match (plan, &driver) {
            (Plan::Matrix(plan), _) => plan.measure(cluster).await?,
            (Plan::Batch(plan), Some(driver)) => plan.measure(driver).await?,
            (Plan::Table(plan), Some(driver)) => plan.measure(driver).await?,
            (_, None) => unreachable!("only the matrix has no driver"),
        };
        result.config["units"] = described.private.then_some(self.units).into();
        result.config["machine"] = cluster.survey.machine_kinds().into();
        result.config["cluster"] = cluster.survey.shape();
        result.config["cluster"]["units_beside"] = driver.as_ref().map(Driver::units_beside).into();
        Ok(result.member("cluster", described))
    }
}
