//! The initiator's search for a source port with which both ends receive a shard's path on the shard's worker.
//!
//! A NIC selects the queue by a hash of addresses and ports that neither end knows, so ports are tested with probes.
//! The responder answers only those that arrive on the right queue. Data stays on the current port until a reply does
//! too, so a port that is blocked costs nothing.

use braid_transport::handshake::SOURCE_PORTS;
use braid_transport::{Duration, Instant};

/// How long the current port's reply is awaited, before other ports create state in NATs and firewalls.
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_millis(20);
/// It is odd, so no port repeats, and changes most bits. All shards of a path try the same ports.
const PORT_STRIDE: u16 = 7919;

#[derive(Debug)]
pub(super) struct PortSearch {
    next_port: u16,
    next_probe_at: Option<Instant>,
    remaining_count: u16,
}

impl PortSearch {
    /// Creates a search of up to `probe_limit` ports, the first of which is `current_port`.
    pub fn new(current_port: u16, probe_limit: u16) -> Self {
        Self { next_port: current_port, next_probe_at: None, remaining_count: probe_limit }
    }

    /// Whether every port has been probed, and the last reply is overdue.
    pub fn has_failed(&self, now: Instant) -> bool {
        self.remaining_count == 0 && self.next_probe_at.is_none_or(|at| now > at + FIRST_PROBE_TIMEOUT)
    }

    /// Returns the port to probe from, if a probe is due.
    pub fn poll_probe(&mut self, now: Instant) -> Option<u16> {
        self.remaining_count =
            self.remaining_count.checked_sub(1).filter(|_| Some(now) >= self.next_probe_at)?;
        self.next_probe_at = Some(now + self.next_probe_at.map_or(FIRST_PROBE_TIMEOUT, |_| PROBE_INTERVAL));
        let next_port =
            SOURCE_PORTS.start() + self.next_port.wrapping_add(PORT_STRIDE) % SOURCE_PORTS.len() as u16;
        Some(std::mem::replace(&mut self.next_port, next_port))
    }
}
