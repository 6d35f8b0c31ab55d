//! `up` through real sshd servers. Each test runs itself again inside `deploy/two-hosts`.

use std::{
    env, fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use serde_json::{Value, json};
use tensorferry::blocking::Client;

use super::{
    ODD, Site, another_build, assert_says, example, printed, processes_with, steady::SteadyLoad,
};
use crate::harness::{self, BINARY, Process, command, complaint, eventually, expect_exit};

const CONTROLLER: &str = "192.0.2.1:7400";

/// Gives the test the folder that has the hosts' homes.
fn among_two_hosts(test: impl FnOnce(&Path)) {
    if harness::role().is_some() {
        return test(Path::new(&env::var_os("HOSTS").unwrap()));
    }
    let mut outside = command(example("two-hosts").to_str().unwrap());
    outside.arg(env::current_exe().unwrap()).env("SYSTEM_TEST_ROLE", "among two hosts");
    let output = outside.args(["--ignored", "--exact", thread::current().name().unwrap()]).output();
    let output = output.unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("1 passed"), "{said}");
}

/// A command with the settings that two-hosts gave this process.
fn inside(program: &str, arguments: &[&str]) -> Command {
    let mut command = command(program);
    command.env_remove("TENSORFERRY_TOKEN");
    command.args(arguments).envs(env::vars());
    command
}

fn on_example(arguments: &[&str]) -> Command {
    let mut command = inside(BINARY, arguments);
    command.arg(example("two-nodes.toml")).env("TENSORFERRY__ACTOR__STORE__MEMORY", "32MiB");
    command
}

fn nodes() -> Vec<u32> {
    processes_with("cmdline", "\0node\0")
}

fn node_folder(home: PathBuf) -> PathBuf {
    let cluster = home.join(".local/state/tensorferry/nodes/two-nodes");
    fs::read_dir(cluster).unwrap().next().unwrap().unwrap().path()
}

fn file_with(a: Value, b: Value) -> Value {
    json!({
        "node": [a, b],
        "actor": [
            { "kind": "controller", "node": a["name"] },
            { "kind": "writer", "node": a["name"] },
            { "name": "store", "kind": "storage", "node": b["name"], "memory": "4MiB" },
        ],
    })
}

fn on_site(site: &Site, arguments: &[&str]) -> Command {
    let mut command = inside(BINARY, arguments);
    command.arg(site.file());
    command
}

