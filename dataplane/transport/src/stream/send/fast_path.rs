//! A FIFO that bypasses fair queueing while a fast session has no backlog.
//!
//! Packets are framed as they enter the send buffer, in ranges that each fill a datagram. Sending and
//! acknowledging then cost one step per datagram instead of one per packet. The FIFO is so short that its
//! order affects no flow.

use std::collections::VecDeque;

use super::buffer::{FrameRange, MIN_FRAME_SPACE, SendBuffer};
use crate::stream::limits::PREFIX_LEN;
use crate::stream::pool::PagePool;
use crate::wire::StreamFrameHeader;
use crate::{Duration, Rate};

/// The maximum queueing delay, beyond the time that the session waits for its worker.
const MAX_DELAY: Duration = Duration::from_micros(250);
/// A session that sends less than this in `MAX_DELAY` queues every packet fairly, unless its worker is overloaded.
const MIN_LIMIT: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct FastPath {
    max_backlog: usize,
    scheduling_delay: Duration,
    /// The frame bytes that fit a datagram on every path.
    range_capacity: usize,
    closed_ranges: VecDeque<FrameRange>,
    /// The length of the open range, which ends at the end of the buffer.
    open_len: usize,
    /// The stream and data length of its last frame, which that stream's next packet extends.
    last_frame: (u16, usize),
    backlog: usize,
}

impl FastPath {
    pub fn set_limits(&mut self, total_rate: Rate, range_capacity: usize) {
        let is_enabled = total_rate * MAX_DELAY >= MIN_LIMIT || self.scheduling_delay > MAX_DELAY;
        self.max_backlog = if is_enabled { total_rate * (MAX_DELAY + self.scheduling_delay) } else { 0 };
        self.range_capacity = range_capacity;
    }

    /// Sets the time that the session has waited for its turn. What arrives during such a wait is sent together.
    #[inline]
    pub fn set_scheduling_delay(&mut self, delay: Duration) {
        self.scheduling_delay = delay;
    }

    /// The bytes in all ranges.
    #[inline(always)]
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    #[inline(always)]
    pub fn has_capacity(&self) -> bool {
        self.backlog < self.max_backlog
    }

    /// Frames a packet that starts at `offset` of `stream`.
    #[inline(always)]
    pub fn push(
        &mut self,
        stream: u16,
        offset: u64,
        packet: &[u8],
        buffer: &mut SendBuffer,
        pool: &mut PagePool,
    ) {
        let (prefix, len, start) =
            ((packet.len() as u16).to_be_bytes(), PREFIX_LEN + packet.len(), buffer.end());
        let header = |offset| StreamFrameHeader { stream, offset, bytes_to_boundary: 0 };
        if self.open_len + MIN_FRAME_SPACE > self.range_capacity {
            self.close_range(buffer);
        }
        if self.open_len + StreamFrameHeader::LEN + len > self.range_capacity {
            return self.push_split(header(offset), packet, buffer, pool);
        }
        let (last_stream, last_len) = self.last_frame;
        if last_stream == stream && last_len > 0 {
            let extended = header(offset - last_len as u64).encode(last_len + len);
            buffer.overwrite(start - (StreamFrameHeader::LEN + last_len) as u64, &extended);
            buffer.append([&prefix, packet], pool);
            self.last_frame.1 += len;
        } else {
            buffer.append([&header(offset).encode(len), &prefix, packet], pool);
            self.last_frame = (stream, len);
        }
        self.extend_range(start, buffer);
    }

    /// Frames a packet that does not fit the open range.
    #[inline(never)]
    fn push_split(
        &mut self,
        mut header: StreamFrameHeader,
        mut rest: &[u8],
        buffer: &mut SendBuffer,
        pool: &mut PagePool,
    ) {
        let mut prefix = &(rest.len() as u16).to_be_bytes()[..];
        while self.open_len + StreamFrameHeader::LEN + prefix.len() + rest.len() > self.range_capacity {
            let len =
                self.range_capacity - self.open_len - StreamFrameHeader::LEN - StreamFrameHeader::TRAILER_LEN;
            let (start, part);
            (start, (part, rest)) = (buffer.end(), rest.split_at(len - prefix.len()));
            let bytes_to_boundary = rest.len() as u16;
            let encoded = StreamFrameHeader { bytes_to_boundary, ..header }.encode(len);
            buffer.append([&encoded, prefix, part, &bytes_to_boundary.to_be_bytes()], pool);
            self.extend_range(start, buffer);
            self.close_range(buffer);
            (header.offset, prefix) = (header.offset + len as u64, &[]);
        }
        let start = buffer.end();
        buffer.append([&header.encode(rest.len()), rest], pool);
        self.last_frame = (header.stream, rest.len());
        self.extend_range(start, buffer);
    }

    #[inline(always)]
    fn extend_range(&mut self, start: u64, buffer: &SendBuffer) {
        let added_len = (buffer.end() - start) as usize;
        self.open_len += added_len;
        self.backlog += added_len;
    }

    /// Closes the open range. This must precede any other append to the buffer.
    #[inline]
    pub fn close_range(&mut self, buffer: &SendBuffer) {
        if self.open_len > 0 {
            let len = std::mem::take(&mut self.open_len);
            self.closed_ranges.push_back(FrameRange {
                position: buffer.end() - len as u64,
                len: len as u16,
                ..FrameRange::default()
            });
            self.last_frame.1 = 0;
        }
    }

    /// Removes the oldest range, unless it is longer than `max_len`.
    #[inline]
    pub fn pop(&mut self, max_len: usize, buffer: &SendBuffer) -> Option<FrameRange> {
        if self.closed_ranges.is_empty() {
            self.close_range(buffer);
        }
        let range = self.closed_ranges.pop_front_if(|range| usize::from(range.len) <= max_len)?;
        self.backlog -= usize::from(range.len);
        Some(range)
    }
}
