//! `history check` neither passes nor fails by accident, and `history compare`.

use serde_json::json;

use super::{history::Lab, hosts::ThreeHosts, *};
use crate::harness::complaint;

/// A history with one post-merge run, and `new.json`, which is twice as fast.
fn with_a_baseline() -> Lab {
    let lab = Lab::new();
    lab.record(1, 100.0, "--post-merge");
    lab.write("new.json", "serving", 0, 200.0, 0.1);
    assert_says(lab.says("check new.json", 0), "improved");
    lab
}

#[test]
fn a_result_that_did_not_verify_pass_or_finish_fails_however_fast_it_was() {
    let lab = with_a_baseline();
    for (member, value) in [("verified", false), ("passed", false), ("interrupted", true)] {
        lab.edit("new.json", "bad.json", |result| result[member] = value.into());
        let said = lab.says("check bad.json", 1);
        assert!(said.contains("this result is invalid") && !said.contains("improved"), "{said}");
    }
    lab.edit("bad.json", "bad.json", |result| result["benchmark"] = "without a baseline".into());
    assert_eq!(document(&mut lab.history("check bad.json"), 1)["passed"], false);
}

#[test]
fn a_result_that_lacks_a_metric_of_its_baseline_fails_and_names_it() {
    let lab = with_a_baseline();
    lab.edit("new.json", "less.json", |it| {
        _ = it["metrics"].as_object_mut().unwrap().remove("p99_seconds")
    });
    assert_says(lab.says("check less.json", 1), "lacks \"p99_seconds\"");
    assert_eq!(
        document(&mut lab.history("check less.json"), 1)["missing_metrics"],
        json!(["p99_seconds"])
    );
    lab.says("record less.json --post-merge", 0);
    lab.edit("less.json", "less.json", |result| result["metrics"]["rate"]["value"] = 201.into());
    lab.says("check less.json", 0);
}

#[test]
fn a_database_that_does_not_exist_exits_2_and_says_how_to_start_one() {
    let lab = with_a_baseline();
    for _ in 0..2 {
        let said = complaint(&mut lab.history("check new.json --db typo.db"), 2);
        assert!(said.contains("typo.db") && said.contains("history record new.json"), "{said}");
    }
    lab.says("record new.json --post-merge --db typo.db", 0);
    assert_says(lab.says("check new.json --db typo.db", 0), "no baseline");
}

#[test]
fn a_local_stress_run_is_no_baseline_for_one_on_three_hosts() {
    let Some(hosts) = ThreeHosts::deploy("") else { return };
    let stress = "stress --max-requests 8 --value-length 1KiB --output r.json";
    let local = document(&mut hosts.run("a", stress), 0);
    printed(&mut hosts.run("a", "history record r.json --post-merge"), 0);
    let spread = document(&mut hosts.run("a", &format!("{stress} --address 192.0.2.1:7400")), 0);
    assert_says(&local["config"]["machine"], " cores");
    assert_eq!([&local, &spread].map(|result| &result["config"]["cluster"]["hosts"]), [1, 3]);
    let said = printed(&mut hosts.run("a", "history check r.json"), 0);
    assert!(
        said.contains("no baseline") && said.contains("cluster.hosts is 1 there and 3 here"),
        "{said}"
    );
    printed(&mut hosts.run("a", "history check r.json --require-baseline"), 1);
}

#[test]
fn our_own_results_carry_their_setup_and_spread_and_match_from_run_to_run() {
    for arguments in [
        "bench --rows 4 --cols 64",
        "bench --sizes 4KiB --duration 500ms",
        "stress --max-requests 20 --value-length 100",
        "load --stage 3s:2 --rate 50",
    ] {
        let [first, second] = [0, 1].map(|_| document(&mut run(arguments), 0));
        assert_eq!(first["config"], second["config"]);
        assert!(first["config"]["machine"].is_string() && first["config"]["cluster"]["units"] == 1);
        for (name, metric) in first["metrics"].as_object().unwrap() {
            assert!(metric["spread"].as_f64().is_some_and(|it| it >= 0.0), "{arguments}: {name}");
        }
    }
}

