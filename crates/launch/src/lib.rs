//! Running a deployment file: over ssh, or through systemd or Kubernetes.

mod difference;
mod disks;
mod down;
mod host;
mod judge;
mod names;
mod plan;
mod program;
pub mod question;
mod ready;
pub mod render;
mod room;
mod roster;
mod schedule;
mod strangers;
pub mod token;
mod up;

use anyhow::{Result, anyhow};
pub use down::Shutdown;
use futures::{StreamExt, stream};
pub use host::{Ending, Host};
pub use names::shell_word;
pub use plan::{Action, Change, Plan};
pub use program::{Program, own_build};
pub use ready::{PlacedLink, probe};
pub use up::{Failure, Launch};

/// Below the ten unauthenticated connections at which an sshd, such as a jump host's, drops some.
const HOSTS_AT_ONCE: usize = 8;

/// Runs a job for each host to its end, several at once, and keeps their order.
pub async fn side_by_side<T>(jobs: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    stream::iter(jobs).buffered(HOSTS_AT_ONCE).collect().await
}

/// All the values, or one error that has every message.
fn every<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut errors = Vec::new();
    let note = |result: Result<T>| result.map_err(|error| errors.push(format!("{error:#}"))).ok();
    let values = results.into_iter().filter_map(note).collect();
    if errors.is_empty() { Ok(values) } else { Err(anyhow!(errors.join("\n"))) }
}

fn size(bytes: u64) -> String {
    tensorferry_protocol::readable::bytes(bytes as f64)
}
