//! The metrics and the dashboard, on a real Prometheus.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::TcpStream,
};

use serde_json::{Value, json};
use tensorferry::{Query, Retention, Take, Transport};

use super::{Worker, get, http_address, named_client, serve_with_disk};
use crate::harness::{Process, command, eventually, expect_exit, repository, reserve_port};

/// It needs every escape that the text format has.
const ODD_TASK: &str = "a \"b\" \\ \n 节点";

/// The values of a query's series.
fn values(prometheus: &str, query: &str) -> Vec<f64> {
    let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let (code, body) = get(prometheus, &format!("/api/v1/query?query={encoded}"));
    assert_eq!(code, 200, "{query}: {body}");
    let body: Value = serde_json::from_str(&body).unwrap();
    let series = body["data"]["result"].as_array().unwrap();
    series.iter().map(|series| series["value"][1].as_str().unwrap().parse().unwrap()).collect()
}

#[test]
#[ignore = "needs Prometheus: make test-inspect"]
fn prometheus_accepts_the_metrics_and_answers_every_query_of_the_dashboard() {
    let disk = tempfile::tempdir().unwrap();
    let cluster = serve_with_disk(disk.path());
    let (http, folder) = (http_address(&cluster.nodes[0]), cluster.folder.path());
    let _workers = [Worker::stalled(&cluster, "step-1"), Worker::busy(&cluster)];
    let client = named_client(&cluster, "odd", Transport::Zmq);
    client.take("step-1", Take::new(ODD_TASK, ["x"], 2)).unwrap().unwrap();

    let cache = Retention::Cache { expire_after: None, capacity_bytes: None };
    client.set_retention("kv", cache).unwrap();
    client.get("kv", Query::keys(["absent"])).unwrap_err();

    let port = reserve_port();
    let address = port.local_addr().unwrap().to_string();
    let job = json!({"job_name": "ferry", "scrape_interval": "1s", "static_configs": [{"targets": [http]}]});
    fs::write(folder.join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
    let mut prometheus = command("prometheus");
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let _prometheus =
        Process::spawn(prometheus.args(["--web.listen-address", &address]).current_dir(folder));
    eventually("Prometheus is ready", || {
        (TcpStream::connect(&address).is_ok() && get(&address, "/-/ready").0 == 200).then_some(())
    });

    let dashboard = fs::read(repository().join("deploy/grafana/tensorferry.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let query = query.replace("$__rate_interval", "20s").replace("$job", "ferry");
            eventually(&format!("{query} has a value"), || {
                values(&address, &query).into_iter().find(|value| value.is_finite())
            });
        }
    }
    let consumed = format!("tensorferry_task_rows{{task={ODD_TASK:?},state='consumed'}}");
    assert_eq!(values(&address, &consumed), [2.0]);
    assert_eq!(values(&address, "tensorferry_cache_misses_total{cache='kv'}"), [1.0]);
    assert_eq!(values(&address, "tensorferry_field_waiters{field='reward'}"), [1.0]);
    assert_eq!(values(&address, "sum(tensorferry_unit_capacity_bytes)"), [f64::from(64 << 20)]);

    let metrics = get(&http, "/metrics").1;
    fs::write(folder.join("metrics"), &metrics).unwrap();
    let scraped = File::open(folder.join("metrics")).unwrap();
    expect_exit(command("promtool").args(["check", "metrics"]).stdin(scraped), 0);

    let rules = repository().join("deploy/prometheus");
    expect_exit(
        command("promtool").args(["test", "rules", "alerts.test.yml"]).current_dir(&rules),
        0,
    );
    let rules = fs::read_to_string(rules.join("alerts.yml")).unwrap();
    let words = rules.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    for metric in words.filter(|word| word.starts_with("tensorferry_")) {
        assert!(!values(&address, metric).is_empty(), "an alert uses {metric}, which has no value");
    }

    let manual = fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    let names = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE tensorferry_"));
    let names = names.map(|line| format!("`{}`", line.split(' ').next().unwrap()));
    let undocumented: BTreeSet<_> = names.filter(|name| !manual.contains(name)).collect();
    assert_eq!(undocumented, BTreeSet::new());
}
