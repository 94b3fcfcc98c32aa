//! Checks whether DPDK can use a synthetic NIC of Hyper-V or Azure.

use std::path::Path;

use super::diagnostic::HostDiagnostic;
use super::privileges;
use super::sysfs::{list_directory, read_attribute, read_link_name};

const DEVICES_DIRECTORY: &str = "/sys/bus/vmbus/devices";
const NETWORK_CLASS_ID: &str = "{f8615163-df3e-46c5-913f-f2d2f965ed0e}";
/// The only kernel driver through which DPDK reaches a VMBus device.
const UIO_DRIVER: &str = "uio_hv_generic";

/// Whether this machine is a guest of Hyper-V.
pub fn is_present() -> bool {
    !list_directory(DEVICES_DIRECTORY).is_empty()
}

/// Fails with the first problem that prevents this process from accessing the NIC `uuid`.
pub fn check_access(uuid: &str) -> Result<(), HostDiagnostic> {
    let directory = Path::new(DEVICES_DIRECTORY).join(uuid);
    if read_attribute::<String>(directory.join("class_id")).as_deref() != Some(NETWORK_CLASS_ID) {
        return Err(HostDiagnostic::new(
            format!("there is no VMBus NIC {uuid}"),
            "`readlink /sys/class/net/*/device` lists the UUIDs",
        ));
    }
    let bind_hint = format!("run `driverctl -b vmbus set-override {uuid} {UIO_DRIVER}`");
    match read_link_name(directory.join("driver")) {
        Some(driver) if driver == UIO_DRIVER => privileges::require_uio(&directory, UIO_DRIVER),
        Some(driver) => Err(HostDiagnostic::new(
            format!("{uuid} still belongs to the kernel's {driver}"),
            format!("if the host can do without it, {bind_hint}"),
        )),
        None => Err(HostDiagnostic::new(format!("{uuid} has no driver"), bind_hint)),
    }
}
