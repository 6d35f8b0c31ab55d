//! `serve`, `node` and `bench`, as users type them.

use std::{fs, net::TcpListener};

use rustix::process::Signal;
use serde_json::{Value, json};
use tensorferry::{Query, Transport};

use crate::harness::{
    BINARY, Cluster, Process, TwoHosts, batch, complaint, connect, eventually, json, repository,
    sample, skip, tensorferry,
};

fn links(result: &Value) -> Vec<String> {
    let link = |link: &Value| {
        ["from", "to", "transport"].map(|member| link[member].as_str().unwrap()).join(" ")
    };
    result["links"].as_array().unwrap().iter().map(link).collect()
}

#[test]
fn bench_starts_its_own_cluster_and_reports_in_the_shared_format() {
    for (transport, used) in [("zmq", "zmq"), ("SHM", "shm"), ("auto", "shm")] {
        let arguments = [
            "bench", "--rows", "33", "--cols", "5000", "--fields", "3", "--dtype", "bf16",
            "--ragged",
        ];
        let result =
            json(tensorferry(&arguments).args(["--repeats", "2", "--transport", transport]));
        assert_eq!(
            [&result["format"], &result["benchmark"], &result["verified"]],
            [&json!(1), &json!("bench"), &json!(true)]
        );
        assert_eq!(result["config"]["rows"], 33);
        assert_eq!(
            links(&result),
            [format!("reader store-0 {used}"), format!("writer store-0 {used}")]
        );
        for call in ["put", "get"] {
            assert!(
                result["metrics"][format!("{call}_bytes_per_second")]["value"].as_f64().unwrap()
                    > 0.0
            );
            assert_eq!(result["cases"][0][call]["latency"]["count"], 2);
        }
    }
}

#[test]
fn bad_arguments_exit_2_and_say_why() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let closed = crate::harness::reserve_port();
    let closed = closed.local_addr().unwrap().to_string();
    let example = repository().join("deploy/one-node.toml");
    for (arguments, cause) in [
        (&["bench", "--dtype", "f33"][..], "is not a dtype"),
        (&["bench", "--rows", "0"], "--rows"),
        (&["bench", "--rows", "99999999999"], "past the limit"),
        (&["bench", "--cols", "9999999999"], "does not fit"),
        (&["bench", "--address", &closed], "refused"),
        (&["serve", "--memory", "lots"], "lots"),
        (&["serve", "--listen", "127.0.0.1:0", "--memory", "60TiB"], "memory"),
        (&["serve", "--listen", &taken, "--memory", "8MiB"], "in use"),
        (&["node", example.to_str().unwrap(), "--name", "nobody"], "nobody"),
    ] {
        let said = complaint(&mut tensorferry(arguments), 2);
        assert!(said.contains(cause), "{arguments:?}: {said}");
    }
}

#[test]
fn an_interrupted_or_killed_bench_leaves_no_process() {
    for signal in [Signal::INT, Signal::KILL] {
        let mut bench =
            Process::spawn(&mut tensorferry(&["bench", "--rows", "64", "--repeats", "1000000"]));
        let id = bench.child.id();
        let children = eventually("bench has started its nodes", || {
            let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
            Some(children).filter(|children| children.split_whitespace().count() == 3)
        });
        bench.signal(signal);
        assert!(!bench.wait().success());
        for child in children.split_whitespace() {
            // A process that has ended has no executable, even before it is reaped.
            eventually("each node has ended", || fs::read_link(format!("/proc/{child}/exe")).err());
        }
    }
}

#[test]
fn a_killed_bench_leaves_no_rows_in_the_cluster_that_it_drove() {
    let cluster = Cluster::serve(&["--memory", "64MiB"]);
    let mut bench =
        Process::spawn(&mut cluster.command(&["bench", "--rows", "64", "--repeats", "1000000"]));
    eventually("bench has put rows", || (cluster.memory("used_bytes")[0] > 0).then_some(()));
    bench.kill();
    cluster.wait_for_used_bytes(0);
    let client = cluster.client(Transport::Auto);
    eventually("its partition is gone", || client.partitions().unwrap().is_empty().then_some(()));
}

