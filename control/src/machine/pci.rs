//! Checks whether DPDK can use a PCI NIC. braid never rebinds one, which could disconnect the machine.

use std::path::{Path, PathBuf};

use super::diagnostic::HostDiagnostic;
use super::drivers::Drivers;
use super::firmware;
use super::privileges::{self, Capabilities};
use super::sysfs::{list_directory, read_attribute, read_link_name};

const DEVICES_DIRECTORY: &str = "/sys/bus/pci/devices";
const VFIO_DRIVER: &str = "vfio-pci";
const NO_IOMMU_PARAMETER: &str = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode";
/// The base class of network controllers, the top byte of the 24-bit class code.
const NETWORK_CLASS: u32 = 0x02;
/// Kernel drivers that share their NIC with DPDK, each with its verbs module.
const BIFURCATED_DRIVERS: [(&str, &str); 3] =
    [("mlx5_core", "mlx5_ib"), ("mlx4_core", "mlx4_ib"), ("mana", "mana_ib")];
const MELLANOX_VENDOR_ID: u32 = 0x15b3;
/// The physical and virtual functions of the Microsoft Azure Network Adapter.
const MANA_PCI_IDS: [[u32; 2]; 2] = [[0x1414, 0x00b9], [0x1414, 0x00ba]];
/// Drivers that expose a device to user space without an IOMMU.
const UIO_DRIVERS: [&str; 2] = ["uio_pci_generic", "igb_uio"];
/// Drivers that VFIO tolerates on the other devices of an IOMMU group.
const VFIO_COMPATIBLE_DRIVERS: [&str; 3] = [VFIO_DRIVER, "pcieport", "pci-stub"];

/// A PCI network controller that is present.
#[derive(Debug)]
pub struct Nic {
    address: String,
    directory: PathBuf,
}

/// How DPDK accesses a NIC.
#[derive(Debug)]
pub enum Access {
    /// Through VFIO, confined by this IOMMU group.
    Vfio(String),
    /// Through this bifurcated kernel driver.
    Bifurcated(&'static str),
    /// Through VFIO without an IOMMU, so that the NIC can write anywhere.
    NoIommu,
    /// Through UIO, so that the NIC can write anywhere.
    Uio,
}

impl Nic {
    pub fn find(address: &str) -> Result<Self, HostDiagnostic> {
        let nic = Self { address: address.into(), directory: Path::new(DEVICES_DIRECTORY).join(address) };
        let cause = match nic.read_hex_attribute("class") {
            Some(class) if class >> 16 == NETWORK_CLASS => return Ok(nic),
            Some(_) => format!("{address} is not a network controller"),
            None => format!("there is no PCI device {address}"),
        };
        Err(HostDiagnostic::new(cause, "`lspci -D -d ::0200` lists the NICs"))
    }

    /// The PCI vendor ID and device ID.
    pub fn read_pci_id(&self) -> [u32; 2] {
        ["vendor", "device"].map(|name| self.read_hex_attribute(name).unwrap_or(0))
    }

    /// The name of DPDK's driver for it, if that is installed.
    pub fn find_dpdk_driver(&self) -> Option<&'static str> {
        Drivers::get_installed()?.find_by_pci_id(self.read_pci_id())
    }

    /// Fails if DPDK's driver, given `devargs`, needs a firmware file that is missing.
    pub fn check_firmware(&self, devargs: Option<&str>) -> Result<(), HostDiagnostic> {
        match self.find_dpdk_driver() {
            Some("net_ice") => firmware::require_ddp_package(&self.address, devargs.unwrap_or_default()),
            _ => Ok(()),
        }
    }

    pub fn numa_node(&self) -> Option<u32> {
        read_attribute(self.directory.join("numa_node"))
    }

    /// How this process can access the NIC, or the first problem that prevents access.
    pub fn check_access(&self) -> Result<Access, HostDiagnostic> {
        let driver = read_link_name(self.directory.join("driver"));
        if let Some(&(driver, module)) =
            BIFURCATED_DRIVERS.iter().find(|(name, _)| driver.as_deref() == Some(name))
        {
            return self.check_verbs_access(driver, module).map(|()| Access::Bifurcated(driver));
        }
        let address = &self.address;
        match driver.as_deref() {
            _ if let Some(family) = self.find_bifurcated_family() => Err(HostDiagnostic::new(
                format!("{address} is a {family} NIC, which DPDK reaches only through its kernel driver"),
                format!("run `driverctl unset-override {address}`"),
            )),
            Some(VFIO_DRIVER) => self.check_vfio_access(),
            Some(driver) if UIO_DRIVERS.contains(&driver) => {
                privileges::require_uio(&self.directory, driver).map(|()| Access::Uio)
            }
            driver if read_attribute(NO_IOMMU_PARAMETER) == Some('Y') => {
                Err(self.diagnose_wrong_driver(driver))
            }
            // Without an IOMMU, binding would take the NIC from the kernel and then fail.
            driver => self.get_iommu_group().and_then(|_| Err(self.diagnose_wrong_driver(driver))),
        }
    }

