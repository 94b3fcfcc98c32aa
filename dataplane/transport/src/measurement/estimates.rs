//! Filtered delay, loss and rate estimates of one path.

use super::one_way_delay::OneWayDelay;
use super::rate_sampler::RateSample;
use crate::{Duration, Instant, Rate};

/// Assumed until the first acknowledgement.
const INITIAL_RTT: Duration = Duration::from_millis(60);
/// Minima expire after one to two of these windows, so that they follow a route change and clock drift.
const MIN_FILTER_WINDOW: Duration = Duration::from_secs(60);
/// The number of packets over which the loss rate is averaged, at first and in the end.
const LOSS_WINDOW_PACKETS: (f64, f64) = (64.0, 512.0);
/// The number of acknowledgements over which jitter is averaged.
const JITTER_WINDOW_ACKS: u64 = 64;
/// Bounds on the delay that counts as a queue, which is otherwise an eighth of the RTT. The upper bound
/// is below CoDel's target of 5 ms.
const QUEUE_THRESHOLD: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(4));
/// A delay must also exceed this multiple of the jitter to count as a queue.
const QUEUE_JITTER_FACTOR: u64 = 6;
/// With this much queueing delay, the delivery rate is the bottleneck's rate.
const SATURATED_QUEUE_DELAY: Duration = Duration::from_millis(10);

/// A delay's moving mean and deviation (RFC 6298).
#[derive(Debug, Clone, Copy)]
pub struct SmoothedDelay {
    pub latest: Duration,
    pub mean: Duration,
    /// The mean deviation, estimated from the samples above the mean.
    pub deviation: Duration,
}

impl SmoothedDelay {
    fn new(sample: Duration) -> Self {
        Self { latest: sample, mean: sample, deviation: sample / 2 }
    }

    fn update(&mut self, sample: Duration) {
        // An early ACK, such as one on a faster reverse path, must not lengthen the timeouts.
        self.deviation = self.deviation.smooth_toward((sample - self.mean) * 2, 4);
        (self.latest, self.mean) = (sample, self.mean.smooth_toward(sample, 8));
    }
}

/// The inputs of congestion controllers and schedulers. Only the path's subflow has mutable access.
#[derive(Debug, Clone)]
pub struct PathEstimates {
    /// The size of a full packet.
    pub packet_size: usize,
    /// The RTT without the peer's ACK delay.
    pub rtt: SmoothedDelay,
    pub min_rtt: Duration,
    /// The time from sending the oldest packet of an ACK to receiving that ACK, which a window must cover.
    pub rtt_with_ack_delay: SmoothedDelay,
    /// `rtt_with_ack_delay` without the forward queueing delay.
    pub unloaded_rtt: Duration,
    /// The smoothed forward delay.
    pub one_way_delay: OneWayDelay,
    pub min_one_way_delay: OneWayDelay,
    /// The forward queueing delay: the minimum of the last three samples, above `min_one_way_delay`.
    pub queue_delay: Duration,
    /// The last sample's increase in `queue_delay`, if the delay has been level since.
    pub delay_step: Duration,
    /// The mean size of the forward delay's random changes.
    pub jitter: Duration,
    /// The fraction of data packets that are lost.
    pub loss_rate: f64,
    loss_window: f64,
    rate_sample: Option<RateSample>,
    recent_delays: [OneWayDelay; 3],
    jitter_sample_count: u64,
    /// The minima of the current window, which replace the public ones at its end.
    window_minima: (Duration, OneWayDelay),
    window_started_at: Option<Instant>,
}

impl PathEstimates {
    /// Creates the estimates of a path without samples.
    pub fn new(packet_size: usize) -> Self {
        Self::from_sample(packet_size, INITIAL_RTT, INITIAL_RTT, OneWayDelay::new(INITIAL_RTT / 2))
    }

    fn from_sample(
        packet_size: usize,
        rtt: Duration,
        rtt_with_ack_delay: Duration,
        delay: OneWayDelay,
    ) -> Self {
        Self {
            packet_size,
            rtt: SmoothedDelay::new(rtt),
            min_rtt: rtt,
            rtt_with_ack_delay: SmoothedDelay::new(rtt_with_ack_delay),
            unloaded_rtt: rtt_with_ack_delay,
            one_way_delay: delay,
            min_one_way_delay: delay,
            queue_delay: Duration::ZERO,
            delay_step: Duration::ZERO,
            jitter: Duration::ZERO,
            loss_rate: 0.0,
            loss_window: LOSS_WINDOW_PACKETS.0,
            rate_sample: None,
            recent_delays: [delay; 3],
            jitter_sample_count: 0,
            window_minima: (rtt, delay),
            window_started_at: None,
        }
    }

