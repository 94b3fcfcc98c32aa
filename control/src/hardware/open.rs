//! Initializes EAL, and opens each device with its driver.

use anyhow::{Context, anyhow, ensure};
use braid_dataplane::port::{Rx, Tx};
use dpdk_ffi::{Eal, Pool, PortConfig, ProbedDevice, Queues, SocketConfig};
use nix::net::if_::if_nametoindex;

use super::affinity::{get_cpu_affinity, set_cpu_affinity};
use super::arguments::{HostFeatures, build_devargs, build_eal_arguments};
use super::kernel::Interface;
use super::memory::{NumaPools, PoolSize};
use super::mtu::{FRAME_OVERHEAD, MIN_MTU, resolve_mtu};
use super::port::Port;
use super::request::{InitRequest, PortRequest};
use super::xdp::{XdpPort, XdpRequest};
use super::{capture, preflight};
use braid_config::{Device, DeviceConfig, Driver};

/// A device that is open, and started if that was possible.
#[derive(Debug)]
pub struct OpenPort {
    /// The control handle.
    pub port: Port,
    /// The queue pairs.
    pub queues: Vec<(Rx, Tx)>,
    /// The transmit queues that it has in addition.
    pub extra_tx_queues: Vec<Tx>,
    /// The MTU that sized its buffers.
    pub mtu: usize,
    /// The pool of its NUMA node, whose mbufs fit the frames of every port.
    pub pool: Pool,
}

/// The properties of a port that are determined before EAL is initialized.
struct PortPlan {
    mtu: usize,
    converts_capture: bool,
}

/// Initializes EAL, which works once per process, and opens the ports. DPDK's own threads run on the caller's
/// CPUs that are not in `request.cores`.
pub fn open_devices(request: &InitRequest) -> anyhow::Result<(Eal, Vec<OpenPort>)> {
    let mtus =
        request.ports.iter().map(|port| resolve_mtu(port.hardware).with_context(|| port.label.clone()));
    let mtus = mtus.collect::<anyhow::Result<Vec<_>>>()?;
    let plan_port = |(port, mtu): (&PortRequest, usize)| {
        let converts_capture =
            capture::needs_conversion(port.hardware, mtu).with_context(|| port.label.clone())?;
        Ok(PortPlan { mtu, converts_capture })
    };
    let plans = request.ports.iter().zip(mtus).map(plan_port).collect::<anyhow::Result<Vec<_>>>()?;
    let pool_size = PoolSize::from_request(request);
    preflight::check_host(request, pool_size)?;

    // EAL changes the calling thread's affinity.
    let affinity = get_cpu_affinity()?;
    let eal = Eal::init(&build_eal_arguments(request, HostFeatures::detect(pool_size)));
    set_cpu_affinity(&affinity)?;
    let eal =
        eal.map_err(|error| anyhow!("DPDK does not start: {error}; set BRAID_LOG=debug for its log"))?;

    let (mut pools, mut ports) = (NumaPools::new(eal, pool_size), Vec::new());
    for ((index, port), plan) in (0..).zip(request.ports).zip(plans) {
        ports.push(open_port(eal, index, port, plan, &mut pools).with_context(|| port.label.clone())?);
    }
    // A memif client does not start until its server exists, so the caller retries.
    ports.iter_mut().for_each(|open| drop(open.port.poll_down_reason()));
    Ok((eal, ports))
}

fn open_port(
    eal: Eal,
    index: u16,
    request: &PortRequest,
    PortPlan { mtu, converts_capture }: PortPlan,
    pools: &mut NumaPools,
) -> anyhow::Result<OpenPort> {
    let PortRequest {
        hardware,
        extra_tx_queue_count,
        promiscuous,
        udp_checksum,
        shared_udp_port: only_udp_port,
        ..
    } = *request;
    let DeviceConfig { ref device, driver, queue_count: queues, rx_descriptors, tx_descriptors, .. } =
        *hardware;
    let interface = matches!(device, Device::Kernel(_)).then(|| device.name());
    if let (Some(name), Driver::Socket) = (interface, driver) {
        let config = SocketConfig {
            max_frame_len: mtu + FRAME_OVERHEAD,
            slot_count: rx_descriptors.into(),
            promiscuous,
            only_udp_port,
        };
        let pool = pools.get_or_create(None)?;
        let (interface, queues) = Interface::open(name, config, udp_checksum, pool)?;
        let extra_tx_queues = (0..extra_tx_queue_count).map(|_| interface.create_tx_queue()).collect();
        return Ok(OpenPort {
            port: Port::Kernel(interface),
            queues: vec![queues],
            extra_tx_queues,
            mtu,
            pool,
        });
    }
    let mut devargs = build_devargs(hardware, index);
    if converts_capture {
        devargs = capture::remove_inputs(hardware, &devargs);
    }
    let config = PortConfig {
        mtu: mtu as u16,
        rx_descriptors,
        tx_descriptors,
        queue_count: queues,
        extra_tx_queue_count,
        udp_checksum,
        promiscuous,
    };
    if let Some(name) = interface.filter(|&name| if_nametoindex(name).is_err()) {
        let pool = pools.get_or_create(None)?;
        let request = XdpRequest { eal, devargs, config, pool: pools.select_rx_pool(hardware, pool)? };
        let (port, queues) = XdpPort::new_deferred(name, request);
        return Ok(OpenPort { port: Port::Xdp(port), queues, extra_tx_queues: Vec::new(), mtu, pool });
    }
    let add_hint = |error| anyhow!("cannot open {device}: {error}; {}", get_open_hint(device));
    let probed = ProbedDevice::new(eal, &devargs).map_err(add_hint)?;
    ensure!(queues <= probed.max_queues(), "{device} has {} queues; lower `queues`", probed.max_queues());
    let pool = pools.get_or_create(probed.numa_node())?;
    let (port, Queues { pairs, extra_tx }) =
        probed.open(config, pools.select_rx_pool(hardware, pool)?).map_err(add_hint)?;
    if let Some(granted_mtu) = port.get_mtu().filter(|&granted_mtu| granted_mtu < mtu) {
        ensure!(
            granted_mtu >= MIN_MTU,
            "{device} grants an MTU of {granted_mtu}; raise it to {MIN_MTU} in the hypervisor"
        );
        let level = if hardware.mtu.is_some() { log::Level::Warn } else { log::Level::Info };
        log::log!(
            level,
            "{} has an MTU of {granted_mtu}, because {device} does not grant {mtu}",
            request.label
        );
    }
    let mut queues: Vec<_> = pairs.into_iter().map(|(rx, tx)| (Rx::Dpdk(rx), Tx::Dpdk(tx))).collect();
    let port = match interface {
        Some(name) => Port::Xdp(XdpPort::new(name, port)?),
        None if converts_capture => {
            Port::Capture(port, capture::replace_rx_queues(hardware, mtu, pool, &mut queues)?)
        }
        None => Port::Dpdk(port),
    };
    Ok(OpenPort { port, queues, extra_tx_queues: extra_tx.into_iter().map(Tx::Dpdk).collect(), mtu, pool })
}

fn get_open_hint(device: &Device) -> &'static str {
    match device {
        Device::Kernel(_) => "run as root, and install librte-net-af-xdp",
        Device::Pci(_) | Device::Vmbus(_) => {
            "run `braid doctor`, and set BRAID_LOG=debug for the driver's log"
        }
        Device::Virtual(_) => "check its arguments, and install its librte-net driver",
    }
}
