//! The order in which streams deliver the packets that the sink had no capacity for.
//!
//! A sender may move a flow to another stream of its set once its data is acknowledged, which can precede
//! delivery. The streams of one set therefore deliver in arrival order, and the sets are served round robin.

use std::collections::VecDeque;

use crate::stream::limits::SET_COUNT;
use crate::stream::table::locate_stream;

/// Bounds the memory that a peer could take with tiny frames. Real packets never reach it.
const MAX_ENTRIES_PER_PAGE: usize = 128;

/// A stream, and the offset up to which it may deliver.
type Entry = (u16, u64);

#[derive(Debug, Default)]
pub(super) struct DeliveryQueue {
    /// Indexed by set, and allocated on first use.
    sets: Vec<VecDeque<Entry>>,
    /// The sets that have entries.
    active_sets: VecDeque<usize>,
    entry_count: usize,
    /// The total capacity of `sets`.
    entry_capacity: usize,
}

fn to_set_index(stream: u16) -> usize {
    locate_stream(stream).0
}

impl DeliveryQueue {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entry_count == 0
    }

    pub fn is_full(&self, page_count: usize) -> bool {
        self.entry_count >= MAX_ENTRIES_PER_PAGE * (page_count + 1)
    }

    /// Whether earlier data of the stream's set is waiting.
    #[inline(always)]
    pub fn is_blocked(&self, stream: u16) -> bool {
        !self.is_empty() && !self.sets[to_set_index(stream)].is_empty()
    }

    pub fn push(&mut self, stream: u16, end: u64) {
        self.sets.resize_with(SET_COUNT, VecDeque::new);
        let entries = &mut self.sets[to_set_index(stream)];
        self.active_sets.extend(entries.is_empty().then_some(to_set_index(stream)));
        self.entry_count += usize::from(entries.pop_back_if(|last| last.0 == stream).is_none());
        self.entry_capacity -= entries.capacity();
        entries.push_back((stream, end));
        self.entry_capacity += entries.capacity();
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        size_of_val(&*self.sets) + self.entry_capacity * size_of::<Entry>()
    }

    pub fn front(&self) -> Option<Entry> {
        self.sets[*self.active_sets.front()?].front().copied()
    }

    /// Moves on to the next set, and removes the front entry if it `is_complete`.
    pub fn rotate(&mut self, is_complete: bool) {
        let Some(set) = self.active_sets.pop_front() else { return };
        self.entry_count -= usize::from(self.sets[set].pop_front_if(|_| is_complete).is_some());
        self.active_sets.extend((!self.sets[set].is_empty()).then_some(set));
    }
}
