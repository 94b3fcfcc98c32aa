//! A packet buffer.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use dpdk_prefetch::{CACHE_LINE, prefetch_line, prefetch_value};
use dpdk_sys as sys;

/// The free bytes in front of a newly allocated or received packet.
pub const HEADROOM: usize = sys::shim_headroom as usize;
/// `RTE_MBUF_F_TX_UDP_CKSUM`.
const TX_UDP_CHECKSUM: u64 = 3 << 52;

/// One packet. It derefs to the bytes of its first segment, and returns to its pool on drop.
///
/// Invariant: `data_off + data_len <= buf_len`.
#[derive(Debug)]
#[repr(transparent)]
pub struct Mbuf(NonNull<sys::shim_mbuf>);

// SAFETY: an mbuf has one owner, and any thread may return it to its pool.
unsafe impl Send for Mbuf {}

impl Mbuf {
    #[inline]
    pub(crate) fn header(&self) -> &sys::shim_mbuf {
        // SAFETY: the pointer is to a live mbuf that we own.
        unsafe { self.0.as_ref() }
    }

    /// Sets the packet to the `len` bytes at `offset` of the buffer.
    #[inline]
    fn set_data_range(&mut self, offset: usize, len: usize) {
        // SAFETY: the pointer is to a live mbuf that we own.
        let header = unsafe { self.0.as_mut() };
        let capacity = usize::from(header.buf_len).checked_sub(offset);
        assert!(
            capacity.is_some_and(|capacity| len <= capacity) && header.nb_segs == 1,
            "the data range exceeds the mbuf, or the mbuf is chained"
        );
        header.data_off = offset as u16;
        header.data_len = len as u16;
        header.pkt_len = len as u32;
        // Receive flags must not be interpreted as transmit offload requests.
        header.ol_flags = 0;
    }

    /// Whether the whole packet is in this one buffer. Only then can it be resized.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.header().nb_segs == 1
    }

    /// The greatest length that [`Mbuf::resize`] accepts.
    #[inline]
    pub fn capacity(&self) -> usize {
        usize::from(self.header().buf_len - self.header().data_off)
    }

    /// Sets the packet's length. Added bytes contain stale data of an earlier packet.
    ///
    /// # Panics
    /// If `len` exceeds the capacity.
    #[inline]
    pub fn resize(&mut self, len: usize) {
        self.set_data_range(self.header().data_off.into(), len);
    }

    /// Extends the packet at its front, and returns the new bytes.
    ///
    /// # Panics
    /// If the headroom is too small.
    #[inline]
    pub fn prepend(&mut self, len: usize) -> &mut [u8] {
        self.set_data_range(
            usize::from(self.header().data_off).wrapping_sub(len),
            self.len().saturating_add(len),
        );
        &mut self[..len]
    }

    /// Removes bytes from the packet's front.
    ///
    /// # Panics
    /// If the packet is shorter than `len`.
    #[inline]
    pub fn advance(&mut self, len: usize) {
        let remaining_len = self[len..].len();
        self.set_data_range(usize::from(self.header().data_off) + len, remaining_len);
    }

    /// Requests the UDP checksum offload for an Ethernet frame whose IP header has no options. The checksum field
    /// must be zero. Resizing the packet cancels the request.
    #[inline]
    pub fn request_udp_checksum(&mut self, is_ipv6: bool) {
        let header_len = 14 + if is_ipv6 { 40 } else { 20 } + 8;
        assert!(self.len() >= header_len, "the packet is shorter than its headers");
        // SAFETY: we own the mbuf.
        unsafe { sys::shim_request_udp_checksum(self.0.as_ptr().cast(), is_ipv6) }
    }

    /// Whether [`Mbuf::request_udp_checksum`] is in effect.
    #[inline]
    pub fn requests_udp_checksum(&self) -> bool {
        self.header().ol_flags & TX_UDP_CHECKSUM == TX_UDP_CHECKSUM
    }

    /// Prefetches the packet's first cache line.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_line(self.as_ptr());
    }

    /// Prefetches the whole packet.
    #[inline]
    pub fn prefetch_whole(&self) {
        prefetch_value::<[u8]>(self);
    }

    /// Prefetches the mbuf's metadata, which another core has used last.
    #[inline]
    pub fn prefetch_header(&self) {
        let header = self.0.as_ptr().cast::<u8>();
        prefetch_line(header);
        prefetch_line(header.wrapping_add(CACHE_LINE));
    }
}

impl Deref for Mbuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let header = self.header();
        // SAFETY: the range is inside the buffer, whose memory was zeroed when it was mapped.
        unsafe { slice::from_raw_parts(header.buf_addr.add(header.data_off.into()), header.data_len.into()) }
    }
}

impl DerefMut for Mbuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let header = self.header();
        // SAFETY: as for `deref`, and no other mbuf refers to this buffer.
        unsafe {
            slice::from_raw_parts_mut(header.buf_addr.add(header.data_off.into()), header.data_len.into())
        }
    }
}

impl Drop for Mbuf {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the mbuf and never touch it again.
        unsafe { sys::shim_free(self.0.as_ptr().cast()) }
    }
}
