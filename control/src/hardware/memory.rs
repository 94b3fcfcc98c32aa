//! Sizes and creates the mbuf pools.

use std::collections::HashMap;

use anyhow::anyhow;
use dpdk_ffi::{Eal, HEADROOM, Pool};

use super::mtu::{AF_XDP_HEADROOM, AF_XDP_MAX_DATA_ROOM, DEFAULT_MTU, FRAME_OVERHEAD, resolve_mtu};
use super::request::{InitRequest, PortRequest};
use crate::machine::HostDiagnostic;
use crate::machine::hugepages::{self, Hugepages};
use crate::machine::pci::Nic;
use braid_config::{Device, DeviceConfig, Dpdk};

/// An mbuf's header and the pool's padding, in bytes.
const MBUF_OVERHEAD: usize = 320;
/// Memory for rings, driver state and EAL itself.
const BASE_MEMORY_MB: usize = 48;
/// The smallest data room that every driver accepts.
const MIN_DATA_ROOM: usize = 2048;
/// The most mbufs that `net_af_xdp` retains for each queue.
const AF_XDP_MBUFS_PER_QUEUE: usize = 4096;
/// A pcap record header and the smallest frame.
const MIN_PCAP_RECORD_LEN: u64 = 16 + 42;

/// What one device requires of its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct DeviceDemand {
    /// The most mbufs that it retains, in its rings and for a capture file that it replays in a loop.
    mbuf_count: usize,
    data_room: usize,
    is_af_xdp: bool,
}

impl DeviceDemand {
    fn from_request(port: &PortRequest) -> Self {
        let pci_driver = match &port.hardware.device {
            Device::Pci(address) => Nic::find(address).ok().and_then(|nic| nic.find_dpdk_driver()),
            _ => None,
        };
        Self::new(port, pci_driver)
    }

    fn new(port: &PortRequest, pci_driver: Option<&str>) -> Self {
        let (hardware, is_af_xdp) = (port.hardware, port.hardware.is_af_xdp());
        let looped_file = hardware.get_argument("rx_pcap").filter(|_| hardware.is_infinite_replay());
        let record_count = looped_file
            .and_then(|path| std::fs::metadata(path).ok())
            .map_or(0, |file| file.len() / MIN_PCAP_RECORD_LEN);
        let rx_ring_count = if pci_driver == Some("net_vmxnet3") { 2 } else { 1 };
        let tx_slots = usize::from(hardware.tx_descriptors);
        let mut pair_slots = rx_ring_count * usize::from(hardware.rx_descriptors) + tx_slots;
        if is_af_xdp {
            pair_slots = pair_slots.max(AF_XDP_MBUFS_PER_QUEUE);
        }
        // The virtual devices that provide extra transmit queues free each frame as they accept it.
        let extra_ring_count = if hardware.device.is_physical() { port.extra_tx_queue_count } else { 0 };
        let mbuf_count = (pair_slots + record_count.min(1 << 20) as usize)
            * usize::from(hardware.queue_count)
            + usize::from(extra_ring_count) * tx_slots;

        let frame_len = resolve_mtu(hardware).unwrap_or(DEFAULT_MTU) + FRAME_OVERHEAD;
        // Drivers round the data room down, and chain the mbufs of a frame that then does not fit.
        let data_room = match pci_driver {
            Some("net_e1000_em") => frame_len.next_power_of_two(),
            _ if is_af_xdp => (frame_len + AF_XDP_HEADROOM).next_multiple_of(1024),
            _ => frame_len.next_multiple_of(1024),
        };
        Self { mbuf_count, data_room: data_room.max(MIN_DATA_ROOM), is_af_xdp }
    }
}

/// The dimensions of the mbuf pools.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PoolSize {
    mbuf_count: usize,
    data_room: usize,
    /// The data room of a separate pool for AF_XDP ports, if there are any and `data_room` is too large for them.
    af_xdp_data_room: Option<usize>,
}

impl PoolSize {
    /// The size at which every ring can be full of the largest frames, unless `pool_size` overrides it.
    pub fn from_request(request: &InitRequest) -> Self {
        let devices: Vec<_> = request.ports.iter().map(DeviceDemand::from_request).collect();
        let device_mbuf_count: usize = devices.iter().map(|device| device.mbuf_count).sum();
        let worker_mbuf_count = braid_dataplane::compute_mbuf_count(request.cores.len(), request.ports.len());
        let data_room = devices.iter().map(|device| device.data_room).max().unwrap_or(MIN_DATA_ROOM);
        let af_xdp_data_rooms =
            devices.iter().filter(|device| device.is_af_xdp).map(|device| device.data_room);
        Self {
            mbuf_count: request
                .dpdk
                .pool_size
                .unwrap_or(device_mbuf_count + worker_mbuf_count + request.extra_mbuf_count),
            data_room,
            af_xdp_data_room: af_xdp_data_rooms.max().filter(|_| data_room > AF_XDP_MAX_DATA_ROOM),
        }
    }

