//! `status`, and the logs.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use tensorferry::{Query, Take, Transport};

use super::{Worker, assert_says, named, named_client, serve};
use crate::harness::{
    BINARY, Cluster, Process, TwoHosts, batch, complaint, eventually, expect_exit, sample, storage,
    tensorferry,
};

#[test]
fn status_counts_calls_errors_bytes_and_rows_exactly() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    let client = named_client(&cluster, "job", Transport::Shm);
    for keys in [["a", "b"], ["c", "d"], ["e", "f"]] {
        client.put("p", batch(&keys, sample(1 << 20, 1))).unwrap();
    }
    client.get("p", Query::keys(["absent"])).unwrap_err();
    client.take("p", Take::new("train", ["x"], 1)).unwrap().unwrap();
    let _leased = client.take("p", Take::new("train", ["x"], 2).leased()).unwrap().unwrap();
    let _view = client.view("p", Query::keys(["f"])).unwrap();

    let status = eventually("the client has reported and its reads have ended", || {
        let status = cluster.status();
        let pinned = &named(&status["actors"], "store-0")["memory"]["pinned_bytes"];
        let viewed = named(&status["clients"], "job/reader")["messages"]["view"]["count"] == 1;
        (viewed && *pinned == 1 << 19).then_some(status)
    });
    let [unit, controller] = ["store-0", "controller"].map(|name| named(&status["actors"], name));
    let [writer, reader] = ["job/writer", "job/reader"].map(|name| named(&status["clients"], name));
    assert_eq!(
        [&unit["bytes_in"], &writer["bytes_out"], &unit["memory"]["used_bytes"]],
        [3 << 20; 3]
    );
    assert_eq!([&unit["bytes_out"], &reader["bytes_in"]], [2 << 20; 2]);
    assert_eq!(unit["memory"]["free_bytes"], 13 << 20);
    let (put, commit) = (&writer["messages"]["put"], &controller["messages"]["commit"]);
    assert_eq!([&put["count"], &commit["count"]], [3; 2]);
    assert!(put["max_seconds"].as_f64().unwrap() > commit["p50_seconds"].as_f64().unwrap());
    assert_eq!(reader["messages"]["get"]["errors"], json!({"missing_row": 1}));
    assert_eq!([&writer["links"][0]["to"], &writer["links"][0]["transport"]], ["store-0", "shm"]);
    let task = &named(&status["partitions"], "p")["tasks"][0];
    assert_eq!(
        ["ready", "leased", "consumed", "set_aside"].map(|state| &task[state]),
        [3, 2, 1, 0]
    );
    let (lease, pinner) = (&task["leases"][0], &unit["served"][0]);
    assert_eq!([&lease["rows"], &pinner["views"], &pinner["pinned_bytes"]], [2, 1, 1 << 19]);
    for holder in [&lease["holder"], &pinner["client"]] {
        assert_says(holder.as_str().unwrap(), &["job on "]);
    }
    assert_eq!(pinner["bytes"], 5 << 20);
    assert!([pinner, &writer["links"][0]].iter().all(|link| link["latency_seconds"].is_f64()));

    let table = expect_exit(&mut cluster.command(&["status", "--messages"]), 0).stdout;
    let parts = [
        "4 of 4 actors up, 3 MiB of 16 MiB used, 6 rows",
        "job/writer",
        "1 missing_row",
        "a lease on 2 rows",
        "in 1 view",
    ];
    assert_says(&String::from_utf8(table).unwrap(), &parts);
}

