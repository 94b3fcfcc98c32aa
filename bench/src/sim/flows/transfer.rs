//! An application that writes directly to the transport, and blocks while that is saturated.

use braid_transport::Instant;

use super::meter::Meter;
use super::traffic::{FlowAddress, MSS, Outbox, TCP_HEADERS_LEN, Traffic};
use crate::sim::packet::Packet;

/// The segments written between checks for saturation.
const WRITE_BATCH: u64 = 32;

pub(super) struct Transfer {
    address: FlowAddress,
    sent: u64,
    next_send_at: Instant,
    meter: Meter,
}

impl Transfer {
    pub fn new(address: FlowAddress, meter: Meter) -> Self {
        Self { address, sent: 0, next_send_at: Instant::ZERO, meter }
    }
}

impl Traffic for Transfer {
    fn poll(&mut self, now: Instant, outbox: &mut Outbox) {
        let max_count = if outbox.is_tunnel_saturated[self.address.direction] { 0 } else { WRITE_BATCH };
        let count = max_count.min(self.meter.load.count_segments(now, self.sent) - self.sent);
        let packet = Packet {
            flow: self.address.flow,
            lossless: true,
            size: MSS as usize + TCP_HEADERS_LEN,
            ..Packet::default()
        };
        let packets = (self.sent..self.sent + count).map(|number| Packet { number, ..packet });
        outbox.packets.extend(packets.map(|packet| (self.address.route, self.address.direction, packet)));
        self.sent += count;
        self.next_send_at = if count == WRITE_BATCH {
            now + braid_transport::Duration::from_micros(1)
        } else {
            self.meter.load.get_next_offer_time(now)
        };
    }

    fn on_packet(&mut self, now: Instant, packet: Packet, _: &mut Outbox) {
        self.meter.check_order(packet.number);
        self.meter.record_delivery(now, packet.number, MSS);
    }

    fn next_timeout(&self) -> Instant {
        self.next_send_at
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }
}
