//! CUBIC (RFC 9438). Slow start and recovery are Reno's.

use super::controller::{AckEvent, Controller};
use super::reno::Reno;
use super::siblings::Siblings;
use crate::Instant;
use crate::measurement::PathEstimates;

/// Section 5.1.
const C: f64 = 0.4;
/// Section 4.6.
const BETA: f64 = 0.7;
/// The additive increase that gives Reno's mean window under `BETA` (section 4.3).
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

#[derive(Debug, Default)]
pub(super) struct Cubic {
    reno: Reno,
    /// The window before the last congestion event.
    w_max: f64,
    epoch: Option<Epoch>,
}

/// One period of congestion avoidance.
#[derive(Debug)]
struct Epoch {
    /// `t - K` in seconds, where `t` excludes application-limited time.
    t_minus_k: f64,
    last_ack_at: Instant,
    /// The Reno-friendly window.
    w_est: f64,
}

impl Controller for Cubic {
    fn on_ack(&mut self, ack: &AckEvent, path: &PathEstimates) {
        if self.is_in_startup() {
            return self.reno.on_ack(ack, path);
        }
        let (cwnd, acked_packets) = (self.reno.cwnd(), self.reno.count_acked_packets(ack, path));
        let share = self.reno.avoidance_share();
        let epoch = self.epoch.get_or_insert_with(|| {
            self.w_max = self.w_max.max(cwnd);
            Epoch {
                t_minus_k: -((self.w_max - cwnd) / (C * share)).cbrt(),
                last_ack_at: ack.now,
                w_est: cwnd,
            }
        });
        let elapsed = (ack.now - std::mem::replace(&mut epoch.last_ack_at, ack.now)).min(path.rtt.mean);
        if acked_packets > 0.0 {
            epoch.t_minus_k += elapsed.as_secs_f64();
            epoch.w_est += if epoch.w_est < self.w_max { ALPHA } else { 1.0 } * share * acked_packets / cwnd;
        }
        let w_cubic = C * share * (epoch.t_minus_k + path.rtt.mean.as_secs_f64()).powi(3) + self.w_max;
        let target = w_cubic.max(epoch.w_est).clamp(cwnd, 1.5 * cwnd);
        let fraction = (ack.increase.additive_increase() * acked_packets / cwnd).min(1.0);
        self.reno.increase_window(ack, (target - cwnd) * fraction);
    }

    fn on_loss(&mut self, now: Instant, sent_at: Instant, _: &PathEstimates) {
        let cwnd = self.reno.cwnd();
        if self.reno.reduce_window(now, sent_at, BETA) {
            // Fast convergence (section 4.7).
            self.w_max = if cwnd < self.w_max { cwnd * (1.0 + BETA) / 2.0 } else { cwnd };
            self.epoch = None;
        }
    }

    fn on_ecn_mark(&mut self, now: Instant, sent_at: Instant, path: &PathEstimates) {
        self.on_loss(now, sent_at, path);
    }

    fn on_outage(&mut self, path: &PathEstimates) {
        self.reno.on_outage(path);
        self.epoch = None;
    }

    fn share_initial_window(&mut self, member_count: usize) {
        self.reno.share_initial_window(member_count);
    }

    fn on_siblings(&mut self, siblings: &Siblings, path: &PathEstimates) {
        self.reno.on_siblings(siblings, path);
    }

    fn resume_from(&mut self, window: usize, path: &PathEstimates) {
        self.reno.resume_from(window, path);
    }

    fn window(&self, path: &PathEstimates) -> usize {
        self.reno.window(path)
    }

    fn is_in_startup(&self) -> bool {
        self.reno.is_in_startup()
    }
}
