//! Frames that are queued until their next hop's MAC address is resolved.
//!
//! They stay in the worker, which transmits them as soon as it applies the snapshot that has the address. Later
//! packets of the same flows therefore cannot overtake them.

use std::collections::VecDeque;
use std::net::IpAddr;

use braid_transport::{Duration, Instant};
use dpdk_ffi::Mbuf;

use crate::channel::messages::Origin;
use crate::id::PortId;

/// The capacity in frames.
pub(crate) const CAPACITY: usize = 1024;
/// Three solicitations one second apart, as in RFC 4861.
const RESOLUTION_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct UnresolvedFrame {
    pub queued_at: Instant,
    pub port: PortId,
    pub next_hop: IpAddr,
    pub origin: Origin,
    pub frame: Mbuf,
}

/// A bounded FIFO queue.
pub(super) struct UnresolvedQueue(VecDeque<UnresolvedFrame>);

impl UnresolvedQueue {
    pub fn new() -> Self {
        Self(VecDeque::with_capacity(CAPACITY))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the newest entry has the same next hop and time as `entry`, so that resolution is already requested.
    pub fn is_requested(&self, entry: &UnresolvedFrame) -> bool {
        let get_key = |entry: &UnresolvedFrame| (entry.port, entry.next_hop, entry.queued_at);
        self.0.back().map(get_key) == Some(get_key(entry))
    }

    /// Appends `entry`. A full queue evicts and returns its oldest entry, which is the least likely to be resolved.
    pub fn push(&mut self, entry: UnresolvedFrame) -> Option<UnresolvedFrame> {
        let evicted = if self.0.len() == CAPACITY { self.0.pop_front() } else { None };
        self.0.push_back(entry);
        evicted
    }

    pub fn pop(&mut self) -> Option<UnresolvedFrame> {
        self.0.pop_front()
    }

    #[inline]
    pub fn pop_expired(&mut self, now: Instant) -> Option<UnresolvedFrame> {
        self.0.pop_front_if(|entry| now - entry.queued_at > RESOLUTION_TIMEOUT)
    }
}
