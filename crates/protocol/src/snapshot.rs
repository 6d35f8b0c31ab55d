//! What an actor shows of itself. Every view for operators renders these.

use std::{collections::BTreeMap, time::Duration};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::{ActorKind, Transport, cluster::ClusterView, request};

/// Asks the controller who should be in the cluster, and who is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survey;
request!(Survey, "survey" => Roster);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub cluster: String,
    /// As the controller's deployment places them. Units that joined later are only in the view.
    pub actors: Vec<PlacedActor>,
    pub view: ClusterView,
    /// Writers and readers in users' processes, as of their last heartbeat.
    pub clients: Vec<ActorSnapshot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlacedActor {
    pub name: String,
    pub kind: ActorKind,
    pub node: String,
    /// None on the controller's node.
    pub address: Option<String>,
}

/// Asks any actor for its snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inspect;
request!(Inspect, "inspect" => ActorSnapshot);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActorSnapshot {
    pub name: String,
    pub kind: ActorKind,
    /// The node's name, or for a client in a user's process its host and process id.
    pub node: String,
    pub uptime: Duration,
    pub mailbox_depth: u64,
    pub mailbox_wait: Latencies,
    /// By the message's name.
    pub messages: BTreeMap<String, MessageCounts>,
    /// Of payload.
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub links: Vec<LinkSnapshot>,
    pub memory: Option<MemorySnapshot>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageCounts {
    pub count: u64,
    /// By the name of the error's kind.
    pub errors: BTreeMap<String, u64>,
    /// From arrival to reply.
    pub latencies: Latencies,
}

/// A writer's or reader's link to one unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkSnapshot {
    pub to: String,
    pub asked: Transport,
    /// None while the link is down.
    pub transport: Option<Transport>,
    /// Why that transport is in use, or why none is.
    pub reason: String,
    pub bytes: u64,
}

/// A unit's arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemorySnapshot {
    pub capacity_bytes: u64,
    pub used_bytes: u64,
    pub pinned_bytes: u64,
    pub free_bytes: u64,
    pub extents: u64,
}

/// A histogram of durations, in a form that travels and merges without loss.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latencies {
    /// The highest value of each bucket that is in use, in nanoseconds, and its count.
    buckets: Vec<(u64, u64)>,
}

impl Latencies {
    /// An empty histogram of nanoseconds, precise to 1%, that grows as needed.
    pub fn recorder() -> Histogram<u64> {
        Histogram::new(2).expect("two significant figures are allowed")
    }

    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.buckets.iter().map(|&(highest, count)| (Duration::from_nanos(highest), count))
    }

    pub fn merge(&mut self, other: &Self) {
        let mut sum = self.histogram();
        sum.add(other.histogram()).expect("the histogram grows as needed");
        *self = Self::from(&sum);
    }

    /// None if nothing was recorded.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let histogram = self.histogram();
        (!histogram.is_empty()).then(|| Duration::from_nanos(histogram.value_at_quantile(quantile)))
    }

    fn histogram(&self) -> Histogram<u64> {
        let mut histogram = Self::recorder();
        for &(highest, count) in &self.buckets {
            if histogram.record_n(highest, count).is_err() {
                histogram.saturating_record_n(highest, count);
            }
        }
        histogram
    }
}

impl From<&Histogram<u64>> for Latencies {
    fn from(histogram: &Histogram<u64>) -> Self {
        let buckets = histogram.iter_recorded();
        Self { buckets: buckets.map(|at| (at.value_iterated_to(), at.count_at_value())).collect() }
    }
}
