//! The reorder buffer of one stream.

use super::sink::PacketSink;
use crate::stream::limits::PREFIX_LEN;
use crate::stream::paged_buffer::PagedBuffer;
use crate::stream::pool::{PagePool, PageQuota};

/// Invariant: `delivered` is a packet boundary, and at most [`Reassembler::contiguous_end`].
#[derive(Debug, Default)]
pub(super) struct Reassembler {
    buffer: PagedBuffer,
    delivered: u64,
    /// `delivered` at the last timeout scan, if data was buffered then.
    stalled_at: Option<u64>,
}

impl Reassembler {
    /// Moves an empty reassembler to `offset`.
    #[inline]
    pub fn reset_to(&mut self, offset: u64) {
        (self.delivered, self.stalled_at) = (offset, None);
        self.buffer.reset_to(offset);
    }

    #[inline]
    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    /// The first offset that has not been received.
    #[inline]
    pub fn contiguous_end(&self) -> u64 {
        self.buffer.contiguous_end()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffer.covered_end() == self.delivered
    }

    #[inline]
    pub fn count_missing_pages(&self, end: u64) -> usize {
        self.buffer.count_missing_pages(end)
    }

    /// Stores `data`, which ends beyond [`Reassembler::contiguous_end`]. Returns whether it is out of order.
    #[inline]
    pub fn insert(
        &mut self,
        offset: u64,
        data: &[u8],
        bytes_to_boundary: u16,
        quota: &mut PageQuota,
        pool: &mut PagePool,
    ) -> bool {
        let (start, end) = (offset.max(self.contiguous_end()), offset + data.len() as u64);
        self.buffer.grow_to(end, quota, pool);
        self.buffer.write(start, &data[(start - offset) as usize..]);
        let is_out_of_order = start > self.contiguous_end();
        if is_out_of_order {
            self.buffer.record_boundary(end - 1, end + u64::from(bytes_to_boundary));
        }
        self.buffer.cover(start..end);
        is_out_of_order
    }

    /// Delivers the complete packets below `end`. Returns whether the sink had capacity for all.
    #[inline]
    pub fn deliver_packets(
        &mut self,
        end: u64,
        sink: &mut impl PacketSink,
        quota: &mut PageQuota,
        pool: &mut PagePool,
    ) -> bool {
        let mut had_capacity = true;
        while let start = self.delivered + PREFIX_LEN as u64
            && start <= end
            && let len = self.buffer.read_packet_len(self.delivered)
            && start + len as u64 <= end
        {
            had_capacity = sink.has_capacity();
            if !had_capacity {
                break;
            }
            sink.deliver_packet(len, |output| self.buffer.read(start, output));
            self.delivered = start + len as u64;
        }
        self.buffer.free_pages_below(self.delivered, self.buffer.covered_end(), quota, pool);
        had_capacity
    }

    /// Takes `data` that starts at [`Reassembler::contiguous_end`]. If only the front of one packet is stored, and
    /// `data` completes it, delivers that packet and returns the number of bytes taken.
    #[inline]
    pub fn complete_packet(
        &mut self,
        data: &[u8],
        sink: &mut impl PacketSink,
        quota: &mut PageQuota,
        pool: &mut PagePool,
    ) -> Option<usize> {
        let (start, end) = (self.delivered + PREFIX_LEN as u64, self.contiguous_end());
        let stored_len = end.checked_sub(start).filter(|_| end == self.buffer.covered_end())? as usize;
        let len = self.buffer.read_packet_len(self.delivered);
        let rest = data.get(..len.checked_sub(stored_len)?).filter(|_| sink.has_capacity())?;
        sink.deliver_packet(len, |output| {
            let (front, back) = output.split_at_mut(stored_len);
            self.buffer.read(start, front);
            back.copy_from_slice(rest);
        });
        self.skip_to(start + len as u64, quota, pool);
        Some(rest.len())
    }

    /// Discards everything below `boundary`, which is beyond [`Reassembler::contiguous_end`].
    pub fn skip_to(&mut self, boundary: u64, quota: &mut PageQuota, pool: &mut PagePool) {
        self.delivered = boundary;
        self.buffer.cover(0..boundary);
        self.buffer.free_pages_below(boundary, self.buffer.covered_end(), quota, pool);
    }

    /// If nothing was delivered since [`Reassembler::record_progress`], returns a boundary beyond the first gap:
    /// the end of the incomplete packet if its length is known, or else one that a later frame has announced.
    pub fn find_skip_target(&self) -> Option<u64> {
        self.stalled_at.filter(|&offset| offset == self.delivered)?;
        let start = self.delivered + PREFIX_LEN as u64;
        let packet_end = (start <= self.contiguous_end())
            .then(|| start + self.buffer.read_packet_len(self.delivered) as u64);
        packet_end.or_else(|| self.buffer.find_boundary_after_gap())
    }

    pub fn record_progress(&mut self) {
        self.stalled_at = Some(self.delivered);
    }

    pub fn free_pages(&mut self, quota: &mut PageQuota, pool: &mut PagePool) {
        self.buffer.free_pages_below(u64::MAX, 0, quota, pool);
    }
}