    /// The memory that EAL needs for the pools of one NUMA node.
    pub fn megabytes(self) -> usize {
        let data_rooms = [self.data_room].into_iter().chain(self.af_xdp_data_room);
        let bytes_per_mbuf: usize = data_rooms.map(|data_room| data_room + HEADROOM + MBUF_OVERHEAD).sum();
        BASE_MEMORY_MB + ((self.mbuf_count * bytes_per_mbuf) >> 20)
    }

    pub fn fits_in_hugepages(self) -> bool {
        Hugepages::read_pools(None).free_mb >= self.megabytes()
    }
}

/// The pool of each NUMA node, created on first use.
pub(super) struct NumaPools {
    eal: Eal,
    size: PoolSize,
    pools: HashMap<Option<u32>, Pool>,
    af_xdp_pool: Option<Pool>,
}

impl NumaPools {
    pub fn new(eal: Eal, size: PoolSize) -> Self {
        Self { eal, size, pools: HashMap::new(), af_xdp_pool: None }
    }

    /// A device with no `numa_node`, or on one with too little free memory, shares an existing pool.
    pub fn get_or_create(&mut self, numa_node: Option<u32>) -> anyhow::Result<Pool> {
        if let Some(&pool) = self.pools.get(&numa_node) {
            return Ok(pool);
        }
        let name = format!("braid{}", self.pools.len());
        let create_pool = |node| self.create_pool(&name, self.size.data_room, node);
        let pool = numa_node
            .and_then(|_| create_pool(numa_node).ok())
            .or(self.pools.values().next().copied())
            .map_or_else(|| create_pool(None), Ok)?;
        self.pools.insert(numa_node, pool);
        Ok(pool)
    }

    /// The pool into which `hardware` receives, given its NUMA node's. `net_af_xdp` copies the frames that it
    /// transmits from another pool.
    pub fn select_rx_pool(&mut self, hardware: &DeviceConfig, node_pool: Pool) -> anyhow::Result<Pool> {
        let Some(data_room) = self.size.af_xdp_data_room.filter(|_| hardware.is_af_xdp()) else {
            return Ok(node_pool);
        };
        let pool = self.af_xdp_pool.map_or_else(|| self.create_pool("braid_xdp", data_room, None), Ok)?;
        Ok(*self.af_xdp_pool.insert(pool))
    }

    fn create_pool(&self, name: &str, data_room: usize, numa_node: Option<u32>) -> anyhow::Result<Pool> {
        let mbuf_count = self.size.mbuf_count;
        Pool::new(self.eal, name, mbuf_count, data_room as u16, numa_node).map_err(|error| {
            anyhow!("cannot allocate {mbuf_count} packet buffers: {error}; lower `pool_size`")
        })
    }
}

/// Fails unless `required_mb` will be allocated from hugepages, of which `free_mb` are free. A pool in ordinary
/// pages is not physically contiguous, and has not been tested with a NIC.
pub(crate) fn require_dma_memory(
    dpdk: &Dpdk,
    required_mb: usize,
    free_mb: usize,
) -> Result<(), HostDiagnostic> {
    if dpdk.eal_args.iter().any(|argument| argument == "--no-huge") {
        Err(HostDiagnostic::new("a PCI or VMBus port needs hugepages", "remove --no-huge from `eal_args`"))
    } else if free_mb < required_mb {
        let cause = format!("{required_mb} MB of hugepages are needed, and {free_mb} MB are free");
        Err(HostDiagnostic::new(cause, hugepages::format_hint(required_mb)))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_demand_of_a_nic_depends_on_its_driver() {
        let hardware =
            DeviceConfig { mtu: Some(9000), ..DeviceConfig::new(Device::Pci("0000:3b:00.0".into())) };
        let port = PortRequest { extra_tx_queue_count: 2, ..PortRequest::new("port", &hardware) };
        for (driver, mbuf_count, data_room) in [
            ("net_i40e", 2048 + 3 * 512, 9216),
            ("net_e1000_em", 2048 + 3 * 512, 16384),
            ("net_vmxnet3", 4096 + 3 * 512, 9216),
        ] {
            assert_eq!(
                DeviceDemand::new(&port, Some(driver)),
                DeviceDemand { mbuf_count, data_room, is_af_xdp: false }
            );
        }
    }
}
