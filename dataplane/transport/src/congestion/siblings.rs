//! What a path's controller in one shard knows of its siblings, the same path's controllers in the other shards.

use super::coordination::Coordination;
use crate::{Instant, Rate};

/// What one shard publishes to its siblings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShardState {
    /// Until when it counts as using its window.
    pub active_until: Instant,
    pub capacity: Rate,
    /// Whether it would send more if its controller allowed that.
    pub is_cwnd_limited: bool,
    pub is_in_startup: bool,
    pub coordination: Coordination,
}

/// A summary of the active siblings.
#[derive(Debug, Clone, Copy)]
pub struct Siblings {
    /// This shard's part of one flow's window increase.
    pub increase_share: f64,
    pub has_left_startup: bool,
    pub total_capacity: Rate,
    /// The mean capacity of the cwnd-limited shards, if this is one of several.
    pub fair_rate: Option<Rate>,
    pub coordination: Coordination,
}

impl Siblings {
    /// Summarizes `states`, which has one entry for each shard, for the shard at `own_index`.
    pub fn summarize(now: Instant, own_index: usize, states: &[ShardState]) -> Self {
        let active = states.iter().enumerate().filter(|(_, state)| state.active_until > now);
        let others = active.filter(|&(index, _)| index != own_index).map(|(_, state)| state);
        let (own, limited) = (&states[own_index], others.clone().filter(|state| state.is_cwnd_limited));
        let (limited_count, limited_capacity) =
            limited.fold((1, own.capacity), |(count, total), state| (count + 1, total + state.capacity));
        Self {
            increase_share: ((1 + others.clone().count()) as f64).recip(),
            has_left_startup: others.clone().any(|state| !state.is_in_startup),
            total_capacity: others.clone().fold(Rate::ZERO, |total, state| total + state.capacity),
            fair_rate: (own.is_cwnd_limited && limited_count > 1)
                .then(|| limited_capacity.mul_f64(f64::from(limited_count).recip())),
            coordination: others
                .map(|state| state.coordination)
                .fold(Coordination::default(), Coordination::merge),
        }
    }
}
