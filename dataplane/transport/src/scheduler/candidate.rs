//! A scheduler's view of one usable path.

use crate::measurement::{OneWayDelay, SmoothedDelay};
use crate::recovery::{Liveness, Subflow};
use crate::{Duration, Rate};

/// From this many losses per RTT, an inner flow is always waiting for a retransmission.
const CONSTANT_LOSSES_PER_RTT: f64 = 0.25;

#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    /// The path's index in its session.
    pub index: usize,
    pub is_primary: bool,
    /// Whether it is used only if no other path is.
    pub is_degraded: bool,
    /// The predicted delay of a datagram that is sent now, including all queues.
    pub delay: OneWayDelay,
    pub min_delay: OneWayDelay,
    pub rtt: SmoothedDelay,
    pub min_rtt: Duration,
    /// The delay that retransmissions typically add.
    pub retransmit_delay: Duration,
    pub rate: Rate,
    /// `rate`, or the higher one from before a disturbance.
    pub expected_rate: Rate,
    /// Whether `rate` is in doubt, and may soon be far higher.
    pub is_disturbed: bool,
    /// Whether `rate` is the path's capacity. In startup it is only a lower bound.
    pub is_rate_measured: bool,
    /// The rate at which the peer sends on the path.
    pub receive_rate: Rate,
    pub window: usize,
    pub packet_size: usize,
    /// The frames in its port's queue.
    pub queued_frames: usize,
    /// The scheduler's output: the path is used while the backlog is at least this many bytes.
    pub min_backlog: usize,
}

impl Candidate {
    /// The `min_backlog` of a path that is not used at all.
    pub const EXCLUDED: usize = usize::MAX;

    /// Describes a primary path.
    pub fn new<T: Copy>(
        index: usize,
        subflow: &Subflow<T>,
        queued_frames: usize,
        receive_rate: Rate,
    ) -> Self {
        let (estimates, rate, in_flight) =
            (subflow.estimates(), subflow.capacity(), subflow.bytes_in_flight());
        let (packet_size, rtt) = (estimates.packet_size, estimates.rtt_with_ack_delay.mean);
        let is_rate_measured = !subflow.controller().is_in_startup();
        // The measured delay includes every queue, but lags by an RTT. The port's queue and the bytes in flight
        // beyond the BDP show the same queues at once.
        let mut queue_delay = rate.transfer_time(queued_frames * packet_size);
        if is_rate_measured {
            queue_delay = queue_delay.max(rate.transfer_time(in_flight) - estimates.unloaded_rtt)
                + rate.transfer_time(packet_size);
        }
        let window_delay = rate.transfer_time(in_flight.saturating_sub(subflow.window() + packet_size));
        let pto_penalty = if subflow.liveness() == Liveness::PtoExpired { rtt } else { Duration::ZERO };
        let losses_per_rtt = estimates.loss_rate * (in_flight / packet_size) as f64;
        Self {
            index,
            is_primary: true,
            is_degraded: false,
            delay: estimates.one_way_delay.max(estimates.min_one_way_delay + queue_delay)
                + window_delay
                + pto_penalty,
            min_delay: estimates.min_one_way_delay,
            rtt: estimates.rtt,
            min_rtt: estimates.min_rtt,
            retransmit_delay: rtt.mul_f64((losses_per_rtt / CONSTANT_LOSSES_PER_RTT).min(1.0)),
            rate,
            expected_rate: subflow.expected_capacity(),
            is_disturbed: subflow.controller().is_disturbed(),
            is_rate_measured,
            receive_rate,
            window: subflow.window(),
            packet_size,
            queued_frames,
            min_backlog: 0,
        }
    }

    #[inline]
    pub fn is_excluded(&self) -> bool {
        self.min_backlog == Self::EXCLUDED
    }
}
