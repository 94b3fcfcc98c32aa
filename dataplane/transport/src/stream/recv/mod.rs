//! The receiving half of a session's streams: reassembly, delivery and flow control.

mod delivery_queue;
mod reassembler;
mod sink;
mod sink_meter;

use self::delivery_queue::DeliveryQueue;
use self::reassembler::Reassembler;
pub(crate) use self::sink::CopyingSink;
pub use self::sink::PacketSink;
use self::sink_meter::SinkMeter;
use super::limits::{INITIAL_MAX_DATA, PREFIX_LEN, STREAM_COUNT, WAYS};
use super::pool::{Direction, PagePool, PageQuota};
use super::table::{OffsetTable, StreamTable, locate_stream};
use crate::error::SessionError;
use crate::wire::{DeliveryReport, StreamFrameHeader, expand_truncated};
use crate::{Duration, Instant};

/// The largest flow control window: twice the BDP of 10 Gbit/s at 100 ms.
const MAX_WINDOW: u64 = 256 << 20;
/// MAX_DATA is repeated after this interval, or after this many bytes have been consumed.
const MAX_DATA_INTERVAL: (Duration, u64) = (Duration::from_millis(20), 32 << 10);
/// A token bucket for the pages that span gaps. Without it, a peer could cause unbounded work with one-byte frames.
const GAP_PAGE_BURST: usize = 16_384;
const GAP_PAGES_PER_SECOND: f64 = 32_768.0;
const FREE_GAP_PAGES_PER_FRAME: usize = 8;
/// Replaces a stream's offset while its state is in its [`Reassembler`].
const BUFFERED: u64 = u64::MAX;

/// For each stream, the offset up to which it has been delivered, or [`BUFFERED`].
#[derive(Debug, Default)]
struct DeliveredOffsets(OffsetTable<[u64; WAYS]>);

impl DeliveredOffsets {
    #[inline(always)]
    fn get_mut(&mut self, stream: u16) -> &mut u64 {
        let (set, way) = locate_stream(stream);
        &mut self.0.get_or_default(set)[way]
    }

    fn is_buffered(&self, stream: u16) -> bool {
        let (set, way) = locate_stream(stream);
        self.0.active().get(set).is_some_and(|offsets| offsets[way] == BUFFERED)
    }

    fn is_any_buffered(&self) -> bool {
        self.0.active().iter().any(|(_, offsets)| offsets.contains(&BUFFERED))
    }
}

#[derive(Debug, Default)]
pub(crate) struct RecvStreams {
    offsets: DeliveredOffsets,
    reassemblers: StreamTable<Reassembler>,
    quota: PageQuota,
    delivery_queue: DeliveryQueue,
    sink_meter: SinkMeter,
    /// The sum of all delivered offsets.
    consumed_bytes: u64,
    max_data: u64,
    /// `consumed_bytes` when MAX_DATA was last sent, and the time.
    last_advertisement: (u64, Instant),
    /// Whether any stream may have buffered data.
    may_have_gaps: bool,
    gap_scan_at: Instant,
    /// The tokens taken from the gap page bucket, and when it was last refilled.
    gap_pages: (usize, Instant),
    out_of_order_count: u64,
    expired_gap_count: u64,
}

impl RecvStreams {
    /// Returns the flow control limit, if it is due to be sent.
    #[inline]
    pub fn poll_max_data(&mut self, now: Instant, pool: &PagePool) -> Option<u64> {
        let (consumed_bytes, sent_at) = self.last_advertisement;
        let is_due = consumed_bytes == 0
            || now - sent_at >= MAX_DATA_INTERVAL.0
            || self.consumed_bytes.wrapping_sub(consumed_bytes) >= MAX_DATA_INTERVAL.1;
        is_due.then(|| {
            // Half of the quota is reserved for partly filled pages.
            let window = (self.quota.max_bytes(pool) as u64 / 2).clamp(INITIAL_MAX_DATA, MAX_WINDOW);
            self.max_data = self.max_data.max(self.consumed_bytes.saturating_add(window));
            self.last_advertisement = (self.consumed_bytes, now);
            self.max_data
        })
    }

    /// Returns a report while the sink limits the session.
    #[inline]
    pub fn create_delivery_report(&self) -> Option<DeliveryReport> {
        self.sink_meter.create_report(self.consumed_bytes)
    }

    /// Prefetches the offsets of the first sets that were used, which are all of them for a few flows.
    #[inline]
    pub fn prefetch_offsets(&self) {
        self.offsets.0.active().prefetch_first_entries();
    }

