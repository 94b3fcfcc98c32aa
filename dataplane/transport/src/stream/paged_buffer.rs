//! A sliding window of a byte sequence, which tracks the *covered* ranges: the received ones at a
//! receiver, and the acknowledged ones at a sender.

use std::collections::VecDeque;
use std::ops::Range;

use dpdk_prefetch::prefetch_value;

use super::pool::{PAGE_SIZE, Page, PagePool, PageQuota};
use crate::prefetch::prefetch_ends;

/// Pages that hold the stream from `base` on.
///
/// Everything below `contiguous_end` is covered. Ranges above it are marked in their pages, up to
/// `marked_end`, so in-order traffic never touches the bitmap.
#[derive(Debug, Default)]
pub(super) struct PagedBuffer {
    pages: VecDeque<Box<Page>>,
    base: u64,
    contiguous_end: u64,
    marked_end: u64,
}

impl PagedBuffer {
    /// The first offset that is not covered.
    #[inline]
    pub fn contiguous_end(&self) -> u64 {
        self.contiguous_end
    }

    /// The end of the last covered range.
    #[inline]
    pub fn covered_end(&self) -> u64 {
        self.contiguous_end.max(self.marked_end)
    }

    #[inline]
    fn locate(&self, offset: u64) -> (usize, usize) {
        let index = (offset - self.base) as usize;
        (index / PAGE_SIZE, index % PAGE_SIZE)
    }

    /// Prefetches what [`Self::prefetch_bytes`] reads.
    #[inline(always)]
    pub fn prefetch_page_list(&self) {
        prefetch_ends(&self.pages);
    }

    /// Prefetches the bytes of `range` that are in the page of its start, if that is stored.
    #[inline(always)]
    pub fn prefetch_bytes(&self, range: Range<u64>) {
        let (page, index) = self.locate(range.start.max(self.base));
        if let Some(page) = self.pages.get(page) {
            prefetch_value(&page.bytes[index..PAGE_SIZE.min(index + (range.end - range.start) as usize)]);
        }
    }

    /// The number of pages to allocate in order to reach `end`.
    #[inline]
    pub fn count_missing_pages(&self, end: u64) -> usize {
        ((end - self.base) as usize).div_ceil(PAGE_SIZE).saturating_sub(self.pages.len())
    }

    /// Allocates pages until the buffer reaches `end`.
    #[inline(always)]
    pub fn grow_to(&mut self, end: u64, quota: &mut PageQuota, pool: &mut PagePool) {
        for _ in 0..self.count_missing_pages(end) {
            self.pages.push_back(quota.allocate_page(pool));
        }
    }

    /// Frees the pages below `offset`, or all of them if nothing is stored beyond `end`.
    #[inline(always)]
    pub fn free_pages_below(&mut self, offset: u64, end: u64, quota: &mut PageQuota, pool: &mut PagePool) {
        let is_emptied = offset >= end;
        while (is_emptied || offset >= self.base + PAGE_SIZE as u64)
            && let Some(page) = self.pages.pop_front()
        {
            quota.free_page(
                pool,
                page,
                self.marked_end.saturating_sub(self.base).min(PAGE_SIZE as u64) as usize,
            );
            self.base += PAGE_SIZE as u64;
        }
        if is_emptied {
            self.base = offset;
        }
    }

    /// Moves an empty buffer to `offset`.
    #[inline]
    pub fn reset_to(&mut self, offset: u64) {
        (self.base, self.contiguous_end) = (offset, offset);
    }

    /// Shrinks the page list.
    pub fn release_idle_memory(&mut self) {
        self.pages.shrink_to_fit();
    }

    /// Stores `parts` at `end`, and returns the new end.
    #[inline(always)]
    pub fn append<const N: usize>(
        &mut self,
        end: u64,
        parts: [&[u8]; N],
        quota: &mut PageQuota,
        pool: &mut PagePool,
    ) -> u64 {
        let ((page, index), len) = (self.locate(end), parts.iter().map(|part| part.len()).sum::<usize>());
        if let Some(mut destination) =
            self.pages.get_mut(page).and_then(|page| page.bytes.get_mut(index..index + len))
        {
            for part in parts {
                let slot;
                (slot, destination) = destination.split_at_mut(part.len());
                slot.copy_from_slice(part);
            }
        } else {
            self.grow_to(end + len as u64, quota, pool);
            let mut offset = end;
            for part in parts {
                self.write(offset, part);
                offset += part.len() as u64;
            }
        }
        end + len as u64
    }

    /// The stored bytes from `offset` to the end of their page.
    #[inline]
    fn page_tail_mut(&mut self, offset: u64) -> &mut [u8] {
        let (page, index) = self.locate(offset);
        &mut self.pages[page].bytes[index..]
    }

