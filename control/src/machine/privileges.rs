//! Checks this process's capabilities, device permissions and resource limits.

use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess};
use rustix::process::{Resource, getrlimit};
pub use rustix::thread::CapabilitySet as Capabilities;

use super::diagnostic::HostDiagnostic;
use super::sysfs::list_directory;

/// The unit settings that UIO needs. DPDK reads physical addresses, and maps the device's files in /sys for writing.
pub const UIO_UNIT_SETTINGS: [&str; 3] =
    ["CapabilityBoundingSet=CAP_SYS_ADMIN", "DeviceAllow=char-uio", "ReadWritePaths=/sys/devices"];

/// The subset of `required` that is not in the effective set.
fn get_missing_capabilities(required: Capabilities) -> Capabilities {
    rustix::thread::capabilities(None).map_or(required, |sets| required - sets.effective)
}

/// Fails unless the process has the `required` capabilities. `feature` names what needs them.
pub fn require_capabilities(required: Capabilities, feature: &str) -> Result<(), HostDiagnostic> {
    let names: Vec<_> =
        get_missing_capabilities(required).iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    if names.is_empty() {
        return Ok(());
    }
    let hint = "run braid as root, and under systemd add that to CapabilityBoundingSet";
    Err(HostDiagnostic::new(format!("{feature} needs {}", names.join(" and ")), hint))
}

/// Fails unless the process may use AF_XDP. libxdp looks programs up by id, for which CAP_BPF is insufficient.
pub fn require_af_xdp() -> Result<(), HostDiagnostic> {
    require_capabilities(Capabilities::NET_RAW | Capabilities::NET_ADMIN | Capabilities::SYS_ADMIN, "AF_XDP")
}

/// Fails unless the process may use the device at `sysfs_directory` through the UIO driver `module`.
pub(super) fn require_uio(sysfs_directory: &Path, module: &str) -> Result<(), HostDiagnostic> {
    let check_access = || {
        require_capabilities(Capabilities::SYS_ADMIN, module)?;
        let names = list_directory(sysfs_directory.join("uio"));
        names.iter().try_for_each(|name| require_device(&Path::new("/dev").join(name), module))
    };
    check_access().map_err(|HostDiagnostic { cause, .. }| {
        HostDiagnostic::new(
            cause,
            format!("run braid as root, and under systemd add {}", UIO_UNIT_SETTINGS.join(", ")),
        )
    })
}

/// Fails unless the process may read and write the device `file`, which the kernel `module` provides.
pub fn require_device(file: &Path, module: &str) -> Result<(), HostDiagnostic> {
    eaccess(file, AccessFlags::R_OK | AccessFlags::W_OK).map_err(|error| {
        let file = file.display();
        match error {
            Errno::ENOENT => {
                HostDiagnostic::new(format!("there is no {file}"), format!("run `modprobe {module}`"))
            }
            _ => HostDiagnostic::new(
                format!("this user may not open {file}"),
                "run braid as root, or give its user access with a udev rule",
            ),
        }
    })
}

/// Fails unless the process may lock `megabytes` of memory, which DMA requires.
pub fn require_locked_memory(megabytes: usize) -> Result<(), HostDiagnostic> {
    match getrlimit(Resource::Memlock).current.map(|bytes| bytes >> 20) {
        Some(limit)
            if limit < megabytes as u64 && !get_missing_capabilities(Capabilities::IPC_LOCK).is_empty() =>
        {
            Err(HostDiagnostic::new(
                format!("{megabytes} MB of memory must be locked, and this user may lock {limit} MB"),
                "run braid as root, or raise `ulimit -l`",
            ))
        }
        _ => Ok(()),
    }
}
