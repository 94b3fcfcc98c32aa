//! BBR version 1 for a modelled TCP, with Linux's allowances for ACK aggregation and segmentation offload.

use std::collections::VecDeque;

use braid_transport::{Duration, Instant};

const HIGH_GAIN: f64 = 2.885;
const GAIN_CYCLE: [f64; 8] = [1.25, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0];
const BANDWIDTH_WINDOW_ROUNDS: usize = 10;
const MIN_RTT_WINDOW: Duration = Duration::from_secs(10);
const PROBE_RTT_DURATION: Duration = Duration::from_millis(200);
const MIN_WINDOW: f64 = 4.0;
/// Caps the allowance for ACK aggregation.
const MAX_AGGREGATION: Duration = Duration::from_millis(100);
/// The sending time of one offloaded burst.
const BURST_DURATION: Duration = Duration::from_millis(1);

/// The sender's delivery state when a segment was sent (draft-cheng-iccrg-delivery-rate-estimation).
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct DeliveryState {
    delivered: f64,
    delivered_at: Instant,
    first_sent_at: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    Startup,
    Drain,
    /// The index into [`GAIN_CYCLE`], and when it began.
    ProbeBw(usize, Instant),
    /// When it may end, once the segments in flight are few enough.
    ProbeRtt(Option<Instant>),
}

/// The maxima of one round.
#[derive(Debug, Clone, Copy, Default)]
struct Round {
    bandwidth: f64,
    extra_acked: f64,
}

/// Sizes are in segments, and rates in segments per second.
pub(super) struct Bbr {
    mode: Mode,
    window: f64,
    pacing_rate: f64,
    next_send_at: Instant,
    delivery: DeliveryState,
    /// The current round first.
    rounds: VecDeque<Round>,
    next_round_delivered: f64,
    /// The last bandwidth that was a quarter above the one before, and the rounds since.
    plateau: (f64, u32),
    min_rtt: (Duration, Instant),
    /// When the ACK rate was last at most the bandwidth, and the segments acknowledged since.
    aggregation_epoch: (Instant, f64),
}

impl Bbr {
    /// `handshake_rtt` is the first RTT sample.
    pub fn new(now: Instant, handshake_rtt: Duration) -> Self {
        Self {
            mode: Mode::Startup,
            window: 10.0,
            pacing_rate: HIGH_GAIN * 10.0 / handshake_rtt.as_secs_f64(),
            next_send_at: now,
            delivery: DeliveryState::default(),
            rounds: [Round::default()].into(),
            next_round_delivered: 0.0,
            plateau: (0.0, 0),
            min_rtt: (handshake_rtt, now),
            aggregation_epoch: (now, 0.0),
        }
    }

    pub fn get_window(&self) -> f64 {
        if matches!(self.mode, Mode::ProbeRtt(_)) { MIN_WINDOW } else { self.window }
    }

    pub fn next_send_time(&self) -> Instant {
        self.next_send_at
    }

    pub fn on_sent(&mut self, now: Instant, in_flight: usize) -> DeliveryState {
        self.next_send_at =
            self.next_send_at.max(now - BURST_DURATION) + Duration::from_secs_f64(self.pacing_rate.recip());
        if in_flight == 0 {
            (self.delivery.first_sent_at, self.delivery.delivered_at) = (now, now);
        }
        self.delivery
    }

    fn find_maximum(&self, get_value: fn(&Round) -> f64) -> f64 {
        self.rounds.iter().map(get_value).fold(0.0, f64::max)
    }

    fn compute_window(&self, gain: f64) -> f64 {
        let bandwidth = self.find_maximum(|round| round.bandwidth);
        gain * bandwidth * self.min_rtt.0.as_secs_f64()
            + 3.0 * (bandwidth * BURST_DURATION.as_secs_f64()).max(2.0)
    }

