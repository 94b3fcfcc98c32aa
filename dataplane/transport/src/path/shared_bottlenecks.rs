//! Detects the paths that share a bottleneck: when the queue of one drains, the one-way delay of the others falls too.
//!
//! RFC 8382 only listens, and needs 20 s or more. This sender drains each queue on purpose, one at a time, and a
//! competing flow does the same whenever it halves its window.

use crate::{Duration, Instant};

/// A smaller fall in the mean queueing delay is noise. It is a third of the lowest target.
const MIN_FALL: Duration = Duration::from_millis(2);
/// Two paths are joined at this score, and parted at zero. It stops rising at twice the value.
const JOIN_SCORE: u8 = 3;

/// One path's state at one moment.
#[derive(Debug, Clone, Copy)]
pub(super) struct QueueSample {
    pub delay: Duration,
    /// Whether the path had data to send. The queues of all paths fall together when the data runs out.
    pub is_loaded: bool,
    /// Whether its controller was changing the queue on purpose.
    pub is_perturbing: bool,
}

/// The summary of one path's samples in one interval.
#[derive(Debug, Clone, Copy, Default)]
struct Interval {
    total_delay: Duration,
    sample_count: u32,
    was_underloaded: bool,
    was_perturbing: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct PathHistory {
    previous: Interval,
    current: Interval,
}

impl PathHistory {
    /// The fall in the mean delay between the two intervals, unless the path lacked data.
    fn compute_fall(&self) -> Option<Duration> {
        let compute_mean = |interval: Interval| {
            (interval.sample_count > 0 && !interval.was_underloaded)
                .then(|| interval.total_delay / u64::from(interval.sample_count))
        };
        Some(compute_mean(self.previous)? - compute_mean(self.current)?)
    }

    fn was_perturbing(&self) -> bool {
        self.previous.was_perturbing || self.current.was_perturbing
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Pair {
    score: u8,
    is_joined: bool,
}

#[derive(Debug, Default)]
pub(super) struct BottleneckDetector {
    histories: Vec<PathHistory>,
    /// Indexed by [`to_pair_index`].
    pairs: Vec<Pair>,
    interval_started_at: Instant,
}

/// `lower` must be less than `higher`.
fn to_pair_index(lower: usize, higher: usize) -> usize {
    higher * (higher - 1) / 2 + lower
}

impl BottleneckDetector {
    pub fn add_path(&mut self) {
        self.pairs.extend(std::iter::repeat_n(Pair::default(), self.histories.len()));
        self.histories.reserve_exact(1);
        self.histories.push(PathHistory::default());
    }

    /// Takes a sample of each path, and compares the paths once per `interval`. Returns whether a group has changed.
    pub fn add_samples(
        &mut self,
        now: Instant,
        interval: Duration,
        samples: impl Iterator<Item = QueueSample>,
    ) -> bool {
        for (PathHistory { current, .. }, sample) in self.histories.iter_mut().zip(samples) {
            (current.total_delay, current.sample_count) =
                (current.total_delay + sample.delay, current.sample_count + 1);
            current.was_underloaded |= !sample.is_loaded;
            current.was_perturbing |= sample.is_perturbing;
        }
        if now - self.interval_started_at < interval {
            return false;
        }
        self.interval_started_at = now;
        let mut has_changed = false;
        for (higher, history) in self.histories.iter().enumerate() {
            for (lower, other) in self.histories[..higher].iter().enumerate() {
                has_changed |= self.pairs[to_pair_index(lower, higher)].compare_paths(history, other);
            }
        }
        self.histories.iter_mut().for_each(|history| history.previous = std::mem::take(&mut history.current));
        has_changed
    }

    /// Returns the lowest index in the group of the path at `index`, unless that path is alone.
    pub fn find_group(&self, index: usize) -> Option<usize> {
        let is_joined = |other: usize| {
            other != index && self.pairs[to_pair_index(other.min(index), other.max(index))].is_joined
        };
        let lowest = (0..self.histories.len()).find(|&other| is_joined(other))?;
        if lowest < index { self.find_group(lowest) } else { Some(index) }
    }
}

impl Pair {
    /// Returns whether the pair has been joined or parted.
    fn compare_paths(&mut self, first: &PathHistory, second: &PathHistory) -> bool {
        let Some((a, b)) =
            first.compute_fall().zip(second.compute_fall()).filter(|&(a, b)| a.max(b) >= MIN_FALL)
        else {
            return false;
        };
        if a.min(b) < a.max(b) / 2 {
            self.score = self.score.saturating_sub(1);
        } else if !(first.was_perturbing() && second.was_perturbing()) {
            self.score = (self.score + 1).min(2 * JOIN_SCORE);
        }
        let is_joined = self.score >= if self.is_joined { 1 } else { JOIN_SCORE };
        std::mem::replace(&mut self.is_joined, is_joined) != is_joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_millis(100);

    /// Drains the queues of the paths in `draining`, `count` times, and returns each path's group.
    fn drain_queues(
        detector: &mut BottleneckDetector,
        count: usize,
        draining: &[usize],
        is_loaded: bool,
    ) -> [Option<usize>; 3] {
        for is_drained in [false, true].repeat(count) {
            let samples = (0..3).map(|index| QueueSample {
                delay: Duration::from_millis(if is_drained && draining.contains(&index) { 0 } else { 10 }),
                is_loaded,
                is_perturbing: false,
            });
            detector.add_samples(detector.interval_started_at + INTERVAL, INTERVAL, samples);
        }
        [0, 1, 2].map(|index| detector.find_group(index))
    }

    #[test]
    fn paths_are_grouped_while_their_queues_drain_together() {
        let detector = &mut BottleneckDetector::default();
        (0..3).for_each(|_| detector.add_path());
        assert_eq!(drain_queues(detector, 10, &[0, 1, 2], false), [None; 3], "the data ran out");
        assert_eq!(drain_queues(detector, 2, &[0, 2], true), [None; 3], "two falls may be a coincidence");
        assert_eq!(drain_queues(detector, 1, &[0, 2], true), [Some(0), None, Some(0)]);
        assert_eq!(drain_queues(detector, 2, &[0], true), [Some(0), None, Some(0)]);
        assert_eq!(drain_queues(detector, 1, &[0], true), [None; 3]);
    }
}
