//! The parameters for initializing DPDK and opening devices.

use braid_config::{DeviceConfig, Dpdk};

/// The parameters of EAL and of all ports.
#[derive(Debug)]
pub struct InitRequest<'a> {
    /// DPDK's file prefix.
    pub file_prefix: &'a str,
    /// The `[dpdk]` settings.
    pub dpdk: &'a Dpdk,
    /// The CPUs that will poll.
    pub cores: &'a [usize],
    /// The mbufs needed in addition to those of the ports and workers.
    pub extra_mbuf_count: usize,
    /// The devices to open.
    pub ports: &'a [PortRequest<'a>],
}

/// A device to open.
#[derive(Debug)]
pub struct PortRequest<'a> {
    /// The port's name in error messages.
    pub label: String,
    /// The device and its settings.
    pub hardware: &'a DeviceConfig,
    /// The transmit queues to open in addition to the queue pairs, if the device can provide them.
    pub extra_tx_queue_count: u16,
    /// Whether to receive frames for every MAC address.
    pub promiscuous: bool,
    /// Whether to enable UDP checksum offload, if the device has it.
    pub udp_checksum: bool,
    /// The only UDP port to receive, on a kernel interface that is shared with the host.
    pub shared_udp_port: Option<u16>,
}

impl<'a> PortRequest<'a> {
    /// Requests only the queue pairs of `hardware`, with no offload, and frames for the device's own address.
    pub fn new(label: impl Into<String>, hardware: &'a DeviceConfig) -> Self {
        Self {
            label: label.into(),
            hardware,
            extra_tx_queue_count: 0,
            promiscuous: false,
            udp_checksum: false,
            shared_udp_port: None,
        }
    }
}
