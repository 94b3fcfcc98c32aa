//! A queue of frames from workers to a file transfer thread.

use std::sync::OnceLock;
use std::thread::Thread;

use crossbeam::queue::ArrayQueue;
use dpdk_ffi::Mbuf;

/// The capacity in frames: 10 ms at 5 Gbit/s.
pub(crate) const CAPACITY: usize = 4096;

/// Frames that workers have received for this node, queued for a transfer thread.
#[derive(Debug)]
pub struct TransferQueue {
    frames: ArrayQueue<Mbuf>,
    consumer_thread: OnceLock<Thread>,
}

impl TransferQueue {
    pub(crate) fn new() -> Self {
        Self { frames: ArrayQueue::new(CAPACITY), consumer_thread: OnceLock::new() }
    }

    /// Registers the calling thread to be unparked for each frame.
    pub fn register_consumer(&self) {
        self.consumer_thread.get_or_init(std::thread::current);
    }

    /// Removes the oldest frame.
    pub fn pop_frame(&self) -> Option<Mbuf> {
        self.frames.pop()
    }

    /// Returns `false` if the queue is full.
    pub(crate) fn push_frame(&self, frame: Mbuf) -> bool {
        let is_queued = self.frames.push(frame).is_ok();
        self.consumer_thread.get().inspect(|thread| thread.unpark());
        is_queued
    }
}
