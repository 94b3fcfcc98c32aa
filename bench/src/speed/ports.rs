//! Opens DPDK ports for a program that polls them from its own thread.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use braid_config::{DeviceConfig, Dpdk};
use braid_control::hardware::{self, InitRequest, OpenPort, PortRequest};
use dpdk_ffi::Eal;

/// How long a NIC may take to negotiate its link, or a memif to find its peer.
const CARRIER_TIMEOUT: Duration = Duration::from_secs(15);

/// Initializes the EAL for threads on `cores`, and waits until each of `devices` has carrier.
pub(super) fn open(devices: &[DeviceConfig], cores: &[usize]) -> anyhow::Result<(Eal, Vec<OpenPort>)> {
    let request = |hardware| PortRequest { promiscuous: true, ..PortRequest::new("a port", hardware) };
    let (name, ports) =
        (&format!("braid-bench-{}", std::process::id()), &devices.iter().map(request).collect::<Vec<_>>());
    let dpdk = &Dpdk { eal_args: vec!["--no-telemetry".into()], ..Dpdk::default() };
    let (eal, mut ports) =
        hardware::open_devices(&InitRequest { file_prefix: name, dpdk, cores, extra_mbuf_count: 0, ports })?;
    let started_at = Instant::now();
    for (open, DeviceConfig { device, .. }) in ports.iter_mut().zip(devices) {
        while open.port.poll_down_reason().is_some() {
            ensure!(
                started_at.elapsed() < CARRIER_TIMEOUT,
                "{device} has no carrier; is the other end running?"
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    Ok((eal, ports))
}

/// As [`open`], for the calling thread, which is then pinned to `core`.
pub(super) fn open_on_current_thread(
    devices: &[DeviceConfig],
    core: usize,
) -> anyhow::Result<(dpdk_ffi::Lcore, Vec<OpenPort>)> {
    let (eal, ports) = open(devices, &[core])?;
    hardware::set_cpu_affinity(&[core]).with_context(|| format!("core {core} is not available"))?;
    Ok((eal.register_thread()?, ports))
}
