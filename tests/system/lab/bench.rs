use std::fs;

use serde_json::json;
use tensorferry::Transport;

use super::*;
use crate::harness::{Cluster, Process, TOKEN, complaint, eventually, sample, storage};

/// The controller and a unit on `a`, a writer on `b` and a reader on `c`.
fn three_nodes(memory: &str) -> Cluster {
    let clients =
        "[[actor]]\nkind = 'writer'\nnode = 'b'\n[[actor]]\nkind = 'reader'\nnode = 'c'\n";
    Cluster::deploy(&["a", "b", "c"], &(storage("store", "a", memory) + clients))
}

fn bench(cluster: &Cluster, arguments: &str) -> Command {
    run(&format!("bench --address {} {arguments}", cluster.address))
}

#[test]
fn the_table_has_a_row_for_each_size_client_count_call_and_transport() {
    let arguments =
        "bench --sizes 64KiB..256KiB --clients 1,3 --duration 100ms --transport shm,zmq";
    let result = document(&mut run(arguments), 0);
    let mut expected = Vec::new();
    for (call, transport) in [("put", "shm"), ("put", "zmq"), ("get", "shm"), ("get", "zmq")] {
        let cases = ["1 65536", "1 262144", "3 65536", "3 262144"];
        expected.extend(cases.map(|case| format!("{call} {transport} {case}")));
    }
    assert_eq!(rows(&result["table"], &["call", "transport", "clients", "size_bytes"]), expected);
    for row in items(&result["table"]) {
        let number = |name: &str| row.pointer(name).unwrap().as_f64().unwrap();
        let (calls, rate) = (number("/latency/count"), number("/calls_per_second"));
        assert!((number("/bytes_per_second") / number("/size_bytes") / rate - 1.0).abs() < 1e-9);
        assert!(calls / rate > 0.099 && number("/p50_seconds") > 0.0, "{row}");
        assert_eq!(row["p99_seconds"].is_null(), calls < 100.0, "{row}");
    }
    assert_eq!(result["verified"], true);
    assert!(metric(&result, "zmq_get_256KiB_x3_bytes_per_second") > 0.0);
}

#[test]
fn the_tables_calls_are_those_that_the_unit_saw() {
    let cluster = three_nodes("64MiB");
    let result = document(&mut bench(&cluster, "--sizes 1MiB --clients 2 --duration 200ms"), 0);
    let status = cluster.status();
    let unit = items(&status["actors"]).iter().find(|actor| actor["name"] == "store-0").unwrap();
    for (calls, seen) in
        each(&result["table"], "/latency/count").into_iter().zip(["bytes_in", "bytes_out"])
    {
        // Each client makes one or two calls before the clock starts.
        assert!(
            (calls + 2..=calls + 4).contains(&(unit[seen].as_u64().unwrap() >> 20)),
            "{calls}: {unit}"
        );
    }
}

#[test]
fn the_table_reads_from_every_unit_and_not_from_one_by_chance() {
    let result = document(&mut run("bench --sizes 1MiB --units 3 --duration 50ms"), 0);
    let units = ["store-0", "store-1", "store-2"];
    assert_eq!(rows(&result["links"], &["to"]), [units, units].concat());
}

#[test]
fn five_passes_give_no_p99_and_a_hundred_do() {
    let few = document(&mut run("bench --rows 1 --cols 8"), 0);
    let latency = &few["cases"][0]["put"]["latency"];
    assert!(latency["p90_seconds"].is_null() && latency["p99_seconds"].is_null(), "{latency}");
    assert!(few["metrics"]["put_p99_seconds"].is_null() && metric(&few, "put_p50_seconds") > 0.0);
    let many = document(&mut run("bench --rows 1 --cols 8 --repeats 100"), 0);
    assert!(metric(&many, "put_p99_seconds") >= metric(&many, "put_p50_seconds"));
}

#[test]
fn a_table_keeps_within_a_small_store_and_skips_only_what_can_never_fit() {
    let cluster = three_nodes("16MiB");
    let result =
        document(&mut bench(&cluster, "--sizes 1MiB,4MiB,12MiB --clients 6 --duration 300ms"), 0);
    assert_eq!(each(&result["table"], "/size_bytes"), [1 << 20, 4 << 20, 1 << 20, 4 << 20]);
    assert_eq!(rows(&result["skipped"], &["case"]), ["12 MiB with 6 clients"]);
    assert_says(&result["remarks"], "4 MiB with 6 clients: the store was too small");
    assert_eq!(result["verified"], true);
    cluster.wait_for_used_bytes(0);
}

