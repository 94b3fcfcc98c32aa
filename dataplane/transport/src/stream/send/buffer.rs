//! The send buffer: a session's only copy of each packet, from its arrival until it is acknowledged.
//!
//! It is a log that all streams append to. Queues, sent packets and retransmissions refer to it by position,
//! through a [`Chunk`] or a [`FrameRange`]. Pages are freed in order, once all of their bytes are acknowledged.

use std::ops::Range;

use crate::Instant;
use crate::prefetch::PrefetchDepth;
use crate::stream::limits::{MAX_PACKET_LEN, PREFIX_LEN};
use crate::stream::paged_buffer::PagedBuffer;
use crate::stream::pool::{Direction, PAGE_SIZE, PagePool, PageQuota};
use crate::wire::{FrameWriter, MAX_DATAGRAM_LEN, Payload, StreamFrameHeader};

/// With fewer bytes left, a datagram is full. A shorter start of a packet is not worth a second frame header
/// and a second exposure to loss.
pub(super) const MIN_FRAME_SPACE: usize = 64;
/// Bytes after each queued packet, for the position of its stream's next packet.
const LINK_LEN: usize = size_of::<u64>();

/// Complete stream frames in the buffer, which one datagram carries as they are.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FrameRange {
    pub(super) position: u64,
    pub(super) len: u16,
    pub(super) first_sent_at: Instant,
}

impl FrameRange {
    #[inline]
    pub fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn positions(&self) -> Range<u64> {
        self.position..self.position + u64::from(self.len)
    }
}

/// Contiguous data of one stream in the buffer. A chunk without data is a skip frame.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Chunk {
    pub(super) header: StreamFrameHeader,
    pub(super) first_sent_at: Instant,
    position: u64,
    len: u16,
    /// Bookkeeping bytes in front of and after the data, which are acknowledged with it.
    leading_len: u8,
    trailing_len: u8,
}

impl Chunk {
    /// The number of data bytes.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    pub(super) fn is_skip(&self) -> bool {
        self.len == 0
    }

    /// The stream offset of the packet boundary at or after its end.
    #[inline]
    pub(super) fn boundary(&self) -> u64 {
        self.header.offset + u64::from(self.len) + u64::from(self.header.bytes_to_boundary)
    }

    #[inline]
    fn data_end(&self) -> u64 {
        self.position + u64::from(self.len)
    }

    #[inline]
    pub(super) fn positions(&self) -> Range<u64> {
        self.position - u64::from(self.leading_len)..self.data_end() + u64::from(self.trailing_len)
    }

    /// Splits the chunk after `len` bytes, which must be fewer than all.
    #[inline]
    fn split_at(self, len: u16) -> (Self, Self) {
        let (mut front, mut back) =
            (Self { len, trailing_len: 0, ..self }, Self { len: self.len - len, leading_len: 0, ..self });
        front.header.bytes_to_boundary += back.len;
        (back.position, back.header.offset) = (front.data_end(), self.header.offset + u64::from(len));
        (front, back)
    }
}

#[derive(Debug)]
pub(super) struct SendBuffer {
    pages: PagedBuffer,
    quota: PageQuota,
    end: u64,
}

impl Default for SendBuffer {
    fn default() -> Self {
        Self { pages: PagedBuffer::default(), quota: PageQuota::new(Direction::Send), end: 0 }
    }
}

impl SendBuffer {
    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The position below which everything is acknowledged.
    #[inline(always)]
    pub fn acked_end(&self) -> u64 {
        self.pages.contiguous_end()
    }

    /// Prefetches up to `len` bytes, from `distance` before the end of the buffer on.
    #[inline(always)]
    pub fn prefetch_tail(&self, depth: PrefetchDepth, distance: usize, len: usize) {
        match depth {
            PrefetchDepth::Inline => dpdk_prefetch::prefetch_value(self),
            PrefetchDepth::Direct => self.pages.prefetch_page_list(),
            PrefetchDepth::Indirect => {
                let start = self.end.saturating_sub(distance as u64);
                self.pages.prefetch_bytes(start..start + len as u64);
            }
        }
    }

    /// Whether a packet of any size is within the soft limit.
    #[inline(always)]
    pub fn has_capacity(&self, pool: &PagePool) -> bool {
        self.quota.is_within_soft_limit(pool, MAX_PACKET_LEN.div_ceil(PAGE_SIZE) + 1)
    }

    /// Whether a packet of `len` bytes is within the soft limit, or the hard one if it `is_privileged`.
    #[inline]
    pub fn admits_packet(&self, len: usize, is_privileged: impl FnOnce() -> bool, pool: &PagePool) -> bool {
        let page_count = self.pages.count_missing_pages(self.end + (PREFIX_LEN + len + LINK_LEN) as u64);
        self.quota.is_within_soft_limit(pool, page_count)
            || is_privileged() && self.quota.is_within_hard_limit(pool, page_count)
    }

    #[inline(always)]
    pub fn append<const N: usize>(&mut self, parts: [&[u8]; N], pool: &mut PagePool) {
        self.end = self.pages.append(self.end, parts, &mut self.quota, pool);
    }

    #[inline]
    pub fn overwrite(&mut self, position: u64, bytes: &[u8]) {
        self.pages.write(position, bytes);
    }

