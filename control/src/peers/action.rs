//! The output of the peer table.

use braid_dataplane::packet::ethernet::Mac;
use braid_dataplane::{Command, PathAddress, PeerId};

#[derive(Debug)]
pub(crate) enum Action {
    /// Sends a handshake message.
    Send {
        to: PathAddress,
        /// The Ethernet source of the message that this one answers, which avoids resolving the next hop.
        next_hop_mac: Option<Mac>,
        message: Vec<u8>,
    },
    /// A command for the workers that run a peer's session.
    Command(PeerId, Command),
}

/// The handshake endpoint's address type.
#[derive(Debug, Clone, Copy)]
pub(super) struct Destination {
    pub address: PathAddress,
    pub next_hop_mac: Option<Mac>,
    /// Whether this node chose the UDP source port at random, and so may change it.
    pub has_dynamic_port: bool,
}

impl From<PathAddress> for Destination {
    fn from(address: PathAddress) -> Self {
        Self { address, next_hop_mac: None, has_dynamic_port: false }
    }
}
