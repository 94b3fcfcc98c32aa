//! RFC 2544's learning frames (section 23 and appendix C.2.4.1), which the receiving port sends before a trial.
//!
//! They teach a switch the port's MAC address, and a router the MAC address of each destination. Otherwise the first
//! frames of a trial would be flooded or dropped.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use braid_dataplane::packet::ethernet::{self, Mac};
use etherparse::PacketBuilder;

use super::traffic::{Traffic, TrafficKind, get_flow_address};

/// The most destinations to announce, which is the default limit of Linux's neighbor table.
const MAX_ADDRESS_COUNT: usize = 1024;
/// Ethernet's minimum, without the frame check sequence.
const MIN_FRAME_LEN: usize = 60;
/// The EtherType of the configuration testing protocol, which no device forwards to its own source.
const LOOPBACK_ETHER_TYPE: u16 = 0x9000;
/// The fixed fields of an ARP request for IPv4 over Ethernet.
const ARP_REQUEST_HEADER: [u8; 8] = [0, 1, 8, 0, 6, 4, 0, 1];
const NEIGHBOR_SOLICITATION: u8 = 135;
/// The type and length of the source link-layer address option.
const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];

/// Builds the frames that the port with `mac` sends. Each destination solicits the router, whose address is the
/// first of their prefix.
pub(super) fn build_learning_frames(traffic: &Traffic, mac: Mac) -> Vec<Vec<u8>> {
    let TrafficKind::Ip([_, prefix]) = traffic.kind else {
        return vec![build_frame(mac, mac, LOOPBACK_ETHER_TYPE, &[])];
    };
    let flows = 0..traffic.flows.min(MAX_ADDRESS_COUNT);
    let addresses: BTreeSet<_> = flows.map(|flow| get_flow_address(prefix, flow, traffic.flows)).collect();
    let build_request = |address| match (address, prefix.network()) {
        (IpAddr::V4(address), IpAddr::V4(network)) => {
            Some(build_arp_request(mac, address, Ipv4Addr::from_bits(network.to_bits() | 1)))
        }
        (IpAddr::V6(address), IpAddr::V6(network)) => {
            build_solicitation(mac, address, Ipv6Addr::from_bits(network.to_bits() | 1))
        }
        _ => None,
    };
    addresses.into_iter().filter_map(build_request).collect()
}

fn build_frame(source: Mac, destination: Mac, ether_type: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&[0; ethernet::HEADER_LEN], payload].concat();
    frame.resize(frame.len().max(MIN_FRAME_LEN), 0);
    ethernet::Header { destination, source, ether_type }.write(&mut frame);
    frame
}

fn build_arp_request(mac: Mac, source: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let request =
        [&ARP_REQUEST_HEADER[..], &mac, &source.octets(), &Mac::default(), &target.octets()].concat();
    build_frame(mac, ethernet::BROADCAST, ethernet::ARP, &request)
}

fn build_solicitation(mac: Mac, source: Ipv6Addr, target: Ipv6Addr) -> Option<Vec<u8>> {
    let [.., a, b, c] = target.octets();
    let solicited_node_group = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c];
    let (body, mut packet) = ([&target.octets()[..], &SOURCE_MAC_OPTION, &mac].concat(), Vec::new());
    let builder = PacketBuilder::ipv6(source.octets(), solicited_node_group, u8::MAX);
    builder.icmpv6_raw(NEIGHBOR_SOLICITATION, 0, [0; 4]).write(&mut packet, &body).ok()?;
    Some(build_frame(mac, [0x33, 0x33, 0xff, a, b, c], ethernet::IPV6, &packet))
}
