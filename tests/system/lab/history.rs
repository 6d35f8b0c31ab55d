use std::{
    fs,
    time::{Duration, SystemTime},
};

use serde_json::json;
use tempfile::TempDir;
use tensorferry_history::{DateTime, Utc};

use super::{servers::*, *};
use crate::harness::{complaint, reserve_port};

/// A folder for the default database and for result files.
pub struct Lab(pub TempDir);

impl Lab {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn history(&self, arguments: &str) -> Command {
        let mut command = run(&format!("history {arguments}"));
        command.current_dir(&self.0).env_clear();
        command
    }

    pub fn write(&self, file: &str, benchmark: &str, days_ago: u64, rate: f64, seconds: f64) {
        let created = SystemTime::now() - Duration::from_secs(days_ago * 86_400);
        let result = json!({
            "format": 1, "benchmark": benchmark, "created": DateTime::<Utc>::from(created),
            "config": {"model": benchmark},
            "metrics": {
                "rate": {"value": rate, "better": "higher"},
                "p99_seconds": {"value": seconds, "better": "lower"},
            },
        });
        fs::write(self.0.path().join(file), result.to_string()).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    /// Writes `to` as a changed copy of `from`.
    pub fn edit(&self, from: &str, to: &str, change: impl FnOnce(&mut Value)) {
        let mut result = serde_json::from_str(&self.read(from)).unwrap();
        change(&mut result);
        fs::write(self.0.path().join(to), result.to_string()).unwrap();
    }

    /// Returns the run's id.
    pub fn record(&self, days_ago: u64, rate: f64, flags: &str) -> String {
        self.write("old.json", "serving", days_ago, rate, 0.1);
        let recorded = document(&mut self.history(&format!("record old.json {flags}")), 0);
        recorded["runs"][0]["id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn baseline(&self, flags: &str, code: i32) -> Value {
        let checked = document(&mut self.history(&format!("check new.json {flags}")), code);
        checked["metrics"]["rate"]["baseline"].clone()
    }

    #[track_caller]
    pub fn says(&self, arguments: &str, code: i32) -> String {
        printed(&mut self.history(arguments), code)
    }
}

#[test]
fn a_regression_is_judged_against_recent_valid_post_merge_runs() {
    let lab = Lab::new();
    lab.write("new.json", "serving", 0, 100.0, 0.1);
    lab.record(20, 900.0, "--post-merge");
    lab.record(1, 800.0, "");
    assert_says(lab.says("check new.json", 0), "no baseline");
    lab.record(3, 95.0, "--post-merge");
    lab.record(2, 105.0, "--post-merge");
    let lucky = lab.record(1, 125.0, "--post-merge");
    assert_eq!(lab.baseline("", 1), 125.0);
    assert_says(
        lab.says("check new.json --format markdown", 1),
        "| rate | 125 | 100 | -20.0% | 10% | regressed |",
    );
    assert_eq!(lab.baseline("--threshold rate=20%", 0), 125.0);
    assert_eq!(lab.baseline("--baseline median", 0), 105.0);
    assert_eq!(lab.baseline("--window 30", 1), 900.0);
    lab.says(&format!("invalidate {} --reason lucky", &lucky[..8]), 0);
    assert_eq!(lab.baseline("", 0), 105.0);
    assert_says(lab.says("list", 0), "lucky");
    lab.says(&format!("invalidate {lucky} --undo"), 0);
    assert_eq!(lab.baseline("", 1), 125.0);
    lab.says("invalidate --benchmark serving --before 2999-01-01", 0);
    assert_eq!(lab.baseline("", 0), Value::Null);
}

#[test]
fn a_result_is_stored_once_however_its_file_was_saved_and_keeps_its_provenance() {
    let lab = Lab::new();
    lab.write("a.json", "serving", 0, 1.0, 1.0);
    let pretty =
        format!("\u{feff}{:#}", serde_json::from_str::<Value>(&lab.read("a.json")).unwrap());
    let utf16: Vec<_> =
        pretty.replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(lab.0.path().join("b.json"), utf16).unwrap();
    let variables =
        [("CI_COMMIT_SHA", "abc"), ("CI_COMMIT_REF_NAME", "fix"), ("CI_MERGE_REQUEST_IID", "7")];
    expect_exit(lab.history("record a.json").envs(variables), 0);
    assert_says(lab.says("record b.json --post-merge", 0), "already recorded");
    lab.says("record a.json", 0);
    let listed = document(&mut lab.history("list"), 0);
    let [run] = items(&listed["runs"]) else { panic!("{listed}") };
    let found = ["commit", "branch", "pull_request", "post_merge"].map(|name| &run[name]);
    assert_eq!(json!(found), json!(["abc", "fix", "7", true]));
    assert!(run["host"].is_string());
}

#[test]
fn outside_ci_the_commit_and_branch_come_from_git() {
    let lab = Lab::new();
    let git = |arguments: &str| {
        let mut git = crate::harness::command("git");
        git.env_clear().args(["-c", "user.name=t", "-c", "user.email=t@example.com"]);
        let output = expect_exit(git.args(arguments.split(' ')).current_dir(&lab.0), 0);
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    git("init -b trunk");
    git("commit --allow-empty -m first");
    lab.record(0, 1.0, "");
    let run = &document(&mut lab.history("list"), 0)["runs"][0];
    assert_eq!((&run["commit"], &run["branch"]), (&json!(git("rev-parse HEAD")), &json!("trunk")));
}

#[test]
fn nothing_that_is_broken_passes_as_no_history() {
    let lab = Lab::new();
    lab.write("good.json", "serving", 0, 1.5, 1.0);
    fs::write(
        lab.0.path().join("nan.json"),
        lab.read("good.json").replace("1.5,", "NaN,").replace("1.5}", "NaN}"),
    )
    .unwrap();
    let (closed, elsewhere) = (reserve_port(), Scripted::start(|_, _| reply(404, "Not Found")));
    let closed = closed.local_addr().unwrap();
    for (arguments, cause) in [
        ("check nan.json".to_owned(), "NaN is not a finite number"),
        ("record good.json nan.json".to_owned(), "nan.json"),
        ("check absent.json".to_owned(), "absent.json"),
        ("check good.json --db nan.json".to_owned(), "not a database"),
        ("check good.json --db unmounted/h.db".to_owned(), "folder does not exist"),
        (format!("check good.json --db http://ci:hush@{closed}"), "cannot connect"),
        (format!("check good.json --db {closed}"), "looks like a server"),
        (format!("check good.json --db {}", elsewhere.url), "not OpenSearch's"),
        ("invalidate abc".to_owned(), "has no run"),
    ] {
        let error = complaint(&mut lab.history(&arguments), 2);
        assert!(error.contains(cause) && !error.contains("hush"), "{arguments}: {error}");
    }
    assert_says(lab.says("list", 0), "no runs");
}
