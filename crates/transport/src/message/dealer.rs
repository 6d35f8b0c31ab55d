//! Dials a node with the zeromq crate's DEALER socket.

use std::{io, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, channel::mpsc::Receiver};
use tensorferry_memory::fork;
use tensorferry_protocol::{ErrorKind, Result};
use tokio::net::TcpStream;
use zeromq::{DealerSocket, Socket, SocketEvent, SocketRecv, SocketSend, ZmqError, ZmqMessage};

use super::connection::Pipe;
use crate::{
    Token,
    handshake::{self, Exchange, Purpose, unreachable},
    tcp,
    zmtp::{self, Message},
};

pub(super) struct Dealer {
    socket: DealerSocket,
    /// The only sign of a closed connection: `recv` would wait for ever.
    events: Receiver<SocketEvent>,
}

impl Dealer {
    pub(super) async fn dial(address: &str, token: &Token) -> Result<Self> {
        let mut socket = DealerSocket::new();
        let events = socket.monitor();
        let endpoint = format!("tcp://{address}");
        handshake::promptly(async {
            tokio::select! {
                biased;
                connected = socket.connect(&endpoint) => connected.map_err(|error| match error {
                    ZmqError::Endpoint(_) => ErrorKind::InvalidInput
                        .error("an address is HOST:PORT, such as 127.0.0.1:7400 or [::1]:7400"),
                    ZmqError::Network(error) => unreachable(error),
                    other => unreachable(format_args!("no ZMTP handshake ({other})")),
                })?,
                refusal = refusal(address) => return Err(unreachable(refusal)),
            }
            let mut dealer = Self { socket, events };
            let local = handshake::introduce(&mut dealer, token, Purpose::Messages).await?;
            let prepared = local.and_then(|local| fork::with_new_socket(local, tcp::prepare));
            prepared
                .transpose()
                .map_err(|error| ErrorKind::InvalidInput.error(error.to_string()))?;
            Ok(dealer)
        })
        .await
    }
}

/// The crate retries a refused connection in silence, so a plain one finds that out.
async fn refusal(address: &str) -> io::Error {
    let mut pause = Duration::from_millis(20);
    loop {
        tokio::time::sleep(pause).await;
        if let Err(error) = TcpStream::connect(address).await {
            return error;
        }
        pause = Duration::from_secs(2);
    }
}

/// Frees what this thread's closed connections left. Call it before the thread ends.
///
/// A socket retires 4 KiB to `sdd`, which frees them some epochs later. While any other socket of
/// the process stays open, nothing would ever move the epoch on for a thread that has gone.
pub fn free_retired() {
    const EPOCHS: usize = 8;
    for _ in 0..EPOCHS {
        sdd::Guard::new().accelerate();
    }
}

impl Pipe for Dealer {
    async fn send(&mut self, message: Message) -> io::Result<()> {
        let mut frames = ZmqMessage::from(message.body);
        if !message.payload.is_empty() {
            frames.push_back(message.payload);
        }
        self.socket.send(frames).await.map_err(|_| zmtp::closed())
    }

    async fn receive(&mut self) -> io::Result<Message> {
        loop {
            tokio::select! {
                biased;
                frames = self.socket.recv() => {
                    let mut frames = frames.map_err(io::Error::other)?.into_vecdeque();
                    let mut next = || frames.pop_front().unwrap_or_default();
                    return Ok(Message { body: next(), payload: next() });
                }
                event = self.events.next() => {
                    if matches!(event, Some(SocketEvent::Disconnected(_)) | None) {
                        return Err(zmtp::closed());
                    }
                }
            }
        }
    }
}

impl Exchange for Dealer {
    async fn say(&mut self, frame: Vec<u8>) -> io::Result<()> {
        self.send(Message { body: frame.into(), payload: Bytes::new() }).await
    }

    async fn hear(&mut self) -> io::Result<Bytes> {
        Ok(self.receive().await?.body)
    }
}