    #[inline]
    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let destination = self.page_tail_mut(offset);
            let part;
            (part, bytes) = bytes.split_at(destination.len().min(bytes.len()));
            destination[..part.len()].copy_from_slice(part);
            offset += part.len() as u64;
        }
    }

    #[inline(always)]
    pub fn read(&self, mut offset: u64, mut output: &mut [u8]) {
        while !output.is_empty() {
            let (page, index) = self.locate(offset);
            let stored = &self.pages[page].bytes[index..];
            let part;
            (part, output) = output.split_at_mut(stored.len().min(output.len()));
            part.copy_from_slice(&stored[..part.len()]);
            offset += part.len() as u64;
        }
    }

    /// Returns the `len` stored bytes at `offset`, if one page has them all.
    #[inline(always)]
    pub fn get_contiguous(&self, offset: u64, len: usize) -> Option<&[u8]> {
        let (page, index) = self.locate(offset);
        self.pages[page].bytes.get(index..index + len)
    }

    #[inline(always)]
    pub fn read_array<const N: usize>(&self, offset: u64) -> [u8; N] {
        let ((page, index), mut bytes) = (self.locate(offset), [0; N]);
        match self.pages[page].bytes[index..].first_chunk() {
            Some(contiguous) => bytes = *contiguous,
            None => self.read(offset, &mut bytes),
        }
        bytes
    }

    /// The length, without its prefix, of the packet that starts at `offset`.
    #[inline]
    pub fn read_packet_len(&self, offset: u64) -> usize {
        u16::from_be_bytes(self.read_array(offset)).into()
    }

    /// Covers a range. Unless it touches `contiguous_end`, the buffer must reach its end.
    #[inline(always)]
    pub fn cover(&mut self, range: Range<u64>) {
        if range.start > self.contiguous_end {
            self.mark_range(range);
        } else if range.end > self.contiguous_end {
            self.contiguous_end = range.end;
            if self.contiguous_end < self.marked_end {
                self.contiguous_end = self.find_unmarked(self.contiguous_end, self.marked_end);
            }
        }
    }

    fn mark_range(&mut self, Range { mut start, end }: Range<u64>) {
        self.marked_end = self.marked_end.max(end);
        while start < end {
            let (page, index) = self.locate(start);
            let stop = PAGE_SIZE.min(index + (end - start) as usize);
            let page = &mut self.pages[page];
            let (first, last) = (index / 64, (stop - 1) / 64);
            let (head, tail) = (u64::MAX << (index % 64), u64::MAX >> (63 - (stop - 1) % 64));
            if first == last {
                page.coverage[first] |= head & tail;
            } else {
                page.coverage[first] |= head;
                page.coverage[first + 1..last].fill(u64::MAX);
                page.coverage[last] |= tail;
            }
            start += (stop - index) as u64;
        }
    }

    /// The first offset from `start` that has no mark, or `end`.
    fn find_unmarked(&self, mut start: u64, end: u64) -> u64 {
        while start < end {
            let (page, index) = self.locate(start);
            let marks = &self.pages[page].coverage[index / 64..];
            let first = (marks[0] >> (index % 64)).trailing_ones() as usize;
            if first < 64 - index % 64 {
                return end.min(start + first as u64);
            }
            let full = marks[1..].iter().take_while(|&&word| word == u64::MAX).count();
            start += (first + 64 * full) as u64;
        }
        start.min(end)
    }

    /// The first offset in `range` that is not covered, or its end.
    #[inline]
    pub fn find_uncovered(&self, range: Range<u64>) -> u64 {
        let start = range.start.max(self.contiguous_end).min(range.end);
        if start < self.marked_end { self.find_unmarked(start, range.end) } else { start }
    }

    /// Records a packet boundary at or after the marked byte at `offset`.
    #[inline]
    pub fn record_boundary(&mut self, offset: u64, boundary: u64) {
        let (page, _) = self.locate(offset);
        let page = &mut self.pages[page];
        page.boundary = page.boundary.max(boundary);
    }

    /// A recorded boundary beyond the first gap.
    pub fn find_boundary_after_gap(&self) -> Option<u64> {
        self.pages.iter().map(|page| page.boundary).find(|&boundary| boundary > self.contiguous_end)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn coverage_agrees_with_a_plain_bitmap() {
        const LEN: u64 = 5 * PAGE_SIZE as u64;
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(2);
        let (mut pool, mut quota) = (PagePool::new(1 << 20), PageQuota::default());
        for _ in 0..40 {
            let (mut buffer, mut model) = (PagedBuffer::default(), vec![false; LEN as usize]);
            buffer.grow_to(LEN, &mut quota, &mut pool);
            while buffer.contiguous_end() < LEN {
                let start = rng.random_range(0..LEN + 200).saturating_sub(200);
                let range = start..LEN.min(start + rng.random_range(1..3000));
                let gap = |model: &[bool], range: Range<u64>| {
                    range.into_iter().find(|&index| !model[index as usize])
                };
                assert_eq!(
                    buffer.find_uncovered(range.clone()),
                    gap(&model, range.clone()).unwrap_or(range.end)
                );
                model[range.start as usize..range.end as usize].fill(true);
                buffer.cover(range);
                assert_eq!(buffer.contiguous_end(), gap(&model, 0..LEN).unwrap_or(LEN));
                buffer.free_pages_below(buffer.contiguous_end(), LEN, &mut quota, &mut pool);
            }
            assert_eq!(pool.used_bytes(), 0);
        }
    }
}
