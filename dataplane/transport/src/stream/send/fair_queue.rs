//! The unsent packets of each stream, as linked lists in the send buffer, and their service order.

use std::collections::VecDeque;

use super::aqm::{Aqm, QueueBudget, QueueLoad};
use super::buffer::{Chunk, MIN_FRAME_SPACE, SendBuffer};
use super::classes::PathConstraint;
use super::round_robin::Priority;
use super::service_order::ServiceOrder;
use super::shaper::{Shaper, Shaping};
use crate::error::AqmVerdict;
use crate::stream::pool::PagePool;
use crate::stream::table::StreamTable;
use crate::wire::FrameWriter;
use crate::{FlowKey, Instant};

#[derive(Debug, Default)]
struct StreamQueue {
    backlog: usize,
    /// The unsent part of the first packet. Like `tail_end`, it is valid while `backlog` is not zero.
    head: Chunk,
    /// The buffer position at which the last packet ends.
    tail_end: u64,
    /// The flow whose packet found the stream empty.
    flow: FlowKey,
    aqm: Aqm,
    shaper: Shaper,
}

impl StreamQueue {
    /// Removes the first `len` bytes, which leaves `remainder` of the first packet.
    #[inline(always)]
    fn advance(&mut self, len: usize, remainder: Option<Chunk>, buffer: &SendBuffer) {
        self.backlog -= len;
        if self.backlog > 0 {
            self.head = remainder.unwrap_or_else(|| buffer.read_next_packet(&self.head));
        }
    }
}

/// Which packets a datagram takes.
pub(super) struct Selection<'a, F> {
    pub constraint: PathConstraint,
    pub priority: Priority,
    pub max_len: usize,
    pub shaping: &'a Shaping,
    /// Takes a stream and its flow. The datagram ends before the first that it refuses.
    pub accepts: F,
}

#[derive(Debug, Default)]
pub(super) struct FairQueue {
    /// Indexed by [`PathConstraint`].
    orders: [ServiceOrder; 2],
    streams: StreamTable<StreamQueue>,
    /// Packets that a [`Shaper`] has withheld, each with its release time.
    withheld: Vec<(Instant, Chunk)>,
}

impl FairQueue {
    #[inline(always)]
    pub fn backlog(&self) -> usize {
        self.orders[0].backlog() + self.orders[1].backlog()
    }

    #[inline(always)]
    pub fn prefetch_backlog(&self) {
        self.orders.iter().for_each(ServiceOrder::prefetch_backlog);
    }

    #[inline]
    pub fn constrained_backlog(&self, constraint: PathConstraint) -> usize {
        self.orders[constraint as usize].backlog()
    }

    #[inline]
    pub fn has_data(&self, constraint: PathConstraint, priority: Priority) -> bool {
        self.orders[constraint as usize].has_data(priority)
    }

    /// The flow that is next at this `priority`.
    #[inline]
    pub fn peek_flow(&self, constraint: PathConstraint, priority: Priority) -> Option<FlowKey> {
        Some(self.streams.get(self.orders[constraint as usize].peek_turn(priority)?.stream)?.flow)
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.streams.heap_size()
            + self.orders.iter().map(ServiceOrder::heap_size).sum::<usize>()
            + self.withheld.capacity() * size_of::<(Instant, Chunk)>()
    }

    /// Describes the queue that a packet of `flow` would join.
    #[inline]
    pub fn get_load(&self, stream: u16, flow: FlowKey, constraint: PathConstraint) -> QueueLoad {
        let queue = self.streams.get(stream).filter(|queue| queue.backlog > 0);
        QueueLoad {
            backlog: queue.map_or(0, |queue| queue.backlog),
            host: self.orders[constraint as usize]
                .get_host_load(queue.map_or(flow, |queue| queue.flow).host_index()),
            host_count: self.orders.iter().map(ServiceOrder::bulk_host_count).sum::<usize>().max(1),
        }
    }

    /// Whether `stream` has unsent data below `offset`.
    pub fn has_data_below(&self, stream: u16, offset: u64) -> bool {
        self.streams.get(stream).is_some_and(|queue| queue.backlog > 0 && queue.head.header.offset < offset)
    }

    /// Runs active queue management for a packet that is about to join `stream`.
    #[inline]
    pub fn run_aqm(
        &mut self,
        now: Instant,
        stream: u16,
        load: QueueLoad,
        budget: &QueueBudget,
    ) -> Option<AqmVerdict> {
        self.streams.get_mut(stream).aqm.on_enqueue(now, load, budget)
    }

