//! Each path that has window in turn.

use super::candidate::Candidate;
use super::interface::Scheduler;

#[derive(Debug, Default)]
pub(super) struct RoundRobin {
    last_index: usize,
}

impl Scheduler for RoundRobin {
    fn rank_paths(&mut self, candidates: &mut [Candidate]) {
        candidates.sort_unstable_by_key(|candidate| (candidate.index <= self.last_index, candidate.index));
    }

    fn on_sent(&mut self, candidates: &mut [Candidate], rank: usize) {
        self.last_index = candidates[rank].index;
        self.rank_paths(candidates);
    }
}
