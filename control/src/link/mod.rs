//! The link-layer control plane of a port: address configuration, ARP, NDP, MLD and ICMP.
//!
//! Nothing here does I/O. Each protocol is a module that parses and builds frames, and [`Link`] composes them.

mod address;
mod arp;
mod dhcp;
pub(crate) mod dns;
mod frame;
pub(crate) mod icmp;
mod ip_config;
mod mld;
mod ndp;
mod neighbors;
mod slaac;

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use braid_dataplane::packet::ethernet::{self, Mac};
use braid_dataplane::packet::{IpPacket, UdpEndpoints};
use braid_dataplane::{Encapsulation, PortView, Role, select_source_address};

pub(crate) use self::frame::build_udp_frame;
pub(crate) use self::ip_config::IpConfig;
use self::ip_config::IpConfigurator;
use self::mld::MldReporter;
pub(crate) use self::mld::list_multicast_macs;
use self::neighbors::{NeighborCache, Solicitation};

/// The capacity of `Link::pending_frames`.
const MAX_PENDING_FRAMES: usize = 4;
/// Unanswered solicitations after which a router counts as unreachable.
const MAX_ROUTER_SOLICITATIONS: u8 = 4;

/// The addresses, neighbors and protocol timers of one port.
#[derive(Debug)]
pub(crate) struct Link {
    /// The port's state, as published to the workers.
    pub view: PortView,
    /// The UDP port reserved on an interface shared with the host. The host then announces the addresses.
    pub shared_udp_port: Option<u16>,
    /// Frames to transmit on the port.
    pub tx_frames: Vec<Vec<u8>>,
    name_servers: Vec<IpAddr>,
    configurator: IpConfigurator,
    neighbors: NeighborCache,
    /// Frames that wait for their next hop to resolve, newest first. Their senders retransmit dropped ones.
    pending_frames: VecDeque<(IpAddr, Vec<u8>)>,
    /// `None` on a shared port, where the host sends the reports, and on a capture file.
    mld: Option<MldReporter>,
}

impl Link {
    pub fn new(config: &braid_config::Port, mac: Mac, mtu: usize) -> Self {
        let view = PortView {
            role: config.role,
            mac,
            mtu,
            addresses: Vec::new(),
            gateways: Vec::new(),
            neighbors: Arc::default(),
            is_replay: config.hardware.is_replay(),
            has_udp_checksum_offload: false,
            is_dhcp_client: false,
            hello_enabled: config.role == Role::Fabric && !config.hardware.is_capture(),
        };
        let now = Instant::now();
        let mut link = Self {
            view,
            shared_udp_port: None,
            tx_frames: Vec::new(),
            name_servers: Vec::new(),
            configurator: IpConfigurator::default(),
            neighbors: NeighborCache::default(),
            pending_frames: VecDeque::new(),
            mld: (!config.attachment.shared && !config.hardware.is_capture()).then(|| MldReporter::new(now)),
        };
        link.apply_config(now, config);
        link.apply_ip_config();
        link.apply_neighbor_changes();
        // The addresses are announced when the carrier comes up.
        link.tx_frames.clear();
        link
    }

    /// Applies the port's reloadable settings.
    pub fn apply_config(&mut self, now: Instant, config: &braid_config::Port) {
        self.configurator.apply_config(now, config);
        self.view.is_dhcp_client = config.uplink.dhcp;
        self.neighbors.set_static_entries(&config.neighbors);
    }

    /// Sets the IP configuration of a shared port to the host's.
    pub fn set_host_ip_config(&mut self, host_config: IpConfig) {
        self.configurator.set_static_config(host_config);
    }

    /// Copies the current addresses and gateways into `view`, and returns whether they changed.
    pub fn apply_ip_config(&mut self) -> bool {
        let IpConfig { addresses, gateways, name_servers } = self.configurator.merge_sources();
        let is_changed = (&addresses, &gateways) != (&self.view.addresses, &self.view.gateways);
        (self.view.addresses, self.view.gateways, self.name_servers) = (addresses, gateways, name_servers);
        if is_changed {
            self.announce_addresses();
        }
        is_changed
    }

    /// Copies the neighbor cache into `view`, sends the frames that waited for it, and returns whether it changed.
    pub fn apply_neighbor_changes(&mut self) -> bool {
        let Some(neighbors) = self.neighbors.take_snapshot_if_changed() else { return false };
        for (next_hop, frame) in std::mem::take(&mut self.pending_frames) {
            match neighbors.get(next_hop) {
                Some(mac) => self.send_to_mac(frame, mac),
                None => self.pending_frames.push_back((next_hop, frame)),
            }
        }
        self.view.neighbors = Arc::new(neighbors);
        true
    }

    pub fn name_servers(&self) -> &[IpAddr] {
        &self.name_servers
    }

    /// Whether `neighbor` is resolved and still answers solicitations.
    pub fn is_neighbor_reachable(&self, neighbor: IpAddr) -> bool {
        self.neighbors.is_reachable(neighbor)
    }

    /// The UDP endpoints and next hop for `remote`. A source port of 0 means that the caller chooses one.
    pub fn find_encapsulation(&self, remote: SocketAddr) -> Option<Encapsulation> {
        let source =
            (select_source_address(&self.view.addresses, remote.ip())?, self.shared_udp_port.unwrap_or(0))
                .into();
        Some(Encapsulation::Udp {
            endpoints: UdpEndpoints { source, destination: remote },
            next_hop: self.view.find_next_hop(remote.ip())?,
        })
    }

