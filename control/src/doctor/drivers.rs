//! Whether DPDK has a driver for a device. There is no finding if DPDK's plugins cannot be located.

use super::report::Finding;
use crate::machine::{Drivers, HostDiagnostic};

pub(super) fn check_pci_driver(id @ [vendor, device]: [u32; 2]) -> Option<Finding> {
    let driver = Drivers::get_installed()?.find_by_pci_id(id);
    Some(build_finding(
        driver,
        &format!("a {vendor:04x}:{device:04x}"),
        "name its kernel interface as the `device`",
    ))
}

pub(super) fn check_named_driver(name: &str) -> Option<Finding> {
    Some(build_finding(Drivers::get_installed()?.find_by_device_name(name), name, "correct the `device`"))
}

fn build_finding(driver: Option<&str>, device: &str, alternative_hint: &str) -> Finding {
    match driver {
        Some(driver) => Finding::Ok(format!("DPDK has its driver, {driver}")),
        None => Finding::Error(HostDiagnostic::new(
            format!("DPDK has no driver for {device}"),
            format!("install librte-meta-net, or {alternative_hint}"),
        )),
    }
}
