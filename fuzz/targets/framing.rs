//! What a listener reads from a peer that has proved nothing.
#![no_main]

use tensorferry_transport::zmtp::{Decoder, Framed, SocketType};

const LIMIT: usize = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    futures::executor::block_on(async {
        let stream = tokio::io::join(bytes, tokio::io::sink());
        if let Ok(mut framed) = Framed::greet(stream, SocketType::Router).await {
            while framed.receive(LIMIT).await.is_ok() {}
        }
        let (mut decoder, mut stream) = (Decoder::default(), bytes);
        while let Ok(message) = decoder.message(&mut stream, LIMIT).await {
            assert!(message.bytes() <= LIMIT.min(bytes.len()));
        }
    });
});
