//! Which kernel interfaces a configuration takes from the host.

use std::path::Path;

use braid_dataplane::Role;

use crate::machine::pci::{Access, Nic};
use crate::machine::privileges::{self, Capabilities};
use crate::machine::{HostDiagnostic, list_directory};
use braid_config::{Device, DeviceConfig, Port};

/// The vdev drivers that attach to an existing interface. A tap is not one: it exists for the kernel to route.
const ATTACHING_DRIVERS: [&str; 5] = ["net_pcap", "eth_pcap", "net_af_packet", "eth_af_packet", "net_af_xdp"];
/// Their arguments that name the interface to receive from.
const INTERFACE_ARGUMENTS: [&str; 3] = ["iface", "rx_iface", "rx_iface_in"];

/// A kernel interface, or one VLAN of it, whose frames belong to a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwnedInterface {
    pub name: String,
    pub vlan: Option<u16>,
    /// Whether the host may still configure itself from router advertisements on it.
    pub is_lan: bool,
}

/// The interfaces on which the kernel would receive the frames of `port`, unless `port` is shared.
pub fn list_owned_interfaces(port: &Port) -> Vec<OwnedInterface> {
    let names = if port.attachment.shared { Vec::new() } else { list_interface_names(&port.hardware) };
    names
        .into_iter()
        .map(|name| OwnedInterface { name, vlan: port.attachment.vlan, is_lan: port.role == Role::Lan })
        .collect()
}

/// Fails unless the process may isolate an interface.
pub fn require_privileges() -> Result<(), HostDiagnostic> {
    privileges::require_capabilities(
        Capabilities::NET_ADMIN,
        "stopping the kernel from routing a port's frames",
    )
}

fn list_interface_names(hardware: &DeviceConfig) -> Vec<String> {
    match &hardware.device {
        Device::Kernel(name) => vec![name.clone()],
        Device::Virtual(text) if ATTACHING_DRIVERS.iter().any(|driver| text.starts_with(driver)) => {
            INTERFACE_ARGUMENTS.iter().filter_map(|key| hardware.get_argument(key)).map(Into::into).collect()
        }
        // A bifurcated driver returns the NIC's frames to the kernel when the node stops.
        Device::Pci(address)
            if let Ok(Access::Bifurcated(_)) = Nic::find(address).and_then(|nic| nic.check_access()) =>
        {
            list_directory(Path::new("/sys/bus/pci/devices").join(address).join("net"))
        }
        Device::Virtual(_) | Device::Pci(_) | Device::Vmbus(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vdevs_own_the_interfaces_that_they_attach_to_but_not_taps() {
        for (device, expected) in [
            ("net_pcap0,iface=eth1", &["eth1"][..]),
            ("net_pcap0,rx_iface_in=eth1,tx_iface=eth2", &["eth1"]),
            ("net_af_packet0,iface=eth1", &["eth1"]),
            ("net_pcap0,rx_pcap=in.pcap", &[]),
            ("net_tap0,iface=braid0", &[]),
            ("virtio_user0,path=/dev/vhost-net,iface=braid0", &[]),
        ] {
            assert_eq!(list_interface_names(&DeviceConfig::new(Device::Virtual(device.into()))), expected);
        }
    }
}
