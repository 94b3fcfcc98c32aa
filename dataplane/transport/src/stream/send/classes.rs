//! Traffic classes. Each has its own streams at the top of the id space, so a stream id implies its policy.

use std::collections::VecDeque;

use crate::settings::ClassPolicy;
use crate::stream::limits::{SET_COUNT, STREAM_COUNT, WAYS};
use crate::{Duration, Instant};

/// The maximum number of traffic classes in a session.
pub const MAX_CLASSES: usize = 8;
const SETS_PER_CLASS: usize = 4;

/// The paths that data may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PathConstraint {
    Any,
    Unmetered,
}

impl PathConstraint {
    pub const ALL: [Self; 2] = [Self::Any, Self::Unmetered];
}

/// A queued packet that may expire before it is sent.
#[derive(Debug, Clone, Copy)]
pub(super) struct ExpiringPacket {
    queued_at: Instant,
    pub stream: u16,
    pub end_offset: u64,
}

#[derive(Debug)]
struct Class {
    policy: ClassPolicy,
    /// Oldest first.
    expiring: VecDeque<ExpiringPacket>,
}

#[derive(Debug, Default)]
pub(super) struct Classes(Vec<Class>);

#[inline]
fn to_class_index(stream: u16) -> usize {
    (STREAM_COUNT - 1 - usize::from(stream) % STREAM_COUNT) / (SETS_PER_CLASS * WAYS)
}

impl Classes {
    /// Replaces the classes. Returns whether they have changed.
    pub fn set_policies(&mut self, policies: &[ClassPolicy]) -> bool {
        let has_changed = !self.0.iter().map(|class| &class.policy).eq(policies);
        if has_changed {
            self.0 = policies
                .iter()
                .take(MAX_CLASSES)
                .map(|&policy| Class { policy, expiring: VecDeque::new() })
                .collect();
        }
        has_changed
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn class_policy(&self, class: usize) -> ClassPolicy {
        self.0.get(class).map_or(ClassPolicy::default(), |class| class.policy)
    }

    #[inline]
    pub fn stream_policy(&self, stream: u16) -> ClassPolicy {
        self.class_policy(to_class_index(stream))
    }

    #[inline]
    pub fn constraint(&self, stream: u16) -> PathConstraint {
        if self.stream_policy(stream).unmetered { PathConstraint::Unmetered } else { PathConstraint::Any }
    }

    /// Changes a flow hash so that it selects a set of `class`, or a set of no class.
    pub fn remap_hash(&self, class: Option<usize>, flow_hash: u32) -> u32 {
        let set = match (class, flow_hash as usize % SET_COUNT) {
            (Some(class), set) => SET_COUNT - SETS_PER_CLASS * (class + 1) + set % SETS_PER_CLASS,
            (None, set) => set % (SET_COUNT - SETS_PER_CLASS * self.0.len()),
        };
        set as u32 | flow_hash & !0xffff
    }

    #[inline]
    pub fn on_packet_queued(&mut self, now: Instant, stream: u16, end_offset: u64) {
        if let Some(Class { policy, expiring }) = self.0.get_mut(to_class_index(stream))
            && (policy.deadline.is_some() || policy.unmetered)
        {
            expiring.push_back(ExpiringPacket { queued_at: now, stream, end_offset });
        }
    }

    pub fn release_idle_memory(&mut self) {
        self.0.iter_mut().for_each(|class| class.expiring.shrink_to_fit());
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.0.iter().map(|class| class.expiring.capacity() * size_of::<ExpiringPacket>()).sum()
    }

    /// Returns a packet that `is_queued` beyond its class's deadline, or else beyond `default_deadline`.
    #[inline]
    pub fn pop_expired(
        &mut self,
        now: Instant,
        default_deadline: Duration,
        is_queued: impl Fn(&ExpiringPacket) -> bool,
    ) -> Option<ExpiringPacket> {
        self.0.iter_mut().find_map(|Class { policy, expiring }| {
            while expiring.pop_front_if(|packet| !is_queued(packet)).is_some() {}
            expiring
                .pop_front_if(|packet| packet.queued_at < now - policy.deadline.unwrap_or(default_deadline))
        })
    }
}
