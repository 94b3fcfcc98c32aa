//! A DHCP client (RFC 2131). It keeps its lease until that expires, is refused or is replaced.
//!
//! It uses smoltcp's wire format, but not its `dhcpv4::Socket`, which drops the lease when it restarts
//! discovery, always sends `secs = 0`, and ignores a router option with more than one address.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use braid_dataplane::packet::UdpEndpoints;
use braid_dataplane::packet::ethernet::{BROADCAST, Mac};
use ipnet::Ipv4Net;
use smoltcp::wire::{
    DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType, DhcpPacket, DhcpRepr, EthernetAddress,
};

use super::address::is_host_address;

/// The bounds of the exponential backoff. RFC 2131's 4 to 64 s would delay the recovery of a path.
const MIN_RETRANSMIT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RETRANSMIT_TIMEOUT: Duration = Duration::from_secs(8);
/// Requests for one offer before discovery restarts.
const MAX_REQUEST_COUNT: u32 = 3;
/// The minimum interval between two restarts that an unreachable router causes.
const MIN_REDISCOVERY_INTERVAL: Duration = Duration::from_secs(10);
const OPTION_ROUTER: u8 = 3;
/// Subnet mask, routers, name servers, lease time, T1 and T2.
const REQUESTED_OPTIONS: [u8; 6] = [1, OPTION_ROUTER, 6, 51, 58, 59];
/// Some relays drop shorter messages (RFC 1542).
const MIN_MESSAGE_LEN: usize = 300;

#[derive(Debug, Clone)]
pub(super) struct Lease {
    pub address: Ipv4Net,
    pub router: Option<Ipv4Addr>,
    pub name_servers: Vec<Ipv4Addr>,
    /// The server identifier, and the source MAC address of its ACK, which may be a relay's.
    server: (Ipv4Addr, Mac),
    rebind_time: Instant,
    expiry_time: Instant,
}

#[derive(Debug, Clone, Copy)]
enum State {
    Selecting,
    Requesting {
        server: Ipv4Addr,
        address: Ipv4Addr,
    },
    /// RFC 2131's BOUND, RENEWING and REBINDING, which differ only by the lease's timers.
    Bound,
}

