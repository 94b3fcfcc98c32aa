//! The interface of a scheduler.

use std::fmt::Debug;

use super::candidate::Candidate;
use crate::Duration;

pub(super) trait Scheduler: Debug + Send {
    /// Sorts `candidates`, best first, and sets their `min_backlog`, which starts at zero.
    fn rank_paths(&mut self, candidates: &mut [Candidate]);

    /// Handles a data packet on the candidate at `rank`, and may reorder `candidates`.
    fn on_sent(&mut self, _candidates: &mut [Candidate], _rank: usize) {}

    /// Handles an RTT sample of the path at `index`, of which `port_delay` was spent in its port's queue.
    fn on_rtt_sample(&mut self, _index: usize, _rtt: Duration, _port_delay: Duration) {}
}
