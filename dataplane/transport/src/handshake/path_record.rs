//! A path that has had keys in the current session, and its state over all shards.

use std::collections::VecDeque;

use crate::{KeyId, PathEvent, PathRole, ShardId};

/// The number of a path's key ids that its session may still hold.
const LIVE_KEY_COUNT: usize = 4;

#[derive(Debug, Default)]
pub(super) struct PathRecord {
    role: PathRole,
    /// Newest first.
    key_ids: VecDeque<KeyId>,
    /// Masks with a bit for each shard.
    all_shards: u32,
    up_shards: u32,
    confirmed_shards: u32,
}

impl PathRecord {
    pub fn record_handshake(&mut self, key_id: KeyId, role: PathRole, shard_count: u8) {
        self.key_ids.push_front(key_id);
        self.key_ids.truncate(LIVE_KEY_COUNT);
        (self.role, self.all_shards, self.confirmed_shards) = (role, (1 << shard_count) - 1, 0);
    }

    /// Takes an event of `shard`, and returns the event of the whole path that it causes.
    pub fn merge_event(&mut self, shard: ShardId, event: PathEvent) -> Option<PathEvent> {
        let (bit, was_up) = (1 << shard.index() & self.all_shards, self.is_up());
        match event {
            PathEvent::Up => self.up_shards |= bit,
            PathEvent::Down => self.up_shards &= !bit,
            PathEvent::KeysConfirmed => {
                self.confirmed_shards |= bit;
                return (self.confirmed_shards == self.all_shards).then_some(event);
            }
            PathEvent::NeedsHandshake => return Some(event),
        }
        (self.is_up() != was_up).then_some(event)
    }

    /// Whether the path is up in every shard. A flow cannot change shards, so one that is down needs the same remedies
    /// as all: a new source port, or a standby peer.
    pub fn is_up(&self) -> bool {
        self.up_shards == self.all_shards
    }

    pub fn role(&self) -> PathRole {
        self.role
    }

    pub fn key_ids(&self) -> impl Iterator<Item = KeyId> {
        self.key_ids.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn up_and_key_confirmation_need_every_shard_and_the_other_events_any() {
        use PathEvent::*;
        let (mut record, shards) = (PathRecord::default(), Vec::from_iter(ShardId::iter(2)));
        for generation in 0..2 {
            record.record_handshake(KeyId::from_bits(generation), PathRole::Primary, 2);
            for (event, expected) in [
                (KeysConfirmed, [None, Some(KeysConfirmed)]),
                (Up, [None, Some(Up)]),
                (NeedsHandshake, [Some(NeedsHandshake); 2]),
                (Down, [Some(Down), None]),
            ] {
                assert_eq!([1, 0].map(|index| record.merge_event(shards[index], event)), expected);
            }
        }
    }
}
