//! What a device's driver needs beyond the limits that it reports.

/// The drivers that can have more transmit than receive queues. Other drivers report such limits too, but:
/// - `net_tap`, `net_af_xdp` and `net_mana` refuse unequal counts;
/// - `net_virtio` enables as many pairs as the higher count, and the host then sends to queues that nothing polls;
/// - each transmit queue of `net_memif`, `net_ring` and `net_vhost` needs a peer that polls it.
const INDEPENDENT_TX_DRIVERS: &[&str] = &[
    "mlx5_auxiliary",
    "mlx5_pci",
    "net_e1000_igb",
    "net_ena",
    "net_gve",
    "net_i40e",
    "net_iavf",
    "net_ice",
    "net_ixgbe",
    "net_ixgbe_vf",
    "net_null",
    "net_pcap",
];

/// A DPDK driver, identified by its name.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Driver(pub &'static str);

impl Driver {
    /// Whether a transmit queue works without a receive queue of the same index.
    pub fn has_independent_tx_queues(self) -> bool {
        INDEPENDENT_TX_DRIVERS.contains(&self.0)
    }
}
