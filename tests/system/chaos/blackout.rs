//! Every node is killed at once, at random moments, under a workload that flushes now and then.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, thread,
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::process::Signal;
use tensorferry::{ErrorKind, Query, Result, Tags, Take, Transport, blocking::Client};
use tensorferry_workload::pattern;

use super::number;
use crate::{
    disk::{NODES, deploy, wait_for_empty_disks},
    harness::{Cluster, PATIENCE, batch, limit_time_to, sample},
};

const SIZES: [usize; 4] = [40, 3000, 70_000, 900_000];
/// Rows that are kept. They take several times the units' memory.
const BACKLOG: usize = 150;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// Its put or its clear has not been answered.
    InDoubt,
    Acknowledged,
    /// By a flush, or by `sync`.
    Covered,
}

#[derive(Default)]
struct Ledger {
    /// By number, which is its key and its tag, and decides its bytes.
    rows: BTreeMap<u64, Fate>,
    last_number: u64,
    consumed: BTreeSet<u64>,
    covered: u64,
    lost_by_name: u64,
}

fn size(number: u64) -> usize {
    SIZES[number as usize % SIZES.len()]
}

fn tags(number: u64) -> Tags {
    Tags::from([("number".into(), (number as i64).into())])
}

fn check(number: u64, bytes: &[u8]) {
    assert_eq!(bytes.len(), size(number));
    pattern::check(bytes, number).unwrap();
}

fn write(client: &Client, ledger: &Mutex<Ledger>, syncs: bool) -> Result<()> {
    // Each restart reads every row, so the writers must not run away from the consumer.
    if ledger.lock().rows.len() > 2 * BACKLOG {
        thread::sleep(Duration::from_millis(5));
        return client.partitions().map(drop);
    }
    let number = {
        let mut ledger = ledger.lock();
        ledger.last_number += 1;
        let number = ledger.last_number;
        ledger.rows.insert(number, Fate::InDoubt);
        number
    };
    client.put("p", batch(&[number], sample(size(number), number)).tags([tags(number)]))?;
    ledger.lock().rows.insert(number, if syncs { Fate::Covered } else { Fate::Acknowledged });
    Ok(())
}

fn flush(client: &Client, ledger: &Mutex<Ledger>) -> Result<()> {
    let before = ledger.lock().rows.clone();
    client.flush()?;
    for (number, fate) in &mut ledger.lock().rows {
        if *fate == Fate::Acknowledged && before.get(number) == Some(fate) {
            *fate = Fate::Covered;
        }
    }
    thread::sleep(Duration::from_millis(100));
    Ok(())
}

/// Takes rows, and clears the oldest that it has had.
fn consume(client: &Client, ledger: &Mutex<Ledger>) -> Result<()> {
    let taken = client.take("p", Take::new("train", ["x"], 2))?.expect("it is never sealed");
    let cells = taken.rows.field("x").unwrap().cells();
    let mut state = ledger.lock();
    for (key, cell) in taken.rows.keys().iter().zip(cells) {
        let number = key.as_ref().unwrap().parse().unwrap();
        check(number, cell.bytes());
        assert!(state.consumed.insert(number), "row {number} was consumed twice");
    }
    let old = state.rows.iter().rev().skip(BACKLOG);
    let old =
        old.filter(|(number, fate)| **fate != Fate::InDoubt && state.consumed.contains(number));
    let old = Vec::from_iter(old.map(|(&number, _)| number));
    state.rows.extend(old.iter().map(|&number| (number, Fate::InDoubt)));
    drop(state);
    client.clear("p", Query::keys(old.iter().map(u64::to_string)))?;
    old.iter().for_each(|number| _ = ledger.lock().rows.remove(number));
    Ok(())
}

