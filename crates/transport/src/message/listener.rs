//! A node's TCP port, for message links and `zmq` payload streams alike.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::net::sockopt;
use tensorferry_memory::fork;
use tensorferry_protocol::limits;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use super::{
    Host,
    peer::{Peer, Reception},
};
use crate::{
    Token,
    handshake::{self, Purpose},
    tcp,
    zmtp::{self, Framed, Message, SocketType},
};

/// Requests read from one connection before the actors and other connections get a turn.
const REQUESTS_PER_TURN: usize = 32;
/// Replies are joined into one write up to this size.
const WRITE_BYTES: usize = 128 << 10;

/// Serves every connection to `listener`, for ever. Whatever a peer does closes only its own.
pub async fn listen(listener: TcpListener, token: Token, host: Arc<dyn Host>) {
    fork::close_in_children(listener.as_fd());
    // Each connection holds a clone.
    let count = Arc::new(());
    loop {
        let (stream, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                // Out of descriptors, most likely, which trying again at once does not cure.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (connections, counted) = (Arc::strong_count(&count), count.clone());
        let (token, host) = (token.clone(), host.clone());
        tokio::spawn(async move {
            match serve(stream, from, connections, &token, host).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!(%from, "closed a connection: {error}");
                }
                Err(error) => tracing::debug!(%from, "a connection ended: {error}"),
                Ok(()) => {}
            }
            drop(counted);
        });
    }
}

async fn serve(
    stream: TcpStream,
    from: SocketAddr,
    connections: usize,
    token: &Token,
    host: Arc<dyn Host>,
) -> io::Result<()> {
    tcp::prepare(stream.as_fd()).map_err(|error| zmtp::invalid(error.to_string()))?;
    // A host that vanishes sends no FIN, and its holds would stay for ever.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, limits::LINK_SILENCE)?;
    sockopt::set_tcp_keepintvl(&stream, limits::LINK_SILENCE / 2)?;
    sockopt::set_tcp_user_timeout(
        &stream,
        host.patience().as_millis().min(i32::MAX as u128) as u32,
    )?;

    let socket = stream.as_raw_fd();
    let room = |purpose: &Purpose| {
        limits::CONNECTIONS.check(connections)?;
        handshake::check_descriptors(socket, purpose)
    };
    let admitted = handshake::promptly(async {
        let mut framed =
            Framed::greet(stream, SocketType::Router).await.map_err(handshake::unreachable)?;
        let purpose = handshake::admit(&mut framed, token, Some(from), room).await?;
        Ok((framed, purpose))
    });
    match Box::pin(admitted).await {
        Ok((framed, Purpose::Messages)) => serve_messages(framed, host).await,
        Ok((framed, Purpose::Stream(unit))) => match host.gateway(&unit) {
            Some(gateway) => crate::zmq::serve(framed, gateway).await,
            None => Err(io::Error::other(format!("no unit here is named {unit:?}"))),
        },
        Ok((_, Purpose::SharedMemory)) => {
            Err(zmtp::invalid("shared memory is not served over TCP"))
        }
        // Port probes look like this, and are not worth a warning.
        Err(error) if error.is_link_failure() => Err(io::Error::other(error)),
        Err(error) => Err(zmtp::invalid(error.to_string())),
    }
}

async fn serve_messages(mut framed: Framed<TcpStream>, host: Arc<dyn Host>) -> io::Result<()> {
    let (patience, heard) = (host.patience(), AtomicBool::new(false));
    let (reception, replies) = Reception::new(host);
    let (mut input, output) = framed.stream.split();
    let read = async {
        loop {
            for _ in 0..REQUESTS_PER_TURN {
                reception.room().await;
                reception
                    .admit(framed.decoder.message(&mut input, limits::MESSAGE_BYTES.most).await?)?;
                heard.store(true, Relaxed);
            }
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        ended = write_replies(output, replies, &reception.peer) => ended,
        ended = read => ended,
        () = silence(&heard, patience) => Err(zmtp::invalid(format!("silent for {patience:?}"))),
    }
}

/// Waits until a peer has stopped. Its kernel still answers, so TCP would keep its holds for ever.
async fn silence(heard: &AtomicBool, patience: Duration) {
    // Counted and not timed, so that a pause of this process is not the peer's fault.
    const CHECKS: u32 = 4;
    let mut silent_checks = 0;
    while silent_checks < CHECKS {
        tokio::time::sleep(patience / CHECKS).await;
        silent_checks = if heard.swap(false, Relaxed) { 0 } else { silent_checks + 1 };
    }
}

async fn write_replies(
    mut output: impl AsyncWrite + Unpin,
    mut replies: mpsc::UnboundedReceiver<Message>,
    peer: &Peer,
) -> io::Result<()> {
    while let Some(first) = replies.recv().await {
        let mut bytes = first.bytes();
        let mut joined = Vec::with_capacity(bytes + 18);
        first.encode(&mut joined);
        drop(first);
        while joined.len() < WRITE_BYTES
            && let Ok(next) = replies.try_recv()
        {
            bytes += next.bytes();
            next.encode(&mut joined);
        }
        output.write_all(&joined).await?;
        peer.release(bytes);
    }
    Ok(())
}
