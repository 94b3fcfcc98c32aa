//! CoDel's control law (RFC 8289).

use braid_transport::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Codel {
    /// When to signal next, while the sojourn time is above the target.
    next_signal_at: Option<Instant>,
    signal_count: u32,
}

impl Codel {
    /// Returns whether to drop or mark a frame that leaves the queue after `sojourn_time`.
    pub fn on_dequeue(&mut self, now: Instant, sojourn_time: Duration, target: Duration) -> bool {
        if sojourn_time < target {
            *self = Self::default();
            return false;
        }
        let is_due = now >= *self.next_signal_at.get_or_insert(now + INTERVAL);
        if is_due {
            self.signal_count += 1;
            self.next_signal_at = Some(now + INTERVAL.mul_f64(f64::from(self.signal_count).sqrt().recip()));
        }
        is_due
    }
}
