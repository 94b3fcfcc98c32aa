//! The probe timeout (PTO), and the liveness that consecutive timeouts imply.
//!
//! Unlike in RFC 9002, the timer runs from the oldest unacknowledged packet, so that a steady stream cannot
//! postpone the detection of a failure. Any ACK restarts it, so an overloaded path is never declared down.

use crate::measurement::PathEstimates;
use crate::{Duration, Instant};

/// Covers the peer's worker being descheduled for a time slice.
const MIN_PTO_MARGIN: Duration = Duration::from_millis(5);
/// Caps the exponential backoff unless two RTTs are longer, and so bounds how late a recovery is detected.
const MAX_PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// A path is down after this long without an ACK, unless four PTOs are longer.
const DOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether a path is being acknowledged, best first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Liveness {
    Up,
    /// One PTO has expired, which tail loss also causes.
    PtoExpired,
    /// Two or more have expired. The path sends only probes.
    Unresponsive,
    /// The path has timed out, or has never been acknowledged.
    #[default]
    Down,
}

#[derive(Debug, Default)]
pub(super) struct PtoTimer {
    liveness: Liveness,
    pto_count: u32,
    last_ack_at: Instant,
    last_probe_at: Instant,
}

/// How much later than the mean an ACK may arrive.
fn compute_margin(path: &PathEstimates) -> Duration {
    (path.rtt_with_ack_delay.deviation * 4).max(MIN_PTO_MARGIN) + path.serialization_delay()
}

impl PtoTimer {
    #[inline]
    pub fn liveness(&self) -> Liveness {
        self.liveness
    }

    pub fn on_ack(&mut self, now: Instant) {
        (self.liveness, self.pto_count, self.last_ack_at) = (Liveness::Up, 0, now);
    }

    #[inline]
    pub fn compute_deadline(&self, ack_due_at: Instant, path: &PathEstimates) -> Instant {
        let (rtt, margin) = (path.rtt_with_ack_delay.mean, compute_margin(path));
        match self.pto_count {
            0 => (ack_due_at + rtt).max(self.last_ack_at) + margin,
            pto_count => {
                let interval = (rtt + margin) * (1 << (pto_count - 1).min(8));
                self.last_probe_at + interval.min(MAX_PROBE_INTERVAL.max(path.min_rtt * 2))
            }
        }
    }

    pub fn on_timeout(&mut self, now: Instant, oldest_sent_at: Instant, path: &PathEstimates) {
        (self.pto_count, self.last_probe_at) = (self.pto_count.saturating_add(1), now);
        let down_timeout = DOWN_TIMEOUT.max((path.rtt_with_ack_delay.mean + compute_margin(path)) * 4);
        self.liveness = self.liveness.max(match self.pto_count {
            1 => Liveness::PtoExpired,
            _ if now - oldest_sent_at.max(self.last_ack_at) < down_timeout => Liveness::Unresponsive,
            _ => Liveness::Down,
        });
    }
}
