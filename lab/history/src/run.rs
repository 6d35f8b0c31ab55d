//! One stored result, and what makes two of them match.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tensorferry_workload::{BenchmarkResult, Metric};

use crate::{Provenance, parse_time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// A digest of what was measured and when, so a result that is recorded twice has one id.
    pub id: String,
    /// A digest of the benchmark and config. Runs match when these are equal.
    pub series: String,
    pub benchmark: String,
    pub created: DateTime<Utc>,
    /// Without its empty values.
    pub config: Value,
    pub metrics: BTreeMap<String, Metric>,
    pub post_merge: bool,
    /// Why this run must not serve as a baseline.
    pub invalid: Option<String>,
    #[serde(flatten)]
    pub provenance: Provenance,
}

impl Run {
    /// A pull-request run of unknown provenance.
    pub(crate) fn new(result: BenchmarkResult) -> Result<Self, String> {
        let created = parse_time(&result.created).map_err(|cause| format!("created: {cause}"))?;
        let config = match canonical(&result.config) {
            Value::Null => Value::Object(Map::new()),
            config @ Value::Object(_) => config,
            _ => return Err("\"config\" must be an object".into()),
        };
        let series = digest(&json!([result.benchmark, config]));
        let invalid = if result.verified == Some(false) {
            Some("its payload failed verification")
        } else if result.members.get("interrupted") == Some(&Value::Bool(true)) {
            Some("it was interrupted")
        } else if !result.passed() {
            Some("it did not pass")
        } else {
            None
        };
        let measured = json!([series, created, canonical(&json!(result.metrics))]);
        Ok(Self {
            id: digest(&measured),
            series,
            benchmark: result.benchmark,
            // The precision that every database keeps.
            created: created.trunc_subsecs(3),
            config,
            metrics: result.metrics,
            post_merge: false,
            invalid: invalid.map(str::to_owned),
            provenance: Provenance::default(),
        })
    }

    /// Enough of the id to name the run on a command line.
    pub fn short_id(&self) -> &str {
        self.id.get(..12).unwrap_or(&self.id)
    }

    /// Whether it can be part of a baseline.
    pub fn counts(&self) -> bool {
        self.post_merge && self.invalid.is_none()
    }

    /// The settings in which two configs differ, as `cluster.hosts`, with this run's value first.
    pub fn config_differences<'a>(&'a self, other: &'a Self) -> Vec<(String, [&'a Value; 2])> {
        let mut found = Vec::new();
        add_differences("", [&self.config, &other.config], &mut found);
        found
    }

    pub fn kind(&self) -> &'static str {
        if self.post_merge { "post-merge" } else { "pull request" }
    }
}

fn add_differences<'a>(
    path: &str,
    pair: [&'a Value; 2],
    found: &mut Vec<(String, [&'a Value; 2])>,
) {
    if let [Value::Object(first), Value::Object(second)] = pair {
        for name in BTreeSet::from_iter(first.keys().chain(second.keys())) {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            add_differences(&path, pair.map(|value| &value[name]), found);
        }
    } else if pair[0] != pair[1] {
        found.push((path.to_owned(), pair));
    }
}

/// One spelling for all that mean the same: keys in order, `1.0` as `1`, empty values as null,
/// and no null in an object.
fn canonical(value: &Value) -> Value {
    const EXACT_INTEGERS: f64 = (1u64 << 63) as f64;
    match value {
        Value::Object(members) => {
            let members = members.iter().map(|(name, member)| (name.clone(), canonical(member)));
            let kept: BTreeMap<_, _> = members.filter(|(_, member)| !member.is_null()).collect();
            if kept.is_empty() { Value::Null } else { kept.into_iter().collect() }
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::String(text) if text.is_empty() => Value::Null,
        Value::Number(number) if number.is_f64() => match number.as_f64() {
            Some(whole) if whole.fract() == 0.0 && whole.abs() < EXACT_INTEGERS => {
                json!(whole as i64)
            }
            _ => value.clone(),
        },
        _ => value.clone(),
    }
}

fn digest(value: &Value) -> String {
    Sha256::digest(value.to_string())[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(config: &str) -> String {
        let config: Value = serde_json::from_str(config).unwrap();
        Run::new(BenchmarkResult::new("b", config)).unwrap().series
    }

    #[test]
    fn absent_null_and_empty_values_match_in_any_key_order() {
        let plain = series(r#"{"a": 1, "b": {"c": [2, null]}}"#);
        let noisy = r#"{"z": null, "b": {"d": "", "c": [2.0, ""], "e": {"f": []}}, "a": 1e0}"#;
        assert_eq!(series(noisy), plain);
        assert_eq!(series("null"), series(r#"{"a": {}}"#));
    }

    #[test]
    fn zero_false_types_and_the_order_of_a_list_tell_configs_apart() {
        let values = ["null", "0", "false", "\"0\"", "[1, 2]", "[2, 1]", "[null, 1, 2]", "0.5"];
        let large = ["9007199254740992", "9007199254740993"];
        let all = values.iter().chain(&large).map(|value| series(&format!(r#"{{"a": {value}}}"#)));
        assert_eq!(all.collect::<std::collections::BTreeSet<_>>().len(), 10);
    }
}
