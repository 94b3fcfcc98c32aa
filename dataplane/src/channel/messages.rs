//! The messages between workers and the control thread.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use braid_transport::{
    Duration, PathEvent, PathId, PathKeys, PathSettings, PathShare, SessionReport, SessionSettings, ShardId,
};
use crossbeam::channel::Sender;
use dpdk_ffi::Mbuf;

use crate::drops::DropCounters;
use crate::gauges::Gauges;
use crate::id::{PeerId, PortId};
use crate::lipsin::{self, SourceRoute};
use crate::packet::UdpEndpoints;
use crate::tables::classes::TrafficClass;
use crate::tables::snapshot::Snapshot;

/// A command to a worker. Commands are executed between bursts, in FIFO order.
#[derive(Debug)]
pub enum Command {
    /// Switch to this snapshot.
    ApplySnapshot(Arc<Snapshot>),
    /// Open or rekey a path, and create the worker's shard of its session if there is none.
    InstallPath(Box<PathInstall>),
    /// Close a path.
    ClosePath(PeerId, PathId),
    /// Close a session, because its peer has restarted or been removed.
    CloseSession(PeerId),
    /// Reply with a report.
    Report(Sender<WorkerReport>),
    /// Flush the ports and return.
    Stop,
}

/// The first byte of a message between two control threads. No IP packet starts with it.
pub const CONTROL_MESSAGE_TAG: u8 = 0;

/// The destination of a path's datagrams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PathAddress {
    /// The output port.
    pub port: PortId,
    /// The outer headers.
    pub encapsulation: Encapsulation,
}

/// The outer headers of a path's datagrams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encapsulation {
    /// UDP, on a WAN port.
    Udp {
        /// The local and remote socket addresses.
        endpoints: UdpEndpoints,
        /// The neighbor to send through.
        next_hop: IpAddr,
    },
    /// LIPSIN, on a fabric port.
    Lipsin(SourceRoute),
}

impl Encapsulation {
    /// The bytes of a port's MTU that are not available to a datagram.
    #[inline]
    pub fn overhead(&self) -> usize {
        match self {
            Self::Udp { endpoints: ends, .. } => ends.overhead(),
            Self::Lipsin(_) => lipsin::HEADER_LEN + lipsin::BYPASS_OVERHEAD,
        }
    }
}

/// The result of a handshake, for one shard.
#[derive(Debug)]
pub struct PathInstall {
    /// The peer.
    pub peer: PeerId,
    /// The keys, whose ids identify the path and the shard.
    pub keys: PathKeys,
    /// The number of shards in the session.
    pub shard_count: u8,
    /// Couples the path with that of the other shards, if there are any.
    pub share: Option<Box<PathShare>>,
    /// The path's destination.
    pub address: PathAddress,
    /// Whether an open path stays at its current address, which steering may have changed.
    pub keeps_address: bool,
    /// The number of UDP source ports that the shard may test, to be received on its own worker at both ends.
    pub port_probe_limit: u16,
    /// Whether the peer initiated the handshake. If so, it already has the keys, and may migrate the path.
    pub is_responder: bool,
    /// The path's settings.
    pub settings: PathSettings,
    /// The session's settings.
    pub session: SessionSettings,
    /// The session's traffic classes.
    pub classes: Arc<[TrafficClass]>,
    /// The counter of IP bytes sent and received, if the path has a data cap.
    pub usage_counter: Option<Arc<AtomicU64>>,
    /// A secret seed for a new session.
    pub seed: [u8; 32],
}

/// Where a packet entered this node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A port.
    Port(PortId),
    /// A tunnel.
    Peer(PeerId),
    /// The node generated it.
    Local,
}

/// The reason why a worker punts a frame to the control thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exception {
    /// A handshake message, or other UDP for a WAN port that is not a session datagram.
    Handshake,
    /// A message from a peer's control thread.
    Message,
    /// A message for a DHCP client.
    Dhcp,
    /// An ARP packet.
    Arp,
    /// An ICMP message for this node.
    Icmp,
    /// A packet for this node, to a transport port with no listener.
    NoListener,
    /// The TTL has expired.
    TtlExpired,
    /// The destination has no route.
    NoRoute,
    /// Resolution of the next hop has timed out.
    NoNeighbor,
    /// The destination's peer has no path that may carry the packet.
    PeerDown,
    /// The source and destination belong to peers with no zone in common.
    NoCommonZone,
    /// The packet exceeds this MTU.
    TooBig(u16),
}

/// A frame for the control thread. If it came from a tunnel, its Ethernet header is unspecified.
#[derive(Debug)]
pub struct Punt {
    /// The reason for the punt.
    pub exception: Exception,
    /// Where the frame entered the node.
    pub origin: Origin,
    /// The frame.
    pub frame: Mbuf,
}

/// An event from a worker to the control thread.
#[derive(Debug, Clone, Copy)]
pub enum WorkerEvent {
    /// Packets are queued until this neighbor's MAC address is resolved.
    ResolveNeighbor(PortId, IpAddr),
    /// A path's state has changed in one shard.
    Path(PeerId, PathId, ShardId, PathEvent),
    /// Every capture file on the worker's ports has reached its end.
    ReplayEnded,
}

/// The state of one shard of a session, and the addresses of its paths.
#[derive(Debug)]
pub struct PeerReport {
    /// The peer.
    pub peer: PeerId,
    /// The session's state.
    pub session: SessionReport,
    /// The current destination of each path.
    pub addresses: Vec<(PathId, PathAddress)>,
}

/// The state of a worker.
#[derive(Debug)]
pub struct WorkerReport {
    /// The kernel's id of its thread.
    pub thread_id: i32,
    /// Its load and latencies.
    pub gauges: Gauges,
    /// The time since the node started.
    pub uptime: Duration,
    /// The bytes that its sessions buffer.
    pub buffered_bytes: usize,
    /// Whether it buffers no packet, and its peers have acknowledged all that it sent.
    pub is_drained: bool,
    /// Its drop counters.
    pub drops: DropCounters,
    /// Its sessions.
    pub peers: Vec<PeerReport>,
}
