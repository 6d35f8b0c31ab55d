//! Our framing against two other implementations.

use std::{env, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    time::timeout,
};
use zeromq::{DealerSocket, Socket, SocketRecv, SocketSend, ZmqMessage};

use super::*;

/// On both sides of the short frame's limit, and past the read buffer.
const SIZES: [usize; 6] = [1, 255, 256, 8192, 70_000, 3_000_000];

fn sample(bytes: usize) -> Message {
    let payload: Bytes = (0..bytes).map(|at| (at % 251) as u8).collect();
    Message { body: payload.slice(..bytes.min(300)), payload }
}

async fn exchange_samples(stream: TcpStream, socket_type: SocketType) {
    let exchange = async {
        let mut framed = Framed::greet(stream, socket_type).await.unwrap();
        for bytes in SIZES {
            framed.send(&sample(bytes)).await.unwrap();
            assert!(framed.receive(4 << 20).await.unwrap() == sample(bytes), "{bytes} bytes");
        }
    };
    timeout(Duration::from_secs(60), exchange).await.unwrap();
}

#[tokio::test]
async fn the_zeromq_crate_echoes_our_frames() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("tcp://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut dealer = DealerSocket::new();
        dealer.connect(&endpoint).await.unwrap();
        loop {
            let message: ZmqMessage = dealer.recv().await.unwrap();
            dealer.send(message).await.unwrap();
        }
    });
    exchange_samples(listener.accept().await.unwrap().0, SocketType::Router).await;
}

#[tokio::test]
async fn libzmq_echoes_our_frames_as_either_end() {
    const ECHO: &str = "
import sys, zmq
socket = zmq.Context().socket(getattr(zmq, sys.argv[1]))
socket.rcvtimeo = 60_000
socket.connect(sys.argv[2])
while True:
    socket.send_multipart(socket.recv_multipart())
";
    let Some(python) = env::var_os("PYZMQ_PYTHON") else {
        // Written past the test harness, which hides the output of a test that passes.
        let note =
            b"skipped libzmq: PYZMQ_PYTHON names no Python with pyzmq; `make test` sets it\n";
        return std::io::Write::write_all(&mut std::io::stderr(), note).unwrap();
    };
    for (theirs, ours) in [("DEALER", SocketType::Router), ("ROUTER", SocketType::Dealer)] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("tcp://{}", listener.local_addr().unwrap());
        let mut echo = Command::new(&python);
        let _echo = echo.args(["-c", ECHO, theirs, &endpoint]).kill_on_drop(true).spawn().unwrap();
        let accepted = timeout(Duration::from_secs(60), listener.accept()).await.unwrap();
        exchange_samples(accepted.unwrap().0, ours).await;
    }
}

#[tokio::test]
async fn a_declared_length_allocates_nothing_until_its_bytes_arrive() {
    for (declared, expected) in
        [(1 << 45, ErrorKind::InvalidData), (1 << 30, ErrorKind::UnexpectedEof)]
    {
        let mut input = Vec::new();
        put_header(declared, false, &mut input);
        let mut decoder = Decoder::default();
        let error = decoder.message(&mut &input[..], 1 << 30).await.unwrap_err();
        assert_eq!(error.kind(), expected);
        assert!(decoder.buffer.capacity() < 1 << 20);
    }
}
