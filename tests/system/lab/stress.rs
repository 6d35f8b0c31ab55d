use rustix::process::Signal;
use serde_json::json;
use tensorferry::{Batch, Bytes, Column, DType, Query, Transport};

use super::*;
use crate::harness::{
    BINARY, Cluster, Process, TwoHosts, complaint, eventually, reserve_port, sample,
};

/// Rows as `stress` and `load` put them.
pub fn values(keys: &[String], data: Bytes) -> Batch {
    let shape = [keys.len() as u64, (data.len() / keys.len()) as u64];
    Batch::with_keys(keys).field("value", Column::dense(DType::U8, &shape, data).unwrap())
}

fn stress(cluster: &Cluster, arguments: &str) -> Command {
    run(&format!("stress --address {} {arguments}", cluster.address))
}

fn counts(succeeded: u64, failed: u64) -> Value {
    json!({"succeeded": succeeded, "failed": failed})
}

#[test]
fn both_roles_hand_over_every_key_on_each_transport() {
    for (asked, used) in [("shm", "shm"), ("TCP", "zmq")] {
        let sizes = "--max-requests 23 --num-workers 3 --batch-size 4 --value-length 100001";
        let result = document(&mut run(&format!("stress {sizes} --protocol {asked}")), 0);
        assert_eq!(result["verified"], true);
        assert_eq!(
            items(&result["links"]).iter().filter(|link| link["transport"] == used).count(),
            2
        );
        for role in items(&result["roles"]) {
            let all = &role["combined"];
            assert_eq!((&all["keys"], &all["batches"]), (&counts(23, 0), &counts(6, 0)));
            assert_eq!((&all["bytes"], &all["latency"]["count"]), (&json!(2_300_023), &json!(6)));
            assert_eq!(each(&role["workers"], "/keys/succeeded"), [8, 8, 7]);
        }
    }
}

#[test]
fn a_decoder_that_starts_first_waits_and_frees_room_for_more_than_the_store_holds() {
    let cluster = Cluster::serve(&["--memory", "8MiB"]);
    let shared = "--max-requests 40 --value-length 1MiB --wait-time 60";
    let mut decode = Process::spawn(&mut stress(&cluster, &format!("--role decode {shared}")));
    document(&mut stress(&cluster, &format!("--role prefill --batch-size 3 {shared}")), 0);
    assert!(decode.wait().success());
    cluster.wait_for_used_bytes(0);
}

#[test]
fn the_roles_run_on_two_hosts() {
    let Some(hosts) = TwoHosts::create() else { return };
    let on = |host, arguments: &str| {
        let mut command = hosts.command(host, BINARY);
        command.args(arguments.split(' ')).env("TENSORFERRY_TOKEN", "a secret");
        command
    };
    let _node = Process::listening(&mut on(0, "serve --listen 192.0.2.1:7400 --memory 64MiB"));
    let shared = "stress --address 192.0.2.1:7400 --max-requests 6 --protocol zmq --role";
    document(&mut on(0, &format!("{shared} prefill --num-workers 2")), 0);
    let result = document(&mut on(1, &format!("{shared} decode --batch-size 4")), 0);
    assert_eq!(result["roles"][0]["combined"]["bytes"], 6 * (4 << 20));
}

#[test]
fn the_decoder_counts_each_missing_or_wrong_key_once() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let shared = "--max-requests 12 --value-length 1000 --batch-size 4";
    document(&mut stress(&cluster, &format!("--role prefill {shared}")), 0);
    let client = cluster.client(Transport::Auto);
    let mut flipped = sample(1000, 2).to_vec();
    flipped[999] ^= 1;
    let wrong =
        [(2, flipped.into()), (4, sample(1000, 5)), (5, sample(999, 5)), (6, sample(1001, 6))];
    for (key, data) in wrong {
        client.put("stress", values(&[format!("key-{key}")], data)).unwrap();
    }
    client.clear("stress", Query::keys(["key-1"])).unwrap();
    let result =
        document(&mut stress(&cluster, &format!("--role decode --wait-time 0 {shared}")), 1);
    let all = &result["roles"][0]["combined"];
    assert_eq!((&all["keys"], &all["batches"]), (&counts(7, 5), &counts(1, 2)));
    assert_eq!(
        (&all["errors"]["mismatch"]["keys"], &all["errors"]["missing_row"]["keys"]),
        (&json!(4), &json!(1))
    );
    assert_says(&all["errors"]["mismatch"]["first_message"], "key-2: the byte at offset 999");
    assert_eq!((&result["verified"], client.list("stress").unwrap().len()), (&json!(false), 4));
}

#[test]
fn a_decoder_without_a_producer_waits_only_once() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let arguments = "--role decode --max-requests 2000 --value-length 8 --wait-time 1s";
    let result = document(&mut stress(&cluster, arguments), 1);
    assert_eq!(metric(&result, "get_failed_keys"), 2000.0);
}

#[test]
fn a_producer_gives_up_on_a_store_that_stays_full() {
    let cluster = Cluster::serve(&["--memory", "8MiB"]);
    let arguments = "--role prefill --max-requests 1000 --value-length 3MiB --timeout 5s";
    let all = &document(&mut stress(&cluster, arguments), 1)["roles"][0]["combined"];
    assert_eq!(all["keys"], counts(2, 998));
    assert!(
        all["errors"]["full"].is_object() && all["errors"]["not_attempted"].is_object(),
        "{all}"
    );
}

#[test]
fn workers_that_fail_to_start_do_not_hang_the_others() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    // Too few file descriptors for all of them.
    let mut limited = crate::harness::command("sh");
    limited.args(["-c", "ulimit -n 100; exec \"$@\"", "sh", BINARY, "stress", "--role", "prefill"]);
    let rest = "--num-workers 20 --max-requests 40 --value-length 8 --wait-time 2s --address";
    let result = document(limited.args(rest.split(' ')).arg(&cluster.address), 1);
    let all = &result["roles"][0]["combined"];
    let (succeeded, failed) = (metric(&result, "put_keys"), metric(&result, "put_failed_keys"));
    assert!(succeeded > 0.0 && all["errors"]["not_started"].is_object(), "{all}");
    assert_eq!(succeeded + failed, 40.0);
}

#[test]
fn a_test_that_cannot_run_exits_2() {
    let closed = reserve_port();
    let unreachable = format!("--address {} --wait-time 0", closed.local_addr().unwrap());
    for (arguments, cause) in [
        (&*unreachable, "no worker started"),
        ("--role decode", "pass --address"),
        ("--value-length 0", "more than 0"),
        ("--value-length 1PiB", "buffers need"),
        ("--protocol rdma --device-name nonesuch", "no worker started"),
    ] {
        assert_says(complaint(&mut run(&format!("stress {arguments}")), 2), cause);
    }
}

#[test]
fn ctrl_c_reports_what_was_done_and_leaves_no_rows() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let client = cluster.client(Transport::Auto);
    let endless = "--max-requests 1000000000 --value-length 1KiB --num-workers 2 --json";
    let mut stress = Process::spawn(&mut stress(&cluster, endless));
    eventually("values arrive", || client.partitions().unwrap().pop());
    stress.signal(Signal::INT);
    assert_eq!(stress.wait().code(), Some(1));
    let result: Value = serde_json::from_str(&stress.stdout()).unwrap();
    assert_eq!(result["problems"], json!(["interrupted"]));
    assert!(metric(&result, "put_keys") > 0.0 && client.partitions().unwrap().is_empty());
}
