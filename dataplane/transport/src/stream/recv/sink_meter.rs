//! Measures the rate of a sink that stays full.

use crate::wire::DeliveryReport;
use crate::{Duration, Instant, Rate};

/// A sink that is full for less than this has only met a burst.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct SinkMeter {
    /// While the sink is full: when the current sample began, and the bytes consumed by then.
    sample_start: Option<(Instant, u64)>,
    rate: Option<Rate>,
}

impl SinkMeter {
    #[inline]
    pub fn update(&mut self, now: Instant, consumed_bytes: u64, is_full: bool) {
        if !is_full {
            *self = Self::default();
        } else if let (started_at, start_bytes) = *self.sample_start.get_or_insert((now, consumed_bytes))
            && now - started_at >= SAMPLE_INTERVAL
        {
            self.rate = Some(Rate::new(consumed_bytes.wrapping_sub(start_bytes) as usize, now - started_at));
            self.sample_start = Some((now, consumed_bytes));
        }
    }

    pub fn create_report(&self, consumed_bytes: u64) -> Option<DeliveryReport> {
        self.rate.map(|rate| DeliveryReport { consumed_bytes, rate })
    }
}
