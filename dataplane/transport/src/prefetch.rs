//! Staged prefetching. A hub's sessions do not fit the cache, and each reaches its state through a chain of pointers.

use std::collections::VecDeque;

use dpdk_prefetch::prefetch_line;

/// How many pointers lie between a session and the memory to prefetch.
///
/// A pass reads only what the previous one has prefetched. The caller makes each pass over several sessions before it
/// starts the next, so that their cache misses overlap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PrefetchDepth {
    /// The session's own fields.
    Inline,
    /// What those fields point to.
    Direct,
    /// What that points to.
    Indirect,
}

impl PrefetchDepth {
    /// The passes, in order.
    pub const ALL: [Self; 3] = [Self::Inline, Self::Direct, Self::Indirect];
}

/// Prefetches the first and the last element of `queue`.
#[inline(always)]
pub(crate) fn prefetch_ends<T>(queue: &VecDeque<T>) {
    prefetch_line(queue.as_slices().0.as_ptr());
    queue.back().into_iter().for_each(|last| prefetch_line(last));
}
