//! An unbounded mmTP fetch, with one publisher at the near end of each of its links.

use braid_transport::fetch::{CHUNK_LEN, ChunkId, Fetch, FetchPathId, PIECE_LEN};
use braid_transport::{Duration, Instant};

use super::meter::Meter;
use super::traffic::{Outbox, Route, Traffic};
use crate::sim::packet::Packet;

/// The header bytes of a data frame, and the length of a frame with a single request.
const DATA_OVERHEAD: usize = 81;
const REQUEST_LEN: usize = 147;
/// The number of pieces requested at a time.
const OUTSTANDING_PIECES: u32 = 64;
/// The minimum interval between polls, as in a node.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(100);

pub(super) struct FetchFlow {
    flow: u16,
    routes: Vec<Route>,
    fetch: Fetch,
    next_piece: u32,
    wake_at: Instant,
    meter: Meter,
}

impl FetchFlow {
    pub fn new(flow: u16, routes: Vec<Route>, mut fetch: Fetch, meter: Meter) -> Self {
        (0..OUTSTANDING_PIECES).for_each(|piece| fetch.request_piece(piece, PIECE_LEN));
        Self { flow, routes, fetch, next_piece: OUTSTANDING_PIECES, wake_at: meter.load.start, meter }
    }
}

impl Traffic for FetchFlow {
    fn poll(&mut self, now: Instant, outbox: &mut Outbox) {
        if now < self.wake_at {
            return;
        }
        self.fetch.send_requests(now, |FetchPathId { source, .. }, number, ChunkId { piece, index }| {
            let sequence = u64::from(piece) << 8 | u64::from(index);
            let request = Packet {
                flow: self.flow,
                stream: source as u8,
                is_ack: true,
                size: REQUEST_LEN,
                number,
                sequence,
                ..Packet::default()
            };
            outbox.packets.push((self.routes[source], 1, request));
        });
        self.wake_at = self.fetch.next_timeout(now).max(now + MIN_POLL_INTERVAL);
    }

    fn on_packet(&mut self, now: Instant, packet: Packet, outbox: &mut Outbox) {
        let (source, chunk) = (
            usize::from(packet.stream),
            ChunkId { piece: (packet.sequence >> 8) as u32, index: packet.sequence as u8 },
        );
        let len = if chunk == ChunkId::PROBE {
            0
        } else {
            CHUNK_LEN.min(PIECE_LEN - usize::from(chunk.index) * CHUNK_LEN)
        };
        if packet.is_ack {
            return outbox.packets.push((
                self.routes[source],
                0,
                Packet { is_ack: false, size: DATA_OVERHEAD + len, ..packet },
            ));
        }
        if self
            .fetch
            .on_chunk(now, FetchPathId { source, path: 0 }, packet.number, chunk, &[0; CHUNK_LEN][..len])
            .is_some()
        {
            self.meter.record_delivery(now, chunk.piece.into(), PIECE_LEN as u64);
            self.fetch.request_piece(self.next_piece, PIECE_LEN);
            self.next_piece += 1;
        }
        self.wake_at = self.wake_at.min(now + MIN_POLL_INTERVAL);
    }

    fn next_timeout(&self) -> Instant {
        self.wake_at
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }
}
