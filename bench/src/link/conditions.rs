//! The parameters of one direction of a link.

use braid_transport::{Duration, Rate};

/// Bytes of Ethernet header, which count towards the rate but not the MTU.
pub const ETHERNET_HEADER_LEN: usize = 14;

/// The parameters of a [`super::Pipe`].
#[derive(Debug, Clone, Copy)]
pub struct LinkConditions {
    /// The rate at which the queue drains.
    pub rate: Rate,
    /// The propagation delay, after the queue.
    pub delay: Duration,
    /// The maximum random extra delay. It does not reorder frames.
    pub jitter: Duration,
    /// The probability that a frame is lost after it has been serialized.
    pub loss: f64,
    /// The mean length of a run of losses, in frames (Gilbert's model). At 1, losses are independent.
    pub loss_run: f64,
    /// The probability that a frame is delayed by `reorder_delay`, and so reordered.
    pub reorder: f64,
    /// The extra delay of a reordered frame.
    pub reorder_delay: Duration,
    /// Frames arrive together once in this interval, as on LTE, DOCSIS and Wi-Fi.
    pub slot: Option<Duration>,
    /// The probability that a frame is duplicated.
    pub duplicate: f64,
    /// The probability that a frame is corrupted.
    pub corrupt: f64,
    /// The capacity of the queue, in bytes.
    pub buffer_bytes: usize,
    /// Whether a full queue drops a frame chosen at random rather than the newest. Each flow then
    /// loses in proportion to its rate, however its packets are spaced (Floyd and Jacobson, 1992).
    pub random_drop: bool,
    /// The burst in bytes of a policer, which takes the place of the queue.
    pub policer_burst: Option<usize>,
    /// The target of CoDel, if that manages the queue.
    pub codel_target: Option<Duration>,
    /// Whether CoDel marks ECN-capable frames instead of dropping them.
    pub marks_ecn: bool,
    /// The largest IP packet. Larger ones are dropped without an ICMP error.
    pub mtu: usize,
}

impl LinkConditions {
    /// A link without impairments, whose buffer holds `rtt` or 20 ms, whichever is longer.
    pub fn new(mbps: f64, rtt: Duration) -> Self {
        let rate = Rate::from_mbps(mbps);
        Self {
            rate,
            delay: rtt / 2,
            jitter: Duration::ZERO,
            loss: 0.0,
            loss_run: 1.0,
            reorder: 0.0,
            reorder_delay: rtt / 2,
            slot: None,
            duplicate: 0.0,
            corrupt: 0.0,
            buffer_bytes: Self::compute_buffer_size(rate, rtt.max(Duration::from_millis(20))),
            random_drop: false,
            policer_burst: None,
            codel_target: None,
            marks_ecn: false,
            mtu: 1500,
        }
    }

    /// The buffer that holds `duration` at `rate`, and at least ten full frames.
    pub fn compute_buffer_size(rate: Rate, duration: Duration) -> usize {
        (rate * duration).max(10 * (1500 + ETHERNET_HEADER_LEN))
    }
}
