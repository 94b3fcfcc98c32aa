//! The kernel's hugepage pools, one for each page size.

use std::path::{Path, PathBuf};

use super::numa::list_numa_nodes;
use super::sysfs::{list_directory, read_attribute};

/// The page size that every x86-64 machine supports, and that can be reserved without a reboot.
const DEFAULT_PAGE_MB: usize = 2;
const DEFAULT_POOL: &str = "hugepages-2048kB";

/// The largest reserved size and the largest free size of any pool, in megabytes.
#[derive(Debug, Clone, Copy)]
pub struct Hugepages {
    pub reserved_mb: usize,
    pub free_mb: usize,
}

impl Hugepages {
    /// Reads the pools of `numa_node`, or of the whole machine.
    pub fn read_pools(numa_node: Option<u32>) -> Self {
        let directory = get_pools_directory(numa_node);
        let read_max_megabytes = |counter_name: &str| {
            let read_megabytes = |pool: String| {
                let kilobytes: usize = pool.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
                Some((kilobytes * read_attribute::<usize>(directory.join(pool).join(counter_name))?) >> 10)
            };
            list_directory(&directory).into_iter().filter_map(read_megabytes).max().unwrap_or(0)
        };
        Self {
            reserved_mb: read_max_megabytes("nr_hugepages"),
            free_mb: read_max_megabytes("free_hugepages"),
        }
    }
}

/// The hint for reserving `megabytes` more. The kernel distributes new pages evenly over the NUMA nodes.
pub fn format_hint(megabytes: usize) -> String {
    let page_count = compute_page_count(
        megabytes,
        list_numa_nodes().len().max(1),
        &get_pools_directory(None).join(DEFAULT_POOL),
    );
    format!("run `sysctl vm.nr_hugepages={page_count}`, and keep that setting in /etc/sysctl.d")
}

/// The hint for reserving `megabytes` more on `numa_node`.
pub fn format_node_hint(numa_node: u32, megabytes: usize) -> String {
    let pool = get_pools_directory(Some(numa_node)).join(DEFAULT_POOL);
    format!("write {} to {}/nr_hugepages", compute_page_count(megabytes, 1, &pool), pool.display())
}

/// The page count at which `pool` covers its pages in use, plus `megabytes` on each of `node_count` nodes.
fn compute_page_count(megabytes: usize, node_count: usize, pool: &Path) -> usize {
    let [reserved, free] =
        ["nr_hugepages", "free_hugepages"].map(|name| read_attribute(pool.join(name)).unwrap_or(0));
    usize::saturating_sub(reserved, free)
        + node_count * megabytes.div_ceil(DEFAULT_PAGE_MB).next_power_of_two()
}

fn get_pools_directory(numa_node: Option<u32>) -> PathBuf {
    match numa_node {
        Some(node) => format!("/sys/devices/system/node/node{node}/hugepages").into(),
        None => "/sys/kernel/mm/hugepages".into(),
    }
}
