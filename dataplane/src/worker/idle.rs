//! Busy-polls under load, and backs off to sleeps that grow with the idle time.

use braid_transport::{Duration, Instant};

/// The idle time before the first sleep. It exceeds the gaps on a busy port, and is short enough that a lightly
/// loaded worker releases its CPU.
const SPIN_DURATION: Duration = Duration::from_micros(10);
/// The kernel adds about 60 µs to each sleep.
const MIN_SLEEP: Duration = Duration::from_micros(50);
const MAX_SLEEP: Duration = Duration::from_millis(1);
/// A sleep lasts the preceding idle time divided by this, which bounds the latency that it adds.
const SLEEP_DIVISOR: u64 = 64;

pub(super) struct IdleBackoff {
    busy_poll: bool,
    was_busy: bool,
    idle_since: Instant,
}

impl IdleBackoff {
    pub fn new(busy_poll: bool) -> Self {
        Self { busy_poll, was_busy: false, idle_since: Instant::ZERO }
    }

    /// Ends the iteration that started at `now`. A sleep longer than [`MIN_SLEEP`] ends by `deadline`.
    #[inline]
    pub fn sleep_if_idle(&mut self, now: Instant, is_busy: bool, deadline: Instant) {
        if std::mem::replace(&mut self.was_busy, is_busy) {
            self.idle_since = now;
        }
        let idle_time = now - self.idle_since;
        if !is_busy && !self.busy_poll && idle_time > SPIN_DURATION && deadline > now {
            std::thread::sleep(
                (idle_time / SLEEP_DIVISOR).min(deadline - now).clamp(MIN_SLEEP, MAX_SLEEP).into(),
            );
        }
    }
}
