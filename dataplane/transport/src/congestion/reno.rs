//! NewReno (RFC 9002, section 7), optionally with loss differentiation, which emulates pTCP's ELN.

use super::controller::{AckEvent, Controller, INITIAL_WINDOW, MIN_WINDOW};
use super::siblings::Siblings;
use crate::measurement::PathEstimates;
use crate::{Duration, Instant};

/// How long a link counts as lossy after a loss without a queue.
const LOSSY_LINK_TIMEOUT: Duration = Duration::from_secs(20);
/// A loss rate that indicates congestion even without a queue, as at a policer or a tiny buffer.
const CONGESTION_LOSS_RATE: f64 = 0.08;

#[derive(Debug, Clone)]
pub(super) struct Reno {
    /// The congestion window in packets.
    cwnd: f64,
    ssthresh: f64,
    recovery_started_at: Option<Instant>,
    /// The emulated flows that have not yet reduced their window in this recovery period.
    unreduced_flow_count: f64,
    /// The group's weight as of the last acknowledgement.
    weight: f64,
    /// This shard's part of the path's increase in congestion avoidance.
    avoidance_share: f64,
    /// The same in slow start. Shards that start together share the initial window instead, and may each double.
    slow_start_share: f64,
    differentiates_losses: bool,
    lossy_until: Instant,
}

impl Default for Reno {
    fn default() -> Self {
        Self {
            cwnd: INITIAL_WINDOW as f64,
            ssthresh: f64::INFINITY,
            recovery_started_at: None,
            unreduced_flow_count: 0.0,
            weight: 1.0,
            avoidance_share: 1.0,
            slow_start_share: 1.0,
            differentiates_losses: false,
            lossy_until: Instant::ZERO,
        }
    }
}

impl Reno {
    /// The Internet sends no explicit loss notification, so a loss without a queue is treated as one.
    pub fn with_loss_differentiation() -> Self {
        Self { differentiates_losses: true, ..Self::default() }
    }

    /// Continues slow start up to `window`, unless there has been a congestion event.
    pub fn extend_slow_start(&mut self, window: usize, path: &PathEstimates) {
        if self.recovery_started_at.is_none() {
            self.ssthresh = window as f64 / path.packet_size as f64;
        }
    }

    pub fn cwnd(&self) -> f64 {
        self.cwnd
    }

    pub fn avoidance_share(&self) -> f64 {
        self.avoidance_share
    }

    /// Returns the acknowledged packets that count towards a window increase.
    pub fn count_acked_packets(&self, ack: &AckEvent, path: &PathEstimates) -> f64 {
        // An underutilized window is not validated (RFC 7661).
        let is_utilized = 2 * ack.prior_in_flight >= self.window(path);
        let is_in_recovery = self.recovery_started_at.is_some_and(|started_at| ack.sent_at <= started_at);
        if is_utilized && !is_in_recovery { ack.acked_bytes as f64 / path.packet_size as f64 } else { 0.0 }
    }

    pub fn increase_window(&mut self, ack: &AckEvent, packets: f64) {
        (self.cwnd, self.weight) = (self.cwnd + packets, ack.increase.weight);
    }

    /// Multiplies the window of one emulated flow by `beta`, at most once per RTT for each. Returns whether this is a
    /// new congestion event.
    pub fn reduce_window(&mut self, now: Instant, sent_at: Instant, beta: f64) -> bool {
        let is_new_event = self.recovery_started_at.is_none_or(|started_at| sent_at > started_at);
        let flow_count = if self.is_in_startup() { 1.0 } else { self.weight };
        if is_new_event {
            (self.recovery_started_at, self.unreduced_flow_count) = (Some(now), flow_count);
        }
        if self.unreduced_flow_count > 0.0 {
            // The lost packet may belong to a flow that has already reduced its window, so this is the expected value.
            let probability = self.unreduced_flow_count / flow_count.max(self.unreduced_flow_count);
            let total = self.unreduced_flow_count + beta * (flow_count - self.unreduced_flow_count).max(0.0);
            self.cwnd = (self.cwnd * (1.0 - probability * (1.0 - beta) / total)).max(MIN_WINDOW as f64);
            (self.ssthresh, self.unreduced_flow_count) = (self.cwnd, self.unreduced_flow_count - probability);
        }
        is_new_event
    }
}

