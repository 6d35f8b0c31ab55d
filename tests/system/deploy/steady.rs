//! A load that checks every byte, and in which no call may fail.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use tensorferry::{Query, Take, blocking::Client};

use crate::harness::{batch, eventually, sample};

/// Rows that are written once at the start, and so must be moved.
const OLD_ROWS: u64 = 16;
/// The latest that are kept of those that follow.
const NEW_ROWS: u64 = 16;

pub(super) struct SteadyLoad {
    stop: Arc<AtomicBool>,
    rounds: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

/// Some ride in their messages, and some do not.
fn bytes_of(row: u64) -> usize {
    if row.is_multiple_of(2) { 100_000 } else { 1000 }
}

fn put(client: &Client, partition: &str, row: u64) {
    client.put(partition, batch(&[row], sample(bytes_of(row), row))).unwrap();
}

fn check(client: &Client, partition: &str, row: u64) {
    let rows = client.get(partition, Query::keys([row.to_string()])).unwrap();
    assert!(rows.field("x").unwrap().contiguous().unwrap() == sample(bytes_of(row), row));
}

impl SteadyLoad {
    pub(super) fn start(client: Client) -> Self {
        (0..OLD_ROWS).for_each(|row| put(&client, "old", row));
        let (stop, rounds) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let (stopped, done) = (stop.clone(), rounds.clone());
        let thread = thread::spawn(move || {
            let mut row = 0;
            while !stopped.load(Relaxed) {
                put(&client, "new", row);
                let taken = client.take("new", Take::new("train", ["x"], 1)).unwrap().unwrap();
                assert!(
                    taken.rows.field("x").unwrap().contiguous().unwrap()
                        == sample(bytes_of(row), row)
                );
                check(&client, "old", row % OLD_ROWS);
                if let Some(oldest) = row.checked_sub(NEW_ROWS) {
                    check(&client, "new", oldest);
                    client.clear("new", Query::keys([oldest.to_string()])).unwrap();
                }
                row += 1;
                done.store(row, Relaxed);
                thread::sleep(Duration::from_millis(10));
            }
            (0..OLD_ROWS).for_each(|row| check(&client, "old", row));
            (row.saturating_sub(NEW_ROWS)..row).for_each(|row| check(&client, "new", row));
            assert_eq!(client.redundancy().unwrap().lost_bytes, 0);
        });
        Self { stop, rounds, thread }
    }

    /// Lets it go on for a little, and then checks every row.
    pub(super) fn finish(self) {
        let before = self.rounds.load(Relaxed);
        eventually("the load goes on", || {
            (self.rounds.load(Relaxed) > before + 5 || self.thread.is_finished()).then_some(())
        });
        self.stop.store(true, Relaxed);
        self.thread.join().unwrap();
    }
}
