//! Threads that move payload, so that no actor waits behind a copy.

use std::{
    num::NonZero,
    sync::{Arc, OnceLock},
};

use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinHandle,
};

/// More threads than this add little, since memory bandwidth runs out first.
const MOST_THREADS: usize = 8;

/// Started on first use, so a client of small calls has none.
#[derive(Clone, Default)]
pub struct Workers(Arc<Threads>);

#[derive(Default)]
struct Threads(OnceLock<(Runtime, usize)>);

impl Workers {
    pub fn handle(&self) -> &Handle {
        self.started().0.handle()
    }

    pub fn threads(&self) -> usize {
        self.started().1
    }

    /// Runs `work` on these threads. Dropping the result stops it at its next await.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let mut task = Aborting(self.handle().spawn(work), self.clone());
        async move {
            let task = &mut task;
            (&mut task.0)
                .await
                .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
        }
    }

    fn started(&self) -> &(Runtime, usize) {
        self.0.0.get_or_init(|| {
            let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            let threads = cores.min(MOST_THREADS);
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(threads).thread_name("ferry-payload").enable_all();
            (builder.build().expect("the payload threads could not start"), threads)
        })
    }
}

/// Keeps the threads alive too, so that a task is cancelled by nothing else.
struct Aborting<T>(JoinHandle<T>, #[expect(dead_code, reason = "held to be dropped")] Workers);

impl<T> Drop for Aborting<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some((runtime, _)) = self.0.take() {
            // A plain drop blocks, which tokio forbids on the async thread that this may be.
            runtime.shutdown_background();
        }
    }
}
