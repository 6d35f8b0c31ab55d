//! What operators see of units' disks.

use std::{fs, os::unix::fs::FileExt, path::Path};

use tensorferry::{Query, Transport};

use super::{
    Worker, assert_says, browser::Browser, get, http_address, named, named_client, serve_with_disk,
};
use crate::harness::{Cluster, batch, complaint, eventually, expect_exit, sample};

/// 4 MiB of memory and 16 MiB of disk, with rows of 1 MiB in it.
fn filled(folder: &Path, rows: u64) -> Cluster {
    let disk = ["--disk", "16MiB", "--disk-dir", folder.to_str().unwrap()];
    let cluster = Cluster::serve(&[&["--memory=4MiB", "--http=127.0.0.1:0"], &disk[..]].concat());
    let client = cluster.client(Transport::Zmq);
    for row in 0..rows {
        client.put("old", batch(&[row], sample(1 << 20, row))).unwrap();
    }
    client.flush().unwrap();
    cluster
}

fn wait_for_finding(cluster: &Cluster, part: &str) -> String {
    eventually(part, || {
        let said = cluster.command(&["status"]).output().unwrap().stderr;
        String::from_utf8(said).ok().filter(|said| said.contains(part))
    })
}

#[test]
fn status_and_the_metrics_show_what_is_on_disk_and_the_hit_rate() {
    let folder = tempfile::tempdir().unwrap();
    let cluster = filled(folder.path(), 8);
    let client = cluster.client(Transport::Zmq);
    for _ in 0..4 {
        client.get("old", Query::keys(["0"])).unwrap();
    }
    let status = cluster.status();
    let disk = &status["disk"];
    assert_eq!(disk, &named(&status["actors"], "store-0")["disk"]);
    assert_eq!([&disk["capacity_bytes"], &disk["unwritten_bytes"]], [16 << 20, 0]);
    assert_eq!(disk["used_bytes"].as_u64().unwrap() >> 20, 8);
    assert_eq!(disk["hit_rate"], 0.75);

    let said = expect_exit(&mut cluster.command(&["status"]), 0);
    assert_says(&String::from_utf8(said.stdout).unwrap(), &["of 16 MiB on disk", "75.0%"]);
    assert_eq!(complaint(&mut cluster.command(&["status"]), 0), "");
    let who = r#"{actor="store-0",kind="storage",node="local"}"#;
    let metrics = get(&http_address(&cluster.nodes[0]), "/metrics").1;
    let hits = format!("disk_hits_total{who} {}", disk["hits"]);
    assert_says(&metrics, &[&hits, &format!("disk_failing{who} 0")]);
}

#[test]
fn a_full_store_is_told_by_its_disk() {
    let folder = tempfile::tempdir().unwrap();
    let cluster = filled(folder.path(), 15);
    let client = named_client(&cluster, "rollout", Transport::Zmq);
    client.put("old", batch(&["last"], sample(256 << 10, 1))).unwrap();
    let _waiting = Worker::start(client, |client| {
        client.put("new", batch(&["a"], sample(1 << 20, 2))).map(drop)
    });
    let said = wait_for_finding(&cluster, "stalled");
    assert_says(&said, &["KiB of 16 MiB are free", r#"the disk of unit "store-0" is nearly full"#]);
}

#[test]
fn a_damaged_disk_and_a_failing_one_are_findings() {
    let folder = tempfile::tempdir().unwrap();
    let cluster = filled(folder.path(), 8);
    let (client, own) = (cluster.client(Transport::Zmq), folder.path().join("store-0"));
    let data = fs::OpenOptions::new().write(true).open(own.join("data")).unwrap();
    data.write_all_at(b"damage", 5000).unwrap();
    (0..8).for_each(|row| _ = client.get("old", Query::keys([row.to_string()])));
    wait_for_finding(&cluster, r#"unit "store-0" has found 1 damaged page on its disk"#);

    fs::remove_dir_all(own).unwrap();
    client.put("new", batch(&["a"], sample(1 << 20, 2))).unwrap();
    wait_for_finding(&cluster, "with 1 MiB not on disk: its disk cannot be written");
}

#[test]
#[ignore = "needs Chromium: make test-inspect"]
fn the_page_shows_each_units_disk() {
    let folder = tempfile::tempdir().unwrap();
    let cluster = serve_with_disk(folder.path());
    let _worker = Worker::busy(&cluster);
    let browser = Browser::open(&http_address(&cluster.nodes[0]), 1300);
    browser.wait("the hit rate", "document.body.innerText.includes('unwritten, hit rate ')");
    assert_says(&browser.text("body"), &["of 256 MiB", "of 128 MiB on disk"]);
}
