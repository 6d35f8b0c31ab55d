//! What is done to the cluster, and undone again.

use std::{fmt, thread::sleep, time::Duration};

use rustix::process::Signal;

use super::cluster::{CLIENTS, Hosts, UNIT_TIMEOUT, UNITS, address, name};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Kill,
    Stop,
    Isolate,
    /// From one other host, or from the clients.
    Cut(Option<usize>),
    /// It hears nothing, while its own packets get out.
    Deafen,
    /// And then replace the node.
    Drain,
}

pub struct Fault {
    kind: Kind,
    host: usize,
    time: Duration,
}

impl Fault {
    /// The kinds come in turn, and the first two rounds have each on both sorts of node.
    pub fn schedule(seed: u64) -> impl Iterator<Item = Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..).map(move |index: usize| {
            let hosts = UNITS.len();
            let host = random.usize([1..hosts, 0..1].get(index / 6).cloned().unwrap_or(0..hosts));
            let other = Some(random.usize(..hosts)).filter(|&other| other != host);
            let kind = [
                Kind::Kill,
                Kind::Stop,
                Kind::Isolate,
                Kind::Cut(other),
                Kind::Deafen,
                Kind::Drain,
            ];
            let kind = kind[index % 6];
            let given_up = UNIT_TIMEOUT.as_millis() as u64;
            let millis = match (kind, random.u32(..20)) {
                // As a supervisor would. No read can succeed before then.
                (Kind::Kill, _) if host == 0 => 0,
                (Kind::Drain, _) => 0,
                (Kind::Kill, _) => random.u64(..2500),
                // Long enough for links to break.
                (_, 0) => 12_000,
                (_, 1..8) => random.u64(given_up - 500..given_up + 1500),
                _ => random.u64(100..2000),
            };
            Self { kind, host, time: Duration::from_millis(millis) }
        })
    }

    pub fn inflict(&self, hosts: &mut Hosts) {
        let &Self { kind, host, time } = self;
        let drop_packets = |incoming: &str, outgoing: &str| {
            let chain = |hook, rule| {
                format!("chain {hook} {{ type filter hook {hook} priority 0; {rule}\n }}\n")
            };
            let chains = chain("input", incoming) + &chain("output", outgoing);
            hosts.filter(host, &format!("table ip chaos {{\n{chains}}}"));
            sleep(time);
            hosts.filter(host, "delete table ip chaos");
        };
        match kind {
            Kind::Stop => {
                hosts.nodes[host].signal(Signal::STOP);
                sleep(time);
                hosts.nodes[host].signal(Signal::CONT);
            }
            Kind::Isolate => drop_packets("iifname eth0 drop", "oifname eth0 drop"),
            Kind::Deafen => drop_packets("iifname eth0 drop", ""),
            Kind::Cut(other) => {
                let other = other.map_or(CLIENTS.into(), address);
                drop_packets(&format!("ip saddr {other} drop"), &format!("ip daddr {other} drop"));
            }
            Kind::Kill | Kind::Drain => {
                if kind == Kind::Drain {
                    let units = (0..UNITS[host]).map(|index| format!("{}-{index}", name(host)));
                    let units: Vec<_> = units.collect();
                    hosts
                        .operator
                        .drain(&Vec::from_iter(units.iter().map(|unit| &**unit)))
                        .unwrap();
                }
                hosts.nodes[host].kill();
                sleep(time);
                hosts.restart(host);
            }
        }
    }

    fn verb(&self) -> &'static str {
        match self.kind {
            Kind::Kill => "kill",
            Kind::Stop => "stop",
            Kind::Isolate => "isolate",
            Kind::Cut(_) => "cut",
            Kind::Deafen => "deafen",
            Kind::Drain => "drain and replace",
        }
    }

    /// Faults of one class should hold reads up alike.
    pub fn class(&self) -> String {
        let node = if self.host == 0 { "the controller's node" } else { "a storage node" };
        format!("{} {node}", self.verb())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.verb(), name(self.host))?;
        if let Kind::Cut(other) = self.kind {
            write!(formatter, " from {}", other.map_or("the clients", name))?;
        }
        if self.time.is_zero() { Ok(()) } else { write!(formatter, " for {:.1?}", self.time) }
    }
}
