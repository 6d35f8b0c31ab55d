//! A TCP connection that can tell, once it has ended, whether the server read the last request.
//!
//! A server may close an idle connection just as a request leaves. Its kernel then answers the
//! request's bytes with a reset. One that reads a request and hangs up sends no reset.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

/// Added to two round trips, as the time that a reset may take to follow the close.
const RESET_GRACE: Duration = Duration::from_millis(10);

pub(crate) struct Socket {
    stream: TcpStream,
    /// How long dialling took.
    round_trip: Duration,
    received_bytes: AtomicU64,
    was_reset: AtomicBool,
}

/// The socket as hyper and TLS use it. It closes when its last owner lets go.
pub(crate) struct SharedSocket(pub Arc<Socket>);

impl Socket {
    pub fn new(stream: TcpStream, round_trip: Duration) -> Arc<Self> {
        Arc::new(Self { stream, round_trip, received_bytes: 0.into(), was_reset: false.into() })
    }

    pub fn received_bytes(&self) -> u64 {
        self.received_bytes.load(Relaxed)
    }

    /// For a connection that has ended: whether the server's kernel refused bytes that were sent.
    pub async fn was_reset(&self) -> bool {
        let pending = || self.stream.take_error().ok().flatten().is_some_and(|it| is_reset(&it));
        if self.was_reset.load(Relaxed) || pending() {
            return true;
        }
        tokio::time::sleep(2 * self.round_trip + RESET_GRACE).await;
        pending()
    }

    fn poll_io(
        &self,
        mut poll_ready: impl FnMut(&TcpStream) -> Poll<io::Result<()>>,
        mut attempt: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(poll_ready(&self.stream))?;
            match attempt(&self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if is_reset(&error) => {
                    self.was_reset.store(true, Relaxed);
                    return Poll::Ready(Err(error));
                }
                outcome => return Poll::Ready(outcome),
            }
        }
    }
}

fn is_reset(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

impl AsyncRead for SharedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = |stream: &TcpStream| stream.try_read_buf(buffer);
        let bytes = ready!(self.0.poll_io(|stream| stream.poll_read_ready(context), read))?;
        self.0.received_bytes.fetch_add(bytes as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SharedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = |stream: &TcpStream| stream.try_write_vectored(slices);
        self.0.poll_io(|stream| stream.poll_write_ready(context), write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
