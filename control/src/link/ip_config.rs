//! Merges a port's addresses, gateways and name servers from its sources: the configuration file or the
//! host that shares the port, DHCP, and SLAAC.

use std::net::IpAddr;
use std::time::Instant;

use braid_dataplane::packet::ethernet::Mac;
use ipnet::IpNet;

use super::address::derive_link_local;
use super::dhcp::DhcpClient;
use super::frame::{add_ethernet_header, build_udp_frame};
use super::ndp::{self, RouterAdvertisement};
use super::slaac::Slaac;

/// A port's IP configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct IpConfig {
    pub addresses: Vec<IpNet>,
    pub gateways: Vec<IpAddr>,
    pub name_servers: Vec<IpAddr>,
}

/// The sources of one port's IP configuration.
#[derive(Debug, Default)]
pub(super) struct IpConfigurator {
    /// From the configuration file or the host. It takes precedence over DHCP and SLAAC.
    static_config: IpConfig,
    dhcp: Option<DhcpClient>,
    slaac: Option<Slaac>,
}

impl IpConfigurator {
    /// Applies the settings of `port`. A client that stays enabled keeps its state.
    pub fn apply_config(&mut self, now: Instant, port: &braid_config::Port) {
        if !port.attachment.shared {
            let (addresses, gateways) = (port.addresses.clone(), port.gateways.clone());
            self.static_config = IpConfig { addresses, gateways, name_servers: port.uplink.dns.clone() };
        }
        self.dhcp = port.uplink.dhcp.then(|| self.dhcp.take().unwrap_or_else(|| DhcpClient::new(now)));
        self.slaac = port.uplink.slaac.then(|| self.slaac.take().unwrap_or_else(|| Slaac::new(now)));
    }

    pub fn set_static_config(&mut self, config: IpConfig) {
        self.static_config = config;
    }

    /// Whether DHCP or SLAAC is enabled.
    pub fn is_dynamic(&self) -> bool {
        self.dhcp.is_some() || self.slaac.is_some()
    }

    /// The current configuration. Dynamic name servers are used only if there is no static one.
    pub fn merge_sources(&self) -> IpConfig {
        let (mut config, mut dynamic_servers) = (self.static_config.clone(), Vec::new());
        if let Some(lease) = self.dhcp.as_ref().and_then(DhcpClient::lease) {
            config.addresses.push(lease.address.into());
            config.gateways.extend(lease.router.map(IpAddr::V4));
            dynamic_servers.extend(lease.name_servers.iter().copied().map(IpAddr::V4));
        }
        if let Some(slaac) = &self.slaac {
            config.addresses.extend(slaac.rank_addresses().into_iter().map(IpNet::V6));
            config.gateways.extend(slaac.router().map(IpAddr::V6));
            dynamic_servers.extend(slaac.name_servers().map(IpAddr::V6));
        }
        if config.name_servers.is_empty() {
            config.name_servers = dynamic_servers;
        }
        config
    }

    /// The client that explains a missing route to the family of `remote`, or to either family for `None`.
    pub fn get_no_lease_reason(&self, remote: Option<IpAddr>) -> Option<&'static str> {
        match remote {
            Some(IpAddr::V4(_)) | None if self.dhcp.as_ref().is_some_and(|dhcp| dhcp.lease().is_none()) => {
                Some("no lease: no DHCP server answers")
            }
            Some(IpAddr::V6(_)) | None if self.slaac.is_some() => {
                Some("no lease: no router advertises a prefix")
            }
            _ => None,
        }
    }

    /// Restarts DHCP discovery, and returns a router solicitation if SLAAC is enabled.
    pub fn restart_discovery(&mut self, now: Instant, mac: Mac) -> Option<Vec<u8>> {
        if let Some(dhcp) = &mut self.dhcp {
            dhcp.restart_discovery(now);
        }
        self.slaac.as_ref().and_then(|_| ndp::build_router_solicitation(mac))
    }

    /// Returns `None` unless DHCP is enabled and `payload` belongs to its current transaction.
    pub fn handle_dhcp_message(
        &mut self,
        now: Instant,
        mac: Mac,
        source_mac: Mac,
        payload: &[u8],
    ) -> Option<()> {
        self.dhcp.as_mut()?.handle_message(now, mac, source_mac, payload)
    }

    /// Returns `None` unless SLAAC is enabled.
    pub fn handle_router_advertisement(
        &mut self,
        now: Instant,
        mac: Mac,
        message: &RouterAdvertisement,
    ) -> Option<()> {
        self.slaac.as_mut().map(|slaac| slaac.handle_advertisement(now, message, derive_link_local(mac)))
    }

    /// Handles a `router` that has left several solicitations unanswered.
    pub fn handle_unreachable_router(&mut self, now: Instant, router: IpAddr) {
        match router {
            IpAddr::V4(_) if let Some(dhcp) = &mut self.dhcp => dhcp.handle_unreachable_router(now),
            IpAddr::V6(router) if let Some(slaac) = &mut self.slaac => {
                slaac.handle_unreachable_router(router)
            }
            _ => {}
        }
    }

    /// Runs the clients' timers, and returns the frames that are due.
    pub fn poll_transmit(&mut self, now: Instant, mac: Mac) -> impl Iterator<Item = Vec<u8>> + use<> {
        let dhcp_frame = self.dhcp.as_mut().and_then(|dhcp| dhcp.poll_transmit(now, mac)).map(|transmit| {
            add_ethernet_header(
                build_udp_frame(transmit.endpoints, &transmit.payload),
                mac,
                transmit.destination_mac,
            )
        });
        let is_solicitation_due = self.slaac.as_mut().is_some_and(|slaac| slaac.poll_timers(now));
        dhcp_frame
            .into_iter()
            .chain(is_solicitation_due.then(|| ndp::build_router_solicitation(mac)).flatten())
    }
}
