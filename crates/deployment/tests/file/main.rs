mod disks;
mod environment;
mod links;
mod placement;
mod reading;
mod values;

use std::path::{Path, PathBuf};

use tensorferry_deployment::{Actor, Deployment, Format, Result};

/// Three hosts and a controller, for a test to add to.
const BASE: &str = r#"
node = [
    { name = "a", address = "192.0.2.1", labels = { rack = "r1" } },
    { name = "b", address = "192.0.2.2", labels = { rack = "r2" }, rdma = { device = "nic-b" } },
    { name = "c", address = "192.0.2.3", labels = { rack = "r2" } },
]
[[actor]]
kind = "controller"
"#;

fn with(more: &str) -> Result<Deployment> {
    Deployment::parse(&format!("{BASE}\n{more}"), Format::Toml)
}

fn actor<'a>(deployment: &'a Deployment, name: &str) -> &'a Actor {
    deployment.actors.iter().find(|actor| actor.name == name).unwrap()
}

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
