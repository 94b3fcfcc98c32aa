//! Derives and classifies addresses.

use std::net::{IpAddr, Ipv6Addr};

use braid_dataplane::PortView;
use braid_dataplane::packet::ethernet::Mac;

use braid_config::is_unicast;

const SOLICITED_NODE_PREFIX: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

/// The modified EUI-64 link-local address for `mac` (RFC 4291, appendix A).
pub(super) fn derive_link_local(mac: Mac) -> Ipv6Addr {
    let [a, b, c, d, e, f] = mac;
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

/// The solicited-node multicast group of `address` (RFC 4291, section 2.7.1).
pub(super) fn derive_solicited_node_group(address: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(SOLICITED_NODE_PREFIX.to_bits() | address.to_bits() & 0xff_ffff)
}

/// The MAC address of the multicast `group` (RFC 2464).
pub(super) fn derive_multicast_mac(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    [0x33, 0x33, a, b, c, d]
}

/// Whether `address` is assigned to `port`, counting its link-local address.
pub(super) fn is_local(port: &PortView, address: IpAddr) -> bool {
    port.has_address(address) || address == derive_link_local(port.mac)
}

/// Whether `address` can belong to a neighbor of `port`.
pub(super) fn is_on_link(port: &PortView, address: IpAddr) -> bool {
    let is_link_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    !is_local(port, address)
        && (is_link_local
            || port.gateways.contains(&address)
            || port.addresses.iter().any(|subnet| subnet.contains(&address)))
}

/// Whether `address` can be assigned to a host on a link.
pub(super) fn is_host_address(address: IpAddr) -> bool {
    is_unicast(address) && !address.is_loopback()
}
