//! The address of one path, its migration and steering, and its usage counter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use braid_transport::handshake::SOURCE_PORTS;
use braid_transport::wire::SteeringFrame;
use braid_transport::{Instant, SourceAddress};

use super::port_search::PortSearch;
use crate::channel::messages::{Encapsulation, PathAddress, PathInstall};
use crate::id::PortId;
use crate::packet::UdpEndpoints;
use crate::tables::snapshot::Snapshot;

pub(crate) struct PathBinding {
    address: PathAddress,
    /// Whether the peer may migrate the path to another address.
    allows_migration: bool,
    /// The source of the peer's newest datagram, while that differs from `address`.
    candidate: Option<PathAddress>,
    usage_counter: Option<Arc<AtomicU64>>,
    port_search: Option<PortSearch>,
}

impl PathBinding {
    /// Creates the binding for `install`, which replaces `previous`.
    pub fn new(install: &PathInstall, previous: Option<Self>) -> Self {
        let usage_counter = install.usage_counter.clone();
        if let Some(previous) = previous.filter(|_| install.keeps_address) {
            return Self { usage_counter, ..previous };
        }
        let port_search = match install.address.encapsulation {
            Encapsulation::Udp { endpoints, .. } if install.port_probe_limit > 0 => {
                Some(PortSearch::new(endpoints.source.port(), install.port_probe_limit))
            }
            _ => None,
        };
        Self {
            address: install.address,
            allows_migration: install.is_responder,
            candidate: None,
            usage_counter,
            port_search,
        }
    }

    #[inline]
    pub fn is_searching_port(&self) -> bool {
        self.port_search.is_some()
    }

    /// Takes the steering `frame`, if any, of a datagram from the peer's `source_port`. Returns a steering frame to
    /// send, and its address. `is_misrouted` is whether the datagram arrived on another worker's queue.
    pub fn steer_path(
        &mut self,
        now: Instant,
        frame: Option<SteeringFrame>,
        source_port: u16,
        is_misrouted: bool,
    ) -> Option<(SteeringFrame, PathAddress)> {
        let mut address = self.address;
        let Encapsulation::Udp { endpoints, .. } = &mut address.encapsulation else { return None };
        match frame.filter(|_| !is_misrouted) {
            Some(SteeringFrame::Probe(port)) if self.allows_migration => {
                endpoints.destination.set_port(source_port);
                Some((SteeringFrame::Reply(port), address))
            }
            // The responder follows once it has validated the new port.
            Some(SteeringFrame::Reply(port)) if self.is_searching_port() && SOURCE_PORTS.contains(&port) => {
                endpoints.source.set_port(port);
                (self.address, self.port_search) = (address, None);
                None
            }
            _ => {
                self.port_search.take_if(|search| search.has_failed(now));
                let port = self.port_search.as_mut()?.poll_probe(now)?;
                endpoints.source.set_port(port);
                Some((SteeringFrame::Probe(port), address))
            }
        }
    }

    /// The validated address.
    #[inline]
    pub fn address(&self) -> &PathAddress {
        &self.address
    }

    /// Returns the destination of a datagram. Only a challenge is sent to an unvalidated address.
    #[inline]
    pub fn select_address(&self, is_challenge: bool) -> &PathAddress {
        self.candidate.as_ref().filter(|_| is_challenge).unwrap_or(&self.address)
    }

    /// Counts a datagram of `len` bytes towards the path's data cap.
    #[inline]
    pub fn record_usage(&self, len: usize) {
        if let Some(counter) = &self.usage_counter {
            counter.fetch_add((len + self.address.encapsulation.overhead()) as u64, Relaxed);
        }
    }

    /// Switches to the candidate address, which the session has validated.
    #[inline]
    pub fn complete_migration(&mut self) {
        self.address = self.candidate.take().unwrap_or(self.address);
    }

    /// Records the `endpoints` of the peer's newest datagram. Returns `None` if they need no validation.
    #[inline]
    pub fn record_source(
        &mut self,
        port: PortId,
        endpoints: UdpEndpoints,
        snapshot: &Snapshot,
    ) -> Option<SourceAddress> {
        let is_source = |address: PathAddress| {
            address.port == port
                && matches!(address.encapsulation, Encapsulation::Udp { endpoints: known, .. } if known == endpoints.reversed())
        };
        if is_source(self.address)
            || !self.allows_migration
            || matches!(self.address.encapsulation, Encapsulation::Lipsin(_))
        {
            return self.candidate.take().map(|_| SourceAddress::Validated);
        }
        if self.candidate.is_some_and(is_source) {
            return Some(SourceAddress::Candidate);
        }
        let next_hop = snapshot.get_port(port).find_next_hop(endpoints.source.ip())?;
        self.candidate = Some(PathAddress {
            port,
            encapsulation: Encapsulation::Udp { endpoints: endpoints.reversed(), next_hop },
        });
        Some(SourceAddress::NewCandidate)
    }
}
