//! The firmware files that DPDK's drivers load.

use std::path::{Path, PathBuf};

use super::diagnostic::HostDiagnostic;
use super::sysfs::{list_directory, read_attribute};

const FIRMWARE_DIRECTORIES: [&str; 2] = ["/lib/firmware/updates", "/lib/firmware"];
/// Names another directory, which DPDK 24.11 and later search first.
const CUSTOM_DIRECTORY_PARAMETER: &str = "/sys/module/firmware_class/parameters/path";
const DDP_SUBDIRECTORY: &str = "intel/ice/ddp";

/// Fails if `net_ice` would find no Dynamic Device Personalization package, without which it does not probe.
pub(super) fn require_ddp_package(address: &str, devargs: &str) -> Result<(), HostDiagnostic> {
    let has_override =
        |argument: &str| argument == "safe-mode-support=1" || argument.starts_with("ddp_pkg_file=");
    let custom_directory =
        read_attribute::<PathBuf>(CUSTOM_DIRECTORY_PARAMETER).filter(|path| path.is_absolute());
    let mut directories = FIRMWARE_DIRECTORIES.map(PathBuf::from).into_iter().chain(custom_directory);
    if devargs.split(',').any(has_override)
        || directories.any(|path| has_ddp_package(&path.join(DDP_SUBDIRECTORY)))
    {
        return Ok(());
    }
    Err(HostDiagnostic::new(
        format!(
            "{address} needs the DDP firmware /lib/firmware/{DDP_SUBDIRECTORY}/ice.pkg, which is missing"
        ),
        "install firmware-intel-misc from non-free-firmware, or firmware-misc-nonfree on Debian 12",
    ))
}

/// The driver loads `ice.pkg` or `ice-SERIAL.pkg`, either of which may be compressed.
fn has_ddp_package(directory: &Path) -> bool {
    list_directory(directory).iter().any(|name| {
        let stem = [".pkg", ".pkg.xz", ".pkg.zst"].iter().find_map(|suffix| name.strip_suffix(suffix));
        let serial = stem.and_then(|stem| stem.strip_prefix("ice-"));
        let is_serial = |digits: &str| digits.len() == 16 && u64::from_str_radix(digits, 16).is_ok();
        (stem == Some("ice") || serial.is_some_and(is_serial)) && directory.join(name).is_file()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_that_the_driver_opens_count_as_a_package() {
        let cases = [
            ("ice.pkg", true),
            ("ice.pkg.xz", true),
            ("ice-00112233aabbccdd.pkg", true),
            ("ice-1.3.41.0.pkg", false),
        ];
        for (name, expected) in cases {
            let directory = tempfile::tempdir().unwrap();
            std::fs::write(directory.path().join(name), "").unwrap();
            assert_eq!(has_ddp_package(directory.path()), expected, "{name}");
        }
    }
}
