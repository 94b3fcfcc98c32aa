//! Validates a port's device settings: queues, core and capture files.

use std::path::Path;

use braid_syntax::{ConfigDiagnostic, Device, require};

use super::uplink;
use crate::dpdk::Dpdk;
use crate::port::{DeviceConfig, Driver};
use crate::schema;

pub(crate) fn validate_hardware(
    table: &schema::Port,
    dpdk: &Dpdk,
    base_directory: &Path,
) -> Result<DeviceConfig, ConfigDiagnostic> {
    let default = DeviceConfig::new(table.device.get_ref().0.clone());
    let hardware = DeviceConfig {
        driver: uplink::validate_driver(table)?,
        devargs: table.devargs.clone().map(toml::Spanned::into_inner),
        core: table.core.as_ref().map(|core| core.get_ref().0 as usize),
        queue_count: table.queues.as_ref().map_or(default.queue_count, |count| count.get_ref().0 as u16),
        mtu: table.mtu.as_ref().map(|mtu| mtu.get_ref().0 as u16),
        rx_descriptors: table.rx_descriptors.map_or(default.rx_descriptors, |count| count.0 as u16),
        tx_descriptors: table.tx_descriptors.map_or(default.tx_descriptors, |count| count.0 as u16),
        ..default
    };
    if let Some(queues) = table.queues.as_ref().filter(|_| hardware.queue_count > 1) {
        let is_packet_socket =
            matches!((&hardware.device, hardware.driver), (Device::Kernel(_), Driver::Socket))
                || hardware.device.name().starts_with("net_af_packet");
        require(
            !is_packet_socket,
            queues,
            "a kernel interface has one queue",
            "name the NIC by its PCI address, or choose `driver = \"af-xdp\"`",
        )?;
        require(
            table.link_ids.is_none(),
            queues,
            "NICs do not spread LIPSIN frames over queues",
            "remove `queues`",
        )?;
        require(hardware.core.is_none(), queues, "one `core` cannot serve several queues", "remove `core`")?;
        let has_enough_cores = dpdk.cores.is_empty() || dpdk.cores.len() >= hardware.queue_count.into();
        require(
            has_enough_cores,
            queues,
            "each queue needs a worker of its own",
            "list more `cores` in [dpdk]",
        )?;
    }
    if let (Some(spanned_core), Some(core)) = (&table.core, hardware.core) {
        let has_worker = dpdk.cores.is_empty() || dpdk.cores.contains(&core);
        require(
            has_worker,
            spanned_core,
            format!("core {core} has no worker"),
            "add it to `cores` in [dpdk]",
        )?;
    }
    for capture in hardware.get_arguments("rx_pcap") {
        let path = base_directory.join(capture);
        let message = format!("there is no capture file {}", path.display());
        require(path.exists(), &table.device, message, "relative paths start at this file's directory")?;
        let is_same_file =
            |output: &str| base_directory.join(output).canonicalize().ok() == path.canonicalize().ok();
        let message = "the output would overwrite the capture that is being read";
        require(
            !hardware.get_arguments("tx_pcap").any(is_same_file),
            &table.device,
            message,
            "give `tx_pcap` another file",
        )?;
    }
    Ok(hardware)
}
