//! `up` and `down` on a cluster that is in use.

use std::{env, fs, os::unix::process::CommandExt, path::PathBuf};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tensorferry::{Query, Retention, blocking::Client};
use tokio::net::TcpSocket;

use super::{Site, another_build, assert_says, printed, steady::SteadyLoad};
use crate::harness::{
    self, Process, batch, command, complaint, eventually, expect_exit, reserve_port, sample,
};

/// Nodes `a` to `c` on this host, of which `a` has the controller.
struct Live {
    site: Site,
    ports: [TcpSocket; 3],
}

impl Live {
    fn new() -> Self {
        Self { site: Site::new(&json!({})), ports: [(); 3].map(|()| reserve_port()) }
    }

    /// Each of `units` is a node, and the memory of its one unit.
    fn up(cluster: Value, units: &[(&str, &str)]) -> Self {
        let live = Self::new();
        live.write(cluster, units);
        expect_exit(&mut live.site.command(&["up"]), 0);
        live
    }

    fn address(&self, node: &str) -> String {
        self.ports[usize::from(node.as_bytes()[0] - b'a')].local_addr().unwrap().to_string()
    }

    fn file(&self, cluster: Value, units: &[(&str, &str)]) -> Value {
        let others = units.iter().map(|(node, _)| *node).filter(|node| *node != "a");
        let nodes = ["a"].into_iter().chain(others);
        let units = units.iter().map(|(node, memory)| {
            json!({ "name": format!("on-{node}"), "kind": "storage", "node": node, "memory": memory })
        });
        json!({
            "cluster": cluster,
            "node": Value::from_iter(nodes.map(|node| json!({ "name": node, "address": self.address(node) }))),
            "actor": Value::from_iter(units.chain([json!({ "kind": "controller", "node": "a" })])),
        })
    }

    fn write(&self, cluster: Value, units: &[(&str, &str)]) {
        self.site.write(&self.file(cluster, units));
    }

    fn client(&self) -> Client {
        self.site.client(&self.address("a"))
    }

    fn run(&self, arguments: &[&str], code: i32) -> String {
        complaint(&mut self.site.command(arguments), code)
    }

    fn status(&self) -> Value {
        harness::json(&mut self.site.command(&["status"]))
    }

    fn capacities(&self) -> Vec<u64> {
        let actors = self.status()["actors"].take();
        let units = actors.as_array().unwrap().iter();
        units.filter_map(|actor| Some(actor["memory"]["capacity_bytes"].as_u64()? >> 20)).collect()
    }

    fn process(&self, node: &str) -> u32 {
        let named = super::processes_with("cmdline", &format!("\0--name={node}\0"));
        self.site.nodes().into_iter().find(|id| named.contains(id)).unwrap()
    }

    fn kill(&self, node: &str) {
        let id = self.process(node);
        super::local::signal(id, Signal::KILL);
        eventually("the node has ended", || (!self.site.nodes().contains(&id)).then_some(()));
    }

    fn folder(&self, node: &str) -> PathBuf {
        fs::read_link(format!("/proc/{}/cwd", self.process(node))).unwrap()
    }
}

fn put_row(client: &Client, partition: &str, bytes: usize) {
    client.put(partition, batch(&["kept"], sample(bytes, 1))).unwrap();
}

#[track_caller]
fn check_row(client: &Client, partition: &str, bytes: usize) {
    let rows = client.get(partition, Query::keys(["kept"])).unwrap();
    assert!(rows.field("x").unwrap().contiguous().unwrap() == sample(bytes, 1));
}

