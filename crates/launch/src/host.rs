//! A shell on a node's host: this one, or another through the system's `ssh`.

use std::{
    collections::BTreeSet,
    env,
    net::UdpSocket,
    path::Path,
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use tensorferry_access::TOKEN_VARIABLE;
use tensorferry_deployment::{Actor, Deployment, Format, Node, host_and_port};
use tensorferry_protocol::{ActorKind, readable::with_marks};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::names::{digest, shell_word, slug};

/// All that the login shell sees, whichever shell that is. The rest arrives on standard input.
const BOOTSTRAP: &str = r#"IFS= read -r line && eval "$line""#;
/// Comes before an answer, since a login script may print too.
const ANSWER_MARK: &str = "--tensorferry--\n";
/// ssh's own failures, as opposed to the command's.
const SSH_FAILED: i32 = 255;

pub struct Host {
    pub node: Node,
    pub is_local: bool,
    /// The node's folder, as a shell expression.
    folder: String,
}

/// What is in a node's folder.
pub(super) struct Survey {
    /// Only the controller's has one.
    pub roster: String,
    pub running: Option<Running>,
}

/// A node that runs.
pub(super) struct Running {
    pub wire_version: u32,
    pub build: String,
    pub token: Option<String>,
    /// The deployment that it was started with, and the text of that.
    pub deployment: Deployment,
    pub file: String,
}

impl Running {
    pub(super) fn units<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Actor> {
        self.deployment.actors_on(node).filter(|actor| actor.kind == ActorKind::Storage)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Stopped,
    /// It outlasted its time to finish.
    Killed,
    NotRunning,
}

impl Host {
    pub async fn of(deployment: &Deployment, node: &Node) -> Self {
        let root = match &deployment.cluster.run_dir {
            Some(path) => shell_word(&path.to_string_lossy()),
            None => r#""${XDG_STATE_HOME:-$HOME/.local/state}"/tensorferry"#.into(),
        };
        // The address tells apart deployments that use the same names.
        let (cluster, name) = (slug(&deployment.cluster.name), slug(&node.name));
        let folder = format!("{root}/nodes/{cluster}/{name}-{}", &digest(&node.address)[..8]);
        let is_local = node.ssh.host.is_none() && is_this_host(&node.address).await;
        Self { node: node.clone(), is_local, folder }
    }

    pub async fn all(deployment: &Deployment) -> Vec<Self> {
        super::side_by_side(deployment.nodes.iter().map(|node| Self::of(deployment, node))).await
    }

    /// Where [`Self::upload`] puts the command, as a shell expression.
    pub(super) fn uploaded_program(&self) -> String {
        format!("{}/tensorferry", self.folder)
    }

    /// Runs a function of `host.sh`, and returns what it printed. `call` is shell text.
    pub(super) async fn call(&self, call: &str) -> Result<String> {
        let script = self.script(&format!("printf %s {}; {call}", shell_word(ANSWER_MARK)));
        let output = self.run("exec sh -s", script.as_bytes(), Stdio::piped()).await?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let answer = printed.split_once(ANSWER_MARK).map(|(_, answer)| answer.to_owned());
        answer.ok_or_else(|| anyhow!("{}: its login shell did not run sh", self.place()))
    }

    pub(super) async fn survey(&self) -> Result<Survey> {
        let answer = self.call("survey").await?;
        let parts = Vec::from_iter(answer.split('\0').map(str::trim));
        let roster = parts[0].into();
        let [_, wire, build, token, file, _] = parts[..] else {
            return Ok(Survey { roster, running: None });
        };
        let deployment = Deployment::parse(file, Format::Json);
        let running = Running {
            // The first release had a digest in this place.
            wire_version: wire.parse().unwrap_or(1),
            build: build.into(),
            token: (!token.is_empty()).then(|| token.into()),
            deployment: deployment
                .with_context(|| format!("{} runs a later release", self.place()))?,
            file: file.into(),
        };
        Ok(Survey { roster, running: Some(running) })
    }

    /// The files of the nodes that run on this host, of any cluster, apart from `known` ones.
    pub(super) async fn neighbours(&self, known: &[&Host]) -> Result<Vec<Deployment>> {
        let answer = self.call("neighbours").await?;
        let parts = Vec::from_iter(answer.split('\0'));
        let is_known = |folder: &str| {
            known.iter().any(|host| host.folder.ends_with(&format!("/nodes/{folder}")))
        };
        let others = parts.chunks_exact(2).filter(|pair| !is_known(pair[0]));
        Ok(others.filter_map(|pair| Deployment::parse(pair[1], Format::Json).ok()).collect())
    }

    /// What this node has to itself while it runs with `deployment`, each as a message names it.
    pub(super) fn claims(&self, deployment: &Deployment) -> BTreeSet<String> {
        let Node { name, address, .. } = &self.node;
        let units = deployment.actors_on(name).filter(|actor| actor.kind == ActorKind::Storage);
        let http = deployment.node(name).ok().and_then(|node| node.http.as_ref());
        let http = http.filter(|http| host_and_port(http).1 != 0);
        let own = [format!("the name {name:?}"), format!("the address {address}")];
        let http = http.map(|http| format!("the address {http} on {}", self.machine()));
        units.map(|unit| unit_claim(&unit.name)).chain(own).chain(http).collect()
    }

    /// The same for nodes that are reached in the same way.
    pub(super) fn machine(&self) -> String {
        let host = if self.is_local { "this host" } else { self.ssh_host() };
        let port = self.node.ssh.port.filter(|_| !self.is_local);
        port.map_or(host.into(), |port| format!("{host} (ssh port {port})"))
    }

    /// Copies an executable, unless the host already has it. Says whether it did.
    pub(super) async fn upload(&self, path: &Path, checksum: &str) -> Result<bool> {
        if self.call("checksum").await?.starts_with(checksum) {
            return Ok(false);
        }
        let file = tokio::fs::File::open(path).await;
        let file = file.with_context(|| format!("cannot read {}", path.display()))?;
        let line = format!("umask 077 && mkdir -p {0} && cat >{0}/upload", self.folder);
        self.run(&line, file, Stdio::null()).await?;
        self.call(&format!("install {checksum}")).await?;
        Ok(true)
    }

    /// Sends SIGTERM, and SIGKILL after `grace`. With `launch`, only to a process that it started.
    /// With `moves_rows`, the node first moves what it can to its peers.
    pub(super) async fn stop(
        &self,
        grace: Duration,
        moves_rows: bool,
        launch: Option<&str>,
    ) -> Result<Ending> {
        let (tenths, launch) = (grace.as_millis().div_ceil(100), launch.unwrap_or_default());
        let answer = self.call(&format!("stop {tenths} {moves_rows} {launch}")).await?;
        Ok(match answer.trim() {
            "stopped" => Ending::Stopped,
            "killed" => Ending::Killed,
            _ => Ending::NotRunning,
        })
    }

    /// Whether it was ever started from a file that gave some unit a disk.
    pub(super) async fn had_disks(&self) -> Result<bool> {
        Ok(!self.call("had_disks").await?.trim().is_empty())
    }

    /// Removes the journal that `up` gave a node which has stopped. With `launch`, only one that
    /// it began.
    pub(super) async fn remove_journal(&self, launch: Option<&str>) -> Result<()> {
        self.call(&format!("remove_journal {}", launch.unwrap_or_default())).await.map(drop)
    }

    /// The node's log, or its last `lines`.
    pub async fn log(&self, lines: Option<usize>) -> Result<String> {
        self.call(&log_call(lines)).await
    }

    /// The last `lines` of what the node has logged since it was last started.
    pub(super) async fn latest_log(&self, lines: usize) -> Result<String> {
        self.call(&format!("latest_log {lines}")).await
    }

    /// Streams the log, or its last `lines`, to standard output.
    pub async fn show_log(&self, lines: Option<usize>, follow: bool) -> Result<()> {
        let script = self.script(&(log_call(lines) + if follow { " follow" } else { "" }));
        self.run("exec sh -s", script.as_bytes(), Stdio::inherit()).await.map(drop)
    }

    /// Names the node and its host, for messages.
    pub fn place(&self) -> String {
        let host = if self.is_local { "this host" } else { self.ssh_host() };
        with_marks(format!("node {:?} on {host}", self.node.name))
    }

    fn script(&self, call: &str) -> String {
        // The braces make sh read the whole call before it runs any of it.
        format!("dir={}\n{}\n{{ {call}\n}} </dev/null\n", self.folder, include_str!("host.sh"))
    }

    async fn run(
        &self,
        line: &str,
        input: impl AsyncRead + Unpin,
        stdout: Stdio,
    ) -> Result<Output> {
        let mut command = self.shell();
        command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).kill_on_drop(true);
        let program = command.as_std().get_program().display().to_string();
        let mut child = command.spawn().with_context(|| {
            format!("{}: cannot run {program}; is it installed and on PATH?", self.place())
        })?;
        let mut stdin = child.stdin.take().expect("standard input is piped");
        let line = format!("{line}\n");
        // A shell that stops reading has failed, and its own message says more than a broken pipe.
        let feed =
            async move { tokio::io::copy(&mut line.as_bytes().chain(input), &mut stdin).await };
        let (_, output) = tokio::join!(feed, child.wait_with_output());
        let output = output?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.trim();
        match output.status.code() {
            Some(0) => Ok(output),
            Some(SSH_FAILED) if !self.is_local => bail!(
                "{}: {complaint}\n`ssh {} true` must work without a prompt; the node's ssh table \
                 sets the user, port and key",
                self.place(),
                self.ssh_host()
            ),
            _ if complaint.is_empty() => {
                bail!("{}: its shell ended: {}", self.place(), output.status)
            }
            _ => bail!("{}: {complaint}", self.place()),
        }
    }

    fn shell(&self) -> Command {
        let mut command = Command::new(if self.is_local { "sh" } else { "ssh" });
        // The file that a node gets already has the overrides in it.
        let overrides = env::vars_os().map(|(name, _)| name);
        for name in overrides.filter(|name| name.as_encoded_bytes().starts_with(b"TENSORFERRY__")) {
            command.env_remove(name);
        }
        command.env_remove(TOKEN_VARIABLE);
        if self.is_local {
            command.args(["-c", BOOTSTRAP]);
            return command;
        }
        let ssh = &self.node.ssh;
        command.args(["-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=10"]);
        command.args(ssh.user.iter().flat_map(|user| ["-l", user]));
        command.args(ssh.port.map(|port| format!("-p{port}")));
        command.args(ssh.config_file.iter().flat_map(|path| ["-F".as_ref(), path.as_os_str()]));
        command.args(ssh.identity_file.as_deref().map(identity_option));
        command.args(["--", self.ssh_host(), "sh", "-c", &shell_word(BOOTSTRAP)]);
        command
    }

    fn ssh_host(&self) -> &str {
        self.node.ssh.host.as_deref().unwrap_or(host_and_port(&self.node.address).0)
    }
}

pub(super) fn unit_claim(unit: &str) -> String {
    format!("the unit name {unit:?}")
}

fn log_call(lines: Option<usize>) -> String {
    format!("log {}", lines.map_or("+1".into(), |lines| lines.to_string()))
}

/// `-i` would take a `%` in the path for one of ssh's own tokens.
fn identity_option(path: &Path) -> String {
    let path = path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
    format!("-oIdentityFile=\"{path}\"")
}

/// Only an address of this host can be bound and then routed to. No packet is sent.
async fn is_this_host(address: &str) -> bool {
    let Ok(mut found) = tokio::net::lookup_host((host_and_port(address).0, 0)).await else {
        return false;
    };
    found.any(|address| {
        UdpSocket::bind(address).and_then(|socket| socket.connect(socket.local_addr()?)).is_ok()
    })
}
