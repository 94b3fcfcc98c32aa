//! The packet numbers that have arrived on a path: its replay window and its acknowledgements.

use std::ops::Range;

use arrayvec::ArrayVec;
use dpdk_prefetch::prefetch_value;

use crate::Instant;
use crate::wire::{Ack, MAX_ACK_RANGES};

/// The size of the replay window in ranges. A packet below the oldest range is rejected.
const MAX_RANGES: usize = 64;
/// Each packet is listed in this many ACKs, so that the loss of some has no effect.
const ACK_REPEAT_COUNT: usize = 8;

/// The receiving side of one path.
#[derive(Debug, Default)]
pub struct ReceivedPackets {
    /// Ascending, and neither overlapping nor touching.
    ranges: Vec<Range<u64>>,
    /// Numbers below this are refused.
    window_start: u64,
    /// One more than the largest number of an ack-eliciting packet, and its arrival time.
    newest: (u64, Instant),
    /// One more than the largest number in each of the last ACKs.
    recent_ack_ends: [u64; ACK_REPEAT_COUNT],
}

impl ReceivedPackets {
    /// One more than the largest number so far.
    #[inline]
    pub fn next_expected(&self) -> u64 {
        self.ranges.last().map_or(0, |range| range.end)
    }

    #[inline]
    pub(crate) fn prefetch_ranges(&self) {
        self.ranges.last().into_iter().for_each(prefetch_value);
    }

    /// Whether `number` may have arrived before.
    #[inline]
    pub fn is_replay(&self, number: u64) -> bool {
        number < self.next_expected()
            && (number < self.window_start || self.ranges.iter().any(|range| range.contains(&number)))
    }

    /// Records an authenticated packet that is no replay.
    #[inline]
    pub fn insert(&mut self, now: Instant, number: u64, is_ack_eliciting: bool) {
        if is_ack_eliciting && number >= self.newest.0 {
            self.newest = (number + 1, now);
        }
        match self.ranges.last_mut() {
            Some(last) if last.end == number => last.end += 1,
            _ => self.insert_out_of_order(number),
        }
    }

    fn insert_out_of_order(&mut self, number: u64) {
        if self.ranges.len() == MAX_RANGES {
            self.window_start = self.ranges.remove(0).end;
        }
        let index = self.ranges.partition_point(|range| range.end < number);
        match self.ranges.get_mut(index) {
            _ if number < self.window_start => {}
            Some(range) if range.start == number + 1 => range.start = number,
            Some(range) if range.end == number => {
                range.end += 1;
                if self.ranges.get(index + 1).is_some_and(|next| next.start == number + 1) {
                    self.ranges[index].end = self.ranges.remove(index + 1).end;
                }
            }
            _ => self.ranges.insert(index, number..number + 1),
        }
    }

    /// Moves the replay window up to the last ack-eliciting packet. On an idle path, nothing older is in flight.
    pub(crate) fn discard_old_ranges(&mut self) {
        let old_count = self.ranges.partition_point(|range| range.end < self.newest.0);
        self.window_start =
            self.ranges.drain(..old_count).next_back().map_or(self.window_start, |range| range.end);
        self.ranges.shrink_to_fit();
    }

    /// Creates an ACK, unless no ack-eliciting packet has arrived.
    pub fn create_ack(&mut self, now: Instant) -> Option<Ack> {
        let (end, arrived_at) = self.newest;
        let oldest_number = self.recent_ack_ends[0].min(end.checked_sub(1)?);
        self.recent_ack_ends.rotate_left(1);
        self.recent_ack_ends[ACK_REPEAT_COUNT - 1] = end;
        let ranges = self.ranges.iter().rev().skip_while(|range| range.start >= end);
        let ranges = ranges.take_while(|range| range.end >= oldest_number).take(MAX_ACK_RANGES);
        let ranges: ArrayVec<_, _> = ranges.map(|range| range.start..range.end.min(end)).collect();
        (!ranges.is_empty()).then(|| Ack {
            ranges,
            timestamp: arrived_at.timestamp(),
            delay: now - arrived_at,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn no_packet_is_accepted_twice_or_acknowledged_before_it_arrives() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(4);
        let (mut received, mut seen) = (ReceivedPackets::default(), HashSet::new());
        for step in 0..50_000 {
            let number = step / 2 + rng.random_range(0..40);
            if received.is_replay(number) {
                assert!(seen.contains(&number), "{number} is new, and within the window");
                continue;
            }
            assert!(seen.insert(number));
            received.insert(Instant::ZERO, number, true);
            let ack = received.create_ack(Instant::ZERO).unwrap();
            assert!(ack.ranges.into_iter().flatten().all(|number| seen.contains(&number)));
        }
        assert!(received.window_start > 0 && received.is_replay(0));
    }
}