impl Controller for Reno {
    fn on_ack(&mut self, ack: &AckEvent, path: &PathEstimates) {
        let increase_per_packet = match self.is_in_startup() {
            true => ack.increase.slow_start * self.slow_start_share,
            false => (ack.increase.additive_increase() * self.avoidance_share / self.cwnd).min(1.0),
        };
        self.increase_window(ack, increase_per_packet * self.count_acked_packets(ack, path));
    }

    fn on_loss(&mut self, now: Instant, sent_at: Instant, path: &PathEstimates) {
        let rtt = path.rtt_with_ack_delay.mean;
        if !self.differentiates_losses || path.loss_rate > CONGESTION_LOSS_RATE {
            self.reduce_window(now, sent_at, 0.5);
        } else if !path.has_queue() {
            self.lossy_until = now + LOSSY_LINK_TIMEOUT;
        } else if now >= self.lossy_until {
            self.reduce_window(now, sent_at, 0.5);
        } else if path.queue_delay > rtt / 8 {
            // On a lossy link this loss may be random too, so the window shrinks only by the queue.
            self.reduce_window(now, sent_at, (1.0 - path.queue_delay / rtt).max(0.5));
        }
    }

    fn on_ecn_mark(&mut self, now: Instant, sent_at: Instant, _: &PathEstimates) {
        self.reduce_window(now, sent_at, 0.5);
    }

    fn on_outage(&mut self, _: &PathEstimates) {
        (self.ssthresh, self.cwnd) = (self.ssthresh.max(self.cwnd), MIN_WINDOW as f64);
    }

    fn share_initial_window(&mut self, member_count: usize) {
        if self.recovery_started_at.is_none() && self.cwnd <= INITIAL_WINDOW as f64 {
            self.cwnd = (INITIAL_WINDOW as f64 / member_count as f64).max(MIN_WINDOW as f64);
        }
    }

    fn on_siblings(&mut self, siblings: &Siblings, _: &PathEstimates) {
        self.avoidance_share = siblings.increase_share;
        self.slow_start_share = if siblings.has_left_startup { siblings.increase_share } else { 1.0 };
    }

    fn resume_from(&mut self, window: usize, path: &PathEstimates) {
        self.cwnd = (window as f64 / path.packet_size as f64).max(MIN_WINDOW as f64);
        self.ssthresh = self.cwnd;
    }

    fn window(&self, path: &PathEstimates) -> usize {
        (self.cwnd * path.packet_size as f64) as usize
    }

    fn is_in_startup(&self) -> bool {
        self.cwnd < self.ssthresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn window_halves_once_per_round_trip() {
        let (mut reno, path, at) =
            (Reno::default(), PathEstimates::new(1000), |ms| Instant::ZERO + Duration::from_millis(ms));
        reno.resume_from(80_000, &path);
        let windows = [(50, 10), (51, 11), (120, 60)].map(|(now, sent_at)| {
            reno.on_loss(at(now), at(sent_at), &path);
            reno.window(&path)
        });
        assert_eq!(windows, [40_000, 40_000, 20_000]);
    }

    #[test]
    fn loss_differentiation_ignores_a_loss_without_a_queue_unless_losses_are_frequent() {
        let (mut reno, mut path) = (Reno::with_loss_differentiation(), PathEstimates::new(1000));
        let windows = [0.01, 0.1].map(|loss_rate| {
            path.loss_rate = loss_rate;
            reno.on_loss(Instant::ZERO, Instant::ZERO, &path);
            reno.window(&path)
        });
        assert_eq!(windows, [10_000, 5000]);
    }
}
