//! Determines what has recently limited a session's throughput.

use strum::{EnumCount, IntoEnumIterator};

use crate::path::PathSet;
use crate::scheduler::PathRanking;
use crate::stream::{Priority, SendStreams};
use crate::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);
/// Any burst queues briefly, so data must wait for this fraction of the window before a bottleneck is reported.
const MIN_BUSY_FRACTION: f64 = 0.5;

/// What limits a session's throughput.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    strum::EnumCount,
    strum::EnumIter,
    strum::IntoStaticStr,
    serde::Serialize,
    serde::Deserialize,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    /// There is no backlog.
    #[default]
    Demand,
    /// The paths' congestion windows are full.
    Links,
    /// Every path is at its rate limit.
    RateLimit,
    /// A port is slower than its path.
    Port,
    /// The peer's flow control limit is reached.
    Receiver,
    /// The worker is overloaded. Only the session's caller can detect this.
    Cpu,
}

impl Bottleneck {
    /// Determines why a session has nothing more to send just now.
    #[inline]
    pub(super) fn diagnose(streams: &SendStreams, paths: &PathSet, ranking: &PathRanking) -> Self {
        let mut included = ranking.included().map(|candidate| &paths[candidate.index]);
        if streams.backlog() == 0 {
            Self::Demand
        } else if streams.send_window(Priority::Bulk) == 0 {
            Self::Receiver
        } else if included.clone().any(|path| !path.has_port_capacity()) {
            Self::Port
        } else if !ranking.is_empty() && included.all(|path| path.subflow().is_at_rate_limit()) {
            Self::RateLimit
        } else {
            Self::Links
        }
    }
}

/// Accumulates the time spent under each bottleneck.
#[derive(Debug, Default)]
pub(super) struct BottleneckTracker {
    /// The current bottleneck, and when it was recorded.
    current: (Bottleneck, Instant),
    window_started_at: Instant,
    durations: [Duration; Bottleneck::COUNT],
    dominant: Bottleneck,
}

impl BottleneckTracker {
    #[inline]
    pub fn record(&mut self, now: Instant, bottleneck: Bottleneck) {
        let (previous, since) = std::mem::replace(&mut self.current, (bottleneck, now));
        self.durations[previous as usize] = self.durations[previous as usize] + (now - since);
        if now - self.window_started_at >= WINDOW {
            let window = now - std::mem::replace(&mut self.window_started_at, now);
            let durations = std::mem::take(&mut self.durations);
            let is_busy = durations[Bottleneck::Demand as usize] / window < 1.0 - MIN_BUSY_FRACTION;
            let longest = Bottleneck::iter().skip(1).max_by_key(|&bottleneck| durations[bottleneck as usize]);
            self.dominant = longest.filter(|_| is_busy).unwrap_or_default();
        }
    }

    /// The result of the last complete window.
    pub fn dominant(&self) -> Bottleneck {
        self.dominant
    }
}
