//! How fast one end of a link finds it.

use std::time::{Duration, Instant};

use tensorferry_protocol::{
    limits::{INLINE_BYTES, MIB},
    meter::Meter,
    snapshot::LinkSpeed,
};

/// From this size on, a transfer's time is mostly that of its bytes.
const LARGE_BYTES: u64 = MIB as u64 / 2;
/// The rate of large transfers is known after this many, or this much time. It then follows about
/// as much of the past.
const ENOUGH_BYTES: f64 = 64.0 * MIB as f64;
const ENOUGH_SECONDS: f64 = 1.0;
/// The round trip is the shortest of at least this many small transfers.
const SMALL_SAMPLES: u32 = 32;

pub(crate) struct LinkMeter {
    bytes: Meter,
    latency: Option<Duration>,
    /// Of the last whole run of samples, and of the run under way with its length.
    round_trip: Option<Duration>,
    shortest: (Duration, u32),
    /// Of large transfers. Time in which several were under way counts once.
    busy_bytes: f64,
    busy_seconds: f64,
    busy_until: Instant,
    last_used: Instant,
}

impl LinkMeter {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            bytes: Meter::new(now),
            latency: None,
            round_trip: None,
            shortest: (Duration::MAX, 0),
            busy_bytes: 0.0,
            busy_seconds: 0.0,
            busy_until: now,
            last_used: now,
        }
    }

    /// Counts payload that has just finished moving. One that took no time at this end has no `began`.
    pub(crate) fn add(&mut self, bytes: u64, began: Option<Instant>, now: Instant) {
        self.bytes.add(bytes, now);
        self.last_used = now;
        let Some(began) = began else { return };
        let took = now - began;
        self.latency = Some(self.latency.map_or(took, |mean| (mean * 7 + took) / 8));
        if bytes <= INLINE_BYTES as u64 {
            self.shortest = (self.shortest.0.min(took), self.shortest.1 + 1);
            if self.shortest.1 == SMALL_SAMPLES {
                self.round_trip = Some(std::mem::replace(&mut self.shortest, (Duration::MAX, 0)).0);
            }
        } else if bytes >= LARGE_BYTES {
            if self.evidence() >= 4.0 {
                (self.busy_bytes, self.busy_seconds) =
                    (self.busy_bytes / 2.0, self.busy_seconds / 2.0);
            }
            // The first may have begun before this meter was made.
            let from = if self.busy_bytes == 0.0 { began } else { began.max(self.busy_until) };
            self.busy_bytes += bytes as f64;
            self.busy_seconds += (now - from).as_secs_f64();
            self.busy_until = now;
        }
    }

    fn evidence(&self) -> f64 {
        (self.busy_bytes / ENOUGH_BYTES).max(self.busy_seconds / ENOUGH_SECONDS)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.total()
    }

    pub(crate) fn speed(&self, now: Instant) -> LinkSpeed {
        let is_known = self.evidence() >= 0.25 && self.busy_seconds > 0.0;
        LinkSpeed {
            bytes_per_second: self.bytes.per_second(now),
            latency: self.latency,
            round_trip: self.round_trip,
            busy_bytes_per_second: is_known.then(|| self.busy_bytes / self.busy_seconds),
            idle: now - self.last_used,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_overlaps_nor_pauses_change_the_rate_of_transfers() {
        let start = Instant::now();
        let (mut meter, at) =
            (LinkMeter::new(start), |seconds| start + Duration::from_secs(seconds));
        for (began, ended) in [(0, 2), (0, 2), (50, 51), (60, 61)] {
            meter.add(1_000_000, Some(at(began)), at(ended));
        }
        assert_eq!(meter.speed(at(61)).busy_bytes_per_second, Some(1e6));
    }
}
