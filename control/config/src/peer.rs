//! The validated settings of a peer and its paths.

use std::sync::Arc;

use braid_dataplane::lipsin::SourceRoute;
use braid_dataplane::{PortId, TrafficClass};
use braid_syntax::Name;
use braid_transport::{PathId, PathSettings, SessionSettings};
use ipnet::IpNet;

use crate::keys::{PresharedKey, PublicKey};
use crate::remote::Remote;

/// The kind of traffic in a session. Two nodes can have one session of each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::FromRepr)]
#[repr(u8)]
pub enum SessionKind {
    /// IP packets.
    Tunnel,
    /// Messages between a node and the manager.
    Management,
}

/// A `[peer.*]` table, or the remote end of a management session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Peer {
    /// The peer's name.
    pub name: Name,
    /// The peer's static public key.
    pub public_key: PublicKey,
    /// A secret that both ends mix into their session keys.
    pub preshared_key: Option<PresharedKey>,
    /// Lowercase zone names. The peer may reach other peers that share one of them.
    pub zones: Vec<String>,
    /// The kind of session with this peer.
    pub session_kind: SessionKind,
    /// The prefixes routed to the peer, which are also the only source prefixes accepted from it.
    pub routes: Vec<IpNet>,
    /// The session's settings, used if this node is the initiator.
    pub settings: SessionSettings,
    /// The maximum number of paths that the peer may initiate.
    pub max_paths: u8,
    /// The upper limit on the group weights that the peer requests.
    pub max_weight: u8,
    /// The paths that this node initiates.
    pub paths: Vec<PeerPath>,
    /// The number of additional paths to request from the manager.
    pub fabric_path_count: u8,
    /// The traffic classes, used if this node is the initiator.
    pub classes: Arc<[TrafficClass]>,
    /// The primary peer, whose routes fail over to this one while it is down.
    pub standby_for: Option<PublicKey>,
}

impl Peer {
    /// Creates a tunnel peer with default settings and no routes or paths.
    pub fn new(name: Name, public_key: PublicKey) -> Self {
        Self {
            name,
            public_key,
            preshared_key: None,
            zones: Vec::new(),
            session_kind: SessionKind::Tunnel,
            routes: Vec::new(),
            settings: SessionSettings::default(),
            max_paths: PathId::PER_SIDE as u8,
            max_weight: 1,
            paths: Vec::new(),
            fabric_path_count: 0,
            classes: Arc::default(),
            standby_for: None,
        }
    }
}

/// A `[peer.*.path.*]` table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PeerPath {
    /// The path's name.
    pub name: Name,
    /// The egress port.
    pub port: PortId,
    /// The network that the path runs over.
    pub underlay: Underlay,
    /// The settings that the handshake sends to the responder.
    pub settings: PathSettings,
    /// The monthly data cap.
    pub data_cap: Option<DataCap>,
}

/// A monthly limit on a path's IP bytes, summed over both directions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DataCap {
    /// The limit, in bytes.
    pub bytes: u64,
    /// The day of the month, in UTC, on which the usage resets.
    pub reset_day: u8,
}

/// The network that a path runs over.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Underlay {
    /// UDP, from a WAN port to the peer's listen address.
    Udp(Remote),
    /// The LIPSIN fabric.
    Lipsin {
        /// The source route to the peer.
        forward: SourceRoute,
        /// The source route from the peer to this node.
        reverse: SourceRoute,
    },
}
