//! The usable paths in the order in which they are offered data.

use std::ops::Deref;

use super::candidate::Candidate;
use super::ecf::Ecf;
use super::interface::Scheduler;
use super::min_rtt::MinRtt;
use super::queue_aware::QueueAware;
use super::queue_aware_paper::QueueAwarePaper;
use super::round_robin::RoundRobin;
use crate::settings::SchedulerKind;
use crate::{Duration, Rate};

/// The backlog, as a delay at the primary paths' rate, from which an overflow path is used.
const OVERFLOW_DELAY: Duration = Duration::from_millis(25);

/// Dereferences to the candidates, best first. Primary paths precede all others.
#[derive(Debug)]
pub struct PathRanking {
    scheduler: Box<dyn Scheduler>,
    primary_count: usize,
    candidates: Vec<Candidate>,
}

impl PathRanking {
    pub fn new(kind: SchedulerKind) -> Self {
        let scheduler: Box<dyn Scheduler> = match kind {
            SchedulerKind::QueueAware => Box::new(QueueAware),
            SchedulerKind::QueueAwarePaper => Box::new(QueueAwarePaper::default()),
            SchedulerKind::MinRtt => Box::new(MinRtt),
            SchedulerKind::Ecf => Box::new(Ecf),
            SchedulerKind::RoundRobin => Box::new(RoundRobin::default()),
        };
        Self { scheduler, primary_count: 0, candidates: Vec::with_capacity(2) }
    }

    /// Replaces the candidates, and ranks them.
    #[inline]
    pub fn update(&mut self, candidates: impl IntoIterator<Item = Candidate>) {
        self.candidates.clear();
        self.candidates.extend(candidates);
        self.primary_count = self.iter().filter(|candidate| candidate.is_primary).count();
        if self.primary_count == self.len() {
            return self.scheduler.rank_paths(&mut self.candidates);
        }
        self.candidates.sort_unstable_by_key(|candidate| (!candidate.is_primary, candidate.is_degraded));
        let healthy_count = self.candidates.partition_point(|candidate| !candidate.is_degraded);
        let usable_count = if healthy_count == 0 { self.len() } else { healthy_count };
        let (usable, degraded) = self.candidates.split_at_mut(usable_count);
        degraded.iter_mut().for_each(|candidate| candidate.min_backlog = Candidate::EXCLUDED);
        let (primaries, others) = usable.split_at_mut(self.primary_count);
        self.scheduler.rank_paths(primaries);
        self.scheduler.rank_paths(others);

        let included = primaries.iter().filter(|candidate| !candidate.is_excluded());
        let Some(slowest) = included.clone().max_by_key(|candidate| candidate.delay) else { return };
        let total_rate = included.fold(Rate::ZERO, |total, candidate| total + candidate.rate);
        // The queue budget is computed from delays, so each delay is raised to match its `min_backlog`.
        for other in others.iter_mut().filter(|other| !other.is_excluded()) {
            other.delay = other.delay.max(slowest.delay + OVERFLOW_DELAY);
            other.min_delay = other.min_delay.max(slowest.min_delay + OVERFLOW_DELAY);
            other.min_backlog += slowest.min_backlog + total_rate * (other.delay - slowest.delay);
        }
    }

    /// Handles a data packet on the path at `index`, which may reorder the paths of its role.
    #[inline]
    pub fn on_sent(&mut self, index: usize) {
        let Some(rank) = self.find_rank(index) else { return };
        let (primaries, others) = self.candidates.split_at_mut(self.primary_count);
        match rank.checked_sub(self.primary_count) {
            None => self.scheduler.on_sent(primaries, rank),
            Some(rank) => self.scheduler.on_sent(others, rank),
        }
    }

    pub fn on_rtt_sample(&mut self, index: usize, rtt: Duration, port_delay: Duration) {
        self.scheduler.on_rtt_sample(index, rtt, port_delay);
    }

    #[inline]
    pub fn find_rank(&self, index: usize) -> Option<usize> {
        self.iter().position(|candidate| candidate.index == index)
    }

    /// The candidates that are not excluded.
    #[inline]
    pub fn included(&self) -> impl Iterator<Item = &Candidate> + Clone {
        self.iter().filter(|candidate| !candidate.is_excluded())
    }

    /// The rank of an excluded path that is nearer than all others. It is too narrow for bulk data, but suits a call.
    #[inline]
    pub fn find_narrow_nearest(&self) -> Option<usize> {
        let best = self.first()?;
        let nearer = self
            .iter()
            .enumerate()
            .filter(|(_, path)| path.is_excluded() && path.is_primary && path.delay < best.delay);
        nearer.min_by_key(|(_, path)| path.delay).map(|(rank, _)| rank)
    }

    pub fn total_rate(&self) -> Rate {
        self.included().fold(Rate::ZERO, |total, candidate| total + candidate.rate)
    }
}

impl Deref for PathRanking {
    type Target = [Candidate];

    #[inline]
    fn deref(&self) -> &[Candidate] {
        &self.candidates
    }
}
