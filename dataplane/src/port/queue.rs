//! The receive and transmit queues of every port type.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam::queue::ArrayQueue;
use dpdk_ffi::{Burst, Mbuf, RxQueue, TxQueue};

use super::capture::CaptureRx;
use super::kernel_rx::KernelRx;
use super::kernel_tx::KernelTx;
use super::vlan::{self, Tagger, TrunkDevice, Vlan, VlanRx, VlanTx};
use crate::drops::DropCounters;

/// Passes one queue from the control thread to a worker.
pub(super) type QueueSlot<T> = Arc<ArrayQueue<T>>;

/// A receive queue.
#[derive(Debug)]
pub enum Rx {
    /// A queue of a DPDK device.
    Dpdk(RxQueue),
    /// The packet socket of a kernel interface.
    Kernel(Box<KernelRx>),
    /// One VLAN of a device.
    Vlan(Box<VlanRx<(Rx, Tx)>>),
    /// A capture file.
    Capture(Box<CaptureRx>),
    /// A queue of a DPDK device that is not open yet.
    Deferred(QueueSlot<RxQueue>),
}

/// A transmit queue.
#[derive(Debug)]
pub enum Tx {
    /// A queue of a DPDK device.
    Dpdk(TxQueue),
    /// The packet socket of a kernel interface.
    Kernel(KernelTx),
    /// One VLAN of a device.
    Vlan(Box<VlanTx>),
    /// A queue of a device that only one of its VLANs uses.
    Tagged(Box<(Tagger, Tx)>),
    /// A queue of a DPDK device that is not open yet.
    Deferred(QueueSlot<TxQueue>),
}

impl Rx {
    /// Appends up to `limit` frames to the empty `burst`. Returns the number of frames handled, which includes those
    /// of other VLANs.
    #[inline]
    pub fn receive_burst(&mut self, burst: &mut Burst, limit: usize, drops: &mut DropCounters) -> usize {
        match self {
            Self::Dpdk(queue) => queue.receive_burst(burst, limit),
            Self::Kernel(queue) => queue.receive_burst(burst, limit, drops),
            Self::Vlan(queue) => queue.receive_burst(burst, limit, drops),
            Self::Capture(queue) => queue.receive_burst(burst, limit, drops),
            Self::Deferred(slot) => {
                if let Some(queue) = slot.pop() {
                    *self = Self::Dpdk(queue);
                }
                0
            }
        }
    }
}

impl Tx {
    /// Dedicates this queue of a device to `vlan`.
    pub fn dedicate_to_vlan(self, vlan: &Vlan) -> Self {
        Self::Tagged(Box::new((Tagger::new(vlan), self)))
    }

    /// The number of frames below which a flush should wait for the end of the worker's iteration.
    #[inline]
    pub fn min_batch_size(&self) -> usize {
        if matches!(self, Self::Kernel(_)) { KernelTx::MIN_BATCH_SIZE } else { 0 }
    }

    /// Removes from `frames` those that the queue accepts, and returns their number. Each flow keeps its order.
    #[inline]
    pub fn send_frames(&mut self, frames: &mut VecDeque<Mbuf>) -> usize {
        match self {
            Self::Dpdk(queue) => queue.send_frames(frames),
            Self::Kernel(queue) => queue.send_frames(frames),
            Self::Vlan(queue) => queue.send_frames(frames),
            Self::Tagged(parts) => {
                let (tagger, queue) = &mut **parts;
                tagger.send_frames(frames, |tagged| queue.send_frames(tagged))
            }
            Self::Deferred(slot) => slot.pop().map_or(0, |queue| {
                *self = Self::Dpdk(queue);
                self.send_frames(frames)
            }),
        }
    }

    /// Sends `frame` if the queue accepts it, and frees it otherwise.
    pub fn send_or_drop(&mut self, frame: Mbuf) {
        match self {
            Self::Dpdk(queue) => queue.send_or_drop(frame),
            Self::Kernel(queue) => queue.send_or_drop(frame),
            Self::Vlan(queue) => queue.send_or_drop(frame),
            Self::Tagged(parts) => parts.1.send_or_drop(parts.0.tag_frame(frame)),
            Self::Deferred(slot) => {
                if let Some(queue) = slot.pop() {
                    *self = Self::Dpdk(queue);
                    self.send_or_drop(frame);
                }
            }
        }
    }
}

impl TrunkDevice for (Rx, Tx) {
    fn receive_tagged(&mut self, burst: &mut Burst, limit: usize, drops: &mut DropCounters) -> usize {
        self.0.receive_burst(burst, limit, drops)
    }

    fn send_tagged(&mut self, frames: &mut VecDeque<Mbuf>) -> usize {
        self.1.send_frames(frames)
    }
}

/// Splits the queue pair of `device` into one pair for each of `vlans`.
pub fn split_by_vlan(device: (Rx, Tx), vlans: &[Arc<Vlan>]) -> Vec<(Rx, Tx)> {
    vlan::create_queues(device, vlans)
        .map(|(rx, tx)| (Rx::Vlan(Box::new(rx)), Tx::Vlan(Box::new(tx))))
        .collect()
}
