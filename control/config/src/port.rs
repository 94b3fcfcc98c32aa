//! The validated settings of a port.

use std::net::IpAddr;

use braid_dataplane::Role;
use braid_dataplane::lipsin::LinkIds;
use braid_dataplane::packet::ethernet::Mac;
use braid_syntax::{Device, Name, choice};
use ipnet::IpNet;

/// A `[lan.*]`, `[wan.*]` or `[fabric.*]` table.
#[derive(Debug, Clone)]
pub struct Port {
    /// The port's name, unique within its role.
    pub name: Name,
    /// Whether it is a LAN, WAN or fabric port.
    pub role: Role,
    /// The device and its setup. Static.
    pub hardware: DeviceConfig,
    /// The static addresses, with their prefix lengths.
    pub addresses: Vec<IpNet>,
    /// A LAN port's static routes, as prefix and next hop.
    pub routes: Vec<(IpNet, IpAddr)>,
    /// A WAN port's default routers, at most one for each address family.
    pub gateways: Vec<IpAddr>,
    /// The static neighbor entries.
    pub neighbors: Vec<(IpAddr, Mac)>,
    /// The UDP port on which a WAN port accepts handshakes. Static if the interface is shared.
    pub listen: Option<u16>,
    /// A fabric port's outgoing link ID in each table.
    pub link_ids: LinkIds,
    /// The VLAN, and whether the host shares the interface. Static.
    pub attachment: Attachment,
    /// A WAN port's autoconfiguration and DNS settings.
    pub uplink: Uplink,
}

impl Port {
    /// The port's role and name, such as `wan.fibre`.
    pub fn label(&self) -> String {
        format!("{}.{}", self.role, self.name)
    }
}

/// How a port attaches to its device. A change needs a restart.
#[derive(Debug, Clone, Copy, Default)]
pub struct Attachment {
    /// The VLAN ID.
    pub vlan: Option<u16>,
    /// Whether the host keeps using the interface, and supplies the port's IP configuration.
    pub shared: bool,
}

/// The autoconfiguration and DNS settings of a WAN port.
#[derive(Debug, Clone, Default)]
pub struct Uplink {
    /// Whether to run a DHCPv4 client.
    pub dhcp: bool,
    /// Whether to configure IPv6 from router advertisements.
    pub slaac: bool,
    /// The DNS servers, which override any learned ones.
    pub dns: Vec<IpAddr>,
}

/// The driver of a kernel interface.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Driver {
    /// A packet socket.
    #[default]
    Socket,
    /// DPDK's `net_af_xdp`.
    AfXdp,
}

choice!(Driver, "a driver");

/// A port's device and its setup. A change needs a restart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceConfig {
    /// The device.
    pub device: Device,
    /// The driver, if the device is a kernel interface.
    pub driver: Driver,
    /// Additional driver arguments.
    pub devargs: Option<String>,
    /// The CPU of the port's worker.
    pub core: Option<usize>,
    /// The number of queue pairs, each with its own worker.
    pub queue_count: u16,
    /// The MTU to set, if any.
    pub mtu: Option<u16>,
    /// The size of the receive ring.
    pub rx_descriptors: u16,
    /// The size of the transmit ring.
    pub tx_descriptors: u16,
}

impl DeviceConfig {
    /// Creates the default settings for `device`.
    pub fn new(device: Device) -> Self {
        Self {
            device,
            driver: Default::default(),
            devargs: None,
            core: None,
            queue_count: 1,
            mtu: None,
            // Absorbs the burst after a resequencing stall; 512 lost a third of the throughput.
            rx_descriptors: 2048,
            // Small, so that a backlog stays in the queues that the scheduler observes.
            tx_descriptors: 512,
        }
    }

    /// Returns the first value of the vdev argument `key`, from `device` or `devargs`.
    pub fn get_argument(&self, key: &str) -> Option<&str> {
        self.get_arguments(key).next()
    }

    /// Returns all values of the vdev argument `key`.
    pub fn get_arguments(&self, key: &str) -> impl Iterator<Item = &str> {
        let texts = match &self.device {
            Device::Virtual(text) => [Some(text), self.devargs.as_ref()],
            Device::Kernel(_) | Device::Pci(_) | Device::Vmbus(_) => [None; 2],
        };
        let arguments = texts.into_iter().flatten().flat_map(|text| text.split(','));
        arguments.filter_map(move |argument| argument.strip_prefix(key)?.strip_prefix('='))
    }

    /// Whether DPDK's `net_af_xdp` drives the device.
    pub fn is_af_xdp(&self) -> bool {
        self.driver == Driver::AfXdp
            || matches!(&self.device, Device::Virtual(text) if text.starts_with("net_af_xdp"))
    }

    /// Whether the port replays its capture files in a loop.
    pub fn is_infinite_replay(&self) -> bool {
        self.is_replay() && self.get_argument("infinite_rx") == Some("1")
    }

    /// Whether the port reads or writes a capture file, and so has no link partner.
    pub fn is_capture(&self) -> bool {
        self.is_replay() || self.get_argument("tx_pcap").is_some()
    }

    /// Whether the port receives from a capture file.
    pub fn is_replay(&self) -> bool {
        self.get_argument("rx_pcap").is_some()
    }
}
