//! One template unit for the whole deployment, with the file inside it. An instance is a node.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use anyhow::{Result, ensure};
use tensorferry_deployment::Deployment;

use super::{FILE_NAME, MOVE_SECONDS, TOKEN_NAME, rdma_nodes, stop_seconds};
use crate::{names::slug, shell_word};

#[derive(clap::Args)]
#[command(next_help_heading = "For systemd")]
pub struct Systemd {
    /// Where the tensorferry command is installed on the hosts
    #[arg(long, value_name = "PATH", default_value = "/usr/local/bin/tensorferry")]
    program: PathBuf,
    /// The user that nodes run as
    #[arg(long, value_name = "NAME", default_value = "tensorferry")]
    user: String,
}

impl Systemd {
    pub fn render(&self, original: &Deployment) -> Result<String> {
        let Self { program, user } = self;
        let program = program.to_string_lossy();
        ensure!(
            program.starts_with('/')
                && !program.contains(|at: char| at.is_control() || "\"'\\".contains(at)),
            "systemd needs --program as an absolute path with no quote or backslash, not {program:?}"
        );
        ensure!(is_plain(user) && !user.is_empty(), "{user:?} is not a user's name");

        let cluster = &original.cluster;
        let unit = format!("tensorferry-{}", slug(&cluster.name));
        let token_file = cluster.token_file.clone().or_else(|| {
            (!cluster.insecure).then(|| format!("/etc/tensorferry/{unit}.token").into())
        });
        let mut deployment = original.clone();
        deployment.cluster.token_file = token_file.as_ref().map(|_| TOKEN_NAME.into());
        if cluster.needs_state_dir() {
            deployment.cluster.state_dir = Some(format!("/var/lib/{unit}").into());
        }
        // %I would turn the dash of a plain name like gpu-1 into a slash.
        let escapes = !deployment.nodes.iter().all(|node| is_plain(&node.name));
        let stop_times = deployment.nodes.iter().map(|node| stop_seconds(original, &node.name));
        let disk_dirs = disk_dirs(original).into_iter().map(quoted).collect::<Result<Vec<_>>>()?;

        let mut lines = self.instructions(original, &unit, token_file.as_deref(), escapes);
        lines.extend([
            "\n[Unit]".into(),
            format!("Description=tensorferry node %i of {}", slug(&cluster.name)),
            "Wants=network-online.target".into(),
            "After=network-online.target".into(),
            "StartLimitIntervalSec=0".into(),
        ]);
        // Before its disk is mounted, a unit would start empty in the folder beneath.
        lines.extend(disk_dirs.iter().map(|dir| format!("RequiresMountsFor=\"{dir}\"")));
        lines.extend([
            "\n[Service]".into(),
            "Type=exec".into(),
            format!("User={user}"),
            // The colon keeps systemd from expanding a $ in a name.
            format!(
                "ExecStart=:\"{}\" node /run/credentials/%n/{FILE_NAME} --name={} --grace={MOVE_SECONDS}s",
                program.replace('%', "%%"),
                if escapes { "%I" } else { "%i" }
            ),
            "Restart=always".into(),
            "RestartSec=1".into(),
            format!("TimeoutStopSec={}", stop_times.max().unwrap_or_default()),
            "LimitNOFILE=524288".into(),
        ]);
        if cluster.needs_state_dir() {
            lines.extend([format!("StateDirectory={unit}"), "StateDirectoryMode=0700".into()]);
        }
        if !rdma_nodes(original).is_empty() {
            lines.push("LimitMEMLOCK=infinity".into());
        }
        lines.extend(["NoNewPrivileges=yes".into(), "ProtectSystem=full".into()]);
        // The dash is for hosts whose node does not use it.
        lines.extend(disk_dirs.iter().map(|dir| format!("ReadWritePaths=\"-{dir}\"")));
        if let Some(path) = token_file {
            let path = path.to_string_lossy().replace('%', "%%");
            ensure!(!path.ends_with('\\'), "systemd cannot read a token_file that ends in \\");
            lines.push(format!("LoadCredential={TOKEN_NAME}:{path}"));
        }
        lines.push(format!("SetCredential={FILE_NAME}:{}", credential(&deployment.to_json())));
        lines.extend(["\n[Install]".into(), "WantedBy=multi-user.target\n".into()]);
        Ok(lines.join("\n"))
    }

    fn instructions(
        &self,
        deployment: &Deployment,
        unit: &str,
        token_file: Option<&Path>,
        escapes: bool,
    ) -> Vec<String> {
        let user = &self.user;
        let word = |path: &Path| shell_word(&path.to_string_lossy());
        let mut lines = vec![
            format!("# On each host, save this as /etc/systemd/system/{unit}@.service and run:"),
            format!("#   useradd --system {user}"),
        ];
        if let Some(path) = token_file {
            lines.push("# Give each host the token, which `tensorferry token FILE` prints:".into());
            lines.push(format!("#   install -D -m 600 /dev/stdin {}", word(path)));
        }
        if let Some(path) = &deployment.cluster.state_dir {
            lines.push("# On the controller's host, make the journal's folder:".into());
            lines.push(format!("#   install -d -o {user} {}", word(path)));
        }
        let disk_dirs = disk_dirs(deployment);
        if !disk_dirs.is_empty() {
            lines.push("# On the hosts of units that have a disk, make its folder:".into());
            lines.extend(
                disk_dirs.iter().map(|dir| format!("#   install -d -o {user} {}", word(dir))),
            );
        }
        lines.push("# Then start each node on its own host:".into());
        let service = |name: &str| {
            let instance = if escapes { instance(name) } else { name.into() };
            shell_word(&format!("{unit}@{instance}.service"))
        };
        let starts = deployment.nodes.iter().map(|node| service(&node.name));
        lines.extend(starts.map(|service| format!("#   systemctl enable --now {service}")));
        if deployment.cluster.needs_state_dir() {
            let home = service(&deployment.controller_node().name);
            lines.push(
                "# To start empty, stop every node, and on the controller's host run:".into(),
            );
            lines.push(format!("#   systemctl clean --what=state {home}"));
            if !disk_dirs.is_empty() {
                lines.push("# and on every host, remove the units' folders from disk_dir.".into());
            }
        }
        lines
    }
}

fn disk_dirs(deployment: &Deployment) -> BTreeSet<&Path> {
    deployment.actors.iter().filter_map(|actor| Some(&*actor.disk.as_ref()?.dir)).collect()
}

/// A disk's folder, to stand between double quotes.
fn quoted(dir: &Path) -> Result<String> {
    ensure!(
        dir.components().all(|part| part != Component::ParentDir),
        "systemd needs a disk_dir with no \"..\" in it, not {}",
        dir.display()
    );
    Ok(dir.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

fn is_plain(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// As `systemd-escape` would spell it.
fn instance(name: &str) -> String {
    escape(name, |byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// JSON on continued lines. systemd joins them with spaces and undoes the escapes.
fn credential(json: &str) -> String {
    let is_kept = |byte| matches!(byte, b' '..=b'~') && !b"\\%".contains(&byte);
    json.lines().map(|line| escape(line, is_kept)).collect::<Vec<_>>().join(" \\\n")
}

fn escape(text: &str, is_kept: impl Fn(u8) -> bool) -> String {
    let spell =
        |byte| if is_kept(byte) { char::from(byte).into() } else { format!("\\x{byte:02x}") };
    text.bytes().map(spell).collect()
}