/// The sample is ten runs of a bare `bench` on two cores that two other processes used in bursts.
#[test]
fn ten_unchanged_bench_runs_on_a_noisy_machine_pass_and_a_slow_one_does_not() {
    let regressions = |keeps_spread: bool| {
        let (lab, mut regressions) = (Lab::new(), 0);
        for line in include_str!("samples/noisy-bench.jsonl").lines() {
            lab.write("r.json", "bench", 0, 0.0, 0.0);
            lab.edit("r.json", "r.json", |result| {
                result["metrics"] = serde_json::from_str(line).unwrap();
                let metrics = result["metrics"].as_object_mut().unwrap().values_mut();
                metrics.filter(|_| !keeps_spread).for_each(|metric| metric["spread"] = Value::Null);
            });
            lab.says("record r.json --post-merge", 0);
            regressions += lab.history("check r.json").output().unwrap().status.code().unwrap();
        }
        (lab, regressions)
    };
    let ((lab, with_spread), (_, without)) = (regressions(true), regressions(false));
    assert!(with_spread == 0 && without >= 5, "{with_spread} with the spread, {without} without");
    lab.edit("r.json", "slow.json", |result| {
        for member in ["value", "spread"] {
            let figure = &mut result["metrics"]["put_bytes_per_second"][member];
            *figure = (figure.as_f64().unwrap() / 5.0).into();
        }
    });
    assert_says(
        lab.says("check slow.json", 1),
        "1 of 4 metrics regressed, against the median of 10",
    );
}

#[test]
fn compare_shows_files_and_stored_runs_side_by_side() {
    let lab = Lab::new();
    lab.write("a.json", "serving", 0, 100.0, 0.1);
    lab.edit("a.json", "b.json", |result| {
        result["config"]["model"] = "70b".into();
        result["metrics"] = json!({"rate": {"value": 50, "better": "higher"}, "new": {"value": 1, "better": "lower"}});
    });
    let compared = document(&mut lab.history("compare a.json b.json"), 0);
    let expected = json!({
        "new": {"a": null, "b": 1.0, "change": null, "verdict": "only_in_b"},
        "p99_seconds": {"a": 0.1, "b": null, "change": null, "verdict": "only_in_a"},
        "rate": {"a": 100.0, "b": 50.0, "change": -0.5, "verdict": "worse"},
    });
    assert_eq!(compared["metrics"], expected);
    assert_eq!(compared["config_differences"], json!({"model": {"a": "serving", "b": "70b"}}));
    lab.edit("b.json", "noisy.json", |result| result["metrics"]["rate"]["spread"] = 60.into());
    assert_says(lab.says("compare a.json noisy.json", 0), "-50.0%  within the spread");
    let id = lab.record(1, 25.0, "");
    let markdown = lab.says(&format!("compare {} b.json --format markdown", &id[..8]), 0);
    assert_says(markdown, "| rate | 25 | 50 | +100.0% | better |");
    assert_says(complaint(&mut lab.history("compare a.json 0123456789ab"), 2), "has no run");
    assert_says(complaint(&mut lab.history("compare a.json absent.json"), 2), "absent.json");
}

#[test]
fn the_report_starts_with_the_regressions_that_are_still_there() {
    let lab = Lab::new();
    let first_line = |days_ago, rate| {
        lab.record(days_ago, rate, "--post-merge");
        lab.says("report -o r.html", 0).lines().next().unwrap().to_owned()
    };
    assert_says(first_line(3, 100.0), "No present regression");
    assert_says(first_line(2, 50.0), "Present regressions: 1");
    let page = lab.read("r.html");
    assert!(page.find("-50.0%").unwrap() < page.find("<h2>").unwrap());
    assert_says(first_line(1, 99.0), "No present regression");
}
