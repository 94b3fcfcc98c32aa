//! An Ethernet device.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dpdk_sys as sys;

use crate::device::Device;
use crate::driver::Driver;
use crate::eal::{Eal, to_c_string};
use crate::error::{Error, check_errno};
use crate::interrupts;
use crate::pool::Pool;
use crate::queue::{DirectTxCounters, Queues, RxQueue, TxQueue};
use crate::stats::PortStats;

/// How long a memif client waits for its server's reply before it connects again.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Ethernet's standard MTU.
const STANDARD_MTU: u16 = 1500;

/// The requested configuration of a device. Descriptor counts are rounded down to a power of two, and then clamped to
/// the device's range.
#[derive(Debug, Clone, Copy)]
pub struct PortConfig {
    /// The maximum length of an IP packet.
    pub mtu: u16,
    /// Slots in the receive ring.
    pub rx_descriptors: u16,
    /// Slots in the transmit ring.
    pub tx_descriptors: u16,
    /// The number of queue pairs. The device distributes flows over them if it supports RSS.
    pub queue_count: u16,
    /// The number of additional transmit queues. A device provides as many of them as it can, which may be none.
    pub extra_tx_queue_count: u16,
    /// Whether to enable the UDP checksum offload, if the device supports it.
    pub udp_checksum: bool,
    /// Whether to receive frames for any Ethernet address.
    pub promiscuous: bool,
}

/// The MTU of a kernel interface.
pub fn get_interface_mtu(name: &str) -> Result<usize, Error> {
    let name = to_c_string(name)?;
    // SAFETY: the name is a C string.
    check_errno(|| unsafe { sys::shim_get_interface_mtu(name.as_ptr()) }).map(|mtu| mtu as usize)
}

