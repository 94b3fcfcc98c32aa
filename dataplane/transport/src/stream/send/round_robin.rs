//! Deficit round robin over streams or over hosts, with sparse ones first, as in FQ-CoDel (RFC 8290).
//!
//! Invariant: a stream is in exactly one list while it has unsent data, and otherwise in none. No stream gets
//! more than one quantum per round of the bulk list, however often it empties.

use std::collections::VecDeque;

/// The bytes that a stream may send per round: one full packet.
const QUANTUM: i32 = 1514;

/// FQ-CoDel's two lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// Streams that have not used a whole quantum since they were empty.
    Sparse,
    Bulk,
}

/// A stream's scheduling state.
#[derive(Debug, Default)]
pub(super) struct Deficit {
    bytes: i32,
    /// The turn from which an empty stream gets a new quantum.
    renewal_turn: u32,
    /// Whether its turn has begun.
    is_in_turn: bool,
}

impl Deficit {
    /// Charges `len` bytes that were sent out of turn. Returns whether the debt is still below one quantum.
    pub fn borrow_bytes(&mut self, len: usize) -> bool {
        self.bytes -= len as i32;
        self.bytes > -QUANTUM
    }
}

#[derive(Debug, Default)]
pub(super) struct DeficitRoundRobin {
    lists: [VecDeque<u16>; 2],
    /// The turns that bulk streams have completed. It wraps.
    turn_count: u32,
}

impl DeficitRoundRobin {
    #[inline]
    pub fn stream_count(&self, priority: Priority) -> usize {
        self.lists[priority as usize].len()
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.lists.iter().map(|list| list.capacity() * size_of::<u16>()).sum()
    }

    #[inline]
    pub fn front(&self, priority: Priority) -> Option<u16> {
        self.lists[priority as usize].front().copied()
    }

    pub fn contains(&self, priority: Priority, stream: u16) -> bool {
        self.lists[priority as usize].contains(&stream)
    }

    /// Adds a stream that was empty.
    #[inline]
    pub fn insert(&mut self, stream: u16, deficit: &mut Deficit) {
        let round_len = self.stream_count(Priority::Bulk) as u32;
        // A renewal is at most one round away, which also makes the counter's wraparound harmless.
        if !(1..=round_len).contains(&deficit.renewal_turn.wrapping_sub(self.turn_count)) {
            *deficit = Deficit {
                bytes: QUANTUM,
                renewal_turn: self.turn_count.wrapping_add(round_len),
                is_in_turn: false,
            };
        }
        if deficit.bytes > 0 {
            self.lists[Priority::Sparse as usize].push_back(stream);
        } else {
            self.push_bulk(stream, deficit);
        }
    }

    fn push_bulk(&mut self, stream: u16, deficit: &mut Deficit) {
        deficit.bytes += QUANTUM;
        self.lists[Priority::Bulk as usize].push_back(stream);
        deficit.renewal_turn = self.turn_count.wrapping_add(self.stream_count(Priority::Bulk) as u32);
    }

    /// Ends the turn of the front bulk stream if it is still in debt, as after a jumbo packet. Returns whether it was.
    #[inline]
    pub fn skip_turn(&mut self, deficit: &mut Deficit) -> bool {
        let is_in_debt = deficit.bytes <= 0 && !deficit.is_in_turn && self.stream_count(Priority::Bulk) > 1;
        if is_in_debt {
            self.charge_front(Priority::Bulk, deficit, 0, false, true);
        }
        is_in_debt
    }

    /// Charges the front stream for `len` bytes. Its turn ends only at a packet boundary.
    #[inline]
    pub fn charge_front(
        &mut self,
        priority: Priority,
        deficit: &mut Deficit,
        len: usize,
        is_empty: bool,
        is_at_boundary: bool,
    ) {
        deficit.bytes -= len as i32;
        if priority == Priority::Bulk && self.stream_count(priority) == 1 {
            deficit.bytes = deficit.bytes.max(0);
        }
        deficit.is_in_turn = !(is_empty || deficit.bytes <= 0 && is_at_boundary);
        if !deficit.is_in_turn
            && let Some(stream) = self.lists[priority as usize].pop_front()
        {
            self.turn_count = self.turn_count.wrapping_add(u32::from(priority == Priority::Bulk));
            if !is_empty {
                self.push_bulk(stream, deficit);
            }
        }
    }

    /// Removes a stream whose unsent data was discarded.
    pub fn remove(&mut self, stream: u16) {
        self.lists.iter_mut().for_each(|list| list.retain(|&listed| listed != stream));
    }
}
