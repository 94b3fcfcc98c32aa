//! One source of a fetch: its paths, and the pieces that are assigned to it.

use std::collections::VecDeque;

use super::chunk::{CHUNK_LEN, ChunkId, PIECE_LEN, PieceRequest};
use crate::congestion::{CoupledIncrease, create_controller};
use crate::measurement::OneWayDelay;
use crate::recovery::{CongestionEvent, Liveness, PacketKind, PacketOutcome, ReceivedPackets, Subflow};
use crate::scheduler::{Candidate, PathRanking};
use crate::settings::{ControllerKind, Group, SchedulerKind};
use crate::wire::PathId;
use crate::{Duration, Instant, Rate};

/// The size of the response to a probe.
const PROBE_SIZE: usize = 50;

#[derive(Debug)]
pub(super) struct FetchPath {
    pub subflow: Subflow<ChunkId>,
    pub group: Group,
    responses: ReceivedPackets,
    has_new_responses: bool,
    is_probe_due: bool,
}

impl FetchPath {
    pub fn new(controller: ControllerKind, group: Group, member_count: usize) -> Self {
        // The rate model needs one-way delays to tell its group's queue from a competitor's, and a fetch has none.
        let kind = if controller == ControllerKind::Auto && member_count > 1 {
            ControllerKind::Eln
        } else {
            controller
        };
        let mut subflow = Subflow::new(create_controller(kind), CHUNK_LEN);
        if group.has_friendly_slow_start() {
            subflow.share_initial_window(member_count);
        }
        Self {
            subflow,
            group,
            responses: ReceivedPackets::default(),
            has_new_responses: false,
            is_probe_due: true,
        }
    }
}

#[derive(Debug)]
struct PartialPiece {
    piece: u32,
    bytes: Vec<u8>,
    is_received: [bool; PIECE_LEN.div_ceil(CHUNK_LEN)],
    missing_count: usize,
}

#[derive(Debug)]
pub(super) struct Source {
    /// Empty once the source is closed.
    paths: Vec<FetchPath>,
    /// Oldest first.
    pieces: VecDeque<PartialPiece>,
    /// The chunks to request, retransmissions first. Some may have arrived meanwhile.
    request_queue: VecDeque<ChunkId>,
    ranking: PathRanking,
    /// When it last sent data, or was assigned a piece after having none.
    progress_at: Instant,
}

impl Source {
    pub fn new(now: Instant, paths: impl Iterator<Item = FetchPath>) -> Self {
        // ECF considers the remaining bytes, and so keeps the end of a file off a slow path.
        let (paths, ranking) = (paths.take(PathId::COUNT).collect(), PathRanking::new(SchedulerKind::Ecf));
        Self { paths, pieces: VecDeque::new(), request_queue: VecDeque::new(), ranking, progress_at: now }
    }

    pub fn paths(&self) -> &[FetchPath] {
        &self.paths
    }

    pub fn paths_mut(&mut self) -> &mut [FetchPath] {
        &mut self.paths
    }

    pub fn assigned_pieces(&self) -> impl Iterator<Item = PieceRequest> {
        self.pieces.iter().map(|partial| PieceRequest { piece: partial.piece, len: partial.bytes.len() })
    }

    /// The time that its assigned pieces will still take.
    pub fn estimate_remaining_time(&self) -> Duration {
        self.ranking
            .total_rate()
            .transfer_time(CHUNK_LEN * self.pieces.iter().map(|partial| partial.missing_count).sum::<usize>())
    }

    /// Since when a response has been outstanding, if one is.
    pub fn waiting_since(&self) -> Option<Instant> {
        let is_waiting = !self.pieces.is_empty() || self.ranking.is_empty();
        (is_waiting && !self.paths.is_empty()).then_some(self.progress_at)
    }

    pub fn assign_piece(&mut self, now: Instant, PieceRequest { piece, len }: PieceRequest) {
        if self.pieces.is_empty() {
            self.progress_at = now;
        }
        let missing_count = len.div_ceil(CHUNK_LEN);
        self.request_queue.extend((0..missing_count as u8).map(|index| ChunkId { piece, index }));
        self.pieces.push_back(PartialPiece {
            piece,
            bytes: vec![0; len],
            is_received: [false; _],
            missing_count,
        });
    }

    pub fn cancel_piece(&mut self, piece: u32) {
        self.pieces.retain(|partial| partial.piece != piece);
    }

