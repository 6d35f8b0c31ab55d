use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tensorferry::Transport;

use super::*;
use crate::harness::{Cluster, Process, complaint, eventually, sample, storage};

#[test]
fn workers_on_two_nodes_run_the_mix_and_leave_nothing_behind() {
    let cluster = Cluster::deploy(&["a", "b"], &storage("store", "b", "64MiB"));
    let mut load = run("load --stage 1s:6 --rate 300 --mix put=3,get=2,take=1 --size 1,200KiB");
    let result = document(load.args(["--transport", "zmq", "--deployment"]).arg(cluster.file()), 0);
    assert_eq!((metric(&result, "requests"), &result["verified"]), (300.0, &json!(true)));
    assert_eq!(result["worker_nodes"], json!(["a", "b"]));
    let count = |name: &str| result["operations"][name]["requests"].as_u64().unwrap();
    assert_eq!(count("put") + count("get") + count("take"), 300);
    assert!(count("put") > count("take") && count("take") > 0);
    assert_eq!(rows(&result["nodes"], &["node", "requests"]), ["a 150", "b 150"]);
    assert_eq!(each(&result["sizes"], "/requests").iter().sum::<u64>(), 300);
    for of in items(&result["sizes"]) {
        let number = |name: &str| of[name].as_f64().unwrap();
        assert_eq!(number("bytes"), number("size_bytes") * number("requests"));
        assert!(
            (number("bytes_per_second") * number("seconds") / number("bytes") - 1.0).abs() < 1e-9
        );
    }
    assert_eq!(
        rows(&result["sizes"], &["size_bytes", "operation"])[2..4],
        ["1 take", "204800 put"]
    );
    assert_eq!(result["links"][0], json!({"from": "reader", "to": "store-0", "transport": "zmq"}));
    assert!(cluster.client(Transport::Auto).partitions().unwrap().is_empty());
    cluster.wait_for_used_bytes(0);
}

#[test]
fn without_an_address_it_loads_a_cluster_of_its_own() {
    let result = document(&mut run("load --stage 1s:2 --rate 20 --workers 2"), 0);
    assert_eq!((metric(&result, "requests"), metric(&result, "failures")), (20.0, 0.0));
}

#[test]
fn ctrl_c_at_a_terminal_leaves_its_own_cluster_up_until_the_users_have_finished() {
    let mut load = Process::spawn(run("load --stage 10min:4 --json").process_group(0));
    eventually("live figures appear", || load.stderr().contains("requests/s").then_some(()));
    kill_process_group(Pid::from_child(&load.child), Signal::INT).unwrap();
    load.wait();
    let result: Value = serde_json::from_str(&load.stdout()).unwrap();
    assert_eq!(metric(&result, "failures"), 0.0);
    assert!(!load.stderr().contains("left over"), "{}", load.stderr());
}

#[test]
fn a_value_that_comes_back_wrong_is_a_failure() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let client = cluster.client(Transport::Auto);
    let mut load = Process::spawn(
        cluster
            .command(&["load", "--stage", "10min:1", "--mix", "get", "--json"])
            .args(["--rate", "50"]),
    );
    let (partition, key) = eventually("the user has put its row", || {
        let partition = client.partitions().unwrap().pop()?.name;
        let key = client.list(&partition).unwrap().pop()?.key?;
        Some((partition, key))
    });
    client.put(&partition, super::stress::values(&[key], sample(4096, 0))).unwrap();
    eventually("it is noticed", || load.stderr().contains(" 1 failed").then_some(()));
    load.signal(Signal::INT);
    load.wait();
    let result: Value = serde_json::from_str(&load.stdout()).unwrap();
    assert_eq!(
        (&result["verified"], &result["failures_by_status"]),
        (&json!(false), &json!({"mismatch": 1}))
    );
}

#[test]
fn values_that_cannot_fit_in_memory_are_refused() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let mut load = cluster.command(&["load", "--stage", "1s:1", "--size", "1PiB"]);
    assert_says(complaint(&mut load, 2), "the users' values need");
}
