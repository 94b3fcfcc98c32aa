//! Measures a flow's goodput, latency and ordering at its receiver.

use std::ops::Range;

use braid_transport::{Duration, Instant};
use hdrhistogram::Histogram;

use super::offered_load::OfferedLoad;
use crate::sim::outcome::FlowOutcome;

pub(in crate::sim) struct Meter {
    kind: &'static str,
    measured_period: Range<Instant>,
    pub(super) load: OfferedLoad,
    pub delivered_bytes: u64,
    measured_bytes: u64,
    last_delivery: Instant,
    longest_stall: Duration,
    /// Microseconds from a message's offer to its last byte.
    delays: Histogram<u64>,
    next_number: u64,
    reordered_count: u64,
}

impl Meter {
    pub(super) fn new(kind: &'static str, measured_period: Range<Instant>, load: OfferedLoad) -> Self {
        Self {
            kind,
            load,
            delivered_bytes: 0,
            measured_bytes: 0,
            last_delivery: measured_period.start.max(load.start),
            measured_period,
            longest_stall: Duration::ZERO,
            delays: Histogram::new(3).expect("three digits are allowed"),
            next_number: 0,
            reordered_count: 0,
        }
    }

    /// Records the transmission `number` of an arrival, which must exceed all earlier ones.
    pub fn check_order(&mut self, number: u64) {
        self.reordered_count += u64::from(number < self.next_number);
        self.next_number = self.next_number.max(number + 1);
    }

    /// Records that the segment at `sequence`, of `bytes` bytes, has reached the application.
    pub fn record_delivery(&mut self, now: Instant, sequence: u64, bytes: u64) {
        self.delivered_bytes += bytes;
        if self.measured_period.contains(&now) {
            self.measured_bytes += bytes;
            self.longest_stall =
                self.longest_stall.max(now - std::mem::replace(&mut self.last_delivery, now));
        }
        if let Some(size) = self.load.message_segments.filter(|size| (sequence + 1).is_multiple_of(*size)) {
            self.record_completion(now, self.load.get_offer_time(sequence / size));
        }
    }

    /// Records that the last byte of a message has reached the application.
    pub fn record_completion(&mut self, now: Instant, offered_at: Instant) {
        if offered_at >= self.measured_period.start {
            self.delays += (now - offered_at).as_micros();
        }
    }

    pub fn create_outcome(&self) -> FlowOutcome {
        let before = self.load.count_messages(self.measured_period.start - Duration::from_nanos(1));
        let offered = self
            .load
            .message_segments
            .map_or(0, |_| self.load.count_messages(self.measured_period.end) - before);
        let is_unbounded = self.load.message_segments.is_none();
        let last_stall = if is_unbounded { self.load.stop - self.last_delivery } else { Duration::ZERO };
        let quantile = |quantile| self.delays.value_at_quantile(quantile) as f64 / 1e3;
        FlowOutcome {
            kind: self.kind,
            mbps: self.measured_bytes as f64 * 8e-6
                / (self.measured_period.end - self.measured_period.start).as_secs_f64(),
            stall_ms: self.longest_stall.max(last_stall).as_millis_f64(),
            delay_ms: (!self.delays.is_empty()).then(|| [0.5, 0.95, 0.99, 1.0].map(quantile)),
            lost_pct: (offered > 0).then(|| 100.0 * (1.0 - self.delays.len() as f64 / offered as f64)),
            reordered_count: self.reordered_count,
        }
    }
}
