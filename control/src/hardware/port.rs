//! The control handle of a device, for every driver.

use std::sync::Arc;

use braid_dataplane::packet::ethernet::Mac;
use braid_dataplane::port::{CaptureError, CaptureProgress};
use dpdk_ffi::PortStats;

use super::kernel::{self, Interface};
use super::xdp::XdpPort;

/// An open device.
#[derive(Debug)]
pub enum Port {
    /// A DPDK device.
    Dpdk(dpdk_ffi::Port),
    /// A DPDK device that only transmits, and the capture files that are replayed as its input.
    Capture(dpdk_ffi::Port, Arc<CaptureProgress>),
    /// A kernel interface on a packet socket.
    Kernel(Interface),
    /// A kernel interface on AF_XDP sockets.
    Xdp(XdpPort),
}

impl Port {
    /// Starts the device if it is stopped, and returns why it is down, or `None` if it is up.
    pub fn poll_down_reason(&mut self) -> Option<String> {
        if let Some(error) = self.get_capture_error() {
            return Some(error.to_string());
        }
        match self {
            Self::Kernel(interface) => interface.poll_down_reason(),
            Self::Xdp(port) => port.poll_down_reason(),
            Self::Dpdk(port) | Self::Capture(port, _) => match port.start() {
                Err(error) => Some(format!("it does not start: {error}")),
                Ok(()) => (!port.has_carrier()).then(|| "no carrier".into()),
            },
        }
    }

    /// The MAC address, which is all zeros while the interface is absent.
    pub fn mac(&self) -> anyhow::Result<Mac> {
        match self {
            Self::Dpdk(port) | Self::Capture(port, _) => Ok(port.mac()?),
            Self::Kernel(interface) => kernel::get_mac(interface.name()).map(Option::unwrap_or_default),
            Self::Xdp(port) => kernel::get_mac(port.name()).map(Option::unwrap_or_default),
        }
    }

    /// Sets the multicast addresses that a DPDK device must receive. The other kinds receive all multicast.
    pub fn set_multicast_addresses(&mut self, addresses: Vec<Mac>) {
        if let Self::Dpdk(port) = self {
            port.set_multicast_addresses(addresses);
        }
    }

    /// The current MTU of the NIC or the kernel interface, if it has one.
    pub fn get_mtu(&self) -> Option<usize> {
        match self {
            Self::Dpdk(port) | Self::Capture(port, _) => port.get_mtu(),
            Self::Kernel(interface) => dpdk_ffi::get_interface_mtu(interface.name()).ok(),
            Self::Xdp(port) => dpdk_ffi::get_interface_mtu(port.name()).ok(),
        }
    }

    /// A counter that changes each time that the port binds to a re-created interface.
    pub fn get_generation(&self) -> u64 {
        if let Self::Kernel(interface) = self { interface.bind_count() } else { 0 }
    }

    /// The error that ended its replay early, if there was one.
    pub fn get_capture_error(&self) -> Option<&CaptureError> {
        if let Self::Capture(_, progress) = self { progress.get_error() } else { None }
    }

    /// The device's counters.
    pub fn stats(&self) -> PortStats {
        match self {
            Self::Dpdk(port) => port.stats(),
            Self::Capture(port, progress) => progress.merge_stats(port.stats()),
            Self::Kernel(interface) => interface.stats(),
            Self::Xdp(port) => port.get_device().map(dpdk_ffi::Port::stats).unwrap_or_default(),
        }
    }

    /// The link speed, if it is known.
    pub fn speed_mbps(&self) -> Option<u32> {
        match self {
            Self::Dpdk(port) | Self::Capture(port, _) => port.speed_mbps(),
            Self::Xdp(port) => port.get_device()?.speed_mbps(),
            Self::Kernel(_) => None,
        }
    }

    /// Whether UDP checksum offload is enabled.
    pub fn has_udp_checksum_offload(&self) -> bool {
        match self {
            Self::Dpdk(port) => port.has_udp_checksum_offload(),
            Self::Kernel(interface) => interface.has_udp_checksum_offload(),
            Self::Xdp(_) | Self::Capture(..) => false,
        }
    }
}
