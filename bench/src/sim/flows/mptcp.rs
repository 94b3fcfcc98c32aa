//! Linux MPTCP with its minSRTT scheduler: the baseline of the QueueAware paper.
//!
//! It binds early. A segment goes to the subflow with the lowest smoothed RTT that has window, however long that
//! subflow's device queue is, and only that subflow ever retransmits it.

use std::collections::VecDeque;

use braid_transport::Instant;

use super::meter::Meter;
use super::tcp::Connection;
use super::traffic::{MSS, Outbox, Traffic};
use crate::sim::packet::Packet;

struct Subflow {
    connection: Connection,
    written: u64,
    read: u64,
}

pub(super) struct Mptcp {
    subflows: Vec<Subflow>,
    /// The size of the connection's buffer in segments.
    buffer_segments: usize,
    /// The subflow of each segment that has been written and not yet read, in order.
    order: VecDeque<usize>,
    read_count: u64,
    next_offer_at: Instant,
    meter: Meter,
}

impl Mptcp {
    pub fn new(connections: impl Iterator<Item = Connection>, buffer_segments: usize, meter: Meter) -> Self {
        let subflows = connections.map(|connection| Subflow { connection, written: 0, read: 0 }).collect();
        Self {
            subflows,
            buffer_segments,
            order: VecDeque::new(),
            read_count: 0,
            next_offer_at: Instant::ZERO,
            meter,
        }
    }
}

impl Traffic for Mptcp {
    fn poll(&mut self, now: Instant, outbox: &mut Outbox) {
        while self.order.len() < self.buffer_segments
            && let written_count = self.read_count + self.order.len() as u64
            && written_count < self.meter.load.count_segments(now, written_count)
            && let Some((index, subflow)) = (self.subflows.iter_mut().enumerate())
                .filter(|(_, subflow)| subflow.connection.has_window(subflow.written))
                .min_by_key(|(_, subflow)| subflow.connection.smoothed_rtt())
        {
            subflow.written += 1;
            self.order.push_back(index);
        }
        self.subflows.iter_mut().for_each(|subflow| subflow.connection.poll(now, subflow.written, outbox));
        self.next_offer_at = self.meter.load.get_next_offer_time(now);
    }

    fn on_packet(&mut self, now: Instant, packet: Packet, outbox: &mut Outbox) {
        self.subflows[usize::from(packet.stream)].connection.on_packet(now, packet, outbox);
        while let Some(index) = self
            .order
            .pop_front_if(|&mut index| self.subflows[index].read < self.subflows[index].connection.received)
        {
            self.subflows[index].read += 1;
            self.meter.record_delivery(now, self.read_count, MSS);
            self.read_count += 1;
        }
    }

    fn next_timeout(&self) -> Instant {
        self.subflows
            .iter()
            .map(|subflow| subflow.connection.next_timeout())
            .fold(self.next_offer_at, Instant::min)
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }
}
