use std::fs;

use serde_json::json;
use tensorferry::Transport;

use super::{hosts::ThreeHosts, *};
use crate::harness::{Cluster, complaint, storage};

#[test]
fn the_matrix_names_a_host_that_is_limited_to_200_megabits() {
    // With a second copy of each row, a put to any unit would cross the slow link.
    let Some(hosts) = ThreeHosts::deploy("cluster.replicas = 2") else { return };
    hosts.slow_down("c");
    let result =
        document(&mut hosts.run("b", "bench c.toml --matrix --duration 500ms --report r.html"), 0);
    let pairs = ["a b zmq", "a c zmq", "b a zmq", "b c zmq", "c a zmq", "c b zmq"];
    assert_eq!(rows(&result["matrix"], &["from", "to", "transport"]), pairs);
    for link in items(&result["matrix"]) {
        let rates =
            ["bytes_per_second", "tcp_bytes_per_second"].map(|name| link[name].as_f64().unwrap());
        // No machine is fast enough to pass the limit, so this is no test of speed.
        assert!(
            rates.iter().all(|&rate| rate > 0.0 && (link["from"] != "c" || rate < 30e6)),
            "{link}"
        );
        assert!(link["round_trip_seconds"].as_f64().unwrap() > 0.0);
    }
    let named =
        items(&result["slow"]).iter().find(|slow| slow["from"] == "c" && slow["to"].is_null());
    assert_says(&named.unwrap_or_else(|| panic!("{result:#}"))["message"], "look at the network");
    assert_eq!(
        (&result["verified"], &result["config"]["cluster"]["hosts"]),
        (&json!(true), &json!(3))
    );
    let page = fs::read_to_string(hosts.folder.path().join("r.html")).unwrap();
    assert_eq!(
        (page.matches("class=rate").count(), page.matches("node c sends at").count()),
        (12, 1)
    );
}

#[test]
fn a_firewall_costs_only_the_plain_tcp_figures_and_a_transport_that_fails_only_its_own() {
    let Some(hosts) = ThreeHosts::deploy("") else { return };
    hosts.close_other_ports("b");
    let arguments = "bench c.toml --matrix --duration 50ms --sizes 1MiB --transport shm,zmq";
    let result = document(&mut hosts.run("a", arguments), 1);
    assert_eq!(rows(&result["matrix"], &["transport"]), ["zmq"; 6]);
    assert_eq!(rows(&result["failed_links"], &["asked_transport"]), ["shm"; 6]);
    for link in items(&result["matrix"]) {
        assert_eq!(
            link["tcp_bytes_per_second"].is_null(),
            link["from"] == "b" || link["to"] == "b",
            "{link}"
        );
    }
    assert_says(&result["remarks"], "plain TCP needs a free port");
}

#[test]
fn the_matrix_needs_no_writer_leaves_nothing_behind_and_goes_on_past_a_dead_node() {
    let units = storage("one", "a", "16MiB") + &storage("two", "b", "16MiB");
    let mut cluster = Cluster::deploy(&["a", "b", "idle"], &units);
    let file = cluster.file();
    let matrix = || run(&format!("bench {} --matrix --duration 50ms", file.display()));
    let result = document(&mut matrix(), 0);
    assert_eq!(rows(&result["matrix"], &["from", "to"]), ["a b", "b a", "idle a", "idle b"]);
    assert_says(&result["remarks"], "had room only for transfers of");
    cluster.wait_for_used_bytes(0);
    assert!(cluster.client(Transport::Auto).partitions().unwrap().is_empty());

    cluster.nodes[1].kill();
    let result = document(&mut matrix(), 1);
    assert_eq!(rows(&result["matrix"], &["from", "to"]), ["idle a"]);
    assert_eq!(
        result["problems"],
        json!(["the link from a to b and 2 more failed: node b does not answer"])
    );
}

#[test]
fn a_matrix_of_one_node_is_refused() {
    let cluster = Cluster::serve(&["--memory", "16MiB"]);
    assert_says(
        complaint(&mut cluster.command(&["bench", "--matrix"]), 2),
        "for one node, use --sizes",
    );
}
