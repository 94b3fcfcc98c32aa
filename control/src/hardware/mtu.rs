//! Determines a port's MTU.

use anyhow::ensure;

use braid_config::{Device, DeviceConfig};

pub(super) const DEFAULT_MTU: usize = 1500;
pub(super) const MIN_MTU: usize = 576;
const MAX_MTU: usize = 9216;
/// The most bytes that a driver adds to the MTU: virtio counts the Ethernet header, a VLAN tag and its own
/// 12-byte header.
pub(super) const FRAME_OVERHEAD: usize = 30;

/// The largest data room of an AF_XDP port. The kernel requires that a whole mbuf fits in a 4 KB page.
pub(super) const AF_XDP_MAX_DATA_ROOM: usize = 3072;
/// The part of the data room that the kernel reserves for XDP programs.
pub(super) const AF_XDP_HEADROOM: usize = 256;
const AF_XDP_MAX_MTU: usize = AF_XDP_MAX_DATA_ROOM - AF_XDP_HEADROOM - FRAME_OVERHEAD;

/// The configured MTU, or else the kernel interface's, or else the default. Fails if the device cannot carry it.
pub(crate) fn resolve_mtu(hardware: &DeviceConfig) -> anyhow::Result<usize> {
    let mtu = select_mtu(hardware)?;
    ensure!(
        !hardware.is_af_xdp() || mtu <= AF_XDP_MAX_MTU,
        "AF_XDP carries an MTU of at most {AF_XDP_MAX_MTU}, not {mtu}; lower `mtu`, or use `driver = \"socket\"`"
    );
    Ok(mtu)
}

fn select_mtu(hardware: &DeviceConfig) -> anyhow::Result<usize> {
    let configured_mtu = hardware.mtu.map(usize::from);
    let Device::Kernel(name) = &hardware.device else { return Ok(configured_mtu.unwrap_or(DEFAULT_MTU)) };
    // An absent interface starts as a port that is down.
    let Ok(interface_mtu) = dpdk_ffi::get_interface_mtu(name) else {
        return Ok(configured_mtu.unwrap_or(DEFAULT_MTU));
    };
    let mtu = configured_mtu.unwrap_or(interface_mtu.min(MAX_MTU));
    ensure!(
        (MIN_MTU..=interface_mtu).contains(&mtu),
        "{name} has an MTU of {interface_mtu}; run `ip link set {name} mtu {}`",
        mtu.max(MIN_MTU)
    );
    Ok(mtu)
}

/// The highest interface MTU that a port can adopt, given the `initial_mtu` that sized its buffers.
pub(crate) fn get_max_mtu(hardware: &DeviceConfig, initial_mtu: usize) -> usize {
    hardware.mtu.map_or(initial_mtu.max(DEFAULT_MTU), usize::from)
}
