//! What a load test found, as its result holds it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Failure, Operation};
use crate::{Link, Summary};

/// The members that a load test adds to its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub total: Figures,
    /// Those that began.
    pub stages: Vec<StageFigures>,
    pub operations: BTreeMap<Operation, Figures>,
    /// By the size of the value and the operation. Empty for an HTTP service.
    #[serde(default)]
    pub sizes: Vec<SizeFigures>,
    /// By the node that sent the requests.
    #[serde(default)]
    pub nodes: Vec<NodeFigures>,
    pub history: Vec<Second>,
    pub failures_by_status: BTreeMap<String, u64>,
    /// The earliest, in order of their start.
    pub failed_requests: Vec<Failure>,
    pub lost_workers: Vec<LostWorker>,
    /// In flight when the test was stopped, and counted nowhere else.
    pub abandoned_requests: u64,
    /// Sent again, since the server had closed their connection without reading them.
    #[serde(default)]
    pub resent_requests: u64,
    /// Of the result's `links`.
    #[serde(skip)]
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub seconds: f64,
    /// Failures included.
    pub requests: u64,
    pub failures: u64,
    pub bytes: u64,
    pub requests_per_second: f64,
    #[serde(default)]
    pub bytes_per_second: f64,
    /// Of the requests that succeeded.
    pub latency: Option<Summary>,
    /// None unless a reply that succeeded streamed a token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamFigures>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamFigures {
    pub tokens: u64,
    pub tokens_per_second: f64,
    /// The time to the first token.
    pub ttft: Summary,
    /// The time between tokens. None if no reply had two.
    pub itl: Option<Summary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeFigures {
    pub size_bytes: u64,
    pub operation: Operation,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeFigures {
    pub node: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// A request belongs to the stage in which it started. The rates alone count those that ended
/// there, so that they show what an overloaded target served rather than what it was offered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageFigures {
    pub stage: usize,
    pub users: u32,
    #[serde(flatten)]
    pub figures: Figures,
}

/// The requests that ended in one second of the test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Second {
    pub second: u64,
    pub stage: usize,
    pub users: u32,
    #[serde(flatten)]
    pub figures: Figures,
}

impl Second {
    /// Whether this is the last moment of a longer test, too short for its rate to mean anything.
    pub fn is_sliver(&self) -> bool {
        self.second > 0 && self.figures.seconds < 0.5
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostWorker {
    pub worker: u32,
    pub node: String,
    /// Its requests are counted up to this time.
    pub last_report_seconds: f64,
    pub reason: String,
}
