//! Delivery rate samples and round trip counting.
//!
//! Rates use the receiver's clock, so ACK compression on the reverse path cannot inflate them.

use arrayvec::ArrayVec;

use super::one_way_delay::OneWayDelay;
use crate::{Duration, Instant, Rate};

/// A sample spans this many intervals between checkpoints, together half an RTT.
const INTERVALS_PER_SAMPLE: usize = 4;
/// A shorter interval would measure thread scheduling.
const MIN_INTERVAL: Duration = Duration::from_millis(2);
/// A single interval of this length is a valid sample under any jitter.
const RELIABLE_INTERVAL: Duration = Duration::from_millis(25);
/// The packets that a sample needs if it has fewer intervals.
const MIN_SAMPLE_PACKETS: usize = 8;
/// A shorter round would also measure thread scheduling.
const MIN_ROUND_DURATION: Duration = Duration::from_millis(4);

/// Totals of acknowledged packets.
#[derive(Debug, Clone, Copy, Default)]
pub struct AckedCount {
    pub bytes: usize,
    pub packets: usize,
    /// Packets before which the sender had run out of data.
    app_limited_packets: usize,
}

impl AckedCount {
    #[inline]
    pub fn add_packet(&mut self, size: usize, is_app_limited: bool) {
        self.merge(Self { bytes: size, packets: 1, app_limited_packets: is_app_limited.into() });
    }

    #[inline]
    fn merge(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.packets += other.packets;
        self.app_limited_packets += other.app_limited_packets;
    }
}

/// The rate at which a sequence of packets crossed the path.
#[derive(Debug, Clone, Copy)]
pub struct RateSample {
    /// The arrival rate. Behind a standing queue, it is the bottleneck's rate.
    pub arrival: Rate,
    /// The minimum of the arrival rate and the send rate.
    pub sustained: Rate,
    /// The arrival rate of the last interval, which shows a collapse at once. `None` if that was application-limited.
    pub latest: Option<Rate>,
    pub is_app_limited: bool,
}

#[derive(Debug, Clone, Copy)]
struct Checkpoint {
    total: AckedCount,
    sent_at: Instant,
    delay: OneWayDelay,
}

impl Checkpoint {
    fn arrival_interval(&self, earlier: &Self) -> Duration {
        (self.delay + (self.sent_at - earlier.sent_at)) - earlier.delay
    }

    fn was_app_limited_since(&self, earlier: &Self) -> bool {
        self.total.app_limited_packets > earlier.total.app_limited_packets
    }
}

#[derive(Debug, Default)]
pub struct RateSampler {
    total: AckedCount,
    checkpoints: ArrayVec<Checkpoint, INTERVALS_PER_SAMPLE>,
}

impl RateSampler {
    pub fn on_acked(&mut self, acked: AckedCount) {
        self.total.merge(acked);
    }

    /// Takes the send time and delay of the newest acknowledged packet. Returns a sample if an interval has ended.
    pub fn take_sample(&mut self, sent_at: Instant, delay: OneWayDelay, rtt: Duration) -> Option<RateSample> {
        let interval = (rtt / (2 * INTERVALS_PER_SAMPLE as u64)).max(MIN_INTERVAL);
        let current = Checkpoint { total: self.total, sent_at, delay };
        if let Some(previous) = self.checkpoints.last() {
            if current.arrival_interval(previous) < interval {
                return None;
            }
            // Restart after an idle period, so that a burst is measured alone.
            if current.was_app_limited_since(previous)
                && sent_at - previous.sent_at > interval * INTERVALS_PER_SAMPLE as u64
            {
                self.checkpoints.clear();
            }
        }
        let (previous, is_full) = (self.checkpoints.last().copied(), self.checkpoints.is_full());
        let first =
            if is_full { Some(self.checkpoints.remove(0)) } else { self.checkpoints.first().copied() };
        self.checkpoints.push(current);

        let first = first
            .filter(|first| is_full || current.total.packets - first.total.packets >= MIN_SAMPLE_PACKETS)?;
        let (bytes, arrival_interval) =
            (current.total.bytes - first.total.bytes, current.arrival_interval(&first));
        let arrival = Rate::new(bytes, arrival_interval);
        let latest = previous.filter(|previous| !current.was_app_limited_since(previous)).map(|previous| {
            let interval = current.arrival_interval(&previous);
            let rate = Rate::new(current.total.bytes - previous.total.bytes, interval);
            if interval > RELIABLE_INTERVAL { rate } else { rate.max(arrival) }
        });
        Some(RateSample {
            arrival,
            latest,
            sustained: Rate::new(bytes, arrival_interval.max(sent_at - first.sent_at)),
            is_app_limited: current.was_app_limited_since(&first),
        })
    }
}

