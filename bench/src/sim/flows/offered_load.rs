//! The send schedule of a flow's application.

use braid_transport::{Duration, Instant};

/// The times and sizes of an application's writes.
#[derive(Debug, Clone, Copy)]
pub(super) struct OfferedLoad {
    pub start: Instant,
    pub stop: Instant,
    /// The size of a message, in whole segments.
    pub message_segments: Option<u64>,
    pub interval: Duration,
}

impl OfferedLoad {
    /// Messages offered by `now`.
    pub fn count_messages(&self, now: Instant) -> u64 {
        let elapsed_nanos = |to: Instant| (to - self.start).as_nanos();
        if now < self.start {
            0
        } else {
            1 + elapsed_nanos(now.min(self.stop - Duration::from_nanos(1))) / self.interval.as_nanos()
        }
    }

    pub fn get_offer_time(&self, message: u64) -> Instant {
        self.start + self.interval * message
    }

    /// The segments offered by `now`, given that `sent` have been sent.
    pub fn count_segments(&self, now: Instant, sent: u64) -> u64 {
        match self.message_segments {
            Some(size) => size * self.count_messages(now),
            None if (self.start..self.stop).contains(&now) => u64::MAX,
            None => sent,
        }
    }

    /// The time of the next message after `now`.
    pub fn get_next_offer_time(&self, now: Instant) -> Instant {
        Some(self.get_offer_time(self.count_messages(now)))
            .filter(|&at| at < self.stop)
            .unwrap_or(Instant::NEVER)
    }
}
