//! QueueAware as published (Shreedhar, Mohan, Kaul and Kangasharju): the minimum of `(n + 1) S`, where `n` is the
//! length of the path's device queue, and the service time `S` is its smoothed RTT less the delay in that queue.

use super::candidate::Candidate;
use super::interface::Scheduler;
use crate::Duration;
use crate::wire::PathId;

#[derive(Debug, Default)]
pub(super) struct QueueAwarePaper {
    service_times: [Option<Duration>; PathId::COUNT],
}

impl Scheduler for QueueAwarePaper {
    fn rank_paths(&mut self, candidates: &mut [Candidate]) {
        candidates.sort_unstable_by_key(|candidate| {
            self.service_times[candidate.index].unwrap_or(candidate.rtt.mean)
                * (candidate.queued_frames as u64 + 1)
        });
    }

    fn on_sent(&mut self, candidates: &mut [Candidate], rank: usize) {
        candidates[rank].queued_frames += 1;
        self.rank_paths(candidates);
    }

    fn on_rtt_sample(&mut self, index: usize, rtt: Duration, port_delay: Duration) {
        // The paper's S = 0.8 S + 0.2 (RTT - W).
        let sample = rtt - port_delay;
        self.service_times[index] =
            Some(self.service_times[index].unwrap_or(sample).smooth_toward(sample, 5));
    }
}
