//! `check`, `up`, `down`, `logs` and `render`. The ignored tests need OpenSSH and systemd's tools,
//! and `make test-deploy` runs them.

mod changing;
mod local;
mod render;
mod ssh;
mod steady;
mod stopping;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;
use tensorferry::{ClientOptions, blocking::Client};

use crate::harness::{
    BINARY, PATIENCE, command, complaint, expect_exit, json, repository, tensorferry,
};

/// Whatever reads this as anything but text fails, or makes a file named `planted`.
const ODD: &str = "-it's \"$(touch planted)\" `touch planted`; %n ${HOME} \\ 节点 #*";

/// A deployment file in a folder of its own, which is also the user's state folder.
struct Site {
    folder: TempDir,
}

impl Site {
    fn new(file: &Value) -> Self {
        let site = Self { folder: TempDir::new().unwrap() };
        site.write(file);
        site
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("cluster.json")
    }

    fn write(&self, file: &Value) {
        fs::write(self.file(), file.to_string()).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        self.command_of(BINARY.as_ref(), arguments)
    }

    fn command_of(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = command(program.to_str().unwrap());
        command.args(arguments).arg(self.file()).env("XDG_STATE_HOME", self.folder.path());
        command.current_dir(self.folder.path()).env_remove("TENSORFERRY_TOKEN");
        command
    }

    /// A client of the cluster at `address`, with the token that `up` made.
    fn client(&self, address: &str) -> Client {
        let token = printed(&mut self.command(&["token"]));
        let options = ClientOptions::new().address(address).token(&token);
        Client::connect_with(&options.connect_timeout(PATIENCE).timeout(PATIENCE)).unwrap()
    }

    /// The processes that were given a file in this folder.
    fn nodes(&self) -> Vec<u32> {
        processes_with("cmdline", &format!("\0node\0{}", self.folder.path().display()))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if !self.nodes().is_empty() {
            let _ = self.command(&["down", "--discard", "--timeout", "0"]).output();
        }
    }
}

/// The processes that have `text` in this file of theirs under /proc.
fn processes_with(file: &str, text: &str) -> Vec<u32> {
    let ids = fs::read_dir("/proc").unwrap().flatten();
    let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let has_text = |id: &u32| {
        let bytes = fs::read(format!("/proc/{id}/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).contains(text)
    };
    ids.filter(has_text).collect()
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    String::from_utf8(expect_exit(command, 0).stdout).unwrap()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The command with one more byte at its end, which makes it another build.
fn another_build(folder: &Path) -> PathBuf {
    let path = folder.join("another-build");
    // A file that this process had open for writing could be busy in a child of another test.
    let script = r#"cp "$0" "$1" && echo >>"$1""#;
    expect_exit(command("sh").args(["-c", script, BINARY]).arg(&path), 0);
    path
}

fn example(name: &str) -> PathBuf {
    repository().join("deploy").join(name)
}

#[test]
fn check_prints_the_placement_and_warns_of_an_insecure_cluster() {
    let mut check = tensorferry(&["check"]);
    check.arg(example("two-nodes-rdma.toml"));
    assert_says(&printed(&mut check), &["192.0.2.2:7400  store-1", "writer  rdma"]);
    check.env_remove("TENSORFERRY_TOKEN").env("TENSORFERRY__CLUSTER__INSECURE", "true");
    assert_says(&complaint(&mut check, 0), &["anyone who can reach"]);
    let document = json(check.env("TENSORFERRY_TOKEN", "secret"));
    assert_eq!(document["advice"], serde_json::json!([]));
    assert_eq!(document["actors"][1]["memory_bytes"], 256 << 20);
}

#[test]
fn check_says_what_a_deployment_survives() {
    let survives = |file: Value| {
        let document = json(&mut Site::new(&file).command(&["check"]));
        Vec::from_iter(
            document["survives"].as_array().unwrap().iter().map(|at| at["survives"] == true),
        )
    };
    let mut file = serde_json::json!({
        "node": [{ "name": "a", "address": "192.0.2.1" }, { "name": "b", "address": "192.0.2.1:7500" }],
        "actor": [{ "kind": "controller" }, { "kind": "storage", "count": 2, "memory": "1MiB" }],
    });
    assert_eq!(survives(file.clone()), [true, false, false, false, false]);
    file["cluster"]["replicas"] = 2.into();
    assert_eq!(survives(file.clone()), [true, true, true, false, false]);
    file["node"][1]["address"] = "192.0.2.2".into();
    assert_eq!(survives(file.clone()), [true, true, true, true, false]);
    file["cluster"]["state_dir"] = false.into();
    assert_eq!(survives(file), [true, true, false, false, false]);
}

#[test]
fn check_tells_an_invalid_file_from_one_that_it_cannot_read() {
    let site = Site::new(&serde_json::json!({ "node": [{ "name": "a", "adress": "x" }] }));
    let said = complaint(&mut site.command(&["check"]), 1);
    assert_says(&said, &[r#"cluster.json: node "a": unknown key "adress""#]);
    let output = expect_exit(&mut site.command(&["check", "--json"]), 1);
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["valid"], false);
    assert_says(&complaint(&mut tensorferry(&["check", "absent.toml"]), 2), &["absent.toml"]);
}
