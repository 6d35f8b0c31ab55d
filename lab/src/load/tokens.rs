//! Follows a streamed reply: server-sent events, or one JSON document to a line.

use std::time::Instant;

use serde_json::Value;
use tensorferry_workload::{Recorder, load::Stream};

/// Of one line or event. The rest is dropped, which leaves it counted as one token.
const EVENT_BYTES: usize = 1 << 20;
/// The members of an OpenAI `delta` that hold output.
const OUTPUT_MEMBERS: [&str; 6] =
    ["content", "reasoning_content", "reasoning", "refusal", "tool_calls", "function_call"];

#[derive(Default)]
pub struct TokenStream {
    is_json_lines: bool,
    line: Vec<u8>,
    /// The last line ended with a carriage return, so a line feed may belong to it.
    after_return: bool,
    /// The data of an event that has not ended.
    data: Vec<u8>,
    is_error_event: bool,
    stream: Option<(Stream, Instant)>,
    /// The server's own count, which knows of events that hold several tokens.
    reported_tokens: Option<u64>,
    error: Option<Vec<u8>>,
}

impl TokenStream {
    /// None for a reply that is no stream, going by its type and its first bytes.
    pub fn of(content_type: &str, first: &[u8]) -> Option<Self> {
        let content_type = content_type.to_ascii_lowercase();
        let is_json_lines = content_type.contains("ndjson") || content_type.contains("jsonl");
        let is_events =
            content_type.starts_with("text/event-stream") || first.starts_with(b"data:");
        (is_events || is_json_lines).then(|| Self { is_json_lines: !is_events, ..Self::default() })
    }

    /// Takes the next piece of the body, which may end anywhere.
    pub fn feed(&mut self, piece: &[u8], now: Instant) {
        for part in piece.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let ends_with_return = part.ends_with(b"\r");
            if std::mem::replace(&mut self.after_return, ends_with_return) && part == b"\n" {
                continue;
            }
            let is_whole = ends_with_return || part.ends_with(b"\n");
            extend_bounded(&mut self.line, &part[..part.len() - usize::from(is_whole)]);
            if is_whole {
                self.end_line(now);
            }
        }
    }

    /// The tokens, if there were any, or else the data of the first error.
    pub fn finish(mut self, now: Instant) -> Result<Option<Stream>, Vec<u8>> {
        self.end_line(now);
        self.end_event(now);
        let counted = |(stream, _): (Stream, _)| Stream {
            tokens: self.reported_tokens.unwrap_or(stream.tokens),
            ..stream
        };
        self.error.map_or(Ok(self.stream.map(counted)), Err)
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    fn end_line(&mut self, now: Instant) {
        let line = std::mem::take(&mut self.line);
        let data = if self.is_json_lines { Some(&line[..]) } else { line.strip_prefix(b"data:") };
        if let Some(data) = data {
            let is_first = self.data.is_empty();
            extend_bounded(&mut self.data, data);
            extend_bounded(&mut self.data, b"\n");
            // Some servers leave out the empty line between events.
            let whole = is_first.then(|| serde_json::from_slice::<Value>(data).ok()).flatten();
            if self.is_json_lines || whole.as_ref().is_some_and(Value::is_object) {
                self.judge(&whole.unwrap_or_default(), now);
            }
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.is_error_event = name.trim_ascii() == b"error";
        } else if line.is_empty() {
            self.end_event(now);
        }
    }

    fn end_event(&mut self, now: Instant) {
        self.judge(&serde_json::from_slice(&self.data).unwrap_or_default(), now);
        self.is_error_event = false;
    }

    /// `event` is the data as JSON, or null.
    fn judge(&mut self, event: &Value, now: Instant) {
        let data = std::mem::take(&mut self.data);
        let data = data.trim_ascii();
        if self.is_error_event || is_error(event) {
            self.error.get_or_insert_with(|| data.to_vec());
            return;
        }
        let usage = [&event["usage"], &event["response"]["usage"]];
        let counts =
            usage.into_iter().flat_map(|it| [&it["completion_tokens"], &it["output_tokens"]]);
        let count = counts.chain([&event["eval_count"]]).find_map(Value::as_u64);
        self.reported_tokens = count.filter(|&count| count > 0).or(self.reported_tokens);
        if data.is_empty() || data == b"[DONE]" || !has_output(event) {
            return;
        }
        match &mut self.stream {
            Some((stream, last)) => {
                stream.tokens += 1;
                stream.gaps.record(now - std::mem::replace(last, now));
            }
            None => {
                let stream = Stream { first_token: now, gaps: Recorder::default(), tokens: 1 };
                self.stream = Some((stream, now));
            }
        }
    }
}

