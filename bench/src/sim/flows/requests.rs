//! Short transfers, one after another, each on a new TCP connection.

use braid_transport::{Duration, Instant};

use super::meter::Meter;
use super::tcp::Connection;
use super::traffic::{FlowAddress, MSS, Outbox, TCP_HEADERS_LEN, Traffic};
use crate::sim::packet::Packet;
use crate::sim::scenario::TcpCongestion;

/// The sequence number that marks a packet of the three-way handshake, whose step is its `number`.
const HANDSHAKE: u64 = u64::MAX;
/// The receiver opens the connection, so the sender starts after the third packet.
const HANDSHAKE_LEN: u64 = 3;

pub(super) struct Requests {
    address: FlowAddress,
    congestion: TcpCongestion,
    segment_count: u64,
    pause: Duration,
    /// Identifies the current transfer's packets. It wraps.
    transfer_id: u8,
    connection: Option<Connection>,
    started_at: Instant,
    next_start_at: Instant,
    meter: Meter,
}

impl Requests {
    pub fn new(address: FlowAddress, congestion: TcpCongestion, pause: Duration, mut meter: Meter) -> Self {
        let (segment_count, start) = (meter.load.message_segments.take().unwrap_or(1), meter.load.start);
        Self {
            address,
            congestion,
            segment_count,
            pause,
            transfer_id: 0,
            connection: None,
            started_at: start,
            next_start_at: start,
            meter,
        }
    }

    fn send_handshake_packet(&self, step: u64, outbox: &mut Outbox) {
        let FlowAddress { flow, route, direction } = self.address;
        let (stream, size) = (self.transfer_id, TCP_HEADERS_LEN);
        let packet = Packet { flow, stream, size, number: step, sequence: HANDSHAKE, ..Packet::default() };
        outbox.packets.push((route, direction ^ usize::from(step.is_multiple_of(2)), packet));
    }
}

impl Traffic for Requests {
    fn poll(&mut self, now: Instant, outbox: &mut Outbox) {
        if now >= self.next_start_at {
            (self.transfer_id, self.connection) = (self.transfer_id.wrapping_add(1), None);
            (self.started_at, self.next_start_at) = (now, Instant::NEVER);
            self.send_handshake_packet(0, outbox);
        }
        if let Some(connection) =
            self.connection.as_mut().filter(|connection| now >= connection.next_timeout())
        {
            connection.poll(now, self.segment_count, outbox);
        }
    }

    fn on_packet(&mut self, now: Instant, packet: Packet, outbox: &mut Outbox) {
        match &mut self.connection {
            _ if packet.stream != self.transfer_id => {}
            _ if packet.sequence == HANDSHAKE && packet.number + 1 < HANDSHAKE_LEN => {
                self.send_handshake_packet(packet.number + 1, outbox);
            }
            None => {
                let connection =
                    Connection::new(self.address, self.transfer_id, self.congestion, now.timestamp().into());
                self.connection.insert(connection).poll(now, self.segment_count, outbox);
            }
            Some(connection) => {
                let received_before = connection.received;
                connection.on_packet(now, packet, outbox);
                (received_before..connection.received)
                    .for_each(|sequence| self.meter.record_delivery(now, sequence, MSS));
                if received_before < self.segment_count && connection.received == self.segment_count {
                    self.meter.record_completion(now, self.started_at);
                    self.next_start_at = Some(now + self.pause)
                        .filter(|&at| at < self.meter.load.stop)
                        .unwrap_or(Instant::NEVER);
                }
            }
        }
    }

    fn next_timeout(&self) -> Instant {
        self.connection.as_ref().map_or(Instant::NEVER, Connection::next_timeout).min(self.next_start_at)
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }
}
