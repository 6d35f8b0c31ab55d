//! Units that die, stop or return, with two copies of each row and with one.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tensorferry::{ErrorKind, Query, Retention, Take, Transport, blocking::Client};
use tensorferry_workload::pattern;

use crate::harness::{Cluster, batch, eventually, sample, storage};

/// One rides in its message, and the other does not.
const SIZES: [usize; 2] = [640, 256 << 10];
pub const PAIR_BYTES: u64 = (SIZES[0] + SIZES[1]) as u64;

/// The controller alone on the first node, and a unit of each node's name on the others.
pub fn deploy(settings: &str, units: &[(&str, &str)]) -> Cluster {
    let nodes: Vec<_> = ["home"].into_iter().chain(units.iter().map(|unit| unit.0)).collect();
    let units: String = units.iter().map(|(name, memory)| storage(name, name, memory)).collect();
    Cluster::deploy(&nodes, &format!("[cluster]\n{settings}\n{units}"))
}

const THREE: [(&str, &str); 3] = [("a", "32MiB"), ("b", "32MiB"), ("c", "32MiB")];

pub fn put(client: &Client, row: u64) {
    client.put("p", batch(&[row], sample(SIZES[row as usize % 2], row))).unwrap();
}

#[track_caller]
pub fn check(client: &Client, rows: impl IntoIterator<Item = u64>) {
    for row in rows {
        let query = Query::keys([row.to_string()]);
        let read = if row % 3 == 0 { client.view("p", query) } else { client.get("p", query) };
        let bytes = read.unwrap().field("x").unwrap().contiguous().unwrap().to_vec();
        assert_eq!(bytes.len(), SIZES[row as usize % 2]);
        pattern::check(&bytes, row).unwrap();
    }
}

fn wait_for_rebuild(cluster: &Cluster, client: &Client, used_bytes: u64) {
    eventually("every copy is in place", || {
        (client.redundancy().unwrap() == Default::default()).then_some(())
    });
    cluster.wait_for_used_bytes(used_bytes);
}

