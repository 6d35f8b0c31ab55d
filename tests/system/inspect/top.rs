//! `top`, in a real terminal.

use std::{path::PathBuf, process::Command};

use super::{Worker, assert_says, serve};
use crate::harness::{BINARY, command, complaint, eventually, expect_exit};

/// A tmux server of the test's own, by its socket.
struct Tmux(PathBuf);

impl Tmux {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut tmux = command("tmux");
        tmux.env("LC_ALL", "C.UTF-8").args(["-f", "/dev/null", "-S"]).arg(&self.0).args(arguments);
        tmux
    }

    fn run(&self, arguments: &[&str]) -> String {
        String::from_utf8(expect_exit(&mut self.command(arguments), 0).stdout).unwrap()
    }

    #[track_caller]
    fn wait(&self, what: &str, check: impl Fn(&str) -> bool) -> String {
        eventually(what, || Some(self.run(&["capture-pane", "-p"])).filter(|screen| check(screen)))
    }

    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        self.wait(&format!("the screen shows {text:?}"), |screen| screen.contains(text))
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.command(&["capture-pane", "-p"]).status();
        }
        let _ = self.command(&["kill-server"]).output();
    }
}

/// The calls a second of each actor, from the top of the table down.
fn call_rates(screen: &str) -> Vec<f64> {
    let rows = screen.lines().skip_while(|line| !line.contains("calls/s")).skip(1);
    rows.filter_map(|row| row.split_whitespace().nth(4)?.parse().ok()).collect()
}

#[test]
#[ignore = "needs tmux: make test-inspect"]
fn top_shows_rates_sorts_survives_its_cluster_and_restores_the_terminal() {
    let mut cluster = serve();
    let _workers = [Worker::stalled(&cluster, "step-1"), Worker::busy(&cluster)];
    let tmux = Tmux(cluster.folder.path().join("tmux"));
    let script = r#"modes=$(stty -g); "$0" top --address "$1"
        echo "exit $?, $([ "$(stty -g)" = "$modes" ] && echo restored)"; sleep 300"#;
    let session = ["new-session", "-d", "-x", "140", "-y", "30", "sh", "-c", script];
    tmux.run(&[&session[..], &[BINARY, &cluster.address]].concat());

    let screen = tmux.wait_for("busy/writer");
    assert_says(&screen, &["5 of 5 actors up", "actor▲", r#"3 without "reward""#]);
    tmux.run(&["send-keys", "Right", "Right", "Right", "Right"]);
    let has_rates = |screen: &str| call_rates(screen).iter().any(|&rate| rate > 0.0);
    let screen = tmux.wait("rates fall", |at| at.contains("calls/s▼") && has_rates(at));
    assert!(call_rates(&screen).iter().rev().is_sorted(), "{screen}");
    tmux.run(&["send-keys", "r"]);
    tmux.wait("rates rise", |at| {
        at.contains("calls/s▲") && has_rates(at) && call_rates(at).is_sorted()
    });

    for (key, text) in [
        ("2", "step-1"),
        ("3", "trainer on"),
        ("4", "shm"),
        ("6", "missing_row"),
        ("9", "unit_joined"),
    ] {
        tmux.run(&["send-keys", key]);
        tmux.wait("the table changes", |at| at.lines().skip(5).any(|line| line.contains(text)));
    }
    tmux.run(&["resize-window", "-x", "8", "-y", "2"]);
    tmux.wait("it fits a tiny window", |at| at.lines().count() == 2 && at.contains("put "));
    tmux.run(&["resize-window", "-x", "100", "-y", "24"]);
    cluster.nodes[0].kill();
    tmux.wait_for("the controller does not answer");
    tmux.run(&["send-keys", "q"]);
    assert!(!tmux.wait_for("exit 0, restored").contains("actors up"));
}

#[test]
fn top_without_a_terminal_points_to_status() {
    assert_says(&complaint(&mut serve().command(&["top"]), 2), &["tensorferry status"]);
}