/// A message to send.
#[derive(Debug)]
pub(super) struct Transmit {
    pub endpoints: UdpEndpoints,
    pub destination_mac: Mac,
    pub payload: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct DhcpClient {
    lease: Option<Lease>,
    state: State,
    transaction_id: u32,
    transaction_start: Instant,
    /// The `secs` field: the transaction's age at its last discovery or renewal. A standby server may wait
    /// for it to grow.
    elapsed_seconds: u16,
    /// Messages sent in this state.
    transmit_count: u32,
    next_transmit_time: Instant,
    last_rediscovery_time: Option<Instant>,
}

impl DhcpClient {
    pub fn new(now: Instant) -> Self {
        Self {
            lease: None,
            state: State::Selecting,
            transaction_id: rand::random(),
            transaction_start: now,
            elapsed_seconds: 0,
            transmit_count: 0,
            next_transmit_time: now,
            last_rediscovery_time: None,
        }
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    /// Looks for a server again and keeps the lease, because the port may be on another network.
    pub fn restart_discovery(&mut self, now: Instant) {
        self.enter_state(State::Selecting, now);
    }

    /// Restarts discovery at a limited rate: a modem may have moved to another subnet.
    pub fn handle_unreachable_router(&mut self, now: Instant) {
        if matches!(self.state, State::Bound)
            && self.last_rediscovery_time.is_none_or(|time| now - time > MIN_REDISCOVERY_INTERVAL)
        {
            self.last_rediscovery_time = Some(now);
            self.restart_discovery(now);
        }
    }

    /// Expires the lease, and returns the message that is due.
    pub fn poll_transmit(&mut self, now: Instant, mac: Mac) -> Option<Transmit> {
        let is_expired = self.lease.take_if(|lease| now >= lease.expiry_time).is_some();
        let is_due = now >= self.next_transmit_time;
        if is_expired || is_due && self.is_requesting() && self.transmit_count >= MAX_REQUEST_COUNT {
            self.restart_discovery(now);
        } else if !is_due {
            return None;
        }
        let unspecified = Ipv4Addr::UNSPECIFIED;
        let mut timeout =
            (MIN_RETRANSMIT_TIMEOUT * (1 << self.transmit_count.min(8))).min(MAX_RETRANSMIT_TIMEOUT);
        let (mut destination, mut destination_mac) = (Ipv4Addr::BROADCAST, BROADCAST);
        let (message_type, client_ip, requested_ip, server_identifier) = match (self.state, &self.lease) {
            (State::Requesting { server, address }, _) => {
                (DhcpMessageType::Request, unspecified, Some(address), Some(server))
            }
            (State::Bound, Some(lease)) => {
                let mut deadline = lease.expiry_time;
                if now < lease.rebind_time {
                    ((destination, destination_mac), deadline) = (lease.server, lease.rebind_time);
                }
                timeout = ((deadline - now) / 2).max(MIN_RETRANSMIT_TIMEOUT);
                (DhcpMessageType::Request, lease.address.addr(), None, None)
            }
            (_, lease) => (
                DhcpMessageType::Discover,
                unspecified,
                lease.as_ref().map(|lease| lease.address.addr()),
                None,
            ),
        };
        (self.transmit_count, self.next_transmit_time) =
            (self.transmit_count.saturating_add(1), now + timeout);
        if !self.is_requesting() {
            self.elapsed_seconds = (now - self.transaction_start).as_secs().try_into().unwrap_or(u16::MAX);
        }
        let message = DhcpRepr {
            message_type,
            transaction_id: self.transaction_id,
            secs: self.elapsed_seconds,
            client_hardware_address: EthernetAddress(mac),
            client_ip,
            your_ip: unspecified,
            server_ip: unspecified,
            router: None,
            subnet_mask: None,
            relay_agent_ip: unspecified,
            broadcast: false,
            requested_ip,
            client_identifier: Some(EthernetAddress(mac)),
            server_identifier,
            parameter_request_list: Some(&REQUESTED_OPTIONS),
            dns_servers: None,
            max_size: None,
            lease_duration: None,
            renew_duration: None,
            rebind_duration: None,
            additional_options: &[],
        };
        let mut payload = vec![0; message.buffer_len().max(MIN_MESSAGE_LEN)];
        message.emit(&mut DhcpPacket::new_unchecked(&mut payload[..])).ok()?;
        let endpoints = UdpEndpoints {
            source: (client_ip, DHCP_CLIENT_PORT).into(),
            destination: (destination, DHCP_SERVER_PORT).into(),
        };
        Some(Transmit { endpoints, destination_mac, payload })
    }

    /// Handles a message whose frame came from `source_mac`. Returns `None` unless it answers the last one sent.
    pub fn handle_message(&mut self, now: Instant, mac: Mac, source_mac: Mac, payload: &[u8]) -> Option<()> {
        let packet = DhcpPacket::new_checked(payload).ok()?;
        let message = DhcpRepr::parse(&packet).ok()?;
        if (message.transaction_id, message.client_hardware_address.0) != (self.transaction_id, mac) {
            return None;
        }
        match (message.message_type, self.state) {
            (DhcpMessageType::Offer, State::Selecting) => {
                let (server, address) = (message.server_identifier?, message.your_ip);
                self.enter_state(State::Requesting { server, address }, now);
            }
            (DhcpMessageType::Ack, State::Requesting { .. } | State::Bound) => {
                let netmask = message.subnet_mask.unwrap_or(Ipv4Addr::BROADCAST);
                let address = Ipv4Net::with_netmask(message.your_ip, netmask)
                    .ok()
                    .filter(|subnet| is_host_address(subnet.addr().into()))?;
                let to_duration =
                    |seconds: u32| Duration::from_secs(seconds.into()).max(MIN_RETRANSMIT_TIMEOUT);
                let lifetime = to_duration(message.lease_duration?).max(MIN_RETRANSMIT_TIMEOUT * 4);
                let rebind_delay =
                    message.rebind_duration.map_or(lifetime * 7 / 8, to_duration).min(lifetime);
                let renew_delay = message.renew_duration.map_or(lifetime / 2, to_duration).min(rebind_delay);
                self.lease = Some(Lease {
                    address,
                    router: find_first_router(&packet),
                    name_servers: message.dns_servers.into_iter().flatten().collect(),
                    server: (message.server_identifier?, source_mac),
                    rebind_time: now + rebind_delay,
                    expiry_time: now + lifetime,
                });
                self.enter_state(State::Bound, now + renew_delay);
            }
            (DhcpMessageType::Nak, State::Requesting { .. } | State::Bound) => {
                self.lease = None;
                // Without the delay, a server that refuses its own offers would cause a busy loop.
                let delay = if self.is_requesting() { MIN_RETRANSMIT_TIMEOUT } else { Duration::ZERO };
                self.enter_state(State::Selecting, now + delay);
            }
            _ => return None,
        }
        Some(())
    }

    fn is_requesting(&self) -> bool {
        matches!(self.state, State::Requesting { .. })
    }

    /// Schedules the first message of `state`. A request continues the transaction of its offer.
    fn enter_state(&mut self, state: State, transmit_time: Instant) {
        (self.state, self.transmit_count, self.next_transmit_time) = (state, 0, transmit_time);
        if !self.is_requesting() {
            (self.transaction_id, self.transaction_start) = (rand::random(), transmit_time);
        }
    }
}

/// The first usable address of the router option, which is in order of preference. `DhcpRepr` parses the
/// option only if it has exactly one.
fn find_first_router(packet: &DhcpPacket<&[u8]>) -> Option<Ipv4Addr> {
    let (routers, _) = packet.options().find(|option| option.kind == OPTION_ROUTER)?.data.as_chunks::<4>();
    routers.iter().map(|&router| Ipv4Addr::from(router)).find(|&router| is_host_address(router.into()))
}
