//! What a coordinator asks of its workers.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use tensorferry_protocol::Transport;

use super::Schedule;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Drawn at random. It starts every request id.
    pub run: u64,
    pub schedule: Schedule,
    pub target: TargetPlan,
    /// For one request.
    pub timeout: Duration,
    /// How many of the earliest failures are listed. All are counted.
    pub listed_failures: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TargetPlan {
    Http(HttpPlan),
    Store(StorePlan),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HttpPlan {
    pub url: Secret,
    pub method: String,
    pub headers: Vec<(String, Secret)>,
    pub body: Option<String>,
    pub bearer_token: Option<Secret>,
    /// Certificates to trust in place of the system's, in PEM form.
    pub authorities: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StorePlan {
    pub address: String,
    pub token: Option<Secret>,
    pub transport: Option<Transport>,
    /// Operations and their weights.
    pub mix: Vec<(Operation, u32)>,
    /// Each put draws one of these, evenly.
    pub sizes: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Put,
    Get,
    Take,
    Http,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::Take => "take",
            Self::Http => "http",
        }
    }
}

/// Text that a debug log must not show.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[hidden]")
    }
}
