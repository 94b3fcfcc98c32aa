//! The sending half of a session's streams: queueing, flow control, acknowledgement and retransmission.
//!
//! A packet is copied once, into the [`SendBuffer`]. It waits in the [`FairQueue`], or in the [`FastPath`] while
//! there is no backlog. Whatever has to be sent again goes through the [`RetransmitQueue`].

mod aqm;
mod buffer;
mod classes;
mod fair_queue;
mod fast_path;
mod flow_table;
mod retransmit_queue;
mod round_robin;
mod service_order;
mod shaper;
mod sink_limit;

use std::collections::VecDeque;

use dpdk_prefetch::prefetch_value;

pub(crate) use self::aqm::QueueBudget;
use self::buffer::SendBuffer;
pub(crate) use self::buffer::{Chunk, FrameRange};
use self::classes::Classes;
pub use self::classes::MAX_CLASSES;
pub(crate) use self::classes::PathConstraint;
use self::fair_queue::{FairQueue, Selection};
use self::fast_path::FastPath;
use self::flow_table::{FlowTable, StreamEnd};
use self::retransmit_queue::RetransmitQueue;
pub(crate) use self::retransmit_queue::RetransmitTarget;
pub(crate) use self::round_robin::Priority;
pub(crate) use self::shaper::{DelayHold, Shaping};
use self::sink_limit::SinkLimit;
use super::limits::{INITIAL_MAX_DATA, MAX_PACKET_LEN, PREFIX_LEN, STREAM_COUNT};
use super::pool::{Direction, PagePool};
use crate::error::{AqmVerdict, DropCounts, SessionError};
use crate::prefetch::PrefetchDepth;
use crate::settings::ClassPolicy;
use crate::wire::{DeliveryReport, FrameWriter, Payload, StreamFrameHeader, expand_truncated};
use crate::{Duration, FlowKey, Instant, Rate};

/// The part of the flow control window that bulk streams leave to sparse ones.
const SPARSE_RESERVE: usize = 32 << 10;

/// Which new data a datagram may carry, indexed by [`PathConstraint`] and then by [`Priority`].
pub(crate) type SendableNewData = [[bool; 2]; 2];

/// The new data that one datagram may carry.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NewDataRequest {
    pub sendable: SendableNewData,
    /// Whether elastic flows must wait for another datagram.
    pub is_inelastic_only: bool,
    pub shaping: Shaping,
}

#[derive(Debug, Default)]
pub(crate) struct SendStreams {
    flows: FlowTable,
    classes: Classes,
    buffer: SendBuffer,
    fast_path: FastPath,
    fair_queue: FairQueue,
    retransmits: RetransmitQueue,
    budget: QueueBudget,
    default_deadline: Duration,
    /// Alternates between datagrams, so that the two constraints share a path equally.
    serves_unmetered_first: bool,
    /// The stream bytes that count against `max_data`.
    committed_bytes: u64,
    max_data: u64,
    /// How far `sink_limit` lowers `max_data`.
    sink_reserve: usize,
    sink_limit: Option<SinkLimit>,
    drops: DropCounts,
}

impl SendStreams {
    /// Sets the traffic classes. Queued data stays in its streams, and gets their new policy.
    pub fn set_classes(&mut self, policies: &[ClassPolicy]) {
        if self.classes.set_policies(policies) {
            self.fair_queue.regroup_streams(|stream| self.classes.constraint(stream));
        }
    }

    #[inline]
    pub fn has_classes(&self) -> bool {
        !self.classes.is_empty()
    }

    pub fn class_policy(&self, class: usize) -> ClassPolicy {
        self.classes.class_policy(class)
    }

    /// Takes the budget that the paths need, and the `rtt` of the slowest.
    pub fn set_queue_budget(&mut self, now: Instant, budget: QueueBudget, rtt: Duration) {
        (self.budget, self.sink_reserve) = (budget, 0);
        if let Some(limit) = self.sink_limit {
            let scale = |bytes: usize| (bytes as f64 * (limit.rate() / budget.rate).min(1.0)) as usize;
            let rate = budget.rate.min(limit.rate());
            self.budget = QueueBudget {
                target: scale(budget.target),
                limit: scale(budget.limit),
                rate,
                grace: Duration::ZERO,
                ..budget
            };
            self.sink_reserve = (self.max_data.saturating_sub(limit.compute_max_data(now, rtt)) as usize)
                .saturating_sub(SPARSE_RESERVE + MAX_PACKET_LEN);
        }
    }

