//! `up` and `down` on this host, which needs no ssh.

use std::{fs, net::TcpListener};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tensorferry::{ErrorKind, Query};
use tokio::net::TcpSocket;

use super::{ODD, Site, assert_says, printed};
use crate::harness::{
    self, Process, batch, command, complaint, eventually, expect_exit, reserve_port, sample,
    tensorferry,
};

fn address(port: &TcpSocket) -> String {
    port.local_addr().unwrap().to_string()
}

/// A controller and a writer on `a`, and a unit on `b`.
fn two_nodes(ports: &[TcpSocket; 2]) -> Value {
    json!({
        "node": [
            { "name": "a", "address": address(&ports[0]) },
            { "name": "b", "address": address(&ports[1]) },
        ],
        "actor": [
            { "kind": "controller", "node": "a" },
            { "kind": "writer", "node": "a" },
            { "name": "store", "kind": "storage", "node": "b", "memory": "4MiB" },
        ],
    })
}

fn ports() -> [TcpSocket; 2] {
    [reserve_port(), reserve_port()]
}

pub(super) fn signal(id: u32, signal: Signal) {
    kill_process(Pid::from_raw(id as i32).unwrap(), signal).unwrap();
}

#[test]
fn a_second_up_changes_nothing_and_one_after_an_edit_only_adds() {
    let (ports, third) = (ports(), reserve_port());
    let mut file = two_nodes(&ports);
    let site = Site::new(&file);
    let up = harness::json(&mut site.command(&["up"]));
    assert_eq!(up["started"], json!(["a", "b"]));
    assert_eq!(up["links"], json!([{ "from": "writer", "to": "store-0", "transport": "shm" }]));
    let client = site.client(&address(&ports[0]));
    client.put_from("p", &batch(&["kept"], sample(1000, 1))).unwrap();
    let nodes = site.nodes();
    assert_eq!(nodes.len(), 2);

    assert_eq!(harness::json(&mut site.command(&["up"]))["started"], json!([]));
    let mut rekeyed = site.command(&["up"]);
    assert_says(&complaint(rekeyed.env("TENSORFERRY_TOKEN", "new"), 2), &["another token"]);
    assert_eq!(site.nodes(), nodes);

    file["node"].as_array_mut().unwrap().push(json!({ "name": "c", "address": address(&third) }));
    let more = json!({ "name": "more", "kind": "storage", "node": "c", "memory": "4MiB" });
    file["actor"].as_array_mut().unwrap().push(more);
    site.write(&file);
    let up = harness::json(&mut site.command(&["up"]));
    assert_eq!((&up["started"], &up["links"][1]["to"]), (&json!(["c"]), &json!("more-0")));
    let rows = client.get("p", Query::keys(["kept"])).unwrap();
    assert_eq!(rows.field("x").unwrap().contiguous().unwrap()[..], sample(1000, 1)[..]);

    expect_exit(&mut site.command(&["down", "--discard"]), 0);
    assert_eq!(site.nodes(), [0; 0]);
    assert_eq!(harness::json(&mut site.command(&["down"]))["nodes"][0]["outcome"], "not_running");
}

fn kill_node(site: &Site, name: &str) {
    let named = super::processes_with("cmdline", &format!("\0--name={name}\0"));
    let id = site.nodes().into_iter().find(|id| named.contains(id)).unwrap();
    signal(id, Signal::KILL);
    eventually("the node has ended", || (!site.nodes().contains(&id)).then_some(()));
}

/// How many journals `up` has under the site's folder.
fn journals(site: &Site) -> usize {
    printed(command("find").arg(site.folder.path()).args(["-name", "journal.json"])).lines().count()
}

