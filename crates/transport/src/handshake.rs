//! Both ends of every connection prove the token before anything else. It never travels.

use std::{
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tensorferry_protocol::{Error, ErrorKind, Result, WIRE_VERSION, codec, limits};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    resources::unreachable,
    tcp::AddressPair,
    zmtp::{Framed, Message},
};

const PRODUCT: [u8; 11] = *b"tensorferry";

/// The cluster's shared secret, or the lack of one.
#[derive(Clone, Default)]
pub struct Token(Option<Arc<Secret>>);

struct Secret {
    text: String,
    is_required: AtomicBool,
}

impl Token {
    /// White space around the text, as a file or a shell leaves it, is not part of the token.
    pub fn new(text: Option<&str>) -> Self {
        let text = text.map(str::trim).filter(|text| !text.is_empty());
        Self(text.map(|text| Arc::new(Secret { text: text.into(), is_required: true.into() })))
    }

    /// For a dialler that does not know whether its cluster is insecure. It accepts a node with no
    /// token until some node has proved this one, so nobody can later take that node's place.
    pub fn optional(text: &str) -> Self {
        Self(Some(Arc::new(Secret { text: text.into(), is_required: false.into() })))
    }

    pub fn text(&self) -> Option<&str> {
        self.0.as_ref().map(|secret| &*secret.text)
    }

    /// The text, unless it is optional and no node has proved it.
    pub fn required(&self) -> Option<&str> {
        self.0.as_ref().filter(|secret| secret.is_required.load(Relaxed)).and(self.text())
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// What opens the page and the metrics. The token itself cannot be worked out from it.
    pub fn read_only(&self) -> Option<String> {
        let mac = Hmac::<Sha256>::new_from_slice(self.text()?.as_bytes()).ok()?;
        Some(format!(
            "read-{:x}",
            mac.chain_update("tensorferry read-only").finalize().into_bytes()
        ))
    }

    fn sign(&self, role: impl Serialize, hello: &Hello, challenge: &Challenge) -> Hmac<Sha256> {
        let key = self.text().unwrap_or_default().as_bytes();
        let mac = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.chain_update(codec::encode(&(role, hello, challenge)))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_set() { "Token(set)" } else { "Token(unset)" })
    }
}

/// What a connection is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Messages,
    /// `zmq` payload for the named unit.
    PayloadStream(String),
    SharedMemory,
}

/// Follows the product's name and the wire version, which lead the first frame in every release.
#[derive(Serialize, Deserialize)]
struct Hello {
    nonce: [u8; 32],
    purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
struct Challenge {
    nonce: [u8; 32],
    has_token: bool,
}

#[derive(Serialize, Deserialize)]
struct Welcome {
    proof: [u8; 32],
    /// As the node sees them. The proof covers them.
    ends: Option<AddressPair>,
}

/// A connection that can carry the handshake.
pub(crate) trait HandshakeIo {
    async fn send_frame(&mut self, frame: Vec<u8>) -> io::Result<()>;
    async fn receive_frame(&mut self) -> io::Result<Bytes>;
}

impl<S: AsyncRead + AsyncWrite + Unpin> HandshakeIo for Framed<S> {
    async fn send_frame(&mut self, frame: Vec<u8>) -> io::Result<()> {
        self.send(&Message { body: frame.into(), payload: Bytes::new() }).await
    }

