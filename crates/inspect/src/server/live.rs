//! What the page is sent: the status document, with rates and their history. It is no public format.

use std::collections::HashMap;

use serde_json::{Value, json};
use tensorferry_protocol::Error;

use crate::{
    document::{percentiles, with_partitions},
    events,
    rates::{CALLS, HISTORY_TIME, RateSample, RecentStatus},
    stalls::STALL_TIME,
};

const PARTITIONS_SHOWN: usize = 40;

/// `query` may have a `filter` on the partitions' names, and the `page` of them to show.
pub(super) fn document(
    recent: Option<&RecentStatus>,
    failure: Option<&Error>,
    query: &str,
) -> Value {
    let mut document = recent.map_or_else(|| json!({}), |recent| of_recent(recent, query));
    document["failure"] = json!(failure.map(ToString::to_string));
    document
}

fn of_recent(recent: &RecentStatus, query: &str) -> Value {
    let status = &recent.status;
    let query = HashMap::<_, _>::from_iter(form_urlencoded::parse(query.as_bytes()));
    let filter = query.get("filter").map(|text| text.trim().to_lowercase()).unwrap_or_default();
    let mut found = Vec::from_iter(&status.progress.partitions);
    found.retain(|partition| partition.summary.name.to_lowercase().contains(&filter));
    // Otherwise in order of name, so that a partition stays on its page.
    found.sort_by_key(|at| at.waiters.first().is_none_or(|waiter| waiter.waited < STALL_TIME));
    let pages = found.len().div_ceil(PARTITIONS_SHOWN).max(1);
    let page = query.get("page").and_then(|page| page.parse().ok()).unwrap_or(0).min(pages - 1);
    let shown = found.iter().copied().skip(page * PARTITIONS_SHOWN).take(PARTITIONS_SHOWN);
    let mut document = with_partitions(status, shown);
    document["paging"] = json!({ "page": page, "pages": pages, "found": found.len() });
    document["age_seconds"] = json!(status.taken.elapsed().as_secs_f64());
    document["events"] = Value::from_iter(status.events.iter().rev().map(|event| {
        let mut document = events::document(event);
        document["trouble"] = event.notice.kind.is_trouble().into();
        document
    }));
    for (list, actors) in [("actors", &status.actors), ("clients", &status.clients)] {
        for (at, actor) in actors.iter().enumerate() {
            document[list][at]["rate"] = json!(recent.rate(actor).map(|rate| json!({
                "calls": rate.calls,
                "errors": rate.errors,
                "bytes": rate.bytes_in + rate.bytes_out,
                "latency": percentiles(&rate.latencies),
            })));
        }
    }
    let point = |point: &RateSample| {
        let latencies = CALLS.iter().zip(point.latencies).map(|((call, _), times)| {
            (*call, json!(times.map(|times| times.map(|time| time.as_secs_f64()))))
        });
        json!({
            "age": (status.taken - point.at).as_secs_f64(),
            "put": point.put_bytes_per_second,
            "get": point.get_bytes_per_second,
            "latency": Value::from_iter(latencies),
        })
    };
    let partitions = &status.progress.partitions;
    document["history"] = recent.history.iter().map(point).collect();
    document["history_seconds"] = json!(HISTORY_TIME.as_secs());
    document["partition_count"] = json!(partitions.len());
    document["rows"] = json!(partitions.iter().map(|at| at.summary.rows).sum::<u64>());
    document
}
