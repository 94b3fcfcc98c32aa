//! The interface between a modelled flow and the simulation loop.

use braid_transport::Instant;

use super::meter::Meter;
use crate::sim::outcome::FlowOutcome;
use crate::sim::packet::Packet;

/// The payload of a full TCP segment.
pub(super) const MSS: u64 = 1448;
/// IPv4 and TCP headers, with timestamps.
pub(super) const TCP_HEADERS_LEN: usize = 52;

#[derive(Debug, Clone, Copy)]
pub(in crate::sim) enum Route {
    Tunnel,
    Direct(usize),
}

/// The packets that flows have sent, each with its route and direction.
#[derive(Default)]
pub(in crate::sim) struct Outbox {
    pub packets: Vec<(Route, usize, Packet)>,
    /// For each direction, whether the sending session is saturated.
    pub is_tunnel_saturated: [bool; 2],
}

pub(in crate::sim) trait Traffic {
    /// Sends what is due.
    fn poll(&mut self, now: Instant, outbox: &mut Outbox);

    /// Handles a packet that has arrived at either endpoint.
    fn on_packet(&mut self, now: Instant, packet: Packet, outbox: &mut Outbox);

    /// When `poll` next has work, unless something else happens first.
    fn next_timeout(&self) -> Instant;

    fn meter(&self) -> &Meter;

    /// Payload delivered so far.
    fn delivered_bytes(&self) -> u64 {
        self.meter().delivered_bytes
    }

    fn create_outcome(&self) -> FlowOutcome {
        self.meter().create_outcome()
    }
}

/// A flow's ID, route and direction.
#[derive(Debug, Clone, Copy)]
pub(super) struct FlowAddress {
    pub flow: u16,
    pub route: Route,
    pub direction: usize,
}
