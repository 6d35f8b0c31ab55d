//! The one format in which every benchmark reports.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The version of the result format.
pub const RESULT_FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BenchmarkResult {
    pub format: u32,
    pub benchmark: String,
    /// In RFC 3339.
    pub created: String,
    /// What makes two runs comparable. Nothing that differs from run to run, such as a port that
    /// was picked at random, belongs here.
    #[serde(default)]
    pub config: Value,
    pub metrics: BTreeMap<String, Metric>,
    #[serde(default)]
    pub links: Vec<Link>,
    /// Whether the payload was checked and found right. Absent where there is none to check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
    #[serde(flatten)]
    pub members: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub value: f64,
    pub better: Better,
    /// How far the value varied within its run, in its own unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<f64>,
}

/// The direction in which a metric improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Higher,
    Lower,
}

/// The transport that carried the payload between two actors.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    pub from: String,
    pub to: String,
    pub transport: String,
}

impl Link {
    pub fn new(from: impl ToString, to: impl ToString, transport: impl ToString) -> Self {
        Self { from: from.to_string(), to: to.to_string(), transport: transport.to_string() }
    }

    /// What these links use, as `shm+zmq`.
    pub fn transports<'a>(links: impl IntoIterator<Item = &'a Self>) -> String {
        let names = BTreeSet::from_iter(links.into_iter().map(|link| link.transport.as_str()));
        Vec::from_iter(names).join("+")
    }
}

impl BenchmarkResult {
    /// A result created now.
    pub fn new(benchmark: &str, config: impl Serialize) -> Self {
        Self {
            format: RESULT_FORMAT,
            benchmark: benchmark.to_owned(),
            created: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            config: to_json(config),
            metrics: BTreeMap::new(),
            links: Vec::new(),
            verified: None,
            members: Map::new(),
        }
    }

    /// Adds a metric, unless it has no finite value (a rate over no time), which JSON cannot hold.
    pub fn metric(self, name: impl Into<String>, value: f64, better: Better) -> Self {
        self.metric_with_spread(name, value, better, None)
    }

    /// The same, for a metric that is known to have varied by `spread` within the run.
    pub fn metric_with_spread(
        mut self,
        name: impl Into<String>,
        value: f64,
        better: Better,
        spread: Option<f64>,
    ) -> Self {
        if value.is_finite() {
            let spread = spread.filter(|spread| spread.is_finite());
            self.metrics.insert(name.into(), Metric { value, better, spread });
        }
        self
    }

    /// Adds links, each once.
    pub fn links(mut self, links: impl IntoIterator<Item = Link>) -> Self {
        self.links.extend(links);
        self.links.sort();
        self.links.dedup();
        self
    }

    pub fn verified(self, verified: bool) -> Self {
        Self { verified: Some(verified), ..self }
    }

    /// Adds a member of this benchmark's own.
    pub fn member(mut self, name: &str, value: impl Serialize) -> Self {
        self.members.insert(name.to_owned(), to_json(value));
        self
    }

    /// Says what kept the test from passing, if anything. History takes no baseline from such a run.
    pub fn problems(self, problems: Vec<String>, interrupted: bool) -> Self {
        let result = self.member("passed", problems.is_empty());
        result.member("interrupted", interrupted).member("problems", problems)
    }

    pub fn passed(&self) -> bool {
        self.members.get("passed") != Some(&Value::Bool(false))
    }

    /// The document that `--json` prints.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string")
    }
}

fn to_json(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("the maps of a result have strings for keys")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_built_result_matches_the_sample_of_format_1() {
        let sample = include_str!("../samples/result-1.json");
        let mut built = BenchmarkResult::new("bench", json!({"rows": 1024}))
            .metric("put_bytes_per_second", 3.1e9, Better::Higher)
            .metric("put_p99_seconds", 0.25, Better::Lower)
            .metric("never_measured", f64::NAN, Better::Lower)
            .links([Link::new("writer", "store-0", "shm"), Link::new("writer", "store-0", "shm")])
            .verified(true)
            .member("skipped", ["f64"]);
        built.created = "2026-01-31T12:00:00Z".into();
        assert_eq!(serde_json::from_str::<BenchmarkResult>(sample).unwrap(), built);
        let written: Value = serde_json::from_str(&built.to_json()).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(sample).unwrap());
    }
}