    /// Takes the paths' total rate, and the frame bytes that fit a datagram on each of them.
    pub fn set_path_limits(&mut self, total_rate: Rate, max_payload_len: usize) {
        self.fast_path.set_limits(total_rate, max_payload_len);
    }

    #[inline]
    pub fn set_scheduling_delay(&mut self, delay: Duration) {
        self.fast_path.set_scheduling_delay(delay);
    }

    #[inline(always)]
    pub fn prefetch_for_packet(&self, depth: PrefetchDepth, flow: FlowKey, len: usize) {
        if depth == PrefetchDepth::Inline {
            prefetch_value(&self.classes);
            prefetch_value(&self.fast_path);
            prefetch_value(&self.committed_bytes);
            prefetch_value(&self.max_data);
            prefetch_value(&self.sink_reserve);
            self.fair_queue.prefetch_backlog();
        }
        self.flows.prefetch_flow(depth, flow);
        self.buffer.prefetch_tail(depth, 0, len);
    }

    #[inline]
    pub fn prefetch_for_datagrams(&self, depth: PrefetchDepth, is_receiving: bool) {
        let len = if is_receiving { 0 } else { self.backlog() };
        self.buffer.prefetch_tail(depth, len, len);
    }

    /// Handles MAX_DATA. A [`DeliveryReport`] follows it in the same datagram for as long as one applies.
    pub fn on_max_data(&mut self, limit: u64) {
        (self.max_data, self.sink_limit) = (self.max_data.max(limit), None);
    }

    pub fn on_delivery_report(&mut self, now: Instant, report: DeliveryReport) {
        self.sink_limit = Some(SinkLimit::new(now, report));
    }

    /// Buffers a packet. If AQM objects, `try_mark` decides whether the packet is queued anyway.
    #[inline(always)]
    pub fn enqueue_packet(
        &mut self,
        now: Instant,
        flow: FlowKey,
        class: Option<usize>,
        packet: &mut [u8],
        pool: &mut PagePool,
        try_mark: impl FnOnce(AqmVerdict, &mut [u8]) -> bool,
    ) -> Result<(), SessionError> {
        if packet.len() > MAX_PACKET_LEN {
            return Err(SessionError::TooLong);
        }
        if pool.is_exhausted(Direction::Send) {
            return Err(SessionError::NoMemory);
        }
        let flow = if self.classes.is_empty() {
            flow
        } else {
            flow.with_flow_hash(self.classes.remap_hash(class, flow.flow_hash()))
        };
        let (len, window) = (PREFIX_LEN + packet.len(), self.send_window(Priority::Bulk));
        let (stream, end) = self.flows.select_stream(flow, self.buffer.acked_end());
        if class.is_none()
            && self.fair_queue.backlog() == 0
            && self.fast_path.has_capacity()
            && window >= len
            && self.buffer.has_capacity(pool)
        {
            self.fast_path.push(stream, end.offset, packet, &mut self.buffer, pool);
            *end = StreamEnd { offset: end.offset + len as u64, position: self.buffer.end() };
            self.committed_bytes += len as u64;
            return Ok(());
        }
        self.enqueue_fairly(now, stream, flow, packet, pool, try_mark)
    }

    #[inline(never)]
    fn enqueue_fairly(
        &mut self,
        now: Instant,
        stream: u16,
        flow: FlowKey,
        packet: &mut [u8],
        pool: &mut PagePool,
        try_mark: impl FnOnce(AqmVerdict, &mut [u8]) -> bool,
    ) -> Result<(), SessionError> {
        let constraint = self.classes.constraint(stream);
        let load = self.fair_queue.get_load(stream, flow, constraint);
        // A flood fills the soft limit, and must not lock short queues out.
        if !self.buffer.admits_packet(packet.len(), || load.is_below_fair_share(), pool) {
            return Err(SessionError::NoMemory);
        }
        if let Some(verdict) = self.fair_queue.run_aqm(now, stream, load, &self.budget)
            && !try_mark(verdict, packet)
        {
            return Err(SessionError::Aqm(verdict));
        }
        self.fast_path.close_range(&self.buffer);
        let end = self.flows.get_end_mut(stream);
        let chunk = self.buffer.append_packet(stream, end.offset, packet, pool);
        *end = StreamEnd { offset: chunk.boundary(), position: self.buffer.end() };
        self.fair_queue.push(chunk, flow, constraint, &mut self.buffer);
        self.classes.on_packet_queued(now, stream, chunk.boundary());
        Ok(())
    }

