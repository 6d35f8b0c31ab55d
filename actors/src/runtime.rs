//! What every actor stands on: a thread, a mailbox for typed requests, and metrics.

pub(crate) mod busy_poll;
mod directory;
mod host;
mod link_meter;
mod mailbox;
mod metrics;
pub(crate) mod row_ids;
mod shared;

use std::thread::JoinHandle;

pub(crate) use directory::Directory;
pub use directory::Service;
pub(crate) use host::host_id;
pub(crate) use link_meter::LinkMeter;
pub(crate) use mailbox::{Call, Disconnected, Mailbox, Responder, Sender, turn_away};
pub(crate) use metrics::{Metrics, Queued, VERSION};
pub(crate) use shared::{Attended, SharedRuntime};
use tensorferry_protocol::{Error, ErrorKind, Result};
use tensorferry_transport::resources;

/// Starts a thread with an actor system of its own, which ends when `main` does.
pub(crate) fn spawn_system<F: Future<Output = ()>>(
    name: &str,
    main: impl FnOnce() -> F + Send + 'static,
) -> Result<JoinHandle<()>> {
    resources::spawn_runtime(name, busy_poll::runtime, move |runtime| {
        let runtime = std::cell::Cell::new(Some(runtime));
        let system = actix::System::with_tokio_rt(|| runtime.take().expect("asked for once"));
        system.block_on(async { main().await });
    })
}

/// Runs work that would otherwise hold up this thread's heartbeats.
pub(crate) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    #[cfg(test)]
    if crate::simulation::is_running() {
        crate::simulation::disk::wait_for_files().await;
        return work();
    }
    match resources::spawn_blocking(work)?.await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this future.
        Err(_) => std::future::pending().await,
    }
}

pub(crate) fn io_error(context: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Error {
    move |error| ErrorKind::Io.error(format!("{context}: {}", resources::explain(&error)))
}
