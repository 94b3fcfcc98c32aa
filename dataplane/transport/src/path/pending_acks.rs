//! When the packets that have arrived on a path must be acknowledged.

use crate::wire::{MAX_ACK_DELAY, PROMPT_ACK_BYTES};
use crate::{Duration, Instant};

/// The delayed ACK timeout. With a worker's idle sleep, the total stays below 2 ms.
const ACK_DELAY: Duration = Duration::from_micros(1500);
/// This many packets are acknowledged without delay.
const ACK_ELICITING_THRESHOLD: u32 = 32;
/// Above this queueing delay on the reverse path, ACKs are sent less often, because they may be its cause.
pub(crate) const ACK_THINNING_DELAY: Duration = Duration::from_millis(10);

/// What makes a packet's acknowledgement urgent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    InOrder,
    /// It follows a gap or fills one, which the sender's loss detection needs to know.
    OutOfOrder,
    Ping,
}

#[derive(Debug, Default)]
pub(crate) struct PendingAcks {
    unacked_count: u32,
    unacked_bytes: usize,
    deadline: Option<Instant>,
    copy_deadline: Option<Instant>,
    answers_ping: bool,
}

impl PendingAcks {
    /// Schedules the ACK of a packet of `len` bytes. `queue_delay` is that of the ACK's direction.
    #[inline]
    pub(super) fn on_ack_eliciting(
        &mut self,
        now: Instant,
        len: usize,
        arrival: Arrival,
        queue_delay: Duration,
    ) {
        (self.unacked_count, self.unacked_bytes) = (self.unacked_count + 1, self.unacked_bytes + len);
        self.answers_ping |= arrival == Arrival::Ping;
        let is_sparse = self.unacked_bytes < PROMPT_ACK_BYTES && arrival == Arrival::InOrder;
        let delay = match arrival {
            Arrival::Ping => Duration::ZERO,
            _ if is_sparse => MAX_ACK_DELAY,
            _ if self.unacked_count >= ACK_ELICITING_THRESHOLD && queue_delay < ACK_THINNING_DELAY => {
                Duration::ZERO
            }
            _ => (ACK_DELAY + (queue_delay - ACK_THINNING_DELAY) / 4).min(MAX_ACK_DELAY),
        };
        self.deadline = Some(self.deadline.map_or(now + delay, |deadline| deadline.min(now + delay)));
        if self.unacked_bytes >= PROMPT_ACK_BYTES || arrival == Arrival::OutOfOrder {
            self.copy_deadline.get_or_insert(now + delay.max(ACK_DELAY) * 2);
        }
    }

    /// When the path's regular ACK path must send an ACK.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// When the fastest path must send a copy, unless it has sent one since the last packet.
    #[inline]
    pub fn copy_deadline(&self) -> Option<Instant> {
        self.copy_deadline
    }

    /// Whether an ACK must go on the path itself, whatever its liveness, because it answers a PING.
    #[inline]
    pub fn answers_ping(&self) -> bool {
        self.answers_ping
    }

    /// Whether an ACK on `route` would meet any of the three requirements.
    #[inline]
    pub fn is_needed_on(&self, route: AckRoute) -> bool {
        route.is_same_path && self.answers_ping
            || route.is_regular
            || route.is_fastest && self.copy_deadline.is_some()
    }

    #[inline]
    pub(super) fn on_ack_sent(&mut self, route: AckRoute) {
        self.answers_ping &= !route.is_same_path;
        self.copy_deadline.take_if(|_| route.is_fastest);
        if route.is_regular {
            (self.unacked_count, self.unacked_bytes, self.deadline) = (0, 0, None);
        }
    }
}

/// How the path that carries an ACK relates to the path whose packets it acknowledges.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AckRoute {
    pub is_same_path: bool,
    /// Whether an ACK is pending, and this is its regular ACK path.
    pub is_regular: bool,
    pub is_fastest: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ack_is_delayed_until_the_threshold_and_longer_behind_a_queue_or_for_sparse_traffic() {
        let cases = [
            (31, 1400, Arrival::InOrder, 0, 1.5),
            (32, 1400, Arrival::InOrder, 0, 0.0),
            (32, 1400, Arrival::InOrder, 30, 6.5),
            (1, 1400, Arrival::InOrder, 900, 25.0),
            (4, 240, Arrival::InOrder, 0, 25.0),
            (5, 240, Arrival::InOrder, 0, 1.5),
            (1, 240, Arrival::OutOfOrder, 0, 1.5),
            (1, 25, Arrival::Ping, 0, 0.0),
        ];
        for case @ (packet_count, len, arrival, queue_ms, expected_ms) in cases {
            let mut acks = PendingAcks::default();
            (0..packet_count).for_each(|_| {
                acks.on_ack_eliciting(Instant::ZERO, len, arrival, Duration::from_millis(queue_ms))
            });
            assert_eq!((acks.deadline().unwrap() - Instant::ZERO).as_millis_f64(), expected_ms, "{case:?}");
        }
    }
}
