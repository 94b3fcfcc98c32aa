//! The configuration that workers use. It is immutable: the control thread publishes a replacement.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::neighbors::Neighbors;
use super::routes::RouteTable;
use crate::id::{PeerId, PortId};
use crate::lipsin::Switch;
use crate::packet::ethernet::Mac;

/// The kind of traffic that a port carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, serde::Serialize, serde::Deserialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Inner packets, which are routed.
    Lan,
    /// Tunnel traffic only.
    Wan,
    /// LIPSIN frames only, on a point-to-point link.
    Fabric,
}

/// The properties of a port that workers use.
#[derive(Debug, Clone)]
pub struct PortView {
    /// The kind of traffic that it carries.
    pub role: Role,
    /// Its MAC address.
    pub mac: Mac,
    /// The maximum length of an IP packet that it transmits.
    pub mtu: usize,
    /// Its addresses, with their prefix lengths.
    pub addresses: Vec<IpNet>,
    /// Its default routers, at most one per address family.
    pub gateways: Vec<IpAddr>,
    /// Its resolved neighbors.
    pub neighbors: Arc<Neighbors>,
    /// Whether it reads a capture file, so that backpressure can replace drops.
    pub is_replay: bool,
    /// Whether its device computes UDP checksums.
    pub has_udp_checksum_offload: bool,
    /// Whether it is a DHCP client.
    pub is_dhcp_client: bool,
    /// Whether it exchanges hellos with its neighbor.
    pub hello_enabled: bool,
}

impl PortView {
    /// Whether `address` is assigned to the port.
    #[inline]
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.addr() == address)
    }

    /// Returns the neighbor through which the port reaches `address`.
    pub fn find_next_hop(&self, address: IpAddr) -> Option<IpAddr> {
        find_next_hop(&self.addresses, &self.gateways, address)
    }
}

/// Returns the neighbor through which a port with these `addresses` and `gateways` reaches `destination`.
pub fn find_next_hop(addresses: &[IpNet], gateways: &[IpAddr], destination: IpAddr) -> Option<IpAddr> {
    if addresses.iter().any(|subnet| subnet.contains(&destination)) {
        return Some(destination);
    }
    gateways.iter().copied().find(|gateway| gateway.is_ipv4() == destination.is_ipv4())
}

/// Selects from `addresses` one in the subnet of `destination`, or else the first of the same family.
pub fn select_source_address(addresses: &[IpNet], destination: IpAddr) -> Option<IpAddr> {
    let same_family = addresses.iter().filter(|own| own.addr().is_ipv4() == destination.is_ipv4());
    same_family.min_by_key(|own| !own.contains(&destination)).map(IpNet::addr)
}

/// All tables that workers look up.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// The ports, indexed by [`PortId`].
    pub ports: Vec<PortView>,
    /// The routes for inner packets.
    pub routes: Arc<RouteTable>,
    /// Pairs of a primary and a standby peer, in either order. The first may use the second's source prefixes.
    pub failover_pairs: Vec<(PeerId, PeerId)>,
    /// The link IDs for LIPSIN frames.
    pub switch: Switch,
    /// Whether the node publishes and fetches files.
    pub transfers_enabled: bool,
    /// Whether LAN ports may start to replay their capture files.
    pub replay_enabled: bool,
}

impl Snapshot {
    #[inline(always)]
    pub(crate) fn get_port(&self, port: PortId) -> &PortView {
        &self.ports[port.index()]
    }
}
