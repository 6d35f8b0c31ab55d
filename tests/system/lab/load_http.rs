use std::{collections::BTreeSet, fs, thread::sleep, time::Duration};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{servers::*, *};
use crate::harness::{
    BINARY, Cluster, Process, TwoHosts, complaint, eventually, reserve_port, storage,
};

fn load(url: &str, arguments: &str) -> Command {
    run(&format!("load --url {url} {arguments}"))
}

fn fine(_: usize, _: &Seen) -> Option<String> {
    sleep(Duration::from_millis(2));
    reply(200, "ok")
}

fn two_nodes() -> Cluster {
    Cluster::deploy(&["a", "b"], &storage("store", "a", "16MiB"))
}

#[test]
#[ignore = "needs nginx: make test-lab"]
fn counts_and_failed_ids_equal_those_in_the_log_of_nginx() {
    let nginx =
        Nginx::start(false, "keepalive_requests 50; if ($unlucky) { return 503; } return 200 ok;");
    let arguments = "--workers 3 --stage 1s:4:20 --stage 1s:10:50 --list-failures 100000";
    let result = document(&mut load(&format!("http://{}", nginx.address), arguments), 1);
    let log = nginx.log();
    assert_eq!(metric(&result, "requests"), log.len() as f64);
    assert_eq!(log.iter().map(|(id, _)| id).collect::<BTreeSet<_>>().len(), log.len());
    let refused = log.iter().filter(|(_, status)| status == "503").map(|(id, _)| id.as_str());
    let listed = items(&result["failed_requests"]).iter().map(|one| one["id"].as_str().unwrap());
    let refused: BTreeSet<_> = refused.collect();
    assert_eq!(listed.collect::<BTreeSet<_>>(), refused);
    assert_eq!(result["failures_by_status"], json!({"503": refused.len()}));
}

#[test]
#[ignore = "needs nginx and openssl: make test-lab"]
fn https_works_with_a_trusted_certificate_and_fails_without() {
    let nginx = Nginx::start(true, "return 200 ok;");
    let load = || load(&format!("https://{}", nginx.address), "--stage 1s:2 --rate 10");
    document(load().arg("--ca-file").arg(nginx.folder.path().join("ca.pem")), 0);
    assert_says(&document(&mut load(), 1)["failed_requests"][0]["message"], "certificate");
    assert_eq!(nginx.log().len(), 10);
}