    /// Closes its paths, and returns its unfinished pieces.
    pub fn close(&mut self) -> Vec<PieceRequest> {
        let unfinished = self.assigned_pieces().collect();
        (self.paths, self.pieces, self.request_queue) = Default::default();
        self.ranking.update([]);
        unfinished
    }

    /// Returns the piece of `chunk`, if that chunk is still missing.
    fn find_incomplete(&mut self, chunk: ChunkId) -> Option<&mut PartialPiece> {
        let partial = self.pieces.iter_mut().rfind(|partial| partial.piece == chunk.piece)?;
        (partial.is_received.get(usize::from(chunk.index)) == Some(&false)).then_some(partial)
    }

    pub fn on_chunk(
        &mut self,
        now: Instant,
        path_index: usize,
        number: u64,
        chunk: ChunkId,
        bytes: &[u8],
    ) -> Option<Vec<u8>> {
        let path = self.paths.get_mut(path_index).filter(|path| number < path.subflow.next_number())?;
        if !path.responses.is_replay(number) {
            path.responses.insert(now, number, true);
            path.has_new_responses = true;
        }
        let partial = self.find_incomplete(chunk)?;
        let destination = partial.bytes.chunks_mut(CHUNK_LEN).nth(chunk.index.into());
        destination.filter(|destination| destination.len() == bytes.len())?.copy_from_slice(bytes);
        partial.is_received[usize::from(chunk.index)] = true;
        partial.missing_count -= 1;
        let complete = (partial.missing_count == 0).then(|| std::mem::take(&mut partial.bytes));
        self.progress_at = now;
        complete
    }

    /// Handles a path's responses and timeouts. Returns its congestion event, if it has one.
    pub fn update_path(
        &mut self,
        now: Instant,
        path_index: usize,
        increase: CoupledIncrease,
    ) -> Option<CongestionEvent> {
        let (path, queue) = (&mut self.paths[path_index], &mut self.request_queue);
        let mut report = |outcome: PacketOutcome<ChunkId>| {
            if !outcome.is_acked {
                queue.push_front(outcome.token);
            }
        };
        if std::mem::take(&mut path.has_new_responses)
            && let Some(ack) = path.responses.create_ack(now)
        {
            // Requests are too small to queue, so any increase in the RTT is in the data's direction.
            path.subflow.on_ack(now, &ack, increase, |_, rtt| OneWayDelay::new(rtt), &mut report);
        }
        if now >= path.subflow.next_timeout() {
            path.is_probe_due |= path.subflow.on_timeout(now, &mut report);
        }
        if path.subflow.liveness() >= Liveness::PtoExpired {
            path.subflow.mark_unacked_for_reinjection(now);
            std::iter::from_fn(|| path.subflow.pop_reinjection()).for_each(|chunk| queue.push_front(chunk));
        }
        path.subflow.take_congestion_event()
    }

    pub fn rank_paths(&mut self) {
        let usable =
            self.paths.iter().enumerate().filter(|(_, path)| path.subflow.liveness() <= Liveness::PtoExpired);
        self.ranking.update(usable.map(|(index, path)| Candidate::new(index, &path.subflow, 0, Rate::ZERO)));
    }

    /// Returns the path that may send the next request, given the bytes that no source has been assigned.
    pub fn select_path(&self, now: Instant, unassigned_bytes: usize) -> Option<usize> {
        let backlog = unassigned_bytes + self.request_queue.len() * CHUNK_LEN;
        let is_ready = |path: &&Candidate| {
            backlog >= path.min_backlog && self.paths[path.index].subflow.ready_at() <= now
        };
        self.paths
            .iter()
            .position(|path| path.is_probe_due)
            .or_else(|| Some(self.ranking.iter().find(is_ready)?.index))
    }

    /// Returns a path's next request and its number, unless the source needs another piece first.
    pub fn create_request(&mut self, now: Instant, path_index: usize) -> Option<(u64, ChunkId)> {
        let (chunk, size, kind) = if std::mem::take(&mut self.paths[path_index].is_probe_due) {
            (ChunkId::PROBE, PROBE_SIZE, PacketKind::Probe)
        } else {
            let mut chunk = self.request_queue.pop_front()?;
            while self.find_incomplete(chunk).is_none() {
                chunk = self.request_queue.pop_front()?;
            }
            (chunk, CHUNK_LEN, PacketKind::Data)
        };
        let subflow = &mut self.paths[path_index].subflow;
        let number = subflow.next_number();
        subflow.on_sent(now, size, kind, chunk);
        Some((number, chunk))
    }
}
