//! Validates a `net_pcap` port's capture files, and replays those that the driver would misread.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use braid_dataplane::port::{CaptureConfig, CaptureKind, CaptureProgress, CaptureRx, Rx, Tx, scan_capture};
use dpdk_ffi::Pool;

use braid_config::DeviceConfig;

/// Returns whether the port needs [`replace_rx_queues`]. A regular file is validated here, before anything is
/// sent or overwritten. A pipe can be read only once, so it is validated as it is replayed.
pub(super) fn needs_conversion(hardware: &DeviceConfig, mtu: usize) -> anyhow::Result<bool> {
    let mut is_needed = false;
    for path in hardware.get_arguments("rx_pcap").map(Path::new) {
        ensure!(
            path.is_file() || !hardware.is_infinite_replay(),
            "cannot replay {} repeatedly: it is not a regular file; remove `infinite_rx=1`",
            path.display()
        );
        is_needed |= !path.is_file() || scan_capture(path, mtu)? == CaptureKind::NeedsConversion;
    }
    Ok(is_needed)
}

/// `devargs` without its inputs, for a device that only transmits.
pub(super) fn remove_inputs(hardware: &DeviceConfig, devargs: &str) -> String {
    let is_input = |argument: &&str| argument.starts_with("rx_pcap=") || argument.starts_with("infinite_rx=");
    let mut arguments: Vec<_> = devargs.split(',').filter(|argument| !is_input(argument)).collect();
    if hardware.get_argument("tx_pcap").or(hardware.get_argument("tx_iface")).is_none() {
        // The driver has a pair of queues for each output.
        arguments.extend(hardware.get_arguments("rx_pcap").map(|_| "tx_pcap=/dev/null"));
    }
    arguments.join(",")
}

/// Replaces the receive side of each pair in `queues` with a reader of its capture file.
pub(super) fn replace_rx_queues(
    hardware: &DeviceConfig,
    mtu: usize,
    pool: Pool,
    queues: &mut [(Rx, Tx)],
) -> anyhow::Result<Arc<CaptureProgress>> {
    let file_count = hardware.get_arguments("rx_pcap").count();
    ensure!(queues.len() <= file_count, "{} has {file_count} queues; lower `queues`", hardware.device);
    let (config, progress) =
        (CaptureConfig { mtu, is_infinite: hardware.is_infinite_replay() }, Arc::default());
    for ((rx, _), path) in queues.iter_mut().zip(hardware.get_arguments("rx_pcap")) {
        *rx = Rx::Capture(Box::new(CaptureRx::open(Path::new(path), config, pool, Arc::clone(&progress))?));
    }
    Ok(progress)
}
