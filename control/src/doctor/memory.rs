//! Whether there are enough hugepages on the NICs' NUMA nodes.

use std::collections::BTreeSet;

use super::report::Finding;
use crate::hardware::require_dma_memory;
use crate::machine::hugepages::{self, Hugepages};
use crate::machine::privileges::require_locked_memory;
use crate::machine::{HostDiagnostic, list_numa_nodes};
use braid_config::Dpdk;

/// `nics` has the NUMA node of each physical port. A node that is running has already allocated its pages.
pub(super) fn check_hugepages(
    needed_mb: usize,
    dpdk: &Dpdk,
    nics: &[Option<u32>],
    is_running: bool,
) -> Vec<Finding> {
    let get_available_mb = |numa_node| {
        let Hugepages { reserved_mb: reserved, free_mb: free } = Hugepages::read_pools(numa_node);
        if is_running { reserved } else { free }
    };
    let total_mb = get_available_mb(None);
    let summary = format!("{needed_mb} MB are needed, and there are {total_mb} MB of hugepages");
    if nics.is_empty() {
        let describe_fallback =
            || format!("{needed_mb} MB will be ordinary memory, since only PCI ports need hugepages");
        return vec![Finding::Ok(if total_mb >= needed_mb { summary } else { describe_fallback() })];
    }
    let mut findings = vec![require_dma_memory(dpdk, needed_mb, total_mb).map(|()| summary).into()];
    findings.extend(require_locked_memory(needed_mb).err().map(Finding::Error));
    if total_mb >= needed_mb && list_numa_nodes().len() > 1 {
        let nodes: BTreeSet<u32> = nics.iter().flatten().copied().collect();
        let deficient_nodes = nodes.into_iter().filter(|&node| get_available_mb(Some(node)) < needed_mb);
        findings.extend(deficient_nodes.map(|node| {
            let cause = format!("NUMA node {node} has a NIC, and less than {needed_mb} MB of hugepages");
            Finding::Warning(HostDiagnostic::new(cause, hugepages::format_node_hint(node, needed_mb)))
        }));
    }
    findings
}
