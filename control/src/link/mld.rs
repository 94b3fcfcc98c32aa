//! Multicast listener reports (RFC 2710). Without them, a snooping switch may filter the neighbor
//! solicitations for a port's addresses.
//!
//! Queries are not parsed. Instead, reports are repeated well within their lifetime of 260 s.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use braid_dataplane::PortView;
use braid_dataplane::packet::ethernet::{self, Mac};
use etherparse::{IpHeaders, IpNumber, Ipv6Extensions, Ipv6Header, Ipv6RawExtHeader, PacketBuilder};

use super::address::{derive_link_local, derive_multicast_mac, derive_solicited_node_group};
use super::frame::add_ethernet_header;
use super::ndp::ALL_NODES;

pub(super) const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// The ICMPv6 type of an MLDv1 report, which MLDv2 switches accept too.
const REPORT_TYPE: u8 = 131;
/// The Router Alert option with the value for MLD (RFC 2711), and its padding.
const ROUTER_ALERT: [u8; 6] = [5, 2, 0, 0, 1, 0];

/// The timer of a port's periodic reports.
#[derive(Debug)]
pub(super) struct MldReporter {
    next_report_time: Instant,
}

impl MldReporter {
    pub fn new(now: Instant) -> Self {
        Self { next_report_time: now + REPORT_INTERVAL }
    }

    /// Returns whether reports are due, and restarts the timer if they are.
    pub fn poll_timer(&mut self, now: Instant) -> bool {
        let is_due = now >= self.next_report_time;
        if is_due {
            *self = Self::new(now);
        }
        is_due
    }
}

/// The solicited-node groups of `port`, including that of its link-local address.
fn list_groups(port: &PortView) -> BTreeSet<Ipv6Addr> {
    let addresses = port.addresses.iter().filter_map(|subnet| match subnet.addr() {
        IpAddr::V6(address) => Some(address),
        IpAddr::V4(_) => None,
    });
    addresses.chain([derive_link_local(port.mac)]).map(derive_solicited_node_group).collect()
}

/// The MAC addresses of the groups on which `port` receives router advertisements and neighbor solicitations.
pub(crate) fn list_multicast_macs(port: &PortView) -> impl Iterator<Item = Mac> {
    list_groups(port).into_iter().chain([ALL_NODES]).map(derive_multicast_mac)
}

/// Builds a report for each solicited-node group of `port`, or none if it has only its link-local IPv6 address.
pub(super) fn build_reports(port: &PortView) -> impl Iterator<Item = Vec<u8>> {
    let has_ipv6 = port.addresses.iter().any(|subnet| subnet.addr().is_ipv6());
    list_groups(port).into_iter().filter(move |_| has_ipv6).filter_map(|group| build_report(port.mac, group))
}

fn build_report(mac: Mac, group: Ipv6Addr) -> Option<Vec<u8>> {
    let (source, destination) = (derive_link_local(mac).octets(), group.octets());
    let header = Ipv6Header { source, destination, hop_limit: 1, ..Default::default() };
    let alert = Ipv6RawExtHeader::new_raw(IpNumber::IPV6_ICMP, &ROUTER_ALERT).ok()?;
    let extensions = Ipv6Extensions { hop_by_hop_options: Some(alert), ..Default::default() };
    let mut frame = vec![0; ethernet::HEADER_LEN];
    let builder = PacketBuilder::ip(IpHeaders::Ipv6(header, extensions)).icmpv6_raw(REPORT_TYPE, 0, [0; 4]);
    builder.write(&mut frame, &destination).ok()?;
    Some(add_ethernet_header(frame, mac, derive_multicast_mac(group)))
}
