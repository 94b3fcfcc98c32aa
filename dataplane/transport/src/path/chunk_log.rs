//! Records which stream data each datagram in flight carries.

use std::collections::VecDeque;

use crate::prefetch::prefetch_ends;
use crate::stream::{Chunk, FrameRange};

/// The token that a subflow keeps for a datagram.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SentContents {
    pub(super) frames: FrameRange,
    pub(super) is_mtu_probe: bool,
    /// The sequence number of its first chunk in the [`ChunkLog`].
    first_chunk: u32,
    chunk_count: u16,
}

/// The chunks of a path's datagrams in flight, in send order.
#[derive(Debug, Default)]
pub(super) struct ChunkLog {
    chunks: VecDeque<Chunk>,
    /// The sequence number of the front chunk. It wraps.
    first_chunk: u32,
    /// The chunks from this index on belong to the datagram that is being built.
    committed_len: usize,
}

impl ChunkLog {
    /// The queue to which the datagram that is being built appends its chunks.
    #[inline]
    pub fn appender(&mut self) -> &mut VecDeque<Chunk> {
        &mut self.chunks
    }

    #[inline]
    pub fn has_uncommitted(&self) -> bool {
        self.chunks.len() > self.committed_len
    }

    /// Assigns the appended chunks to a datagram, and returns its token.
    #[inline]
    pub fn commit(&mut self, frames: FrameRange, is_mtu_probe: bool) -> SentContents {
        let start = std::mem::replace(&mut self.committed_len, self.chunks.len());
        let first_chunk = self.first_chunk.wrapping_add(start as u32);
        SentContents { frames, is_mtu_probe, first_chunk, chunk_count: (self.chunks.len() - start) as u16 }
    }

    #[inline]
    pub fn get_chunks(&self, contents: SentContents) -> impl Iterator<Item = Chunk> {
        let start = contents.first_chunk.wrapping_sub(self.first_chunk) as usize;
        self.chunks.range(start..start + usize::from(contents.chunk_count)).copied()
    }

    #[inline]
    pub fn prefetch_chunks(&self) {
        prefetch_ends(&self.chunks);
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.chunks.capacity() * size_of::<Chunk>()
    }

    /// Removes the chunks that precede `oldest`, or all of them.
    pub fn remove_before(&mut self, oldest: Option<SentContents>) {
        let count = oldest
            .map_or(self.chunks.len(), |oldest| oldest.first_chunk.wrapping_sub(self.first_chunk) as usize);
        self.chunks.drain(..count);
        (self.first_chunk, self.committed_len) =
            (self.first_chunk.wrapping_add(count as u32), self.chunks.len());
    }
}