#[test]
fn status_says_which_field_a_task_waits_for_and_names_cannot_drive_the_terminal() {
    let cluster = serve();
    let _stalled = Worker::stalled(&cluster, "step\x1b[2J");
    let output = expect_exit(&mut cluster.command(&["status"]), 0);
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_says(
        &said,
        &[r#"stalled: task "train" has waited"#, r#"0 ready, 3 without "reward" (they have "x")"#],
    );
    assert!(!said.contains('\x1b'), "{said}");
    let waiter = &cluster.status()["partitions"][0]["waiters"][0];
    assert_eq!(waiter["lacking"], json!({"reward": 3}));
    assert_says(waiter["client"].as_str().unwrap(), &["trainer on "]);
}

#[test]
fn status_says_what_fills_the_store_that_a_put_waits_for() {
    let cluster = Cluster::serve(&["--memory", "4MiB"]);
    let client = named_client(&cluster, "rollout", Transport::Zmq);
    client.put("old", batch(&["a"], sample(3 << 20, 1))).unwrap();
    let _waiting = Worker::start(client, |client| {
        client.put("new", batch(&["a"], sample(2 << 20, 2))).map(drop)
    });
    let said = eventually("the wait is called a stall", || {
        Some(complaint(&mut cluster.command(&["status"]), 0)).filter(|said| !said.is_empty())
    });
    let parts = ["rollout on ", "for 2 MiB of room: 1 MiB of 4 MiB", r#""old" holds 3 MiB"#];
    assert_says(&said, &parts);
}

#[test]
fn a_store_that_views_fill_names_their_holder() {
    let cluster = Cluster::serve(&["--memory", "4MiB"]);
    let client = named_client(&cluster, "hoarder", Transport::Shm);
    client.put("p", batch(&["a"], sample(3 << 20, 1))).unwrap();
    let _view = client.view("p", Query::keys(["a"])).unwrap();
    client.clear_partition("p").unwrap();
    let hasty = client.with_timeout(Duration::from_secs(3));
    let error = hasty.put("p", batch(&["b"], sample(2 << 20, 2))).unwrap_err();
    assert_says(&error.to_string(), &[r#"pin 3 MiB, 3 MiB of it for "hoarder on "#]);
}

#[test]
fn a_link_that_is_far_slower_than_its_peer_is_a_finding() {
    let Some(hosts) = TwoHosts::create() else { return };
    let tc = |rule: &str| _ = expect_exit(hosts.command(0, "tc").args(rule.split(' ')), 0);
    tc("qdisc add dev eth0 root handle 1: htb");
    tc("class add dev eth0 parent 1: classid 1:1 htb rate 16mbit");
    tc("filter add dev eth0 parent 1: u32 match ip dport 7402 0xffff flowid 1:1");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("cluster.toml");
    let nodes = [("a", "192.0.2.1"), ("b", "192.0.2.2"), ("c", "192.0.2.2:7402")];
    let text = nodes.map(|(name, at)| format!("[[node]]\nname = '{name}'\naddress = '{at}'\n"));
    let actors = ["controller", "writer", "reader"]
        .map(|at| format!("[[actor]]\nkind = '{at}'\nnode = 'a'\n"));
    let units = storage("fast", "b", "128MiB") + &storage("slow", "c", "2MiB");
    std::fs::write(&file, text.concat() + &actors.concat() + &units).unwrap();
    let on = |host, arguments: &[&str]| {
        let mut command = hosts.command(host, BINARY);
        command.args(arguments);
        command
    };
    let _nodes = [(0, "a"), (1, "b"), (1, "c")]
        .map(|(host, name)| Process::listening(on(host, &["node", "--name", name]).arg(&file)));
    let status = || on(0, &["status"]).arg(&file).output().unwrap();
    eventually("the units are up", || status().status.success().then_some(()));
    let said = eventually("the link is called slow", || {
        let bench = ["bench", "--address", "192.0.2.1", "--rows", "768", "--cols", "1024"];
        expect_exit(on(0, &bench).args(["--fields", "1", "--dtype", "f32", "--repeats", "3"]), 0);
        String::from_utf8(status().stderr).ok().filter(|said| said.contains("slow"))
    });
    assert_says(&said, &[r#"warning: the link from "writer" on a to "slow-0" is slow"#]);
    assert!(!said.contains("fast-0"), "{said}");
}

#[test]
fn status_exits_1_and_names_a_node_that_is_down() {
    let mut cluster = Cluster::deploy(&["a", "b"], &storage("store", "b", "8MiB"));
    cluster.nodes[1].kill();
    let said = complaint(&mut cluster.command(&["status"]), 1);
    assert_says(&said, &[r#"down: storage "store-0" on node "b" is down"#]);
    let status = cluster.status();
    assert_eq!(status["healthy"], false);
    assert_eq!(
        ["a", "b"].map(|name| named(&status["nodes"], name)["state"].take()),
        ["up", "down"]
    );
}

#[test]
fn one_id_follows_each_put_through_the_json_logs_of_writer_unit_and_controller() {
    let mut cluster = Cluster::deploy(
        &["a", "b", "c"],
        &(storage("store", "b", "64MiB")
            + "[[actor]]\nkind = 'writer'\nnode = 'c'\n[[actor]]\nkind = 'reader'\nnode = 'c'\n"),
    );
    cluster.nodes.clear();
    cluster.nodes = Vec::from(["a", "b", "c"].map(|name| {
        let mut node = tensorferry(&["node", "--name", name]);
        node.env("TENSORFERRY_LOG", "debug").env("TENSORFERRY_LOG_FORMAT", "json");
        Process::listening(node.arg(cluster.file())).0
    }));
    cluster.wait_until_up();
    expect_exit(&mut cluster.command(&["bench", "--rows", "64", "--repeats", "2"]), 0);

    let ids = |node: &Process, actor: &str, message: &str| -> BTreeSet<String> {
        let log = node.stderr();
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let lines = whole.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let lines = lines.filter(|line| line["actor"] == actor && line["message"] == message);
        lines.map(|line| line["request"].as_str().unwrap().into()).collect()
    };
    let puts = ids(&cluster.nodes[2], "writer", "put");
    assert!(puts.len() >= 2, "{puts:?}");
    assert_eq!(ids(&cluster.nodes[1], "store-0", "reserve"), puts);
    assert_eq!(ids(&cluster.nodes[0], "controller", "commit"), puts);

    let mut misspelt = cluster.command(&["status"]);
    assert_says(&complaint(misspelt.env("TENSORFERRY_LOG_FORMAT", "jsno"), 2), &["text or json"]);
}
