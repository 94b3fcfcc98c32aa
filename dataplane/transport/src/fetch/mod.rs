//! mmTP's receiver, which pulls the pieces of one file from several sources, over several paths each.
//!
//! Each path is a subflow whose packets are chunk requests and whose acknowledgements are the chunks. The receiver
//! therefore sets every rate, and can couple paths to different sources. Each piece comes from one source, which is
//! at fault if the piece fails verification.

mod chunk;
mod source;

use std::collections::VecDeque;

use self::chunk::PieceRequest;
pub use self::chunk::{CHUNK_LEN, ChunkId, PIECE_LEN};
use self::source::{FetchPath, Source};
use crate::congestion::CoupledIncrease;
use crate::settings::{ControllerKind, Coupling, Group};
use crate::{Duration, Instant};

/// A source that leaves its requests unanswered for this long is closed.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(5);

/// Identifies one path to one source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FetchPathId {
    /// The source's index.
    pub source: usize,
    /// The path's index within the source.
    pub path: usize,
}

/// The state of one fetch.
#[derive(Debug)]
pub struct Fetch {
    sources: Vec<Source>,
    unassigned: VecDeque<PieceRequest>,
}

impl Fetch {
    /// Creates a fetch from `sources`, each given as the groups of its paths.
    pub fn new(now: Instant, controller: ControllerKind, sources: &[Vec<Group>]) -> Self {
        let count_members =
            |group: &Group| sources.iter().flatten().filter(|other| other.id == group.id).count();
        let create_source = |groups: &Vec<Group>| {
            Source::new(
                now,
                groups.iter().map(|group| FetchPath::new(controller, *group, count_members(group))),
            )
        };
        Self { sources: sources.iter().map(create_source).collect(), unassigned: VecDeque::new() }
    }

    /// Queues a piece of `len` bytes, from 1 to [`PIECE_LEN`].
    pub fn request_piece(&mut self, piece: u32, len: usize) {
        self.unassigned.push_back(PieceRequest { piece, len });
    }

    /// Handles the response to request `number`. Returns the piece if it is now complete.
    pub fn on_chunk(
        &mut self,
        now: Instant,
        id: FetchPathId,
        number: u64,
        chunk: ChunkId,
        bytes: &[u8],
    ) -> Option<Vec<u8>> {
        let piece = self.sources.get_mut(id.source)?.on_chunk(now, id.path, number, chunk, bytes)?;
        self.sources.iter_mut().for_each(|source| source.cancel_piece(chunk.piece));
        Some(piece)
    }

    /// Stops using a source, and reassigns its pieces.
    pub fn close_source(&mut self, index: usize) {
        for request in self.sources[index].close() {
            if self.sources.iter().flat_map(Source::assigned_pieces).all(|other| other.piece != request.piece)
            {
                self.unassigned.push_front(request);
            }
        }
    }

    /// Closes a source that has timed out, and returns its index.
    pub fn close_stalled_source(&mut self, now: Instant) -> Option<usize> {
        let stalled = self
            .sources
            .iter()
            .position(|source| source.waiting_since().is_some_and(|since| now - since > SOURCE_TIMEOUT));
        stalled.inspect(|&index| self.close_source(index))
    }

    fn paths(&self) -> impl Iterator<Item = (FetchPathId, &FetchPath)> + Clone {
        let sources = self.sources.iter().map(Source::paths).enumerate();
        sources.flat_map(|(source, paths)| {
            paths.iter().enumerate().map(move |(path, state)| (FetchPathId { source, path }, state))
        })
    }

    /// Processes responses and timeouts, and calls `send` for each request that is due. A path's requests have
    /// consecutive numbers.
    pub fn send_requests(&mut self, now: Instant, mut send: impl FnMut(FetchPathId, u64, ChunkId)) {
        for source in 0..self.sources.len() {
            (0..self.sources[source].paths().len())
                .for_each(|path| self.update_path(now, FetchPathId { source, path }));
        }
        for source in 0..self.sources.len() {
            let unassigned_bytes = self.unassigned.len() * PIECE_LEN;
            self.sources[source].rank_paths();
            while let Some(path) = self.sources[source].select_path(now, unassigned_bytes) {
                if let Some((number, chunk)) = self.sources[source].create_request(now, path) {
                    send(FetchPathId { source, path }, number, chunk);
                } else if let Some(request) =
                    self.unassigned.pop_front().or_else(|| self.find_endgame_piece(source))
                {
                    self.sources[source].assign_piece(now, request);
                } else {
                    break;
                }
            }
            self.sources[source].paths_mut().iter_mut().for_each(|path| path.subflow.on_idle(now));
        }
    }

    fn update_path(&mut self, now: Instant, id: FetchPathId) {
        let FetchPath { subflow, group, .. } = &self.sources[id.source].paths()[id.path];
        let others = self
            .paths()
            .filter(|(other, path)| *other != id && path.group.id == group.id && path.subflow.is_active());
        let increase = CoupledIncrease::compute(
            group,
            subflow.to_group_member(),
            others.map(|(_, path)| path.subflow.to_group_member()),
        );
        let group = *group;
        if let Some(event) = self.sources[id.source].update_path(now, id.path, increase)
            && group.coupling == Coupling::Nmcc
        {
            for (source, paths) in self.sources.iter_mut().map(Source::paths_mut).enumerate() {
                for (path, member) in paths.iter_mut().enumerate() {
                    if member.group.id == group.id && id != (FetchPathId { source, path }) {
                        member.subflow.on_group_congestion(now, event);
                    }
                }
            }
        }
    }

    /// Returns a piece that an idle source should fetch as well, so that a slow source does not delay completion.
    fn find_endgame_piece(&self, index: usize) -> Option<PieceRequest> {
        let idle = Some(&self.sources[index]).filter(|source| source.assigned_pieces().next().is_none())?;
        let others = self.sources.iter().filter(|other| !std::ptr::eq(*other, idle));
        others.max_by_key(|other| other.estimate_remaining_time())?.assigned_pieces().next()
    }

    /// When to call [`Fetch::send_requests`] again, unless a chunk arrives first.
    pub fn next_timeout(&self, now: Instant) -> Instant {
        let paced = self.paths().map(|(_, path)| path.subflow.ready_at()).filter(|&at| at > now);
        self.paths().map(|(_, path)| path.subflow.next_timeout()).chain(paced).min().unwrap_or(Instant::NEVER)
    }
}
