//! Spreads a congestion window over its RTT.

use crate::{Duration, Instant, Rate};

/// The sending time that an idle or late sender may recover in one burst. It must exceed a worker's longest
/// sleep under load.
const MAX_BURST_DURATION: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(super) struct Pacer {
    /// When the bytes sent so far would have left at the pacing rate.
    ready_at: Instant,
    nanos_per_byte: f64,
    /// How far ahead of `ready_at` an urgent packet may be sent.
    urgent_advance: Duration,
    /// Added to the burst allowance.
    scheduling_delay: Duration,
}

impl Pacer {
    pub fn set_rate(&mut self, rate: Rate, packet_size: usize) {
        const MEGABYTE: usize = 1_000_000;
        self.nanos_per_byte = rate.transfer_time(MEGABYTE).as_nanos() as f64 / MEGABYTE as f64;
        self.urgent_advance = self.transfer_time(2 * packet_size).max(MAX_BURST_DURATION);
    }

    #[inline]
    pub fn set_scheduling_delay(&mut self, delay: Duration) {
        self.scheduling_delay = delay;
    }

    /// The bytes that the pacing rate allows in `duration`.
    #[inline]
    pub fn compute_allowance(&self, duration: Duration) -> usize {
        (duration.as_nanos() as f64 / self.nanos_per_byte.max(f64::EPSILON)) as usize
    }

    #[inline]
    fn transfer_time(&self, bytes: usize) -> Duration {
        Duration::from_nanos((self.nanos_per_byte * bytes as f64) as u64)
    }

    #[inline]
    pub fn ready_at(&self) -> Instant {
        self.ready_at
    }

    #[inline]
    pub fn urgent_ready_at(&self) -> Instant {
        self.ready_at - self.urgent_advance
    }

    /// The earliest unused sending time that a burst may recover.
    #[inline]
    pub fn burst_start(&self, now: Instant) -> Instant {
        now - MAX_BURST_DURATION - self.scheduling_delay
    }

    #[inline]
    pub fn delay_until(&mut self, time: Instant) {
        self.ready_at = self.ready_at.max(time);
    }

    #[inline]
    pub fn on_sent(&mut self, now: Instant, size: usize) {
        // Probes bypass pacing. The upper bound keeps them from delaying data after an outage.
        let earliest = self.burst_start(now);
        self.ready_at = self.ready_at.clamp(earliest, now + self.urgent_advance) + self.transfer_time(size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn burst_after_idle_is_one_millisecond_plus_the_scheduling_delay() {
        let burst_lengths = [0, 3].map(|delay_ms| {
            let (mut pacer, now) = (Pacer::default(), Instant::ZERO + Duration::from_secs(1));
            pacer.set_rate(Rate::from_mbps(80.0), 1000);
            pacer.set_scheduling_delay(Duration::from_millis(delay_ms));
            std::iter::from_fn(|| (pacer.ready_at() < now).then(|| pacer.on_sent(now, 1000))).count()
        });
        assert_eq!(burst_lengths, [10, 40]);
    }
}
