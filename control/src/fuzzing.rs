//! Exposes private state machines to the targets in `fuzz/`, through interfaces that take and return bytes.

use std::net::IpAddr;
use std::path::Path;
use std::time::Instant;

use braid_dataplane::packet::ethernet::{self, Mac};
use braid_dataplane::packet::{IpPacket, UDP};
use braid_dataplane::{Exception, PortView};

use crate::link::{self, dns, icmp};
use crate::manager::{Agent, Manager, Message};
pub use crate::peers::fuzzing::{ArrivalKind, HandshakeHarness, parse_settings};
use crate::socket::{Reply, Server};
pub use crate::transfer::fuzzing::{Publisher, decrypt_chunk, receive_request};
use braid_config::keys::PublicKey;
use braid_config::{ManagedFabric, Peer, Port};

/// A port's ARP, NDP, DHCP and ICMP echo handling.
#[derive(Debug)]
pub struct Link(link::Link);

impl Link {
    /// A port whose carrier is not up yet.
    pub fn new(port: &Port, mac: Mac, mtu: usize) -> Self {
        Self(link::Link::new(port, mac, mtu))
    }

    /// Brings the carrier up.
    pub fn handle_carrier_up(&mut self, now: Instant) {
        self.0.handle_carrier_up(now, self.0.view.mac);
    }

    /// Handles `frame`, and returns `None` if it is rejected.
    pub fn handle_frame(&mut self, now: Instant, frame: &mut [u8]) -> Option<()> {
        let header = ethernet::Header::parse(frame)?;
        if header.ether_type == ethernet::ARP {
            return self.0.handle_arp(now, frame);
        }
        match IpPacket::parse(&mut frame[ethernet::HEADER_LEN..])? {
            packet if packet.protocol() == UDP => self.0.handle_dhcp(now, frame),
            packet => self.0.handle_icmp(now, header.source, &packet),
        }
    }

    /// Resolves each gateway, runs the timers, and returns the frames to send.
    pub fn poll_transmit(&mut self, now: Instant) -> Vec<Vec<u8>> {
        for router in self.0.view.gateways.clone() {
            self.0.resolve_neighbor(now, router);
        }
        self.0.poll_timers(now);
        self.0.apply_ip_config();
        self.0.apply_neighbor_changes();
        std::mem::take(&mut self.0.tx_frames)
    }

    /// The port's state, as published to the workers.
    pub fn view(&self) -> &PortView {
        &self.0.view
    }
}

/// Builds the ICMP error from `source` that reports `exception` to the sender of `packet`.
pub fn build_icmp_error(packet: &IpPacket, exception: Exception, source: IpAddr) -> Option<Vec<u8>> {
    icmp::build_error(packet, exception, source)
}

/// Returns the addresses in a DNS response that matches `transaction_id` and `name`.
pub fn parse_dns_response(bytes: &[u8], transaction_id: u16, name: &str) -> Option<Vec<IpAddr>> {
    dns::parse_response(bytes, transaction_id, name)
}

/// A manager with its rendezvous, and one node's agent.
#[derive(Debug)]
pub struct Management {
    manager: Manager,
    agent: Agent,
}

impl Management {
    /// The agent requests paths to `peers`.
    pub fn new(now: Instant, fabric: ManagedFabric, peers: &[Peer]) -> Self {
        let mut agent = Agent::new(now);
        agent.set_peers(peers);
        Self { manager: Manager::new(now, fabric), agent }
    }

    /// Returns the manager's responses, or `None` if `message` does not parse.
    pub fn send_to_manager(
        &mut self,
        now: Instant,
        sender: &PublicKey,
        message: &[u8],
    ) -> Option<Vec<Vec<u8>>> {
        self.manager.remove_expired(now);
        Some(
            self.manager
                .handle_request(now, sender, Message::parse(message)?)
                .iter()
                .map(Message::encode)
                .collect(),
        )
    }

    /// Returns the agent's next requests, or `None` if `message` does not parse.
    pub fn send_to_agent(&mut self, message: &[u8]) -> Option<Vec<Vec<u8>>> {
        Some(self.agent.handle_response(Message::parse(message)?).0.iter().map(Message::encode).collect())
    }

    /// The number of paths that the agent has to `peer`.
    pub fn count_paths(&self, peer: &PublicKey) -> usize {
        self.agent.get_paths(peer).len()
    }
}

/// Serves a control socket at `path` that refuses every request with its `Debug` representation.
pub fn start_echo_server(path: &Path) -> anyhow::Result<()> {
    let server = Server::bind(path)?;
    std::thread::spawn(move || {
        while let Some(pending) = server.wait_for_request() {
            pending.reply_sender.send(Reply::Refused(format!("{:?}", pending.request)));
        }
    });
    Ok(())
}
