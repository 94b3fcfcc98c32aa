//! What the controllers at one bottleneck tell each other, whether they belong to a group's paths or a path's shards.
//!
//! Each would take the others' queue for a competitor's if it measured alone. They therefore aim for the same queue,
//! and enter some phases together.

use crate::{Duration, Instant};

/// A phase that all enter as soon as one does. Each leaves it on its own measurements.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
#[repr(u8)]
pub enum JointPhase {
    #[default]
    ProbeRtt,
    Contest,
    Competing,
}

/// The start of a joint phase.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Announcement {
    pub at: Instant,
    pub phase: JointPhase,
}

/// The state of one controller, or the merged state of several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Coordination {
    /// The newest announcement.
    pub announcement: Announcement,
    /// The highest target queueing delay.
    pub target: Duration,
    /// Whether the queue is being changed on purpose. As an input, it describes the session's other bottlenecks: one
    /// probe at a time shows which paths share its queue.
    pub is_perturbing: bool,
}

impl Coordination {
    /// Adds a controller at the same bottleneck.
    pub fn merge(self, other: Self) -> Self {
        Self {
            announcement: self.announcement.max(other.announcement),
            target: self.target.max(other.target),
            ..self
        }
    }
}
