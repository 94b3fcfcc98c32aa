//! Separates this sender's queue from external delay, and sets the queueing delay to aim for.

use crate::measurement::PathEstimates;
use crate::{Duration, Rate};

/// Bounds on the target, which is otherwise an eighth of the RTT. The lower bound covers a descheduled worker, and
/// the upper one limits the latency that interactive traffic gains.
const TARGET_BOUNDS: (Duration, Duration) = (Duration::from_millis(6), Duration::from_millis(20));
/// The target is at least this multiple of the jitter, so that the two can be distinguished.
const TARGET_JITTER_FACTOR: u64 = 16;
/// A bottleneck that drops or marks at the target scales it by CUBIC's decrease, down to this. Half the lowest target
/// is below CoDel's 5 ms.
const MIN_TARGET_SCALE: f64 = 0.5;

/// The queueing delay that this sender causes, and the delay that it aims for.
#[derive(Debug, Clone, Copy)]
pub(super) struct QueueState {
    pub own_delay: Duration,
    pub target: Duration,
}

impl QueueState {
    /// Whether the queue is long enough to show that the bottleneck is never idle.
    pub fn is_standing(self) -> bool {
        self.own_delay > self.target.mul_f64(0.7)
    }

    /// Whether the queue is longer than regulation alone explains.
    pub fn is_excessive(self) -> bool {
        self.own_delay > self.target.mul_f64(1.5)
    }
}

#[derive(Debug)]
pub(super) struct QueueModel {
    /// The part of the queueing delay that this sender does not cause: jitter, a longer route or clock drift.
    external_delay: Duration,
    /// The maximum smoothed queueing delay in this round.
    max_round_delay: Duration,
    target_scale: f64,
    /// The highest target of the paths that share the bottleneck. One with a lower target would yield to them.
    group_target: Duration,
}

impl Default for QueueModel {
    fn default() -> Self {
        Self {
            external_delay: Duration::ZERO,
            max_round_delay: Duration::ZERO,
            target_scale: 1.0,
            group_target: Duration::ZERO,
        }
    }
}

impl QueueModel {
    pub fn external_delay(&self) -> Duration {
        self.external_delay
    }

    pub fn set_external_delay(&mut self, delay: Duration) {
        (self.external_delay, self.max_round_delay) = (delay, delay);
    }

    pub fn set_group_target(&mut self, target: Duration) {
        self.group_target = target;
    }

    /// The RTT without this sender's own queue.
    pub fn base_rtt(&self, path: &PathEstimates) -> Duration {
        path.unloaded_rtt + self.external_delay
    }

    /// The target of this path alone, at a bottleneck of this `rate`.
    pub fn compute_own_target(&self, path: &PathEstimates, rate: Rate) -> Duration {
        let target = (self.base_rtt(path) / 8).clamp(TARGET_BOUNDS.0, TARGET_BOUNDS.1);
        let target = target.max(path.jitter * TARGET_JITTER_FACTOR).mul_f64(self.target_scale);
        target.max(rate.transfer_time(2 * path.packet_size))
    }

    pub fn compute_state(&self, path: &PathEstimates, rate: Rate) -> QueueState {
        QueueState {
            own_delay: path.queue_delay - self.external_delay,
            target: self.compute_own_target(path, rate).max(self.group_target),
        }
    }

    pub fn on_ack(&mut self, path: &PathEstimates) {
        self.max_round_delay = self.max_round_delay.max(path.smoothed_queue_delay());
    }

    /// Ends a round, which `is_congested` if it had a loss or an ECN mark behind a standing queue. Returns its maximum
    /// queueing delay.
    pub fn on_round_end(&mut self, is_congested: bool) -> Duration {
        self.external_delay = self.external_delay.min(self.max_round_delay);
        self.target_scale =
            (self.target_scale * if is_congested { 0.7 } else { 1.005 }).clamp(MIN_TARGET_SCALE, 1.0);
        std::mem::take(&mut self.max_round_delay)
    }
}
