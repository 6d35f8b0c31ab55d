//! One kept-alive connection.

use std::{
    error::Error,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    client::conn::http1::{SendRequest, handshake},
    header::{HOST, HeaderMap},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use crate::{
    Endpoint,
    socket::{SharedSocket, Socket},
};

type Sender = SendRequest<Full<Bytes>>;

/// A server that resets a connection later than this after a request was at work on it.
const IDLE_RESET_TIME: Duration = Duration::from_secs(1);
/// TLS's notice of closing is no longer than this, and any reply is.
const TLS_CLOSE_BYTES: u64 = 32;
/// A TLS server may read and drop a request while it closes, which leaves no reset. There an idle
/// timeout is told by a close that comes at once, on a connection that had rested.
const TLS_REST_TIME: Duration = Duration::from_millis(900);
const TLS_CLOSE_TIME: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The request was not sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The server may have seen the request.
    #[error("{0}")]
    Interrupted(String),
}

pub struct Reply {
    pub status: StatusCode,
    /// As much of the body as the caller asked to keep.
    pub body: Vec<u8>,
    /// Of the whole body.
    pub body_bytes: u64,
}

/// Dials when first used, and again whenever the last connection has ended.
pub struct Connection {
    endpoint: Arc<Endpoint>,
    idle: Option<(Open, Instant)>,
    resent: u64,
}

struct Open {
    sender: Sender,
    /// Weak, so that a connection that the server has closed keeps no descriptor.
    socket: Weak<Socket>,
}

/// A reply whose body is still to come. Dropping it before its end closes the connection.
pub struct Streaming<'a> {
    connection: &'a mut Connection,
    open: Option<Open>,
    response: Response<Incoming>,
}

impl Connection {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, idle: None, resent: 0 }
    }

    /// Sends a request, and returns once the head of its reply has come. Dropping the future
    /// closes the connection, which is how a caller sets a deadline.
    pub async fn start(&mut self, request: Request<Bytes>) -> Result<Streaming<'_>, SendError> {
        let mut request = request.map(Full::new);
        request.headers_mut().entry(HOST).or_insert_with(|| self.endpoint.host_header.clone());
        let (open, response) = match self.reuse(&request).await? {
            Some(answered) => answered,
            None => {
                // Boxed, since the TLS handshake would make every request's future several KiB larger.
                let dialled = Box::pin(dial(&self.endpoint)).await;
                let mut open = dialled.map_err(|error| SendError::Connect(with_causes(&*error)))?;
                let response = open.sender.send_request(request).await.map_err(interrupted)?;
                (open, response)
            }
        };
        Ok(Streaming { connection: self, open: Some(open), response })
    }

    /// How many requests were sent again since the last call, as the server had not read them.
    pub fn take_resent(&mut self) -> u64 {
        std::mem::take(&mut self.resent)
    }

    /// None if the request has yet to reach the server, and needs a new connection.
    async fn reuse(
        &mut self,
        request: &Request<Full<Bytes>>,
    ) -> Result<Option<(Open, Response<Incoming>)>, SendError> {
        let Some((mut open, idle_since)) = self.idle.take() else { return Ok(None) };
        let (Ok(()), Some(socket)) = (open.sender.ready().await, open.socket.upgrade()) else {
            return Ok(None);
        };
        let (sent, received_before) = (Instant::now(), socket.received_bytes());
        let error = match open.sender.try_send_request(request.clone()).await {
            Ok(response) => return Ok(Some((open, response))),
            // It comes back only if the server had closed before any of it was written.
            Err(error) if error.message().is_some() => return Ok(None),
            Err(error) => error.into_error(),
        };
        let (is_tls, waited) = (self.endpoint.tls.is_some(), sent.elapsed());
        let is_silent =
            socket.received_bytes() - received_before <= if is_tls { TLS_CLOSE_BYTES } else { 0 };
        let is_tls_timeout =
            is_tls && sent - idle_since >= TLS_REST_TIME && waited < TLS_CLOSE_TIME;
        if is_silent && waited < IDLE_RESET_TIME && (is_tls_timeout || socket.was_reset().await) {
            self.resent += 1;
            return Ok(None);
        }
        Err(interrupted(error))
    }
}

impl Streaming<'_> {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// The next piece of the body, as it arrives. None at its end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, SendError> {
        while let Some(frame) = self.response.body_mut().frame().await {
            if let Ok(data) = frame.map_err(interrupted)?.into_data() {
                return Ok(Some(data));
            }
        }
        self.connection.idle = self.open.take().map(|open| (open, Instant::now()));
        Ok(None)
    }

    /// Reads the body to its end, and keeps its first `keep_bytes`.
    pub async fn finish(mut self, keep_bytes: usize) -> Result<Reply, SendError> {
        let (mut body, mut body_bytes) = (Vec::new(), 0);
        while let Some(data) = self.next().await? {
            body_bytes += data.len() as u64;
            body.extend_from_slice(&data[..data.len().min(keep_bytes - body.len())]);
        }
        Ok(Reply { status: self.status(), body, body_bytes })
    }
}

async fn dial(endpoint: &Endpoint) -> Result<Open, Box<dyn Error + Send + Sync>> {
    let started = Instant::now();
    let stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
    stream.set_nodelay(true)?;
    let stream = SharedSocket(Socket::new(stream, started.elapsed()));
    let socket = Arc::downgrade(&stream.0);
    let sender = match &endpoint.tls {
        Some((connector, name)) => drive(connector.connect(name.clone(), stream).await?).await?,
        None => drive(stream).await?,
    };
    Ok(Open { sender, socket })
}

async fn drive(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> hyper::Result<Sender> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    // Its errors reach the request that they concern, and it ends when the sender is dropped.
    tokio::spawn(connection);
    Ok(sender)
}

fn interrupted(error: hyper::Error) -> SendError {
    SendError::Interrupted(with_causes(&error))
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
