//! The members that `bench` adds to its result.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Summary, median};

/// The result's `cluster`: what was measured. It displays as the first lines of a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MeasuredCluster {
    pub name: String,
    pub address: String,
    /// The command started it for this run.
    pub private: bool,
    /// Those that took part.
    pub actors: Vec<ActorPlace>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActorPlace {
    pub name: String,
    pub kind: String,
    pub node: String,
}

/// An item of `table`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableRow {
    pub call: String,
    /// What carried the payload.
    pub transport: String,
    /// None where the deployment's links applied.
    pub asked_transport: Option<String>,
    pub size_bytes: u64,
    pub clients: u32,
    pub bytes_per_second: f64,
    pub calls_per_second: f64,
    pub p50_seconds: f64,
    /// None with fewer than 100 calls.
    pub p99_seconds: Option<f64>,
    pub latency: Summary,
}

/// An item of `matrix`. Payload flowed from the node `from` to a unit on the node `to`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MatrixLink {
    pub from: String,
    pub to: String,
    pub transport: String,
    pub asked_transport: Option<String>,
    pub same_host: bool,
    pub bytes_per_second: f64,
    /// These two are None if no plain TCP connection could be made.
    pub tcp_bytes_per_second: Option<f64>,
    pub round_trip_seconds: Option<f64>,
}

/// An item of `failed_links`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedLink {
    pub from: String,
    pub to: String,
    pub asked_transport: Option<String>,
    pub error: String,
}

/// An item of `slow`: one link, or with one end None the links that leave or reach a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowLinks {
    pub from: Option<String>,
    pub to: Option<String>,
    pub message: String,
}

impl fmt::Display for MeasuredCluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED_NODES: usize = 8;
        match self.private {
            true => writeln!(
                formatter,
                "cluster: a private one, started on this machine for this run. To measure yours, \
                 give its FILE or --address"
            )?,
            false => writeln!(formatter, "cluster: {} at {}", self.name, self.address)?,
        }
        let (units, clients): (Vec<_>, Vec<_>) =
            self.actors.iter().partition(|actor| actor.kind == "storage");
        for ActorPlace { name, kind, node } in clients {
            write!(formatter, "{kind} {name:?} on node {node}; ")?;
        }
        let mut nodes: Vec<_> = units.iter().map(|unit| unit.node.as_str()).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let plural = |count| if count == 1 { "" } else { "s" };
        let (units, named) = (units.len(), nodes[..nodes.len().min(NAMED_NODES)].join(", "));
        write!(formatter, "{units} unit{} on node{} {named}", plural(units), plural(nodes.len()))?;
        match nodes.len().saturating_sub(NAMED_NODES) {
            0 => Ok(()),
            more => write!(formatter, " and {more} more"),
        }
    }
}

/// What a sound link of a matrix reaches: the median of those above a third of the best ones.
/// So it is set neither by a few lucky links nor by slow ones, even if they are the most.
pub fn fast_rate(rates: impl Iterator<Item = f64>) -> Option<f64> {
    let mut rates = Vec::from_iter(rates);
    rates.sort_by(|a, b| b.total_cmp(a));
    let best = *rates.get(rates.len() / 10)?;
    median(rates.into_iter().take_while(|&rate| rate >= best / 3.0))
}
