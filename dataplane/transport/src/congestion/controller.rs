//! The interface of a congestion controller.

use std::fmt::Debug;

use super::coordination::Coordination;
use super::coupling::CoupledIncrease;
use super::siblings::Siblings;
use crate::measurement::{PathEstimates, RateSample, Round};
use crate::{Instant, Rate};

/// The initial window in packets (RFC 6928).
pub(super) const INITIAL_WINDOW: usize = 10;
/// The minimum window in packets (RFC 9002, section 7.2).
pub(super) const MIN_WINDOW: usize = 2;

/// An acknowledgement of new packets.
#[derive(Debug, Clone, Copy)]
pub struct AckEvent {
    pub now: Instant,
    /// When the newest acknowledged packet was sent.
    pub sent_at: Instant,
    pub acked_bytes: usize,
    /// Bytes in flight before the acknowledgement.
    pub prior_in_flight: usize,
    pub rate_sample: Option<RateSample>,
    /// The round that this acknowledgement ends, if any.
    pub ended_round: Option<Round>,
    /// Whether the controller, and not the application, limited the last round.
    pub was_cwnd_limited: bool,
    pub increase: CoupledIncrease,
}

/// Sets a subflow's congestion window and pacing rate.
pub trait Controller: Debug + Send {
    fn on_ack(&mut self, ack: &AckEvent, path: &PathEstimates);

    /// Handles the loss of a data packet that was sent at `sent_at`.
    fn on_loss(&mut self, now: Instant, sent_at: Instant, path: &PathEstimates);

    /// Handles an ECN mark on a packet that was sent at about `sent_at`.
    fn on_ecn_mark(&mut self, now: Instant, sent_at: Instant, path: &PathEstimates);

    /// Handles the path going down. It may return with another capacity.
    fn on_outage(&mut self, path: &PathEstimates);

    /// Divides the initial window by `member_count`, unless the window has grown.
    fn share_initial_window(&mut self, _member_count: usize) {}

    /// Adapts to the path's other shards, so that together they behave as one controller.
    fn on_siblings(&mut self, siblings: &Siblings, path: &PathEstimates);

    /// The state that the other controllers at its bottleneck follow.
    fn coordination(&self, _path: &PathEstimates) -> Coordination {
        Coordination::default()
    }

    /// Follows the merged state of the `others` at its bottleneck.
    fn on_coordination(&mut self, _now: Instant, _others: &Coordination, _path: &PathEstimates) {}

    /// Skips startup, and continues from another controller's `window`.
    fn resume_from(&mut self, window: usize, path: &PathEstimates);

    /// The congestion window in bytes.
    fn window(&self, path: &PathEstimates) -> usize;

    /// Whether the controller is in slow start or its equivalent.
    fn is_in_startup(&self) -> bool;

    /// Whether the controller is probing for more bandwidth, in startup or later.
    fn is_probing_bandwidth(&self) -> bool {
        self.is_in_startup()
    }

    /// Whether the controller is making a measurement that is invalid unless the window is full.
    fn needs_full_window(&self) -> bool {
        false
    }

    /// The state's name in `braid status`.
    fn phase(&self) -> &'static str {
        if self.is_in_startup() { "slow start" } else { "avoidance" }
    }

    /// The estimated sustainable rate.
    fn capacity(&self, path: &PathEstimates) -> Rate {
        Rate::new(self.window(path), path.rtt_with_ack_delay.mean)
    }

    /// Whether the capacity is in doubt, and may soon be far higher.
    fn is_disturbed(&self) -> bool {
        self.is_in_startup()
    }

    /// The capacity before a disturbance that may yet prove harmless, or else the current one.
    fn expected_capacity(&self, path: &PathEstimates) -> Rate {
        self.capacity(path)
    }

    /// The pacing rate. By default it is high enough that the window remains the limit.
    fn pacing_rate(&self, path: &PathEstimates) -> Rate {
        self.capacity(path).mul_f64(if self.is_in_startup() { 2.0 } else { 1.15 })
    }
}