    /// Handles an ACK of `acked` segments. The newest was sent at `sent_at`, in the state `sent`.
    pub fn on_ack(
        &mut self,
        now: Instant,
        acked: f64,
        (sent_at, sent): (Instant, DeliveryState),
        in_flight: f64,
    ) {
        self.delivery = DeliveryState {
            delivered: self.delivery.delivered + acked,
            delivered_at: now,
            first_sent_at: sent_at,
        };
        let interval = (now - sent.delivered_at).max(sent_at - sent.first_sent_at);
        if sent.delivered >= self.next_round_delivered {
            self.start_round();
        }
        let sample = (self.delivery.delivered - sent.delivered) / interval.as_secs_f64();
        self.rounds[0].bandwidth = self.rounds[0].bandwidth.max(sample);
        let bandwidth = self.find_maximum(|round| round.bandwidth);

        let expected = bandwidth * (now - self.aggregation_epoch.0).as_secs_f64();
        if self.aggregation_epoch.1 <= expected {
            self.aggregation_epoch = (now, 0.0);
        }
        self.aggregation_epoch.1 += acked;
        let extra_acked =
            self.aggregation_epoch.1 - bandwidth * (now - self.aggregation_epoch.0).as_secs_f64();
        self.rounds[0].extra_acked = self.rounds[0].extra_acked.max(extra_acked.min(self.window));

        self.update_mode(now, now - sent_at, in_flight);
        let (pacing_gain, window_gain) = match self.mode {
            Mode::Startup => (HIGH_GAIN, HIGH_GAIN),
            Mode::Drain => (HIGH_GAIN.recip(), HIGH_GAIN),
            Mode::ProbeBw(index, _) => (GAIN_CYCLE[index], 2.0),
            Mode::ProbeRtt(_) => (1.0, 2.0),
        };
        let (pacing_rate, target) = (0.99 * pacing_gain * bandwidth, self.compute_window(window_gain));
        if self.mode == Mode::Startup {
            self.pacing_rate = self.pacing_rate.max(pacing_rate);
            self.window += if self.window < target { acked } else { 0.0 };
        } else {
            // Linux keeps this maximum for five to ten rounds. The model takes the shorter time.
            let extra_acked = self.rounds.iter().take(6).map(|round| round.extra_acked).fold(0.0, f64::max);
            self.pacing_rate = pacing_rate;
            self.window = (self.window + acked)
                .min(target + extra_acked.min(bandwidth * MAX_AGGREGATION.as_secs_f64()));
        }
    }

    fn start_round(&mut self) {
        self.next_round_delivered = self.delivery.delivered;
        let bandwidth = self.find_maximum(|round| round.bandwidth);
        self.plateau = if bandwidth >= 1.25 * self.plateau.0 {
            (bandwidth, 0)
        } else {
            (self.plateau.0, self.plateau.1 + 1)
        };
        // The samples of ProbeRTT are application-limited, and so expire no maximum.
        if !matches!(self.mode, Mode::ProbeRtt(_)) {
            self.rounds.push_front(Round::default());
            self.rounds.truncate(BANDWIDTH_WINDOW_ROUNDS);
        }
    }

    fn update_mode(&mut self, now: Instant, rtt: Duration, in_flight: f64) {
        let has_expired = now - self.min_rtt.1 > MIN_RTT_WINDOW;
        if rtt < self.min_rtt.0 || has_expired {
            self.min_rtt = (rtt, now);
        }
        self.mode = match self.mode {
            _ if has_expired => Mode::ProbeRtt(None),
            Mode::Startup if self.plateau.1 >= 3 => Mode::Drain,
            Mode::Drain if in_flight <= self.compute_window(1.0) => Mode::ProbeBw(2, now),
            Mode::ProbeBw(index, started_at) => {
                let is_full_length = now - started_at > self.min_rtt.0;
                let is_complete = match index {
                    0 => is_full_length && in_flight >= self.compute_window(GAIN_CYCLE[0]),
                    1 => is_full_length || in_flight <= self.compute_window(1.0),
                    _ => is_full_length,
                };
                if is_complete { Mode::ProbeBw((index + 1) % GAIN_CYCLE.len(), now) } else { self.mode }
            }
            Mode::ProbeRtt(None) if in_flight <= MIN_WINDOW => Mode::ProbeRtt(Some(now + PROBE_RTT_DURATION)),
            Mode::ProbeRtt(Some(ends_at)) if now >= ends_at => {
                self.min_rtt.1 = now;
                Mode::ProbeBw(2, now)
            }
            mode => mode,
        };
    }
}
