//! Whether the packaged systemd unit permits a port, whatever the calling user may do.

use std::fs;
use std::path::Path;

use super::report::Finding;
use crate::machine::pci::{Access, Nic};
use crate::machine::privileges::UIO_UNIT_SETTINGS;
use crate::machine::{HostDiagnostic, list_directory};
use braid_config::{Device, DeviceConfig};

/// The file that the unit runs.
const SERVICE_CONFIG_FILE: &str = "/etc/braid/braid.toml";
/// Where `systemctl edit braid` writes.
const DROP_IN_DIRECTORY: &str = "/etc/systemd/system/braid.service.d";

/// Reports the settings that `hardware` needs, and that no drop-in has added. That is an error if `config_file` is
/// the unit's.
pub(super) fn check_unit_settings(hardware: &DeviceConfig, config_file: &Path) -> Option<Finding> {
    let (feature, settings) = find_required_settings(hardware)?;
    let files = list_directory(DROP_IN_DIRECTORY).into_iter().filter(|name| name.ends_with(".conf"));
    let drop_ins: Vec<_> =
        files.filter_map(|name| fs::read_to_string(Path::new(DROP_IN_DIRECTORY).join(name)).ok()).collect();
    let is_missing = |setting: &&str| !drop_ins.iter().any(|text| has_setting(text, setting));
    let missing_settings: Vec<_> = settings.iter().copied().filter(is_missing).collect();
    let diagnostic = HostDiagnostic::new(
        format!("the packaged service forbids {feature}"),
        format!("run `systemctl edit braid`, and add under [Service]: {}", missing_settings.join(", ")),
    );
    let is_service_file =
        fs::canonicalize(SERVICE_CONFIG_FILE).is_ok_and(|path| config_file.canonicalize().ok() == Some(path));
    let create_finding = if is_service_file { Finding::Error } else { Finding::Warning };
    (!missing_settings.is_empty()).then(|| create_finding(diagnostic))
}

fn find_required_settings(hardware: &DeviceConfig) -> Option<(&'static str, &'static [&'static str])> {
    match &hardware.device {
        _ if hardware.is_af_xdp() => Some(("AF_XDP", &["CapabilityBoundingSet=CAP_SYS_ADMIN"])),
        Device::Vmbus(_) => Some(("UIO", &UIO_UNIT_SETTINGS)),
        Device::Pci(address) => match Nic::find(address).and_then(|nic| nic.check_access()).ok()? {
            Access::Uio => Some(("UIO", &UIO_UNIT_SETTINGS)),
            Access::NoIommu => Some((
                "VFIO with no IOMMU",
                &["CapabilityBoundingSet=CAP_SYS_RAWIO", "CapabilityBoundingSet=CAP_SYS_ADMIN"],
            )),
            Access::Vfio(_) | Access::Bifurcated(_) => None,
        },
        Device::Kernel(_) | Device::Virtual(_) => None,
    }
}

/// Whether a line of `unit_text` has the key of `setting`, and lists its value.
fn has_setting(unit_text: &str, setting: &str) -> bool {
    let (key, value) = setting.split_once('=').unwrap_or_default();
    let mut assignments = unit_text.lines().filter_map(|line| line.split_once('='));
    assignments
        .any(|(name, values)| name.trim() == key && values.split_whitespace().any(|word| word == value))
}
