//! Reading results that any program wrote.

use serde_json::{Deserializer, Value};
use tensorferry_protocol::limits::check_name;
use tensorferry_workload::{BenchmarkResult, RESULT_FORMAT};

use crate::{Error, Run};

/// Reads one result, an array of results, or results one after another (JSON Lines).
pub fn read_runs(text: &str) -> Result<Vec<Run>, Error> {
    let mut documents = Vec::new();
    for document in Deserializer::from_str(text).into_iter() {
        match document.map_err(|error| Error::Input(explain(&error, text)))? {
            Value::Array(several) => documents.extend(several),
            one => documents.push(one),
        }
    }
    let count = documents.len();
    if count == 0 {
        return Err(Error::Input("it holds no result".into()));
    }
    let runs = documents.into_iter().zip(1..).map(|(document, number)| {
        read_result(document).and_then(Run::new).map_err(|cause| {
            Error::Input(if count == 1 { cause } else { format!("result {number}: {cause}") })
        })
    });
    runs.collect()
}

fn read_result(mut document: Value) -> Result<BenchmarkResult, String> {
    let members = document.as_object_mut().ok_or("a result must be a JSON object")?;
    members.retain(|_, member| !member.is_null());
    // History does not keep them, so their form is no reason to refuse a result.
    members.remove("links");
    match members.get_mut("format") {
        Some(format) if *format == f64::from(RESULT_FORMAT) => *format = RESULT_FORMAT.into(),
        Some(format) => return Err(format!("\"format\" is {format}, but must be the number 1")),
        None => return Err("it lacks \"format\": 1, so it is not a benchmark result".into()),
    }
    for name in ["benchmark", "created"] {
        members.get(name).and_then(Value::as_str).ok_or(format!("{name:?} must be a string"))?;
    }
    let metrics = members.get_mut("metrics").and_then(Value::as_object_mut);
    let metrics = metrics.filter(|metrics| !metrics.is_empty());
    for (name, metric) in metrics.ok_or("\"metrics\" must be an object with at least one metric")? {
        check_name("a metric's name", name).map_err(|error| error.to_string())?;
        check_metric(metric).map_err(|cause| format!("metric {name:?}: {cause}"))?;
    }
    let mut result: BenchmarkResult =
        serde_json::from_value(document).map_err(|error| error.to_string())?;
    result.benchmark = result.benchmark.trim().to_owned();
    check_name("\"benchmark\"", &result.benchmark).map_err(|error| error.to_string())?;
    Ok(result)
}

fn check_metric(metric: &mut Value) -> Result<(), String> {
    if !metric.is_object() {
        return Err(r#"write it as {"value": 1.5, "better": "higher"}"#.into());
    }
    if !metric["value"].is_number() {
        return Err(format!("\"value\" must be a finite number, not {}", metric["value"]));
    }
    match metric["better"].as_str().map(|word| word.trim().to_ascii_lowercase()) {
        Some(word) if word == "higher" || word == "lower" => metric["better"] = word.into(),
        _ => return Err(r#""better" must be "higher" or "lower""#.into()),
    }
    // Other programs may mean something else by this member.
    if !metric["spread"].as_f64().is_some_and(|spread| spread >= 0.0) {
        metric["spread"] = Value::Null;
    }
    Ok(())
}

/// Python writes NaN and Infinity as bare words, for which the parser's message is no help.
fn explain(error: &serde_json::Error, text: &str) -> String {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    match ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word)) {
        Some(word) => format!("line {}: {word} is not a finite number", error.line()),
        None => format!("it is not valid JSON: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESULT: &str = r#"{"format": 1, "benchmark": "b", "created": "2026-01-31T12:00:00Z",
        "metrics": {"rate": {"value": 5, "better": "higher"}}}"#;

    #[test]
    fn other_spellings_of_one_result_have_its_id() {
        let plain = read_runs(RESULT).unwrap();
        for (from, to) in [
            ("12:00:00Z", "14:00:00+02:00"),
            ("12:00:00Z", "12:00:00+0000"),
            ("T12:00:00Z", " 12:00:00.000000"),
            ("higher", "Higher"),
            ("1, \"benchmark\": \"b", "1.0, \"benchmark\": \" b "),
            ("5,", "5.0, \"unit\": \"1/s\","),
            ("5,", "5, \"spread\": [4, 6],"),
            ("\"metrics\"", "\"config\": null, \"links\": null, \"note\": 1, \"metrics\""),
        ] {
            assert_eq!(read_runs(&RESULT.replace(from, to)).unwrap(), plain, "{to}");
        }
    }

    #[test]
    fn a_file_may_hold_several_results() {
        for text in [format!("{RESULT}\n{RESULT}\n"), format!("[{RESULT}, {RESULT}]")] {
            assert_eq!(read_runs(&text).unwrap().len(), 2);
        }
    }

    #[test]
    fn a_malformed_result_is_refused_with_its_cause() {
        for (from, to, cause) in [
            ("5,", "NaN,", "line 2: NaN is not a finite number"),
            ("5,", "-Infinity,", "line 2: Infinity is not"),
            ("5,", "1e999,", "out of range"),
            ("5,", "null,", "metric \"rate\": \"value\" must be a finite number"),
            ("5,", "\"NaN\",", "finite number"),
            ("higher", "up", "\"better\" must be"),
            ("\"format\": 1", "\"format\": 2", "\"format\" is 2"),
            ("2026-01-31T12:00:00Z", "31/01/2026", "is not a time"),
            ("\"metrics\"", "\"config\": 3, \"metrics\"", "must be an object"),
            ("\"metrics\"", "\"figures\"", "at least one metric"),
            ("}}}", "}}", "not valid JSON"),
            (RESULT, " ", "no result"),
        ] {
            let error = read_runs(&RESULT.replace(from, to)).unwrap_err().to_string();
            assert!(error.contains(cause), "{to}: {error}");
        }
    }

    #[test]
    fn a_run_that_failed_or_was_cut_short_is_invalid() {
        for member in ["\"verified\": false", "\"passed\": false", "\"interrupted\": true"] {
            let text = RESULT.replace("\"metrics\"", &format!("{member}, \"metrics\""));
            assert!(read_runs(&text).unwrap()[0].invalid.is_some(), "{member}");
        }
    }
}