/// Reads every row after a restart, and clears those that were rightly lost.
fn audit(client: &Client, ledger: &mut Ledger) {
    let mut expected = std::mem::take(&mut ledger.rows);
    for row in client.list("p").unwrap() {
        let key = row.key.unwrap();
        let number = key.parse().unwrap();
        let fate = expected.remove(&number).unwrap_or_else(|| panic!("row {key} came back"));
        assert_eq!(row.tags, tags(number));
        match client.get("p", Query::keys([&key])) {
            Ok(rows) => {
                check(number, rows.field("x").unwrap().contiguous().unwrap());
                ledger.rows.insert(number, Fate::Covered);
                ledger.covered += u64::from(fate == Fate::Covered);
            }
            Err(error) => {
                assert!(fate != Fate::Covered, "row {key} was on disk: {error}");
                assert_eq!((error.kind(), error.subjects()), (ErrorKind::Lost, &[key.clone()][..]));
                client.clear("p", Query::keys([key])).unwrap();
                ledger.lost_by_name += 1;
            }
        }
    }
    expected.retain(|_, fate| *fate != Fate::InDoubt);
    assert!(expected.is_empty(), "rows {:?} are gone without a word", expected.keys());
}

fn work_until_killed(cluster: &mut Cluster, ledger: &Mutex<Ledger>, syncs: bool, random: &mut Rng) {
    let transport = [Transport::Zmq, Transport::Shm][random.usize(..2)];
    let (client, is_killed) = (cluster.client(transport), Mutex::new(false));
    audit(&client, &mut ledger.lock());
    let steps: [&(dyn Fn() -> Result<()> + Sync); 4] = [
        &|| write(&client, ledger, syncs),
        &|| write(&client, ledger, syncs),
        &|| flush(&client, ledger),
        &|| consume(&client, ledger),
    ];
    thread::scope(|scope| {
        for step in steps {
            let is_killed = &is_killed;
            scope.spawn(move || {
                let error = std::iter::repeat_with(step).find_map(Result::err).unwrap();
                assert!(*is_killed.lock(), "a call failed in a healthy cluster: {error}");
            });
        }
        thread::sleep(Duration::from_millis(random.u64(200..1500)));
        *is_killed.lock() = true;
        cluster.nodes.iter().for_each(|node| node.signal(Signal::KILL));
        client.close();
    });
    cluster.nodes.clear();
}

fn kill_everything(times: u64, seed: u64) -> Ledger {
    let (mut cluster, mut random) = (deploy("sync = false"), Rng::with_seed(seed));
    let (ledger, mut syncs) = (Mutex::default(), false);
    for _ in 0..times {
        work_until_killed(&mut cluster, &ledger, syncs, &mut random);
        let text = fs::read_to_string(cluster.file()).unwrap();
        fs::write(
            cluster.file(),
            text.replace(&format!("sync = {syncs}"), &format!("sync = {}", !syncs)),
        )
        .unwrap();
        syncs = !syncs;
        let mut order = NODES;
        random.shuffle(&mut order);
        cluster.nodes = order.map(|name| cluster.start_node(name)).into();
        cluster.wait_until_up();
    }
    let (client, mut ledger) = (cluster.client(Transport::Auto), ledger.into_inner());
    audit(&client, &mut ledger);
    assert!(ledger.covered > 0 && !ledger.consumed.is_empty(), "the clients did no work");
    client.clear_partition("p").unwrap();
    wait_for_empty_disks(&cluster);
    ledger
}

#[test]
fn a_few_kills_of_the_whole_cluster_lose_nothing_that_was_on_disk() {
    kill_everything(4, 1);
}

#[test]
#[ignore = "takes minutes; `make chaos` runs it"]
fn many_kills_of_the_whole_cluster_lose_nothing_that_was_on_disk() {
    let times = number("CHAOS_BLACKOUTS").unwrap_or(50);
    let seed = number("CHAOS_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    limit_time_to(PATIENCE + Duration::from_secs(30) * times as u32);
    println!("{times} kills of the whole cluster from seed {seed}");
    let Ledger { last_number, covered, lost_by_name, .. } = kill_everything(times, seed);
    println!(
        "{last_number} rows put; {covered} reads after a restart of rows that a flush or `sync` had \
         covered, all right; {lost_by_name} others lost by name; none consumed twice"
    );
}
