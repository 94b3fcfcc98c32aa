//! Builds EAL's command line and the devices' `devargs`.

use super::memory::PoolSize;
use super::request::InitRequest;
use crate::machine::{Drivers, vmbus};
use braid_config::{Device, DeviceConfig};

/// On Hyper-V, this driver adds itself and takes every synthetic NIC that has no route, unless it is configured.
const NETVSC_VDEV_DRIVER: &str = "net_vdev_netvsc";
/// The options with which `eal_args` selects hugepages. DPDK 25.11 calls `--socket-mem` `--numa-mem`.
const HUGEPAGE_OPTIONS: &[&str] = &[
    "--huge-dir",
    "--huge-unlink",
    "--huge-worker-stack",
    "--in-memory",
    "--legacy-mem",
    "--numa-mem",
    "--socket-mem",
];

/// The properties of the machine that EAL's options depend on.
#[derive(Debug, Clone, Copy)]
pub(super) struct HostFeatures {
    required_mb: usize,
    has_enough_hugepages: bool,
    has_netvsc_vdev: bool,
}

impl HostFeatures {
    pub fn detect(memory: PoolSize) -> Self {
        let find_driver = || Drivers::get_installed()?.find_by_device_name(NETVSC_VDEV_DRIVER);
        Self {
            required_mb: memory.megabytes(),
            has_enough_hugepages: memory.fits_in_hugepages(),
            has_netvsc_vdev: vmbus::is_present() && find_driver().is_some(),
        }
    }
}

/// `port_index` makes the name of an AF_XDP vdev unique.
pub(super) fn build_devargs(hardware: &DeviceConfig, port_index: u16) -> String {
    let device = match &hardware.device {
        Device::Pci(text) | Device::Vmbus(text) | Device::Virtual(text) => text.clone(),
        Device::Kernel(name) => {
            format!("net_af_xdp{port_index},iface={name},queue_count={}", hardware.queue_count)
        }
    };
    match hardware.devargs.as_deref() {
        None | Some("") => device,
        Some(user_devargs) => format!("{device},{user_devargs}"),
    }
}

/// The option that `argument` starts with: `--name` of `--name=value`, or `-n` of `-nvalue`.
fn get_option_name(argument: &str) -> &str {
    match argument.strip_prefix("--") {
        Some(_) => argument.split_once('=').map_or(argument, |(name, _)| name),
        None => argument.get(..2).unwrap_or(argument),
    }
}

/// Unless `eal_args` selects the memory, EAL uses hugepages if enough are free, and ordinary pages otherwise.
/// Neither mode creates a file. An option in `eal_args` replaces the default, since DPDK 25.11 rejects a repeated one.
pub(super) fn build_eal_arguments(request: &InitRequest, host: HostFeatures) -> Vec<String> {
    let user_arguments = &request.dpdk.eal_args;
    let has_user_option =
        |names: &[&str]| user_arguments.iter().any(|argument| names.contains(&get_option_name(argument)));
    let mut arguments = vec!["braid".to_owned()];
    let mut add_default = |argument: &str, replacements: &[&str]| {
        if !has_user_option(&[get_option_name(argument)]) && !has_user_option(replacements) {
            arguments.push(argument.into());
        }
    };
    let cores: Vec<_> = request.cores.iter().map(usize::to_string).collect();
    add_default(&format!("--file-prefix={}", request.file_prefix), &[]);
    add_default(&format!("--lcores=0@({})", cores.join(",")), &["-l", "-c", "--coremask"]);
    if host.has_enough_hugepages && !has_user_option(&["--no-huge"]) {
        add_default("--in-memory", HUGEPAGE_OPTIONS);
    } else if !has_user_option(HUGEPAGE_OPTIONS) {
        add_default("--no-huge", &[]);
        add_default("--no-shconf", &[]);
        add_default(&format!("-m{}", host.required_mb), &["--memory-size"]);
    }
    let devices = || request.ports.iter().map(|port| port.hardware);
    if !devices().any(|hardware| matches!(hardware.device, Device::Pci(_))) {
        add_default("--no-pci", &["-a", "--allow"]);
    }
    let nics = devices().filter(|hardware| hardware.device.is_physical());
    arguments.extend(nics.map(|hardware| format!("--allow={}", build_devargs(hardware, 0))));
    if host.has_netvsc_vdev && !user_arguments.iter().any(|argument| argument.contains(NETVSC_VDEV_DRIVER)) {
        arguments.push(format!("--vdev={NETVSC_VDEV_DRIVER}_disabled,ignore=1"));
    }
    [arguments, user_arguments.clone()].concat()
}

#[cfg(test)]
mod tests {
    use braid_config::Dpdk;

    use super::*;
    use crate::hardware::request::PortRequest;

    const BARE_HOST: HostFeatures =
        HostFeatures { required_mb: 99, has_enough_hugepages: false, has_netvsc_vdev: false };

    fn build_command_line(device: Device, eal_args: &str, host: HostFeatures) -> String {
        let dpdk =
            &Dpdk { eal_args: eal_args.split_whitespace().map(Into::into).collect(), ..Dpdk::default() };
        let hardware = DeviceConfig::new(device);
        let ports = &[PortRequest::new("port", &hardware)];
        let request = InitRequest { file_prefix: "node", dpdk, cores: &[1, 2], extra_mbuf_count: 0, ports };
        build_eal_arguments(&request, host)[1..].join(" ")
    }

    #[test]
    fn a_user_option_replaces_the_default() {
        for (has_enough_hugepages, eal_args, expected_defaults) in [
            (false, "", "--file-prefix=node --lcores=0@(1,2) --no-huge --no-shconf -m99 --no-pci"),
            (true, "", "--file-prefix=node --lcores=0@(1,2) --in-memory --no-pci"),
            (true, "--no-huge --no-pci", "--file-prefix=node --lcores=0@(1,2) --no-shconf -m99"),
            (false, "-m 512 --no-shconf --file-prefix other -l0-1", "--no-huge --no-pci"),
            (false, "--memory-size=512 --lcores 3 -a 00:01.0", "--file-prefix=node --no-huge --no-shconf"),
            (false, "--numa-mem=512,0", "--file-prefix=node --lcores=0@(1,2) --no-pci"),
            (true, "--socket-mem 512,0", "--file-prefix=node --lcores=0@(1,2) --no-pci"),
            (true, "--in-memory", "--file-prefix=node --lcores=0@(1,2) --no-pci"),
        ] {
            let host = HostFeatures { has_enough_hugepages, ..BARE_HOST };
            let command_line = build_command_line(Device::Virtual("net_null0".into()), eal_args, host);
            assert_eq!(command_line, format!("{expected_defaults} {eal_args}").trim());
        }
    }

    #[test]
    fn on_hyper_v_only_the_named_nics_are_taken() {
        let (uuid, host) =
            ("635a7ae3-091e-4410-ad59-667c4f8c04c3", HostFeatures { has_netvsc_vdev: true, ..BARE_HOST });
        let build = |eal_args| build_command_line(Device::Vmbus(uuid.into()), eal_args, host);
        assert!(
            build("").ends_with(&format!("--no-pci --allow={uuid} --vdev=net_vdev_netvsc_disabled,ignore=1"))
        );
        assert!(!build("--vdev=net_vdev_netvsc0,iface=eth1").contains("ignore"));
    }
}
