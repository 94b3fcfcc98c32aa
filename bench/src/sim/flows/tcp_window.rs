//! The congestion window of a modelled TCP, as in Linux. It shares no code with the transport's controllers,
//! so that it is an independent baseline.

use braid_transport::{Duration, Instant};

use crate::sim::scenario::TcpCongestion;

/// HyStart leaves slow start when this many samples of a round all show a longer round trip.
const HYSTART_SAMPLES: u32 = 8;
const HYSTART_MIN_WINDOW: f64 = 16.0;
/// It also leaves when ACKs at most this far apart have lasted for half the minimum RTT.
const HYSTART_ACK_GAP: Duration = Duration::from_millis(2);
const CUBIC_C: f64 = 0.4;
const CUBIC_BETA: f64 = 0.7;

pub(super) struct Window {
    kind: TcpCongestion,
    /// In segments.
    pub size: f64,
    slow_start_threshold: f64,
    last_max: f64,
    /// When congestion avoidance began, the window then, and Reno's window since.
    epoch: Option<(Instant, f64, f64)>,
    min_rtt: Duration,
    /// The start of this HyStart round, its minimum RTT, and its sample count.
    round: (Instant, Duration, u32),
    /// The last ACK of the train with which this round began.
    train_end: Instant,
}

impl Window {
    pub fn new(kind: TcpCongestion) -> Self {
        let round = (Instant::ZERO, Duration::MAX, 0);
        Self {
            kind,
            size: 10.0,
            slow_start_threshold: f64::INFINITY,
            last_max: 0.0,
            epoch: None,
            min_rtt: Duration::MAX,
            round,
            train_end: Instant::ZERO,
        }
    }

    pub fn is_in_slow_start(&self) -> bool {
        self.size < self.slow_start_threshold
    }

    pub fn on_rtt_sample(&mut self, now: Instant, sent: Instant) {
        self.min_rtt = self.min_rtt.min(now - sent);
        if sent >= self.round.0 {
            (self.round, self.train_end) = ((now, Duration::MAX, 0), now);
        }
        if now - self.train_end <= HYSTART_ACK_GAP {
            self.train_end = now;
        }
        self.round = (self.round.0, self.round.1.min(now - sent), self.round.2 + 1);
        let margin = (self.min_rtt / 8).clamp(Duration::from_millis(4), Duration::from_millis(16));
        let is_rtt_increased = self.round.2 >= HYSTART_SAMPLES && self.round.1 > self.min_rtt + margin;
        if self.kind == TcpCongestion::Cubic
            && self.is_in_slow_start()
            && self.size >= HYSTART_MIN_WINDOW
            && (is_rtt_increased || self.train_end - self.round.0 > self.min_rtt / 2)
        {
            self.slow_start_threshold = self.size;
        }
    }

    pub fn grow(&mut self, now: Instant, acked: f64) {
        self.size += acked
            * match self.kind {
                _ if self.is_in_slow_start() => 1.0,
                TcpCongestion::Reno | TcpCongestion::Bbr => 1.0 / self.size,
                TcpCongestion::Cubic => self.compute_cubic_increment(now, acked),
            };
    }

    fn compute_cubic_increment(&mut self, now: Instant, acked: f64) -> f64 {
        let (started_at, from, reno) = self.epoch.get_or_insert((now, self.size, self.size));
        *reno += 3.0 * (1.0 - CUBIC_BETA) / (1.0 + CUBIC_BETA) * acked / self.size;
        let origin = self.last_max.max(*from);
        let t = (now - *started_at + self.min_rtt).as_secs_f64() - ((origin - *from) / CUBIC_C).cbrt();
        let target = (origin + CUBIC_C * t.powi(3)).max(*reno);
        // Until its first loss, Linux grows by at least 5 % a round trip.
        (target / self.size - 1.0).clamp(if self.last_max == 0.0 { 0.05 } else { 0.01 / self.size }, 0.5)
    }

    pub fn on_loss(&mut self, timed_out: bool) {
        let beta = if self.kind == TcpCongestion::Cubic { CUBIC_BETA } else { 0.5 };
        self.last_max = if self.size < self.last_max { self.size * (1.0 + beta) / 2.0 } else { self.size };
        self.slow_start_threshold = (self.size * beta).max(2.0);
        (self.size, self.epoch) = (self.slow_start_threshold, None);
        if timed_out {
            (self.size, self.last_max) = (1.0, 0.0);
        }
    }
}