#[test]
fn host_names_and_ipv6_work() {
    for listen in ["localhost:0", "[::1]:0"] {
        if TcpListener::bind(listen).is_err() {
            return skip(&format!("this machine cannot listen on {listen}"));
        }
        let (_node, address) = Process::listening(&mut tensorferry(&[
            "serve", "--listen", listen, "--memory", "8MiB",
        ]));
        let client = connect(&address, Transport::Zmq);
        client.put("p", batch(&["a"], sample(1 << 20, 1))).unwrap();
        let rows = client.get("p", Query::keys(["a"])).unwrap();
        assert!(rows.field("x").unwrap().contiguous().unwrap() == sample(1 << 20, 1));
    }
}

#[test]
fn the_two_node_example_runs_on_two_hosts() {
    let Some(hosts) = TwoHosts::create() else { return };
    let run = |host, arguments: &[&str]| {
        let mut command = hosts.command(host, BINARY);
        command
            .args(arguments)
            .env("TENSORFERRY_TOKEN", "secret")
            .env("TENSORFERRY_ADDRESS", "192.0.2.1:7400");
        command
    };
    let file = repository().join("deploy/two-nodes.toml");
    let node = |host, name| {
        let mut command = run(host, &["node", file.to_str().unwrap(), "--name", name]);
        // One node listens on another address than the one that it advertises.
        Process::listening(command.env("TENSORFERRY__NODE__B__LISTEN", "0.0.0.0:7400"))
    };
    let _nodes = [node(1, "b"), node(0, "a")];
    eventually("every actor is up", || {
        run(0, &["status"]).output().unwrap().status.success().then_some(())
    });

    let crossed = || {
        let counter =
            hosts.command(1, "cat").arg("/sys/class/net/eth0/statistics/rx_bytes").output();
        String::from_utf8(counter.unwrap().stdout).unwrap().trim().parse::<u64>().unwrap()
    };
    let before = crossed();
    let result = json(&mut run(0, &["bench", "--rows", "256", "--repeats", "1"]));
    assert_eq!(result["verified"], true);
    assert_eq!(
        links(&result),
        ["reader store-0 zmq", "reader store-1 zmq", "writer store-0 zmq", "writer store-1 zmq"]
    );
    // Two passes of 8 MiB crossed once each: the reader is beside the units, and `bench` saw none.
    assert!((16 << 20..20 << 20).contains(&(crossed() - before)));

    let result = json(&mut run(0, &["bench", "--rows", "256", "--transport", "auto"]));
    assert_eq!(
        links(&result),
        ["reader store-0 shm", "reader store-1 shm", "writer store-0 zmq", "writer store-1 zmq"]
    );

    let said =
        complaint(&mut run(0, &["bench", "--rows", "1", "--cols", "1", "--transport", "shm"]), 2);
    assert!(said.contains("shm to unit") && said.contains("another host"), "{said}");
}

#[test]
fn every_command_has_help_and_bash_can_complete_them() {
    let text = |arguments: &[&str]| {
        String::from_utf8(crate::harness::expect_exit(&mut tensorferry(arguments), 0).stdout)
            .unwrap()
    };
    let (help, script) = (text(&["--help"]), text(&["completions", "bash"]));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    for name in names.filter(|&name| name != "help") {
        assert!(text(&[name, "--help"]).contains(&format!("Usage: tensorferry {name}")));
    }
    let complete = "COMP_WORDS=(tensorferry serve --sta) COMP_CWORD=2
                    _tensorferry tensorferry --sta serve; echo $COMPREPLY";
    let mut bash = crate::harness::command("bash");
    assert_eq!(bash.arg("-c").arg(script + complete).output().unwrap().stdout, b"--state-dir\n");
}
