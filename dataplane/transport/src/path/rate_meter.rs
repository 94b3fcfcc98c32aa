//! Measures the rate at which the peer sends on a path.

use crate::{Duration, Instant, Rate};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct RateMeter {
    total_bytes: u64,
    /// `total_bytes` at the last sample, and the time.
    last_sample: (u64, Instant),
    rate: Rate,
}

impl RateMeter {
    #[inline]
    pub fn add_bytes(&mut self, len: usize) {
        self.total_bytes += len as u64;
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Returns the rate over about the last second.
    #[inline]
    pub fn update_rate(&mut self, now: Instant) -> Rate {
        let (bytes, sampled_at) = self.last_sample;
        if now - sampled_at > SAMPLE_INTERVAL {
            self.rate =
                self.rate.smooth_toward(Rate::new((self.total_bytes - bytes) as usize, now - sampled_at), 3);
            self.last_sample = (self.total_bytes, now);
        }
        self.rate
    }
}
