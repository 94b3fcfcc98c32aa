//! The three experiments that the rate model makes on a path.

use super::queue::QueueState;
use crate::congestion::controller::AckEvent;
use crate::measurement::PathEstimates;
use crate::{Duration, Instant, Rate};

/// BBRv3's startup pacing gain, `4 ln 2`, which doubles the delivery rate each round.
pub(super) const STARTUP_GAIN: f64 = 2.77;
/// BBR's ProbeBW_UP pacing gain.
pub(super) const PROBE_UP_GAIN: f64 = 1.25;
/// Each step of a [`Contest`] multiplies the window by this.
const CONTEST_GAIN: f64 = 1.5;

/// Raises the rate for as long as the bandwidth follows.
#[derive(Debug)]
pub(super) struct BandwidthProbe {
    gain: f64,
    /// The bandwidth at the end of the last round.
    previous_bandwidth: Rate,
    failure_count: u8,
}

impl BandwidthProbe {
    pub fn new(gain: f64, bandwidth: Rate) -> Self {
        Self { gain, previous_bandwidth: bandwidth, failure_count: 0 }
    }

    pub fn gain(&self) -> f64 {
        self.gain
    }

    /// Returns whether the probe has filled the path. That shows as a queue, or as three rounds without growth, as in BBR.
    pub fn on_ack(
        &mut self,
        ack: &AckEvent,
        queue: QueueState,
        bandwidth: Rate,
        path: &PathEstimates,
    ) -> bool {
        if ack.ended_round.is_some_and(|round| round.is_cwnd_limited) {
            let growth = bandwidth / std::mem::replace(&mut self.previous_bandwidth, bandwidth);
            if growth >= 1.0 + (self.gain.min(PROBE_UP_GAIN) - 1.0) / 3.0 {
                (self.failure_count, self.gain) = (0, (2.0 * self.gain - 1.0).min(STARTUP_GAIN));
            } else {
                self.failure_count += 1;
            }
        }
        // Bursts can saturate a link without ever filling the window.
        let is_loaded = ack.rate_sample.is_some_and(|sample| {
            !sample.is_app_limited
                || queue.own_delay > queue.target * 2 && ack.prior_in_flight > path.packet_size
        });
        is_loaded && queue.own_delay > queue.target || self.failure_count >= 3
    }
}

/// Removes this sender's own queue, and measures the delay that remains.
#[derive(Debug)]
pub(super) struct DelayProbe {
    window: usize,
    /// The queueing delay when it began.
    initial_delay: Duration,
    /// The step in that delay which started it, if any.
    delay_step: Duration,
    /// When the bytes in flight had fallen to `window`.
    drained_at: Option<Instant>,
    /// The mean queueing delay of the packets sent since then.
    mean_delay: Duration,
    sample_count: u64,
}

impl DelayProbe {
    pub fn new(window: usize, path: &PathEstimates) -> Self {
        let initial_delay = path.smoothed_queue_delay();
        Self {
            window,
            initial_delay,
            delay_step: path.delay_step,
            drained_at: None,
            mean_delay: Duration::ZERO,
            sample_count: 0,
        }
    }

    pub fn window(&self) -> usize {
        self.window
    }

    pub fn initial_delay(&self) -> Duration {
        self.initial_delay
    }

    pub fn delay_step(&self) -> Duration {
        self.delay_step
    }

    /// Returns the remaining delay once it is known.
    pub fn on_ack(&mut self, ack: &AckEvent, path: &PathEstimates) -> Option<Duration> {
        if ack.prior_in_flight <= self.window + path.packet_size {
            self.drained_at.get_or_insert(ack.now);
        }
        let sampled_duration = ack.sent_at - self.drained_at.filter(|&at| ack.sent_at >= at)?;
        self.sample_count += 1;
        // The later samples count more, since the queue may still have been draining.
        self.mean_delay = self.mean_delay.smooth_toward(path.queue_delay, self.sample_count.min(4));
        (sampled_duration > path.min_rtt / 2 && self.sample_count > 2).then_some(self.mean_delay)
    }
}

/// Tests for competing flows. Behind a standing queue, a larger window gains nothing for a sender that is alone. One
/// with a share `s` of the bottleneck multiplies its rate by `g / (1 + (g - 1) s)`, where `g` is [`CONTEST_GAIN`].
#[derive(Debug)]
pub(super) struct Contest {
    /// The window before this step.
    base_window: usize,
    /// The bandwidth before this step.
    base_bandwidth: Rate,
    /// Whether this step began behind a standing queue.
    was_standing: bool,
    /// A step lasts two rounds: one to send, and one to measure.
    is_measuring: bool,
    has_loss: bool,
    /// Whether the last step gained only a part of its increase.
    has_partial_gain: bool,
    fair_window: Option<usize>,
}

impl Contest {
    pub fn new(bandwidth: Rate, rtt: Duration, queue: QueueState) -> Self {
        Self {
            base_window: bandwidth * rtt,
            base_bandwidth: bandwidth,
            was_standing: queue.is_standing(),
            is_measuring: false,
            has_loss: false,
            has_partial_gain: false,
            fair_window: None,
        }
    }

    /// If competing flows have been found, the window that equals theirs.
    pub fn fair_window(&self) -> Option<usize> {
        self.fair_window
    }

    pub fn window(&self) -> usize {
        (self.base_window as f64 * CONTEST_GAIN) as usize
    }

    pub fn pacing_rate(&self) -> Rate {
        self.base_bandwidth.mul_f64(CONTEST_GAIN)
    }

    /// Returns whether the contest has ended. It continues until the path is full, and misses competing flows that have
    /// less than a quarter of the bottleneck.
    pub fn on_round_end(&mut self, has_loss: bool, queue: QueueState, bandwidth: Rate) -> bool {
        self.has_loss |= has_loss && queue.is_standing();
        if !std::mem::replace(&mut self.is_measuring, true) {
            return false;
        }
        let share = (CONTEST_GAIN / (bandwidth / self.base_bandwidth) - 1.0) / (CONTEST_GAIN - 1.0);
        // A sender that is alone gains a part once, in the step that fills the link.
        if share > if self.has_partial_gain { 0.85 } else { 0.75 } {
            return true;
        }
        let is_partial_gain = self.was_standing && share > 0.15 && queue.is_excessive();
        if is_partial_gain && self.has_partial_gain || self.was_standing && self.has_loss {
            // After a loss, the competitors have reduced their windows.
            let ratio = if self.has_loss { 0.0 } else { share.recip() - 1.0 }.max(CONTEST_GAIN.recip());
            self.fair_window = Some((self.base_window as f64 * ratio) as usize);
            return true;
        }
        self.has_partial_gain = is_partial_gain;
        (self.base_window, self.base_bandwidth) = (self.window(), bandwidth);
        (self.was_standing, self.is_measuring, self.has_loss) = (queue.is_standing(), false, false);
        false
    }
}
