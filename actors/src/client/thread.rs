//! A writer and a reader on a runtime of their own, with one session between them.

use std::{
    mem::ManuallyDrop,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use actix::{Actor, Addr};
use tensorferry_memory::{Pool, fork::Process, machine};
use tensorferry_protocol::{ActorKind, ErrorKind, Result, Transport, random_id};
use tensorferry_transport::message::{Deadline, spawn};
use tokio::sync::{oneshot, watch};

use crate::{
    reader::Reader,
    runtime::{Attended, Metrics, Queued, SharedRuntime, busy_poll},
    session::{ClientContext, Heartbeats, Job, Operation, Role, Session, Settings, closed},
    writer::Writer,
};

/// The way to a client's thread, which ends when this is closed or dropped.
pub(crate) struct ClientThread {
    process: Process,
    /// Never touched in a forked child, where the locks inside may be held for ever.
    running: ManuallyDrop<Option<Running>>,
}

pub(crate) struct Running {
    pub(crate) writer: (Addr<Writer>, Arc<ClientContext>),
    pub(crate) reader: (Addr<Reader>, Arc<ClientContext>),
    pub(crate) settings: Settings,
    /// None in a simulation.
    runtime: Option<Arc<SharedRuntime>>,
    last_trace: AtomicU64,
    close: watch::Sender<bool>,
}

impl ClientThread {
    /// Starts the thread. Nothing is dialled before the first call.
    pub fn start(settings: Settings) -> Result<Arc<Self>> {
        let (started, start) = std::sync::mpsc::channel();
        SharedRuntime::spawn("ferry-client", move |runtime| {
            Self::serve(settings, Some(runtime), move |client| _ = started.send(client))
        })?;
        start.recv().map_err(|_| closed())
    }

    /// Starts the actors where it is polled, and ends when the client does.
    pub(crate) async fn serve(
        settings: Settings,
        runtime: Option<Arc<SharedRuntime>>,
        started: impl FnOnce(Arc<Self>),
    ) {
        let place = format!("{}:{}", machine::host_name(), std::process::id());
        let session = Session::new(&settings, format!("{} on {place}", settings.name));
        let pool = Pool::default();
        let context = |kind: ActorKind| {
            let metrics = match &settings.node {
                Some(node) => Metrics::new(&settings.name, kind, node),
                None => Metrics::new(&format!("{}/{kind}", settings.name), kind, &place),
            };
            Arc::new(ClientContext::new(kind, &settings, session.clone(), pool.clone(), metrics))
        };
        let (writer, reader) = (context(ActorKind::Writer), context(ActorKind::Reader));
        let (close, mut closing) = watch::channel(false);
        let running = Running {
            writer: (Writer(writer.clone()).start(), writer.clone()),
            reader: (Reader(reader.clone()).start(), reader.clone()),
            settings: settings.clone(),
            runtime,
            last_trace: AtomicU64::new(random_id()),
            close,
        };
        started(Arc::new(Self {
            process: Process::current(),
            running: ManuallyDrop::new(Some(running)),
        }));
        // A node's own actors are inspected where they are.
        let reported = if settings.node.is_none() { vec![writer, reader] } else { Vec::new() };
        let mut heartbeats = Heartbeats::new(reported);
        // As a task, it goes on while callers run the runtime.
        let live = spawn(async move {
            tokio::select! {
                biased;
                _ = closing.wait_for(|&close| close) => {}
                () = heartbeats.keep_alive(&session, &pool) => {}
            }
            heartbeats.close(&session).await;
        });
        let _ = live.await;
    }

    /// Runs an operation on its actor. Any executor can poll this, and dropping it cancels it.
    pub async fn run<O: Operation>(
        &self,
        operation: O,
        time: Duration,
        transport: Option<Transport>,
    ) -> Result<O::Output> {
        let running = self.running()?;
        let deadline = Deadline::traced(time, running.last_trace.fetch_add(1, Relaxed));
        if *running.close.borrow() {
            return Err(closed());
        }
        let (role, (reply, outcome)) = (operation.role(), oneshot::channel());
        let context = if role == Role::Writer { &running.writer.1 } else { &running.reader.1 };
        let queued = Queued::new(&context.metrics);
        let job = |attended| Job { operation, deadline, transport, queued, attended, reply };
        match (role, &running.runtime) {
            // The mailboxes are served by the runtime's own thread, which this caller has relieved.
            (_, Some(runtime)) if runtime.is_current() => job(None).spawn(context.clone()),
            (Role::Writer, _) => running.writer.0.do_send(job(running.attend())),
            (Role::Reader, _) => running.reader.0.do_send(job(running.attend())),
        }
        outcome.await.map_err(|_| closed())?
    }

    /// Runs the client's tasks on this thread until `call` is ready, or else until `deadline`.
    pub fn block_until<F: Future + Unpin>(
        &self,
        deadline: Option<Instant>,
        call: F,
    ) -> Option<F::Output> {
        match self.running().ok().and_then(|running| running.runtime.as_ref()) {
            Some(runtime) => runtime.block_until(deadline, call),
            None => busy_poll::block_until(deadline, call),
        }
    }

    /// Ends the session and the thread. Calls that are under way fail.
    pub async fn close(&self) {
        if let Ok(running) = self.running() {
            running.begin_closing();
            running.close.closed().await;
        }
    }

    pub(crate) fn running(&self) -> Result<&Running> {
        let running = self.running.as_ref().filter(|_| self.process.is_current());
        running.ok_or_else(|| {
            ErrorKind::Closed
                .error("this client belongs to the parent process; connect again after a fork")
        })
    }
}

impl Running {
    fn attend(&self) -> Option<Attended> {
        self.runtime.as_ref().map(SharedRuntime::attend)
    }

    fn begin_closing(&self) {
        self.runtime.iter().for_each(|runtime| runtime.recall());
        let _ = self.close.send(true);
    }
}

impl Drop for ClientThread {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.running.take().inspect(Running::begin_closing);
        }
    }
}
