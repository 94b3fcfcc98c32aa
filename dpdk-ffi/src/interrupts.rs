//! Mutual exclusion between EAL's interrupt handlers and memif's queues.
//!
//! When a memif peer disconnects, the driver unmaps the shared rings on the interrupt thread, even if a burst is
//! reading them. That thread therefore gets a descriptor that is always ready, and whose handler sleeps. All other
//! handlers run between two such sleeps, and memif's queues are paused for that time: they skip their bursts.
//!
//! A burst touches only its own queue's [`BurstFlags`], so workers share no lock and no cache line.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use dpdk_sys as sys;

use crate::burst_flags::{BurstFlags, fence_all_threads};
use crate::error::{Error, check_errno};

/// The interval at which handlers run, and thus the latency that this module adds to an interrupt.
const HANDLER_INTERVAL: Duration = Duration::from_millis(10);
/// How soon the interrupt thread checks a busy queue again, unless a worker unparks it first.
const BUSY_POLL_INTERVAL: Duration = Duration::from_micros(50);

/// The interrupt thread holds this lock while handlers run.
static REGISTRY: Mutex<Registry> = Mutex::new(Registry { is_installed: false, queues: Vec::new() });
static INTERRUPT_THREAD: OnceLock<Thread> = OnceLock::new();

pub(crate) struct Registry {
    is_installed: bool,
    queues: Vec<Weak<BurstFlags>>,
}

impl Registry {
    fn iter_queues(&self) -> impl Iterator<Item = Arc<BurstFlags>> {
        self.queues.iter().filter_map(Weak::upgrade)
    }

    /// Returns once no registered queue is in a burst or can start one.
    fn pause_queues(&mut self) {
        self.queues.retain(|flags| flags.strong_count() > 0);
        if self.queues.is_empty() {
            return;
        }
        self.iter_queues().for_each(|flags| flags.set_paused(true));
        // `install_hook` has checked that the call is available, so only a lack of memory makes it fail.
        while fence_all_threads() < 0 {
            thread::sleep(BUSY_POLL_INTERVAL);
        }
        for flags in self.iter_queues() {
            // This thread may have preempted the burst. Yielding would keep all queues paused for a time slice.
            while flags.is_busy() {
                thread::park_timeout(BUSY_POLL_INTERVAL);
            }
        }
    }
}

/// Waits until the handlers have finished, and blocks them for the lifetime of the guard.
pub(crate) fn block_handlers() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Installs the sleeping handler, unless it is already installed.
pub(crate) fn install_hook() -> Result<(), Error> {
    unsafe extern "C" fn resume_queues(_: *mut c_void) {
        thread_local!(static GUARD: Cell<Option<MutexGuard<'static, Registry>>> = const { Cell::new(None) });
        INTERRUPT_THREAD.get_or_init(thread::current);
        GUARD.take().unwrap_or_else(block_handlers).iter_queues().for_each(|flags| flags.set_paused(false));
        thread::sleep(HANDLER_INTERVAL);
        let mut registry = block_handlers();
        registry.pause_queues();
        GUARD.set(Some(registry));
    }
    let mut registry = block_handlers();
    if !registry.is_installed {
        check_errno(fence_all_threads)?;
        // SAFETY: `resume_queues` ignores its argument and may run at any time.
        check_errno(|| unsafe { sys::shim_add_interrupt_hook(Some(resume_queues)) })?;
        registry.is_installed = true;
    }
    Ok(())
}

/// Creates the flags of a memif queue. It is paused until the interrupt thread next sleeps.
pub(crate) fn register_queue() -> Arc<BurstFlags> {
    let flags = Arc::new(BurstFlags::new(true));
    block_handlers().queues.push(Arc::downgrade(&flags));
    flags
}

/// Called by a paused queue, whose previous burst the interrupt thread may be waiting for.
#[cold]
pub(crate) fn notify_paused() {
    INTERRUPT_THREAD.get().inspect(|thread| thread.unpark());
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn pausing_waits_for_a_running_burst_and_skips_later_ones() {
        let flags = Arc::new(BurstFlags::new(false));
        let mut registry = Registry { is_installed: true, queues: vec![Arc::downgrade(&flags)] };
        let ((sender, receiver), is_finished) = (mpsc::channel(), AtomicBool::new(false));
        let burst = || {
            sender.send(()).unwrap();
            thread::sleep(Duration::from_millis(50));
            is_finished.store(true, Relaxed);
            1
        };
        thread::scope(|scope| {
            scope.spawn(|| flags.run_burst(burst));
            receiver.recv_timeout(Duration::from_secs(60)).unwrap();
            registry.pause_queues();
            assert!(is_finished.load(Relaxed));
        });
        assert_eq!(flags.run_burst(|| 1), None);
    }
}
