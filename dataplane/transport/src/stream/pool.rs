//! The memory in which streams buffer their data.

use std::fmt;

/// Packets are stored contiguously across pages, so each costs only its own size.
pub(super) const PAGE_SIZE: usize = 4096;

#[repr(C, align(64))]
pub(super) struct Page {
    pub bytes: [u8; PAGE_SIZE],
    /// A packet boundary at or after a covered byte of this page, or 0.
    pub boundary: u64,
    /// One bit per byte, set if it was received or acknowledged out of order.
    pub coverage: [u64; PAGE_SIZE / 64],
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Page")
    }
}

/// The memory of all of a worker's sessions: their pages, and the tables that they allocate themselves. It grows
/// to their peak usage, and then allocates nothing.
#[derive(Debug)]
pub struct PagePool {
    free_list: Vec<Box<Page>>,
    used_count: usize,
    /// The part of `used_count` that holds data to send.
    send_count: usize,
    /// The pages that fit `max_bytes` beside `table_bytes`.
    max_count: usize,
    max_bytes: usize,
    table_bytes: usize,
}

/// The heap bytes of a page: the allocator's alignment, and its slots in a buffer's list and in the free list.
const PAGE_COST: usize = size_of::<Page>() + 2 * align_of::<Page>();

impl PagePool {
    /// Creates a pool that may grow to `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            free_list: Vec::new(),
            used_count: 0,
            send_count: 0,
            max_count: max_bytes / PAGE_COST,
            max_bytes,
            table_bytes: 0,
        }
    }

    /// Changes the limit. Free pages beyond it return to the allocator.
    #[inline]
    pub fn set_limit(&mut self, max_bytes: usize) {
        (self.max_bytes, self.max_count) =
            (max_bytes, max_bytes.saturating_sub(self.table_bytes) / PAGE_COST);
        self.free_list.truncate(self.count_available(Direction::Receive));
    }

    /// Replaces a session's charge for its tables.
    #[inline]
    pub(crate) fn update_table_charge(&mut self, charged_bytes: &mut usize, new_bytes: usize) {
        if *charged_bytes != new_bytes {
            self.table_bytes = self.table_bytes - std::mem::replace(charged_bytes, new_bytes) + new_bytes;
            self.set_limit(self.max_bytes);
        }
    }

    /// Whether tables take so much of the limit that sessions must free them as soon as they can.
    #[inline]
    pub(crate) fn has_excess_tables(&self) -> bool {
        self.table_bytes > self.max_bytes / 4
    }

    /// The memory of the pages that streams currently use.
    pub fn used_bytes(&self) -> usize {
        self.used_count * size_of::<Page>()
    }

    /// The memory that counts against the limit: used pages, free pages and tables.
    #[inline]
    pub fn allocated_bytes(&self) -> usize {
        (self.used_count + self.free_list.len()) * PAGE_COST + self.table_bytes
    }

    /// Whether more than an eighth is in use. Below that, no session is near its quota.
    pub fn is_under_pressure(&self) -> bool {
        self.used_count > self.max_count / 8
    }

    /// Returns up to half of the free pages to the allocator.
    pub fn shrink_free_list(&mut self) {
        /// Freeing more would block the worker for longer than a few milliseconds.
        const MAX_BATCH: usize = 4096;
        self.free_list.truncate(self.free_list.len() - self.free_list.len().div_ceil(2).min(MAX_BATCH));
    }

    /// Whether no page is left for data in this `direction`.
    #[inline]
    pub(super) fn is_exhausted(&self, direction: Direction) -> bool {
        self.count_available(direction) == 0
    }

    #[inline]
    fn count_available(&self, direction: Direction) -> usize {
        let reserved_count = match direction {
            Direction::Send => self.send_count + self.max_bytes / (4 * PAGE_COST),
            Direction::Receive => 0,
        };
        self.max_count.saturating_sub(self.used_count.max(reserved_count))
    }
}

/// What a page holds. Data to send leaves a quarter of the pool to received data. Otherwise tables could grow into the
/// rest, and two full nodes would refuse the datagrams whose acknowledgement frees their memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Direction {
    Send,
    #[default]
    Receive,
}

/// The pages that one direction of one session uses.
///
/// It may use as many as remain available (Choudhury and Hahne's dynamic threshold): half of the pool when
/// alone, an equal share under contention, and never so many that a new session gets none.
#[derive(Debug, Default)]
pub(super) struct PageQuota {
    used_count: u32,
    direction: Direction,
}

impl PageQuota {
    pub fn new(direction: Direction) -> Self {
        Self { used_count: 0, direction }
    }

    #[inline]
    pub fn used_count(&self) -> usize {
        self.used_count as usize
    }

    #[inline]
    pub fn is_within_soft_limit(&self, pool: &PagePool, new_pages: usize) -> bool {
        new_pages == 0 || self.used_count() + 2 * new_pages <= pool.count_available(self.direction)
    }

    /// The limit for data that must not starve: three times the pages that remain available.
    #[inline]
    pub fn is_within_hard_limit(&self, pool: &PagePool, new_pages: usize) -> bool {
        new_pages == 0 || self.used_count() + 4 * new_pages <= 3 * pool.count_available(self.direction)
    }

    /// The soft limit in bytes, if no other user's share changes.
    pub fn max_bytes(&self, pool: &PagePool) -> usize {
        (self.used_count() + pool.count_available(self.direction)) / 2 * PAGE_SIZE
    }

    #[inline]
    pub fn allocate_page(&mut self, pool: &mut PagePool) -> Box<Page> {
        #[cold]
        fn create_page() -> Box<Page> {
            Box::new(Page { boundary: 0, bytes: [0; PAGE_SIZE], coverage: [0; PAGE_SIZE / 64] })
        }
        self.used_count += 1;
        pool.used_count += 1;
        pool.send_count += usize::from(self.direction == Direction::Send);
        pool.free_list.pop().unwrap_or_else(create_page)
    }

    /// Frees a page whose coverage bits are clear beyond its first `marked_len` bytes.
    #[inline]
    pub fn free_page(&mut self, pool: &mut PagePool, mut page: Box<Page>, marked_len: usize) {
        self.used_count -= 1;
        pool.used_count -= 1;
        pool.send_count -= usize::from(self.direction == Direction::Send);
        if marked_len > 0 {
            page.coverage[..marked_len.div_ceil(64)].fill(0);
            page.boundary = 0;
        }
        pool.free_list.push(page);
    }
}
