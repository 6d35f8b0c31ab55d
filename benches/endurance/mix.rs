//! One client's share of the long run: a little of every call, at a fixed pace, all of it checked.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tensorferry::{
    Column, ErrorKind, Query, Retention, Rows, Tags, Take, Transport, blocking::Client,
};
use tensorferry_workload::pattern;

use crate::harness::{batch, connect, sample};

const STEP_TIME: Duration = Duration::from_millis(40);
const ROW_BYTES: [usize; 7] = [64, 2048, 2048, 30_000, 100_000, 300_000, 2_000_000];
const KEPT_ROWS: u64 = 20;
/// Shared by all clients, who may be killed at any point.
const QUEUE: &str = "queue";
const CACHE: &str = "cache";

pub fn prepare(client: &Client) -> Result<()> {
    client.set_retention(QUEUE, Retention::UntilConsumedBy(vec!["t".into()]))?;
    let expire_after = Some(Duration::from_secs(5));
    Ok(client
        .set_retention(CACHE, Retention::Cache { expire_after, capacity_bytes: Some(8 << 20) })?)
}

/// `name` starts with its transport. It prints its count of steps once standard input closes.
pub fn play(address: &str, name: &str) -> Result<()> {
    let transport: Transport = name.split('-').next().unwrap_or(name).parse()?;
    let client = connect(address, transport);
    let input = thread::spawn(|| io::read_to_string(io::stdin()));
    // Keys are never used twice, so that whatever is kept for one would show.
    let first = tensorferry_protocol::random_id() >> 1;
    client.clear_partition(name)?;
    let mut seed = first;
    while !input.is_finished() {
        let started = Instant::now();
        step(&client, name, seed)?;
        if seed.is_multiple_of(50) {
            visit(&connect(address, transport), name, seed)?;
        }
        seed += 1;
        thread::sleep(STEP_TIME.saturating_sub(started.elapsed()));
    }
    println!("{}", seed - first);
    Ok(())
}

fn put(client: &Client, partition: &str, seed: u64) -> Result<()> {
    let data = sample(ROW_BYTES[seed as usize % ROW_BYTES.len()], seed);
    let tags = Tags::from([(format!("tag-{seed}"), true.into())]);
    client.put(partition, batch(&[seed], data).tags([tags]))?;
    Ok(())
}

fn check(rows: &Rows, seed: u64) -> Result<()> {
    Ok(pattern::check(rows.field("x").and_then(Column::contiguous).context("no bytes")?, seed)?)
}

fn key(seed: u64) -> Query {
    Query::keys([seed.to_string()])
}

fn step(client: &Client, own: &str, seed: u64) -> Result<()> {
    match seed % 4 {
        0 => {
            put(client, own, seed)?;
            put(client, own, seed)?;
            check(&client.view(own, key(seed))?, seed)?;
            client.clear(own, key(seed.wrapping_sub(4 * KEPT_ROWS)))?;
            ensure!(client.list(own)?.len() as u64 <= KEPT_ROWS, "cleared rows are listed");
        }
        1 => {
            put(client, QUEUE, seed)?;
            // Twice, so that the queue drains of what killed clients left.
            (0..2).try_for_each(|_| consume(client, seed.is_multiple_of(3)))?;
        }
        2 => {
            put(client, CACHE, seed)?;
            let rows = client.get(CACHE, key(seed).skip_missing())?;
            if !rows.is_empty() {
                check(&rows, seed)?;
            }
        }
        _ => {
            // A partition and a task that live for one step, and a wait that times out.
            let partition = format!("{own}-{seed}");
            let take = Take::new(seed.to_string(), ["x"], 1);
            let early = client.take(&partition, take.clone().timeout(Duration::from_millis(1)));
            let error = early.err().context("an empty partition gave rows")?;
            // A client that is stopped in this call wakes after the deadline for its reply.
            let overslept = own.ends_with("doomed") && error.kind() == ErrorKind::OutcomeUnknown;
            ensure!(error.kind() == ErrorKind::TimedOut || overslept, "{own}: {error}");
            put(client, &partition, seed)?;
            check(&client.take(&partition, take)?.context("it ended")?.rows, seed)?;
            client.clear_partition(&partition)?;
        }
    }
    Ok(())
}

fn consume(client: &Client, give_back_first: bool) -> Result<()> {
    let take = || client.take(QUEUE, Take::new("t", ["x"], 1).leased().at_once());
    if give_back_first {
        take()?;
    }
    let taken = take()?.context("the queue ended")?;
    if let (Some(lease), Some(Some(key))) = (taken.lease, taken.rows.keys().first()) {
        check(&taken.rows, key.parse()?)?;
        client.acknowledge(lease)?;
    }
    Ok(())
}

/// A client that comes, opens a channel, and goes.
fn visit(client: &Client, own: &str, seed: u64) -> Result<()> {
    let partition = format!("{own}-visit");
    client.put(&partition, batch(&["a"], sample(200_000, seed)))?;
    check(&client.get(&partition, Query::keys(["a"]))?, seed)
}
