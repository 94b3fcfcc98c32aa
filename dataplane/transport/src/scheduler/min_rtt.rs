//! MPTCP's default scheduler: the path with the lowest smoothed RTT that has window.

use super::candidate::Candidate;
use super::interface::Scheduler;

#[derive(Debug)]
pub(super) struct MinRtt;

impl Scheduler for MinRtt {
    fn rank_paths(&mut self, candidates: &mut [Candidate]) {
        candidates.sort_unstable_by_key(|candidate| candidate.rtt.mean);
    }
}