fn extend_bounded(kept: &mut Vec<u8>, more: &[u8]) {
    kept.extend_from_slice(&more[..more.len().min(EVENT_BYTES - kept.len())]);
}

fn is_error(event: &Value) -> bool {
    is_filled(&event["error"])
        || event["object"] == "error"
        || ["error", "response.failed"].iter().any(|&name| event["type"] == name)
}

/// Servers also send roles, reasons for stopping, counts and pings. An unknown form is output.
fn has_output(event: &Value) -> bool {
    if let Some(choices) = event["choices"].as_array() {
        return choices.iter().any(|choice| {
            is_filled(&choice["text"])
                || OUTPUT_MEMBERS.iter().any(|it| is_filled(&choice["delta"][it]))
        });
    }
    match event["type"].as_str() {
        Some(name) if name.starts_with("response.") => name.ends_with(".delta"),
        Some(name) if name.starts_with("content_block_") => name.ends_with("_delta"),
        Some(name) if name.starts_with("message_") || name == "ping" => false,
        _ => {
            let is_only_usage = event.as_object().is_some_and(|it| it.keys().eq(["usage"]));
            event["done"] != true && !is_only_usage
        }
    }
}

fn is_filled(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tokens and the gaps between them, or the error. It must not matter where pieces end.
    fn read(content_type: &str, body: &str) -> Result<(u64, u64), String> {
        let [whole, bytewise] = [body.len(), 1].map(|size| {
            let mut tokens = TokenStream::of(content_type, body.as_bytes()).unwrap();
            body.as_bytes().chunks(size).for_each(|piece| tokens.feed(piece, Instant::now()));
            let stream =
                tokens.finish(Instant::now()).map_err(|data| String::from_utf8(data).unwrap())?;
            Ok(stream.map_or((0, 0), |stream| (stream.tokens, stream.gaps.count())))
        });
        assert_eq!(whole, bytewise, "{body}");
        whole
    }

    #[test]
    fn only_events_with_output_are_tokens_and_the_servers_count_wins() {
        let role = r#"data: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}"#;
        let word = r#"data: {"choices": [{"delta": {"content": "error"}}], "error": null}"#;
        let stop = r#"data: {"choices": [{"text": "", "finish_reason": "stop"}]}"#;
        let usage = r#"data: {"choices": [], "usage": {"completion_tokens": 7}}"#;
        for end in ["\n\n", "\r\n\r\n", "\r\r", "\n"] {
            let events = [": ping", role, word, word, word, stop, "data: [DONE]"];
            assert_eq!(read("text/event-stream", &events.join(end)), Ok((3, 2)), "{end:?}");
            assert_eq!(read("text/plain", &[word, word, usage].join(end)), Ok((7, 1)));
        }
        let typed = ["message_start", "ping", "content_block_delta", "message_delta"];
        let typed = typed.map(|name| format!("event: {name}\ndata: {{\"type\": \"{name}\"}}\n\n"));
        assert_eq!(read("text/event-stream", &typed.concat()), Ok((1, 0)));
        assert_eq!(read("text/event-stream", "data: a\ndata: b\n\ndata: c\n\n"), Ok((2, 1)));
        let lines = "{\"response\": \"a\"}\n{\"response\": \"b\"}\n{\"done\": true}\n";
        assert_eq!(read("application/x-ndjson", lines), Ok((2, 1)));
        assert!(TokenStream::of("application/json", b"{}").is_none());
    }

    #[test]
    fn an_error_in_any_servers_spelling_fails_the_stream() {
        for error in [
            "data: {\"error\": {\"message\": \"oom\"}}\n\ndata: [DONE]\n\n",
            "data:{\"error\":\"oom\"}",
            "data: {\"object\": \"error\", \"message\": \"oom\"}\n\n",
            "data: {\ndata: \"error\": \"oom\"}\n\n",
            "event: error\ndata: oom\n\n",
        ] {
            let found = read("text/event-stream; charset=utf-8", &format!("data: a\n\n{error}"));
            assert!(found.is_err_and(|data| data.contains("oom")), "{error}");
        }
    }
}