    pub fn on_delay_sample(
        &mut self,
        now: Instant,
        rtt: Duration,
        rtt_with_ack_delay: Duration,
        delay: OneWayDelay,
    ) {
        match self.window_started_at {
            None => *self = Self::from_sample(self.packet_size, rtt, rtt_with_ack_delay, delay),
            Some(started_at) if now - started_at < MIN_FILTER_WINDOW => {}
            Some(_) => {
                (self.min_rtt, self.min_one_way_delay) =
                    std::mem::replace(&mut self.window_minima, (rtt, delay));
                self.window_started_at = None;
            }
        }
        self.window_started_at.get_or_insert(now);
        self.window_minima = (self.window_minima.0.min(rtt), self.window_minima.1.min(delay));
        (self.min_rtt, self.min_one_way_delay) = (self.min_rtt.min(rtt), self.min_one_way_delay.min(delay));

        self.rtt.update(rtt);
        self.rtt_with_ack_delay.update(rtt_with_ack_delay);
        self.unloaded_rtt =
            self.unloaded_rtt.smooth_toward(rtt_with_ack_delay - (delay - self.min_one_way_delay), 8);

        // Only a delay that reverses its direction is jitter. A queue that grows or drains is not, nor is a new route.
        let [_, before, last] = self.recent_delays;
        let reversal = (last - before.max(delay)).max(before.min(delay) - last);
        self.jitter = self.jitter.smooth_toward(reversal * 2, self.jitter_sample_count + 1);
        self.jitter_sample_count = (self.jitter_sample_count + 1).min(JITTER_WINDOW_ACKS);

        self.recent_delays = [self.recent_delays[1], self.recent_delays[2], delay];
        let filtered = self.recent_delays[0].min(self.recent_delays[1]).min(delay);
        let increase = filtered - self.min_one_way_delay - self.queue_delay;
        let spread = self.recent_delays[0].max(self.recent_delays[1]).max(delay) - filtered;
        (self.queue_delay, self.delay_step) = (
            filtered - self.min_one_way_delay,
            if spread < increase / 4 { increase } else { Duration::ZERO },
        );
        self.one_way_delay = self.one_way_delay.smooth_toward(filtered, 4);
    }

    pub fn on_rate_sample(&mut self, sample: Option<RateSample>) {
        self.rate_sample = sample.or(self.rate_sample);
    }

    pub fn on_packets_acked(&mut self, packet_count: usize) {
        self.loss_rate *= self.loss_window / (self.loss_window + packet_count as f64);
        self.loss_window = (self.loss_window + packet_count as f64).min(LOSS_WINDOW_PACKETS.1);
    }

    pub fn on_packet_lost(&mut self) {
        self.loss_rate += (1.0 - self.loss_rate) / self.loss_window;
    }

    pub fn smoothed_queue_delay(&self) -> Duration {
        self.one_way_delay - self.min_one_way_delay
    }

    /// Whether the queueing delay is large enough to attribute a loss to congestion.
    pub fn has_queue(&self) -> bool {
        let threshold = (self.min_rtt / 8)
            .clamp(QUEUE_THRESHOLD.0, QUEUE_THRESHOLD.1)
            .max(self.jitter * QUEUE_JITTER_FACTOR);
        // On a slow link, a full packet takes longer to serialize than the ping that set the minimum.
        let serialization_delay = self
            .rate_sample
            .map_or(Duration::ZERO, |sample| sample.arrival.transfer_time(2 * self.packet_size));
        self.queue_delay > threshold.max(serialization_delay.min(self.min_rtt / 4))
    }

    /// The delivery rate, if the path limits it.
    pub fn saturated_rate(&self) -> Option<Rate> {
        let is_saturated = self.recent_delays[2] - self.min_one_way_delay > SATURATED_QUEUE_DELAY;
        self.rate_sample.and_then(|sample| sample.latest).filter(|_| is_saturated)
    }

    /// The serialization delay of a full packet on a saturated path.
    #[inline]
    pub fn serialization_delay(&self) -> Duration {
        self.saturated_rate().map_or(Duration::ZERO, |rate| rate.transfer_time(self.packet_size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_sample(estimates: &mut PathEstimates, second: u64, delay_ms: u64) {
        let delay = Duration::from_millis(delay_ms);
        estimates.on_delay_sample(
            Instant::ZERO + Duration::from_secs(second),
            delay * 2,
            delay * 2,
            OneWayDelay::new(delay),
        );
    }

    #[test]
    fn queue_delay_ignores_spikes_shorter_than_three_samples() {
        let mut estimates = PathEstimates::new(1400);
        let queue_delays = [10, 40, 40, 40, 10].map(|delay_ms| {
            add_sample(&mut estimates, 0, delay_ms);
            estimates.queue_delay.as_millis_f64()
        });
        assert_eq!(queue_delays, [0.0, 0.0, 0.0, 30.0, 0.0]);
    }

    #[test]
    fn minimum_follows_a_longer_route_within_two_windows() {
        let mut estimates = PathEstimates::new(1400);
        add_sample(&mut estimates, 0, 10);
        (1..120).for_each(|second| add_sample(&mut estimates, second, 25));
        assert_eq!(estimates.min_rtt, Duration::from_millis(20));
        add_sample(&mut estimates, 120, 25);
        assert_eq!((estimates.min_rtt, estimates.queue_delay), (Duration::from_millis(50), Duration::ZERO));
    }
}
