//! Rejects unusable ports before EAL is initialized, because DPDK's errors for them do not name the cause.

use anyhow::Context;

use super::memory::{PoolSize, require_dma_memory};
use super::request::InitRequest;
use crate::machine::hugepages::Hugepages;
use crate::machine::pci::Nic;
use crate::machine::privileges::{require_af_xdp, require_locked_memory};
use crate::machine::vmbus;
use braid_config::{Device, Driver};

pub(super) fn check_host(request: &InitRequest, pool_size: PoolSize) -> anyhow::Result<()> {
    for port in request.ports {
        match (&port.hardware.device, port.hardware.driver) {
            (Device::Pci(address), _) => Nic::find(address).and_then(|nic| {
                nic.check_access()?;
                nic.check_firmware(port.hardware.devargs.as_deref())
            }),
            (Device::Vmbus(uuid), _) => vmbus::check_access(uuid),
            (_, Driver::AfXdp) => require_af_xdp(),
            _ => Ok(()),
        }
        .with_context(|| port.label.clone())?;
    }
    if request.ports.iter().any(|port| port.hardware.device.is_physical()) {
        require_dma_memory(request.dpdk, pool_size.megabytes(), Hugepages::read_pools(None).free_mb)?;
        require_locked_memory(pool_size.megabytes())?;
    }
    Ok(())
}
