//! Neighbor Discovery (RFC 4861).

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use braid_dataplane::packet::IpPacket;
use braid_dataplane::packet::ethernet::Mac;
use braid_dataplane::{PortView, Role, select_source_address};

use super::address::{
    derive_link_local, derive_multicast_mac, derive_solicited_node_group, is_local, is_on_link,
};
use super::frame::add_ethernet_header;
use super::icmp::IcmpMessage;
use super::neighbors::NeighborCache;

const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const NEIGHBOR_SOLICITATION: u8 = 135;
const NEIGHBOR_ADVERTISEMENT: u8 = 136;
const OPTION_SOURCE_MAC: u8 = 1;
const OPTION_TARGET_MAC: u8 = 2;
const FLAG_ROUTER: u8 = 0x80;
const FLAG_SOLICITED: u8 = 0x40;
const FLAG_OVERRIDE: u8 = 0x20;
/// Proves that a message has not crossed a router.
const HOP_LIMIT: u8 = 255;
pub(super) const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2);

/// A received message of a type that a port handles.
#[derive(Debug)]
pub(super) enum Message<'a> {
    Router(RouterAdvertisement<'a>),
    Solicitation(NeighborMessage<'a>),
    Advertisement(NeighborMessage<'a>),
}

#[derive(Debug)]
pub(super) struct RouterAdvertisement<'a> {
    pub router: Ipv6Addr,
    pub router_lifetime: Duration,
    pub options: Options<'a>,
}

/// A neighbor solicitation or advertisement.
#[derive(Debug)]
pub(super) struct NeighborMessage<'a> {
    source: Ipv6Addr,
    /// The source address of the Ethernet frame.
    source_mac: Mac,
    flags: u8,
    target: Ipv6Addr,
    options: Options<'a>,
}

/// A message's option list.
#[derive(Debug, Clone, Copy)]
pub(super) struct Options<'a>(&'a [u8]);

impl<'a> Options<'a> {
    /// Yields each option including its type and length fields, and stops at a malformed one.
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        let mut remaining = self.0;
        std::iter::from_fn(move || {
            let len = usize::from(*remaining.get(1)?) * 8;
            remaining.split_off(..len).filter(|option| !option.is_empty())
        })
    }

    fn find_mac(self, option_type: u8) -> Option<Mac> {
        self.iter().find(|option| option[0] == option_type)?[2..].try_into().ok()
    }
}

impl<'a> Message<'a> {
    /// Parses and validates `packet`, whose frame came from `source_mac`.
    pub fn parse(source_mac: Mac, packet: &'a IpPacket) -> Option<Self> {
        let IpAddr::V6(source) = packet.source() else { return None };
        let icmp = IcmpMessage::parse(packet).filter(|icmp| icmp.code == 0 && packet.ttl() == HOP_LIMIT)?;
        let [flags, _, lifetime @ ..] = icmp.rest_of_header;
        let parse_neighbor_message = || {
            let (&target, options) = icmp.body.split_first_chunk::<16>()?;
            Some(NeighborMessage {
                source,
                source_mac,
                flags,
                target: target.into(),
                options: Options(options),
            })
        };
        match icmp.message_type {
            ROUTER_ADVERTISEMENT if source.is_unicast_link_local() => {
                Some(Self::Router(RouterAdvertisement {
                    router: source,
                    router_lifetime: Duration::from_secs(u16::from_be_bytes(lifetime).into()),
                    options: Options(icmp.body.get(8..)?),
                }))
            }
            NEIGHBOR_SOLICITATION => parse_neighbor_message().map(Self::Solicitation),
            NEIGHBOR_ADVERTISEMENT => parse_neighbor_message().map(Self::Advertisement),
            _ => None,
        }
    }
}

