//! Whether the workers have CPUs, and whether those are on their NICs' NUMA nodes.

use super::report::Finding;
use crate::machine::{HostDiagnostic, list_numa_nodes};
use crate::placement::Placement;

pub(super) fn check_placement(placement: &anyhow::Result<Placement>, busy_poll: bool) -> Finding {
    match placement {
        Ok(placement)
            if busy_poll
                && placement.control_cores().iter().all(|core| placement.worker_cores().contains(core)) =>
        {
            Finding::Warning(HostDiagnostic::new(
                "the control thread shares its CPU with a worker that never sleeps",
                "leave a CPU out of `cores` in [dpdk], or turn `busy_poll` off",
            ))
        }
        Ok(placement) => Finding::Ok(format!("workers will run on {:?}", placement.worker_cores())),
        Err(error) => Finding::from_error(error),
    }
}

/// Compares the NUMA node of a port's NIC with those of its workers, if the machine has several.
pub(super) fn check_locality(numa_node: u32, placement: &Placement, port_index: usize) -> Option<Finding> {
    let nodes = list_numa_nodes();
    let (_, local_cores) = nodes.iter().find(|(node, _)| *node == numa_node).filter(|_| nodes.len() > 1)?;
    let mut cores =
        placement.get_queue_workers(port_index).iter().map(|&worker| placement.worker_cores()[worker]);
    Some(match cores.find(|core| !local_cores.contains(core)) {
        None => Finding::Ok(format!("it and its worker are on NUMA node {numa_node}")),
        Some(core) => Finding::Warning(HostDiagnostic::new(
            format!("it is on NUMA node {numa_node}, and its worker's core {core} is not"),
            format!("choose its `core`, or `cores` in [dpdk], from {local_cores:?}"),
        )),
    })
}
