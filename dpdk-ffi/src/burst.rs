//! A batch of packets that lives on the stack or inside a ring slot.

use std::ops::{Deref, DerefMut};

use arrayvec::ArrayVec;
use dpdk_sys as sys;

use crate::mbuf::Mbuf;

/// The maximum number of packets in a [`Burst`].
pub const MAX_BURST: usize = 64;

/// Up to [`MAX_BURST`] packets.
#[derive(Debug, Default)]
pub struct Burst(ArrayVec<Mbuf, MAX_BURST>);

impl Burst {
    /// Frees every packet, in one call to the pool.
    #[inline]
    pub fn free(&mut self) {
        let count = self.0.len();
        // SAFETY: `Mbuf` is a transparent pointer, and the length is cleared so none is freed twice.
        unsafe {
            self.0.set_len(0);
            sys::rte_pktmbuf_free_bulk(self.0.as_mut_ptr().cast(), count as u32);
        }
    }

    /// Appends the mbufs that `fill` stores. It is given a pointer to the free slots, and a count of at most `limit`.
    ///
    /// # Safety
    /// `fill` must transfer ownership of at most that count of mbufs, and return their number.
    #[inline]
    pub(crate) unsafe fn extend_with(
        &mut self,
        limit: usize,
        fill: impl FnOnce(*mut *mut sys::rte_mbuf, usize) -> usize,
    ) -> usize {
        let (len, free_slots) = (self.0.len(), limit.min(self.0.remaining_capacity()));
        // SAFETY: `free_slots` more elements fit, and the caller guarantees the contract of `fill`.
        unsafe {
            let added_count = fill(self.0.as_mut_ptr().add(len).cast(), free_slots);
            self.0.set_len(len + added_count);
            added_count
        }
    }
}

impl Deref for Burst {
    type Target = ArrayVec<Mbuf, MAX_BURST>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Burst {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl FromIterator<Mbuf> for Burst {
    /// # Panics
    /// If there are more than [`MAX_BURST`].
    fn from_iter<I: IntoIterator<Item = Mbuf>>(packets: I) -> Self {
        Self(packets.into_iter().collect())
    }
}

impl From<Mbuf> for Burst {
    fn from(packet: Mbuf) -> Self {
        Self::from_iter([packet])
    }
}
