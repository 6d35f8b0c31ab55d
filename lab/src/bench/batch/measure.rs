//! Runs the passes of one batch.

use std::time::Duration;

use tensorferry_protocol::{Result, Transport, random_id};
use tensorferry_workload::{Link, Slices};

use super::messages::{GetTrial, PutTrial, Trial, TrialBatch, TrialOutcome};
use crate::bench::{
    cluster::MemoryNeed,
    driver::{Driven, Driver, deadline},
};

pub struct Measured {
    pub batch: TrialBatch,
    pub transport: Option<Transport>,
    pub put: Timings,
    pub get: Timings,
    pub mismatch: Option<String>,
}

#[derive(Default)]
pub struct Timings {
    pub cold: Duration,
    pub steady: Slices,
    pub links: Vec<Link>,
}

impl Timings {
    fn add(&mut self, actor: &Driven, pass: u64, outcome: &TrialOutcome) {
        match pass {
            0 => self.cold = outcome.elapsed,
            _ => self.steady.record(outcome.elapsed),
        }
        for link in actor.links(&outcome.links) {
            if !self.links.contains(&link) {
                self.links.push(link);
            }
        }
    }
}

/// The writer, the store and the reader each have the batch.
pub fn memory_need(batch: &TrialBatch) -> MemoryNeed {
    MemoryNeed { store_bytes: batch.bytes(), client_bytes: 2 * batch.bytes() }
}

/// The error is `Full` if the store, the writer or the reader lacks the memory.
pub async fn measure(
    driver: &Driver<'_>,
    batch: TrialBatch,
    transport: Option<Transport>,
    repeats: u64,
    passed: impl Fn(),
) -> Result<Measured> {
    let (Driver { writer, reader, .. }, bytes) = (driver, batch.bytes());
    driver.cluster.check_memory(memory_need(&batch))?;
    driver.room(bytes, bytes).await?;
    let (put, get) = Default::default();
    let mut measured = Measured { batch, transport, put, get, mismatch: None };
    let passes = async {
        for pass in 0..=repeats {
            // New bytes in every pass, so that what an earlier one left in a buffer cannot pass.
            let (seed, first) = (random_id(), pass == 0);
            let trial =
                |actor| Trial { assignment: driver.assign(actor, transport), batch, seed, first };
            let deadline = || deadline(Duration::ZERO, bytes);
            let put = writer.node.call(&PutTrial(trial(writer)), deadline()).await?;
            let get = reader.node.call(&GetTrial(trial(reader)), deadline()).await?;
            measured.put.add(writer, pass, &put);
            measured.get.add(reader, pass, &get);
            measured.mismatch = measured.mismatch.or(get.mismatch);
            passed();
        }
        Ok(measured)
    };
    driver.end(passes.await).await
}