    /// Why the port has no route to `remote`, or to any address if that is `None`.
    pub fn get_unreachable_reason(&self, remote: Option<IpAddr>) -> &'static str {
        self.configurator.get_no_lease_reason(remote).unwrap_or(match self.shared_udp_port {
            Some(_) => "the host has no address or default route of that family here",
            None => "its port has no address or router of that family",
        })
    }

    /// Handles the carrier coming up, possibly on another network or with another `mac`.
    pub fn handle_carrier_up(&mut self, now: Instant, mac: Mac) {
        self.view.mac = mac;
        self.neighbors.flush(now, &self.view.gateways);
        self.tx_frames.extend(self.configurator.restart_discovery(now, mac));
        self.announce_addresses();
    }

    /// Handles an ARP frame. Returns `None` if it is malformed.
    pub fn handle_arp(&mut self, now: Instant, frame: &[u8]) -> Option<()> {
        let packet = arp::parse_frame(frame)?;
        self.tx_frames.extend(arp::handle_packet(now, &self.view, &mut self.neighbors, &packet));
        Some(())
    }

    /// Handles a frame for the DHCP client port. Returns `None` unless it belongs to the current transaction.
    pub fn handle_dhcp(&mut self, now: Instant, frame: &mut [u8]) -> Option<()> {
        let source_mac = ethernet::Header::parse(frame)?.source;
        let (_, payload) = UdpEndpoints::parse(&IpPacket::parse(&mut frame[ethernet::HEADER_LEN..])?)?;
        self.configurator.handle_dhcp_message(now, self.view.mac, source_mac, &frame[payload])
    }

    /// Handles an ICMP packet. Returns `None` unless it is NDP, or an echo request for an address of this port.
    pub fn handle_icmp(&mut self, now: Instant, source_mac: Mac, packet: &IpPacket) -> Option<()> {
        match ndp::Message::parse(source_mac, packet) {
            Some(ndp::Message::Router(advertisement)) => {
                self.configurator.handle_router_advertisement(now, self.view.mac, &advertisement)?;
            }
            Some(ndp::Message::Solicitation(message)) => {
                self.tx_frames.extend(ndp::handle_solicitation(
                    now,
                    &self.view,
                    &mut self.neighbors,
                    &message,
                ));
            }
            Some(ndp::Message::Advertisement(message)) => {
                ndp::handle_advertisement(now, &mut self.neighbors, &message);
            }
            None if address::is_local(&self.view, packet.destination()) => {
                self.send_to_mac(icmp::build_echo_reply(packet)?, source_mac);
            }
            None => return None,
        }
        Some(())
    }

    /// Runs the timers of neighbor resolution, address configuration and MLD.
    pub fn poll_timers(&mut self, now: Instant) {
        for Solicitation { target, unicast_mac, attempt } in
            self.neighbors.poll_solicitations(now, &self.view.gateways)
        {
            self.send_solicitation(target, unicast_mac);
            if attempt > MAX_ROUTER_SOLICITATIONS && self.view.gateways.contains(&target) {
                self.configurator.handle_unreachable_router(now, target);
            }
        }
        self.tx_frames.extend(self.configurator.poll_transmit(now, self.view.mac));
        if self.mld.as_mut().is_some_and(|mld| mld.poll_timer(now)) {
            self.tx_frames.extend(mld::build_reports(&self.view));
        }
    }

    /// Returns the MAC address of `neighbor`, and solicits it if it is unknown.
    pub fn resolve_neighbor(&mut self, now: Instant, neighbor: IpAddr) -> Option<Mac> {
        let mac = self.neighbors.get(neighbor);
        let is_router = self.view.gateways.contains(&neighbor);
        if mac.is_none() && self.neighbors.request_resolution(now, neighbor, is_router) {
            self.send_solicitation(neighbor, None);
        }
        mac
    }

    /// Sends an IP frame to `next_hop` as soon as that is resolved.
    pub fn send_to_next_hop(&mut self, now: Instant, frame: Vec<u8>, next_hop: IpAddr) {
        // The caller's path is down, which may be the first sign that the network was renumbered.
        if self.configurator.is_dynamic() {
            self.neighbors.schedule_probe(now, next_hop);
        }
        match self.resolve_neighbor(now, next_hop) {
            Some(mac) => self.send_to_mac(frame, mac),
            None => {
                self.pending_frames.push_front((next_hop, frame));
                self.pending_frames.truncate(MAX_PENDING_FRAMES);
            }
        }
    }

    /// Fills in the Ethernet header of an IP frame, and sends it.
    pub fn send_to_mac(&mut self, frame: Vec<u8>, destination: Mac) {
        self.tx_frames.push(frame::add_ethernet_header(frame, self.view.mac, destination));
    }

    fn send_solicitation(&mut self, target: IpAddr, unicast_mac: Option<Mac>) {
        self.tx_frames.extend(match target {
            IpAddr::V4(target) => arp::build_request(&self.view, target, unicast_mac),
            IpAddr::V6(target) => ndp::build_solicitation(&self.view, target, unicast_mac),
        });
    }

    /// Sends MLD reports, gratuitous ARP and unsolicited advertisements: a vdev may have a new MAC each run.
    fn announce_addresses(&mut self) {
        if self.mld.is_some() {
            self.tx_frames.extend(mld::build_reports(&self.view));
        }
        if self.shared_udp_port.is_none() {
            self.tx_frames.extend(self.view.addresses.iter().filter_map(|subnet| match subnet.addr() {
                IpAddr::V4(address) => Some(arp::build_announcement(self.view.mac, address)),
                IpAddr::V6(address) => ndp::build_advertisement(&self.view, address, None),
            }));
        }
    }
}

#[cfg(test)]
mod tests;
