//! A cluster of child processes, for a test that was given no address.

use std::{
    io::Write,
    os::unix::process::CommandExt,
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context as _, bail};
use serde_json::json;
use tensorferry_access as access;
use tensorferry_command::Context;
use tensorferry_deployment::format_size;
use tensorferry_memory::machine;
use tensorferry_transport::Token;
use tokio::net::TcpSocket;

use crate::setup::ClusterAccess;

const NODES: [&str; 3] = ["storage", "writing", "reading"];
const START_TIME: Duration = Duration::from_secs(60);

/// The controller and units in one process, a writer in a second and a reader in a third. They end
/// when this is dropped, and by themselves if this process dies.
pub(crate) struct OwnCluster {
    pub access: ClusterAccess,
    children: Vec<Child>,
}

impl OwnCluster {
    pub(crate) async fn start(
        context: &Context,
        units: usize,
        bytes_each: u64,
    ) -> anyhow::Result<Self> {
        // Bound but not listening, these keep the ports from everyone except the children.
        let mut ports = Vec::new();
        let mut nodes = Vec::new();
        for name in NODES {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            nodes.push(json!({"name": name, "address": socket.local_addr()?}));
            ports.push(socket);
        }
        let deployment = json!({
            "cluster": {"name": "local"},
            "node": nodes,
            "actor": [
                {"name": "controller", "kind": "controller", "node": NODES[0]},
                {"name": "store", "kind": "storage", "node": NODES[0], "count": units, "memory": bytes_each},
                {"name": "writer", "kind": "writer", "node": NODES[1]},
                {"name": "reader", "kind": "reader", "node": NODES[2]},
            ],
        });
        let mut file =
            tempfile::Builder::new().prefix("tensorferry-").suffix(".json").tempfile()?;
        write!(file, "{deployment}")?;

        let token = access::random_hex::<32>();
        let address = ports[0].local_addr()?.to_string();
        let access = ClusterAccess { address, token: Token::new(Some(&token)) };
        let mut own = Self { access, children: Vec::new() };
        for name in NODES {
            let mut command = context.command();
            command.arg("node").arg(file.path()).args(["--name", name, "--exit-with-stdin"]);
            // Overrides are for the user's own deployment files.
            for (variable, _) in std::env::vars_os()
                .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TENSORFERRY__"))
            {
                command.env_remove(variable);
            }
            if std::env::var_os("TENSORFERRY_LOG").is_none() {
                command.env("TENSORFERRY_LOG", "error");
            }
            command.env(access::TOKEN_VARIABLE, &token).stdin(Stdio::piped()).stdout(Stdio::null());
            // Ctrl-C must reach only the test, which may still need the cluster to finish.
            command.process_group(0);
            own.children.push(command.spawn().context("cannot start a node")?);
        }
        own.until_up().await?;
        Ok(own)
    }

    /// With one unit that has room for `bytes` of rows.
    pub(crate) async fn holding(context: &Context, bytes: u64) -> anyhow::Result<Self> {
        let (needed, there) = (bytes.saturating_add(64 << 20), machine::available_memory_bytes());
        if needed > there {
            let (needed, there) = (format_size(needed), format_size(there));
            bail!(
                "a local cluster for this test needs {needed} of memory, and {there} is available"
            );
        }
        Self::start(context, 1, needed).await
    }

    async fn until_up(&mut self) -> anyhow::Result<()> {
        let (cluster, started) = (self.access.inspector(), Instant::now());
        while !cluster.status().await.is_ok_and(|status| status.is_healthy()) {
            for (child, name) in self.children.iter_mut().zip(NODES) {
                if let Some(status) = child.try_wait()? {
                    bail!("the local cluster's {name} node ended with {status}");
                }
            }
            if started.elapsed() > START_TIME {
                bail!("the local cluster did not start within {START_TIME:?}");
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

impl Drop for OwnCluster {
    fn drop(&mut self) {
        self.children.iter_mut().for_each(|child| drop(child.kill()));
        self.children.iter_mut().for_each(|child| drop(child.wait()));
    }
}
