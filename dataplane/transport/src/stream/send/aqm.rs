//! Active queue management for one stream.
//!
//! An inner flow sees neither path loss nor reordering, so this is its only congestion signal. As in CoDel
//! (RFC 8289), only a standing queue above the target counts, and the signals accelerate while it stands.

use super::service_order::HostLoad;
use crate::error::AqmVerdict;
use crate::{Duration, Instant, Rate};

/// A stream with a few full packets is never signalled. Its flow would need a retransmission timeout.
const MIN_TARGET: usize = 6_000;
/// A flow that has ignored this many signals is unresponsive.
const MAX_IGNORED_SIGNALS: u32 = 3;
/// The retransmission of a dropped packet waits behind the queue, and stalls its application meanwhile. A signal
/// therefore lasts until a longer queue has shrunk to this delay, or to its target.
const MAX_QUEUE_DELAY: Duration = Duration::from_millis(200);

/// The queue that a packet is about to join.
#[derive(Debug, Clone, Copy)]
pub(super) struct QueueLoad {
    /// The stream's backlog.
    pub backlog: usize,
    pub host: HostLoad,
    /// The bulk hosts, or 1 if there is none.
    pub host_count: usize,
}

impl QueueLoad {
    /// Whether the stream has less than half of its host's mean backlog.
    pub fn is_below_fair_share(self) -> bool {
        2 * self.backlog * self.host.stream_count <= self.host.backlog
    }
}

/// The queue that all bulk streams of a session share.
#[derive(Debug, Clone, Copy)]
pub(crate) struct QueueBudget {
    /// The backlog above which a standing queue is signalled.
    pub target: usize,
    /// The backlog above which an unresponsive flow's packets are dropped.
    pub limit: usize,
    /// How long a queue must stand, and how long a flow gets to respond.
    pub interval: Duration,
    /// How much later than usual the first signal comes, because the rate may yet recover.
    pub grace: Duration,
    /// The rate at which the queue drains.
    pub rate: Rate,
}

impl Default for QueueBudget {
    fn default() -> Self {
        Self {
            target: 1 << 20,
            limit: 1 << 20,
            interval: Duration::from_millis(100),
            grace: Duration::ZERO,
            rate: Rate::ZERO,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Aqm {
    next_signal_at: Instant,
    signal_until: Instant,
    /// The intervals that have begun since the queue was last below the target.
    interval_count: u32,
}

impl Aqm {
    /// Decides on a packet for this stream.
    #[inline]
    pub fn on_enqueue(&mut self, now: Instant, load: QueueLoad, budget: &QueueBudget) -> Option<AqmVerdict> {
        // However many streams a host has, and however short each is, their sum is bounded.
        let host_limit = (budget.limit / load.host_count).max(4 * MIN_TARGET);
        if load.host.stream_count > 1
            && load.host.backlog > host_limit * if load.is_below_fair_share() { 3 } else { 2 }
        {
            return Some(AqmVerdict::Overloaded);
        }
        let (backlog, bulk_count) = (load.backlog, load.host.bulk_stream_count.max(1) * load.host_count);
        let scaled_backlog = backlog * bulk_count;
        if backlog <= MIN_TARGET || scaled_backlog <= budget.target {
            self.interval_count = 0;
            return None;
        }
        let grace = if self.interval_count == 1 { budget.grace } else { Duration::ZERO };
        let is_signal_due = self.interval_count > 0 && now >= self.next_signal_at + grace;
        if self.interval_count == 0 {
            (self.interval_count, self.next_signal_at) = (1, now + budget.interval);
        } else if is_signal_due {
            // The signal reaches the flow after the queueing delay, and the flow reduces its window over another.
            let queue_delay = budget.rate.transfer_time(scaled_backlog).min(MAX_QUEUE_DELAY * 2);
            // A flow with a short queue would need a retransmission timeout to recover from several drops.
            let target_delay = budget.rate.transfer_time(budget.target.max(10 * MIN_TARGET * bulk_count));
            self.signal_until = now + (queue_delay - target_delay.max(MAX_QUEUE_DELAY));
            self.next_signal_at = now
                + (budget.interval + queue_delay * 2).mul_f64(f64::from(self.interval_count).sqrt().recip());
            self.interval_count = self.interval_count.saturating_add(1);
        }
        if self.interval_count > MAX_IGNORED_SIGNALS
            && backlog > 2 * MIN_TARGET
            && scaled_backlog > budget.limit
        {
            Some(AqmVerdict::Overloaded)
        } else {
            (is_signal_due || now < self.signal_until).then_some(AqmVerdict::Congested)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers a packet every millisecond, and returns the times and verdicts of the signals.
    fn collect_signals(backlog_at: impl Fn(u64) -> usize) -> Vec<(u64, AqmVerdict)> {
        let budget = QueueBudget {
            target: 50_000,
            limit: 100_000,
            rate: Rate::from_mbps(80.0),
            ..QueueBudget::default()
        };
        let mut aqm = Aqm::default();
        let signal = |ms| {
            let backlog = backlog_at(ms);
            let load = QueueLoad {
                backlog,
                host: HostLoad { backlog, stream_count: 1, bulk_stream_count: 1 },
                host_count: 1,
            };
            Some((ms, aqm.on_enqueue(Instant::ZERO + Duration::from_millis(ms), load, &budget)?))
        };
        (0..400).filter_map(signal).collect()
    }

    #[test]
    fn bursts_shorter_than_the_interval_are_not_signalled() {
        assert_eq!(collect_signals(|ms| if ms % 90 == 0 { 0 } else { 200_000 }), []);
    }

    #[test]
    fn signals_accelerate_while_the_queue_stands() {
        assert_eq!(collect_signals(|_| 100_000), [100, 220, 305, 375].map(|ms| (ms, AqmVerdict::Congested)));
    }

    #[test]
    fn unresponsive_flow_above_the_limit_is_dropped_after_three_signals() {
        let signals = collect_signals(|_| 200_000);
        assert!(signals[..2].iter().all(|(_, verdict)| *verdict == AqmVerdict::Congested));
        assert!(
            signals.len() > 50 && signals[2..].iter().all(|(_, verdict)| *verdict == AqmVerdict::Overloaded)
        );
    }
}
