//! Faults an arena in, in the background and a little ahead of use.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, Sender, TryRecvError},
    },
    thread,
};

use tensorferry_memory::Arena;

const AHEAD_BYTES: u64 = 64 << 20;
const STEP_BYTES: u64 = 8 << 20;

pub(super) struct Warmer {
    high_waters: Sender<u64>,
    last_sent: u64,
}

impl Warmer {
    /// With `all`, it goes on to the arena's end.
    pub(super) fn start(arena: Arc<Arena>, all: bool) -> io::Result<Self> {
        let (high_waters, updates) = mpsc::channel::<u64>();
        let ahead = if all { arena.bytes() } else { AHEAD_BYTES };
        thread::Builder::new().name("ferry-warmer".into()).spawn(move || {
            // On Linux this affects one thread. It must not take time from the transfers it serves.
            let _ = rustix::process::nice(19);
            let (mut next, mut high_water) = (0, 0);
            loop {
                let end = arena.bytes().min(high_water + ahead);
                let update = if next < end {
                    updates.try_recv()
                } else {
                    updates.recv().map_err(Into::into)
                };
                match update {
                    // Writers fault in what they have been given.
                    Ok(level) => (next, high_water) = (next.max(level), level),
                    Err(TryRecvError::Empty) => {
                        arena.warm(&(next..end.min(next + STEP_BYTES)));
                        next = end.min(next + STEP_BYTES);
                    }
                    Err(TryRecvError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self { high_waters, last_sent: 0 })
    }

    pub(super) fn stay_ahead_of(&mut self, high_water: u64) {
        if high_water >= self.last_sent + STEP_BYTES {
            self.last_sent = high_water;
            let _ = self.high_waters.send(high_water);
        }
    }
}
