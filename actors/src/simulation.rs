//! The real clients, units and controller, on a simulated clock, network and disks.
//!
//! A seed decides every delay, loss and fault. `SIMULATION_SEEDS=N` runs that one seed, and
//! `SIMULATION_SEEDS=A..B` those from A up to B.

mod cluster;
pub(crate) mod disk;
mod faults;
mod ledger;
mod scenes;
mod story;
pub(crate) mod unit_disk;
mod workload;

use std::{
    cell::RefCell,
    env,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    panic,
    sync::{Once, mpsc},
    thread,
    time::Duration,
};

use fastrand::Rng;
use tensorferry_protocol::{HostId, SEEDED_IDS};
use tensorferry_transport::message::simulated::Process;
use tokio::{runtime::Builder, task::LocalSet, time::sleep};

const SEEDS: Range<u64> = 0..32;
/// Of the simulated clock, and of the real one.
const STORY_TIME: Duration = Duration::from_secs(1800);
const REAL_TIME: Duration = Duration::from_secs(300);

thread_local! {
    static RANDOM: RefCell<Option<Rng>> = const { RefCell::new(None) };
    /// A task that panics ends only itself, so the first panic is kept for the story to see.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub(crate) fn is_running() -> bool {
    RANDOM.with_borrow(Option::is_some)
}

/// Processes are on one host if their names agree up to a dot.
pub(crate) fn host_id() -> Option<HostId> {
    let mut hasher = DefaultHasher::new();
    Process::current()?.name().split('.').next().hash(&mut hasher);
    Some(HostId(hasher.finish()))
}

fn pick(range: Range<usize>) -> usize {
    RANDOM.with_borrow_mut(|random| random.as_mut().expect("a story is under way").usize(range))
}

fn one_in(count: usize) -> bool {
    pick(0..count) == 0
}

fn millis(range: Range<usize>) -> Duration {
    Duration::from_millis(pick(range) as u64)
}

/// Returns what the story does, or what went wrong.
fn run<T: Send + 'static>(
    seed: u64,
    story: impl AsyncFnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let _ = PANIC.try_with(|first| _ = first.borrow_mut().get_or_insert(info.to_string()));
            print(info);
        }));
    });
    let (ended, end) = mpsc::channel();
    thread::spawn(move || {
        let mut random = Rng::with_seed(seed);
        SEEDED_IDS.set(Some(random.fork()));
        RANDOM.set(Some(random));
        let runtime =
            Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let tasks = LocalSet::new();
        let story = tasks.spawn_local(async move { story().await });
        let _ = ended.send(tasks.block_on(&runtime, async {
            for _ in 0..STORY_TIME.as_secs() {
                sleep(Duration::from_secs(1)).await;
                if let Some(panic) = PANIC.take() {
                    return Err(panic);
                } else if story.is_finished() {
                    return Ok(story.await.unwrap());
                }
            }
            Err("the cluster does not recover".into())
        }));
    });
    end.recv_timeout(REAL_TIME).unwrap_or_else(|_| Err("the clock has stopped".into()))
}

#[test]
fn nothing_is_lost_garbled_doubled_or_leaked_for_any_seed() {
    let number = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is N or A..B");
    let chosen = env::var("SIMULATION_SEEDS").ok().map(|text| match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    });
    for seed in chosen.unwrap_or(SEEDS) {
        if let Err(fault) = run(seed, story::tell) {
            panic!("SIMULATION_SEEDS={seed} fails: {fault}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [7, 7, 8].map(|seed| run(seed, story::tell).unwrap());
    assert!(first == again && first != other);
}
