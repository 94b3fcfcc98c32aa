//! Schedules padding on an excluded path, whose rate can be measured only by using it.
//!
//! Padding costs the inner flows nothing if the path is as slow as it seemed.

use crate::{Duration, Instant};

/// The minimum and maximum duration of a probe in RTTs.
const DURATION_RTTS: (u64, u64) = (4, 24);
const MIN_RTT: Duration = Duration::from_millis(20);
/// The pause after a probe is at least this long, and this multiple of its duration, which bounds the overhead.
const MIN_PAUSE: (Duration, u64) = (Duration::from_secs(4), 20);

#[derive(Debug, Default)]
pub(super) struct BandwidthProbe {
    started_at: Instant,
    ends_at: Instant,
}

impl BandwidthProbe {
    #[inline]
    pub fn is_running(&self, now: Instant) -> bool {
        now < self.ends_at
    }

    /// Extends a running probe while the rate `is_growing`, and starts one if the session `has_backlog`.
    pub fn update(&mut self, now: Instant, rtt: Duration, is_growing: bool, has_backlog: bool) {
        let (rtt, pause) =
            (rtt.max(MIN_RTT), MIN_PAUSE.0.max((self.ends_at - self.started_at) * MIN_PAUSE.1));
        if self.is_running(now) {
            if is_growing && now < self.started_at + rtt * DURATION_RTTS.1 {
                self.ends_at = self.ends_at.max(now + rtt * 2);
            }
        } else if has_backlog && (self.ends_at == Instant::ZERO || now > self.ends_at + pause) {
            *self = Self { started_at: now, ends_at: now + rtt * DURATION_RTTS.0 };
        }
    }
}
