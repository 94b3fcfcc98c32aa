//! Estimates the bottleneck bandwidth.

use super::queue::QueueState;
use crate::congestion::controller::AckEvent;
use crate::measurement::{PathEstimates, Round};
use crate::{Instant, Rate};

/// Without a queue, the estimate is the maximum over one to two windows of this many gapless rounds. BBR's
/// filter also spans ten.
const MAX_FILTER_ROUNDS: u8 = 5;
/// An increase in the loss rate that is attributed to the sender's own rate. BBRv3 allows 2 % in a round, which
/// random loss exceeds.
const OVERFLOW_LOSS_RATE: f64 = 0.04;
/// The RTTs between two probes that cost rate or cause loss. BBRv3 waits for up to 63.
pub(super) const LONG_WAIT_RTTS: u64 = 32;

#[derive(Debug, Default)]
pub(super) struct BandwidthFilter {
    current_max: Rate,
    previous_max: Rate,
    round_count: u8,
    /// The loss rate that does not depend on the sending rate. It falls at once, and rises over the filter's rounds.
    random_loss_rate: f64,
    capped_until: Instant,
}

impl BandwidthFilter {
    pub fn estimate(&self) -> Rate {
        self.current_max.max(self.previous_max)
    }

    pub fn reset_to(&mut self, rate: Rate) {
        (self.current_max, self.previous_max, self.round_count) = (Rate::ZERO, rate, 0);
    }

    /// Whether the path has recently overflowed without showing a queue, as at a policer or a shallow buffer. A higher
    /// rate would then only add loss.
    pub fn is_capped(&self, now: Instant) -> bool {
        now < self.capped_until
    }

    /// Whether `round` lost more than the link loses at any rate. Two losses may be chance.
    pub fn has_overflowed(&self, round: &Round) -> bool {
        round.loss_run_count as f64 - 2.0
            > (self.random_loss_rate * 1.5 + OVERFLOW_LOSS_RATE) * round.packet_count as f64
    }

    /// Whether even a single loss is more likely congestion than chance.
    pub fn is_lossless(&self) -> bool {
        self.random_loss_rate < OVERFLOW_LOSS_RATE / 32.0
    }

    /// Whether a loss-based flow could keep a window of `packet_count` despite the link's random loss. Reno's is
    /// `1.22 / sqrt(p)` (Mathis et al.), and the factor on it allows for several flows.
    pub fn allows_loss_based_window(&self, packet_count: usize) -> bool {
        packet_count as f64 * self.random_loss_rate.sqrt() < 4.0 * 1.22
    }

    pub fn on_ack(&mut self, ack: &AckEvent, queue: QueueState, window: usize, path: &PathEstimates) {
        if let Some(sample) = ack.rate_sample {
            let is_loaded = !sample.is_app_limited
                || 2 * ack.prior_in_flight > window
                || queue.own_delay > queue.target * 4;
            if is_loaded && queue.is_standing() {
                // The bottleneck was never idle, so the sample is its rate, and may lower the estimate.
                let smoothing = if queue.own_delay > queue.target * 2 { 2 } else { 4 };
                // Packets that are released together after a stall arrive faster than the link's rate.
                let rate = sample.arrival.min(sample.sustained.mul_f64(2.0));
                self.reset_to(self.estimate().smooth_toward(rate, smoothing));
            } else {
                self.current_max = self.current_max.max(sample.sustained);
            }
        }
        let Some(round) = ack.ended_round else { return };
        self.round_count = (self.round_count + u8::from(round.is_gapless)).min(MAX_FILTER_ROUNDS);
        let increase = (path.loss_rate - self.random_loss_rate) / f64::from(4 * MAX_FILTER_ROUNDS);
        self.random_loss_rate =
            path.loss_rate.min(self.random_loss_rate + increase).min(2.0 * OVERFLOW_LOSS_RATE);
        if (self.has_overflowed(&round) || round.mark_rate > 0.0)
            && !queue.is_standing()
            && !self.is_capped(ack.now)
        {
            self.capped_until = ack.now + path.rtt.mean * LONG_WAIT_RTTS;
        }
        if self.is_capped(ack.now) && round.loss_run_count > 0 && !queue.is_standing() {
            let delivered_fraction = 1.0 - round.loss_run_count as f64 / round.packet_count as f64;
            let rate = round.delivery_rate.max(self.estimate().mul_f64(delivered_fraction.max(0.5)));
            self.reset_to(rate.mul_f64(1.0 + self.random_loss_rate).min(self.estimate()));
        } else if round.mark_rate > 0.0 && !queue.is_standing() {
            // Marks below the target reduce the rate as in DCTCP (RFC 8257).
            self.reset_to(self.estimate().mul_f64(1.0 - round.mark_rate / 2.0));
        } else if self.round_count == MAX_FILTER_ROUNDS && self.current_max > Rate::ZERO {
            self.reset_to(self.current_max);
        }
    }
}
