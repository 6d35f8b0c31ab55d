//! `status`, `top`, logs and the HTTP address. The ignored tests need tmux, Prometheus, Chromium with
//! its driver, and curl, and `make test-inspect` runs them.

mod browser;
mod disks;
mod endpoints;
mod events;
mod page;
mod prometheus;
mod rows;
mod status;
mod top;

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::Value;
use tensorferry::{ClientOptions, Query, Take, Transport, blocking::Client};

use crate::harness::{Cluster, PATIENCE, Process, batch, eventually, sample};

/// Read as markup, it would run a script and load an image.
const MARKUP: &str = r#"<script>document.title="ran"</script><img src=x>"#;

fn serve() -> Cluster {
    Cluster::serve(&["--memory", "64MiB", "--units", "2", "--http", "127.0.0.1:0"])
}

/// The same, with 256 MiB of disk in a folder that must outlive it.
fn serve_with_disk(folder: &Path) -> Cluster {
    let disk = ["--disk", "256MiB", "--disk-dir", folder.to_str().unwrap()];
    Cluster::serve(
        &[&["--memory", "64MiB", "--units", "2", "--http", "127.0.0.1:0"], &disk[..]].concat(),
    )
}

fn http_address(node: &Process) -> String {
    let started: Value = serde_json::from_str(&node.stdout()).unwrap();
    started["http"].as_str().unwrap().into()
}

/// The status code and the body.
fn request(address: &str, head: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

fn get(address: &str, path: &str) -> (u16, String) {
    request(address, &format!("GET {path} HTTP/1.0\r\nHost: {address}"))
}

fn named_client(cluster: &Cluster, name: &str, transport: Transport) -> Client {
    let options = ClientOptions::new()
        .address(&cluster.address)
        .token(crate::harness::TOKEN)
        .transport(transport);
    Client::connect_with(&options.name(name).connect_timeout(PATIENCE)).unwrap()
}

/// The entry of this name in one of a status document's lists, or null.
fn named(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().find(|at| at["name"] == name).cloned().unwrap_or_default()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// A client that repeats some calls until this is dropped.
struct Worker {
    client: Client,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    fn start(
        client: Client,
        calls: impl Fn(&Client) -> tensorferry::Result<()> + Send + 'static,
    ) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let (own, stopped) = (client.clone(), stop.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(Relaxed) {
                let _ = calls(&own);
                thread::sleep(Duration::from_millis(20));
            }
        });
        Self { client, stop, thread: Some(thread) }
    }

    /// Puts and gets over `shm`, and asks for a row that is not there.
    fn busy(cluster: &Cluster) -> Self {
        let data = sample(1 << 17, 1);
        Self::start(named_client(cluster, "busy", Transport::Shm), move |client| {
            client.put("traffic", batch(&["a"], data.clone()))?;
            client.get("traffic", Query::keys(["a"]))?;
            client.get("traffic", Query::keys(["absent"])).map(drop)
        })
    }

    /// The task `train`, which waits for the field `reward` of three rows that nobody gives it.
    fn stalled(cluster: &Cluster, partition: &'static str) -> Self {
        let client = named_client(cluster, "trainer", Transport::Zmq);
        client.put(partition, batch(&["a", "b", "c"], "PAYLOAD!".repeat(3).into())).unwrap();
        let worker = Self::start(client, move |client| {
            client.take(partition, Take::new("train", ["x", "reward"], 2)).map(drop)
        });
        eventually("the wait is called a stall", || {
            (cluster.status()["findings"][0]["severity"] == "stalled").then_some(())
        });
        worker
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.client.close();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
