//! Load tests: a coordinator in the command's process, and workers there or on nodes.
//!
//! A worker belongs to the connection that hired it, so no load outlives its coordinator.

mod agency;
mod coordinator;
mod links;
mod worker;

use std::{sync::Arc, time::Duration};

pub(crate) use agency::Agency;
pub use coordinator::{Event, Site, Test};
use futures::future::LocalBoxFuture;
pub use links::OpenLinksOf;
use serde::{Deserialize, Serialize};
use tensorferry_deployment::format_size;
use tensorferry_protocol::{ErrorKind, Result, request};
use tensorferry_workload::load::{Plan, Progress, Share, Target};

use crate::machine;

/// The name under which a node's workers are addressed.
const WORKER: &str = "@load-worker";
/// After this long without a word, a coordinator gives a worker up, and a worker stops.
const SILENCE: Duration = tensorferry_protocol::limits::LINK_SILENCE;

/// Makes a plan's target, on the worker's thread and within the time given. The command supplies
/// it, which keeps HTTP and TLS out of this crate.
pub type Targets =
    Arc<dyn Fn(Plan, Duration) -> LocalBoxFuture<'static, Result<Box<dyn Target>>> + Send + Sync>;

/// Refuses a plan whose values, shared among `workers` hosts, would not fit on this one.
pub fn check_memory(plan: &Plan, workers: u32) -> Result<()> {
    let (needed, there) = (plan.value_bytes(workers), machine::total_memory_bytes());
    if needed <= there {
        return Ok(());
    }
    let (needed, there) = (format_size(needed), format_size(there));
    Err(ErrorKind::InvalidInput.error(format!("the users' values need {needed}, of {there} here")))
}

/// Starts a worker. The reply comes once it is ready to begin.
#[derive(Serialize, Deserialize)]
struct Hire {
    plan: Plan,
    share: Share,
}
request!(Hire, "hire" => ());

/// Starts the schedule.
#[derive(Serialize, Deserialize)]
struct Begin;
request!(Begin, "begin" => ());

/// Takes what the worker has counted, and tells it whether to end early.
#[derive(Serialize, Deserialize)]
struct Collect {
    stop: bool,
}
request!(Collect, "collect" => Progress);
