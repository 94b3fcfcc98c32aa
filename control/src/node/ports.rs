//! The node's ports: their devices, addresses, neighbours and name lookups.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Index;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use braid_dataplane::packet::UdpEndpoints;
use braid_dataplane::packet::ethernet::Mac;
use braid_dataplane::port::{self, Rx, Tx, Vlan};
use braid_dataplane::{Encapsulation, PathAddress, PortId, PortView, lipsin};
use dpdk_ffi::{Eal, Pool};

use super::device::Device;
use super::frame_sender::FrameSender;
use super::host_addresses;
use super::names::Resolver;
use crate::device_plan::{DevicePlan, PortGroup};
use crate::hardware::OpenPort;
use crate::link::{Link, build_udp_frame, list_multicast_macs};
use braid_config::{Config, Remote};

/// The time between reads of a shared port's addresses and routes from the host.
const HOST_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The workers' side of a port.
pub(super) struct PortQueues {
    pub pool: Pool,
    pub queues: Vec<(Rx, Tx)>,
    /// For the workers that do not poll the port. There may be too few.
    pub extra_tx_queues: Vec<Tx>,
}

/// The control thread's side of a port.
pub(super) struct Port {
    config: braid_config::Port,
    device: Device,
    link: Link,
}

impl Port {
    pub fn config(&self) -> &braid_config::Port {
        &self.config
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn view(&self) -> &PortView {
        &self.link.view
    }
}

/// Splits an open device into the ports of `group`, each with its index in the configuration.
fn split_device(mut group: PortGroup, open: OpenPort) -> anyhow::Result<Vec<(usize, Port, PortQueues)>> {
    let OpenPort { port: hardware, queues, mut extra_tx_queues, mtu, pool } = open;
    let (mac, fills_udp_checksums) = (hardware.mac()?, hardware.has_udp_checksum_offload());
    let (udp_port, mut reserved_socket) = (group.get_reserved_udp_port(), group.take_reserved_socket());
    let vlan_ports = group.ports().iter().filter(|_| group.has_vlans());
    let vlans: Vec<_> = vlan_ports.map(|(_, port)| Arc::new(Vlan::new(port.attachment.vlan))).collect();
    let split_queue =
        |pair| if vlans.is_empty() { vec![pair] } else { port::split_by_vlan(pair, &vlans) }.into_iter();
    let mut queues: Vec<_> = queues.into_iter().map(split_queue).collect();
    let initial_mtu = hardware.get_mtu().map_or(mtu, |granted_mtu| granted_mtu.min(mtu));
    let hardware = Rc::new(RefCell::new(hardware));
    let ports = group.ports().iter().enumerate().map(|(vlan_index, &(index, config))| {
        let mut link = Link::new(config, mac, initial_mtu);
        (link.view.has_udp_checksum_offload, link.shared_udp_port) = (fills_udp_checksums, udp_port);
        let vlan = vlans.get(vlan_index).cloned();
        let extra_count = extra_tx_queues.len().div_ceil(group.ports().len() - vlan_index);
        let extra_tx_queues = extra_tx_queues.drain(..extra_count).map(|tx| match &vlan {
            Some(vlan) => tx.dedicate_to_vlan(vlan),
            None => tx,
        });
        let extra_tx_queues = extra_tx_queues.collect();
        let device = Device::new(config, hardware.clone(), vlan, mtu, reserved_socket.take());
        let queues = queues.iter_mut().filter_map(Iterator::next).collect();
        (index, Port { config: config.clone(), device, link }, PortQueues { pool, queues, extra_tx_queues })
    });
    Ok(ports.collect())
}

/// All ports, indexed by [`PortId`].
pub(super) struct Ports {
    ports: Vec<Port>,
    resolver: Resolver,
    next_host_poll_time: Instant,
    /// Whether a [`PortView`] has changed since [`Self::refresh_views`].
    has_changed: bool,
}

impl Index<PortId> for Ports {
    type Output = Port;

    fn index(&self, id: PortId) -> &Port {
        &self.ports[id.index()]
    }
}

impl Ports {
    /// Starts DPDK and opens the ports. Also returns each port's queues.
    pub fn open(config: &Config, worker_cores: &[usize]) -> anyhow::Result<(Eal, Self, Vec<PortQueues>)> {
        let (eal, devices) = DevicePlan::new(config, worker_cores).open_devices()?;
        let mut opened = Vec::new();
        for (group, device) in devices {
            opened.extend(split_device(group, device)?);
        }
        opened.sort_by_key(|(index, ..)| *index);
        let (ports, queues) = opened.into_iter().map(|(_, port, queues)| (port, queues)).unzip();
        let mut ports = Self {
            ports,
            resolver: Resolver::default(),
            next_host_poll_time: Instant::now(),
            has_changed: false,
        };
        // A shared port must have the host's addresses before its first frame.
        ports.refresh_addresses(Instant::now());
        Ok((eal, ports, queues))
    }

    pub fn iter(&self) -> impl Iterator<Item = (PortId, &Port)> {
        (0..).map(PortId).zip(&self.ports)
    }

    pub fn get_link_mut(&mut self, id: PortId) -> &mut Link {
        &mut self.ports[id.index()].link
    }

    /// The port whose label is `name`, or the only one with that name.
    pub fn find_by_name(&self, name: &str) -> anyhow::Result<PortId> {
        let matches =
            self.iter().filter(|(_, port)| port.config.label() == name || *port.config.name == *name);
        if let [(id, _)] = matches.collect::<Vec<_>>()[..] {
            return Ok(id);
        }
        let labels: Vec<_> = self.ports.iter().map(|port| port.config.label()).collect();
        anyhow::bail!("{name:?} does not name one port; choose one of: {}", labels.join(", "))
    }

