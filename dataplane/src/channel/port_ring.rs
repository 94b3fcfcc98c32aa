//! The ring through which threads without a transmit queue on a port send to the worker that owns queue 0,
//! and the port's state that workers publish. Each cache line of that state has one writer.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use dpdk_ffi::Burst;

use super::tap::Tap;

/// The capacity in bursts.
pub(crate) const CAPACITY: usize = 64;

#[derive(Debug)]
pub(crate) struct PortTxRing {
    bursts: ArrayQueue<Burst>,
    /// The frames in `bursts`.
    frame_count: CachePadded<AtomicUsize>,
    /// The frames that the owner of queue 0 buffers because the device has not accepted them.
    consumer_backlog: CachePadded<AtomicUsize>,
    /// The same for each worker that owns another transmit queue.
    worker_backlogs: Box<[CachePadded<AtomicUsize>]>,
    is_stalled: AtomicBool,
    tap: Tap,
}

impl PortTxRing {
    pub(super) fn new(worker_count: usize) -> Self {
        Self {
            bursts: ArrayQueue::new(CAPACITY),
            frame_count: CachePadded::default(),
            consumer_backlog: CachePadded::default(),
            worker_backlogs: (0..worker_count).map(|_| CachePadded::default()).collect(),
            is_stalled: false.into(),
            tap: Tap::new(),
        }
    }

    /// Returns `frames` if the ring is full.
    pub fn push_burst(&self, frames: Burst) -> Option<Burst> {
        self.frame_count.fetch_add(frames.len(), Relaxed);
        self.bursts.push(frames).err().inspect(|frames| {
            self.frame_count.fetch_sub(frames.len(), Relaxed);
        })
    }

    pub fn pop_burst(&self) -> Option<Burst> {
        self.bursts.pop().inspect(|frames| {
            self.frame_count.fetch_sub(frames.len(), Relaxed);
        })
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bursts.is_full()
    }

    #[inline]
    pub fn frame_count(&self) -> usize {
        self.frame_count.load(Relaxed)
    }

    /// The frames in the ring and in the buffer of the owner of queue 0.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.frame_count() + self.consumer_backlog.load(Relaxed)
    }

    /// The frames in the ring and in the buffers of all transmit queues.
    pub fn total_backlog(&self) -> usize {
        self.backlog() + self.worker_backlogs.iter().map(|backlog| backlog.load(Relaxed)).sum::<usize>()
    }

    /// Returns the gauge in which the owner of a transmit queue publishes the length of its buffer.
    pub fn get_backlog_gauge(&self, worker_index: usize, is_consumer: bool) -> &AtomicUsize {
        if is_consumer { &self.consumer_backlog } else { &self.worker_backlogs[worker_index] }
    }

    /// Whether queue 0 has stopped accepting frames.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.is_stalled.load(Relaxed)
    }

    #[inline]
    pub fn set_stalled(&self, is_stalled: bool) {
        self.is_stalled.store(is_stalled, Relaxed);
    }

    #[inline]
    pub fn tap(&self) -> &Tap {
        &self.tap
    }
}
