//! What `bench --matrix` asks of a sending node, and that node of the receiving one.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tensorferry_protocol::{Result, Transport, limits::INLINE_BYTES, request};

/// Anything much smaller would ride in its message, and say nothing of the link's transport.
pub const LEAST_TRANSFER_BYTES: u64 = 2 * INLINE_BYTES as u64;

/// It names a node and no address, so a node can be made to send only within its own cluster.
#[derive(Serialize, Deserialize)]
pub struct MeasurePair {
    pub to: String,
    /// The sending node's own writer, whose links then apply.
    pub writer: Option<String>,
    pub transports: Vec<Option<Transport>>,
    pub transfer_bytes: u64,
    /// Of each transport's part, and of plain TCP's.
    pub duration: Duration,
}
request!(MeasurePair, "measure_pair" => PairOutcome);

#[derive(Serialize, Deserialize)]
pub struct PairOutcome {
    pub tcp: Result<PlainTcp>,
    /// For each transport that was asked for.
    pub transfers: Vec<Result<Transfers>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PlainTcp {
    pub bytes_per_second: f64,
    pub round_trip: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Transfers {
    pub transport: Transport,
    /// Less than was asked for if the unit had little room.
    pub transfer_bytes: u64,
    pub bytes_per_second: f64,
    pub spread: Option<f64>,
    pub mismatch: Option<String>,
}

/// Has a node listen on a free port, until the [`Drain`] that follows has ended.
#[derive(Serialize, Deserialize)]
pub struct OpenSink;
request!(OpenSink, "open_sink" => SinkOffer);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SinkOffer {
    pub port: u16,
    /// Each connection must start with it.
    pub secret: u64,
}

/// Echoes one connection, then reads the streams for so long. The reply is their bytes a second.
#[derive(Serialize, Deserialize)]
pub struct Drain(pub Duration);
request!(Drain, "drain_sink" => f64);
