//! A worker's start-up parameters, and the size of the mbuf pool that workers need.

use std::sync::Arc;

use dpdk_ffi::{MAX_BURST, Pool};

use crate::channel::worker_rings::HANDOFF_CAPACITY;
use crate::channel::{port_ring, punt_queues, transfer_queue};
use crate::id::PortId;
use crate::output::{tx_buffer, unresolved};
use crate::port::{Rx, Tx};
use crate::tables::snapshot::Snapshot;

/// The maximum number of mbufs in one thread's cache of the pool.
const MAX_POOL_CACHE_LEN: usize = Pool::CACHE_SIZE * 3 / 2;

/// A worker's queues on one port. On a port where it has none, it transmits through the port's ring.
#[derive(Debug)]
pub struct WorkerPort {
    /// The port.
    pub id: PortId,
    /// Whether `tx` is the port's queue 0, which also transmits for the threads that have no queue.
    pub is_ring_consumer: bool,
    /// The receive queue, if this worker polls the port.
    pub rx: Option<Rx>,
    /// The transmit queue.
    pub tx: Tx,
}

/// A worker's start-up parameters.
#[derive(Debug)]
pub struct WorkerConfig {
    /// Its index among the node's workers.
    pub index: usize,
    /// The CPU to pin it to.
    pub core: usize,
    /// The queues that it owns.
    pub ports: Vec<WorkerPort>,
    /// The pool from which it allocates mbufs.
    pub pool: Pool,
    /// The maximum number of packets per receive call.
    pub burst_size: usize,
    /// Whether it polls without ever sleeping.
    pub busy_poll: bool,
    /// The maximum number of bytes that the sessions of all workers together may allocate for traffic.
    pub session_memory: usize,
    /// The initial snapshot.
    pub snapshot: Arc<Snapshot>,
}

/// Returns the maximum number of mbufs in workers and their rings. A pool that exceeds the devices' descriptor
/// rings by this number never starves them.
pub fn compute_mbuf_count(worker_count: usize, port_count: usize) -> usize {
    // With a single worker, only the control thread fills the rings, one frame per burst.
    let burst_len = if worker_count > 1 { MAX_BURST } else { 1 };
    let in_rings = (worker_count * HANDOFF_CAPACITY + port_count * port_ring::CAPACITY) * burst_len;
    let per_worker =
        (port_count + 1) * tx_buffer::CAPACITY + unresolved::CAPACITY + 4 * MAX_BURST + MAX_POOL_CACHE_LEN;
    in_rings + worker_count * per_worker + punt_queues::CAPACITY
}

/// The additional mbufs for a node that publishes and fetches files.
pub const TRANSFER_MBUF_COUNT: usize =
    2 * (transfer_queue::CAPACITY + MAX_POOL_CACHE_LEN) + (HANDOFF_CAPACITY + 4) * MAX_BURST;
