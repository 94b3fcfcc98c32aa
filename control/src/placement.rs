//! Which CPU each thread runs on, and which worker polls each queue.

use anyhow::{Context, ensure};

use crate::hardware::{get_cpu_affinity, set_cpu_affinity};
use braid_config::Config;

/// The assignment of threads to CPUs and of queues to workers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Placement {
    /// The CPU of each worker.
    worker_cores: Vec<usize>,
    /// For each port, the worker of each of its queues.
    queue_workers: Vec<Vec<usize>>,
    /// The affinity mask that the process started with.
    allowed_cores: Vec<usize>,
    control_cores: Vec<usize>,
}

/// A port's `core` and `queues`.
#[derive(Debug, Clone, Copy)]
struct PortDemand {
    core: Option<usize>,
    queue_count: usize,
}

impl Placement {
    /// Fails if a CPU is unavailable. It changes the calling thread's affinity to test that.
    pub fn from_config(config: &Config) -> anyhow::Result<Self> {
        let hardware = config.ports.iter().map(|port| &port.hardware);
        let ports: Vec<_> = hardware
            .map(|hardware| PortDemand { core: hardware.core, queue_count: hardware.queue_count.into() })
            .collect();
        let placement = Self::new(
            &config.startup.dpdk.cores,
            config.startup.dpdk.control_core,
            &ports,
            get_cpu_affinity()?,
        );
        let queue_count = ports.iter().map(|port| port.queue_count).max().unwrap_or(1);
        let worker_count = placement.worker_cores.len();
        ensure!(
            queue_count <= worker_count,
            "{queue_count} queues need as many workers, and there are {worker_count}; lower `queues`"
        );
        // Isolated CPUs are outside the initial mask, so the test is whether a thread can be pinned there.
        for &core in placement.worker_cores.iter().chain(&placement.control_cores) {
            let allowed = &placement.allowed_cores;
            ensure!(
                set_cpu_affinity(&[core]).is_ok(),
                "core {core} is not available; choose from {allowed:?} in [dpdk]"
            );
        }
        Ok(placement)
    }

    /// If `listed_cores` is empty, each queue gets its own CPU while there are any, highest first.
    fn new(
        listed_cores: &[usize],
        control_core: Option<usize>,
        ports: &[PortDemand],
        allowed_cores: Vec<usize>,
    ) -> Self {
        let requested: Vec<_> = ports.iter().flat_map(|port| vec![port.core; port.queue_count]).collect();
        let mut cores = listed_cores.to_vec();
        for &core in requested.iter().flatten() {
            cores.extend((!cores.contains(&core)).then_some(core));
        }
        let unpinned_count = requested.iter().filter(|core| core.is_none()).count();
        if listed_cores.is_empty() {
            let is_free = |core: &usize| !cores.contains(core) && Some(*core) != control_core;
            let free_cores = allowed_cores.iter().rev().copied().filter(is_free);
            cores.extend(free_cores.take(unpinned_count).collect::<Vec<_>>());
            cores.extend(allowed_cores.first().filter(|_| cores.is_empty()));
        }
        let mut free_workers: Vec<usize> =
            (0..cores.len()).filter(|&worker| !requested.contains(&Some(cores[worker]))).collect();
        if free_workers.is_empty() {
            free_workers = (0..cores.len()).collect();
        }
        // Adjacent ports share a worker, which keeps the WAN ports together.
        let mut default_workers = (0..unpinned_count)
            .map(|index| free_workers[index * free_workers.len().min(unpinned_count) / unpinned_count]);
        let mut workers = requested.iter().filter_map(|requested_core| {
            cores.iter().position(|&core| Some(core) == *requested_core).or_else(|| default_workers.next())
        });
        // A port's queues go to consecutive workers, so that no worker has two of them. Ports that use
        // every worker have them in the same order, so that a shard has the same queue index on each.
        let assign_queues = |port: &PortDemand| {
            let first = workers.by_ref().take(port.queue_count).reduce(|first, _| first).unwrap_or(0);
            let first = first.min(cores.len().saturating_sub(port.queue_count));
            (first..first + port.queue_count).map(|worker| worker % cores.len()).collect()
        };
        let queue_workers = ports.iter().map(assign_queues).collect();
        let unused_cores: Vec<_> =
            allowed_cores.iter().copied().filter(|core| !cores.contains(core)).collect();
        let control_cores = match control_core {
            Some(core) => vec![core],
            None if unused_cores.is_empty() => allowed_cores.clone(),
            None => unused_cores,
        };
        Self { worker_cores: cores, queue_workers, allowed_cores, control_cores }
    }

    /// The CPU of each worker.
    pub fn worker_cores(&self) -> &[usize] {
        &self.worker_cores
    }

    /// The CPUs that the control thread may run on.
    pub fn control_cores(&self) -> &[usize] {
        &self.control_cores
    }

    /// The worker of each queue of a port.
    pub fn get_queue_workers(&self, port_index: usize) -> &[usize] {
        &self.queue_workers[port_index]
    }

    /// Runs `operation` on the control thread, with the affinity mask that the process started with.
    pub fn run_unpinned<T>(&self, operation: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        set_cpu_affinity(&self.allowed_cores)?;
        let result = operation();
        self.pin_control_thread().and(result)
    }

    pub fn pin_control_thread(&self) -> anyhow::Result<()> {
        set_cpu_affinity(&self.control_cores).context("cannot pin the control thread")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the CPU of each single-queue port, and the control thread's CPUs.
    fn assign_cores(
        listed: &[usize],
        requested: &[Option<usize>],
        cpu_count: usize,
    ) -> (Vec<usize>, Vec<usize>) {
        let ports: Vec<_> = requested.iter().map(|&core| PortDemand { core, queue_count: 1 }).collect();
        let placement = Placement::new(listed, None, &ports, (0..cpu_count).collect());
        let workers = placement.queue_workers.iter().flatten();
        (workers.map(|&worker| placement.worker_cores[worker]).collect(), placement.control_cores)
    }

    #[test]
    fn ports_get_dedicated_cores_while_cores_are_free() {
        assert_eq!(assign_cores(&[], &[None; 3], 8), (vec![7, 6, 5], vec![0, 1, 2, 3, 4]));
        assert_eq!(assign_cores(&[], &[None; 3], 2), (vec![1, 1, 0], vec![0, 1]));
        assert_eq!(assign_cores(&[], &[None; 2], 1), (vec![0, 0], vec![0]));
        assert_eq!(assign_cores(&[2, 3], &[None, Some(2), None], 4), (vec![3, 2, 3], vec![0, 1]));
        assert_eq!(assign_cores(&[], &[Some(1), None], 2), (vec![1, 0], vec![0, 1]));
    }

    #[test]
    fn no_worker_gets_two_queues_of_one_port() {
        let ports = [PortDemand { core: None, queue_count: 2 }; 2];
        let assign_workers =
            |cpu_count: usize| Placement::new(&[], None, &ports, (0..cpu_count).collect()).queue_workers;
        assert_eq!(assign_workers(8), [[0, 1], [2, 3]]);
        assert_eq!(assign_workers(2), [[0, 1], [0, 1]]);
    }
}
