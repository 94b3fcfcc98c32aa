//! The validated `[dpdk]` table.

/// The DPDK and worker settings. A change needs a restart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dpdk {
    /// The workers' CPUs. If empty, one is selected for each port.
    pub cores: Vec<usize>,
    /// The CPU of the control thread.
    pub control_core: Option<usize>,
    /// The maximum number of packets in one receive call.
    pub burst_size: usize,
    /// The number of mbufs.
    pub pool_size: Option<usize>,
    /// Whether workers never sleep.
    pub busy_poll: bool,
    /// The limit on the bytes that one worker's sessions buffer.
    pub session_memory_bytes: usize,
    /// Additional EAL arguments.
    pub eal_args: Vec<String>,
}

impl Default for Dpdk {
    fn default() -> Self {
        Self {
            cores: Vec::new(),
            control_core: None,
            burst_size: 32,
            pool_size: None,
            busy_poll: false,
            // Enough for one peer at 10 Gbit/s with 100 ms of one-way delay. Allocated on demand.
            session_memory_bytes: 1 << 30,
            eal_args: Vec::new(),
        }
    }
}