/// The totals of one round.
#[derive(Debug, Clone, Copy)]
pub struct Round {
    pub delivery_rate: Rate,
    /// Its acknowledged packets, and one for each run of losses.
    pub packet_count: usize,
    /// Its runs of consecutive losses. A fade on a radio link causes one, and a policer many.
    pub loss_run_count: usize,
    /// The fraction that had an ECN mark.
    pub mark_rate: f64,
    /// Whether the window or the pacer, and not the application, limited nearly all of it.
    pub is_cwnd_limited: bool,
    /// Whether the sender never ran out of data.
    pub is_gapless: bool,
}

impl Round {
    pub fn has_congestion_signal(&self) -> bool {
        self.loss_run_count > 0 || self.mark_rate > 0.0
    }
}

/// Counts round trips as BBR does: a round ends when a packet sent after its start is acknowledged.
#[derive(Debug, Default)]
pub struct RoundCounter {
    started_at: Instant,
    acked: AckedCount,
    loss_run_count: usize,
    marked_count: usize,
    was_cwnd_limited: bool,
}

impl RoundCounter {
    /// Returns the round that this acknowledgement ends, if any.
    pub fn on_acked(&mut self, now: Instant, sent_at: Instant, acked: AckedCount) -> Option<Round> {
        self.acked.merge(acked);
        (sent_at >= self.started_at && now - self.started_at >= MIN_ROUND_DURATION).then(|| {
            let round = Round {
                delivery_rate: Rate::new(self.acked.bytes, now - self.started_at),
                packet_count: self.loss_run_count + self.acked.packets,
                loss_run_count: self.loss_run_count,
                mark_rate: (self.marked_count as f64 / self.acked.packets as f64).min(1.0),
                is_gapless: self.acked.app_limited_packets == 0,
                is_cwnd_limited: self.acked.app_limited_packets * 8 <= self.acked.packets,
            };
            *self = Self { started_at: now, was_cwnd_limited: round.is_cwnd_limited, ..Self::default() };
            round
        })
    }

    pub fn on_loss_run(&mut self) {
        self.loss_run_count += 1;
    }

    pub fn on_packets_marked(&mut self, packet_count: u16) {
        self.marked_count = self.marked_count.saturating_add(packet_count.into());
    }

    /// [`Round::is_cwnd_limited`] of the last round.
    pub fn was_cwnd_limited(&self) -> bool {
        self.was_cwnd_limited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrival_rate_is_the_bottleneck_rate_when_the_sender_is_faster() {
        let (mut sampler, ms, mut packet) =
            (RateSampler::default(), Duration::from_millis, AckedCount::default());
        packet.add_packet(1000, false);
        // One packet is sent every millisecond, and one arrives every two.
        let samples = (0..100).filter_map(|index| {
            sampler.on_acked(packet);
            sampler.take_sample(Instant::ZERO + ms(index), OneWayDelay::new(ms(10 + index)), ms(40))
        });
        let sample = samples.last().unwrap();
        assert_eq!([sample.arrival, sample.sustained], [Rate::from_mbps(4.0); 2]);
    }
}
