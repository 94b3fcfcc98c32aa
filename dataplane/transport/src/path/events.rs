//! The events that a path reports to the handshake layer.

use crate::{Duration, Instant};

const HANDSHAKE_REQUEST_INTERVAL: Duration = Duration::from_secs(1);

/// A change in a path's state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathEvent {
    /// The path is being acknowledged.
    Up,
    /// The path has timed out, or was closed.
    Down,
    /// Both ends now use the keys of the last handshake.
    KeysConfirmed,
    /// The initiator should start a handshake: the path is down, or its keys are due for rotation.
    NeedsHandshake,
}

/// Derives events from a path's state, so that no queue is needed.
#[derive(Debug, Default)]
pub(super) struct EventState {
    was_up: bool,
    has_new_keys: bool,
    next_request_at: Instant,
}

impl EventState {
    pub fn on_keys_confirmed(&mut self, now: Instant) {
        (self.has_new_keys, self.next_request_at) = (true, now + HANDSHAKE_REQUEST_INTERVAL);
    }

    #[inline]
    pub fn poll_event(&mut self, now: Instant, is_up: bool, needs_handshake: bool) -> Option<PathEvent> {
        if std::mem::take(&mut self.has_new_keys) {
            Some(PathEvent::KeysConfirmed)
        } else if std::mem::replace(&mut self.was_up, is_up) != is_up {
            Some(if is_up { PathEvent::Up } else { PathEvent::Down })
        } else if needs_handshake && now >= self.next_request_at {
            self.next_request_at = now + HANDSHAKE_REQUEST_INTERVAL;
            Some(PathEvent::NeedsHandshake)
        } else {
            None
        }
    }
}
