//! Handles the frames that workers punt to the control thread: ARP, DHCP, handshakes, management
//! messages, ICMP, and packets that need an ICMP error.

use std::net::IpAddr;
use std::time::Instant;

use braid_dataplane::packet::{IpPacket, UdpEndpoints, ethernet};
use braid_dataplane::{
    DropReason, Encapsulation, Exception, NodeRings, Origin, PathAddress, PortId, Punt, Role, RouteTable,
    Target, lipsin, select_source_address,
};

use super::frame_sender::FrameSender;
use super::management::FabricManagement;
use super::ports::Ports;
use crate::link::icmp;
use crate::peers::{Arrival, Peers};

/// The number of queued handshake messages from which initiators must return a cookie.
const UNDER_LOAD_BACKLOG: usize = 32;

/// The parts of the node that a punted frame can affect.
pub(super) struct ExceptionHandler<'a> {
    pub rings: &'a NodeRings,
    pub routes: &'a RouteTable,
    pub ports: &'a mut Ports,
    pub peers: &'a mut Peers,
    pub management: &'a mut FabricManagement,
    pub sender: &'a mut FrameSender,
}

impl ExceptionHandler<'_> {
    pub fn handle_punt(&mut self, now: Instant, Punt { exception, origin, mut frame }: Punt) {
        let result = match (exception, origin) {
            (Exception::Arp, Origin::Port(port)) => {
                self.ports.get_link_mut(port).handle_arp(now, &frame).ok_or(DropReason::Malformed)
            }
            (Exception::Dhcp | Exception::Handshake, Origin::Port(port))
                if self.ports[port].config().role == Role::Wan
                    && IpPacket::parse(&mut frame[ethernet::HEADER_LEN..])
                        .is_some_and(|packet| !UdpEndpoints::verify_checksum(&packet)) =>
            {
                Err(DropReason::BadChecksum)
            }
            (Exception::Dhcp, Origin::Port(port)) => {
                self.ports.get_link_mut(port).handle_dhcp(now, &mut frame).ok_or(DropReason::NotTunnel)
            }
            (Exception::Handshake, Origin::Port(port)) => {
                self.handle_handshake(now, port, &mut frame).ok_or(DropReason::BadHandshake)
            }
            (Exception::Message, Origin::Peer(peer)) => self
                .management
                .handle_message(now, peer, &frame[ethernet::HEADER_LEN..], self.peers, self.sender)
                .ok_or(DropReason::PeerError),
            (Exception::Icmp, _) => self.handle_icmp(now, origin, &mut frame).ok_or(DropReason::Unsupported),
            _ => {
                // The worker has counted the drop.
                self.send_icmp_error(now, exception, origin, &mut frame);
                Ok(())
            }
        };
        result.unwrap_or_else(|reason| self.sender.count_drop(reason));
    }

    /// Workers also punt DNS responses as handshakes.
    fn handle_handshake(&mut self, now: Instant, port: PortId, frame: &mut [u8]) -> Option<()> {
        if self.ports[port].config().role == Role::Fabric {
            return self.peers.handle_message(now, Arrival::Fabric, frame.get(lipsin::PAYLOAD_OFFSET..)?);
        }
        let source_mac = ethernet::Header::parse(frame)?.source;
        let (endpoints, payload) =
            UdpEndpoints::parse(&IpPacket::parse(&mut frame[ethernet::HEADER_LEN..])?)?;
        if self.ports.handle_dns_response(port, endpoints, &frame[payload.clone()]) {
            return Some(());
        }
        let is_listening = self.ports[port].config().listen == Some(endpoints.destination.port());
        let next_hop = self.ports[port].view().find_next_hop(endpoints.source.ip()).filter(|_| is_listening);
        let arrival = next_hop.map_or(Arrival::Udp, |next_hop| Arrival::Listener {
            reply_to: PathAddress {
                port,
                encapsulation: Encapsulation::Udp { endpoints: endpoints.reversed(), next_hop },
            },
            source_mac,
            is_under_load: self.rings.handshake_backlog() >= UNDER_LOAD_BACKLOG,
        });
        self.peers.handle_message(now, arrival, &frame[payload])
    }

    fn handle_icmp(&mut self, now: Instant, origin: Origin, frame: &mut [u8]) -> Option<()> {
        let source_mac = ethernet::Header::parse(frame)?.source;
        let packet = IpPacket::parse(&mut frame[ethernet::HEADER_LEN..])?;
        if let Origin::Port(port) = origin {
            let handled = self.ports.get_link_mut(port).handle_icmp(now, source_mac, &packet);
            if handled.is_some() || self.ports[port].config().role == Role::Wan {
                return handled;
            }
        }
        let reply = icmp::build_echo_reply(&packet)
            .filter(|_| self.routes.lookup(packet.destination()) == Target::Local)?;
        self.sender.send_ip(&reply);
        Some(())
    }

    fn send_icmp_error(
        &mut self,
        now: Instant,
        exception: Exception,
        origin: Origin,
        frame: &mut [u8],
    ) -> Option<()> {
        let packet = IpPacket::parse(frame.get_mut(ethernet::HEADER_LEN..)?)?;
        if exception == Exception::NoCommonZone
            && let [Target::Peer(source), Target::Peer(destination)] =
                [packet.source(), packet.destination()].map(|address| self.routes.lookup(address))
        {
            self.peers.log_zone_refusal(now, source, destination);
        }
        let source = match (exception, origin) {
            // The destination is the only address that the peer is certain to accept from this node.
            (Exception::NoCommonZone | Exception::PeerDown, Origin::Peer(_)) => packet.destination(),
            _ => self.select_error_source(&packet, origin)?,
        };
        self.sender.send_ip(&icmp::build_error(&packet, exception, source)?);
        Some(())
    }

    /// The source address of an ICMP error. Towards a peer it is that of the packet's destination LAN,
    /// since the peer accepts only sources that it routes to this node.
    fn select_error_source(&self, packet: &IpPacket, origin: Origin) -> Option<IpAddr> {
        let (port, neighbor) = match (self.routes.lookup(packet.destination()), origin) {
            (Target::Local, _) => return Some(packet.destination()),
            (_, Origin::Port(port)) => (Some(port), packet.source()),
            (Target::Lan { port, via }, _) => (Some(port), via.unwrap_or(packet.destination())),
            _ => (None, packet.destination()),
        };
        let lans = self.ports.iter().map(|(_, port)| port).filter(|port| port.config().role == Role::Lan);
        let mut candidates = port.map(|port| &self.ports[port]).into_iter().chain(lans);
        candidates.find_map(|port| select_source_address(&port.view().addresses, neighbor))
    }
}
