//! The NUMA topology.

use std::path::Path;

use super::sysfs::list_directory;

const NODES_DIRECTORY: &str = "/sys/devices/system/node";

/// The ID and the sorted CPUs of each NUMA node that has CPUs.
pub fn list_numa_nodes() -> Vec<(u32, Vec<usize>)> {
    let read_node = |name: String| {
        let entries = list_directory(Path::new(NODES_DIRECTORY).join(&name));
        let mut cpus: Vec<_> =
            entries.iter().filter_map(|entry| entry.strip_prefix("cpu")?.parse().ok()).collect();
        cpus.sort_unstable();
        Some((name.strip_prefix("node")?.parse().ok()?, cpus)).filter(|(_, cpus)| !cpus.is_empty())
    };
    list_directory(NODES_DIRECTORY).into_iter().filter_map(read_node).collect()
}
