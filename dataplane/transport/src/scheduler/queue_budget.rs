//! Computes the ingress queue that an inner TCP flow needs in order to keep every path busy.
//!
//! Its window must cover the BDP at the slowest path's delay, plus the backlog from which that path is used. It must
//! do so after a multiplicative decrease, and after a dip in capacity, because TCP regains its window far more
//! slowly than a link regains its rate.

use super::candidate::Candidate;
use crate::measurement::OneWayDelay;
use crate::stream::QueueBudget;
use crate::{Duration, Instant, Rate};

/// The factor on the required window. CUBIC's decrease is to 0.7.
const WINDOW_HEADROOM: f64 = 1.5;
/// The assumed part of the inner RTT that lies outside the two gateways.
const LAN_RTT: Duration = Duration::from_millis(5);
/// The queueing delay of a path in steady state.
const STEADY_QUEUE_DELAY: Duration = Duration::from_millis(8);
/// The time constant that keeps a brief spike out of the peak filter.
const SMOOTHING_TIME: Duration = Duration::from_millis(500);
/// A peak expires after one to two of these windows.
const PEAK_WINDOW: Duration = Duration::from_secs(5);
/// The queueing delay that an earlier peak may add.
const MAX_PEAK_DELAY: Duration = Duration::from_millis(200);
/// The delay by which an unresponsive flow's queue may exceed twice its target.
const OVERLOAD_DELAY: Duration = Duration::from_millis(50);
/// The time in which a path ends its startup, or finds that it has a competitor. CUBIC would need several times as
/// long to recover from a signal that proves needless.
const DISTURBANCE_GRACE: Duration = Duration::from_millis(1500);
/// CoDel's interval.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub struct BudgetEstimator {
    smoothed_window: f64,
    updated_at: Instant,
    /// The maxima of `smoothed_window` in the previous and the current peak window.
    peaks: [usize; 2],
    peak_window_started_at: Instant,
}

/// The assumptions about one path.
#[derive(Clone, Copy)]
struct PathModel {
    rate: Rate,
    delay: OneWayDelay,
    rtt: Duration,
    retransmit_delay: Duration,
}

impl PathModel {
    fn from_current(path: &Candidate) -> Self {
        Self {
            rate: path.expected_rate,
            delay: path.delay,
            rtt: path.rtt.mean,
            retransmit_delay: path.retransmit_delay,
        }
    }

    /// Ignores transient queues.
    fn from_steady_state(path: &Candidate) -> Self {
        Self { delay: path.min_delay, rtt: path.min_rtt + STEADY_QUEUE_DELAY, ..Self::from_current(path) }
    }
}

/// What a set of paths requires of an inner flow.
struct Requirement {
    rate: Rate,
    bdp: usize,
    window: usize,
    /// The RTT including a retransmission.
    rtt: Duration,
}

impl Requirement {
    fn compute(paths: impl Iterator<Item = PathModel> + Clone) -> Option<Self> {
        let fastest = paths.clone().min_by_key(|path| path.delay)?;
        let max_delay = paths.clone().map(|path| path.delay).max()?;
        let (mut rate, mut backlog, mut retransmitted_delay) = (Rate::ZERO, 0, max_delay);
        for path in paths {
            rate = rate + path.rate;
            backlog += path.rate * (max_delay - path.delay);
            retransmitted_delay = retransmitted_delay.max(path.delay + path.retransmit_delay);
        }
        let to_rtt = |delay| fastest.rtt + (delay - fastest.delay) + LAN_RTT;
        // Data waits behind a retransmission or in the backlog, but not in both.
        let bdp = rate * to_rtt(max_delay);
        let waiting =
            ((backlog as f64 * WINDOW_HEADROOM) as usize).max(rate * (retransmitted_delay - max_delay));
        let window = (bdp as f64 * WINDOW_HEADROOM) as usize + waiting;
        Some(Self { rate, bdp, window, rtt: to_rtt(retransmitted_delay) })
    }
}

impl BudgetEstimator {
    /// Returns `None` if there is no path.
    pub(crate) fn compute_budget(&mut self, now: Instant, candidates: &[Candidate]) -> Option<QueueBudget> {
        let included = candidates.iter().filter(|path| !path.is_excluded());
        let Requirement { rate, bdp, mut window, rtt } =
            Requirement::compute(included.clone().map(PathModel::from_current))?;
        let steady_window = Requirement::compute(included.map(PathModel::from_steady_state))?.window;
        let peak_window = self.update_peak(now, steady_window).min(window + rate * MAX_PEAK_DELAY);
        if candidates.iter().any(|path| !path.is_rate_measured) {
            // A flow that backs off now would need many seconds to fill a path that turns out to be fast.
            let optimistic = candidates
                .iter()
                .filter(|path| !path.is_excluded() || !path.is_rate_measured)
                .map(|path| PathModel {
                    rate: if path.is_rate_measured { path.rate } else { rate },
                    ..PathModel::from_current(path)
                });
            window = window.max(Requirement::compute(optimistic)?.window);
        }
        let disturbed = candidates.iter().filter(|path| path.is_disturbed && !path.is_excluded());
        let disturbed_rate = disturbed.fold(Rate::ZERO, |total, path| total + path.expected_rate);
        let target = window.max(peak_window) - bdp;
        Some(QueueBudget {
            target,
            limit: 2 * target + rate * OVERLOAD_DELAY,
            interval: MIN_INTERVAL.max(rtt * 2),
            grace: if disturbed_rate > rate.mul_f64(0.5) { DISTURBANCE_GRACE } else { Duration::ZERO },
            rate,
        })
    }

    /// Adds a sample of the required window, and returns its recent maximum.
    fn update_peak(&mut self, now: Instant, window: usize) -> usize {
        let age = now - self.peak_window_started_at;
        if age > PEAK_WINDOW {
            (self.peaks, self.peak_window_started_at) =
                ([if age < PEAK_WINDOW * 2 { self.peaks[1] } else { 0 }, 0], now);
        }
        let weight = ((now - std::mem::replace(&mut self.updated_at, now)) / SMOOTHING_TIME).min(1.0);
        self.smoothed_window += (window as f64 - self.smoothed_window) * weight;
        self.peaks[1] = self.peaks[1].max(self.smoothed_window as usize);
        self.peaks[0].max(self.peaks[1])
    }
}
