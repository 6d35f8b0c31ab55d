//! Runs in an OpenSearch index, one document each.

use std::{fmt, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tensorferry_http::{
    Connection, Endpoint, Method, Request, StatusCode, basic_authorization,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};
use tensorferry_workload::limits::HISTORY_REPLY_BYTES;
use tokio::runtime::Runtime;

use super::{Access, Amendment, FORMAT, Filter, Store, Stored, failure, other_format};
use crate::{Error, Run};

const DEFAULT_INDEX: &str = "tensorferry-history";
/// Runs in one search reply or bulk request.
const PAGE_RUNS: usize = 1000;
/// Longer than the 30 s for which the server itself waits for a new index's shards.
const REQUEST_TIME: Duration = Duration::from_secs(45);

pub(super) struct OpenSearch {
    runtime: Runtime,
    endpoint: Arc<Endpoint>,
    authorization: Option<HeaderValue>,
    /// The index's path on the server.
    index: String,
    exists: bool,
}

/// A request that the server did not carry out.
struct Refusal {
    /// OpenSearch's name for the error, if it was OpenSearch that answered.
    kind: Option<String>,
    message: String,
}

impl<T: Into<String>> From<T> for Refusal {
    fn from(message: T) -> Self {
        Self { kind: None, message: message.into() }
    }
}

impl Refusal {
    fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }
}

impl OpenSearch {
    pub(super) fn open(url: &str, access: &Access) -> Result<Self, Error> {
        let endpoint = Endpoint::new(url, access.authorities.as_deref())
            .map_err(|error| failure(&"the history database", error))?;
        let given = access.credentials.as_ref().map(|(user, password)| (&**user, &**password));
        let credentials = endpoint.credentials().or(given);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let mut store = Self {
            runtime: runtime.map_err(|error| failure(&endpoint, error))?,
            authorization: credentials.map(|(user, password)| basic_authorization(user, password)),
            index: match endpoint.target().path().trim_end_matches('/') {
                "" => format!("/{DEFAULT_INDEX}"),
                path => path.to_owned(),
            },
            endpoint: Arc::new(endpoint),
            exists: false,
        };
        store.exists = store.has_index().map_err(|refusal| store.failed(refusal))?;
        Ok(store)
    }

    fn has_index(&self) -> Result<bool, Refusal> {
        let reply = match self.call(Method::GET, "/_mapping", String::new()) {
            Err(refusal) if refusal.is("index_not_found_exception") => return Ok(false),
            reply => reply?,
        };
        // An alias answers under the name of its index.
        let index = reply.as_object().and_then(|indices| indices.values().next());
        match index.and_then(|index| index.pointer("/mappings/_meta/tensorferry_history")) {
            Some(format) if *format == FORMAT => Ok(true),
            Some(format) => Err(other_format(format).into()),
            None => Err("it is not a history; name a new index at the end of the URL".into()),
        }
    }

