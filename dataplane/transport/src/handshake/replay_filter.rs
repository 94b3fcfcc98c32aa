//! Drops replays of recent initiations before they cost a public-key operation.

use std::collections::HashSet;

use super::mac::Mac;
use crate::{Duration, Instant};

/// An entry is retained for one to two intervals.
const ROTATION_INTERVAL: Duration = Duration::from_secs(10);

/// The `mac1` of recent initiations. Only a configured key adds entries, at most as fast as Noise runs.
#[derive(Debug)]
pub(super) struct ReplayFilter {
    current: HashSet<Mac>,
    previous: HashSet<Mac>,
    rotated_at: Instant,
}

impl ReplayFilter {
    pub fn new(now: Instant) -> Self {
        Self { current: HashSet::new(), previous: HashSet::new(), rotated_at: now }
    }

    pub fn contains(&self, mac1: &Mac) -> bool {
        self.current.contains(mac1) || self.previous.contains(mac1)
    }

    pub fn insert(&mut self, mac1: Mac) {
        self.current.insert(mac1);
    }

    pub fn discard_expired(&mut self, now: Instant) {
        if now - self.rotated_at > ROTATION_INTERVAL {
            (self.previous, self.rotated_at) = (std::mem::take(&mut self.current), now);
        }
    }
}