#[test]
fn memory_nodes_and_the_build_change_under_load() {
    let live = Live::up(json!({}), &[("b", "8MiB")]);
    let (load, nodes) = (SteadyLoad::start(live.client()), live.site.nodes());
    live.write(json!({}), &[("b", "16MiB")]);
    let refusal = ["on-b-0 memory: 8 MiB -> 16 MiB", r#"node "b" have nowhere"#, "add a node with"];
    assert_says(&live.run(&["up"], 2), &refusal);

    live.write(json!({}), &[("b", "16MiB"), ("c", "8MiB")]);
    let planned = printed(&mut live.site.command(&["up", "--dry-run"]));
    assert_says(&planned, &[r#"node "b" will restart"#, r#"node "c" will start"#]);
    assert_eq!(live.site.nodes(), nodes);
    let controller = live.process("a");
    live.run(&["up"], 0);
    assert_eq!((live.capacities(), live.process("a")), (vec![16, 8], controller));

    let versions = || Vec::from_iter((0..3).map(|at| live.status()["nodes"][at]["version"].take()));
    let (before, build) = (versions(), another_build(live.site.folder.path()));
    assert_says(&complaint(&mut live.site.command_of(&build, &["up"]), 0), &["build: "]);
    assert!(versions().iter().all(|version| version.is_string() && !before.contains(version)));

    live.write(json!({}), &[("b", "16MiB")]);
    assert_says(&complaint(&mut live.site.command_of(&build, &["up"]), 0), &["has left the file"]);
    assert_eq!((live.site.nodes().len(), live.status()["findings"].take()), (2, json!([])));
    load.finish();
}

#[test]
fn two_full_nodes_restart_on_their_copies_and_shrink_to_one() {
    let live = Live::up(json!({ "replicas": 2 }), &[("a", "4MiB"), ("b", "4MiB")]);
    let load = SteadyLoad::start(live.client());
    live.write(json!({ "replicas": 2 }), &[("a", "6MiB"), ("b", "8MiB")]);
    assert_says(&live.run(&["up"], 0), &["their other copies stand in"]);
    assert_eq!(live.capacities(), [6, 8]);
    live.write(json!({ "replicas": 2 }), &[("a", "6MiB"), ("b", "64KiB")]);
    assert_says(&live.run(&["up"], 2), &["no room for 2 copies"]);
    live.write(json!({}), &[("a", "6MiB")]);
    live.run(&["up"], 0);
    assert_eq!(live.site.nodes().len(), 1);
    load.finish();
}

#[test]
fn a_unit_that_moves_to_another_node_displaces_no_rows() {
    let live = Live::up(json!({}), &[("a", "4MiB"), ("b", "4MiB")]);
    let load = SteadyLoad::start(live.client());
    let mut file = live.file(json!({}), &[("a", "4MiB"), ("c", "4MiB")]);
    file["actor"][1]["name"] = "on-b".into();
    live.site.write(&file);
    live.run(&["up"], 0);
    load.finish();
}

#[test]
fn an_interrupted_change_goes_on_and_a_failed_one_is_taken_back() {
    let slow = || json!({ "copy_rate": "256KiB" });
    let live = Live::up(slow(), &[("b", "4MiB")]);
    let client = live.client();
    put_row(&client, "p", 1 << 20);
    live.write(slow(), &[("b", "8MiB"), ("c", "4MiB")]);
    let mut up = Process::spawn(live.site.command(&["up"]).process_group(0));
    eventually("rows move", || up.stderr().contains("moving the rows").then_some(()));
    eventually("the drain has begun", || {
        live.status().to_string().contains("told to drain").then_some(())
    });
    // As a terminal does.
    kill_process_group(Pid::from_child(&up.child), Signal::INT).unwrap();
    assert_eq!((up.wait().code(), live.site.nodes().len()), (Some(130), 3));
    assert_says(&up.stderr(), &[r#"node "b" stays drained"#, "error: interrupted"]);
    live.run(&["up"], 0);
    assert_eq!(live.capacities(), [8, 4]);

    live.write(slow(), &[("b", "60TiB"), ("c", "4MiB")]);
    let said = live.run(&["up"], 1);
    assert_says(&said, &["failed to start", "60 TiB", "with its old settings"]);
    assert!(!said.contains("is listening"), "an earlier run's log is shown: {said}");
    live.write(slow(), &[("b", "8MiB"), ("c", "4MiB")]);
    assert_says(&live.run(&["up"], 0), &["already running"]);
    check_row(&client, "p", 1 << 20);
}

const THREE: [(&str, &str); 3] = [("a", "4MiB"), ("b", "4MiB"), ("c", "4MiB")];

#[test]
fn a_renamed_cluster_or_controller_is_refused() {
    let (live, spare) = (Live::up(json!({}), &THREE), reserve_port());
    let (load, nodes) = (SteadyLoad::start(live.client()), live.site.nodes());
    let mut renamed = live.file(json!({ "name": "other" }), &THREE);
    renamed["node"][2]["address"] = spare.local_addr().unwrap().to_string().into();
    let moved = live.file(json!({ "run_dir": "elsewhere" }), &THREE);
    let other_home = live.file(json!({}), &THREE).to_string().replace(r#""a""#, r#""z""#);
    for file in [renamed.clone(), moved, serde_json::from_str(&other_home).unwrap()] {
        live.site.write(&file);
        for arguments in [&["up", "--dry-run"][..], &["up"]] {
            assert_says(&live.run(arguments, 2), &[&live.address("a"), "nothing was touched"]);
        }
    }
    assert_eq!(live.site.nodes(), nodes);
    load.finish();

    // The units would follow a new, empty controller.
    live.kill("a");
    live.site.write(&renamed);
    assert_says(&live.run(&["up"], 2), &["nothing was touched"]);
    live.write(json!({}), &THREE);
}

#[test]
fn down_finds_a_controller_whose_address_has_changed_in_the_file() {
    let (live, spare) = (Live::up(json!({}), &THREE), reserve_port());
    put_row(&live.client(), "p", 1000);
    let mut file = live.file(json!({}), &THREE[..2]);
    file["node"][0]["address"] = spare.local_addr().unwrap().to_string().into();
    live.site.write(&file);
    assert_says(&live.run(&["up"], 2), &["--discard"]);
    assert_says(&live.run(&["down"], 1), &["1 row", &live.address("a")]);
    assert!(!live.run(&["down", "--discard"], 0).contains("not running"));
    assert_eq!(live.site.nodes(), [0; 0]);
}

#[test]
fn nodes_swap_addresses_and_go_back_if_they_cannot_start() {
    let live = Live::up(json!({}), &THREE);
    let load = SteadyLoad::start(live.client());
    let swapped = |memory| {
        let mut file = live.file(json!({}), &[("a", "4MiB"), ("b", memory), ("c", memory)]);
        file["node"][1]["address"] = live.address("c").into();
        file["node"][2]["address"] = live.address("b").into();
        live.site.write(&file);
    };
    swapped("60TiB");
    assert_eq!(live.run(&["up"], 1).matches("with its old settings").count(), 2);
    eventually("both are back", || (live.capacities() == [4; 3]).then_some(()));
    swapped("4MiB");
    let planned = printed(&mut live.site.command(&["up", "--dry-run"]));
    let [b, c] = ["b", "c"].map(|node| live.address(node));
    let restart =
        |node, old, new| format!("node {node:?} will restart, for:\n  address: {old} -> {new}\n");
    assert_eq!(planned, restart("b", &b, &c) + &restart("c", &c, &b));
    live.run(&["up"], 0);
    assert_says(&live.run(&["up"], 0), &["already running"]);
    load.finish();
}

#[test]
fn up_tells_of_lost_rows_and_the_others_can_be_saved() {
    let live = Live::up(json!({}), &[("b", "4MiB")]);
    let client = live.client();
    put_row(&client, "first", 1000);
    live.kill("b");
    assert_says(&live.run(&["up"], 0), &[r#"has lost 1 row (1000 B), in partition "first""#]);
    put_row(&client, "second", 1000);
    live.kill("b");
    live.write(json!({}), &[("c", "4MiB")]);
    assert_says(
        &live.run(&["up"], 0),
        &[r#"node "b" has left the file, and is not running"#, "has lost 2 rows"],
    );

    client.put("second", batch(&["whole"], sample(1000, 1))).unwrap();
    let ask = |arguments: &[&str]| harness::json(&mut live.site.command(arguments));
    assert_eq!(ask(&["ls", "--file"])["partitions"][1]["lost_rows"], 1);
    let rows = ask(&["ls", "second", "--file"])["rows"].take();
    assert_eq!([&rows[0]["lost"], &rows[1]["lost"]], [true, false]);
    assert_eq!(ask(&["ls", "second", "--lost", "--file"])["rows"], json!([rows[0]]));

    let said = live.run(&["down"], 1);
    assert_says(&said, &["1 row (1000 B) would be lost", "2 rows already lost"]);
    for step in said.split('`').filter_map(|part| part.strip_prefix("tensorferry ")) {
        let mut command = harness::tensorferry(&Vec::from_iter(step.split(' ')));
        command.env_remove("TENSORFERRY_TOKEN").env("XDG_STATE_HOME", live.site.folder.path());
        expect_exit(command.current_dir(live.site.folder.path()), 0);
    }
    assert_eq!(client.load_checkpoint(live.site.folder.path().join("DIR")).unwrap().rows, 1);
}

#[test]
fn down_says_when_too_few_nodes_are_left_for_a_put() {
    let live = Live::up(json!({ "replicas": 2 }), &THREE);
    assert!(!live.run(&["down", "--name", "b"], 0).contains("warning"));
    assert_says(&live.run(&["down", "--name", "c"], 0), &["every put fails", "on 2 nodes"]);
}

#[test]
fn a_planned_change_logs_no_warning() {
    let live = Live::up(json!({}), &THREE);
    let load = SteadyLoad::start(live.client());
    live.write(json!({ "placement": "hash" }), &[("a", "4MiB"), ("b", "8MiB")]);
    live.run(&["up"], 0);
    load.finish();
    let log = printed(&mut live.site.command(&["logs", "--name", "a"]));
    assert!(log.contains("was drained, and has stopped") && !log.contains("WARN"), "{log}");
}

/// Gives the first units a disk of this size in this folder.
fn write_with_disks(live: &Live, cluster: Value, units: &[(&str, &str)], disks: &[(&str, &str)]) {
    let mut file = live.file(cluster, units);
    for (at, (size, folder)) in disks.iter().enumerate() {
        file["actor"][at]["disk"] = (*size).into();
        file["actor"][at]["disk_dir"] = json!(live.site.folder.path().join(folder));
    }
    live.site.write(&file);
}

#[test]
fn rows_on_disks_outlive_down_even_with_discard() {
    for cluster in [json!({}), json!({ "state_dir": "state" })] {
        let (live, units) = (Live::new(), &THREE[..2]);
        write_with_disks(&live, cluster, units, &[("32MiB", "disks"); 2]);
        live.run(&["up"], 0);
        let (client, partitions) = (live.client(), ["p", "q", "r", "s"]);
        partitions.iter().for_each(|partition| put_row(&client, partition, 100_000));
        client.close();
        for down in [&["down"][..], &["down", "--discard"]] {
            assert_says(&live.run(down, 0), &["the disk folders stay"]);
            assert_eq!(live.site.nodes(), [0; 0]);
            live.run(&["down"], 0);
            assert!(!live.run(&["up"], 0).contains("lost"));
            let client = live.client();
            partitions.iter().for_each(|partition| check_row(&client, partition, 100_000));
        }
    }
}

#[test]
fn down_with_a_file_that_leaves_the_disks_out_keeps_their_journal() {
    let (live, units) = (Live::new(), &THREE[..2]);
    write_with_disks(&live, json!({}), units, &[("32MiB", "disks"); 2]);
    live.run(&["up"], 0);
    put_row(&live.client(), "p", 100_000);
    live.run(&["down"], 0);
    write_with_disks(&live, json!({}), units, &[]);
    live.run(&["down"], 0);
    write_with_disks(&live, json!({}), units, &[("32MiB", "disks"); 2]);
    live.run(&["up"], 0);
    check_row(&live.client(), "p", 100_000);
}

#[test]
fn down_refuses_for_rows_that_no_disk_has_and_stops_one_node_on_its_disk() {
    let live = Live::up(json!({}), &[("c", "4MiB")]);
    let client = live.client();
    put_row(&client, "p", 100_000);
    write_with_disks(&live, json!({}), &[("b", "4MiB"), ("c", "4MiB")], &[("32MiB", "disks")]);
    live.run(&["up"], 0);
    assert_says(&live.run(&["down"], 1), &[r#"unit "on-c-0" has no disk"#]);
    live.run(&["down", "--name", "c"], 0);
    assert_says(&live.run(&["down", "--name", "b"], 0), &["of rows stay on its disks"]);
    live.run(&["up"], 0);
    check_row(&client, "p", 100_000);
    live.run(&["down"], 0);
}

#[test]
fn a_node_restarts_on_its_disk_unless_that_moves_shrinks_or_goes() {
    let live = Live::new();
    let write = |memory, disks: &[_]| write_with_disks(&live, json!({}), &[("b", memory)], disks);
    write("4MiB", &[("32MiB", "first")]);
    live.run(&["up"], 0);
    let load = SteadyLoad::start(live.client());
    write("8MiB", &[("64MiB", "first")]);
    let said = live.run(&["up"], 0);
    assert_says(&said, &["on-b-0 disk: 32 MiB -> 64 MiB", "flushing"]);
    assert!(!said.contains("moving") && !said.contains("lost"), "{said}");

    let changes = [
        (&[("64MiB", "second")][..], "disk_dir: "),
        (&[("32MiB", "second")], "-> 32 MiB"),
        (&[], "-> unset"),
    ];
    for (disks, difference) in changes {
        write("8MiB", disks);
        assert_says(&live.run(&["up"], 2), &[difference, "nowhere to go"]);
    }
    for (disks, _) in changes {
        write_with_disks(&live, json!({}), &[("b", "8MiB"), ("c", "4MiB")], disks);
        assert_says(&live.run(&["up"], 0), &[r#"moving the rows off node "b""#]);
        write("8MiB", disks);
        live.run(&["up"], 0);
    }
    load.finish();
}

#[test]
fn a_lone_node_with_a_disk_is_upgraded_under_load() {
    let live = Live::new();
    write_with_disks(&live, json!({}), &[("a", "4MiB")], &[("32MiB", "disks")]);
    live.run(&["up"], 0);
    let (load, build) = (SteadyLoad::start(live.client()), another_build(live.site.folder.path()));
    assert_says(
        &complaint(&mut live.site.command_of(&build, &["up"]), 0),
        &["build: ", "flushing"],
    );
    load.finish();
    assert!(!printed(&mut live.site.command(&["events"])).contains("copies_short"));
}

#[test]
fn a_controller_without_a_journal_is_not_restarted_over_rows() {
    let live = Live::up(json!({ "state_dir": false }), &[("b", "4MiB")]);
    put_row(&live.client(), "p", 1000);
    live.write(json!({ "state_dir": false, "placement": "hash" }), &[("b", "4MiB")]);
    assert_says(&live.run(&["up"], 2), &["placement: spread -> hash", "keeps no journal"]);
    assert_says(&live.run(&["down", "--name", "a"], 1), &["1 row"]);
}

#[test]
fn down_refuses_to_lose_rows_but_not_a_cache() {
    let live = Live::up(json!({}), &[("b", "4MiB")]);
    let client = live.client();
    let cache = Retention::Cache { expire_after: None, capacity_bytes: None };
    client.set_retention("cache", cache).unwrap();
    ["cache", "p"].into_iter().for_each(|partition| put_row(&client, partition, 1000));
    assert_says(&live.run(&["down"], 1), &["1 row (1000 B)", "checkpoint save", "--discard"]);
    assert_says(&live.run(&["down", "--name", "b"], 1), &["rows would be lost"]);
    assert_says(&live.run(&["down", "--name", "z"], 2), &[r#"no node "z""#]);

    live.write(json!({}), &[("b", "4MiB"), ("c", "4MiB")]);
    live.run(&["up"], 0);
    for node in ["b", "a"] {
        live.run(&["down", "--name", node], 0);
    }
    assert_says(&live.run(&["down"], 1), &["the controller is not running"]);
    live.run(&["up"], 0);
    check_row(&client, "p", 1000);
    client.clear_partition("p").unwrap();
    live.run(&["down"], 0);
    assert_eq!(live.site.nodes(), [0; 0]);
}

#[test]
fn sigterm_moves_what_fits_and_logs_what_does_not() {
    let live = Live::up(json!({ "copy_rate": "1KiB" }), &[("b", "4MiB")]);
    let client = live.client();
    put_row(&client, "small", 1 << 19);
    put_row(&client, "large", 2 << 20);
    live.write(json!({ "copy_rate": "1KiB" }), &[("b", "4MiB"), ("c", "1MiB")]);
    live.run(&["up"], 0);
    super::local::signal(live.process("b"), Signal::TERM);
    eventually("node b has ended", || (live.site.nodes().len() == 2).then_some(()));
    check_row(&client, "small", 1 << 19);
    let log = printed(&mut live.site.command(&["logs", "--name", "b"]));
    assert_says(&log, &["2 MiB of rows could not be moved"]);
    eventually("the loss is an event", || {
        printed(&mut live.site.command(&["events"])).contains("rows_lost").then_some(())
    });
}

#[test]
fn a_long_log_is_rotated_and_still_shown() {
    let live = Live::up(json!({}), &[]);
    let log = live.folder("a").join("log");
    expect_exit(command("sh").args(["-c", r#"yes filler | head -c 17M >>"$0""#]).arg(&log), 0);
    eventually("the log is rotated", || (fs::metadata(&log).ok()?.len() < 1 << 20).then_some(()));
    live.run(&["down"], 0);
    assert_says(&fs::read_to_string(&log).unwrap(), &["stopping"]);
    assert_says(&printed(&mut live.site.command(&["logs", "-n9"])), &["filler", "stopping"]);
}

#[test]
#[ignore = "needs a build of the first release: make test-upgrade"]
fn the_first_release_is_upgraded_by_the_steps_that_up_prints() {
    let Some(first) = env::var_os("FIRST_RELEASE").map(PathBuf::from) else {
        return harness::skip("FIRST_RELEASE names no command; `make test-upgrade` builds it");
    };
    let live = Live::new();
    live.write(json!({ "token_file": "token" }), &[("b", "16MiB")]);
    fs::write(live.site.folder.path().join("token"), harness::TOKEN).unwrap();
    expect_exit(&mut live.site.command_of(&first, &["up"]), 0);
    let stress = |program: &str, role| {
        let mut stress = command(program);
        stress.args(["stress", "--address", &live.address("a"), "--role", role]);
        expect_exit(stress.args(["--max-requests", "20", "--value-length", "100000"]), 0);
    };
    stress(first.to_str().unwrap(), "prefill");

    let (nodes, said) = (live.site.nodes(), live.run(&["up"], 2));
    assert_says(&said, &["wire version 1", "nothing was touched"]);
    assert_says(&live.run(&["down"], 1), &["wire version 1"]);
    assert_eq!(live.site.nodes(), nodes);
    let steps = Vec::from_iter(said.lines().filter_map(|line| line.strip_prefix("  tensorferry")));
    assert_eq!(steps.len(), 4);
    for (at, step) in steps.into_iter().enumerate() {
        let mut shell = command("sh");
        shell
            .args(["-c", &format!("\"$0\" {step}")])
            .env("XDG_STATE_HOME", live.site.folder.path());
        shell.arg(if at == 0 { first.clone() } else { harness::BINARY.into() });
        expect_exit(shell.current_dir(live.site.folder.path()), 0);
    }
    stress(harness::BINARY, "decode");
}
