//! The one queue of data to send again, whatever the cause: loss, reinjection, duplication or a tail loss probe.
//!
//! The causes differ only in their [`RetransmitTarget`]. Each target is a FIFO of its own, so a path finds its next
//! chunk without a scan.

use std::collections::VecDeque;

use super::buffer::Chunk;
use super::classes::PathConstraint;

/// Which paths send a chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RetransmitTarget {
    /// The best path that meets the constraint. For lost and reinjected data.
    BestPath(PathConstraint),
    /// The best path, once it has nothing else to send. For a redundant copy of a retransmission.
    IdlePath,
    /// The path at this index. For a class's duplicates, and for tail loss probes.
    Path(usize),
}

impl RetransmitTarget {
    #[inline]
    fn to_index(self) -> usize {
        match self {
            Self::BestPath(constraint) => constraint as usize,
            Self::IdlePath => 2,
            Self::Path(index) => 3 + index,
        }
    }

    /// A redundant copy is useful only soon after the original, so the oldest is dropped at this length.
    fn max_len(self) -> usize {
        match self {
            Self::BestPath(_) => usize::MAX,
            Self::IdlePath => 16,
            Self::Path(_) => 256,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct RetransmitQueue(Vec<VecDeque<Chunk>>);

impl RetransmitQueue {
    #[inline]
    pub fn chunk_count(&self, target: RetransmitTarget) -> usize {
        self.0.get(target.to_index()).map_or(0, VecDeque::len)
    }

    fn fifo_mut(&mut self, target: RetransmitTarget) -> &mut VecDeque<Chunk> {
        self.0.resize_with(self.0.len().max(target.to_index() + 1), VecDeque::new);
        &mut self.0[target.to_index()]
    }

    pub fn push_back(&mut self, target: RetransmitTarget, chunk: Chunk) {
        let fifo = self.fifo_mut(target);
        if fifo.len() >= target.max_len() {
            fifo.pop_front();
        }
        fifo.push_back(chunk);
    }

    pub fn push_front(&mut self, target: RetransmitTarget, chunk: Chunk) {
        self.fifo_mut(target).push_front(chunk);
    }

    #[inline]
    pub fn pop_front(&mut self, target: RetransmitTarget) -> Option<Chunk> {
        self.0.get_mut(target.to_index())?.pop_front()
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.0.iter().map(|fifo| fifo.capacity() * size_of::<Chunk>()).sum()
    }

    pub fn clear(&mut self, target: RetransmitTarget) {
        self.fifo_mut(target).clear();
    }
}