    /// The bytes that flow control allows at this priority.
    #[inline(always)]
    pub fn send_window(&self, priority: Priority) -> usize {
        let window = self.max_data.max(INITIAL_MAX_DATA).saturating_sub(self.committed_bytes) as usize;
        window.saturating_sub(self.sink_reserve + if priority == Priority::Bulk { SPARSE_RESERVE } else { 0 })
    }

    /// The bytes that have never been sent.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.fair_queue.backlog() + self.fast_path.backlog()
    }

    /// The part of the backlog that must avoid metered paths.
    #[inline]
    pub fn unmetered_backlog(&self) -> usize {
        self.fair_queue.constrained_backlog(PathConstraint::Unmetered)
    }

    /// Whether there is such data, and flow control allows it.
    #[inline]
    pub fn has_new_data(&self, constraint: PathConstraint, priority: Priority) -> bool {
        (constraint, priority) == (PathConstraint::Any, Priority::Bulk) && self.fast_path.backlog() > 0
            || self.fair_queue.has_data(constraint, priority) && self.send_window(priority) > 0
    }

    /// The flow that a datagram would start with, and its priority. The fast path does not know its flows.
    #[inline]
    pub fn peek_flow(&self, sendable: SendableNewData) -> Option<(FlowKey, Priority)> {
        [Priority::Sparse, Priority::Bulk].into_iter().filter(|_| self.fast_path.backlog() == 0).find_map(
            |priority| {
                let mut constraints = PathConstraint::ALL
                    .into_iter()
                    .filter(|&constraint| sendable[constraint as usize][priority as usize]);
                Some((
                    constraints.find_map(|constraint| self.fair_queue.peek_flow(constraint, priority))?,
                    priority,
                ))
            },
        )
    }

    /// Fills a datagram with new data. Appends chunks to `sent`, or returns the fast path's frames, which
    /// [`Self::finish_payload`] adds. All of a datagram's classes have one `dscp`, which its first packet sets.
    #[inline]
    pub fn write_new_data(
        &mut self,
        now: Instant,
        NewDataRequest { sendable, is_inelastic_only, shaping }: &NewDataRequest,
        dscp: &mut Option<u8>,
        writer: &mut FrameWriter,
        sent: &mut VecDeque<Chunk>,
    ) -> FrameRange {
        if sendable[PathConstraint::Any as usize][Priority::Bulk as usize] && self.fast_path.backlog() > 0 {
            return self.take_fast_path_frames(now, writer);
        }
        self.serves_unmetered_first ^= true;
        let constraints = [self.serves_unmetered_first, !self.serves_unmetered_first]
            .map(|is_unmetered| PathConstraint::ALL[usize::from(is_unmetered)]);
        for priority in [Priority::Sparse, Priority::Bulk] {
            for constraint in
                constraints.into_iter().filter(|&constraint| sendable[constraint as usize][priority as usize])
            {
                let accepts = |stream, flow: FlowKey| {
                    let stream_dscp = self.classes.stream_policy(stream).outer_dscp;
                    !(*is_inelastic_only && flow.is_elastic())
                        && *dscp.get_or_insert(stream_dscp) == stream_dscp
                };
                let selection =
                    Selection { constraint, priority, max_len: self.send_window(priority), shaping, accepts };
                self.committed_bytes +=
                    self.fair_queue.write_packets(now, selection, &self.buffer, writer, sent) as u64;
            }
        }
        FrameRange::default()
    }

    /// When [`Self::handle_timeouts`] is next due for its own sake.
    #[inline]
    pub fn next_timeout(&self, now: Instant) -> Instant {
        let is_limited = self.sink_limit.is_some() && self.backlog() > 0;
        self.fair_queue.next_release_time().min(if is_limited {
            SinkLimit::next_update_time(now)
        } else {
            Instant::NEVER
        })
    }

    /// A range that does not fit after other frames waits for the next datagram. One that exceeds a path's
    /// reduced MTU is split by way of the retransmission queue.
    #[inline]
    fn take_fast_path_frames(&mut self, now: Instant, writer: &FrameWriter) -> FrameRange {
        let max_len = if writer.written() == 0 { usize::MAX } else { writer.remaining() };
        let frames = FrameRange {
            first_sent_at: now,
            ..self.fast_path.pop(max_len, &self.buffer).unwrap_or_default()
        };
        if usize::from(frames.len) > writer.remaining() {
            self.queue_retransmission(frames, [], None);
            return FrameRange::default();
        }
        frames
    }

    /// Returns the payload of what `writer` holds, followed by `frames`.
    #[inline]
    pub fn finish_payload(&self, frames: FrameRange, writer: FrameWriter) -> Payload<'_> {
        self.buffer.finish_payload(frames, writer)
    }

    /// Handles the acknowledgement of a datagram's contents.
    #[inline]
    pub fn on_acked(
        &mut self,
        frames: FrameRange,
        chunks: impl IntoIterator<Item = Chunk>,
        pool: &mut PagePool,
    ) {
        chunks.into_iter().for_each(|chunk| self.buffer.acknowledge(chunk.positions(), pool));
        if !frames.is_empty() {
            self.buffer.acknowledge(frames.positions(), pool);
        }
    }

    /// Queues the unacknowledged contents of a datagram for `target`, by default the best path that each may take.
    pub fn queue_retransmission(
        &mut self,
        frames: FrameRange,
        chunks: impl IntoIterator<Item = Chunk>,
        target: Option<RetransmitTarget>,
    ) {
        let chunks = chunks.into_iter().chain(self.buffer.split_frames(frames));
        for chunk in chunks.filter_map(|chunk| self.buffer.trim_acked(chunk)) {
            let constraint = if chunk.is_skip() {
                PathConstraint::Any
            } else {
                self.classes.constraint(chunk.header.stream)
            };
            self.retransmits.push_back(target.unwrap_or(RetransmitTarget::BestPath(constraint)), chunk);
        }
    }

    /// Queues the new `chunks` whose class is duplicated. `path_indices` has a path for each [`PathConstraint`].
    pub fn queue_duplicates(
        &mut self,
        chunks: impl Iterator<Item = Chunk>,
        path_indices: [Option<usize>; 2],
    ) {
        for chunk in chunks.filter(|chunk| self.classes.stream_policy(chunk.header.stream).duplicate) {
            if let Some(index) = path_indices[self.classes.constraint(chunk.header.stream) as usize] {
                self.retransmits.push_back(RetransmitTarget::Path(index), chunk);
            }
        }
    }

    #[inline]
    pub fn retransmit_count(&self, target: RetransmitTarget) -> usize {
        self.retransmits.chunk_count(target)
    }

    pub fn clear_retransmissions(&mut self, target: RetransmitTarget) {
        self.retransmits.clear(target);
    }

    /// Fills a datagram from the retransmission queue of `target`, and appends the chunks to `sent`.
    pub fn write_retransmissions(
        &mut self,
        now: Instant,
        target: RetransmitTarget,
        writer: &mut FrameWriter,
        sent: &mut VecDeque<Chunk>,
        pool: &mut PagePool,
    ) {
        while let Some(chunk) = self.pop_retransmission(now, target, pool) {
            let Some((written, remainder)) = self.buffer.write_chunk(chunk, usize::MAX, writer) else {
                return self.retransmits.push_front(target, chunk);
            };
            sent.push_back(written);
            if let Some(remainder) = remainder {
                return self.retransmits.push_front(target, remainder);
            }
        }
    }

    /// Returns the next chunk that is unacknowledged. Lost data that has passed its deadline is skipped instead.
    fn pop_retransmission(
        &mut self,
        now: Instant,
        target: RetransmitTarget,
        pool: &mut PagePool,
    ) -> Option<Chunk> {
        loop {
            let Some(chunk) = self.buffer.trim_acked(self.retransmits.pop_front(target)?) else { continue };
            let deadline =
                self.classes.stream_policy(chunk.header.stream).deadline.unwrap_or(self.default_deadline);
            if chunk.is_skip()
                || chunk.first_sent_at >= now - deadline
                || !matches!(target, RetransmitTarget::BestPath(_))
            {
                return Some(chunk);
            }
            self.buffer.acknowledge(chunk.positions(), pool);
            self.skip_to(chunk.header.stream, chunk.boundary(), pool);
        }
    }

    /// Sets the deadline of data whose class has none, skips the classes' data that has expired while waiting, and
    /// releases withheld packets.
    #[inline]
    pub fn handle_timeouts(&mut self, now: Instant, default_deadline: Duration, pool: &mut PagePool) {
        self.default_deadline = default_deadline;
        while let Some(chunk) = self.fair_queue.pop_released(now) {
            self.queue_retransmission(FrameRange::default(), [chunk], None);
        }
        while let Some(packet) = self.classes.pop_expired(now, default_deadline, |packet| {
            self.fair_queue.has_data_below(packet.stream, packet.end_offset)
        }) {
            self.skip_to(packet.stream, packet.end_offset, pool);
        }
        // While no unmetered path is up, nothing else visits this queue.
        let target = RetransmitTarget::BestPath(PathConstraint::Unmetered);
        if let Some(chunk) = self.pop_retransmission(now, target, pool) {
            self.retransmits.push_front(target, chunk);
        }
    }

    /// Abandons the data of `stream` below `boundary`, and queues a skip frame. Returns the unsent packets' count.
    #[cold]
    fn skip_to(&mut self, stream: u16, boundary: u64, pool: &mut PagePool) -> u64 {
        // A chunk that was parsed from a frame has only the low bits of its offset.
        let boundary =
            expand_truncated(boundary, StreamFrameHeader::OFFSET_BITS, self.flows.get_end_mut(stream).offset)
                .unwrap_or(0);
        let (packet_count, len) = self.fair_queue.discard_below(
            stream,
            boundary,
            self.classes.constraint(stream),
            &mut self.buffer,
            pool,
        );
        self.committed_bytes += len as u64;
        self.fast_path.close_range(&self.buffer);
        let skip = self.buffer.append_skip(stream, boundary, pool);
        self.retransmits.push_back(RetransmitTarget::BestPath(PathConstraint::Any), skip);
        self.flows.get_end_mut(stream).position = self.buffer.end();
        self.drops.expired += 1;
        packet_count
    }

    /// Abandons all data, and queues a skip frame for each stream that had any.
    pub fn abandon_all(&mut self, pool: &mut PagePool) {
        let (acked_end, end) = (self.buffer.acked_end(), self.buffer.end());
        (self.retransmits, self.fast_path) = Default::default();
        for stream in 0..STREAM_COUNT as u16 {
            if let Some(end) = self.flows.find_end(stream).filter(|end| end.position > acked_end) {
                self.drops.abandoned += self.skip_to(stream, end.offset, pool);
            }
        }
        self.buffer.acknowledge(0..end, pool);
    }

    /// Returns all pages to the pool.
    pub fn close(&mut self, pool: &mut PagePool) {
        self.abandon_all(pool);
        self.buffer.acknowledge(0..self.buffer.end(), pool);
    }

    pub fn is_fully_acked(&self) -> bool {
        self.buffer.acked_end() == self.buffer.end()
    }

    pub fn take_drop_counts(&mut self) -> DropCounts {
        std::mem::take(&mut self.drops)
    }

    /// Frees the tables, unless data is unacknowledged.
    pub fn release_idle_memory(&mut self) {
        if self.is_fully_acked() {
            (self.fair_queue, self.retransmits, self.fast_path) = Default::default();
            self.buffer.release_idle_memory();
            self.flows.release_idle_memory();
            self.classes.release_idle_memory();
        }
    }

    /// The bytes that its tables and queues have allocated, without pages.
    #[inline]
    pub fn heap_size(&self) -> usize {
        self.flows.heap_size()
            + self.fair_queue.heap_size()
            + self.retransmits.heap_size()
            + self.classes.heap_size()
    }
}