#[test]
fn stages_seconds_and_totals_all_add_up_to_what_the_server_saw() {
    let server = Scripted::start(fine);
    let mut command = load(&format!("{}/v1/x?a=b", server.url), "--workers 2 --scenario");
    command.arg(crate::harness::repository().join("tests/system/lab/samples/scenario-1.toml"));
    let result = document(command.args(["--body", r#"{"n": 1}"#, "--header", "X-Team: a b"]), 0);
    let seen = server.seen.lock();
    assert_eq!(
        (metric(&result, "requests"), metric(&result, "failures")),
        (seen.len() as f64, 0.0)
    );
    for list in ["stages", "history"] {
        assert_eq!(each(&result[list], "/requests").iter().sum::<u64>(), seen.len() as u64);
    }
    assert_eq!(each(&result["stages"], "/users"), [2, 8]);
    assert_eq!(each(&result["history"], "/users")[..3], [2, 8, 8]);
    assert!(metric(&result, "p50_seconds") >= 0.002);
    let ids: BTreeSet<_> = seen.iter().map(|one| one.header("x-request-id").unwrap()).collect();
    assert_eq!(ids.len(), seen.len());
    assert!(seen[0].head.starts_with("POST /v1/x?a=b HTTP/1.1"));
    let headers = ["content-type", "x-team"].map(|name| seen[0].header(name).unwrap());
    assert_eq!((headers, &*seen[0].body), (["application/json", "a b"], r#"{"n": 1}"#));
}

#[test]
fn open_loop_latency_counts_the_time_that_a_request_waited_for_its_turn() {
    let server = Scripted::start(|number, _| {
        sleep(Duration::from_secs(if number == 0 { 2 } else { 0 }));
        reply(200, "")
    });
    let result = document(&mut load(&server.url, "--stage 1s:1:1 --rate 50 --max-p50 1s"), 1);
    assert_eq!((metric(&result, "requests"), server.count()), (50.0, 50));
    assert!(metric(&result, "p50_seconds") >= 1.4 && metric(&result, "failures") == 0.0);
    assert_says(&result["problems"][0], "above --max-p50 1 s");
}

#[test]
fn open_loop_sends_every_arrival_however_workers_and_users_divide() {
    let server = Scripted::start(fine);
    let stages = "--stage 0.5s:7 --stage 0.2s:0 --stage 0.5s:2";
    let result = document(&mut load(&server.url, &format!("{stages} --rate 40 --workers 3")), 0);
    assert_eq!((each(&result["stages"], "/requests"), server.count()), (vec![20, 0, 20], 40));
}

#[test]
fn the_earliest_failures_are_listed_in_order_and_all_are_counted_by_cause() {
    let server = Scripted::start(|number, _| match number % 4 {
        0 => reply(500, "out of\nmemory"),
        1 => None,
        2 => {
            Some("HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n".into())
        }
        _ => Some("this is not HTTP\r\n\r\n".into()),
    });
    let result = document(&mut load(&server.url, "--stage 1s:1 --rate 20 --list-failures 4"), 1);
    assert_eq!(result["failures_by_status"], json!({"500": 5, "interrupted": 10}));
    let listed = items(&result["failed_requests"]);
    let starts = listed.iter().map(|one| one["start_seconds"].as_f64().unwrap());
    assert_eq!(starts.collect::<Vec<_>>(), [0.0, 0.05, 0.15, 0.2]);
    assert_eq!(listed[0]["id"], server.seen.lock()[0].header("x-request-id").unwrap());
    assert_eq!(
        (&listed[0]["status"], &listed[0]["message"]),
        (&json!("500"), &json!("out of memory"))
    );
}

#[test]
fn a_reply_that_never_ends_and_a_closed_port_are_failures() {
    let server =
        Scripted::start(|_, _| Some("HTTP/1.1 200 X\r\nContent-Length: 9\r\n\r\nhalf".into()));
    let result = document(&mut load(&server.url, "--stage 1s:1 --rate 20 --timeout 300ms"), 1);
    let count = |status: &str| result["failures_by_status"][status].as_u64().unwrap();
    assert_eq!(count("timed_out") + count("unsent"), 20);
    let closed = reserve_port();
    let url = format!("http://{}", closed.local_addr().unwrap());
    let result = document(&mut load(&url, "--stage 1s:1 --rate 3"), 1);
    assert_eq!(result["failures_by_status"], json!({"unavailable": 3}));
}

#[test]
fn the_token_reaches_the_server_and_nothing_that_is_printed_or_written() {
    let server = Scripted::start(|number, seen| {
        let echo = seen.header("authorization").unwrap();
        // The second echo straddles the end of what is quoted.
        reply(401, &format!("{}{}", "x".repeat(number % 2 * 280), echo.replace('/', "\\/")))
    });
    let (cluster, folder) = (two_nodes(), TempDir::new().unwrap());
    let files = "--output r.json --report r.html --csv r.csv";
    let mut command = load(&server.url, &format!("--stage 1s:2 --rate 4 {files} --deployment"));
    command.arg(cluster.file()).current_dir(&folder).env("TENSORFERRY_LOG", "trace");
    let output = expect_exit(command.env("TENSORFERRY_BEARER_TOKEN", "hush/0123456789abcdef"), 1);
    let sent = server.seen.lock()[0].header("authorization").unwrap().to_owned();
    assert_eq!(sent, "Bearer hush/0123456789abcdef");
    let written =
        fs::read_dir(&folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
    let logs = cluster.nodes.iter().map(|node| node.stderr().into_bytes());
    let all = written.chain(logs).chain([output.stdout, output.stderr]).flatten().collect();
    let all = String::from_utf8(all).unwrap();
    assert!(all.contains("Bearer [hidden]") && !all.contains("hush"), "{all}");
}

#[test]
fn ctrl_c_still_writes_the_result() {
    let (server, folder) = (Scripted::start(fine), TempDir::new().unwrap());
    let mut command = load(&server.url, "--stage 10min:3 --stage 1s:1 --json --report r.html");
    let mut load = Process::spawn(command.current_dir(&folder));
    eventually("live figures appear", || load.stderr().contains("requests/s").then_some(()));
    load.signal(Signal::INT);
    assert_eq!(load.wait().code(), Some(1));
    let result: Value = serde_json::from_str(&load.stdout()).unwrap();
    assert_eq!((&result["interrupted"], items(&result["stages"]).len()), (&json!(true), 1));
    let abandoned = result["abandoned_requests"].as_f64().unwrap();
    assert_eq!(metric(&result, "requests") + abandoned, server.count() as f64);
    assert_says(fs::read_to_string(folder.path().join("r.html")).unwrap(), "interrupted after");
}

#[test]
fn a_lost_worker_is_reported_while_the_others_go_on() {
    let (server, mut cluster) = (Scripted::start(fine), two_nodes());
    let mut command = load(&server.url, "--stage 10min:2 --json --deployment");
    let mut load = Process::spawn(command.arg(cluster.file()));
    eventually("load arrives", || (server.count() > 20).then_some(()));
    cluster.nodes[1].kill();
    eventually("it is noticed", || load.stderr().contains("lost worker 1 on b").then_some(()));
    let before = server.count();
    eventually("load goes on", || (server.count() > before + 20).then_some(()));
    load.signal(Signal::TERM);
    assert_eq!(load.wait().code(), Some(1));
    let result: Value = serde_json::from_str(&load.stdout()).unwrap();
    assert_eq!(each(&result["lost_workers"], "/worker"), [1]);
}

#[test]
fn the_wait_for_workers_ends_by_saying_how_many_came() {
    let (server, mut cluster) = (Scripted::start(fine), two_nodes());
    cluster.nodes[1].kill();
    let (file, url) = (cluster.file(), &server.url);
    let load = |wait| {
        load(
            url,
            &format!("--stage 1s:3 --workers 3 --wait-time {wait} --deployment {}", file.display()),
        )
    };
    assert_says(complaint(&mut load("4s"), 2), "2 of 3 workers came within 4 s; b: ");
    assert_eq!(server.count(), 0);
    let mut waiting = Process::spawn(&mut load("60s"));
    cluster.nodes[1] = cluster.start_node("b");
    assert!(waiting.wait().success());
}

#[test]
fn load_on_nodes_ends_with_its_coordinator() {
    let (server, cluster) = (Scripted::start(fine), two_nodes());
    let mut load =
        Process::spawn(load(&server.url, "--stage 10min:2 --deployment").arg(cluster.file()));
    eventually("load arrives", || (server.count() > 20).then_some(()));
    load.kill();
    eventually("the workers' threads end", || {
        let threads = cluster.nodes.iter().flat_map(|node| {
            fs::read_dir(format!("/proc/{}/task", node.child.id())).unwrap().flatten()
        });
        let mut names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
        names.all(|name| name != "ferry-lab\n").then_some(())
    });
}

#[test]
fn a_node_that_lets_anyone_in_sends_no_http_load() {
    let Some(hosts) = TwoHosts::create() else { return };
    let folder = TempDir::new().unwrap();
    let cluster = "cluster.insecure = true\nnode = [{name = 'a', address = '192.0.2.1:7400'}]\n\
                   [[actor]]\nname = 'c'\nkind = 'controller'\n";
    fs::write(folder.path().join("c.toml"), format!("{cluster}{}", storage("s", "a", "8MiB")))
        .unwrap();
    let on = |host, arguments: &str| {
        let mut command = hosts.command(host, BINARY);
        command.args(arguments.split(' ')).current_dir(&folder).env_remove("TENSORFERRY_TOKEN");
        command
    };
    let _node = Process::listening(&mut on(0, "node c.toml --name a"));
    let load = "load --stage 1s:1 --rate 5 --deployment c.toml";
    assert_eq!(metric(&document(&mut on(1, load), 0), "requests"), 5.0);
    let refusal = complaint(&mut on(1, &format!("{load} --url http://192.0.2.1:7400")), 2);
    assert_says(refusal, "sends no HTTP load");
}

#[test]
fn bad_settings_are_refused_before_any_request() {
    let server = Scripted::start(fine);
    for (arguments, cause) in [
        ("--stage 10", "DURATION:USERS:SPAWN_RATE"),
        ("--stage 1s:1:0", "stage 1: the spawn rate"),
        ("--stage 1s:1 --rate NaN", "the rate must be"),
        ("--stage 1s:1 --workers 5000", "limit of 1024"),
        ("--stage 1s:1 --body {oops", "not valid JSON"),
        ("--stage 1s:1 --header X-Request-ID:1", "each request has its own"),
        ("--stage 1s:1 --report /nonexistent/r.html", "cannot write"),
        ("--scenario /dev/null", "its name gives no format"),
    ] {
        assert_says(complaint(&mut load(&server.url, arguments), 2), cause);
    }
    assert_eq!(server.count(), 0);
}