    #[inline]
    pub fn push(
        &mut self,
        packet: Chunk,
        flow: FlowKey,
        constraint: PathConstraint,
        buffer: &mut SendBuffer,
    ) {
        let (stream, queue) = (packet.header.stream, self.streams.get_mut(packet.header.stream));
        let was_empty = queue.backlog == 0;
        if was_empty {
            (queue.head, queue.flow) = (packet, flow);
        } else {
            buffer.link_packets(queue.tail_end, &packet);
        }
        queue.tail_end = packet.positions().end;
        queue.backlog += packet.len();
        self.orders[constraint as usize].add_bytes(queue.flow.host_index(), stream, packet.len(), was_empty);
    }

    /// Writes the selected packets, and appends their chunks to `sent`. Returns the bytes that have left the queue.
    #[inline]
    pub fn write_packets(
        &mut self,
        now: Instant,
        mut selection: Selection<impl FnMut(u16, FlowKey) -> bool>,
        buffer: &SendBuffer,
        writer: &mut FrameWriter,
        sent: &mut VecDeque<Chunk>,
    ) -> usize {
        let (order, mut total_len) = (&mut self.orders[selection.constraint as usize], 0);
        while let Some(turn) = order.next_turn(selection.priority)
            && let queue = self.streams.get_mut(turn.stream)
            && (selection.accepts)(turn.stream, queue.flow)
        {
            let (mut head, max_len) = (queue.head, selection.max_len - total_len);
            head.first_sent_at = now;
            let may_withhold =
                queue.flow.is_elastic() && head.len() <= max_len && writer.remaining() >= MIN_FRAME_SPACE;
            let delay = may_withhold.then(|| {
                queue.shaper.compute_delay(
                    now,
                    head.len().min(writer.remaining()),
                    queue.backlog,
                    selection.shaping,
                )
            });
            let (len, remainder) = if let Some(delay) = delay.flatten() {
                self.withheld.push((now + delay, head));
                (head.len(), None)
            } else {
                let Some((written, remainder)) = buffer.write_chunk(head, max_len, writer) else { break };
                sent.push_back(written);
                (written.len(), remainder)
            };
            queue.advance(len, remainder, buffer);
            order.charge_turn(turn, len, queue.backlog == 0, remainder.is_none());
            total_len += len;
        }
        total_len
    }

    /// When the next withheld packet is due.
    #[inline]
    pub fn next_release_time(&self) -> Instant {
        self.withheld.iter().map(|&(at, _)| at).min().unwrap_or(Instant::NEVER)
    }

    /// Removes a withheld packet that is due.
    #[inline]
    pub fn pop_released(&mut self, now: Instant) -> Option<Chunk> {
        let index = self.withheld.iter().position(|&(at, _)| at <= now)?;
        Some(self.withheld.swap_remove(index).1)
    }

    /// Discards the unsent data of `stream` below `boundary`. Returns the numbers of packets and bytes.
    pub fn discard_below(
        &mut self,
        stream: u16,
        boundary: u64,
        constraint: PathConstraint,
        buffer: &mut SendBuffer,
        pool: &mut PagePool,
    ) -> (u64, usize) {
        let (mut packet_count, mut total_len) = (0, 0);
        while self.has_data_below(stream, boundary) {
            let queue = self.streams.get_mut(stream);
            let packet = queue.head;
            queue.advance(packet.len(), None, buffer);
            buffer.acknowledge(packet.positions(), pool);
            self.orders[constraint as usize].discard_bytes(
                queue.flow.host_index(),
                stream,
                packet.len(),
                queue.backlog == 0,
            );
            (packet_count, total_len) = (packet_count + 1, total_len + packet.len());
        }
        (packet_count, total_len)
    }

    /// Moves each backlogged stream to the order of its new constraint.
    pub fn regroup_streams(&mut self, get_constraint: impl Fn(u16) -> PathConstraint) {
        self.orders = Default::default();
        for queue in self.streams.iter_mut().filter(|queue| queue.backlog > 0) {
            let stream = queue.head.header.stream;
            self.orders[get_constraint(stream) as usize].add_bytes(
                queue.flow.host_index(),
                stream,
                queue.backlog,
                true,
            );
        }
    }
}
