//! Cache prefetch hints, as DPDK's `rte_prefetch0`. They do nothing on other processors than x86-64.

/// The size of a cache line.
pub const CACHE_LINE: usize = 64;

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch_line<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// Prefetches every cache line of `value`.
#[inline(always)]
pub fn prefetch_value<T: ?Sized>(value: &T) {
    let (start, size) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value));
    if let Some(last) = size.checked_sub(1) {
        (0..last)
            .step_by(CACHE_LINE)
            .chain([last])
            .for_each(|offset| prefetch_line(start.wrapping_add(offset)));
    }
}