#[test]
fn rows_outlive_the_controller_but_not_down_and_the_token_outlives_both() {
    let (ours, theirs) = (ports(), ports());
    let (file, home) = (two_nodes(&ours), address(&ours[0]));
    let site = Site::new(&file);
    let token = || printed(&mut site.command(&["token"]));
    expect_exit(&mut site.command(&["up"]), 0);
    let (client, first_token) = (site.client(&home), token());
    client.put_from("p", &batch(&["kept"], sample(1000, 1))).unwrap();
    kill_node(&site, "a");
    expect_exit(&mut site.command(&["up"]), 0);

    site.write(&two_nodes(&theirs));
    expect_exit(&mut site.command(&["up"]), 0);
    assert_eq!(
        (journals(&site), site.client(&address(&theirs[0])).list("p").unwrap().len()),
        (2, 0)
    );
    assert_ne!(token(), first_token);
    expect_exit(&mut site.command(&["down"]), 0);
    site.write(&file);

    let rows = client.get("p", Query::keys(["kept"])).unwrap();
    assert_eq!(rows.field("x").unwrap().contiguous().unwrap()[..], sample(1000, 1)[..]);
    // A client from before would make the next cluster's status fail.
    client.close();
    expect_exit(&mut site.command(&["down", "--discard"]), 0);
    assert_eq!(journals(&site), 0);
    expect_exit(&mut site.command(&["up"]), 0);
    assert_eq!((token(), site.client(&home).list("p").unwrap().len()), (first_token, 0));
    let mut status = tensorferry(&["status", "--address", &home]);
    expect_exit(
        status.env_remove("TENSORFERRY_TOKEN").env("XDG_STATE_HOME", site.folder.path()),
        0,
    );
}

#[test]
fn the_rows_on_the_controllers_own_node_are_lost_by_name() {
    let ports = ports();
    let mut file = two_nodes(&ports);
    file["actor"][2]["node"] = "a".into();
    let site = Site::new(&file);
    expect_exit(&mut site.command(&["up"]), 0);
    let client = site.client(&address(&ports[0]));
    client.put_from("p", &batch(&["gone"], sample(1000, 1))).unwrap();
    kill_node(&site, "a");
    expect_exit(&mut site.command(&["up"]), 0);
    let error = client.get("p", Query::keys(["gone"])).unwrap_err();
    assert_eq!((error.kind(), error.subjects()), (ErrorKind::Lost, &["gone".to_owned()][..]));
}

#[test]
fn down_keeps_a_named_journal_and_false_asks_for_none() {
    let ports = ports();
    let mut file = two_nodes(&ports);
    let site = Site::new(&file);
    for (state_dir, kept) in [(json!(false), 0), (json!("state"), 1)] {
        file["cluster"] = json!({ "state_dir": state_dir });
        site.write(&file);
        expect_exit(&mut site.command(&["up"]), 0);
        assert_eq!(journals(&site), kept);
        expect_exit(&mut site.command(&["down"]), 0);
        assert_eq!(journals(&site), kept);
    }
}

