//! A pool of packet buffers.

use std::ptr::NonNull;

use dpdk_sys as sys;

use crate::burst::Burst;
use crate::eal::{Eal, to_c_string};
use crate::error::{self, Error};
use crate::mbuf::{HEADROOM, Mbuf};

/// A handle to a pool of mbufs, which lasts as long as the process.
#[derive(Debug, Clone, Copy)]
pub struct Pool(NonNull<sys::rte_mempool>);

// SAFETY: a pool is a multi-producer, multi-consumer ring with a private cache for each thread.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    /// The size of each registered thread's cache, in mbufs. A cache can grow to 1.5 times this.
    pub const CACHE_SIZE: usize = 512;

    /// Creates `count` mbufs for frames of `max_frame_len` bytes, on `numa_node` or on any node.
    pub fn new(
        _: Eal,
        name: &str,
        count: usize,
        max_frame_len: u16,
        numa_node: Option<u32>,
    ) -> Result<Self, Error> {
        let socket = numa_node.map_or(-1, u32::cast_signed);
        let name = to_c_string(name)?;
        let data_room_size = max_frame_len.saturating_add(HEADROOM as u16);
        error::take_logged_error();
        // SAFETY: EAL has started, and the name is a C string.
        let pool = unsafe {
            sys::shim_pool_create(
                name.as_ptr(),
                count as u32,
                Self::CACHE_SIZE as u32,
                data_room_size,
                socket,
            )
        };
        NonNull::new(pool).map(Self).ok_or_else(Error::last)
    }

    /// Adds up to `count` empty mbufs to `burst`, or none if the pool has too few.
    #[inline]
    pub fn allocate_bulk(self, burst: &mut Burst, count: usize) {
        // SAFETY: the call stores all `count` mbufs if it returns 0, and otherwise none.
        unsafe {
            burst.extend_with(count, |slots, count| {
                if sys::shim_alloc_bulk(self.as_ptr(), slots, count as u32) == 0 { count } else { 0 }
            });
        }
    }

    /// Allocates an mbuf with a copy of `bytes`. Returns `None` if the pool is exhausted or `bytes` is too long.
    pub fn allocate_copy(self, bytes: &[u8]) -> Option<Mbuf> {
        let mut burst = Burst::default();
        self.allocate_bulk(&mut burst, 1);
        let mut mbuf = burst.pop().filter(|mbuf| bytes.len() <= mbuf.capacity())?;
        mbuf.resize(bytes.len());
        mbuf.copy_from_slice(bytes);
        Some(mbuf)
    }

    /// The number of free mbufs, including those in threads' caches.
    pub fn free_count(self) -> usize {
        // SAFETY: the pool is never freed.
        unsafe { sys::rte_mempool_avail_count(self.as_ptr()) as usize }
    }

    pub(crate) fn as_ptr(self) -> *mut sys::rte_mempool {
        self.0.as_ptr()
    }
}