#[test]
fn a_put_keeps_its_own_number_of_copies_on_the_nodes_that_it_prefers() {
    let mut cluster = deploy("", &THREE);
    let client = cluster.client(Transport::Zmq);
    let row = |row: u64| batch(&[row], sample(SIZES[row as usize % 2], row));
    // On a busy machine a unit may be slow to start, and would then be passed over.
    client.put("warm", row(1).replicas(3)).unwrap();
    client.clear_partition("warm").unwrap();
    cluster.wait_for_used_bytes(0);
    for number in 0..8 {
        client.put("p", row(number).replicas(2).prefer_nodes(["gone", "c", "a"])).unwrap();
    }
    cluster.wait_for_used_bytes(8 * PAIR_BYTES);
    assert_eq!(cluster.memory("used_bytes"), [4 * PAIR_BYTES, 0, 4 * PAIR_BYTES]);

    cluster.nodes[3].kill();
    check(&client, 0..8);
    wait_for_rebuild(&cluster, &client, 8 * PAIR_BYTES);
    let hasty = client.with_timeout(Duration::from_secs(1));
    let error = hasty.put("p", row(8).replicas(3)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    client.put("p", row(8).replicas(3).min_replicas(2).prefer_nodes(["c"])).unwrap();
    cluster.nodes[1].kill();
    check(&client, 0..9);
}

#[test]
fn a_put_evicts_for_all_its_copies_and_settles_for_fewer_only_where_that_cannot_help() {
    const MIB: u64 = 1 << 20;
    let cluster = deploy("", &[("a", "4MiB"), ("b", "16MiB")]);
    let client = cluster.client(Transport::Zmq).with_timeout(Duration::from_secs(10));
    let retention = Retention::Cache { expire_after: None, capacity_bytes: None };
    client.set_retention("p", retention).unwrap();
    let row = |row: u64| batch(&[row], sample(MIB as usize, row)).replicas(2);
    (0..8).for_each(|number| _ = client.put("p", row(number).min_replicas(1)).unwrap());
    (8..12).for_each(|number| _ = client.put("p", row(number).min_replicas(1).pin()).unwrap());
    cluster.wait_for_used_bytes(8 * MIB);

    let hasty = client.with_timeout(Duration::from_secs(1));
    assert_eq!(hasty.put("p", row(12)).unwrap_err().kind(), ErrorKind::Full);
    client.put("p", row(12).min_replicas(1)).unwrap();
    cluster.wait_for_used_bytes(9 * MIB);
    assert_eq!(client.list("p").unwrap().len(), 5);
}

#[test]
fn rows_outlive_two_nodes_that_are_killed_one_after_the_other() {
    for transport in [Transport::Zmq, Transport::Shm] {
        let mut cluster = deploy("replicas = 2", &THREE);
        let client = cluster.client(transport);
        (0..24).for_each(|row| put(&client, row));
        cluster.wait_for_used_bytes(2 * 12 * PAIR_BYTES);

        cluster.nodes[1].kill();
        check(&client, 0..24);
        (24..32).for_each(|row| put(&client, row));
        wait_for_rebuild(&cluster, &client, 2 * 16 * PAIR_BYTES);
        cluster.nodes[2].kill();
        check(&client, 0..32);

        let hasty = client.with_timeout(Duration::from_secs(3));
        let error = hasty.put("p", batch(&["alone"], sample(64, 0))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert_eq!(client.redundancy().unwrap().short_bytes, 16 * PAIR_BYTES);
        assert!(cluster.status()["findings"].to_string().contains("MiB of rows lack a copy"));

        cluster.nodes[1] = cluster.start_node("a");
        (32..34).for_each(|row| put(&client, row));
        wait_for_rebuild(&cluster, &client, 2 * 17 * PAIR_BYTES);
        cluster.nodes[3].kill();
        check(&client, 0..34);
        assert_eq!(client.list("p").unwrap().len(), 34);
    }
}

#[test]
fn calls_turn_from_a_stopped_node_which_is_later_taken_back() {
    let cluster = deploy("replicas = 2\nunit_timeout = '4s'", &THREE);
    let clients = [Transport::Zmq, Transport::Shm].map(|transport| cluster.client(transport));
    (0..24).for_each(|row| put(&clients[0], row));
    cluster.nodes[1].signal(Signal::STOP);
    clients.iter().for_each(|client| check(client, 0..24));
    (24..32).for_each(|row| put(&clients[1], row));
    clients[0].clear("p", Query::keys((0..8).map(|row| row.to_string()))).unwrap();
    eventually("the others hold two copies", || {
        (cluster.memory("used_bytes") == [12 * PAIR_BYTES; 2]).then_some(())
    });

    cluster.nodes[1].signal(Signal::CONT);
    cluster.wait_until_up();
    wait_for_rebuild(&cluster, &clients[0], 2 * 12 * PAIR_BYTES);
    clients.iter().for_each(|client| check(client, 8..32));
}

#[test]
fn a_reader_prefers_the_copy_on_its_own_node() {
    let reader = "[[actor]]\nkind = 'reader'\nnode = 'b'\n[[actor]]\nkind = 'writer'\nnode = 'a'";
    let cluster = deploy(&format!("replicas = 2\n{reader}"), &THREE[..2]);
    let arguments = ["bench", "--rows", "64", "--cols", "16384"];
    assert_eq!(crate::harness::json(&mut cluster.command(&arguments))["verified"], true);
    let status = cluster.status();
    let sent = |unit: &str| {
        let actors = status["actors"].as_array().unwrap();
        actors.iter().find(|actor| actor["name"] == unit).unwrap()["bytes_out"].as_u64().unwrap()
    };
    assert!(sent("a-0") == 0 && sent("b-0") > 0, "{status}");
}

#[test]
fn a_rebuild_keeps_to_its_rate_and_copies_only_live_rows() {
    const ROW: usize = 64 << 10;
    let mut cluster = deploy("replicas = 2\ncopy_rate = '2MiB'", &THREE[..2]);
    let client = cluster.client(Transport::Zmq);
    let (keys, data) = (Vec::from_iter(0..256), sample(256 * ROW, 1));
    client.put("p", batch(&keys, data.clone())).unwrap();
    let clear = |every: usize, first: usize| {
        let keys = (first..256).step_by(every).map(|row| row.to_string());
        client.clear("p", Query::keys(keys)).unwrap();
    };
    clear(2, 0);
    cluster.nodes[1].kill();
    let started = Instant::now();
    cluster.nodes[1] = cluster.start_node("a");
    eventually("the copying begins", || (cluster.memory("used_bytes")[0] > 0).then_some(()));
    clear(4, 1);
    wait_for_rebuild(&cluster, &client, 2 * 64 * ROW as u64);
    // A slow machine can only make this longer.
    assert!(started.elapsed() >= Duration::from_secs(2));

    cluster.nodes[2].kill();
    for row in (3..256).step_by(4) {
        let read = client.get("p", Query::keys([row.to_string()])).unwrap();
        assert!(read.field("x").unwrap().contiguous().unwrap() == &data[row * ROW..][..ROW]);
    }
}

#[test]
fn with_one_copy_lost_rows_are_named_and_written_again_while_the_rest_flow() {
    let mut cluster = deploy("placement = 'hash'", &THREE[..2]);
    let client = cluster.client(Transport::Auto);
    (0..32).for_each(|row| put(&client, row));
    cluster.nodes[2].kill();

    let take = || Take::new("train", ["x"], 1).at_once();
    let take_all = || -> Vec<u64> {
        let taken = std::iter::repeat_with(|| client.take("p", take()).unwrap().unwrap().rows);
        let taken = taken.take_while(|rows| !rows.is_empty());
        taken.map(|rows| rows.keys()[0].as_ref().unwrap().parse().unwrap()).collect()
    };
    let flowed = take_all();
    let error = client.get("p", Query::keys((0..32).map(|row| row.to_string()))).unwrap_err();
    assert!(error.kind() == ErrorKind::Lost && error.to_string().contains("b-0"), "{error}");
    let lost: Vec<u64> = error.subjects().iter().map(|key| key.parse().unwrap()).collect();
    assert!(!flowed.is_empty());
    assert_eq!(lost, Vec::from_iter((0..32).filter(|row| !flowed.contains(row))));
    let lost_bytes: usize = lost.iter().map(|&row| SIZES[row as usize % 2]).sum();
    assert_eq!(client.redundancy().unwrap().lost_bytes, lost_bytes as u64);
    let waiting = Take::new("train", ["x"], 1).timeout(Duration::from_millis(10));
    let error = client.take("p", waiting).unwrap_err().to_string();
    assert!(error.contains(&format!("row \"{}\"", lost[0])) && error.contains("lost"), "{error}");

    lost.iter().for_each(|&row| put(&client, row));
    assert_eq!(take_all(), lost);
    check(&client, 0..32);
    wait_for_rebuild(&cluster, &client, 16 * PAIR_BYTES);
}

#[test]
fn a_unit_that_was_given_up_brings_its_rows_back_unless_another_has_its_name() {
    let mut cluster = deploy("unit_timeout = '4s'", &THREE[..1]);
    let client = cluster.client(Transport::Zmq);
    (0..4).for_each(|row| put(&client, row));
    cluster.nodes[1].signal(Signal::STOP);
    eventually("it is given up", || (client.redundancy().unwrap().lost_bytes > 0).then_some(()));
    client.clear("p", Query::keys(["0", "1"])).unwrap();
    cluster.nodes[1].signal(Signal::CONT);
    wait_for_rebuild(&cluster, &client, PAIR_BYTES);
    check(&client, 2..4);

    cluster.nodes[1].signal(Signal::STOP);
    let _successor = crate::resize::join(&cluster, "elsewhere", "a", "8MiB");
    eventually("it is replaced", || (client.redundancy().unwrap().lost_bytes > 0).then_some(()));
    cluster.nodes[1].signal(Signal::CONT);
    assert_eq!(cluster.nodes[1].wait().code(), Some(2));
    assert!(cluster.nodes[1].stderr().contains("another unit has since joined as \"a-0\""));
}