/// Creates a device. The probe runs on its own thread, because it may install a seccomp filter.
fn probe(devargs: &str) -> Result<(), Error> {
    let (is_af_packet, devargs) = (devargs.starts_with("net_af_packet"), to_c_string(devargs)?);
    let probe = move || {
        if is_af_packet {
            // SAFETY: it affects only this thread.
            check_errno(|| unsafe { sys::shim_ignore_fanout() })?;
        }
        // SAFETY: the caller has started EAL, and the arguments are a C string.
        check_errno(|| unsafe { sys::rte_dev_probe(devargs.as_ptr()) }).map(drop)
    };
    std::thread::spawn(probe).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A device that has been probed, but not configured.
#[derive(Debug)]
pub struct ProbedDevice {
    device: Device,
    driver: Driver,
    max_rx_queues: u16,
    max_tx_queues: u16,
    is_memif_client: bool,
}

impl ProbedDevice {
    /// Finds the PCI or VMBus device, which EAL must have been told to allow, or makes the virtual device that
    /// `devargs` describes.
    pub fn new(_: Eal, devargs: &str) -> Result<Self, Error> {
        let name = devargs.split_once(',').map_or(devargs, |(name, _)| name);
        let c_name = to_c_string(name)?;
        let is_memif = devargs.starts_with("net_memif");
        if is_memif {
            interrupts::install_hook()?;
        }
        // SAFETY: EAL has started, and the name is a C string.
        let find = || check_errno(|| unsafe { sys::shim_port_find(c_name.as_ptr()) });
        let id = find().or_else(|_| probe(devargs).and_then(|()| find()))? as u16;
        let is_memif_client = is_memif && !devargs.split(',').any(|argument| argument == "role=server");
        let (device, mut info) = (Device::open(id, name, is_memif)?, sys::shim_port_info::default());
        // SAFETY: the port exists.
        check_errno(|| unsafe { sys::shim_port_get_info(id, &mut info) })?;
        let sys::shim_port_info { driver_name, max_rx_queues, max_tx_queues } = info;
        // SAFETY: the name is a static C string of a driver, and EAL never unloads one.
        let driver = Driver(unsafe { CStr::from_ptr(driver_name) }.to_str().unwrap_or_default());
        Ok(Self { device, driver, max_rx_queues, max_tx_queues, is_memif_client })
    }

    /// The NUMA node that it is attached to, if it has one.
    pub fn numa_node(&self) -> Option<u32> {
        // SAFETY: the port exists.
        unsafe { sys::rte_eth_dev_socket_id(self.device.id) }.try_into().ok()
    }

    /// Its maximum number of queue pairs.
    pub fn max_queues(&self) -> u16 {
        self.max_rx_queues.min(self.max_tx_queues)
    }

    /// Configures it to receive into `pool`. The queues are idle until [`Port::start`] succeeds.
    pub fn open(self, config: PortConfig, pool: Pool) -> Result<(Port, Queues), Error> {
        let granted = self.configure(config, pool)?;
        let device = Arc::new(self.device);
        // SAFETY: the port exists.
        let has_direct_tx = unsafe { sys::shim_port_has_direct_tx(device.id) };
        let create_tx_queue = |index| TxQueue {
            queue: device.create_queue(index),
            has_offloads: granted.udp_checksum,
            direct_tx: has_direct_tx.then(Arc::default),
        };
        let mut tx_queues: Vec<_> = (0..granted.tx_queue_count).map(create_tx_queue).collect();
        let direct_tx = tx_queues.iter().filter_map(|queue| queue.direct_tx.clone()).collect();
        let extra_tx = tx_queues.split_off(granted.rx_queue_count.into());
        let pairs =
            (0..).zip(tx_queues).map(|(index, tx)| (RxQueue(device.create_queue(index)), tx)).collect();
        let port = Port {
            device,
            direct_tx,
            granted,
            pool,
            promiscuous: config.promiscuous,
            multicast_addresses: Vec::new(),
            is_memif_client: self.is_memif_client,
            started_at: Instant::now(),
        };
        Ok((port, Queues { pairs, extra_tx }))
    }

    /// Returns the configuration that the device has granted.
    fn configure(&self, config: PortConfig, pool: Pool) -> Result<sys::shim_port_config, Error> {
        let PortConfig { mtu, rx_descriptors, tx_descriptors, queue_count, udp_checksum, .. } = config;
        let configure_with = |tx_queue_count| {
            let mut granted = sys::shim_port_config {
                mtu,
                rx_descriptors,
                tx_descriptors,
                rx_queue_count: queue_count,
                tx_queue_count,
                udp_checksum,
            };
            // SAFETY: the port exists, and nothing else has opened it.
            check_errno(|| unsafe { sys::shim_port_configure(self.device.id, &mut granted, pool.as_ptr()) })
                .map(|_| granted)
        };
        let tx_queue_count = queue_count.saturating_add(config.extra_tx_queue_count).min(self.max_tx_queues);
        if self.driver.has_independent_tx_queues() && tx_queue_count > queue_count {
            // A virtual function reports more queues than its physical function may grant.
            match configure_with(tx_queue_count) {
                Ok(granted) => return Ok(granted),
                Err(error) => {
                    log::warn!("{} refuses {tx_queue_count} transmit queues: {error}", self.device.name);
                }
            }
        }
        configure_with(queue_count)
    }
}

/// The control side of a device.
#[derive(Debug)]
pub struct Port {
    device: Arc<Device>,
    /// One for each transmit queue, or none if the driver has a ring.
    direct_tx: Vec<Arc<DirectTxCounters>>,
    granted: sys::shim_port_config,
    pool: Pool,
    promiscuous: bool,
    multicast_addresses: Vec<[u8; 6]>,
    /// Whether it is a memif client, which connects only when it is started.
    is_memif_client: bool,
    started_at: Instant,
}

impl Port {
    /// Whether it honours [`crate::Mbuf::request_udp_checksum`].
    pub fn has_udp_checksum_offload(&self) -> bool {
        self.granted.udp_checksum
    }

    /// Starts the device unless it is running. Call this about once a second from the thread that
    /// started EAL: it also reconnects a memif client, and resets a device that asks for that.
    ///
    /// A device has no carrier from its reset until the next call, and may then have a new address.
    pub fn start(&mut self) -> Result<(), Error> {
        let Self { device, granted, pool, .. } = self;
        // SAFETY: the port is open.
        match unsafe { sys::shim_port_poll_health(device.id) } {
            sys::shim_health::shim_healthy => {}
            sys::shim_health::shim_needs_reset => {
                // SAFETY: `run_quiesced` excludes bursts.
                device.run_quiesced(|| unsafe { sys::shim_port_reset(device.id, granted, pool.as_ptr()) })?;
                log::warn!("{} has been reset, at its driver's request", device.name);
                return Ok(());
            }
            sys::shim_health::shim_removed => return device.run_quiesced(|| -libc::ENODEV),
        }
        let is_disconnected = self.is_memif_client && self.device.is_started() && !self.has_carrier();
        if is_disconnected && self.started_at.elapsed() > RECONNECT_TIMEOUT {
            // SAFETY: as above.
            self.device.run_quiesced(|| unsafe { sys::rte_eth_dev_stop(self.device.id) })?;
        }
        if !self.device.is_started() {
            self.device.start(self.promiscuous)?;
            self.started_at = Instant::now();
            self.program_multicast_filter();
        }
        Ok(())
    }

    /// Sets the multicast addresses that the device must receive. All-multicast mode does not suffice: an untrusted
    /// virtual function of `i40e` or `ice` acknowledges that mode and ignores it.
    pub fn set_multicast_addresses(&mut self, addresses: Vec<[u8; 6]>) {
        if self.multicast_addresses != addresses {
            self.multicast_addresses = addresses;
            self.program_multicast_filter();
        }
    }

    fn program_multicast_filter(&self) {
        let Self { device, multicast_addresses: addresses, .. } = self;
        if addresses.is_empty() || !device.is_started() {
            return;
        }
        let (name, count) = (&device.name, addresses.len());
        // SAFETY: the port is open, and the call reads `count` addresses.
        match check_errno(|| unsafe {
            sys::shim_port_set_multicast_addresses(device.id, addresses.as_ptr(), count as u32)
        }) {
            Ok(_) => log::debug!("{name} receives the multicast addresses {addresses:02x?}"),
            Err(error) if error.errno == libc::ENOTSUP => {}
            Err(error) => log::warn!(
                "{name} refuses {count} multicast addresses, so IPv6 may fail: {error}; on a virtual function, run `ip link set PF vf N trust on`"
            ),
        }
    }

    /// The MTU that the device has granted, which may be less than was requested. It is `None` for a virtual device
    /// that has no limit of its own: those report the standard MTU, whatever they carry.
    pub fn get_mtu(&self) -> Option<usize> {
        let mut mtu = 0;
        // SAFETY: the port is open.
        let is_known = unsafe { sys::rte_eth_dev_get_mtu(self.device.id, &mut mtu) } == 0;
        (is_known && (mtu < STANDARD_MTU || self.device.is_physical())).then_some(mtu.into())
    }

    /// Lowers the MTU, as a driver would.
    #[cfg(test)]
    pub(crate) fn lower_mtu(&self, mtu: u16) {
        // SAFETY: the port is open.
        assert_eq!(unsafe { sys::rte_eth_dev_set_mtu(self.device.id, mtu) }, 0);
    }

    /// Requests a reset, as a driver would.
    #[cfg(test)]
    pub(crate) fn request_reset(&self) {
        // SAFETY: the port is open.
        unsafe { sys::shim_port_request_reset(self.device.id) }
    }

    /// The device's Ethernet address.
    pub fn mac(&self) -> Result<[u8; 6], Error> {
        let mut mac = [0; 6];
        // SAFETY: the port is open, and the call writes six bytes.
        check_errno(|| unsafe { sys::shim_port_get_mac(self.device.id, mac.as_mut_ptr()) })?;
        Ok(mac)
    }

    /// Whether the device has carrier. Several virtual devices always claim to.
    pub fn has_carrier(&self) -> bool {
        self.speed() > 0
    }

    /// The link speed, if it is known. Virtual devices report an arbitrary value.
    pub fn speed_mbps(&self) -> Option<u32> {
        Some(self.speed()).filter(|speed| (1..u32::MAX).contains(speed))
    }

    fn speed(&self) -> u32 {
        // SAFETY: the port is open.
        if self.device.is_started() { unsafe { sys::shim_port_get_speed(self.device.id) } } else { 0 }
    }

    /// The device's counters.
    pub fn stats(&self) -> PortStats {
        let mut stats = PortStats::default();
        // SAFETY: the port is open.
        unsafe { sys::shim_port_get_stats(self.device.id, &mut stats) };
        if !self.direct_tx.is_empty() {
            stats.tx_bytes = self.direct_tx.iter().map(|counters| counters.sent_bytes.load(Relaxed)).sum();
            stats.tx_errors =
                self.direct_tx.iter().map(|counters| counters.refused_count.load(Relaxed)).sum();
        }
        stats
    }
}