    /// Appends a packet that starts at `offset` of `stream`, with space for a link.
    #[inline]
    pub fn append_packet(&mut self, stream: u16, offset: u64, packet: &[u8], pool: &mut PagePool) -> Chunk {
        let position = self.end;
        self.append([&(packet.len() as u16).to_be_bytes(), packet, &[0; LINK_LEN]], pool);
        Self::describe_packet(stream, offset, position, packet.len())
    }

    #[inline]
    fn describe_packet(stream: u16, offset: u64, position: u64, packet_len: usize) -> Chunk {
        let header = StreamFrameHeader { stream, offset, bytes_to_boundary: 0 };
        Chunk {
            header,
            position,
            len: (PREFIX_LEN + packet_len) as u16,
            trailing_len: LINK_LEN as u8,
            ..Chunk::default()
        }
    }

    /// Links the unsent packet that ends at `previous_end` to `next`.
    #[inline]
    pub fn link_packets(&mut self, previous_end: u64, next: &Chunk) {
        self.overwrite(previous_end - LINK_LEN as u64, &next.position.to_ne_bytes());
    }

    /// Returns the packet that is linked to the one that `previous` ends.
    #[inline]
    pub fn read_next_packet(&self, previous: &Chunk) -> Chunk {
        let position = u64::from_ne_bytes(self.pages.read_array(previous.data_end()));
        Self::describe_packet(
            previous.header.stream,
            previous.boundary(),
            position,
            self.pages.read_packet_len(position),
        )
    }

    /// Appends a skip frame. It takes one byte, which tracks its acknowledgement.
    pub fn append_skip(&mut self, stream: u16, offset: u64, pool: &mut PagePool) -> Chunk {
        let (header, position) = (StreamFrameHeader { stream, offset, bytes_to_boundary: 0 }, self.end);
        self.append([&[0]], pool);
        Chunk { header, position, trailing_len: 1, ..Chunk::default() }
    }

    /// Marks `positions` as acknowledged or abandoned, and frees the pages that this completes.
    #[inline]
    pub fn acknowledge(&mut self, positions: Range<u64>, pool: &mut PagePool) {
        self.pages.cover(positions);
        // A partly acknowledged frame range is still parsed from its first header.
        let retained_len = if self.acked_end() == self.end { 0 } else { MAX_DATAGRAM_LEN as u64 };
        self.pages.free_pages_below(
            self.acked_end().saturating_sub(retained_len),
            self.end,
            &mut self.quota,
            pool,
        );
    }

    /// Removes the acknowledged front of `chunk`. Returns `None` if all of it is acknowledged.
    pub fn trim_acked(&self, chunk: Chunk) -> Option<Chunk> {
        let unacked = Some(self.pages.find_uncovered(chunk.positions()))
            .filter(|&start| start < chunk.positions().end)?;
        Some(if unacked > chunk.position {
            chunk.split_at((unacked - chunk.position) as u16).1
        } else {
            chunk
        })
    }

    /// Parses `frames` into chunks, unless they are acknowledged.
    pub fn split_frames(&self, frames: FrameRange) -> impl Iterator<Item = Chunk> {
        let (Range { mut start, end }, first_sent_at) = (frames.positions(), frames.first_sent_at);
        std::iter::from_fn(move || {
            let position =
                (start.max(self.acked_end()) < end).then_some(start + StreamFrameHeader::LEN as u64)?;
            let read_trailer = |len| Some(self.pages.read_array(position + len as u64));
            let (header, len) = StreamFrameHeader::decode(self.pages.read_array(start), read_trailer)?;
            let (leading_len, trailing_len) = (StreamFrameHeader::LEN as u8, header.trailer_len() as u8);
            let chunk = Chunk { header, first_sent_at, position, len: len as u16, leading_len, trailing_len };
            start = chunk.positions().end;
            Some(chunk)
        })
    }

    #[inline]
    pub fn finish_payload(&self, frames: FrameRange, mut writer: FrameWriter) -> Payload<'_> {
        if !frames.is_empty() {
            if writer.written() == 0
                && let Some(contiguous) = self.pages.get_contiguous(frames.position, frames.len.into())
            {
                return Payload::Borrowed(contiguous);
            }
            self.pages.read(frames.position, writer.reserve(frames.len.into()));
        }
        Payload::InPlace(writer.written())
    }

    /// Writes as much of `chunk` as fits, up to `max_len` bytes. Returns the written part and any remainder, or
    /// `None` if the datagram is full.
    #[inline(always)]
    pub fn write_chunk(
        &self,
        chunk: Chunk,
        max_len: usize,
        writer: &mut FrameWriter,
    ) -> Option<(Chunk, Option<Chunk>)> {
        let extends_frame = !chunk.is_skip() && writer.extends_frame(&chunk.header);
        let space = writer.remaining().checked_sub(if extends_frame { 0 } else { StreamFrameHeader::LEN })?;
        let (written, remainder) =
            if chunk.len() + chunk.header.trailer_len() <= space && chunk.len() <= max_len {
                (chunk, None)
            } else {
                let len = space.saturating_sub(StreamFrameHeader::TRAILER_LEN).min(max_len);
                if len == 0 || !extends_frame && writer.remaining() < MIN_FRAME_SPACE {
                    return None;
                }
                let (front, back) = chunk.split_at(len as u16);
                (front, Some(back))
            };
        let output = writer.write_stream(written.header, written.len());
        self.pages.read(written.position, output);
        Some((written, remainder))
    }

    pub fn release_idle_memory(&mut self) {
        self.pages.release_idle_memory();
    }
}
