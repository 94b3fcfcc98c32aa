//! ARP (RFC 826).

use std::net::{IpAddr, Ipv4Addr};
use std::time::Instant;

use braid_dataplane::packet::ethernet::{self, BROADCAST, Mac};
use braid_dataplane::{PortView, select_source_address};
use etherparse::{ArpEthIpv4Packet, ArpOperation, ArpPacket};

use super::address::{is_local, is_on_link};
use super::neighbors::NeighborCache;

/// The target hardware address of a request.
const UNKNOWN_MAC: Mac = [0; 6];

pub(super) fn parse_frame(frame: &[u8]) -> Option<ArpEthIpv4Packet> {
    ArpPacket::from_slice(frame.get(ethernet::HEADER_LEN..)?).ok()?.try_eth_ipv4().ok()
}

/// Records the sender of `packet` in `neighbors`, and returns the reply if it requests an address of `port`.
pub(super) fn handle_packet(
    now: Instant,
    port: &PortView,
    neighbors: &mut NeighborCache,
    packet: &ArpEthIpv4Packet,
) -> Option<Vec<u8>> {
    let (sender, target) = (packet.sender_ipv4_addr(), packet.target_ipv4_addr());
    let is_target_local = is_local(port, target.into());
    if is_on_link(port, sender.into()) {
        neighbors.update_entry(now, sender.into(), packet.sender_mac, is_target_local);
    }
    (is_target_local && packet.operation == ArpOperation::REQUEST && sender != target).then(|| {
        build_frame(ArpOperation::REPLY, (target, port.mac), (sender, packet.sender_mac), packet.sender_mac)
    })
}

/// Builds a request for `target`, broadcast unless `unicast_mac` is given. It needs an IPv4 address on `port`.
pub(super) fn build_request(port: &PortView, target: Ipv4Addr, unicast_mac: Option<Mac>) -> Option<Vec<u8>> {
    let IpAddr::V4(source) = select_source_address(&port.addresses, target.into())? else { return None };
    let destination = unicast_mac.unwrap_or(BROADCAST);
    Some(build_frame(ArpOperation::REQUEST, (source, port.mac), (target, UNKNOWN_MAC), destination))
}

/// Builds a gratuitous request for the local `address`.
pub(super) fn build_announcement(mac: Mac, address: Ipv4Addr) -> Vec<u8> {
    build_frame(ArpOperation::REQUEST, (address, mac), (address, UNKNOWN_MAC), BROADCAST)
}

fn build_frame(
    operation: ArpOperation,
    (sender, sender_mac): (Ipv4Addr, Mac),
    (target, target_mac): (Ipv4Addr, Mac),
    destination: Mac,
) -> Vec<u8> {
    let (sender_ipv4, target_ipv4) = (sender.octets(), target.octets());
    let packet = ArpEthIpv4Packet { operation, sender_mac, sender_ipv4, target_mac, target_ipv4 };
    let mut frame = [&[0; ethernet::HEADER_LEN][..], &packet.to_bytes()].concat();
    ethernet::Header { destination, source: sender_mac, ether_type: ethernet::ARP }.write(&mut frame);
    frame
}