#[test]
fn a_node_that_fails_to_start_shows_its_log_and_takes_the_others_down() {
    let ports = ports();
    let site = Site::new(&two_nodes(&ports));
    let _squatter = TcpListener::bind(address(&ports[1])).unwrap();
    let said = complaint(&mut site.command(&["up"]), 1);
    assert_says(&said, &[r#"node "b" on this host failed to start"#, "cannot listen on"]);
    assert_eq!((site.nodes(), journals(&site)), (vec![], 0));
}

#[test]
fn up_does_not_mistake_another_cluster_on_its_port_for_its_own() {
    let (_other, address) =
        Process::listening(&mut tensorferry(&["serve", "--listen=127.0.0.1:0", "--memory=4MiB"]));
    let site = Site::new(&json!({
        "node": [{ "name": "local", "address": address }],
        "actor": [{ "kind": "controller" }],
    }));
    let mut up = site.command(&["up"]);
    assert_says(&complaint(up.env("TENSORFERRY_TOKEN", harness::TOKEN), 2), &["already listens"]);
    assert_says(&complaint(&mut site.command(&["up", "--dry-run"]), 2), &["already listens"]);
    expect_exit(&mut site.command(&["down"]), 0);
    expect_exit(&mut tensorferry(&["status", "--address", &address]), 0);
}

#[test]
fn a_link_that_cannot_come_up_fails_the_launch_and_says_why() {
    let ports = ports();
    let mut file = two_nodes(&ports);
    file["link"] = json!([{ "transport": "rdma", "rdma": { "device": "absent" } }]);
    let site = Site::new(&file);
    let said = complaint(&mut site.command(&["up"]), 1);
    assert_says(&said, &[r#"writer "writer" on node "a": no link to "store-0""#]);
    assert_eq!(site.nodes(), [0; 0]);
}

#[test]
fn an_interrupted_up_stops_no_node_of_a_cluster_that_was_running() {
    let ports = ports();
    let site = Site::new(&two_nodes(&ports));
    expect_exit(&mut site.command(&["up"]), 0);
    let a = super::processes_with("cmdline", "\0--name=a\0");
    let (a, b): (Vec<_>, Vec<_>) = site.nodes().into_iter().partition(|id| a.contains(id));
    signal(a[0], Signal::STOP);
    signal(b[0], Signal::KILL);
    eventually("node b has ended", || (site.nodes() == a).then_some(()));

    let mut up = Process::spawn(&mut site.command(&["up", "--timeout", "1h"]));
    eventually("node b runs again", || (site.nodes().len() == 2).then_some(()));
    up.signal(Signal::INT);
    assert_eq!(up.wait().code(), Some(130));
    assert_eq!(site.nodes().len(), 2);

    assert_says(&complaint(&mut site.command(&["down"]), 1), &["cannot tell"]);
    let down = harness::json(&mut site.command(&["down", "--discard", "--timeout", "2s"]));
    assert_eq!(down["nodes"][1], json!({ "name": "a", "outcome": "killed" }));
    assert_eq!(site.nodes(), [0; 0]);
}

#[test]
fn down_spares_a_namesake_deployment_and_a_process_that_took_over_an_id() {
    let (ours, theirs) = (ports(), ports());
    let site = Site::new(&two_nodes(&theirs));
    expect_exit(&mut site.command(&["up"]), 0);
    let their_nodes = site.nodes();
    site.write(&two_nodes(&ours));
    assert_says(
        &complaint(&mut site.command(&["up"]), 0),
        &["a second cluster", &address(&theirs[0])],
    );
    expect_exit(&mut site.command(&["down"]), 0);
    assert_says(&complaint(&mut site.command(&["down"]), 0), &["was left running"]);
    assert_eq!(site.nodes(), their_nodes);

    site.write(&two_nodes(&theirs));
    let mut bystander = Process::spawn(command("cat").arg("-"));
    for id in their_nodes {
        let record = fs::read_link(format!("/proc/{id}/cwd")).unwrap().join("process");
        signal(id, Signal::KILL);
        let text = fs::read_to_string(&record).unwrap();
        let text = text.replacen(&id.to_string(), &bystander.child.id().to_string(), 1);
        fs::write(record, text).unwrap();
    }
    assert_says(&complaint(&mut site.command(&["down"]), 0), &["was not running"]);
    assert_eq!(bystander.child.try_wait().unwrap(), None);
}

#[test]
fn an_absent_token_file_is_made_and_odd_names_stay_text() {
    let port = reserve_port();
    let site = Site::new(&json!({
        "cluster": { "name": ODD, "run_dir": ODD, "token_file": format!("{ODD}.token") },
        "node": [{ "name": ODD, "address": address(&port) }],
        "actor": [{ "name": ODD, "kind": "controller" }],
    }));
    let up = printed(&mut site.command(&["up"]));
    let exports = up.split_once("Programs connect after:").unwrap().1;
    let mut shell = command("sh");
    shell.args(["-c", &format!("{exports}\n\"$0\" status"), harness::BINARY]);
    expect_exit(shell.current_dir(site.folder.path()), 0);
    let tokenless = tensorferry(&["status", "--address", &address(&port)]).output().unwrap();
    assert_says(&String::from_utf8_lossy(&tokenless.stderr), &["token"]);

    assert_says(&printed(&mut site.command(&["logs", &format!("--name={ODD}")])), &[ODD]);
    let log = harness::json(&mut site.command(&["logs", "--lines", "0"]));
    assert_eq!(log["nodes"], json!([{ "name": ODD, "log": "" }]));
    let mut find = command("find");
    assert_eq!(printed(find.arg(site.folder.path()).args(["-name", "planted"])), "");
}
