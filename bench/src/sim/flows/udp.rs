//! Constant-rate UDP, which does not react to loss.

use braid_transport::Instant;

use super::meter::Meter;
use super::traffic::{FlowAddress, Outbox, Traffic};
use crate::sim::packet::{Packet, UDP_OVERHEAD};

pub(super) struct Udp {
    address: FlowAddress,
    payload: usize,
    sent: u64,
    next_send_at: Instant,
    meter: Meter,
}

impl Udp {
    pub fn new(address: FlowAddress, payload: usize, meter: Meter) -> Self {
        Self { address, payload, sent: 0, next_send_at: Instant::ZERO, meter }
    }
}

impl Traffic for Udp {
    fn poll(&mut self, now: Instant, outbox: &mut Outbox) {
        if now < self.next_send_at {
            return;
        }
        let (flow, size) = (self.address.flow, UDP_OVERHEAD + self.payload);
        for number in self.sent..self.meter.load.count_messages(now) {
            outbox.packets.push((
                self.address.route,
                self.address.direction,
                Packet { flow, size, number, ..Packet::default() },
            ));
            self.sent += 1;
        }
        self.next_send_at = self.meter.load.get_next_offer_time(now);
    }

    fn on_packet(&mut self, now: Instant, packet: Packet, _: &mut Outbox) {
        self.meter.check_order(packet.number);
        self.meter.record_delivery(now, packet.number, self.payload as u64);
    }

    fn next_timeout(&self) -> Instant {
        self.next_send_at
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }
}
