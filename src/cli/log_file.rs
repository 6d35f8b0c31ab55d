//! Keeps the log that `up` gave a node from growing without end.

use std::{
    fs::{self, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

const MOST_BYTES: u64 = 16 << 20;
/// `log.1` is the youngest of them.
const OLD_LOGS: u32 = 3;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Standard output and error are `log`. They are moved themselves, so that a panic's last words
/// reach the current file too.
pub(super) async fn keep_rotating(log: PathBuf) {
    loop {
        if fs::metadata(&log).is_ok_and(|file| file.len() >= MOST_BYTES) {
            // On a full disk the log goes on where it is, and this is tried again.
            let _ = rotate(&log);
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

fn rotate(log: &Path) -> io::Result<()> {
    let next = log.with_extension("next");
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&next)?;
    let old = |age: u32| log.with_extension(age.to_string());
    for age in (1..OLD_LOGS).rev().filter(|&age| old(age).exists()) {
        fs::rename(old(age), old(age + 1))?;
    }
    fs::rename(log, old(1))?;
    fs::rename(next, log)?;
    rustix::stdio::dup2_stdout(&file)?;
    Ok(rustix::stdio::dup2_stderr(&file)?)
}
