//! The control thread's state for a path.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use braid_dataplane::{Encapsulation, PathAddress, PortId};
use braid_transport::PathId;
use braid_transport::handshake::AddressRequest;

use super::action::Destination;
use braid_config::{Name, PeerPath, Remote, Underlay};

/// The IPv6 bytes of a handshake, excluding the initiation's UDP payload.
const HANDSHAKE_OVERHEAD: u64 = 264;

/// Lists the encapsulations that lead from a port to a remote.
pub(super) type Resolver<'a> = dyn FnMut(PortId, &Remote) -> Vec<Encapsulation> + 'a;

/// A path that has had keys in the current session.
#[derive(Debug)]
pub(crate) struct InstalledPath {
    pub name: Name,
    pub is_up: bool,
    /// The address of the last handshake.
    pub address: PathAddress,
}

/// A path that this node initiates.
#[derive(Debug)]
pub(crate) struct InitiatedPath {
    pub id: PathId,
    pub config: PeerPath,
    /// The address of the last initiation.
    pub last_address: Option<PathAddress>,
    /// Whether the path is closed because of its data cap.
    pub is_cap_reached: bool,
    /// Bytes that have yet to be charged to the data cap.
    uncharged_bytes: Arc<AtomicU64>,
}

impl InitiatedPath {
    pub(super) fn new(id: PathId, config: PeerPath) -> Self {
        Self { id, config, last_address: None, is_cap_reached: false, uncharged_bytes: Arc::default() }
    }

    /// Whether `path` is this one, with at most its settings and cap changed.
    pub(super) fn is_same_path(&self, path: &PeerPath) -> bool {
        self.config
            == PeerPath { settings: self.config.settings, data_cap: self.config.data_cap, ..path.clone() }
    }

    /// The counter for the worker to add the path's bytes to, if the path has a data cap.
    pub(super) fn byte_counter(&self) -> Option<Arc<AtomicU64>> {
        self.config.data_cap.map(|_| self.uncharged_bytes.clone())
    }

    pub(super) fn take_uncharged_bytes(&self) -> u64 {
        self.uncharged_bytes.swap(0, Relaxed)
    }

    pub(super) fn record_initiation(&mut self, address: PathAddress, message_len: usize) {
        self.last_address = Some(address);
        self.uncharged_bytes.fetch_add(HANDSHAKE_OVERHEAD + message_len as u64, Relaxed);
    }

    /// Selects the address of the next initiation, rotating through the remote's addresses.
    pub(super) fn resolve_address(
        &self,
        request: AddressRequest,
        resolve: &mut Resolver,
    ) -> Option<Destination> {
        let candidates = match &self.config.underlay {
            Underlay::Udp(remote) => resolve(self.config.port, remote),
            Underlay::Lipsin { forward: out, .. } => vec![Encapsulation::Lipsin(*out)],
        };
        let mut encapsulation = candidates[(request.attempt_count as usize).checked_rem(candidates.len())?];
        let mut has_dynamic_port = false;
        if let Encapsulation::Udp { endpoints: ends, .. } = &mut encapsulation
            && ends.source.port() == 0
        {
            ends.source.set_port(request.source_port);
            has_dynamic_port = true;
        }
        Some(Destination { has_dynamic_port, ..PathAddress { port: self.config.port, encapsulation }.into() })
    }
}
