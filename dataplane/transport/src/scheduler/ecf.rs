//! Earliest Completion First (Lim, Nahum, Towsley and Gibbens), without its hysteresis.
//!
//! With a backlog of `k`, ECF waits for the fast path `f` instead of using the slow path `s` if
//! `(1 + max(k, w_f) / w_f) RTT_f < RTT_s + d` and `(max(k, w_s) / w_s) RTT_s >= 2 RTT_f + d`, where `d` is the
//! larger RTT deviation. `min_backlog` is the first inequality solved for `k`.

use super::candidate::Candidate;
use super::interface::Scheduler;
use super::min_rtt::MinRtt;

#[derive(Debug)]
pub(super) struct Ecf;

impl Scheduler for Ecf {
    fn rank_paths(&mut self, candidates: &mut [Candidate]) {
        MinRtt.rank_paths(candidates);
        let Some((fast, slower)) = candidates.split_first_mut() else { return };
        for slow in slower {
            let deviation = fast.rtt.deviation.max(slow.rtt.deviation);
            if slow.rtt.mean >= fast.rtt.mean * 2 + deviation {
                slow.min_backlog =
                    (fast.window as f64 * ((slow.rtt.mean + deviation) / fast.rtt.mean - 1.0)) as usize;
            }
        }
    }
}
