//! A table row's calls, on the nodes of the writer and the reader. Each client has a thread.

use std::{
    sync::{
        Arc, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use tensorferry_actors::client::{Role, blocking::Client};
use tensorferry_protocol::{ErrorKind, Result, Transport, limits::INLINE_BYTES};
use tensorferry_transport::{message::Deadline, resources};
use tensorferry_workload::Slices;
use tokio::task::JoinHandle;

use super::{
    callers::{self, Caller, Getter, Putter},
    messages::{TableTrial, TimeGets, TimedCalls},
    payload::Source,
};
use crate::bench::placed::{PlacedClients, check_memory, used_links};

#[derive(Default)]
pub struct TableTrials {
    /// A trial whose request was given up is still here, with the flag that stops it.
    running: Option<(Arc<AtomicBool>, JoinHandle<Result<TimedCalls>>)>,
}

/// One trial under way.
struct Run {
    trial: TableTrial,
    clients: Vec<Client>,
    stop: Arc<AtomicBool>,
}

impl TableTrials {
    pub async fn puts(
        &mut self,
        clients: &mut PlacedClients,
        trial: TableTrial,
        deadline: Deadline,
    ) -> Result<TimedCalls> {
        self.run(clients, trial, deadline, |run| {
            let TableTrial { assignment, size_bytes, seed, .. } = &run.trial;
            check_memory(&assignment.actor, *size_bytes)?;
            let source = &Source::new(*size_bytes, *seed)?;
            let putter = |(number, client)| Putter::new(&run.trial, number, client, source);
            let mut putters = Vec::from_iter((0..).zip(&run.clients).map(putter));
            let timed = run.time(Role::Writer, &mut putters)?;
            Ok(TimedCalls { versions: callers::last_versions(&run.trial, &putters), ..timed })
        })
        .await
    }

    pub async fn gets(
        &mut self,
        clients: &mut PlacedClients,
        gets: TimeGets,
        deadline: Deadline,
    ) -> Result<TimedCalls> {
        let TimeGets { trial, versions } = gets;
        self.run(clients, trial, deadline, move |run| {
            let TableTrial { assignment, size_bytes, clients, .. } = &run.trial;
            check_memory(&assignment.actor, size_bytes * u64::from(*clients))?;
            let getter = |(number, client)| Getter::new(&run.trial, number, client, &versions);
            let mut getters = (0..).zip(&run.clients).map(getter).collect::<Result<Vec<_>>>()?;
            let timed = run.time(Role::Reader, &mut getters)?;
            Ok(TimedCalls { mismatch: getters.into_iter().find_map(Getter::finish), ..timed })
        })
        .await
    }

    /// Returns once no call is under way.
    pub async fn stop(&mut self) {
        if let Some((stop, thread)) = &mut self.running {
            stop.store(true, Relaxed);
            let _ = thread.await;
        }
        self.running = None;
    }

    async fn run(
        &mut self,
        clients: &mut PlacedClients,
        trial: TableTrial,
        deadline: Deadline,
        work: impl FnOnce(&Run) -> Result<TimedCalls> + Send + 'static,
    ) -> Result<TimedCalls> {
        self.stop().await;
        trial.check()?;
        let clients = clients.take(&trial.assignment, trial.clients as usize, deadline)?;
        let (clients, stop) = (clients.into_iter().map(Client::from).collect(), Arc::default());
        let run = Run { trial, clients, stop: Arc::clone(&stop) };
        let thread = resources::spawn_blocking(move || work(&run))?;
        let outcome = (&mut self.running.insert((stop, thread)).1).await;
        self.running = None;
        outcome.map_err(|error| ErrorKind::Io.error(format!("the trial crashed: {error}")))?
    }
}

impl Run {
    fn time(&self, role: Role, callers: &mut [impl Caller]) -> Result<TimedCalls> {
        let links =
            || self.clients.iter().map(|client| client.links(role)).collect::<Result<Vec<_>>>();
        let (before, duration) = (links()?, self.trial.duration);
        // Opens the links and touches the memory, of which an overwrite takes some more.
        self.together(callers, |caller, start| {
            for _ in (0..caller.rows()).take_while(|_| !self.stop.load(Relaxed)) {
                caller.call()?;
            }
            if start.elapsed() < duration { caller.call().map(drop) } else { Ok(()) }
        })?;
        let each = self.together(callers, |caller, start| {
            let mut calls = Slices::default();
            loop {
                calls.record(caller.call()?);
                if start.elapsed() >= duration || self.stop.load(Relaxed) {
                    return Ok((calls, start.elapsed()));
                }
            }
        })?;
        let mut timed = TimedCalls::default();
        for (calls, elapsed) in each {
            timed.calls.merge(&calls);
            timed.elapsed = timed.elapsed.max(elapsed);
        }
        let used = before.iter().zip(links()?).flat_map(|(before, now)| used_links(before, now));
        for mut link in used {
            // A link goes on naming its channel while small calls ride in their messages.
            if link.asked == Transport::Auto && self.trial.size_bytes <= INLINE_BYTES as u64 {
                link.transport = Some(Transport::Zmq);
            }
            if !timed.links.iter().any(|it| (&it.to, it.transport) == (&link.to, link.transport)) {
                timed.links.push(link);
            }
        }
        Ok(timed)
    }

    /// Runs `work` for all callers from one moment on. The first to fail stops the others.
    fn together<C: Caller, T: Send>(
        &self,
        callers: &mut [C],
        work: impl Fn(&mut C, Instant) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let gate = RwLock::new(Instant::now());
        let run = |caller| {
            let start = *gate.read().expect("its writer does not panic");
            work(caller, start).inspect_err(|_| self.stop.store(true, Relaxed))
        };
        thread::scope(|scope| {
            let mut start = gate.write().expect("nobody else has it yet");
            let spawn = |caller| thread::Builder::new().spawn_scoped(scope, || run(caller));
            let threads: Result<Vec<_>, _> = callers.iter_mut().map(spawn).collect();
            let threads = threads.map_err(|error| {
                self.stop.store(true, Relaxed);
                ErrorKind::Io.error(format!("cannot start a client's thread: {error}"))
            })?;
            *start = Instant::now();
            drop(start);
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a caller does not panic"))
                .collect()
        })
    }
}
