//! Maps flows to streams, through a set-associative table.
//!
//! Invariant: a flow's stream does not change while that stream has unacknowledged data. A flow that gets no way of
//! its own shares one until that stream is fully acknowledged, even if another way becomes free, because moving would
//! reorder it.

use dpdk_prefetch::prefetch_line;
use serde::{Deserialize, Serialize};

use crate::FlowKey;
use crate::prefetch::PrefetchDepth;
use crate::stream::limits::{SET_COUNT, WAYS};
use crate::stream::table::{OffsetTable, locate_stream};

/// The ways of one set that a host may occupy. Its further flows share one of them, and leave the rest to other hosts.
const MAX_HOST_WAYS: usize = WAYS - 2;

/// Where a stream's data ends.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct StreamEnd {
    /// The stream offset of the next byte.
    pub offset: u64,
    /// The send buffer position after the last byte.
    #[serde(skip)]
    pub position: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[repr(C)]
struct FlowSet {
    /// For each way, the host's hash and part of the flow's, or 0.
    #[serde(skip)]
    tags: [u32; WAYS],
    ends: [StreamEnd; WAYS],
    /// One bit per way, set while further flows of its owner's host use it.
    #[serde(skip)]
    shared_in_host: u8,
    /// One bit per way, set while flows that found the set full use it.
    #[serde(skip)]
    shared_by_all: u8,
}

#[derive(Debug, Default)]
pub(super) struct FlowTable(OffsetTable<FlowSet>);

#[inline(always)]
fn to_set_index(flow: FlowKey) -> usize {
    flow.flow_hash() as usize % SET_COUNT
}

/// One bit for each way that satisfies `predicate`.
#[inline(always)]
fn select_ways(predicate: impl Fn(usize) -> bool) -> u8 {
    (0..WAYS).fold(0, |ways, way| ways | u8::from(predicate(way)) << way)
}

impl FlowSet {
    #[inline]
    fn assign_way(&mut self, tag: u32, acked_end: u64) -> usize {
        let busy = select_ways(|way| self.ends[way].position > acked_end);
        let own = busy & select_ways(|way| (self.tags[way] ^ tag) >> 16 == 0);
        (self.shared_in_host, self.shared_by_all) = (self.shared_in_host & busy, self.shared_by_all & busy);
        let home = 1 << ((tag >> 1) as usize % WAYS);
        let is_limited = busy == u8::MAX || own.count_ones() as usize >= MAX_HOST_WAYS;
        let way = if own & self.shared_in_host != 0 {
            own & self.shared_in_host
        } else if self.shared_by_all & home != 0 {
            home
        // The first rule must not come to apply to a flow that has taken the second.
        } else if is_limited && own != 0 && self.shared_by_all == 0 {
            self.shared_in_host |= own.isolate_lowest_one();
            own
        } else if busy == u8::MAX {
            self.shared_by_all |= home;
            home
        } else {
            let oldest_way = (0..WAYS).min_by_key(|&way| self.ends[way].position).unwrap_or_default();
            self.tags[oldest_way] = tag;
            1 << oldest_way
        };
        way.trailing_zeros() as usize
    }
}

impl FlowTable {
    /// Returns the stream for `flow`, and its end. The send buffer is acknowledged up to `acked_end`.
    #[inline(always)]
    pub fn select_stream(&mut self, flow: FlowKey, acked_end: u64) -> (u16, &mut StreamEnd) {
        let (set_index, tag) =
            (to_set_index(flow), u32::from(flow.host_hash()) << 16 | flow.flow_hash() >> 16 | 1);
        let set = self.0.get_or_default(set_index);
        let way = match select_ways(|way| set.tags[way] == tag) {
            0 => set.assign_way(tag, acked_end),
            ways => ways.trailing_zeros() as usize,
        };
        ((set_index * WAYS + way) as u16, &mut set.ends[way % WAYS])
    }

    #[inline(always)]
    pub fn prefetch_flow(&self, depth: PrefetchDepth, flow: FlowKey) {
        let (table, set) = (self.0.active(), to_set_index(flow));
        match depth {
            PrefetchDepth::Inline => table.prefetch_index(set),
            PrefetchDepth::Direct => table.get(set).into_iter().for_each(|set| prefetch_line(set)),
            PrefetchDepth::Indirect => {}
        }
    }

    #[inline]
    pub fn get_end_mut(&mut self, stream: u16) -> &mut StreamEnd {
        let (set, way) = locate_stream(stream);
        &mut self.0.get_or_default(set).ends[way]
    }

    /// Frees the table. All streams must be acknowledged.
    pub fn release_idle_memory(&mut self) {
        self.0.archive_entries();
    }

    /// Returns the end of `stream`, unless the stream is unused or archived.
    pub fn find_end(&self, stream: u16) -> Option<StreamEnd> {
        let (set, way) = locate_stream(stream);
        Some(self.0.active().get(set)?.ends[way])
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.0.active().heap_size()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::{RngExt, SeedableRng};

    use super::*;

    fn create_key(flow: u32, host: u16) -> FlowKey {
        FlowKey::new(flow << 17, host, false)
    }

    #[test]
    fn a_flow_keeps_its_stream_until_its_bytes_are_acknowledged() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(3);
        let (mut table, mut last) = (FlowTable::default(), HashMap::new());
        let (mut acked_end, mut shared, mut moved) = (0, 0, 0);
        for position in 1..100_000 {
            // Forty flows of four hosts contend for one set.
            let flow = rng.random_range(0..40u32);
            let (stream, end) = table
                .select_stream(create_key(flow, [0, 0, 0, 0, 0, 1, 1, 2, 3][flow as usize % 9]), acked_end);
            end.position = position;
            if let Some((before, end)) = last.insert(flow, (stream, position)) {
                assert!(before == stream || end <= acked_end);
                moved += usize::from(before != stream);
            }
            shared += usize::from(table.0.get_or_default(0).shared_by_all != 0);
            acked_end = acked_end.max(position.saturating_sub(rng.random_range(0..200)));
        }
        assert!(shared > 1000 && moved > 1000, "the set never overflowed");
    }

    #[test]
    fn a_host_with_many_flows_leaves_two_streams_of_a_set_to_others() {
        let mut table = FlowTable::default();
        let flows = (0..100).map(|flow| create_key(flow, 7)).chain([create_key(0, 8), create_key(0, 9)]);
        let streams = Vec::from_iter(flows.map(|flow| {
            let (stream, end) = table.select_stream(flow, 0);
            end.position = 1;
            stream
        }));
        assert_eq!(streams, [&[0, 1, 2, 3, 4, 5][..], &[0; 94], &[6, 7]].concat());
    }
}