    /// The name of its product family, if that needs a bifurcated driver.
    fn find_bifurcated_family(&self) -> Option<&'static str> {
        match self.read_pci_id() {
            [MELLANOX_VENDOR_ID, _] => Some("Mellanox"),
            id => MANA_PCI_IDS.contains(&id).then_some("MANA"),
        }
    }

    fn check_verbs_access(&self, driver: &str, module: &str) -> Result<(), HostDiagnostic> {
        let name = list_directory(self.directory.join("infiniband_verbs")).pop().ok_or_else(|| {
            HostDiagnostic::new(
                format!("{} has no verbs device", self.address),
                format!("run `modprobe -a ib_uverbs {module}`"),
            )
        })?;
        privileges::require_device(&Path::new("/dev/infiniband").join(name), "ib_uverbs")?;
        privileges::require_capabilities(
            Capabilities::NET_RAW | Capabilities::NET_ADMIN,
            &format!("a NIC on {driver}"),
        )
    }

    fn check_vfio_access(&self) -> Result<Access, HostDiagnostic> {
        let (group, vfio_directory) = (self.get_iommu_group()?, Path::new("/dev/vfio"));
        privileges::require_device(&vfio_directory.join("vfio"), VFIO_DRIVER)?;
        if vfio_directory.join(format!("noiommu-{group}")).exists() {
            let required = Capabilities::SYS_RAWIO | Capabilities::SYS_ADMIN;
            return privileges::require_capabilities(required, "VFIO with no IOMMU")
                .map(|()| Access::NoIommu);
        }
        for other in list_directory(self.directory.join("iommu_group/devices")) {
            let driver = read_link_name(Path::new(DEVICES_DIRECTORY).join(&other).join("driver"));
            if let Some(driver) = driver.filter(|driver| !VFIO_COMPATIBLE_DRIVERS.contains(&driver.as_str()))
            {
                return Err(HostDiagnostic::new(
                    format!(
                        "{} shares IOMMU group {group} with {other}, which {driver} drives",
                        self.address
                    ),
                    format!("bind {other} to vfio-pci too if the host does not need it, or use another slot"),
                ));
            }
        }
        privileges::require_device(&vfio_directory.join(&group), VFIO_DRIVER).map(|()| Access::Vfio(group))
    }

    fn get_iommu_group(&self) -> Result<String, HostDiagnostic> {
        read_link_name(self.directory.join("iommu_group")).ok_or_else(|| {
            HostDiagnostic::new(
                format!("{} is behind no IOMMU", self.address),
                "turn on VT-d or AMD-Vi in the firmware and boot with `intel_iommu=on iommu=pt`, \
                 or name its kernel interface as the `device`",
            )
        })
    }

    fn diagnose_wrong_driver(&self, driver: Option<&str>) -> HostDiagnostic {
        let (address, bind_hint) =
            (&self.address, format!("run `driverctl set-override {} {VFIO_DRIVER}`", self.address));
        let Some(driver) = driver else {
            return HostDiagnostic::new(format!("{address} has no driver"), bind_hint);
        };
        let interface = self.find_interface_name().map(|name| format!(" as {name}")).unwrap_or_default();
        HostDiagnostic::new(
            format!("{address} still belongs to the kernel's {driver}{interface}"),
            format!("if the host can do without it, {bind_hint}"),
        )
    }

    /// The kernel's interface name. virtio has it in a subdirectory.
    fn find_interface_name(&self) -> Option<String> {
        let virtio = list_directory(&self.directory).into_iter().find(|name| name.starts_with("virtio"));
        list_directory(self.directory.join(virtio.unwrap_or_default()).join("net")).pop()
    }

    fn read_hex_attribute(&self, name: &str) -> Option<u32> {
        u32::from_str_radix(read_attribute::<String>(self.directory.join(name))?.strip_prefix("0x")?, 16).ok()
    }
}