/// If `message` solicits an address of `port`, records its sender in `neighbors` and returns the reply.
pub(super) fn handle_solicitation(
    now: Instant,
    port: &PortView,
    neighbors: &mut NeighborCache,
    message: &NeighborMessage,
) -> Option<Vec<u8>> {
    let &NeighborMessage { source, source_mac, target, options, .. } = message;
    if !is_local(port, target.into()) {
        return None;
    }
    let option_mac = options.find_mac(OPTION_SOURCE_MAC);
    if let Some(mac) = option_mac.filter(|_| is_on_link(port, source.into())) {
        neighbors.update_entry(now, source.into(), mac, true);
    }
    // During duplicate address detection, the sender has no address for a unicast reply.
    let solicitor = (!source.is_unspecified()).then_some((source, option_mac.unwrap_or(source_mac)));
    build_advertisement(port, target, solicitor)
}

/// Updates the target's entry. Only a message with `FLAG_OVERRIDE` changes the MAC of a reachable neighbor.
pub(super) fn handle_advertisement(now: Instant, neighbors: &mut NeighborCache, message: &NeighborMessage) {
    let target = message.target.into();
    let cached_mac = neighbors.get(target).filter(|_| neighbors.is_reachable(target));
    // A virtual router may send from another MAC address than the one that it serves.
    let mac = message.options.find_mac(OPTION_TARGET_MAC).or(cached_mac).unwrap_or(message.source_mac);
    if message.flags & FLAG_OVERRIDE != 0 || cached_mac.is_none_or(|cached_mac| cached_mac == mac) {
        neighbors.update_entry(now, target, mac, false);
    }
}

/// Builds a neighbor solicitation for `target`, multicast unless `unicast_mac` is given.
pub(super) fn build_solicitation(
    port: &PortView,
    target: Ipv6Addr,
    unicast_mac: Option<Mac>,
) -> Option<Vec<u8>> {
    let source =
        select_source_address(&port.addresses, target.into()).filter(|_| !target.is_unicast_link_local());
    let source = source.unwrap_or(derive_link_local(port.mac).into());
    let destination = unicast_mac
        .map_or(to_multicast_destination(derive_solicited_node_group(target)), |mac| (target, mac));
    let body = [&target.octets()[..], &[OPTION_SOURCE_MAC, 1], &port.mac].concat();
    build_frame(NEIGHBOR_SOLICITATION, 0, &body, (source, port.mac), destination)
}

/// Builds a neighbor advertisement of the local address `target`, for `solicitor` or else for all nodes.
pub(super) fn build_advertisement(
    port: &PortView,
    target: Ipv6Addr,
    solicitor: Option<(Ipv6Addr, Mac)>,
) -> Option<Vec<u8>> {
    let router_flag = if port.role == Role::Lan { FLAG_ROUTER } else { 0 };
    let flags = router_flag | FLAG_OVERRIDE | if solicitor.is_some() { FLAG_SOLICITED } else { 0 };
    let body = [&target.octets()[..], &[OPTION_TARGET_MAC, 1], &port.mac].concat();
    let destination = solicitor.unwrap_or(to_multicast_destination(ALL_NODES));
    build_frame(NEIGHBOR_ADVERTISEMENT, flags, &body, (target.into(), port.mac), destination)
}

pub(super) fn build_router_solicitation(mac: Mac) -> Option<Vec<u8>> {
    let (body, source) = ([&[OPTION_SOURCE_MAC, 1][..], &mac].concat(), derive_link_local(mac).into());
    build_frame(ROUTER_SOLICITATION, 0, &body, (source, mac), to_multicast_destination(ALL_ROUTERS))
}

fn to_multicast_destination(group: Ipv6Addr) -> (Ipv6Addr, Mac) {
    (group, derive_multicast_mac(group))
}

fn build_frame(
    message_type: u8,
    flags: u8,
    body: &[u8],
    (source, source_mac): (IpAddr, Mac),
    (destination, destination_mac): (Ipv6Addr, Mac),
) -> Option<Vec<u8>> {
    let message = IcmpMessage { message_type, code: 0, rest_of_header: [flags, 0, 0, 0], body };
    let frame = message.build_frame(source, destination.into(), HOP_LIMIT)?;
    Some(add_ethernet_header(frame, source_mac, destination_mac))
}
