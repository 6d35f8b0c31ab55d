//! Events as JSON and as text.

use serde_json::{Value, json};
use tensorferry_protocol::{events::TimedNotice, readable::printable};

/// In UTC, as the logs have it.
pub(crate) fn time(event: &TimedNotice) -> String {
    humantime::format_rfc3339_millis(event.time).to_string()
}

pub fn document(event: &TimedNotice) -> Value {
    let notice = &event.notice;
    json!({
        "time": time(event),
        "kind": notice.kind.name(),
        "subject": notice.subject,
        "message": notice.message,
    })
}

pub fn line(event: &TimedNotice) -> String {
    let notice = &event.notice;
    format!("{}  {:18}  {}", time(event), notice.kind.name(), printable(&notice.message))
}