    async fn receive_frame(&mut self) -> io::Result<Bytes> {
        // The greeting and READY come before the two messages that a dialler sends.
        Ok(self.receive(limits::HANDSHAKE_BYTES / 3).await?.body)
    }
}

/// The dialler's side. Returns the connection's ends as the node sees them, if it has proved
/// a token: with none, anyone passes.
pub(crate) async fn introduce(
    peer: &mut impl HandshakeIo,
    token: &Token,
    purpose: Purpose,
) -> Result<Option<AddressPair>> {
    let hello = Hello { nonce: nonce(), purpose };
    peer.send_frame(codec::encode(&(PRODUCT, WIRE_VERSION, &hello))).await.map_err(unreachable)?;
    let reply = peer.receive_frame().await.map_err(unreachable)?;
    let challenge: Challenge = codec::decode(same_version(&reply)?)?;
    let token = match (challenge.has_token, token.required()) {
        (true, _) if token.is_set() => token,
        (true, _) => {
            return Err(with_advice(ErrorKind::Unauthorized.error("the node needs a token")));
        }
        (false, None) => &Token::default(),
        (false, Some(_)) => {
            return Err(ErrorKind::Unauthorized.error(
                "this client has a token, but the node has none, so it may be a stranger's; if it \
                 is meant to be insecure, unset TENSORFERRY_TOKEN and connect anew with an empty token",
            ));
        }
    };
    let proof = token.sign("dialler", &hello, &challenge).finalize().into_bytes();
    peer.send_frame(proof.to_vec()).await.map_err(unreachable)?;
    let welcome =
        codec::decode::<Result<Welcome>>(&peer.receive_frame().await.map_err(unreachable)?)?;
    let welcome = welcome.map_err(with_advice)?;
    token
        .sign(("node", welcome.ends), &hello, &challenge)
        .verify_slice(&welcome.proof)
        .map_err(|_| wrong_token())?;
    token.0.iter().for_each(|secret| secret.is_required.store(true, Relaxed));
    Ok(welcome.ends.filter(|_| token.is_set()))
}

/// The node's side. A dialler that has the token is told if `room` refuses it.
pub(crate) async fn admit(
    peer: &mut impl HandshakeIo,
    token: &Token,
    ends: Option<AddressPair>,
    room: impl FnOnce(&Purpose) -> Result<()>,
) -> Result<Purpose> {
    let first = peer.receive_frame().await.map_err(unreachable)?;
    let challenge = Challenge { nonce: nonce(), has_token: token.is_set() };
    // Sent whatever the dialler's version, so that it can name the mismatch too.
    peer.send_frame(codec::encode(&(PRODUCT, WIRE_VERSION, &challenge)))
        .await
        .map_err(unreachable)?;
    let hello: Hello = codec::decode(same_version(&first)?)?;
    let proof = peer.receive_frame().await.map_err(unreachable)?;
    let proved = token.sign("dialler", &hello, &challenge).verify_slice(&proof);
    let welcome = proved.map_err(|_| wrong_token()).and_then(|()| room(&hello.purpose));
    let welcome = welcome.map(|()| Welcome {
        proof: token.sign(("node", ends), &hello, &challenge).finalize().into_bytes().into(),
        ends,
    });
    peer.send_frame(codec::encode(&welcome)).await.map_err(unreachable)?;
    welcome.map(|_| hello.purpose)
}

/// Bounds a handshake in time.
pub(crate) async fn promptly<T>(handshake: impl Future<Output = Result<T>>) -> Result<T> {
    let time = limits::HANDSHAKE_TIME;
    let late = |_| ErrorKind::Unavailable.error(format!("no handshake within {time:?}"));
    tokio::time::timeout(time, handshake).await.map_err(late)?
}

fn same_version(frame: &[u8]) -> Result<&[u8]> {
    match codec::decode_front::<([u8; 11], u32)>(frame) {
        Ok(((PRODUCT, WIRE_VERSION), rest)) => Ok(rest),
        Ok(((PRODUCT, theirs), _)) => Err(ErrorKind::Protocol.error(format!(
            "the peer speaks wire version {theirs} and this build speaks {WIRE_VERSION}; \
             use one release of tensorferry on both"
        ))),
        _ => Err(ErrorKind::Protocol.error("the peer is not tensorferry")),
    }
}

fn nonce() -> [u8; 32] {
    let mut nonce = [0; 32];
    getrandom::fill(&mut nonce).expect("the kernel gives no random bytes");
    nonce
}

fn wrong_token() -> Error {
    ErrorKind::Unauthorized.error("the token is not the cluster's")
}

/// Tells a dialler that was refused for its token what to do.
fn with_advice(cause: Error) -> Error {
    if cause.kind() != ErrorKind::Unauthorized {
        return cause;
    }
    ErrorKind::Unauthorized.error(format!(
        "{cause}; set TENSORFERRY_TOKEN to the one that the cluster was given, or else to what \
         `tensorferry token --address ADDRESS` prints for the user who started it, on that machine"
    ))
}
