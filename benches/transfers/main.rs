//! Measures transfers against what this machine can do at all. Run it with `make bench`.
//!
//! This process is the client, and `tensorferry serve` is another. Each figure is a median, and its
//! baseline is measured in turn with it, so that both see the same machine.

mod baselines;
mod clients;
mod copy;
mod copy_loops;
mod disk;
mod figures;
mod footprint;
mod node;
mod python;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tensorferry::{Batch, Column, DType, Query, Transport, blocking::Client};
use tensorferry_memory::Pool;
use tensorferry_protocol::readable;
use tensorferry_workload::pattern;

use self::{
    baselines::Peer,
    figures::{medians, report, timed},
    node::Node,
};

const ROUNDS: usize = 9;
const SMALL_CALLS: usize = 1000;

/// Fields, rows and columns of f32.
#[derive(Clone, Copy)]
struct Shape(usize, usize, usize);

const SHAPES: [Shape; 2] = [Shape(9, 1024, 8192), Shape(1, 4000, 4000)];

impl Shape {
    fn bytes(self) -> usize {
        self.0 * self.1 * self.2 * 4
    }

    fn label(self) -> String {
        format!("{} x {} x {} f32", self.0, self.1, self.2)
    }

    fn keys(self) -> impl Iterator<Item = String> {
        (0..self.1).map(|row| format!("row-{row}"))
    }

    /// Times a put of `data` into an empty partition and a get of it, and checks every byte.
    fn round_trip(self, client: &Client, data: &mut [u8], seed: u64) -> Result<[Duration; 2]> {
        self.round_trip_in("large", client, data, seed)
    }

    fn round_trip_in(
        self,
        partition: &str,
        client: &Client,
        data: &mut [u8],
        seed: u64,
    ) -> Result<[Duration; 2]> {
        client.clear_partition(partition)?;
        pattern::fill(data, seed);
        let fields = || {
            data.chunks(data.len() / self.0).enumerate().map(|(at, data)| (format!("f{at}"), data))
        };
        let mut batch = Batch::with_keys(self.keys());
        for (name, data) in fields() {
            batch = batch
                .field(name, Column::dense(DType::F32, &[self.1 as u64, self.2 as u64], data)?);
        }
        let query = Query::keys(self.keys());
        let (put, _) = timed(|| client.put_from(partition, &batch))?;
        let (get, rows) = timed(|| client.get(partition, query))?;
        for (name, data) in fields() {
            ensure!(rows.field(&name).and_then(Column::contiguous) == Some(data), "{name} differs");
        }
        Ok([put, get])
    }
}

fn main() -> Result<()> {
    if baselines::serve_if_asked()? {
        return Ok(());
    }
    figures::run(&[
        ("memory", footprint::memory),
        ("copy", copy::against_the_best_loop),
        ("large", large),
        ("small", small),
        ("clients", clients::many_against_two),
        ("cold", cold),
        ("disk-fits", disk::in_memory),
        ("disk-beyond", disk::beyond_memory),
        ("disk-restart", disk::restart),
        ("disk-busy", disk::small_get_under_load),
        ("idle", footprint::start_and_idle),
        ("python", python::tensordicts),
    ])
}

fn large() -> Result<()> {
    let node = Node::start("1GiB")?;
    let client = node.client(Transport::Zmq)?;
    let mut peer = Peer::start()?;
    for shape in SHAPES {
        let (mut data, mut scratch) = (vec![1; shape.bytes()], vec![1; shape.bytes()]);
        shape.round_trip(&client, &mut data, 0)?;
        let mut rounds = Vec::new();
        for round in 1..=ROUNDS as u64 {
            let [put, get] = shape.round_trip(&client, &mut data, round)?;
            let [send, fetch] = peer.send_and_fetch(&data, &mut scratch)?;
            rounds.push([put, get, send, fetch]);
        }
        let [put, get, send, fetch] =
            medians(&rounds).map(|time| shape.bytes() as f64 / time.as_secs_f64());
        for (call, rate, baseline) in [("put", put, send), ("get", get, fetch)] {
            let [shown, plain] = [rate, baseline].map(readable::bytes_per_second);
            report(
                &format!("{}, zmq {call}", shape.label()),
                [shown, plain, format!("{:.2}", rate / baseline)],
                ">= 0.9 x plain TCP",
                rate >= 0.9 * baseline,
            );
        }
    }
    Ok(())
}

/// A new client's first get, against its later ones and against touching as much new memory.
fn cold() -> Result<()> {
    let (node, shape) = (Node::start("1GiB")?, SHAPES[0]);
    let (mut data, mut rounds) = (vec![1; shape.bytes()], Vec::new());
    for round in 0..ROUNDS as u64 {
        let client = node.client(Transport::Shm)?;
        let [_, first] = shape.round_trip(&client, &mut data, 2 * round)?;
        let [_, steady] = shape.round_trip(&client, &mut data, 2 * round + 1)?;
        client.close();
        let mut fresh = Pool::default().take(shape.bytes())?;
        let started = Instant::now();
        fresh.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        rounds.push([first, steady, started.elapsed()]);
    }
    let [first, steady, touch] = medians(&rounds).map(|time| time.as_secs_f64());
    let figures =
        [readable::seconds(first), readable::seconds(steady), format!("{:.2}", first / steady)];
    report("a first get of 302 MB, shm", figures, "<= 3 x a steady one", first <= 3.0 * steady);
    println!("one thread touches that much new memory in {}", readable::seconds(touch));
    Ok(())
}

fn small() -> Result<()> {
    let node = Node::start("256MiB")?;
    let mut peer = Peer::start()?;
    let mut data = [0; 2048];
    for transport in [Transport::Zmq, Transport::Shm] {
        let client = node.client(transport)?;
        let mut rounds = Vec::new();
        for round in 0..ROUNDS {
            let mut calls = Vec::new();
            for call in 0..SMALL_CALLS {
                let key = format!("{transport}-{round}-{call}");
                pattern::fill(&mut data, call as u64);
                let batch = Batch::with_keys([&key])
                    .field("x", Column::dense(DType::F32, &[1, 512], &data)?);
                let (put, _) = timed(|| client.put_from("small", &batch))?;
                let (get, rows) = timed(|| client.get("small", Query::keys([key])))?;
                ensure!(
                    rows.field("x").and_then(Column::contiguous) == Some(&data),
                    "a row differs"
                );
                calls.push([put, get]);
            }
            let trips =
                (0..SMALL_CALLS).map(|_| Ok([peer.round_trip()?])).collect::<Result<Vec<_>>>()?;
            let ([put, get], [trip]) = (medians(&calls), medians(&trips));
            rounds.push([put, get, trip]);
        }
        let [put, get, trip] = medians(&rounds).map(|time| time.as_secs_f64());
        for (call, time) in [("put", put), ("get", get)] {
            let figures =
                [readable::seconds(time), readable::seconds(trip), format!("{:.2}", time / trip)];
            report(
                &format!("one 2 KB row, {transport} {call}"),
                figures,
                "<= 7 x a TCP round trip",
                time <= 7.0 * trip,
            );
        }
    }
    Ok(())
}
