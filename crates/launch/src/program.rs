//! Getting this command onto a node's host.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};

use super::{Host, judge::Judge, question::Question, shell_word};

const VERSION: &str = concat!("tensorferry ", env!("CARGO_PKG_VERSION"));

pub enum Program {
    /// One file, which can be copied.
    Executable { path: PathBuf, checksum: String },
    /// A command such as `python -m tensorferry`, which other hosts must have installed.
    Installed(Vec<OsString>),
}

/// The checksum of the file that this code is in: the executable, or Python's extension.
pub fn own_build() -> Result<String> {
    let (maps, here) = (fs::read_to_string("/proc/self/maps")?, own_build as *const () as usize);
    let path = maps.lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|digits| usize::from_str_radix(digits, 16).ok());
        (start?..end?).contains(&here).then_some(&line[line.find('/')?..])
    });
    checksum(Path::new(path.context("cannot find this program's own file")?))
}

/// By the tool that also checks the copies.
fn checksum(path: &Path) -> Result<String> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let output = Command::new("sha256sum").stdin(file).stderr(Stdio::inherit()).output();
    let printed = output.context("cannot run sha256sum")?.stdout;
    let checksum = String::from_utf8_lossy(&printed).split_whitespace().next().map(String::from);
    checksum.with_context(|| format!("sha256sum cannot read {}", path.display()))
}

impl Program {
    /// From the words that start this command again.
    pub fn new(words: Vec<OsString>) -> Result<Self> {
        let [path] = &words[..] else { return Ok(Self::Installed(words)) };
        Ok(Self::Executable { checksum: checksum(Path::new(path))?, path: path.into() })
    }

    /// A word that changes with the program that `host` would run.
    pub(super) async fn build_on(&self, host: &Host) -> Result<String> {
        match self {
            Self::Executable { checksum, .. }
                if host.is_local || host.node.ssh.program.is_none() =>
            {
                Ok(checksum.clone())
            }
            _ if host.is_local => own_build(),
            _ => Judge { host, command: self.provide(host).await? }.ask(Question::Build).await,
        }
    }

    /// Like [`Self::provide`], but content with the copy that a running node has.
    pub(super) async fn find(&self, host: &Host) -> Result<String> {
        let is_copied = matches!(self, Self::Executable { .. }) && host.node.ssh.program.is_none();
        let copy = host.uploaded_program();
        if is_copied && !host.is_local && host.call(&format!("version {copy}")).await.is_ok() {
            return Ok(copy);
        }
        self.provide(host).await
    }

    /// The shell text that runs the command on `host`, which first gets a copy if it needs one.
    pub(super) async fn provide(&self, host: &Host) -> Result<String> {
        let (candidates, fix) = match (self, &host.node.ssh.program) {
            _ if host.is_local => return Ok(self.words()),
            (_, Some(program)) => (vec![shell_word(program)], "correct ssh.program"),
            (Self::Executable { path, checksum }, None) => {
                if host.upload(path, checksum).await? {
                    eprintln!("copied the command for {}", host.place());
                }
                let fix = "install a build for that host, and name it in the node's ssh.program";
                (vec![host.uploaded_program()], fix)
            }
            (Self::Installed(_), None) => (
                vec![self.words(), "tensorferry".into(), "python3 -m tensorferry".into()],
                "a Python package cannot be copied like a binary, so install the same wheel \
                 there, at the same path or on PATH, or name its command in ssh.program",
            ),
        };
        let mut refusals = String::new();
        for candidate in candidates {
            match host.call(&format!("version {candidate}")).await {
                Ok(version) if version.trim() == VERSION => return Ok(candidate),
                Ok(version) => refusals += &format!("\n{candidate} is {}", version.trim()),
                Err(error) => refusals += &format!("\n{error:#}"),
            }
        }
        bail!("{} cannot run {VERSION}; {fix}{refusals}", host.place())
    }

    fn words(&self) -> String {
        let words = match self {
            Self::Executable { path, .. } => vec![path.to_string_lossy()],
            Self::Installed(words) => words.iter().map(|word| word.to_string_lossy()).collect(),
        };
        words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
    }
}
