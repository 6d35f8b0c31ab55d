//! `make chaos`: overlapping faults, under a workload that checks every byte and every take.

mod blackout;
mod cluster;
mod faults;
mod workload;

use std::{
    collections::BTreeMap,
    env,
    time::{Duration, Instant},
};

use self::{cluster::Hosts, faults::Fault, workload::Workload};
use crate::harness::{PATIENCE, limit_time_to, skip};

const RESUME_TARGET: Duration = Duration::from_secs(2);

fn number(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} is {text:?}, and not a number")))
}

#[test]
#[ignore = "needs nftables and the hosts that `make chaos` makes"]
fn no_acknowledged_row_is_lost_garbled_or_acknowledged_twice() {
    let Some(namespaces) = env::var_os("CHAOS_HOSTS") else {
        return skip("run it with `make chaos`");
    };
    let count = number("CHAOS_FAULTS").unwrap_or(200) as usize;
    let seed = number("CHAOS_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    limit_time_to(3 * PATIENCE + Duration::from_secs(30) * count as u32);
    println!("{count} faults from seed {seed}");

    let hosts = Hosts::start(namespaces.into());
    let workload = Workload::start(&hosts, seed);
    hosts.save();
    let mut longest_reads = BTreeMap::<_, Vec<_>>::new();
    for (index, fault) in Fault::schedule(seed).take(count).enumerate() {
        print!("{:3} {:<80}", index + 1, fault.to_string());
        let started = Instant::now();
        if fault.is_double() {
            workload.expect_two_faults();
        }
        fault.inflict(&hosts);
        hosts.wait_until_whole();
        let longest = workload.catch_up();
        println!(" whole after {:4.1?}, longest read {longest:.0?}", started.elapsed());
        longest_reads.entry(fault.class()).or_default().push(longest);
    }
    let summary = workload.finish();
    hosts.wait_until_empty();
    workload::check_checkpoint(&hosts);

    println!("\n{:<40} {:>6} {:>14} {:>8}", "fault", "count", "read: median", "longest");
    for (class, reads) in &mut longest_reads {
        reads.sort_unstable();
        let (median, longest) = (reads[reads.len() / 2], reads[reads.len() - 1]);
        println!("{class:<40} {:>6} {median:>14.0?} {longest:>8.0?}", reads.len());
    }
    println!("\n{summary}");
    println!(
        "{count} faults: no acknowledged row lost, garbled or acknowledged twice; none leaked"
    );
    let kills = longest_reads.iter().filter(|(class, _)| class.starts_with("kill"));
    if let Some(&longest) = kills.flat_map(|(_, reads)| reads).max() {
        let verdict = if longest <= RESUME_TARGET { "met" } else { "missed" };
        println!("reads resume after a kill: {longest:.2?}, target {RESUME_TARGET:?}: {verdict}");
    }
}
