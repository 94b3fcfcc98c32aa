//! Whether each port's device exists, has a driver, and may be opened.

use std::path::Path;

use braid_dataplane::port::scan_capture;
use nix::net::if_::InterfaceFlags;

use super::drivers::{check_named_driver, check_pci_driver};
use super::report::Finding;
use crate::hardware;
use crate::machine::pci::{Access, Nic};
use crate::machine::privileges::{self, Capabilities};
use crate::machine::{HostDiagnostic, interfaces, vmbus};
use braid_config::{Device, Driver, Port};

pub(super) fn check_device(port: &Port) -> Vec<Finding> {
    match &port.hardware.device {
        Device::Pci(address) => check_pci_device(address, port.hardware.devargs.as_deref()),
        Device::Vmbus(uuid) => {
            let access = vmbus::check_access(uuid).map(|()| format!("{uuid} is on uio_hv_generic"));
            [access.into()].into_iter().chain(check_named_driver("net_netvsc")).collect()
        }
        Device::Kernel(name) => check_kernel_interface(name, port),
        device @ Device::Virtual(_) => check_virtual_device(device.name()),
    }
}

/// An error for each of the port's capture files that cannot be replayed. A pipe is left unread.
pub(super) fn check_captures(port: &Port, directory: &Path) -> Vec<Finding> {
    let Ok(mtu) = hardware::resolve_mtu(&port.hardware) else { return Vec::new() };
    let paths = port.hardware.get_arguments("rx_pcap").map(|path| directory.join(path));
    let errors = paths.filter(|path| path.is_file()).filter_map(|path| scan_capture(&path, mtu).err());
    errors.map(|error| Finding::from_error(&error.into())).collect()
}

fn check_pci_device(address: &str, devargs: Option<&str>) -> Vec<Finding> {
    let nic = match Nic::find(address) {
        Ok(nic) => nic,
        Err(diagnostic) => return vec![Finding::Error(diagnostic)],
    };
    let access = match nic.check_access() {
        Ok(Access::Vfio(group)) => Finding::Ok(format!("{address} is on vfio-pci, in IOMMU group {group}")),
        Ok(Access::Bifurcated(driver)) => Finding::Ok(format!("{address} is shared with {driver}")),
        Ok(Access::NoIommu | Access::Uio) => Finding::Warning(HostDiagnostic::new(
            format!("no IOMMU keeps {address} from writing to any memory"),
            "if the machine has one, turn it on and use vfio-pci",
        )),
        Err(diagnostic) => Finding::Error(diagnostic),
    };
    let firmware = nic.check_firmware(devargs).err().map(Finding::Error);
    [access].into_iter().chain(check_pci_driver(nic.read_pci_id())).chain(firmware).collect()
}

fn check_kernel_interface(name: &str, port: &Port) -> Vec<Finding> {
    let entries: Vec<_> = interfaces::list_addresses(name).collect();
    let mut findings = vec![match hardware::resolve_mtu(&port.hardware) {
        Err(error) => Finding::from_error(&error),
        Ok(_) if entries.is_empty() => Finding::Warning(HostDiagnostic::new(
            format!("there is no interface {name}, so the port is down until it appears"),
            "connect it, or correct `device`; `ip link` lists the interfaces",
        )),
        Ok(_) if !entries.iter().any(|entry| entry.flags.contains(InterfaceFlags::IFF_UP)) => {
            Finding::Warning(HostDiagnostic::new(
                format!("{name} is off"),
                format!("run `ip link set {name} up`"),
            ))
        }
        Ok(mtu) => Finding::Ok(format!("{name} is up, with an MTU of {mtu}")),
    }];
    let duplicate = entries
        .iter()
        .filter_map(|entry| interfaces::to_ip_address(entry.address?))
        .find(|&address| port.addresses.iter().any(|own| own.addr() == address));
    findings.extend(duplicate.map(|address| {
        Finding::Warning(HostDiagnostic::new(
            format!("the kernel answers for {address} too"),
            format!("take that address off {name}, or on a WAN use `shared = true` instead"),
        ))
    }));
    let permission = match port.hardware.driver {
        Driver::Socket => privileges::require_capabilities(Capabilities::NET_RAW, "a kernel interface"),
        Driver::AfXdp => {
            findings.extend(check_named_driver("net_af_xdp"));
            privileges::require_af_xdp()
        }
    };
    findings.extend(permission.err().map(Finding::Error));
    findings
}

fn check_virtual_device(name: &str) -> Vec<Finding> {
    let permission = if name.starts_with("net_tap") {
        privileges::require_device(Path::new("/dev/net/tun"), "tun")
            .and_then(|()| privileges::require_capabilities(Capabilities::NET_ADMIN, "a tap"))
    } else {
        Ok(())
    };
    check_named_driver(name).into_iter().chain(permission.err().map(Finding::Error)).collect()
}
