//! Device specifications: a kernel interface, a PCI address, a VMBus UUID or a DPDK virtual device.

use std::fmt;

use crate::value::Value;

/// `IFNAMSIZ` without the terminating NUL.
const MAX_INTERFACE_NAME_LEN: usize = 15;

/// DPDK's virtual Ethernet drivers, without their `net_` prefix or its older alias `eth_`.
const VIRTUAL_DRIVERS: &str = "af_packet af_xdp bond bonding enetfec failsafe kni memif mvneta mvpp2 null \
    octeontx pcap pfe ring softnic tap tun vdev_netvsc vhost virtio_user";

/// The device of a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Device {
    /// A kernel interface.
    Kernel(String),
    /// A PCI address, normalized to `domain:bus:slot.function`.
    Pci(String),
    /// The UUID of a Hyper-V synthetic NIC, in lower case.
    Vmbus(String),
    /// A DPDK virtual device with its arguments.
    Virtual(String),
}

impl Device {
    /// The device's identifier, without a virtual device's arguments.
    pub fn name(&self) -> &str {
        match self {
            Self::Kernel(name) | Self::Pci(name) | Self::Vmbus(name) => name,
            Self::Virtual(text) => text.split_once(',').map_or(text, |(name, _)| name),
        }
    }

    /// Whether it is a NIC on a hardware bus, which accesses packet buffers by DMA.
    pub fn is_physical(&self) -> bool {
        matches!(self, Self::Pci(_) | Self::Vmbus(_))
    }
}

fn parse_pci_address(text: &str) -> Option<String> {
    let parse_hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    let (rest, function) = text.split_once('.')?;
    let (domain, bus, slot) = match rest.split(':').collect::<Vec<_>>()[..] {
        [bus, slot] => ("0", bus, slot),
        [domain, bus, slot] => (domain, bus, slot),
        _ => return None,
    };
    Some(format!(
        "{:04x}:{:02x}:{:02x}.{:x}",
        parse_hex(domain)?,
        parse_hex(bus)?,
        parse_hex(slot)?,
        parse_hex(function)?
    ))
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

fn is_interface_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:,=".contains(&byte);
    (1..=MAX_INTERFACE_NAME_LEN).contains(&text.len()) && text.bytes().all(is_allowed)
}

/// Whether `text` has a vdev's prefix, and either names a driver or cannot be an interface's name.
/// So `net_tap0` and `net_new0,key=1` are vdevs, and `eth_lan` and `net_tunnel` are not.
fn is_virtual_device(text: &str) -> bool {
    let unprefixed = text.strip_prefix("net_").or(text.strip_prefix("eth_"));
    let Some(name) = unprefixed.or(text.starts_with("virtio_user").then_some(text)) else { return false };
    let mut suffixes = VIRTUAL_DRIVERS.split(' ').filter_map(|driver| name.strip_prefix(driver));
    !is_interface_name(text) || suffixes.any(|suffix| !suffix.starts_with(char::is_alphabetic))
}

impl Value for Device {
    const DESCRIPTION: &str = "a device";

    fn format_hint() -> String {
        "name a kernel interface (eth1), a PCI address (0000:3b:00.0), a VMBus UUID or a DPDK vdev \
         (net_pcap0,rx_pcap=in.pcap); driver options for the first three go in `devargs`"
            .into()
    }

    fn parse(text: &str) -> Option<Self> {
        let name = text.split(',').next()?;
        if let Some(address) = parse_pci_address(name) {
            (name == text).then_some(Self::Pci(address))
        } else if is_uuid(text) {
            Some(Self::Vmbus(text.to_ascii_lowercase()))
        } else if is_virtual_device(text) {
            Some(Self::Virtual(text.split(',').map(str::trim).collect::<Vec<_>>().join(",")))
        } else {
            is_interface_name(text).then(|| Self::Kernel(text.into()))
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_parses_as_a_vmbus_device() {
        let uuid = "635a7ae3-091e-4410-ad59-667c4f8c04c3";
        assert_eq!(Device::parse(&uuid.to_uppercase()), Some(Device::Vmbus(uuid.into())));
        for text in [&uuid[1..], &uuid.replace('a', "g"), &format!("{uuid},latency=20")] {
            assert_eq!(Device::parse(text), None, "{text}");
        }
    }

    #[test]
    fn vdev_prefix_without_a_driver_name_parses_as_kernel_interface() {
        for name in ["eth_lan", "net_foo", "net_tunnel", "eth_ringroad", "net_", "tap0", "virtio_users"] {
            assert_eq!(Device::parse(name), Some(Device::Kernel(name.into())));
        }
        for text in ["net_tap", "eth_null0", "net_tap_a", "net_bonding0", "virtio_user0", "net_new0,key=1"] {
            assert_eq!(Device::parse(text), Some(Device::Virtual(text.into())));
        }
    }
}
