//! Striping by the application over ordinary sockets: the baseline of the pTCP paper.
//!
//! The writer distributes segments in fixed proportions, and the reader reads them in the same order. Socket
//! buffers are bounded, so the slowest connection blocks the others.

use std::collections::VecDeque;

use braid_transport::Instant;

use super::meter::Meter;
use super::tcp::Connection;
use super::traffic::{MSS, Outbox, Traffic};
use crate::sim::packet::Packet;

struct Stripe {
    connection: Connection,
    weight: f64,
    written: u64,
    read: u64,
}

pub(super) struct Striped {
    stripes: Vec<Stripe>,
    /// The maximum number of segments of one connection that are written and not yet read.
    buffer_segments: u64,
    /// The stripe index of each such segment, in order.
    order: VecDeque<usize>,
    next_offer_at: Instant,
    meter: Meter,
}

impl Striped {
    pub fn new(stripes: impl Iterator<Item = (Connection, f64)>, buffer_segments: u64, meter: Meter) -> Self {
        let stripes =
            stripes.map(|(connection, weight)| Stripe { connection, weight, written: 0, read: 0 }).collect();
        Self { stripes, buffer_segments, order: VecDeque::new(), next_offer_at: Instant::ZERO, meter }
    }

    fn select_next_stripe(&self) -> Option<usize> {
        let get_virtual_time = |stripe: &Stripe| (stripe.written + 1) as f64 / stripe.weight;
        let (index, stripe) = self
            .stripes
            .iter()
            .enumerate()
            .min_by(|(_, a), (_, b)| get_virtual_time(a).total_cmp(&get_virtual_time(b)))?;
        (stripe.written - stripe.read.min(stripe.connection.acked) < self.buffer_segments).then_some(index)
    }
}

impl Traffic for Striped {
    fn poll(&mut self, now: Instant, outbox: &mut Outbox) {
        while self.meter.load.count_segments(now, 0) > 0
            && let Some(index) = self.select_next_stripe()
        {
            self.stripes[index].written += 1;
            self.order.push_back(index);
        }
        self.stripes.iter_mut().for_each(|stripe| stripe.connection.poll(now, stripe.written, outbox));
        self.next_offer_at = self.meter.load.get_next_offer_time(now);
    }

    fn on_packet(&mut self, now: Instant, packet: Packet, outbox: &mut Outbox) {
        self.stripes[usize::from(packet.stream)].connection.on_packet(now, packet, outbox);
        while let Some(index) = self
            .order
            .pop_front_if(|&mut index| self.stripes[index].read < self.stripes[index].connection.received)
        {
            self.stripes[index].read += 1;
            self.meter.record_delivery(now, 0, MSS);
        }
    }

    fn next_timeout(&self) -> Instant {
        self.stripes
            .iter()
            .map(|stripe| stripe.connection.next_timeout())
            .fold(self.next_offer_at, Instant::min)
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }
}
