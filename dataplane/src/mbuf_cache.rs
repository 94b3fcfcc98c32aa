//! Allocates and frees mbufs in bulk.

use dpdk_ffi::{Burst, MAX_BURST, Mbuf, Pool};

use crate::drops::DropReason;

/// Mbufs per call to the pool.
const BULK_SIZE: usize = MAX_BURST / 2;

#[derive(Debug)]
pub(crate) struct MbufCache {
    pool: Pool,
    allocated: Burst,
    pending_free: Burst,
}

impl MbufCache {
    pub fn new(pool: Pool) -> Self {
        Self { pool, allocated: Burst::default(), pending_free: Burst::default() }
    }

    /// Returns an mbuf of length 0, or `None` if the pool is exhausted.
    #[inline]
    pub fn allocate_empty(&mut self) -> Option<Mbuf> {
        if self.allocated.is_empty() {
            self.pool.allocate_bulk(&mut self.allocated, BULK_SIZE);
        }
        self.allocated.pop()
    }

    /// Returns an mbuf of `len` bytes. Fails if the pool is exhausted or `len` exceeds an mbuf's capacity.
    #[inline]
    pub fn allocate_frame(&mut self, len: usize) -> Result<Mbuf, DropReason> {
        let mut mbuf = self.allocate_empty().ok_or(DropReason::NoBuffer)?;
        if len > mbuf.capacity() {
            return Err(DropReason::TooBig);
        }
        mbuf.resize(len);
        Ok(mbuf)
    }

    #[inline]
    pub fn free_frame(&mut self, mbuf: Mbuf) {
        self.pending_free.push(mbuf);
        if self.pending_free.len() == BULK_SIZE {
            self.pending_free.free();
        }
    }

    /// Returns every cached mbuf to the pool.
    pub fn release_all(&mut self) {
        self.allocated.free();
        self.pending_free.free();
    }
}
