//! The devices that a configuration opens, and the memory that they need.

use std::net::UdpSocket;

use anyhow::Context;
use braid_dataplane::port::Vlan;
use braid_dataplane::{Role, TRANSFER_MBUF_COUNT};
use dpdk_ffi::Eal;

use crate::hardware::{self, InitRequest, OpenPort, PortRequest};
use braid_config::Config;

/// The ports of one device. There are several if they are its VLANs.
pub(crate) struct PortGroup<'a> {
    /// Each port, with its index in the configuration. Never empty.
    ports: Vec<(usize, &'a braid_config::Port)>,
    /// Reserves the node's UDP port, if the device is shared with the host.
    reserved_socket: Option<UdpSocket>,
}

impl<'a> PortGroup<'a> {
    pub fn ports(&self) -> &[(usize, &'a braid_config::Port)] {
        &self.ports
    }

    pub fn has_vlans(&self) -> bool {
        self.ports.iter().any(|(_, port)| port.attachment.vlan.is_some())
    }

    pub fn get_reserved_udp_port(&self) -> Option<u16> {
        Some(self.reserved_socket.as_ref()?.local_addr().ok()?.port())
    }

    pub fn take_reserved_socket(&mut self) -> Option<UdpSocket> {
        self.reserved_socket.take()
    }

    fn reserve_udp_port(&mut self) -> anyhow::Result<()> {
        let port = self.ports[0].1;
        let socket = port.attachment.shared.then(|| hardware::reserve_udp_port(port.listen));
        self.reserved_socket = socket.transpose().context(port.label())?;
        Ok(())
    }

    /// Requests a transmit queue for each port on each of the `worker_count` workers.
    fn build_request(&self, worker_count: usize) -> PortRequest<'a> {
        let port = self.ports[0].1;
        let queue_count = worker_count.saturating_sub(port.hardware.queue_count.into()) * self.ports.len();
        PortRequest {
            label: port.label(),
            hardware: &port.hardware,
            extra_tx_queue_count: queue_count.try_into().unwrap_or(u16::MAX),
            // Promiscuous mode also disables a NIC's VLAN filter.
            promiscuous: port.role == Role::Fabric || self.has_vlans(),
            udp_checksum: port.role == Role::Wan && !self.has_vlans(),
            shared_udp_port: self.get_reserved_udp_port(),
        }
    }
}

/// A configuration's ports, grouped by device.
pub(crate) struct DevicePlan<'a> {
    config: &'a Config,
    worker_cores: &'a [usize],
    groups: Vec<PortGroup<'a>>,
}

impl<'a> DevicePlan<'a> {
    pub fn new(config: &'a Config, worker_cores: &'a [usize]) -> Self {
        let mut groups: Vec<PortGroup> = Vec::new();
        for (index, port) in config.ports.iter().enumerate() {
            match groups.iter_mut().find(|group| group.ports[0].1.hardware == port.hardware) {
                Some(group) => group.ports.push((index, port)),
                None => groups.push(PortGroup { ports: vec![(index, port)], reserved_socket: None }),
            }
        }
        Self { config, worker_cores, groups }
    }

    /// The memory that DPDK and the node's pool need.
    pub fn compute_megabytes(&self) -> usize {
        self.with_request(hardware::PoolSize::from_request).megabytes()
    }

    /// Starts DPDK, and opens each group's device.
    pub fn open_devices(mut self) -> anyhow::Result<(Eal, Vec<(PortGroup<'a>, OpenPort)>)> {
        self.groups.iter_mut().try_for_each(PortGroup::reserve_udp_port)?;
        let (eal, devices) = self.with_request(hardware::open_devices)?;
        Ok((eal, self.groups.into_iter().zip(devices).collect()))
    }

    fn with_request<T>(&self, operation: fn(&InitRequest) -> T) -> T {
        let Self { config, worker_cores, groups } = self;
        let vlan_ports = groups.iter().filter(|group| group.has_vlans()).flat_map(|group| &group.ports);
        let vlan_mbufs: usize =
            vlan_ports.map(|(_, port)| Vlan::MBUF_COUNT * usize::from(port.hardware.queue_count)).sum();
        operation(&InitRequest {
            file_prefix: &config.startup.name,
            dpdk: &config.startup.dpdk,
            cores: worker_cores,
            extra_mbuf_count: vlan_mbufs
                + if config.is_managed() { TRANSFER_MBUF_COUNT } else { 0 }
                + braid_dataplane::compute_mbuf_count(worker_cores.len(), config.ports.len())
                - braid_dataplane::compute_mbuf_count(worker_cores.len(), groups.len()),
            ports: &groups.iter().map(|group| group.build_request(worker_cores.len())).collect::<Vec<_>>(),
        })
    }
}
