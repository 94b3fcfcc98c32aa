//! The lock-free state through which a path's shards together take one share of its bottleneck and its rate limit.
//!
//! Each shard writes one record and reads the others, at most once per [`EXCHANGE_INTERVAL`]. A record that is read
//! during a write mixes two consecutive states, which the next exchange corrects. All shards must use one clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayvec::ArrayVec;

use super::coordination::{Announcement, Coordination, JointPhase};
use super::siblings::{ShardState, Siblings};
use crate::{Duration, Instant, Rate, ShardId};

/// Short against the rate model's target queue, and long enough that the cache misses cost under 1 % of a worker.
const EXCHANGE_INTERVAL: Duration = Duration::from_micros(500);
/// The sending time that a shard accumulates before it charges the shared rate limit. It bounds each shard's excess.
const CHARGE_QUANTUM: Duration = Duration::from_micros(100);

/// Keeps a value out of others' cache lines, which x86 prefetches in pairs.
#[derive(Debug, Default)]
#[repr(align(128))]
struct CacheAligned<T>(T);

#[derive(Debug, Default)]
struct Record {
    /// An encoded [`ShardState`].
    state: [AtomicU64; 4],
    /// When the shard sent its newest lost packet.
    lost_sent_at: AtomicU64,
}

#[derive(Debug)]
struct SharedPath {
    records: Box<[CacheAligned<Record>]>,
    /// When the bytes that all shards have charged would have left at the rate limit.
    limit_ready_at: CacheAligned<AtomicU64>,
}

fn encode_instant(instant: Instant) -> u64 {
    (instant - Instant::ZERO).as_nanos()
}

fn decode_instant(nanos: u64) -> Instant {
    Instant::ZERO + Duration::from_nanos(nanos)
}

fn encode_state(state: ShardState) -> [u64; 4] {
    let Coordination { announcement, target, .. } = state.coordination;
    [
        encode_instant(state.active_until),
        state.capacity.as_bytes_per_second(),
        // One word holds both parts of an announcement, so that they are never mixed.
        encode_instant(announcement.at) << 2 | announcement.phase as u64,
        target.as_nanos() << 2 | u64::from(state.is_cwnd_limited) << 1 | u64::from(state.is_in_startup),
    ]
}

fn decode_state([active_until, capacity, announcement, flags]: [u64; 4]) -> ShardState {
    let phase = JointPhase::from_repr(announcement as u8 & 3).unwrap_or_default();
    ShardState {
        active_until: decode_instant(active_until),
        capacity: Rate::from_bytes_per_second(capacity),
        is_cwnd_limited: flags & 2 != 0,
        is_in_startup: flags & 1 != 0,
        coordination: Coordination {
            announcement: Announcement { at: decode_instant(announcement >> 2), phase },
            target: Duration::from_nanos(flags >> 2),
            is_perturbing: false,
        },
    }
}

/// One shard's handle to the state that all shards of a path share.
#[derive(Debug)]
#[repr(align(128))]
pub struct PathShare {
    shared: Arc<SharedPath>,
    index: usize,
    next_exchange_at: Instant,
    /// The newest `lost_sent_at` of a sibling that [`PathShare::take_sibling_loss`] has returned.
    seen_loss: u64,
    sibling_capacity: Rate,
    sibling_coordination: Coordination,
    uncharged_bytes: usize,
}

impl PathShare {
    /// Creates the handle of each shard, in order. A path with one shard needs none, so that yields `None`.
    pub fn create_all(shard_count: u8) -> impl Iterator<Item = Option<Box<Self>>> {
        let records = ShardId::iter(shard_count).map(|_| CacheAligned::default()).collect();
        let shared = Arc::new(SharedPath { records, limit_ready_at: CacheAligned::default() });
        ShardId::iter(shard_count).map(move |shard| {
            (shard_count > 1).then(|| {
                Box::new(Self {
                    shared: shared.clone(),
                    index: shard.index(),
                    next_exchange_at: Instant::ZERO,
                    seen_loss: 0,
                    sibling_capacity: Rate::ZERO,
                    sibling_coordination: Coordination::default(),
                    uncharged_bytes: 0,
                })
            })
        })
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shared.records.len()
    }

    /// The total capacity of the active siblings at the last exchange.
    pub(crate) fn sibling_capacity(&self) -> Rate {
        self.sibling_capacity
    }

    pub(crate) fn sibling_coordination(&self) -> Coordination {
        self.sibling_coordination
    }

    #[inline]
    pub(crate) fn is_exchange_due(&self, now: Instant) -> bool {
        now >= self.next_exchange_at
    }

    /// Publishes this shard's `state`, and reads those of its siblings.
    pub(crate) fn exchange_state(&mut self, now: Instant, state: ShardState) -> Siblings {
        let records = &self.shared.records;
        records[self.index]
            .0
            .state
            .iter()
            .zip(encode_state(state))
            .for_each(|(word, value)| word.store(value, Relaxed));
        let states: ArrayVec<_, { ShardId::COUNT }> = records
            .iter()
            .map(|record| decode_state(record.0.state.each_ref().map(|word| word.load(Relaxed))))
            .collect();
        let siblings = Siblings::summarize(now, self.index, &states);
        (self.next_exchange_at, self.sibling_capacity) = (now + EXCHANGE_INTERVAL, siblings.total_capacity);
        self.sibling_coordination = siblings.coordination;
        siblings
    }

    pub(crate) fn publish_loss(&self, sent_at: Instant) {
        self.shared.records[self.index].0.lost_sent_at.store(encode_instant(sent_at), Relaxed);
    }

    /// Returns, once, the send time of the newest packet that a sibling has lost.
    pub(crate) fn take_sibling_loss(&mut self) -> Option<Instant> {
        let siblings = self.shared.records.iter().enumerate().filter(|&(index, _)| index != self.index);
        let newest = siblings.map(|(_, record)| record.0.lost_sent_at.load(Relaxed)).max();
        self.seen_loss = newest.filter(|&newest| newest > self.seen_loss)?;
        Some(decode_instant(self.seen_loss))
    }

    /// Charges `bytes` to the rate `limit`, and returns the time until which this shard must then wait. Shards thus
    /// take turns, and one alone gets the whole limit. Unused time before `earliest` is not recovered.
    #[inline]
    pub(crate) fn charge_rate_limit(&mut self, earliest: Instant, bytes: usize, limit: Rate) -> Instant {
        self.uncharged_bytes += bytes;
        if self.uncharged_bytes < limit * CHARGE_QUANTUM {
            return Instant::ZERO;
        }
        let cost = limit.transfer_time(std::mem::take(&mut self.uncharged_bytes));
        let add_cost = |ready_at| decode_instant(ready_at).max(earliest) + cost;
        add_cost(
            self.shared
                .limit_ready_at
                .0
                .update(Relaxed, Relaxed, |ready_at| encode_instant(add_cost(ready_at))),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_round_trips() {
        for (phase, is_in_startup) in [(JointPhase::Contest, true), (JointPhase::Competing, false)] {
            let announcement = Announcement { at: decode_instant(2), phase };
            let state = ShardState {
                active_until: decode_instant(4),
                capacity: Rate::from_mbps(5.0),
                is_cwnd_limited: !is_in_startup,
                is_in_startup,
                coordination: Coordination {
                    announcement,
                    target: Duration::from_millis(6),
                    is_perturbing: false,
                },
            };
            assert_eq!(decode_state(encode_state(state)), state);
        }
    }
}
