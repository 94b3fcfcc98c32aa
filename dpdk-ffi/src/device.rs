//! The state that a port and its queues share, and how a device is stopped while its queues are polled.
//!
//! Invariant: no burst runs while `is_started` is clear. Only the port changes that flag; see [`crate::burst_flags`].

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use dpdk_sys as sys;

use crate::burst_flags::{BurstFlags, fence_all_threads};
use crate::error::{Error, check_errno};
use crate::interrupts;

/// The ids of the open devices. Opening one twice would give its queues two owners.
static OPEN_DEVICES: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// Closes the device once the port and all of its queues are dropped.
#[derive(Debug)]
pub(crate) struct Device {
    pub id: u16,
    /// Its name in log messages.
    pub name: String,
    /// Whether its driver modifies its queues on the interrupt thread.
    needs_interrupt_exclusion: bool,
    queues: Mutex<Vec<Arc<BurstFlags>>>,
    is_started: AtomicBool,
    is_promiscuous: AtomicBool,
}

impl Device {
    /// Fails with `EBUSY` if the device is already open.
    pub fn open(id: u16, name: &str, needs_interrupt_exclusion: bool) -> Result<Self, Error> {
        let mut open_devices = OPEN_DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        if open_devices.contains(&id) {
            return Err(Error::new(libc::EBUSY));
        }
        open_devices.push(id);
        let (queues, is_started, is_promiscuous) = Default::default();
        Ok(Self { id, name: name.into(), needs_interrupt_exclusion, queues, is_started, is_promiscuous })
    }

    pub fn create_queue(self: &Arc<Self>, index: u16) -> Queue {
        let flags = if self.needs_interrupt_exclusion {
            interrupts::register_queue()
        } else {
            Arc::new(BurstFlags::new(false))
        };
        self.queues.lock().unwrap_or_else(PoisonError::into_inner).push(flags.clone());
        Queue { device: self.clone(), index, flags }
    }

    #[inline]
    pub fn is_started(&self) -> bool {
        self.is_started.load(Ordering::Acquire)
    }

    pub fn start(&self, promiscuous: bool) -> Result<(), Error> {
        // SAFETY: the queues do not access the device until `is_started` is set.
        check_errno(|| unsafe { sys::rte_eth_dev_start(self.id) })?;
        self.set_rx_mode(promiscuous);
        self.is_started.store(true, Ordering::Release);
        Ok(())
    }

    pub fn is_physical(&self) -> bool {
        // SAFETY: the port exists.
        unsafe { sys::shim_port_is_physical(self.id) }
    }

    /// Enables promiscuous mode if it is required, or if all-multicast mode is unavailable.
    fn set_rx_mode(&self, requires_promiscuous: bool) {
        // SAFETY: the port exists.
        if !requires_promiscuous && unsafe { sys::rte_eth_allmulticast_enable(self.id) } == 0 {
            return;
        }
        // SAFETY: as above.
        match check_errno(|| unsafe { sys::rte_eth_promiscuous_enable(self.id) }) {
            Ok(_) => self.is_promiscuous.store(true, Ordering::Relaxed),
            // Such a device has no filter, or only the multicast list.
            Err(error) if error.errno == libc::ENOTSUP && !(requires_promiscuous && self.is_physical()) => {}
            Err(error) => log::warn!(
                "{} refuses {} mode, so it may miss frames: {error}; on a virtual function, run `ip link set PF vf N trust on`",
                self.name,
                if requires_promiscuous { "promiscuous" } else { "all-multicast" }
            ),
        }
    }

    /// Runs `call` once every burst has ended. No burst runs until the device is started again.
    pub fn run_quiesced(&self, call: impl FnOnce() -> c_int) -> Result<(), Error> {
        self.is_started.store(false, Ordering::Release);
        check_errno(fence_all_threads)?;
        for flags in self.queues.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            while flags.is_busy() {
                std::thread::yield_now();
            }
        }
        let _guard = self.needs_interrupt_exclusion.then(interrupts::block_handlers);
        check_errno(call).map(drop)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // DPDK reuses the id for the next device, whose `open` waits for this lock.
        let mut open_devices = OPEN_DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        open_devices.retain(|&id| id != self.id);
        let _guard = self.needs_interrupt_exclusion.then(interrupts::block_handlers);
        let run_step = |action: &str, call: unsafe extern "C" fn(u16) -> c_int| {
            // SAFETY: no queue is left to poll the device.
            if let Err(error) = check_errno(|| unsafe { call(self.id) }) {
                log::warn!("cannot {action} {}: {error}", self.name);
            }
        };
        // A kernel interface would otherwise stay promiscuous. A driver that is always promiscuous refuses this.
        if self.is_promiscuous.load(Ordering::Relaxed) {
            // SAFETY: as above.
            unsafe { sys::rte_eth_promiscuous_disable(self.id) };
        }
        run_step("stop", sys::rte_eth_dev_stop);
        run_step("close", sys::rte_eth_dev_close);
    }
}

/// A receive or transmit queue.
#[derive(Debug)]
pub(crate) struct Queue {
    device: Arc<Device>,
    index: u16,
    flags: Arc<BurstFlags>,
}

impl Queue {
    /// Calls `burst` with the port id and queue index. Returns 0 without blocking if the device is stopped or the
    /// queue is paused.
    #[inline]
    pub fn run_burst(&mut self, burst: impl FnOnce(u16, u16) -> usize) -> usize {
        let Self { device, index, flags } = self;
        let count = flags.run_burst(|| if device.is_started() { burst(device.id, *index) } else { 0 });
        count.unwrap_or_else(|| {
            interrupts::notify_paused();
            0
        })
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn quiescing_waits_for_a_running_burst_and_prevents_later_ones() {
        // No driver is called, so the device need not exist.
        let device = Arc::new(Device::open(u16::MAX, "absent", false).unwrap());
        device.is_started.store(true, Ordering::Release);
        let (mut queue, is_in_burst) = (device.create_queue(0), AtomicBool::new(false));
        let deadline = Instant::now() + Duration::from_secs(60);
        let burst = |_, _| {
            assert!(Instant::now() < deadline, "bursts still run after the timeout");
            is_in_burst.store(true, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(50));
            is_in_burst.store(false, Ordering::Relaxed);
            1
        };
        thread::scope(|scope| {
            scope.spawn(|| while queue.run_burst(burst) > 0 {});
            while !is_in_burst.load(Ordering::Relaxed) && Instant::now() < deadline {
                thread::yield_now();
            }
            device.run_quiesced(|| -c_int::from(is_in_burst.load(Ordering::Relaxed))).unwrap();
        });
    }
}