#[test]
#[ignore = "needs OpenSSH and namespaces: make test-deploy"]
fn the_example_goes_up_is_used_and_goes_down() {
    among_two_hosts(|hosts| {
        let first = expect_exit(on_example(&["up", "--json"]).env("TENSORFERRY_LOG", "trace"), 0);
        assert_eq!(String::from_utf8_lossy(&first.stderr).matches("copied").count(), 2);
        let up: Value = serde_json::from_slice(&first.stdout).unwrap();
        assert_eq!(
            up["links"][0],
            json!({ "from": "writer", "to": "store-0", "transport": "zmq" })
        );
        let running = nodes();
        assert_eq!(running.len(), 2);

        let bench = ["bench", "--address", CONTROLLER, "--rows", "64", "--cols", "4096"];
        assert_eq!(harness::json(&mut inside(BINARY, &bench))["verified"], true);
        let mut status = inside(BINARY, &["status", "--address", CONTROLLER]);
        expect_exit(&mut status, 0);
        assert_says(&complaint(status.env("XDG_STATE_HOME", "/nowhere"), 2), &["token"]);
        status.env_remove("XDG_STATE_HOME").env("HOME", hosts.join("b"));
        expect_exit(&mut status, 0);
        assert!(node_folder(hosts.join("a")).join("journal/journal.json").exists());

        let kept = Path::new(up["token_file"].as_str().unwrap());
        let token = fs::read_to_string(kept).unwrap().trim().to_owned();
        let logs = printed(&mut on_example(&["logs"]));
        assert_says(&logs, &["192.0.2.2:7400", "DEBUG"]);
        for text in [logs.as_bytes(), &first.stdout, &first.stderr] {
            assert!(!String::from_utf8_lossy(text).contains(&token));
        }
        assert_eq!(
            [processes_with("cmdline", &token), processes_with("environ", &token)],
            [[0; 0]; 2]
        );
        let folder = node_folder(hosts.join("b"));
        for file in [kept, &folder.join("token")] {
            assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
        }

        // As from a colleague's machine, which has never seen the token.
        fs::remove_file(kept).unwrap();
        assert_says(&complaint(&mut on_example(&["up"]), 0), &["already running"]);
        assert_eq!((nodes(), fs::read_to_string(kept).unwrap().trim()), (running, &*token));

        let follower = Process::spawn(&mut on_example(&["logs", "--name", "b", "-n1", "--follow"]));
        eventually("the log is followed", || (!follower.stdout().is_empty()).then_some(()));
        expect_exit(&mut on_example(&["down"]), 0);
        assert_eq!((nodes(), kept.exists(), folder.join("token").exists()), (vec![], true, false));
        assert!(!node_folder(hosts.join("a")).join("journal").exists());
        eventually("the log shows the end", || {
            follower.stdout().contains("stopping").then_some(())
        });

        let untouched = node_folder(hosts.join("a")).join("tensorferry");
        let inode = fs::metadata(&untouched).unwrap().ino();
        fs::write(folder.join("tensorferry"), "#!/bin/sh\n").unwrap();
        assert_says(
            &complaint(&mut on_example(&["up"]), 0),
            &[r#"copied the command for node "b""#],
        );
        assert_eq!(fs::metadata(&untouched).unwrap().ino(), inode);
    });
}

#[test]
#[ignore = "needs OpenSSH and namespaces: make test-deploy"]
fn names_and_paths_stay_text_through_ssh_and_a_talkative_login() {
    among_two_hosts(|hosts| {
        fs::write(hosts.join("a/.bashrc"), "echo Welcome").unwrap();
        let (key, program) = (hosts.join("a \"key\" %d"), hosts.join(ODD));
        fs::rename(hosts.join("user-key"), &key).unwrap();
        std::os::unix::fs::symlink(BINARY, &program).unwrap();
        let mut file = file_with(
            json!({ "name": ODD, "address": "192.0.2.1" }),
            json!({ "name": "../b", "address": "192.0.2.2", "ssh": { "program": program } }),
        );
        let run_dir = hosts.join(format!("run {ODD}"));
        file["cluster"] =
            json!({ "name": ODD, "run_dir": run_dir, "ssh": { "identity_file": key } });
        let site = Site::new(&file);
        let said = complaint(on_site(&site, &["up"]).env("TENSORFERRY_TOKEN", ODD), 0);
        assert_eq!(said.matches("copied").count(), 1);
        let mut status = inside(BINARY, &["status", "--address", CONTROLLER]);
        expect_exit(status.env("TENSORFERRY_TOKEN", ODD), 0);
        assert_says(
            &printed(&mut on_site(&site, &["logs"])),
            &[&format!("node {ODD} is listening")],
        );
        expect_exit(&mut on_site(&site, &["down"]), 0);
        assert_eq!(nodes(), [0; 0]);
        assert_eq!(printed(command("find").arg(hosts).args(["-name", "planted"])), "");
    });
}

#[test]
#[ignore = "needs OpenSSH and namespaces: make test-deploy"]
fn a_host_that_is_out_of_reach_is_named_and_keeps_no_other_from_starting() {
    among_two_hosts(|_| {
        let mut refused = on_example(&["up"]);
        refused.env("TENSORFERRY__NODE__B__SSH__PORT", "23");
        assert_says(&complaint(&mut refused, 1), &[r#"node "b" on 192.0.2.2"#, "refused"]);
        assert_eq!(nodes().len(), 1);
        assert_eq!(harness::json(&mut on_example(&["up"]))["started"], json!(["b"]));
    });
}

#[test]
#[ignore = "needs OpenSSH and namespaces: make test-deploy"]
fn two_hosts_change_and_are_upgraded_under_load() {
    among_two_hosts(|hosts| {
        let node = |name, address| json!({ "name": name, "address": address });
        let mut file = file_with(node("a", "192.0.2.1"), node("b", "192.0.2.2"));
        let site = Site::new(&file);
        let up = |program: &Path, file: &Value| {
            site.write(file);
            let mut up = inside(program.to_str().unwrap(), &["up", "--json"]);
            let said: Value =
                serde_json::from_slice(&expect_exit(up.arg(site.file()), 0).stdout).unwrap();
            Value::from_iter(
                said["changes"].as_array().unwrap().iter().map(|at| at["action"].clone()),
            )
        };
        up(BINARY.as_ref(), &file);
        let load = SteadyLoad::start(Client::connect(CONTROLLER).unwrap());

        file["actor"][2]["memory"] = "8MiB".into();
        let mut larger = file.clone();
        larger["node"].as_array_mut().unwrap().push(node("c", "192.0.2.1:7410"));
        let spare = json!({ "name": "spare", "kind": "storage", "node": "c", "memory": "4MiB" });
        larger["actor"].as_array_mut().unwrap().push(spare);
        assert_eq!(up(BINARY.as_ref(), &larger), json!(["restart", "start"]));
        let build = another_build(hosts);
        assert_eq!(up(&build, &larger), json!(["restart", "restart", "restart"]));
        assert_eq!((up(&build, &file), nodes().len()), (json!(["remove"]), 2));
        load.finish();
        expect_exit(&mut on_site(&site, &["status"]), 0);
        expect_exit(&mut on_site(&site, &["down", "--discard"]), 0);
    });
}

#[test]
#[ignore = "needs OpenSSH and namespaces: make test-deploy"]
fn a_host_that_fails_leaves_nothing_running() {
    among_two_hosts(|_| {
        let up = |key: &str, value: &str| {
            let mut up = on_example(&["up", "--timeout", "2s"]);
            up.env("TENSORFERRY__CLUSTER__SSH__PROGRAM", BINARY).env(key, value);
            let said = complaint(&mut up, 1);
            assert_eq!(nodes(), [0; 0]);
            said
        };
        let said = up("TENSORFERRY__NODE__B__SSH__PROGRAM", "absent");
        assert_says(&said, &["cannot run tensorferry", "ssh.program"]);
        let said = up("TENSORFERRY__ACTOR__STORE__MEMORY", "60TiB");
        assert_says(&said, &[r#"the log of node "b""#, "120 TiB", "failed to start"]);
        let said = up("TENSORFERRY__NODE__B__LISTEN", "127.0.0.1");
        assert_says(&said, &["did not come up", r#"storage "store-0" on node "b""#]);
    });
}

#[test]
#[ignore = "needs OpenSSH and namespaces: make test-deploy"]
fn a_node_of_this_host_starts_directly_even_if_its_name_means_loopback_here() {
    among_two_hosts(|hosts| {
        // Debian names a host so in its own /etc/hosts.
        fs::write(hosts.join("own"), "127.0.1.1 gpu-1\n192.0.2.2 gpu-2\n").unwrap();
        fs::write(hosts.join("others"), "192.0.2.1 gpu-1\n192.0.2.2 gpu-2\n").unwrap();
        let bind = ["-n", "--bind", "others", "/etc/hosts"];
        expect_exit(command("mount").args(bind).current_dir(hosts), 0);
        let site = Site::new(&file_with(
            json!({ "name": "a", "address": "gpu-1" }),
            json!({ "name": "b", "address": "gpu-2", "ssh": { "program": BINARY } }),
        ));
        let script = r#"mount -n --bind "$HOSTS/own" /etc/hosts && exec "$0" up "$1""#;
        let on_a = ["--net=/run/netns/a", "unshare", "--mount", "sh", "-c", script, BINARY];
        let said = complaint(inside("nsenter", &on_a).arg(site.file()), 0);
        assert_says(&said, &[r#"started node "a" on this host"#, r#"started node "b" on gpu-2"#]);
        assert!(!fs::read_to_string(hosts.join("a.log")).unwrap().contains("Accepted"));
    });
}
