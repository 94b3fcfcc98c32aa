//! The CPU affinity of the calling thread.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// The CPUs in the calling thread's affinity mask.
pub fn get_cpu_affinity() -> nix::Result<Vec<usize>> {
    let mask = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect())
}

/// Restricts the calling thread to `cpus`.
pub fn set_cpu_affinity(cpus: &[usize]) -> nix::Result<()> {
    let mut mask = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| mask.set(cpu))?;
    sched_setaffinity(Pid::from_raw(0), &mask)
}
