//! Hands the arena to clients that prove the token.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd},
        linux::net::SocketAddrExt,
        unix::net,
    },
    sync::Arc,
    time::Duration,
};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tensorferry_memory::fork;
use tensorferry_protocol::{ChannelId, ErrorKind};
use tokio::{
    io::{AsyncReadExt, Interest},
    net::{UnixListener, UnixStream},
};

use crate::{
    Gateway, Token,
    handshake::{self, Purpose, unreachable},
    zmtp::{Framed, SocketType},
};

/// An abstract name leaves no file behind, and is private to a network namespace.
pub(crate) fn bind(name: &str) -> io::Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    fork::close_in_children(listener.as_fd());
    UnixListener::from_std(listener)
}

pub(crate) async fn listen(listener: UnixListener, token: Token, gateway: Arc<Gateway>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(stream, token.clone(), gateway.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept a shared-memory client: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve(stream: UnixStream, token: Token, gateway: Arc<Gateway>) {
    fork::close_in_children(stream.as_fd());
    let socket = stream.as_raw_fd();
    let room = |purpose: &Purpose| handshake::check_descriptors(socket, purpose);
    let admitted = handshake::promptly(async {
        let mut framed = Framed::greet(stream, SocketType::Router).await.map_err(unreachable)?;
        if handshake::admit(&mut framed, &token, None, room).await? != Purpose::SharedMemory {
            return Err(ErrorKind::Protocol.error("this socket serves only shared memory"));
        }
        // The client asks with an empty message, so that its decoder cannot read the answer ahead
        // and lose the descriptor.
        framed.receive(0).await.map_err(unreachable)?;
        Ok(framed.stream)
    });
    let mut stream = match Box::pin(admitted).await {
        Ok(stream) => stream,
        Err(error) => return tracing::warn!("refused a shared-memory client: {error}"),
    };
    let channel = gateway.add(None);
    if send_arena(&stream, &gateway, channel).await.is_ok() {
        while stream.read(&mut [0; 64]).await.is_ok_and(|bytes| bytes > 0) {}
    }
    gateway.close(channel);
}

async fn send_arena(
    stream: &UnixStream,
    gateway: &Gateway,
    channel: ChannelId,
) -> io::Result<usize> {
    let send = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let files = [gateway.arena.file()];
        control.push(SendAncillaryMessage::ScmRights(&files));
        let id = channel.0.to_le_bytes();
        Ok(sendmsg(stream, &[IoSlice::new(&id)], &mut control, SendFlags::NOSIGNAL)?)
    };
    stream.async_io(Interest::WRITABLE, send).await
}
