//! A worker's load and latency measurements.

use braid_transport::{Duration, Instant};
use hdrhistogram::Histogram;

/// The window over which the load ratios are computed.
const WINDOW: Duration = Duration::from_secs(1);
/// The upper bound of the histograms.
const MAX_SAMPLE: Duration = Duration::from_secs(60);

/// The load during one iteration of the poll loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub(crate) enum Load {
    Idle,
    Busy,
    /// A receive queue had more than one iteration's budget.
    Overloaded,
}

/// A worker's load and latency measurements.
#[derive(Debug, Clone)]
pub struct Gauges {
    /// The total duration of the iterations that processed packets.
    pub busy_time: Duration,
    /// The fraction of the last second spent in such iterations.
    pub busy_ratio: f64,
    /// The fraction of the last second in which packets arrived faster than they were read.
    pub overload_ratio: f64,
    /// Durations of busy iterations in nanoseconds, which bound the time that a packet waits to be read.
    pub iteration_times: Histogram<u64>,
    /// RTT samples of all paths in nanoseconds.
    pub rtt_samples: Histogram<u64>,
    overload_time: Duration,
    /// The start of the window, with the busy time and overload time at that instant.
    window_start: (Instant, Duration, Duration),
    previous_iteration: (Instant, Load),
}

impl Gauges {
    pub(crate) fn new() -> Self {
        let histogram = Histogram::new_with_max(MAX_SAMPLE.as_nanos(), 2).expect("the bounds are valid");
        Self {
            busy_time: Duration::default(),
            busy_ratio: 0.0,
            overload_ratio: 0.0,
            iteration_times: histogram.clone(),
            rtt_samples: histogram,
            overload_time: Duration::default(),
            window_start: Default::default(),
            previous_iteration: (Instant::ZERO, Load::Idle),
        }
    }

    #[inline]
    pub(crate) fn record_rtt(&mut self, rtt: Duration) {
        self.rtt_samples.saturating_record(rtt.as_nanos());
    }

    /// Records the iteration that started at `now`, which is also when the previous one ended.
    #[inline]
    pub(crate) fn record_iteration(&mut self, now: Instant, load: Load) {
        let (previous_start, previous_load) = std::mem::replace(&mut self.previous_iteration, (now, load));
        if previous_load >= Load::Busy {
            self.busy_time = self.busy_time + (now - previous_start);
            self.iteration_times.saturating_record((now - previous_start).as_nanos());
        }
        if previous_load == Load::Overloaded {
            self.overload_time = self.overload_time + (now - previous_start);
        }
        let (start, busy_time, overload_time) = self.window_start;
        if now - start >= WINDOW {
            self.busy_ratio = (self.busy_time - busy_time) / (now - start);
            self.overload_ratio = (self.overload_time - overload_time) / (now - start);
            self.window_start = (now, self.busy_time, self.overload_time);
        }
    }
}
