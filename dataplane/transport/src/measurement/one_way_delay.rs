//! One-way delays, from the receive timestamps in acknowledgements.
//!
//! The offset between the two clocks is unknown, but equal on all paths to one peer. Differences
//! between delays are therefore exact, over time and between paths, whatever the reverse path does.

use std::ops::{Add, Sub};

use crate::{Duration, Instant};

/// A one-way delay plus an unknown constant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OneWayDelay(Duration);

impl OneWayDelay {
    /// Keeps the value positive under any clock drift.
    const BIAS: Duration = Duration::from_secs(1 << 30);

    pub fn new(delay: Duration) -> Self {
        Self(Self::BIAS + delay)
    }

    /// One step of an exponentially weighted moving average in which `sample` has weight `1 / n`.
    pub fn smooth_toward(self, sample: Self, n: u64) -> Self {
        Self(self.0.smooth_toward(sample.0, n))
    }
}

impl Add<Duration> for OneWayDelay {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

impl Sub for OneWayDelay {
    type Output = Duration;
    /// Saturates at zero.
    fn sub(self, other: Self) -> Duration {
        self.0 - other.0
    }
}

/// Unwraps one peer's 32-bit timestamps.
#[derive(Debug, Default)]
pub struct PeerClock {
    /// The latest difference between the two timestamps, and the delay that it represented.
    latest: Option<(u32, OneWayDelay)>,
}

impl PeerClock {
    /// Returns the delay of a packet that was sent at `sent_at` and arrived at the peer's `timestamp`.
    pub fn compute_delay(&mut self, sent_at: Instant, timestamp: u32, rtt: Duration) -> OneWayDelay {
        let difference = timestamp.wrapping_sub(sent_at.timestamp());
        let (previous, OneWayDelay(delay)) = self.latest.unwrap_or((difference, OneWayDelay::new(rtt / 2)));
        let change = difference.wrapping_sub(previous) as i32;
        let step = Duration::from_micros(change.unsigned_abs().into());
        let delay = OneWayDelay(if change < 0 { delay - step } else { delay + step });
        self.latest = Some((difference, delay));
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_are_exact_across_timestamp_wraparound() {
        let (mut clock, ms, offset) = (PeerClock::default(), Duration::from_millis, u32::MAX - 15_000);
        let near = clock.compute_delay(Instant::ZERO, offset + 10_000, ms(20));
        let far = clock.compute_delay(Instant::ZERO + ms(1), offset.wrapping_add(71_000), ms(500));
        assert_eq!((far - near, near - far), (ms(60), Duration::ZERO));
    }
}
