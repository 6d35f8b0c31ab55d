//! Logs on standard error.

use std::io::{self, IsTerminal};

use anyhow::Context as _;
use tracing::level_filters::LevelFilter;

pub(super) fn start() -> anyhow::Result<()> {
    let level = match std::env::var("TENSORFERRY_LOG").ok().filter(|word| !word.is_empty()) {
        Some(word) => word.parse().with_context(|| format!("TENSORFERRY_LOG is {word:?}"))?,
        None => LevelFilter::INFO,
    };
    let logs = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // Inside Python, the command line may run more than once.
    let _ = logs.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).try_init();
    Ok(())
}