    /// Handles a stream frame. This is idempotent, so a datagram may be rejected after some of its frames.
    #[inline(always)]
    pub fn on_stream_frame(
        &mut self,
        mut header: StreamFrameHeader,
        mut data: &[u8],
        pool: &mut PagePool,
        sink: &mut impl PacketSink,
    ) -> Result<(), SessionError> {
        let mut delivered = self.offsets.get_mut(header.stream);
        if *delivered == BUFFERED {
            if let Some(len) = self.complete_packet(header, data, pool, sink) {
                (header.offset, data) = (header.offset + len as u64, &data[len..]);
                if data.is_empty() {
                    return Ok(());
                }
            }
            delivered = self.offsets.get_mut(header.stream);
        }
        if *delivered != BUFFERED
            && header.starts_at(*delivered)
            && !self.delivery_queue.is_blocked(header.stream)
        {
            // Fast path: complete packets go straight from the datagram to the sink.
            let frame_len = data.len();
            while let Some((prefix, rest)) = data.split_first_chunk::<PREFIX_LEN>()
                && let Some((packet, rest)) = rest.split_at_checked(u16::from_be_bytes(*prefix).into())
                && sink.has_capacity()
            {
                sink.deliver_from_datagram(packet);
                data = rest;
            }
            *delivered += (frame_len - data.len()) as u64;
            self.consumed_bytes = self.consumed_bytes.wrapping_add((frame_len - data.len()) as u64);
            if data.is_empty() {
                return Ok(());
            }
            header.offset = *delivered;
        }
        if pool.is_exhausted(Direction::Receive) && self.reassemblers.get(header.stream).is_none() {
            return Err(SessionError::NoMemory);
        }
        let result = self.buffer_frame(header, data, pool, sink);
        self.restore_fast_path(header.stream);
        result
    }

    /// If the front of `data` completes the only packet that its stream has buffered, delivers that packet without
    /// storing the rest of it. Returns the number of bytes taken.
    #[inline(never)]
    fn complete_packet(
        &mut self,
        header: StreamFrameHeader,
        data: &[u8],
        pool: &mut PagePool,
        sink: &mut impl PacketSink,
    ) -> Option<usize> {
        let reassembler = self.reassemblers.get_mut(header.stream);
        if !header.starts_at(reassembler.contiguous_end()) || self.delivery_queue.is_blocked(header.stream) {
            return None;
        }
        let start = reassembler.delivered();
        let len = reassembler.complete_packet(data, sink, &mut self.quota, pool)?;
        self.consumed_bytes = self.consumed_bytes.wrapping_add(reassembler.delivered() - start);
        self.restore_fast_path(header.stream);
        Some(len)
    }

    /// Moves a stream's state back to `offsets`, if it has no buffered data.
    #[inline]
    fn restore_fast_path(&mut self, stream: u16) {
        let reassembler = self.reassemblers.get_mut(stream);
        if reassembler.is_empty() {
            *self.offsets.get_mut(stream) = reassembler.delivered();
        }
    }

    #[inline(never)]
    fn buffer_frame(
        &mut self,
        StreamFrameHeader { stream, offset, bytes_to_boundary }: StreamFrameHeader,
        data: &[u8],
        pool: &mut PagePool,
        sink: &mut impl PacketSink,
    ) -> Result<(), SessionError> {
        let reassembler = self.reassemblers.get_mut(stream);
        let delivered = std::mem::replace(self.offsets.get_mut(stream), BUFFERED);
        if delivered != BUFFERED {
            reassembler.reset_to(delivered);
        }
        let offset = expand_truncated(offset, StreamFrameHeader::OFFSET_BITS, reassembler.delivered())
            .ok_or(SessionError::Malformed)?;
        let (end, is_queue_full) =
            (offset + data.len() as u64, self.delivery_queue.is_full(self.quota.used_count()));
        if end > reassembler.delivered() + 2 * MAX_WINDOW {
            return Err(SessionError::FlowControlViolation);
        }
        if end <= reassembler.contiguous_end() {
            return Ok(());
        }
        if data.is_empty() {
            return (!is_queue_full)
                .then(|| self.skip_to(stream, offset, pool, sink))
                .ok_or(SessionError::NoMemory);
        }
        // In-order data gets the hard limit, because no memory can be freed without it. It needs some limit,
        // because a peer might never complete its packets.
        let page_count = reassembler.count_missing_pages(end);
        let is_admitted = if offset <= reassembler.contiguous_end() && !self.delivery_queue.is_blocked(stream)
        {
            self.quota.is_within_hard_limit(pool, page_count)
        } else {
            !is_queue_full && self.quota.is_within_soft_limit(pool, page_count)
        };
        let gap_pages = (self.gap_pages.0 + page_count).saturating_sub(FREE_GAP_PAGES_PER_FRAME);
        if !is_admitted || gap_pages > GAP_PAGE_BURST {
            return Err(SessionError::NoMemory);
        }
        (self.gap_pages.0, self.may_have_gaps) = (gap_pages, true);
        self.out_of_order_count +=
            u64::from(reassembler.insert(offset, data, bytes_to_boundary, &mut self.quota, pool));
        self.deliver_or_defer(stream, pool, sink);
        Ok(())
    }

