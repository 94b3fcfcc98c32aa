//! Lets a control thread wait until a queue is outside a burst, at the cost of two plain stores per burst.
//!
//! A queue sets its busy flag and then reads whether it may run. The control thread forbids running and then reads
//! the busy flags. This Dekker pattern needs a fence on both sides; the control thread provides both with
//! `membarrier`.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};

use dpdk_sys as sys;

/// The flags of one queue, on their own cache line.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct BurstFlags {
    /// Written only by the queue's thread.
    is_busy: AtomicBool,
    /// Written only by EAL's interrupt thread.
    is_paused: AtomicBool,
}

impl BurstFlags {
    pub fn new(is_paused: bool) -> Self {
        Self { is_busy: false.into(), is_paused: is_paused.into() }
    }

    /// Calls `burst` with the busy flag set. Returns `None` if the queue is paused.
    #[inline]
    pub fn run_burst(&self, burst: impl FnOnce() -> usize) -> Option<usize> {
        self.is_busy.store(true, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        let count = (!self.is_paused.load(Ordering::Acquire)).then(burst);
        self.is_busy.store(false, Ordering::Release);
        count
    }

    /// The result accounts for all earlier stores of this thread only after [`fence_all_threads`].
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Acquire)
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Release);
    }
}

/// Executes a memory barrier on every thread of the process. Returns a negative errno on failure.
pub(crate) fn fence_all_threads() -> c_int {
    // SAFETY: the call accesses no memory.
    unsafe { sys::shim_fence_all_threads() }
}
