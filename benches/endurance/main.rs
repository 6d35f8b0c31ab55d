//! Measures a node under thousands of clients, and over a long run. Run it with
//! `make bench-clients` and `make soak`.

mod crowd;
#[allow(dead_code, reason = "nothing is timed here")]
#[path = "../transfers/figures.rs"]
mod figures;
#[path = "../../tests/system/harness.rs"]
mod harness;
mod mix;
mod soak;

use std::process::Command;

use anyhow::{Context, Result, bail};

const PART: &str = "ENDURANCE_PART";

fn main() -> Result<()> {
    // A run may take as long as it was asked to.
    harness::lift_time_limit();
    let Ok(part) = std::env::var(PART) else {
        return figures::run(&[("clients", crowd::measure), ("soak", soak::measure)]);
    };
    match part.split(' ').collect::<Vec<_>>()[..] {
        ["crowd", address, first] => crowd::play(address, first.parse()?),
        ["mix", address, name] => mix::play(address, name),
        _ => bail!("{PART} names no part"),
    }
}

/// This program again, as a process of clients. It ends when its standard input closes.
fn player(part: &str) -> Result<Command> {
    let mut command = harness::command(std::env::current_exe()?.to_str().context("an odd path")?);
    command.env(PART, part);
    Ok(command)
}
