//! Decides which of the slower paths bulk data takes without waiting behind a backlog.
//!
//! Once a flow spans a slower path, in-order delivery gives all of its packets that path's delay, and a backlog would
//! only add to it. The path therefore stays in the span for as long as the faster ones cannot carry the load.
//!
//! BBR never builds that backlog. Its window is twice the BDP at the lowest RTT of the last 10 s, which is the fastest
//! path's, plus the largest burst of ACKs in the last five rounds. For such a flow the span starts a *trial*: it holds
//! the flow at the slowest path's delay, and pauses its delivery regularly, so that the bursts make up the missing window.
//! After 10 s the flow's minimum RTT has risen, and the pauses end.

use super::candidate::Candidate;
use crate::stream::{DelayHold, Shaping};
use crate::{Duration, Instant, Rate};

/// The shortest interval over which the load is measured.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// BBR's minimum RTT window, plus its ProbeRTT.
const MIN_RTT_LIFETIME: Duration = Duration::from_millis(10_500);
/// The longest burst of ACKs that Linux's BBR allows for.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// The rounds for which it remembers one.
const PAUSE_PERIOD_RTTS: u64 = 5;
/// The intervals that show a flow to be stuck. Each failed trial doubles them.
const STUCK_INTERVALS: u32 = 4;

/// The load in one interval.
#[derive(Debug, Clone, Copy, Default)]
struct Load {
    sent_bytes: usize,
    elastic_bytes: usize,
    min_backlog: Option<usize>,
    max_backlog: usize,
}

#[derive(Debug, Clone, Copy)]
struct Trial {
    started_at: Instant,
    /// The send rate before the trial, which it has to exceed.
    initial_rate: Rate,
    /// When it last did.
    gained_at: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct PathSpan {
    /// One bit for each path index.
    members: u32,
    is_enabled: bool,
    interval_started_at: Instant,
    load: Load,
    send_rate: Rate,
    /// The backlog that the last intervals have not exceeded, and the number of those in which the span was full.
    plateau: (usize, u32),
    trial: Option<Trial>,
    failed_trial_count: u32,
}

impl PathSpan {
    #[inline]
    pub fn contains(&self, path: &Candidate) -> bool {
        path.min_backlog == 0 || self.members & 1 << path.index != 0 && !path.is_excluded()
    }

    /// The rate of data in the last interval.
    #[inline]
    pub fn send_rate(&self) -> Rate {
        self.send_rate
    }

    /// Records `len` bytes of new data on `path`, which left `backlog` behind.
    #[inline]
    pub fn on_sent(&mut self, path: &Candidate, len: usize, is_elastic: bool, backlog: usize) {
        self.load.sent_bytes += len;
        self.load.elastic_bytes += if is_elastic { len } else { 0 };
        self.load.min_backlog = Some(self.load.min_backlog.map_or(backlog, |minimum| minimum.min(backlog)));
        self.load.max_backlog = self.load.max_backlog.max(backlog);
        self.members |=
            u32::from(self.is_enabled && path.is_primary && (1..=backlog + len).contains(&path.min_backlog))
                << path.index;
    }

    fn find_slowest<'a>(&self, paths: &'a [Candidate]) -> Option<&'a Candidate> {
        paths.iter().rfind(|path| self.contains(path))
    }

    /// The RTT of an inner flow whose data takes `path`, and whose ACKs take `fastest`.
    fn compute_inner_rtt(fastest: &Candidate, path: &Candidate) -> Duration {
        fastest.rtt.mean + (path.delay - fastest.delay)
    }

    /// Whether a trial is running.
    #[inline]
    pub fn is_holding(&self) -> bool {
        self.trial.is_some()
    }

    /// Unless it `is_enabled`, the span only measures the send rate. The papers' schedulers run as published.
    #[inline]
    pub fn update(&mut self, now: Instant, paths: &[Candidate], is_enabled: bool) {
        self.is_enabled = is_enabled;
        if now - self.interval_started_at >= MIN_INTERVAL
            && let Some((fastest, slowest)) = paths.first().zip(self.find_slowest(paths))
            && let rtt = Self::compute_inner_rtt(fastest, slowest)
            && now - self.interval_started_at
                >= (rtt + fastest.rate.transfer_time(self.load.min_backlog.unwrap_or(0))) * 2
        {
            self.finish_interval(now, rtt, paths);
        }
    }

    #[inline(never)]
    fn finish_interval(&mut self, now: Instant, rtt: Duration, paths: &[Candidate]) {
        let (load, duration) =
            (std::mem::take(&mut self.load), now - std::mem::replace(&mut self.interval_started_at, now));
        self.send_rate = Rate::new(load.sent_bytes, duration);
        if let Some(trial) = &mut self.trial {
            if self.send_rate > trial.initial_rate.mul_f64(1.05) {
                (trial.gained_at, self.failed_trial_count) = (now, 0);
            }
            // BBR needs a few pauses to gain its window, and loses some time in ProbeRTT.
            if now - trial.gained_at <= MIN_INTERVAL * 10 + rtt * (2 * PAUSE_PERIOD_RTTS) {
                return;
            }
            (self.trial, self.failed_trial_count) = (None, (self.failed_trial_count + 1).min(8));
        }
        let mut capacity = Rate::ZERO;
        for path in paths {
            if self.send_rate < capacity {
                self.members &= !(1 << path.index);
            }
            capacity = capacity + if self.contains(path) { path.rate } else { Rate::ZERO };
        }
        // A loss-based flow's window would keep growing.
        let included = paths.iter().filter(|path| path.is_primary && !path.is_excluded());
        let (total_rate, all_members) = included
            .fold((Rate::ZERO, 0), |(rate, members), path| (rate + path.rate, members | 1 << path.index));
        let is_stuck = (paths[0].rate.mul_f64(0.8)..total_rate.mul_f64(0.8)).contains(&self.send_rate)
            && 2 * load.elastic_bytes > load.sent_bytes;
        let window = self.send_rate * rtt + load.max_backlog;
        self.plateau = match self.plateau {
            (peak, count) if is_stuck && window <= peak + peak / 8 => (peak, count + 1),
            _ => (window, 0),
        };
        if self.is_enabled && self.plateau.1 >= STUCK_INTERVALS << self.failed_trial_count {
            self.trial = Some(Trial { started_at: now, initial_rate: self.send_rate, gained_at: now });
            (self.members, self.plateau) = (all_members, (0, 0));
        }
    }

    /// How to shape the elastic flows on `path`, which is one of `paths`.
    #[inline]
    pub fn compute_shaping(&self, now: Instant, path: &Candidate, paths: &[Candidate]) -> Shaping {
        let has_unused_path = self.is_enabled
            && paths
                .iter()
                .any(|other| other.is_primary && other.index != path.index && !other.is_excluded());
        let hold = self.trial.zip(self.find_slowest(paths)).map(|(trial, slowest)| {
            let rtt = Self::compute_inner_rtt(&paths[0], slowest);
            let is_adapting = now - trial.started_at < MIN_RTT_LIFETIME;
            // The margin covers the queues that BBR's probing builds.
            let pause = if is_adapting {
                (rtt.mul_f64(1.2) - paths[0].min_rtt * 2).min(MAX_PAUSE)
            } else {
                Duration::ZERO
            };
            let period = rtt * PAUSE_PERIOD_RTTS + pause;
            DelayHold {
                lead: slowest.delay - path.delay,
                pause,
                period,
                heavy_bytes: self.send_rate * period / 16,
            }
        });
        Shaping { gap_bytes: has_unused_path.then(|| path.rate * Shaping::TRAIN_GAP), hold }
    }
}
