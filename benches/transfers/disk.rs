//! The disk tier, on the file system of `BENCH_DISK_DIR`, or else of the build folder.

use std::{
    fs::{self, OpenOptions},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tensorferry::{Batch, Column, DType, Query, Transport, blocking::Client};
use tensorferry_memory::Pool;
use tensorferry_protocol::readable;
use tensorferry_workload::pattern;

use crate::{
    ROUNDS, SHAPES,
    figures::{medians, private_bytes, report, timed},
    node::Node,
};

const MEMORY_BYTES: usize = 256 << 20;
const BATCH_BYTES: usize = 32 << 20;
const BATCHES: u64 = (10 * MEMORY_BYTES / BATCH_BYTES) as u64;
const ROWS_PER_BATCH: u64 = 32;
/// Direct I/O is timed with each of these numbers of threads, and its best counts.
const THREADS: [usize; 2] = [1, 4];
const BLOCK_BYTES: usize = 4 << 20;

fn folder() -> Result<TempDir> {
    let parent = std::env::var_os("BENCH_DISK_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    Ok(TempDir::new_in(parent)?)
}

fn start(memory: &str, folder: &Path) -> Result<Node> {
    let [disks, state] = ["disks", "state"].map(|name| folder.join(name).display().to_string());
    Node::start_with(memory, &["--disk", "16GiB", "--disk-dir", &disks, "--state-dir", &state])
}

fn report_rates(what: &str, bytes: usize, times: [Duration; 2], least: f64, baseline: &str) {
    let [rate, other] = times.map(|time| bytes as f64 / time.as_secs_f64());
    let [shown, plain] = [rate, other].map(readable::bytes_per_second);
    let figures = [shown, plain, format!("{:.2}", rate / other)];
    report(what, figures, &format!(">= {least} x {baseline}"), rate >= least * other);
}

/// Each batch is still there when the next is put, so the disk is writing all the while.
pub fn in_memory() -> Result<()> {
    for transport in [Transport::Shm, Transport::Zmq] {
        let (folders, shape) = ([folder()?, folder()?], SHAPES[0]);
        let state = folders[1].path().display().to_string();
        let nodes = [
            start("4GiB", folders[0].path())?,
            Node::start_with("4GiB", &["--state-dir", &state])?,
        ];
        let clients = [nodes[0].client(transport)?, nodes[1].client(transport)?];
        let (mut data, mut rounds) = (vec![1; shape.bytes()], Vec::new());
        // The first rounds touch the arenas.
        for round in 0..3 * ROUNDS as u64 {
            let partition = format!("large-{}", round % 8);
            let mut times = [[Duration::ZERO; 2]; 2];
            for side in [round as usize % 2, (round as usize + 1) % 2] {
                times[side] = shape.round_trip_in(&partition, &clients[side], &mut data, round)?;
            }
            let [[put, get], [plain_put, plain_get]] = times;
            rounds.push([put, plain_put, get, plain_get]);
        }
        let [put, plain_put, get, plain_get] = medians(&rounds[ROUNDS..]);
        for (call, times) in [("put", [put, plain_put]), ("get", [get, plain_get])] {
            let what = format!("rows that fit in memory, {transport} {call}");
            report_rates(&what, shape.bytes(), times, 0.9, "no disk");
        }
    }
    Ok(())
}

/// The time to write and sync as many bytes to a new file, and to read them back.
fn direct_io(folder: &Path, threads: usize) -> Result<[Duration; 2]> {
    let (path, direct) = (folder.join("baseline"), rustix::fs::OFlags::DIRECT.bits() as i32);
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .create_new(true)
        .custom_flags(direct)
        .open(&path)?;
    let pass = |writes: bool| {
        let work = |first: usize| {
            let mut block = Pool::default().take(BLOCK_BYTES)?;
            pattern::fill(&mut block, first as u64);
            for offset in
                (first..10 * MEMORY_BYTES / BLOCK_BYTES).step_by(threads).map(|at| at * BLOCK_BYTES)
            {
                match writes {
                    true => file.write_all_at(&block, offset as u64)?,
                    false => file.read_exact_at(&mut block, offset as u64)?,
                }
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let all = Vec::from_iter((0..threads).map(|first| scope.spawn(move || work(first))));
            all.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
        })?;
        anyhow::Ok(file.sync_data()?)
    };
    let times = [timed(|| pass(true))?.0, timed(|| pass(false))?.0];
    fs::remove_file(path)?;
    Ok(times)
}

fn keys(batch: u64) -> impl Iterator<Item = String> {
    (0..ROWS_PER_BATCH).map(move |row| format!("{batch}-{row}"))
}

/// Batches differ in their first bytes alone, so that the disk never waits for the benchmark.
fn put_batch(client: &Client, number: u64, data: &mut [u8]) -> Result<()> {
    data[..8].copy_from_slice(&number.to_le_bytes());
    let shape = [ROWS_PER_BATCH, BATCH_BYTES as u64 / ROWS_PER_BATCH];
    let batch =
        Batch::with_keys(keys(number)).field("x", Column::dense(DType::U8, &shape, &*data)?);
    Ok(client.put_from("large", &batch).map(drop)?)
}

/// Returns the time of the get alone.
fn get_batch(client: &Client, number: u64, data: &[u8]) -> Result<Duration> {
    let (time, rows) = timed(|| client.get("large", Query::keys(keys(number))))?;
    let found = rows.field("x").and_then(Column::contiguous).context("no field")?;
    ensure!(found[..8] == number.to_le_bytes() && found[8..] == data[8..], "a batch differs");
    Ok(time)
}

fn dirty_cache_bytes() -> Result<u64> {
    let text = fs::read_to_string("/proc/meminfo")?;
    let kibibytes = text.split_whitespace().skip_while(|&word| word != "Dirty:").nth(1);
    Ok(kibibytes.context("no Dirty")?.parse::<u64>()? << 10)
}

pub fn beyond_memory() -> Result<()> {
    let (mut data, mut rounds, mut peak) = (vec![0; BATCH_BYTES], Vec::new(), 0);
    pattern::fill(&mut data, 1);
    for _ in 0..3 {
        let folder = folder()?;
        let direct = THREADS.map(|threads| direct_io(folder.path(), threads));
        let direct = direct.into_iter().collect::<Result<Vec<_>>>()?;
        let [write, read] =
            [0, 1].map(|at| direct.iter().map(|times| times[at]).min().unwrap_or_default());

        let node = start(&MEMORY_BYTES.to_string(), folder.path())?;
        let (client, dirty_before) = (node.client(Transport::Shm)?, dirty_cache_bytes()?);
        let mut note_memory = || {
            let dirtied = dirty_cache_bytes()?.saturating_sub(dirty_before);
            peak = peak.max(private_bytes(node.child.id())? + dirtied);
            anyhow::Ok(())
        };
        let (put, ()) = timed(|| {
            (0..BATCHES).try_for_each(|at| {
                put_batch(&client, at, &mut data).and_then(|()| note_memory())
            })?;
            anyhow::Ok(client.flush()?)
        })?;
        let gets =
            (0..BATCHES).map(|at| note_memory().and_then(|()| get_batch(&client, at, &data)));
        rounds.push([put, write, gets.sum::<Result<_>>()?, read]);
    }
    let [put, write, get, read] = medians(&rounds);
    report_rates(
        "10 x the memory, put and flush",
        10 * MEMORY_BYTES,
        [put, write],
        0.8,
        "direct I/O",
    );
    report_rates("10 x the memory, cold get", 10 * MEMORY_BYTES, [get, read], 0.8, "direct I/O");
    let figures = [readable::bytes(peak as f64), String::new(), String::new()];
    report("memory beyond the arena, with dirty cache", figures, "<= 128 MiB", peak <= 128 << 20);
    Ok(())
}

pub fn restart() -> Result<()> {
    const ROWS: u64 = 1_000_000;
    for rows_per_put in [1000, 1] {
        let folder = folder()?;
        let node = start("256MiB", folder.path())?;
        let client = node.client(Transport::Zmq)?;
        let put = |first: u64| {
            let numbers = first..first + rows_per_put;
            let cells = Vec::from_iter(numbers.clone().flat_map(|number| [number; 32]));
            let column = Column::from_slice(&[rows_per_put, 32], &cells)?;
            let batch =
                Batch::with_keys(numbers.map(|number| number.to_string())).field("x", column);
            client.put_from("small", &batch).map(drop)
        };
        let share = |at: u64| {
            (at * ROWS / 8..(at + 1) * ROWS / 8).step_by(rows_per_put as usize).try_for_each(put)
        };
        thread::scope(|scope| {
            let all = Vec::from_iter((0..8).map(|at| scope.spawn(move || share(at))));
            all.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked"))
        })?;
        client.flush()?;
        drop(node);
        let (time, _node) = timed(|| {
            let node = start("256MiB", folder.path())?;
            let rows = node.client(Transport::Zmq)?.get("small", Query::keys(["777777"]))?;
            ensure!(*rows.values::<u64>("x")? == [777_777; 32], "the row differs");
            Ok(node)
        })?;
        let figures = [readable::seconds(time.as_secs_f64()), String::new(), String::new()];
        let what = format!("restart, 1,000,000 rows put {rows_per_put} at a time");
        report(&what, figures, "<= 5 s", time <= Duration::from_secs(5));
    }
    Ok(())
}

pub fn small_get_under_load() -> Result<()> {
    let folder = folder()?;
    let node = start(&MEMORY_BYTES.to_string(), folder.path())?;
    let (reader, writer) = (node.client(Transport::Zmq)?, node.client(Transport::Shm)?);
    let (row, mut data) = ([7u64; 256], vec![1; BATCH_BYTES]);
    reader.put_from(
        "small",
        &Batch::with_keys(["row"]).field("x", Column::from_slice(&[1, 256], &row)?),
    )?;
    let p99 = || {
        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < Duration::from_secs(2) {
            let (time, rows) = timed(|| reader.get("small", Query::keys(["row"])))?;
            ensure!(*rows.values::<u64>("x")? == row, "the row differs");
            times.push(time);
        }
        let at = times.len() * 99 / 100;
        Ok(*times.select_nth_unstable(at).1)
    };
    let mut rounds = Vec::new();
    for _ in 0..3 {
        writer.flush()?;
        let (idle, is_over) = (p99()?, AtomicBool::new(false));
        let busy = thread::scope(|scope| {
            let mut numbers = (0..).take_while(|_| !is_over.load(Relaxed));
            let (writer, data) = (&writer, &mut data);
            let load = scope
                .spawn(move || numbers.try_for_each(|at| put_batch(writer, at % BATCHES, data)));
            // Until then, memory takes the puts faster than the disk does.
            thread::sleep(Duration::from_secs(1));
            let busy = p99();
            is_over.store(true, Relaxed);
            load.join().expect("the writer panicked").and(busy)
        })?;
        rounds.push([busy, idle]);
    }
    let [busy, idle] = medians(&rounds).map(|time| time.as_secs_f64());
    let figures = [readable::seconds(busy), readable::seconds(idle), format!("{:.2}", busy / idle)];
    report("p99 of a 2 KB get, disk saturated", figures, "<= 3 x idle", busy <= 3.0 * idle);
    Ok(())
}
