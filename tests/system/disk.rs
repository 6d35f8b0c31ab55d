//! Units with disks: rows that outgrow memory, restarts, damage and a full disk.

use std::{
    fs::{self, OpenOptions},
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
    time::Duration,
};

use rustix::process::Signal;
use tempfile::TempDir;
use tensorferry::{ErrorKind, Query, Retention, Take, Transport, blocking::Client};
use tensorferry_workload::pattern;

use crate::harness::{
    Cluster, Process, batch, command, eventually, json, sample, skip, storage, tensorferry,
};

pub const NODES: [&str; 3] = ["a", "b", "c"];
const ROW_BYTES: usize = 100_000;

fn with_disk(name: &str, disk: &str) -> String {
    format!("{}disk = '{disk}'\ndisk_dir = 'disks'\n", storage(name, name, "2MiB"))
}

/// Each node has a unit of its own name. `settings` go under `[cluster]`.
pub fn deploy(settings: &str) -> Cluster {
    let units = NODES.map(|name| with_disk(name, "1GiB")).concat();
    Cluster::deploy(&NODES, &format!("[cluster]\nstate_dir = 'state'\n{settings}\n{units}"))
}

/// The controller on one node, and a unit on another.
fn deploy_one(disk: &str) -> Cluster {
    Cluster::deploy(
        &["a", "b"],
        &format!("[cluster]\nstate_dir = 'state'\n{}", with_disk("b", disk)),
    )
}

fn data_file(cluster: &Cluster, unit: &str) -> PathBuf {
    cluster.folder.path().join("disks").join(format!("{unit}-0")).join("data")
}

fn disk_figure(cluster: &Cluster, figure: &str) -> u64 {
    let status = cluster.status();
    status["actors"].as_array().unwrap().iter().filter_map(|at| at["disk"][figure].as_u64()).sum()
}

pub fn wait_for_empty_disks(cluster: &Cluster) {
    let folders = || fs::read_dir(cluster.folder.path().join("disks")).unwrap().map(Result::unwrap);
    let blocks = || folders().map(|unit| fs::metadata(unit.path().join("data")).unwrap().blocks());
    // A file system may keep a few blocks for the file's own map.
    eventually("the disks are empty", || (blocks().max().unwrap() <= 64).then_some(()));
    assert_eq!(disk_figure(cluster, "used_bytes"), 0);
}

fn put(client: &Client, number: u64) -> tensorferry::Result<()> {
    client.put("p", batch(&[number], sample(ROW_BYTES, number))).map(drop)
}

fn read(client: &Client, number: u64) -> tensorferry::Result<()> {
    let rows = client.get("p", Query::keys([number.to_string()]))?;
    pattern::check(rows.field("x").unwrap().contiguous().unwrap(), number).unwrap();
    Ok(())
}

fn restart(cluster: &mut Cluster, node: usize) {
    cluster.nodes[node].kill();
    cluster.nodes[node] = cluster.start_node(NODES[node]);
    cluster.wait_until_up();
}

#[test]
fn rows_of_many_times_the_memory_are_read_viewed_saved_and_loaded() {
    let cluster = deploy_one("256MiB");
    for transport in [Transport::Zmq, Transport::Shm] {
        let client = cluster.client(transport);
        let (keys, large) = (Vec::from_iter(0..30), sample(30 << 19, 7));
        client.put("large", batch(&keys, large.clone())).unwrap();
        (0..100).for_each(|number| put(&client, number).unwrap());
        let all = || Query::keys(keys.iter().map(i32::to_string));
        let saved = TempDir::new().unwrap();
        client.save_checkpoint(saved.path(), "").unwrap();
        client.load_checkpoint(saved.path()).unwrap();
        for rows in [client.get("large", all()), client.view("large", all())] {
            assert!(rows.unwrap().field("x").unwrap().contiguous() == Some(&large));
        }

        // Views that are held stop neither each other nor a put.
        let view = |number: u64| client.view("p", Query::keys([number.to_string()])).unwrap();
        let views = Vec::from_iter((0..100).map(view));
        client.put("large", batch(&keys, large)).unwrap();
        for (rows, number) in views.iter().zip(0..) {
            pattern::check(rows.field("x").unwrap().contiguous().unwrap(), number).unwrap();
        }
        assert_eq!(views[0].field("x").unwrap().is_view(), transport == Transport::Shm);
        drop(views);
        ["p", "large"].into_iter().for_each(|name| _ = client.clear_partition(name).unwrap());
    }
    assert!(disk_figure(&cluster, "misses") > 100);
    wait_for_empty_disks(&cluster);
}

