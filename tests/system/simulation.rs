//! The real catalog, store and journal on a simulated clock, network and disk.
//!
//! A seed decides every delay, loss, duplicate and fault. `SIMULATION_SEED=N` runs one seed alone.
//! The actors' async shells cannot run here, so `client` and `unit` follow their protocol instead.

mod client;
mod controller;
mod faults;
mod ledger;
mod unit;
mod world;

use std::{env, panic};

use self::world::{Plant, World};
use crate::harness::limit_time;

const SEEDS: u64 = 300;

/// Returns a digest of all that the controller answered, or what went wrong.
fn run(seed: u64, plant: Option<Plant>) -> Result<u64, String> {
    limit_time();
    panic::catch_unwind(|| World::run(seed, plant, faults::story)).map_err(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
        text.or_else(|| panic.downcast_ref().cloned()).unwrap_or_default()
    })
}

#[test]
fn the_invariants_hold_and_the_cluster_recovers_for_every_seed() {
    let chosen = env::var("SIMULATION_SEED").ok().map(|seed| seed.parse().unwrap());
    for seed in chosen.map_or(0..SEEDS, |seed| seed..seed + 1) {
        if let Err(fault) = run(seed, None) {
            panic!("SIMULATION_SEED={seed} fails: {fault}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(7, None), run(7, None));
    assert_ne!(run(7, None), run(8, None));
}

#[test]
fn planted_faults_are_caught() {
    for (plant, symptom) in [
        (Plant::ReadWithoutPin, "garbled"),
        (Plant::ReplyBeforeJournal, "should hold"),
        (Plant::RetryAsNewChange, "after it was acknowledged"),
        (Plant::IgnoreDiscards, "leaked"),
    ] {
        let mut faults = (0..SEEDS).filter_map(|seed| run(seed, Some(plant)).err());
        assert!(faults.any(|fault| fault.contains(symptom)), "no seed noticed {plant:?}");
    }
}
