//! The rings that one worker consumes, and the state that it publishes to other threads.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use dpdk_ffi::Burst;

use super::messages::{Command, Origin};
use crate::id::{PeerId, PortId};

/// The capacity of a hand-off queue in bursts.
pub(crate) const HANDOFF_CAPACITY: usize = 64;
const COMMAND_CAPACITY: usize = 1024;

/// A burst that one thread passes to a worker.
#[derive(Debug)]
pub(crate) struct Handoff {
    pub kind: HandoffKind,
    pub frames: Burst,
}

/// The contents of a [`Handoff`], which select the stage that processes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandoffKind {
    /// Frames from a WAN port, for the receiving worker's sessions.
    WanDatagrams(PortId),
    /// Frames from a fabric port, for the receiving worker's sessions.
    FabricDatagrams(PortId),
    /// Packets that have been routed to the receiving worker's shards, with the result in place of their
    /// Ethernet headers.
    RoutedPackets(Origin),
    /// Unrouted packets from the control thread.
    LocalPackets,
    /// LIPSIN frames that this node's other threads have generated.
    LocalLipsin,
    /// Messages from the control thread to a peer of the receiving worker.
    ControlMessages(PeerId),
}

#[derive(Debug)]
pub(crate) struct WorkerRings {
    pub commands: ArrayQueue<Command>,
    pub handoffs: ArrayQueue<Handoff>,
    is_saturated: CachePadded<AtomicBool>,
    iteration_count: CachePadded<AtomicU64>,
    session_bytes: CachePadded<AtomicUsize>,
}

impl WorkerRings {
    pub(super) fn new() -> Self {
        Self {
            commands: ArrayQueue::new(COMMAND_CAPACITY),
            handoffs: ArrayQueue::new(HANDOFF_CAPACITY),
            is_saturated: Default::default(),
            iteration_count: Default::default(),
            session_bytes: Default::default(),
        }
    }

    /// Whether the worker's sessions or hand-off queue are so full that lossless sources must wait.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.is_saturated.load(Relaxed) || self.handoffs.len() >= HANDOFF_CAPACITY / 2
    }

    /// Publishes whether the worker's sessions are saturated. Only a change invalidates readers' cache lines.
    #[inline]
    pub fn set_saturated(&self, is_saturated: bool) {
        if self.is_saturated.load(Relaxed) != is_saturated {
            self.is_saturated.store(is_saturated, Relaxed);
        }
    }

    /// The memory that the worker's sessions have allocated.
    #[inline]
    pub fn session_bytes(&self) -> usize {
        self.session_bytes.load(Relaxed)
    }

    /// Only a change invalidates readers' cache lines.
    #[inline]
    pub fn set_session_bytes(&self, bytes: usize) {
        if self.session_bytes() != bytes {
            self.session_bytes.store(bytes, Relaxed);
        }
    }

    pub fn iteration_count(&self) -> u64 {
        self.iteration_count.load(Relaxed)
    }

    #[inline]
    pub fn set_iteration_count(&self, count: u64) {
        self.iteration_count.store(count, Relaxed);
    }
}