#[test]
fn takes_read_ahead() {
    let mut cluster = deploy_one("64MiB");
    let client = cluster.client(Transport::Auto);
    (0..20).for_each(|number| put(&client, number).unwrap());
    client.flush().unwrap();
    restart(&mut cluster, 1);
    client.take("p", Take::new("train", ["x"], 2)).unwrap().unwrap();
    cluster.wait_for_used_bytes(6 * (ROW_BYTES as u64).next_multiple_of(64));
}

#[test]
fn a_cache_evicts_only_once_the_disk_is_full_and_other_puts_then_wait() {
    let cluster = deploy_one("8MiB");
    let client = cluster.client(Transport::Auto);
    client
        .set_retention("p", Retention::Cache { expire_after: None, capacity_bytes: None })
        .unwrap();
    (0..70).for_each(|number| put(&client, number).unwrap());
    assert_eq!(client.list("p").unwrap().len(), 70);
    (70..200).for_each(|number| put(&client, number).unwrap());
    assert!((60..84).contains(&client.list("p").unwrap().len()));
    (150..200).for_each(|number| read(&client, number).unwrap());

    client.put("kept", batch(&["a"], sample(6 << 20, 1))).unwrap();
    let hasty = client.with_timeout(Duration::from_secs(1));
    let error = hasty.put("kept", batch(&["b"], sample(6 << 20, 2))).unwrap_err();
    assert!(error.kind() == ErrorKind::Full && error.to_string().contains("more disk"), "{error}");
}

#[test]
fn a_node_that_is_stopped_keeps_its_rows_on_its_disk_while_calls_wait() {
    let mut cluster = deploy_one("64MiB");
    let client = cluster.client(Transport::Auto);
    (0..5).for_each(|number| put(&client, number).unwrap());
    cluster.nodes[1].signal(Signal::TERM);
    assert!(cluster.nodes[1].wait().success());
    std::thread::scope(|scope| {
        scope.spawn(|| (0..5).for_each(|number| read(&client, number).unwrap()));
        scope.spawn(|| put(&client, 5).unwrap());
        std::thread::sleep(Duration::from_secs(4));
        restart(&mut cluster, 1);
    });
    read(&client, 5).unwrap();
}

fn flip_a_bit(cluster: &Cluster, unit: &str, offset: u64) {
    let file = OpenOptions::new().read(true).write(true).open(data_file(cluster, unit)).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
    file.sync_all().unwrap();
}

#[test]
fn a_damaged_page_costs_only_the_rows_in_it_which_are_lost_by_name() {
    let mut cluster = deploy_one("64MiB");
    let client = cluster.client(Transport::Auto);
    let rows = Vec::from_iter((0..4).map(|number| sample(ROW_BYTES, number))).concat();
    client.put("p", batch(&[0, 1, 2, 3], rows.into())).unwrap();
    client.flush().unwrap();
    flip_a_bit(&cluster, "b", 150_000);
    for node in [1, 0, 1] {
        restart(&mut cluster, node);
        let error = read(&client, 1).unwrap_err();
        assert_eq!((error.kind(), error.subjects()), (ErrorKind::Lost, &["1".to_owned()][..]));
        [0, 2, 3].into_iter().for_each(|number| read(&client, number).unwrap());
    }
    assert_eq!(client.flush().unwrap_err().kind(), ErrorKind::Lost);
    put(&client, 1).unwrap();
    client.flush().unwrap();
}

