//! The drivers that DPDK would load.
//!
//! Each plugin describes its drivers in JSON after a marker, which is also what `dpdk-pmdinfo.py`
//! reads. So the answer needs no table of devices here, and no start of DPDK.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::sysfs::list_directory;

const MARKER: &[u8] = b"PMD_INFO_STRING=";

#[derive(Debug, Deserialize)]
struct Driver {
    name: String,
    /// The vendor and device ids, and then the subsystem's.
    #[serde(default)]
    pci_ids: Vec<[u32; 4]>,
}

#[derive(Debug)]
pub struct Drivers(Vec<Driver>);

impl Drivers {
    /// Those in the directory from which DPDK loads plugins, if it has one. The first call reads every plugin.
    pub fn get_installed() -> Option<&'static Self> {
        static INSTALLED: LazyLock<Option<Drivers>> = LazyLock::new(|| {
            let directory = find_plugin_directory()?;
            let files = list_directory(&directory).into_iter().map(|name| directory.join(name));
            let plugins = files.filter(|file| !file.is_symlink()).filter_map(|file| fs::read(file).ok());
            Some(Drivers(plugins.flat_map(|plugin| parse_drivers(&plugin)).collect()))
        });
        INSTALLED.as_ref()
    }

    /// The name of the driver for a vendor ID and device ID.
    pub fn find_by_pci_id(&self, id: [u32; 2]) -> Option<&str> {
        let is_match = |driver: &&Driver| driver.pci_ids.iter().any(|known| known[..2] == id);
        Some(&self.0.iter().find(is_match)?.name)
    }

    /// The name of the driver for a device that is not on PCI. DPDK takes any `device_name` that starts with a
    /// driver's, or with its older alias.
    pub fn find_by_device_name(&self, device_name: &str) -> Option<&str> {
        let kind = device_name.trim_start_matches("net_").trim_start_matches("eth_");
        let is_match = |driver: &&Driver| {
            driver.pci_ids.is_empty()
                && driver.name.strip_prefix("net_").is_some_and(|prefix| kind.starts_with(prefix))
        };
        Some(&self.0.iter().find(is_match)?.name)
    }
}

/// `dpdk/pmds-ABI`, beside the `librte_eal.so.ABI` that this process has mapped.
fn find_plugin_directory() -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let (libraries, abi) =
        maps.lines().find_map(|line| line[line.find('/')?..].split_once("librte_eal.so."))?;
    Some(Path::new(libraries).join(format!("dpdk/pmds-{abi}"))).filter(|directory| directory.is_dir())
}

fn parse_drivers(plugin: &[u8]) -> Vec<Driver> {
    let parse_driver = |offset: usize| {
        Driver::deserialize(&mut serde_json::Deserializer::from_slice(&plugin[offset + MARKER.len()..])).ok()
    };
    memchr::memmem::find_iter(plugin, MARKER).filter_map(parse_driver).collect()
}