#[test]
fn a_row_that_changes_under_the_tables_gets_fails_the_run() {
    let cluster = three_nodes("16MiB");
    let client = cluster.client(Transport::Auto);
    let mut bench = Process::spawn(&mut bench(&cluster, "--sizes 1MiB --duration 1s --json"));
    let partition = eventually("bench has put its row", || client.partitions().unwrap().pop()).name;
    eventually("bench ends", || {
        let wrong = super::stress::values(&["row-0".into()], sample(1 << 20, 0)).if_present();
        let _ = client.put(&partition, wrong);
        bench.child.try_wait().unwrap()
    });
    let result: Value = serde_json::from_str(&bench.stdout()).unwrap();
    assert_eq!((bench.wait().code(), &result["verified"]), (Some(1), &json!(false)));
    assert_says(&result["problems"], "row-0 of 1048576 bytes: the byte at offset");
}

#[test]
fn it_says_first_which_cluster_it_measures_and_where_the_actors_run() {
    let small = "--rows 1 --cols 8 --repeats 1";
    assert!(printed(&mut run(&format!("bench {small}")), 0).starts_with("cluster: a private one"));
    let cluster = three_nodes("16MiB");
    // A file's token serves, and the file wins over the variable.
    let (file, token) =
        (cluster.folder.path().join("own.toml"), cluster.folder.path().join("token"));
    let text = fs::read_to_string(cluster.file()).unwrap();
    fs::write(&file, format!("cluster.token_file = {token:?}\n{text}")).unwrap();
    fs::write(&token, TOKEN).unwrap();
    let mut by_file = run(&format!("bench {} {small}", file.display()));
    let text = printed(
        by_file.env_remove("TENSORFERRY_TOKEN").env("TENSORFERRY_ADDRESS", "127.0.0.1:1"),
        0,
    );
    let lines = Vec::from_iter(text.lines());
    assert!(lines[0].ends_with(&format!(" at {}", cluster.address)), "{text}");
    assert_eq!(
        lines[1],
        r#"writer "writer" on node b; reader "reader" on node c; 1 unit on node a"#
    );
    assert_eq!(document(&mut by_file, 0)["cluster"]["private"], false);
}

#[test]
fn a_transport_that_cannot_work_does_not_stop_the_others() {
    let clients =
        "[[actor]]\nkind = 'writer'\nrdma.device = 'absent'\n[[actor]]\nkind = 'reader'\n";
    let cluster = Cluster::deploy(&["a"], &(storage("store", "a", "16MiB") + clients));
    for (shape, name) in [("--rows 4", "put"), ("--sizes 4KiB --duration 50ms", "put_4KiB_x1")] {
        let result = document(&mut bench(&cluster, &format!("{shape} --transport rdma,zmq")), 1);
        assert!(metric(&result, &format!("zmq_{name}_bytes_per_second")) > 0.0);
        assert_says(&result["problems"][0], "on rdma failed");
        assert_says(
            complaint(&mut bench(&cluster, &format!("{shape} --transport rdma")), 2),
            "rdma",
        );
    }
}

#[test]
fn no_row_is_left_when_the_writers_node_or_the_command_is_killed() {
    let mut cluster = three_nodes("64MiB");
    let client = cluster.client(Transport::Auto);
    let table = "--sizes 1MiB --clients 4 --duration 10min";
    for (arguments, kills_writer) in
        [("--rows 64 --repeats 1000000", true), (table, true), (table, false)]
    {
        let mut bench = Process::spawn(&mut bench(&cluster, arguments));
        eventually("bench has put rows", || client.partitions().unwrap().pop());
        if kills_writer {
            cluster.nodes[1].kill();
            assert_eq!(bench.wait().code(), Some(2));
            assert!(client.partitions().unwrap().is_empty());
            cluster.nodes[1] = cluster.start_node("b");
        }
        bench.kill();
        cluster.wait_for_used_bytes(0);
        eventually("its partition is gone", || {
            client.partitions().unwrap().is_empty().then_some(())
        });
    }
}

#[test]
fn bad_settings_of_a_table_or_matrix_are_refused() {
    for (arguments, cause) in [
        ("--sizes 1MiB..4KiB", "from its smaller size"),
        ("--sizes 0", "more than 0"),
        ("--sizes 4KiB..", "is not a size"),
        ("--sizes 1TiB", "does not fit"),
        ("--clients 0", "--clients"),
        ("--duration 0", "more than 0"),
        ("--sizes 4KiB --rows 3", "cannot be used with"),
        ("--matrix --clients 2", "cannot be used with"),
        ("--matrix --sizes 1MiB,2MiB", "one size"),
        ("--transport zmq,zmq", "names zmq twice"),
        ("absent.toml", "absent.toml"),
        ("c.toml --address 127.0.0.1:1", "cannot be used with"),
    ] {
        assert_says(complaint(&mut run(&format!("bench {arguments}")), 2), cause);
    }
}
