//! An HTTP service as the target of load.

use std::{rc::Rc, sync::Arc, time::Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use tensorferry_http::{
    Connection, Endpoint, Method, Reply, Request, SendError, Streaming, basic_authorization,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};
use tensorferry_workload::load::{
    Fault, HttpPlan, Operation, RequestId, Served, Stream, Target, User,
};

use super::tokens::TokenStream;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// How much of a failed request's reply is quoted.
const QUOTED_BYTES: usize = 300;
/// A header's value or word that is shorter, such as `1` or `Bearer`, is not taken for a secret.
const SHORTEST_HEADER_SECRET: usize = 8;

#[derive(Clone)]
pub struct HttpTarget(Rc<Template>);

struct Template {
    endpoint: Arc<Endpoint>,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
    /// What a server's reply, which may echo the request, must not bring into a result.
    secrets: Vec<String>,
}

struct HttpUser {
    template: Rc<Template>,
    connection: Connection,
}

impl HttpTarget {
    pub fn new(plan: &HttpPlan) -> Result<Self> {
        let endpoint = Endpoint::new(&plan.url.0, plan.authorities.as_ref().map(String::as_bytes))?;
        let mut headers = HeaderMap::new();
        let mut secrets = Vec::new();
        for (name, value) in &plan.headers {
            let name: HeaderName = name.parse().context("a --header's name is not valid")?;
            let own = [REQUEST_ID, header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
            ensure!(!own.contains(&name), "--header cannot set {name}: each request has its own");
            headers.append(&name, header_value(&value.0, name.as_str())?);
            let words =
                value.0.split([' ', ';']).filter(|word| word.len() >= SHORTEST_HEADER_SECRET);
            secrets.extend(words.map(str::to_owned));
        }
        if let Some(token) = &plan.bearer_token {
            let value = header_value(&format!("Bearer {}", token.0), "the bearer token")?;
            headers.append(header::AUTHORIZATION, value);
            secrets.push(token.0.clone());
        }
        if let Some((user, password)) = endpoint.credentials() {
            let value = basic_authorization(user, password);
            secrets.extend([value.to_str()?.replace("Basic ", ""), password.to_owned()]);
            headers.append(header::AUTHORIZATION, value);
        }
        ensure!(
            headers.get_all(header::AUTHORIZATION).iter().count() <= 1,
            "give just one of a bearer token, an Authorization header and a password in the URL"
        );
        let agent = concat!("tensorferry/", env!("CARGO_PKG_VERSION"));
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(agent));
        let method: Method = plan.method.parse().context("--method")?;
        if plan.body.is_some() {
            headers.entry(header::CONTENT_TYPE).or_insert("application/json".try_into()?);
        } else if [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
            // Some servers refuse these methods without a length, which hyper omits for no body.
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        Ok(Self(Rc::new(Template {
            endpoint: Arc::new(endpoint),
            method,
            headers,
            body: plan.body.clone().unwrap_or_default().into(),
            secrets: secrets
                .iter()
                .filter(|secret| !secret.is_empty())
                .flat_map(|secret| spellings(secret))
                .collect(),
        })))
    }

    /// The URL, fit for a result.
    pub fn url(&self) -> String {
        hide(&self.0.secrets, self.0.endpoint.to_string().as_bytes(), usize::MAX)
    }
}

impl Target for HttpTarget {
    fn user(&self, _: u32) -> Box<dyn User> {
        let connection = Connection::new(self.0.endpoint.clone());
        Box::new(HttpUser { template: self.0.clone(), connection })
    }
}

impl User for HttpUser {
    fn prepare(&mut self) -> Operation {
        Operation::Http
    }

    fn request(&mut self, id: RequestId) -> LocalBoxFuture<'_, Result<Served, Fault>> {
        Box::pin(async move {
            let Template { endpoint, method, headers, body, secrets } = &*self.template;
            let mut request = Request::new(body.clone());
            *request.method_mut() = method.clone();
            *request.uri_mut() = endpoint.target().clone();
            *request.headers_mut() = headers.clone();
            let id = HeaderValue::try_from(id.to_string()).expect("an id is digits and dashes");
            request.headers_mut().insert(REQUEST_ID, id);
            let mut reply = self.connection.start(request).await.map_err(fault)?;
            if !reply.status().is_success() {
                return Err(refusal(reply, secrets).await);
            }
            let (bytes, stream) = read_answer(&mut reply, secrets).await?;
            Ok(Served { at: Instant::now(), bytes: body.len() as u64 + bytes, stream })
        })
    }

    fn take_resent(&mut self) -> u64 {
        self.connection.take_resent()
    }

    fn rest(&mut self) {
        self.connection = Connection::new(self.template.endpoint.clone());
    }
}

/// Reads a reply of status 2xx to its end, and returns its length and its tokens.
async fn read_answer(
    reply: &mut Streaming<'_>,
    secrets: &[String],
) -> Result<(u64, Option<Stream>), Fault> {
    let (mut bytes, mut tokens) = (0, None);
    loop {
        let piece = match reply.next().await {
            Ok(Some(piece)) => piece,
            Ok(None) => break,
            // The server's own word for it says more than the broken connection.
            Err(_) if tokens.as_ref().is_some_and(TokenStream::has_failed) => break,
            Err(error) => return Err(fault(error)),
        };
        if bytes == 0 {
            let content_type = reply.headers().get(header::CONTENT_TYPE).map(HeaderValue::to_str);
            tokens = TokenStream::of(content_type.and_then(Result::ok).unwrap_or_default(), &piece);
        }
        bytes += piece.len() as u64;
        tokens.iter_mut().for_each(|tokens| tokens.feed(&piece, Instant::now()));
    }
    let stream = tokens.map_or(Ok(None), |tokens| tokens.finish(Instant::now()));
    let failed = |data: Vec<u8>| Fault::new("stream_error", hide(secrets, &data, QUOTED_BYTES));
    Ok((bytes, stream.map_err(failed)?))
}

/// Reads a reply of any other status to its end, and quotes its start.
async fn refusal(reply: Streaming<'_>, secrets: &[String]) -> Fault {
    // Past the quote, so that a secret that straddles its end is still recognised.
    let kept = QUOTED_BYTES + secrets.iter().map(String::len).max().unwrap_or(0);
    match reply.finish(kept).await {
        Ok(Reply { status, body, .. }) if body.is_empty() => Fault::new(status.as_str(), status),
        Ok(Reply { status, body, .. }) => {
            Fault::new(status.as_str(), hide(secrets, &body, QUOTED_BYTES))
        }
        Err(error) => fault(error),
    }
}

fn fault(error: SendError) -> Fault {
    let is_unsent = matches!(error, SendError::Connect(_));
    Fault::new(if is_unsent { "unavailable" } else { "interrupted" }, error)
}

fn header_value(text: &str, what: &str) -> Result<HeaderValue> {
    text.parse().map_err(|_| anyhow!("{what} has a character that no header may hold"))
}

/// A secret as it is, and as JSON writers and URLs escape it.
fn spellings(secret: &str) -> [String; 4] {
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    let in_url = secret.replace('+', "%2B").replace('/', "%2F").replace('=', "%3D");
    [secret.to_owned(), json.to_owned(), json.replace('/', "\\/"), in_url]
}

/// The first `most` bytes of `text` on one line, without any secret that starts among them.
fn hide(secrets: &[String], text: &[u8], most: usize) -> String {
    let mut shown = Vec::new();
    let mut at = 0;
    while at < text.len().min(most) {
        let here = secrets.iter().filter(|secret| text[at..].starts_with(secret.as_bytes()));
        let hidden = here.map(String::len).max();
        shown.extend_from_slice(if hidden.is_some() { b"[hidden]" } else { &text[at..=at] });
        at += hidden.unwrap_or(1);
    }
    String::from_utf8_lossy(&shown).split_whitespace().collect::<Vec<_>>().join(" ")
}