    fn create_index(&self) -> Result<(), Refusal> {
        let keyword = json!({"type": "keyword", "ignore_above": 8191});
        // Configs and metrics are stored but not indexed: their names and types are the users',
        // and would clash, or pass the limit on an index's fields.
        let index = json!({"mappings": {
            "_meta": {"tensorferry_history": FORMAT},
            "dynamic": false,
            "properties": {
                "id": keyword, "series": keyword, "benchmark": keyword, "invalid": keyword,
                "host": keyword, "commit": keyword, "branch": keyword, "pull_request": keyword,
                "created": {"type": "date"},
                "post_merge": {"type": "boolean"},
                "config": {"type": "object", "enabled": false},
                "metrics": {"type": "object", "enabled": false},
            },
        }});
        match self.call(Method::PUT, "", index.to_string()) {
            Err(refusal) if !refusal.is("resource_already_exists_exception") => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Applies `action` with each id and document. A bulk request succeeds as a whole even when
    /// its items fail, so this gives the error of each item, or null.
    fn bulk(&self, action: &str, items: &[(&str, Value)]) -> Result<Vec<Value>, Refusal> {
        let mut errors = Vec::new();
        for page in items.chunks(PAGE_RUNS) {
            let lines = page
                .iter()
                .map(|(id, document)| format!("{}\n{document}\n", json!({action: {"_id": id}})));
            let reply = self.call(Method::POST, "/_bulk?refresh=true", lines.collect())?;
            let outcomes = reply["items"].as_array().filter(|items| items.len() == page.len());
            let outcomes = outcomes.ok_or("the reply to a bulk write lacks some of its items")?;
            errors.extend(outcomes.iter().map(|outcome| outcome[action]["error"].clone()));
        }
        Ok(errors)
    }

    fn search(&self, filter: &Filter) -> Result<Vec<Run>, Refusal> {
        let wanted = filter.newest.unwrap_or(usize::MAX);
        // `from` stops at 10,000 hits. `search_after` does not, given an order with no ties.
        let mut search = json!({
            "query": {"bool": {"filter": conditions(filter)}},
            "sort": [{"created": "desc"}, {"id": "desc"}],
            "track_total_hits": false,
        });
        let mut runs = Vec::new();
        while runs.len() < wanted {
            let size = PAGE_RUNS.min(wanted - runs.len());
            search["size"] = size.into();
            let path = "/_search?allow_partial_search_results=false";
            let mut reply = self.call(Method::POST, path, search.to_string())?;
            let hits = reply.pointer_mut("/hits/hits").and_then(Value::as_array_mut);
            let hits = hits.ok_or("the reply to a search has no list of hits")?;
            for hit in hits.iter_mut() {
                let run = serde_json::from_value(hit["_source"].take());
                runs.push(run.map_err(|error| format!("document {}: {error}", hit["_id"]))?);
            }
            let Some(last) = hits.get_mut(size - 1) else { break };
            search["search_after"] = last["sort"].take();
        }
        runs.reverse();
        Ok(runs)
    }

    fn call(&self, method: Method, path: &str, body: String) -> Result<Value, Refusal> {
        let lines = path.starts_with("/_bulk");
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.index))
            .header(CONTENT_TYPE, if lines { "application/x-ndjson" } else { "application/json" });
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.body(body.into()).map_err(|error| error.to_string())?;
        // The runtime sleeps between calls, and would not notice a kept connection being closed.
        let mut connection = Connection::new(self.endpoint.clone());
        let sent =
            async { connection.start(request).await?.finish(HISTORY_REPLY_BYTES.most).await };
        let reply = self
            .runtime
            .block_on(async { tokio::time::timeout(REQUEST_TIME, sent).await })
            .map_err(|_| format!("no reply within {} s", REQUEST_TIME.as_secs()))?
            .map_err(|error| error.to_string())?;
        HISTORY_REPLY_BYTES.check(reply.body_bytes as usize).map_err(|error| error.to_string())?;
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        match reply.status {
            status if status.is_success() && body.is_object() => Ok(body),
            StatusCode::UNAUTHORIZED => Err("401: the user name or password is missing or wrong \
                 (TENSORFERRY_HISTORY_USER, TENSORFERRY_HISTORY_PASSWORD)"
                .into()),
            status => Err(match body["error"]["type"].as_str() {
                Some(kind) => Refusal {
                    kind: Some(kind.to_owned()),
                    message: format!("{status}: {}", describe(&body["error"])),
                },
                None => format!("{status}, in a reply that is not OpenSearch's").into(),
            }),
        }
    }

    fn failed(&self, refusal: Refusal) -> Error {
        failure(self, refusal.message)
    }
}

impl Store for OpenSearch {
    fn exists(&self) -> bool {
        self.exists
    }

    fn insert(&mut self, runs: &[Run]) -> Result<Vec<Stored>, Error> {
        if !self.exists {
            self.create_index().map_err(|refusal| self.failed(refusal))?;
            self.exists = true;
        }
        let items: Vec<_> = runs.iter().map(|run| (run.id.as_str(), json!(run))).collect();
        let errors = self.bulk("create", &items).map_err(|refusal| self.failed(refusal))?;
        let outcomes = errors.iter().map(|error| match error {
            Value::Null => Stored::New,
            _ if error["type"] == "version_conflict_engine_exception" => Stored::Duplicate,
            _ => Stored::Refused(describe(error)),
        });
        Ok(outcomes.collect())
    }

    fn amend(&mut self, ids: &[&str], amendment: &Amendment) -> Result<(), Error> {
        let change = match amendment {
            Amendment::PostMerge => json!({"doc": {"post_merge": true}}),
            Amendment::Invalid(reason) => json!({"doc": {"invalid": reason}}),
        };
        let items: Vec<_> = ids.iter().map(|&id| (id, change.clone())).collect();
        let errors = self.bulk("update", &items).map_err(|refusal| self.failed(refusal))?;
        let refused: Vec<_> = ids.iter().zip(&errors).filter(|(_, e)| !e.is_null()).collect();
        let Some((id, error)) = refused.first() else { return Ok(()) };
        let (count, all, cause) = (refused.len(), ids.len(), describe(error));
        Err(failure(self, format!("{count} of {all} runs were not changed; {id}: {cause}")))
    }

    fn find(&mut self, filter: &Filter) -> Result<Vec<Run>, Error> {
        if !self.exists {
            return Ok(Vec::new());
        }
        self.search(filter).map_err(|refusal| self.failed(refusal))
    }
}

impl fmt::Display for OpenSearch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(formatter)
    }
}

fn conditions(filter: &Filter) -> Vec<Value> {
    let all = [
        filter.benchmark.as_ref().map(|name| json!({"term": {"benchmark": name}})),
        filter.series.as_ref().map(|series| json!({"term": {"series": series}})),
        filter.id_prefix.as_ref().map(|id| json!({"prefix": {"id": id}})),
        filter.commit_prefix.as_ref().map(|commit| json!({"prefix": {"commit": commit}})),
        filter.since.map(|time| json!({"range": {"created": {"gte": time}}})),
        filter.before.map(|time| json!({"range": {"created": {"lt": time}}})),
    ];
    all.into_iter().flatten().collect()
}

fn describe(error: &Value) -> String {
    let text = |name| error[name].as_str().unwrap_or("unknown");
    format!("{} ({})", text("reason"), text("type"))
}
