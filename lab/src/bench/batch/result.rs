//! A batch's figures, in the shared result format.

use serde_json::{Value, json};
use tensorferry_workload::{
    BenchmarkResult,
    Better::{Higher, Lower},
    Link, Summary,
};

use super::measure::{Measured, Timings};

/// The figures of one direction of one case.
struct Figures<'a> {
    call: &'static str,
    timings: &'a Timings,
    latency: Summary,
    steady_rate: f64,
    cold_rate: f64,
}

fn figures(measured: &Measured) -> [Figures<'_>; 2] {
    let bytes = measured.batch.bytes() as f64;
    [("put", &measured.put), ("get", &measured.get)].map(|(call, timings)| {
        let latency = timings.steady.whole().summary().expect("there is a steady pass").supported();
        let (steady_rate, cold_rate) =
            (bytes / latency.mean_seconds, bytes / timings.cold.as_secs_f64());
        Figures { call, timings, latency, steady_rate, cold_rate }
    })
}

pub fn add_metrics(
    mut result: BenchmarkResult,
    prefix: &str,
    measured: &Measured,
) -> BenchmarkResult {
    for Figures { call, timings, latency, steady_rate: rate, .. } in figures(measured) {
        let (steady, p99) = (&timings.steady, latency.p99_seconds.unwrap_or(f64::NAN));
        for (name, value, better, spread) in [
            ("bytes_per_second", rate, Higher, steady.rate_spread(rate)),
            ("p50_seconds", latency.p50_seconds, Lower, steady.percentile_spread(50.0)),
            ("p99_seconds", p99, Lower, steady.percentile_spread(99.0)),
        ] {
            result =
                result.metric_with_spread(format!("{prefix}{call}_{name}"), value, better, spread);
        }
        result = result.links(timings.links.clone());
    }
    result
}

pub fn case_document(measured: &Measured) -> Value {
    let batch = measured.batch;
    let mut document = json!({
        "transport": Link::transports(measured.put.links.iter().chain(&measured.get.links)),
        "dtype": batch.dtype.name(),
        "shape": [batch.fields, batch.rows, batch.cols],
        "bytes": batch.bytes(),
    });
    for figures in figures(measured) {
        document[figures.call] = json!({
            "bytes_per_second": figures.steady_rate,
            "cold_bytes_per_second": figures.cold_rate,
            "latency": figures.latency,
            "links": figures.timings.links,
        });
    }
    document
}
