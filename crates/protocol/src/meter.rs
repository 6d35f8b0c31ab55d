//! A count that also knows how fast it has lately been rising.

use std::time::{Duration, Instant};

/// A rate covers between one and two of these.
pub const RATE_WINDOW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Meter {
    total: u64,
    /// When the last two windows began, the older first, each with the total until then.
    windows: [(Instant, u64); 2],
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self { total: 0, windows: [(now, 0); 2] }
    }

    pub fn add(&mut self, count: u64, now: Instant) {
        self.windows = self.windows_at(now);
        self.total += count;
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn per_second(&self, now: Instant) -> f64 {
        let [(since, before), _] = self.windows_at(now);
        // The first count of all would otherwise be divided by no time.
        (self.total - before) as f64 / (now - since).as_secs_f64().max(1.0)
    }

    /// When it last rose, to within a window.
    pub fn last_used(&self) -> Instant {
        self.windows[1].0
    }

    fn windows_at(&self, now: Instant) -> [(Instant, u64); 2] {
        let latest = self.windows[1];
        match now.saturating_duration_since(latest.0) {
            age if age < RATE_WINDOW => self.windows,
            age if age < 2 * RATE_WINDOW => [latest, (latest.0 + RATE_WINDOW, self.total)],
            _ => [(now, self.total); 2],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_recent_counts_and_falls_to_zero() {
        let start = Instant::now();
        let (mut meter, at) = (Meter::new(start), |seconds| start + Duration::from_secs(seconds));
        (0..30).for_each(|second| meter.add(100, at(second)));
        assert_eq!(meter.per_second(at(30)), 100.0);
        (30..50).for_each(|second| meter.add(7, at(second)));
        assert_eq!([50, 60].map(|second| meter.per_second(at(second))), [7.0, 0.0]);
        assert_eq!(meter.total(), 3140);
    }
}
