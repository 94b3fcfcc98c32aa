//! Decides whether a path is alive but useless, so that a backup should replace it.

use crate::{Duration, Instant, Rate};

/// A path is degraded once it has been useless in two consecutive intervals of this length.
const INTERVAL: Duration = Duration::from_secs(1);
/// A path is useless below a tenth of its peak capacity, within these bounds. Carriers throttle to between 64 kbit/s and
/// 1.5 Mbit/s.
const MIN_CAPACITY: (Rate, Rate) = (Rate::from_mbps(0.3), Rate::from_mbps(2.0));
/// Bounds on the time for which a degraded path must work before it is used again. The time doubles with each
/// relapse, and halves for each upper bound without one.
const HOLD_DOWN: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(64));

#[derive(Debug, Default)]
pub(super) struct PathHealth {
    interval_started_at: Instant,
    acked_count: u32,
    lost_count: u32,
    peak_capacity: Rate,
    was_useless: bool,
    /// Present while it is degraded: when it was last useless.
    useless_at: Option<Instant>,
    hold_down: Duration,
    hold_down_changed_at: Instant,
}

impl PathHealth {
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.useless_at.is_some()
    }

    /// The capacity below which the path is useless.
    pub fn min_capacity(&self) -> Rate {
        self.peak_capacity.mul_f64(0.1).clamp(MIN_CAPACITY.0, MIN_CAPACITY.1)
    }

    #[inline]
    pub fn on_packet_outcome(&mut self, is_acked: bool) {
        let count = if is_acked { &mut self.acked_count } else { &mut self.lost_count };
        *count = count.saturating_add(1);
    }

    /// Takes the path's `capacity`, if that has been measured, and whether the path has more data than it can send.
    pub fn update(&mut self, now: Instant, capacity: Option<Rate>, is_saturated: bool) {
        if now - self.interval_started_at < INTERVAL || self.acked_count + self.lost_count < 4 {
            return;
        }
        self.peak_capacity = self.peak_capacity.max(capacity.unwrap_or_default());
        // Recovery takes twice the capacity and half the loss, so that a borderline path does not flap.
        let margin = if self.is_degraded() { 2 } else { 1 };
        let is_slow = (is_saturated || self.is_degraded())
            && capacity.is_some_and(|rate| rate / self.min_capacity() < margin.into());
        let is_useless = is_slow || self.lost_count.saturating_mul(2 * margin - 1) > self.acked_count;
        match self.useless_at {
            Some(_) if is_useless => self.useless_at = Some(now),
            Some(useless_at) if now - useless_at >= self.hold_down => {
                (self.useless_at, self.hold_down_changed_at) = (None, now)
            }
            None if is_useless && self.was_useless => {
                (self.useless_at, self.hold_down) =
                    (Some(now), (self.hold_down * 2).clamp(HOLD_DOWN.0, HOLD_DOWN.1));
            }
            None if now - self.hold_down_changed_at > HOLD_DOWN.1 => {
                (self.hold_down, self.hold_down_changed_at) = (self.hold_down / 2, now);
            }
            _ => {}
        }
        (self.interval_started_at, self.acked_count, self.lost_count, self.was_useless) =
            (now, 0, 0, is_useless);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a saturated path through `phases` of seconds, Mbit/s and losses per ten packets. Returns the seconds at
    /// which it became degraded or recovered.
    fn list_transitions(phases: &[(u64, f64, u32)]) -> Vec<u64> {
        let (mut health, mut second, mut transitions) = (PathHealth::default(), 0, Vec::new());
        for &(duration, mbps, lost_count) in phases {
            for _ in 0..duration {
                second += 1;
                let was_degraded = health.is_degraded();
                (0..10).for_each(|index| health.on_packet_outcome(index >= lost_count));
                health.update(Instant::ZERO + Duration::from_secs(second), Some(Rate::from_mbps(mbps)), true);
                transitions.extend((health.is_degraded() != was_degraded).then_some(second));
            }
        }
        transitions
    }

    #[test]
    fn a_collapse_or_heavy_loss_degrades_a_path_until_it_recovers() {
        for fault in [(10, 0.128, 0), (10, 50.0, 7)] {
            assert_eq!(list_transitions(&[(5, 50.0, 0), fault, (10, 50.0, 0)]), [7, 17]);
        }
    }

    #[test]
    fn a_brief_dip_or_a_link_that_was_always_slow_is_healthy() {
        assert_eq!(list_transitions(&[(5, 50.0, 0), (1, 0.128, 0), (5, 50.0, 0)]), [0; 0]);
        assert_eq!(list_transitions(&[(30, 1.0, 1)]), [0; 0]);
    }

    #[test]
    fn an_unstable_path_stops_flapping() {
        let transitions = list_transitions(&[(5, 50.0, 0), (3, 0.128, 0)].repeat(20));
        assert_eq!(transitions, [7, 10, 15, 20, 23], "the third hold-down outlasts each recovery");
    }
}
