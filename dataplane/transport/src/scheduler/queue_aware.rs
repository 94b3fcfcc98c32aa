//! The default scheduler: each byte takes the path on which it is predicted to arrive first.
//!
//! A slower path is used only while the faster ones would need longer for the backlog than its extra delay. Below
//! that backlog, waiting for them is faster, and keeps the inner flow's RTT low.

use super::candidate::Candidate;
use super::interface::Scheduler;
use crate::{Duration, Rate};

/// Smaller differences in delay are noise.
const DELAY_TOLERANCE: Duration = Duration::from_millis(1);
/// A path must add 1 % of rate for every this many % by which it increases the RTT.
const MAX_RTT_INCREASE_PER_GAIN: f64 = 25.0;
/// Added to the RTT in that comparison, because an increase of a short RTT is harmless.
const RTT_OFFSET: Duration = Duration::from_millis(20);
/// A path with less than this fraction of another's rate is excluded at any delay. One burst would occupy it for
/// longer than its rate could compensate.
const MIN_RATE_FRACTION: f64 = 1.0 / 25.0;
/// A path below this rate (25 ms per packet) is excluded if it is nearer than one with four times its rate. It
/// would carry all ACKs, and they would saturate it.
const MIN_NEAR_PATH_RATE: Rate = Rate::from_mbps(0.5);
/// From this receive rate, the peer's choice of paths reveals their capacities.
const MIN_INFORMATIVE_RECEIVE_RATE: Rate = Rate::from_mbps(2.0);

#[derive(Debug)]
pub(super) struct QueueAware;

/// Whether `path` has too little capacity beside the paths with the highest send rate and receive rate.
fn is_negligible(path: &Candidate, widest: &Candidate, busiest: &Candidate) -> bool {
    let min_near_rate = if widest.is_rate_measured {
        MIN_NEAR_PATH_RATE.min(widest.rate.mul_f64(0.25))
    } else {
        MIN_NEAR_PATH_RATE
    };
    let is_narrow = path.rate < widest.rate.mul_f64(MIN_RATE_FRACTION)
        || path.min_delay < widest.min_delay && path.rate < min_near_rate;
    // The peer fills nearer paths first, so a nearer one that it avoids is narrow. Our ACKs alone may never
    // measure that.
    let min_receive_rate = busiest.receive_rate.mul_f64(MIN_RATE_FRACTION);
    let is_avoided_by_peer = path.min_delay < busiest.min_delay
        && busiest.receive_rate > MIN_INFORMATIVE_RECEIVE_RATE
        && path.receive_rate < min_receive_rate;
    path.is_rate_measured && is_narrow
        || is_avoided_by_peer && (!path.is_rate_measured || path.rate < min_receive_rate)
}

impl Scheduler for QueueAware {
    fn rank_paths(&mut self, candidates: &mut [Candidate]) {
        let Some(&widest) = candidates.iter().max_by_key(|path| (!path.is_rate_measured, path.rate)) else {
            return;
        };
        let busiest = *candidates.iter().max_by_key(|path| path.receive_rate).unwrap_or(&widest);
        candidates.sort_unstable_by_key(|path| (is_negligible(path, &widest, &busiest), path.delay));
        let Some((fastest, slower)) = candidates.split_first_mut() else { return };

        // These describe the paths that are in use so far.
        let (mut total_rate, mut max_delay, mut min_backlog): (Rate, _, _) =
            (fastest.rate, fastest.delay + DELAY_TOLERANCE, 0);
        for path in slower {
            let extra_delay = path.delay - max_delay;
            let rtt_increase = extra_delay / (fastest.rtt.mean + (max_delay - fastest.delay) + RTT_OFFSET);
            if is_negligible(path, &widest, &busiest)
                || path.rate / total_rate * MAX_RTT_INCREASE_PER_GAIN < rtt_increase
            {
                path.min_backlog = Candidate::EXCLUDED;
                continue;
            }
            // A path in startup sends at a multiple of its estimate.
            min_backlog += total_rate * extra_delay * if fastest.is_rate_measured { 1 } else { 3 };
            path.min_backlog = min_backlog;
            (total_rate, max_delay) = (total_rate + path.rate, max_delay + extra_delay);
        }
    }
}