#[test]
fn a_damaged_copy_gives_way_to_another_and_is_rebuilt() {
    let units = ["b", "c"].map(|name| with_disk(name, "64MiB")).concat();
    let mut cluster = Cluster::deploy(&NODES, &format!("[cluster]\nreplicas = 2\n{units}"));
    let client = cluster.client(Transport::Auto);
    (0..4).for_each(|number| put(&client, number).unwrap());
    client.flush().unwrap();
    (0..40).for_each(|page| flip_a_bit(&cluster, "b", page * 10_000));
    restart(&mut cluster, 1);
    (0..4).for_each(|number| read(&client, number).unwrap());
    assert!(disk_figure(&cluster, "damaged_pages") > 0);
    eventually("it is rebuilt", || {
        (client.redundancy().unwrap() == Default::default()).then_some(())
    });
    assert!(json(&mut cluster.command(&["events"])).to_string().contains("disk_damaged"));
}

#[test]
fn a_folder_of_another_cluster_is_refused_and_left_alone() {
    let mut cluster = deploy_one("64MiB");
    let client = cluster.client(Transport::Auto);
    put(&client, 1).unwrap();
    client.flush().unwrap();
    cluster.nodes.clear();
    let [state, aside] = ["state", "aside"].map(|name| cluster.folder.path().join(name));
    fs::rename(&state, &aside).unwrap();
    let stranger = cluster.start_node("a");
    let mut unit = Process::spawn(tensorferry(&["node", "--name", "b"]).arg(cluster.file()));
    assert!(!unit.wait().success());
    assert!(unit.stderr().contains("has the rows of another cluster"), "{}", unit.stderr());

    drop(stranger);
    fs::remove_dir_all(&state).unwrap();
    fs::rename(&aside, &state).unwrap();
    cluster.nodes = ["a", "b"].map(|name| cluster.start_node(name)).into();
    read(&cluster.client(Transport::Auto), 1).unwrap();
}

#[test]
fn a_flush_says_when_rows_have_no_disk() {
    let plain = Cluster::serve(&["--memory", "8MiB"]);
    let error = plain.client(Transport::Auto).flush().unwrap_err();
    assert!(error.to_string().contains("no storage unit has a disk"), "{error}");

    let mixed = Cluster::deploy(&["a"], &(with_disk("a", "8MiB") + &storage("bare", "a", "8MiB")));
    let client = mixed.client(Transport::Auto);
    (0..8).for_each(|number| put(&client, number).unwrap());
    let error = client.flush().unwrap_err();
    assert_eq!((error.kind(), error.subjects()), (ErrorKind::Conflict, &["bare-0".to_owned()][..]));
    client.drain(&["bare-0"]).unwrap();
    client.flush().unwrap();
}

#[test]
fn on_a_full_file_system_the_unit_goes_on_from_memory() {
    if !command("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success()) {
        return skip("a small file system needs a mount namespace");
    }
    let folder = TempDir::new().unwrap();
    let script = r#"mount -t tmpfs -o size=2m small "$1" && head -c 1900000 /dev/zero > "$1/other" &&
        disk="$1" program="$2" && shift 2 && exec "$program" serve --listen 127.0.0.1:0 --memory 2MiB \
        --disk 64MiB --disk-dir "$disk" "$@""#;
    let mut serve = command("unshare");
    serve.args(["-rm", "sh", "-c", script, "sh"]).arg(folder.path()).arg(crate::harness::BINARY);
    let (node, address) = Process::listening(&mut serve);
    let client = crate::harness::connect(&address, Transport::Zmq);
    (0..10).for_each(|number| put(&client, number).unwrap());
    let error = client.flush().unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains("disk is full"), "{error}");
    (10..15).for_each(|number| put(&client, number).unwrap());
    (0..15).for_each(|number| read(&client, number).unwrap());
    let status = tensorferry(&["status", "--address", &address]).output().unwrap();
    assert!(String::from_utf8_lossy(&status.stderr).contains("disk is full"));

    fs::remove_file(format!("/proc/{}/root{}/other", node.child.id(), folder.path().display()))
        .unwrap();
    eventually("a flush succeeds", || client.flush().ok());
}

#[test]
fn the_matrix_keeps_its_transfers_within_a_units_memory() {
    let cluster = deploy("");
    let matrix = json(&mut cluster.command(&["bench", "--matrix", "--duration", "20ms"]));
    assert_eq!(matrix["matrix"].as_array().unwrap().len(), 6);
}
