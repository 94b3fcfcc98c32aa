//! The initiator's state for one path: when to send an initiation, and from which source port.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use rand::RngExt;
use rand::rngs::StdRng;

use super::mac::Mac;
use super::noise::Noise;
use super::payload::PathParameters;
use crate::{Duration, Instant, KeyId, PathEvent, PathId};

const RETRY_INTERVAL: Duration = Duration::from_millis(300);
/// Added to the retry interval of a path on standby, after `ATTEMPTS_PER_PORT` unanswered attempts.
const STANDBY_RETRY_DELAY: Duration = Duration::from_secs(15);
/// Attempts whose responses are still accepted, which covers a round trip of several seconds.
const MAX_PENDING_ATTEMPTS: usize = 16;
/// Attempts from one source port while a path is down. A NAT or firewall may have blocked that tuple permanently.
const ATTEMPTS_PER_PORT: u32 = 6;
/// The dynamic ports of RFC 6335.
pub const SOURCE_PORTS: RangeInclusive<u16> = 49_152..=65_535;

/// Asks the caller for the address of the next initiation on a path that is down.
#[derive(Debug, Clone, Copy)]
pub struct AddressRequest {
    /// The peer.
    pub peer_index: u16,
    /// The path.
    pub path: PathId,
    /// The number of earlier attempts, with which to rotate through several addresses.
    pub attempt_count: u32,
    /// The UDP source port to use, unless the path has a fixed one.
    pub source_port: u16,
}

/// Why a path needs a handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Trigger {
    /// The path is down. The handshake is cancelled if it recovers.
    Reconnect,
    /// Its keys are due for rotation, or its parameters have changed.
    Rekey,
}

/// An initiation that awaits its response.
#[derive(Debug)]
pub(super) struct Attempt<A> {
    pub noise: Noise,
    pub key_id: KeyId,
    pub address: A,
    pub mac1: Mac,
    pub sent_at: Instant,
}

#[derive(Debug)]
pub(super) struct InitiatorState<A> {
    pub parameters: PathParameters,
    /// Whether the path is announced as closed, and sends no initiations.
    pub is_suspended: bool,
    trigger: Option<Trigger>,
    /// The address of the last completed handshake.
    established_address: Option<A>,
    source_port: u16,
    attempt_count: u32,
    /// Newest first.
    attempts: VecDeque<Attempt<A>>,
    next_attempt_at: Instant,
    /// Whether a handshake was requested after the last response.
    has_pending_request: bool,
    cookie: Option<Mac>,
}

impl<A: Copy> InitiatorState<A> {
    pub fn new(now: Instant, parameters: PathParameters) -> Self {
        Self {
            parameters,
            is_suspended: false,
            trigger: Some(Trigger::Rekey),
            established_address: None,
            source_port: 0,
            attempt_count: 0,
            attempts: VecDeque::new(),
            next_attempt_at: now,
            has_pending_request: false,
            cookie: None,
        }
    }

    pub fn established_address(&self) -> Option<A> {
        self.established_address
    }

    pub fn cookie(&self) -> Option<&Mac> {
        self.cookie.as_ref()
    }

    pub fn attempts(&self) -> impl Iterator<Item = &Attempt<A>> {
        self.attempts.iter()
    }

    /// Abandons the pending attempts, and makes a new one due at once.
    pub fn request_handshake(&mut self, now: Instant) {
        self.attempts.clear();
        (self.trigger, self.next_attempt_at, self.has_pending_request) = (Some(Trigger::Rekey), now, true);
    }

    /// Starts over, because the path has lost its keys.
    pub fn restart_handshake(&mut self, now: Instant) {
        self.request_handshake(now);
        (self.cookie, self.established_address) = (None, None);
    }

    pub fn handle_path_event(&mut self, now: Instant, event: PathEvent, is_up: bool) {
        match event {
            PathEvent::KeysConfirmed if !self.has_pending_request => {
                (self.trigger, self.attempt_count) = (None, 0)
            }
            PathEvent::Up if self.trigger == Some(Trigger::Reconnect) => {
                self.trigger = None;
                self.attempts.clear();
            }
            PathEvent::Down => self.attempt_count = 0,
            PathEvent::NeedsHandshake if self.trigger.is_none() => {
                self.trigger = Some(if is_up { Trigger::Rekey } else { Trigger::Reconnect });
                self.next_attempt_at = now;
            }
            _ => {}
        }
    }

    /// Whether an initiation is due. `is_standby` means that a path with a preferred role is up.
    pub fn is_attempt_due(&self, now: Instant, is_standby: impl FnOnce() -> bool) -> bool {
        self.trigger.is_some()
            && !self.is_suspended
            && now >= self.next_attempt_at
            && (self.attempt_count < ATTEMPTS_PER_PORT
                || now >= self.next_attempt_at + STANDBY_RETRY_DELAY
                || !is_standby())
    }

    /// Selects the address of the next attempt. `resolve` gets the attempt count and the source port.
    pub fn select_address(
        &mut self,
        is_up: bool,
        rng: &mut StdRng,
        resolve: impl FnOnce(u32, u16) -> Option<A>,
    ) -> Option<A> {
        if is_up && self.established_address.is_some() {
            return self.established_address;
        }
        if self.attempt_count.is_multiple_of(ATTEMPTS_PER_PORT) {
            self.source_port = rng.random_range(SOURCE_PORTS);
        }
        let address = resolve(self.attempt_count, self.source_port)?;
        self.attempt_count = self.attempt_count.wrapping_add(1);
        Some(address)
    }

    pub fn start_retry_timer(&mut self, now: Instant) {
        self.next_attempt_at = now + RETRY_INTERVAL;
    }

    pub fn push_attempt(&mut self, attempt: Attempt<A>) {
        self.attempts.push_front(attempt);
        self.attempts.truncate(MAX_PENDING_ATTEMPTS);
    }

    /// If `noise` authenticates for the attempt that `predicate` selects, removes that and returns it with the payload.
    pub fn read_response(
        &mut self,
        predicate: impl Fn(&Attempt<A>) -> bool,
        noise: &[u8],
    ) -> Option<(Attempt<A>, Vec<u8>)> {
        let index = self.attempts.iter().position(predicate)?;
        let payload = self.attempts[index].noise.read_message(noise)?;
        Some((self.attempts.remove(index)?, payload))
    }

    pub fn complete_attempt(&mut self, now: Instant, address: A, sent_at: Instant) {
        self.attempts.clear();
        // The confirmation and the first datagram under the new keys take another round trip.
        self.next_attempt_at = now + RETRY_INTERVAL + (now - sent_at) * 3;
        (self.established_address, self.has_pending_request) = (Some(address), false);
    }

    pub fn handle_cookie(&mut self, now: Instant, cookie: Mac) {
        // Only the first cookie advances the next attempt, so that forged ones cannot cause a busy loop.
        if self.cookie.replace(cookie).is_none() {
            self.next_attempt_at = now;
        }
    }
}
