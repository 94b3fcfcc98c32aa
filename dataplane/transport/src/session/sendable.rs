//! Decides what a path may put in its next datagram, from its rank, its window and the backlog.

use crate::Instant;
use crate::path::PathSet;
use crate::recovery::Liveness;
use crate::scheduler::{Candidate, PathRanking, PathSpan};
use crate::stream::{PathConstraint, Priority, RetransmitTarget, SendStreams, SendableNewData};

/// The kinds of data that a datagram may carry, in the order in which they are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct SendableFrames {
    /// The path whose marked packets this one reinjects.
    pub reinject_from: Option<usize>,
    pub duplicates: bool,
    pub redundant_retransmits: bool,
    /// Indexed by [`PathConstraint`].
    pub retransmits: [bool; 2],
    pub new_data: SendableNewData,
    /// Whether elastic flows must wait for another path.
    pub is_inelastic_only: bool,
    pub padding: bool,
}

impl SendableFrames {
    #[inline]
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

/// The state from which [`SendableFrames`] follow.
#[derive(Debug, Clone, Copy)]
pub(super) struct SendPolicy<'a> {
    pub now: Instant,
    pub paths: &'a PathSet,
    pub ranking: &'a PathRanking,
    pub span: &'a PathSpan,
    pub streams: &'a SendStreams,
}

impl SendPolicy<'_> {
    /// What the path at `rank` may send now.
    #[inline]
    pub fn find_sendable_now(self, rank: usize) -> SendableFrames {
        let path = &self.paths[self.ranking[rank].index];
        if !path.has_port_capacity() || path.subflow().urgent_ready_at() > self.now {
            return SendableFrames::default();
        }
        self.find_sendable(rank, path.subflow().ready_at() <= self.now)
    }

    /// Returns the index of a narrow path, if it is the nearest and the next packet is of a sparse, inelastic flow. An
    /// elastic flow would take its RTT for that of the whole bond.
    #[inline]
    pub fn find_narrow_path(self) -> Option<(usize, SendableFrames)> {
        let new_data =
            [[self.streams.has_new_data(PathConstraint::Any, Priority::Sparse), false], [false; 2]];
        self.streams.peek_flow(new_data).filter(|(flow, _)| !flow.is_elastic())?;
        let index = self.ranking[self.ranking.find_narrow_nearest()?].index;
        (self.paths[index].has_port_capacity() && self.paths[index].subflow().urgent_ready_at() <= self.now)
            .then(|| {
                (index, SendableFrames { new_data, is_inelastic_only: true, ..SendableFrames::default() })
            })
    }

    /// The earliest time before `limit` at which a pacer releases data, or else `limit`.
    pub fn find_next_send_time(self, mut limit: Instant) -> Instant {
        for (rank, path) in self.ranking.iter().map(|candidate| &self.paths[candidate.index]).enumerate() {
            for (has_window, at) in
                [(false, path.subflow().urgent_ready_at()), (true, path.subflow().ready_at())]
            {
                if at < limit && path.has_port_capacity() && !self.find_sendable(rank, has_window).is_empty()
                {
                    limit = at;
                }
            }
        }
        limit
    }

    /// What the path at `rank` may send if it `has_window`, or else from its reserve for urgent data.
    #[inline]
    fn find_sendable(self, rank: usize, has_window: bool) -> SendableFrames {
        let (Self { paths, ranking, span, streams, .. }, candidate) = (self, &self.ranking[rank]);
        let (&Candidate { index, min_backlog, packet_size, .. }, path) = (candidate, &paths[candidate.index]);
        let is_metered = path.settings().metered;
        let backlog = streams.backlog() - if is_metered { streams.unmetered_backlog() } else { 0 };
        let justifies_path = |packet_count: usize, min_backlog| {
            min_backlog == 0 || has_window && packet_count * packet_size >= min_backlog
        };

        let mut sendable = SendableFrames {
            duplicates: streams.retransmit_count(RetransmitTarget::Path(index)) > 0,
            redundant_retransmits: has_window
                && min_backlog == 0
                && streams.backlog() == 0
                && streams.retransmit_count(RetransmitTarget::IdlePath) > 0,
            padding: has_window && path.needs_padding(),
            ..SendableFrames::default()
        };
        let mut allow = |constraint: PathConstraint, min_backlog| {
            let retransmit_count = streams.retransmit_count(RetransmitTarget::BestPath(constraint));
            let [has_sparse, has_bulk] =
                [Priority::Sparse, Priority::Bulk].map(|priority| streams.has_new_data(constraint, priority));
            let justifies_backlog = has_window && backlog >= min_backlog;
            let takes_bulk = justifies_backlog || has_window && span.contains(candidate);
            sendable.retransmits[constraint as usize] =
                retransmit_count > 0 && justifies_path(retransmit_count, min_backlog);
            sendable.new_data[constraint as usize] =
                [has_sparse && (min_backlog == 0 || justifies_backlog && !has_bulk), has_bulk && takes_bulk];
        };
        allow(PathConstraint::Any, min_backlog);
        if !is_metered
            && streams.unmetered_backlog()
                + streams.retransmit_count(RetransmitTarget::BestPath(PathConstraint::Unmetered))
                > 0
        {
            let is_best_unmetered =
                ranking[..rank].iter().all(|better| paths[better.index].settings().metered);
            allow(PathConstraint::Unmetered, if is_best_unmetered { 0 } else { min_backlog });
        }
        if has_window && path.liveness() == Liveness::Up {
            sendable.reinject_from = (0..paths.len()).find(|&other| {
                let packet_count = paths[other].subflow().reinjection_count();
                // The best path that is up always reinjects, even from a path that outranks it.
                let is_best = || {
                    ranking[..rank]
                        .iter()
                        .all(|better| better.index == other || paths[better.index].liveness() != Liveness::Up)
                };
                packet_count > 0 && other != index && (justifies_path(packet_count, min_backlog) || is_best())
            });
        }
        sendable
    }
}