    fn deliver_or_defer(&mut self, stream: u16, pool: &mut PagePool, sink: &mut impl PacketSink) {
        let end = self.reassemblers.get_mut(stream).contiguous_end();
        if self.delivery_queue.is_blocked(stream) || !self.deliver_packets(stream, end, pool, sink) {
            self.delivery_queue.push(stream, end);
        }
    }

    fn deliver_packets(
        &mut self,
        stream: u16,
        end: u64,
        pool: &mut PagePool,
        sink: &mut impl PacketSink,
    ) -> bool {
        let reassembler = self.reassemblers.get_mut(stream);
        let start = reassembler.delivered();
        let had_capacity = reassembler.deliver_packets(end, sink, &mut self.quota, pool);
        self.consumed_bytes = self.consumed_bytes.wrapping_add(reassembler.delivered() - start);
        had_capacity
    }

    fn skip_to(&mut self, stream: u16, boundary: u64, pool: &mut PagePool, sink: &mut impl PacketSink) {
        let reassembler = self.reassemblers.get_mut(stream);
        if boundary > reassembler.contiguous_end() {
            self.consumed_bytes = self.consumed_bytes.wrapping_add(boundary - reassembler.delivered());
            reassembler.skip_to(boundary, &mut self.quota, pool);
            self.deliver_or_defer(stream, pool, sink);
        }
    }

    /// Whether complete packets are waiting for the sink.
    #[inline]
    pub fn has_undelivered(&self) -> bool {
        !self.delivery_queue.is_empty()
    }

    /// Delivers deferred packets, and skips the gaps that have not moved for `gap_timeout`.
    #[inline]
    pub fn deliver_buffered(
        &mut self,
        now: Instant,
        gap_timeout: Duration,
        pool: &mut PagePool,
        sink: &mut impl PacketSink,
    ) {
        let refill = ((now - self.gap_pages.1).as_secs_f64() * GAP_PAGES_PER_SECOND) as usize;
        if refill > 0 {
            self.gap_pages = (self.gap_pages.0.saturating_sub(refill), now);
        }
        while sink.has_capacity()
            && let Some((stream, end)) = self.delivery_queue.front()
        {
            let is_complete = self.deliver_packets(stream, end, pool, sink);
            self.delivery_queue.rotate(is_complete);
            self.restore_fast_path(stream);
        }
        self.sink_meter.update(now, self.consumed_bytes, self.has_undelivered());
        if now >= self.next_timeout() {
            self.skip_stalled_gaps(pool, sink);
            self.gap_scan_at = now + gap_timeout;
        }
    }

    pub fn next_timeout(&self) -> Instant {
        if self.may_have_gaps { self.gap_scan_at } else { Instant::NEVER }
    }

    /// The fallback for a sender that can deliver neither the missing data nor a skip frame.
    #[cold]
    fn skip_stalled_gaps(&mut self, pool: &mut PagePool, sink: &mut impl PacketSink) {
        for stream in 0..STREAM_COUNT as u16 {
            if !self.offsets.is_buffered(stream) {
                continue;
            }
            if !self.delivery_queue.is_blocked(stream)
                && let Some(boundary) = self.reassemblers.get_mut(stream).find_skip_target()
            {
                self.expired_gap_count += 1;
                self.skip_to(stream, boundary, pool, sink);
            }
            self.reassemblers.get_mut(stream).record_progress();
            self.restore_fast_path(stream);
        }
        self.may_have_gaps = self.offsets.is_any_buffered();
    }

    /// The number of frames so far that arrived beyond a gap.
    #[inline]
    pub fn out_of_order_count(&self) -> u64 {
        self.out_of_order_count
    }

    pub fn take_expired_gap_count(&mut self) -> u64 {
        std::mem::take(&mut self.expired_gap_count)
    }

    /// Frees the tables, unless data is buffered.
    pub fn release_idle_memory(&mut self) {
        if self.delivery_queue.is_empty() && !self.offsets.is_any_buffered() {
            (self.reassemblers, self.delivery_queue) = Default::default();
            self.offsets.0.archive_entries();
        }
    }

    /// The bytes that its tables and queues have allocated, without pages.
    #[inline]
    pub fn heap_size(&self) -> usize {
        self.offsets.0.active().heap_size() + self.reassemblers.heap_size() + self.delivery_queue.heap_size()
    }

    /// Returns all pages to the pool.
    pub fn close(&mut self, pool: &mut PagePool) {
        self.reassemblers.iter_mut().for_each(|reassembler| reassembler.free_pages(&mut self.quota, pool));
    }
}
