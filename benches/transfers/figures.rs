//! Taking and printing figures, for every benchmark.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

type Part = (&'static str, fn() -> Result<()>);

/// Runs the parts that the command line names, or else all.
pub fn run(parts: &[Part]) -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    println!("{:<44}{:>12}{:>12}{:>9}  target", "what", "measured", "baseline", "ratio");
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            part()?;
        }
    }
    Ok(())
}

/// A process's resident memory, without arenas and files.
pub fn private_bytes(process: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kibibytes = status.split_whitespace().skip_while(|&word| word != "RssAnon:").nth(1);
    Ok(kibibytes.context("no RssAnon")?.parse::<u64>()? << 10)
}

pub fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(Duration, T), E> {
    let started = Instant::now();
    work().map(|output| (started.elapsed(), output))
}

pub fn medians<const N: usize>(rounds: &[[Duration; N]]) -> [Duration; N] {
    std::array::from_fn(|figure| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[figure]).collect();
        *times.select_nth_unstable(rounds.len() / 2).1
    })
}

pub fn report(what: &str, [measured, baseline, ratio]: [String; 3], target: &str, met: bool) {
    println!(
        "{what:<44}{measured:>12}{baseline:>12}{ratio:>9}  {target}: {}",
        if met { "met" } else { "MISSED" }
    );
}
