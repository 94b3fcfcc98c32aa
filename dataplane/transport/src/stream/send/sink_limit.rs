//! Keeps the queue in front of a slow far LAN at the sender, where fair queueing and AQM apply to it.

use crate::wire::DeliveryReport;
use crate::{Duration, Instant, Rate};

/// The queue that the receiver may keep, which covers the interval between its reports.
const RECEIVER_QUEUE_DELAY: Duration = Duration::from_millis(40);

/// The last report of a receiver whose sink is full.
#[derive(Debug, Clone, Copy)]
pub(super) struct SinkLimit {
    report: DeliveryReport,
    received_at: Instant,
}

impl SinkLimit {
    pub fn new(now: Instant, report: DeliveryReport) -> Self {
        Self { report, received_at: now }
    }

    pub fn rate(&self) -> Rate {
        self.report.rate
    }

    /// The flow control limit. `rtt` is that of the slowest path.
    pub fn compute_max_data(&self, now: Instant, rtt: Duration) -> u64 {
        let allowance = self.report.rate * (now - self.received_at + rtt + RECEIVER_QUEUE_DELAY);
        self.report.consumed_bytes.saturating_add(allowance as u64)
    }

    /// When to compute the limit again, if no report arrives.
    pub fn next_update_time(now: Instant) -> Instant {
        now + RECEIVER_QUEUE_DELAY / 4
    }
}