    /// Applies reloaded settings. `configs` has the same ports in the same order.
    pub fn configure(&mut self, now: Instant, configs: &[braid_config::Port]) {
        for (port, config) in self.ports.iter_mut().zip(configs) {
            port.link.apply_config(now, config);
            port.config = config.clone();
        }
        self.has_changed = true;
    }

    /// Checks each port's carrier, and runs its link's timers.
    pub fn poll_links(&mut self, now: Instant) {
        let mut has_come_up = false;
        for Port { device, link, .. } in &mut self.ports {
            if let Some(identity) = device.poll_carrier(now) {
                has_come_up = true;
                self.has_changed |= (link.view.mac, link.view.mtu) != (identity.mac, identity.mtu);
                link.view.mtu = identity.mtu;
                link.handle_carrier_up(now, identity.mac);
            }
            link.poll_timers(now);
        }
        if has_come_up {
            self.update_multicast_filters();
        }
    }

    /// Makes each device receive the IPv6 groups of all of its ports.
    fn update_multicast_filters(&self) {
        for Port { device, .. } in &self.ports {
            let siblings = self.ports.iter().filter(|port| port.device.shares_hardware_with(device));
            let addresses: BTreeSet<_> = siblings.flat_map(|port| list_multicast_macs(port.view())).collect();
            device.set_multicast_addresses(Vec::from_iter(addresses));
        }
    }

    /// Applies configured, leased and host addresses, and returns whether any port's have changed.
    pub fn refresh_addresses(&mut self, now: Instant) -> bool {
        if now >= self.next_host_poll_time {
            self.next_host_poll_time = now + HOST_POLL_INTERVAL;
            for Port { config, link, .. } in
                self.ports.iter_mut().filter(|port| port.config.attachment.shared)
            {
                link.set_host_ip_config(host_addresses::read_ip_config(config.hardware.device.name()));
            }
        }
        let mut has_changed = false;
        for Port { config, link, .. } in &mut self.ports {
            if link.apply_ip_config() {
                let PortView { addresses, gateways, .. } = &link.view;
                log::info!("{} has the addresses {addresses:?} and routers {gateways:?}", config.label());
                has_changed = true;
            }
        }
        if has_changed {
            self.has_changed = true;
            self.update_multicast_filters();
        }
        has_changed
    }

    /// Updates the views' neighbours, and returns whether any view has changed since the last call.
    pub fn refresh_views(&mut self) -> bool {
        self.ports.iter_mut().for_each(|port| self.has_changed |= port.link.apply_neighbor_changes());
        std::mem::take(&mut self.has_changed)
    }

    /// Whether the port of `address` still has its source address and next hop.
    pub fn is_address_valid(&self, address: &PathAddress) -> bool {
        let Encapsulation::Udp { endpoints: ends, next_hop } = address.encapsulation else { return true };
        let view = self[address.port].view();
        view.has_address(ends.source.ip()) && view.find_next_hop(ends.destination.ip()) == Some(next_hop)
    }

    /// The known encapsulations from port `id` to `remote`. This starts a DNS lookup if one is due.
    pub fn resolve_remote(&mut self, now: Instant, id: PortId, remote: &Remote) -> Vec<Encapsulation> {
        self.resolver.resolve_remote(now, id, &mut self.ports[id.index()].link, remote)
    }

    /// Returns whether the datagram is the response to a DNS query of port `id`.
    pub fn handle_dns_response(&mut self, id: PortId, endpoints: UdpEndpoints, payload: &[u8]) -> bool {
        self.resolver.handle_datagram(id, endpoints, payload).is_some()
    }

    /// Why port `id` cannot reach `remote` through `encapsulation`, if the cause is local.
    pub fn get_unreachable_reason(
        &self,
        id: PortId,
        remote: Option<&Remote>,
        encapsulation: Option<Encapsulation>,
    ) -> Option<String> {
        let Port { device, link, .. } = &self[id];
        match encapsulation {
            _ if let Some(reason) = device.down_reason() => Some(reason.into()),
            _ if let Some(reason) =
                remote.and_then(|remote| self.resolver.get_unreachable_reason(id, link, remote)) =>
            {
                Some(reason)
            }
            Some(Encapsulation::Udp { next_hop, .. }) if !link.is_neighbor_reachable(next_hop) => {
                Some(format!("no neighbour: {next_hop} does not answer"))
            }
            _ => None,
        }
    }

    /// Sends a handshake message. `next_hop_mac` saves resolving the next hop.
    pub fn send_handshake(
        &mut self,
        now: Instant,
        destination: PathAddress,
        next_hop_mac: Option<Mac>,
        message: &[u8],
        sender: &mut FrameSender,
    ) {
        match destination.encapsulation {
            Encapsulation::Udp { endpoints: ends, next_hop } => {
                let (link, frame) = (self.get_link_mut(destination.port), build_udp_frame(ends, message));
                match next_hop_mac {
                    Some(mac) => link.send_to_mac(frame, mac),
                    None => link.send_to_next_hop(now, frame, next_hop),
                }
            }
            Encapsulation::Lipsin(course) => {
                let mut frame = [&[0; lipsin::PAYLOAD_OFFSET], message].concat();
                lipsin::Header { route: course, payload: lipsin::Payload::SESSION }.write(&mut frame);
                sender.send_lipsin(&frame);
            }
        }
    }

    /// Transmits the frames that the links have queued.
    pub fn flush_frames(&mut self, sender: &mut FrameSender) {
        for (id, port) in (0..).map(PortId).zip(&mut self.ports) {
            sender.transmit_frames(id, &std::mem::take(&mut port.link.tx_frames));
        }
    }
}
