//! Selects the paths and times for the frames that are due with or without data.
//!
//! A path's ACKs travel on that path while it responds, and otherwise on the best path that is up. The fastest path also
//! adds every path's ACK to the datagrams that it sends anyway, and sends a datagram for that alone if it is much
//! faster. This shortens a slow path's feedback loop without making it depend on another path.

use crate::path::{ACK_THINNING_DELAY, AckRoute, Path, PathSet};
use crate::recovery::Liveness;
use crate::scheduler::PathRanking;
use crate::wire::{Ack, FrameWriter};
use crate::{Duration, Instant};

/// The delay that a copy of an ACK must save to justify a datagram.
const MIN_ACK_SPEEDUP: Duration = Duration::from_millis(15);
/// The space that ACKs leave for the other control frames.
const RESERVED_LEN: usize = 64;

/// Returns the path that must carry the ACKs of the path at `index`.
#[inline]
fn select_ack_path(paths: &PathSet, ranking: &PathRanking, index: usize) -> usize {
    // One PTO may be no more than a lost PING, and moving the ACKs to a slower path would cause one at the peer.
    let is_usable =
        |choice: usize, liveness| paths[choice].liveness() <= liveness && paths[choice].has_port_capacity();
    if is_usable(index, Liveness::PtoExpired) {
        return index;
    }
    ranking
        .iter()
        .map(|candidate| candidate.index)
        .find(|&choice| is_usable(choice, Liveness::Up))
        .unwrap_or(index)
}

/// Returns the fastest path, if it would deliver the ACKs of `path` much sooner.
#[inline]
fn find_faster_ack_path(paths: &PathSet, ranking: &PathRanking, path: &Path) -> Option<usize> {
    let (delay, index) = ranking.first().map(|fastest| (fastest.delay, fastest.index))?;
    let is_beneficial = path.subflow().estimates().min_one_way_delay > delay + MIN_ACK_SPEEDUP
        && paths[index].subflow().estimates().queue_delay < ACK_THINNING_DELAY
        && (path.settings().metered || !paths[index].settings().metered);
    is_beneficial.then_some(index)
}

/// Returns the time and the path of the earliest control frame whose port has capacity.
#[inline]
pub(super) fn find_next_control_frame(
    now: Instant,
    paths: &PathSet,
    ranking: &PathRanking,
) -> Option<(Instant, usize)> {
    let mut earliest = None;
    for (index, path) in paths.iter().enumerate().filter(|(_, path)| path.has_send_keys()) {
        let ack = path.pending_acks().deadline().map(|at| (at, select_ack_path(paths, ranking, index)));
        let copy = path
            .pending_acks()
            .copy_deadline()
            .and_then(|at| Some((at, find_faster_ack_path(paths, ranking, path)?)));
        for frame in [Some((path.next_control_frame_time(now), index)), ack, copy].into_iter().flatten() {
            if paths[frame.1].has_port_capacity() && earliest.is_none_or(|earliest| frame < earliest) {
                earliest = Some(frame);
            }
        }
    }
    earliest
}

/// Writes the ACKs that a datagram on the path at `index` should carry.
#[inline]
pub(super) fn write_acks(
    now: Instant,
    paths: &mut PathSet,
    ranking: &PathRanking,
    index: usize,
    writer: &mut FrameWriter,
) {
    let is_fastest = ranking.first().is_some_and(|fastest| fastest.index == index);
    // The path's own ACK comes first, so that it always fits.
    for other in (index..paths.len()).chain(0..index) {
        let pending = paths[other].pending_acks();
        let is_regular = pending.deadline().is_some() && select_ack_path(paths, ranking, other) == index;
        let route = AckRoute { is_same_path: other == index, is_regular, is_fastest };
        if pending.is_needed_on(route) && writer.remaining() >= Ack::MAX_LEN + RESERVED_LEN {
            paths[other].write_ack(now, route, writer);
        }
    }
}
