//! The responder's state for one peer: responses that await their confirmation.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::mac::{Mac, verify_mac};
use super::noise::KeyMaterial;
use super::output::HandshakeError;
use super::payload::InitiationPayload;
use super::session_ids::{SessionIdPair, SessionIds};
use crate::{Duration, Instant, KeyId};

const MAX_PENDING_RESPONSES: usize = 64;
pub(super) const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(10);

/// The response to an initiation that may be a replay.
#[derive(Debug)]
pub(super) struct PendingResponse<A> {
    pub session_ids: SessionIdPair,
    pub keys: KeyMaterial,
    pub expected_proof: Mac,
    pub initiation: InitiationPayload,
    pub address: A,
    /// The initiation's UDP source, if it arrived at a listener.
    pub source: Option<SocketAddr>,
    pub sent_at: Instant,
}

#[derive(Debug)]
pub(super) struct ResponderState<A> {
    /// Oldest first.
    pending: VecDeque<PendingResponse<A>>,
}

impl<A> ResponderState<A> {
    pub fn new() -> Self {
        Self { pending: VecDeque::new() }
    }

    pub fn key_ids(&self) -> impl Iterator<Item = KeyId> {
        self.pending.iter().map(|response| response.keys.local_id)
    }

    /// Whether sources must be rate limited, so that replays of old initiations do not evict a fresh one.
    pub fn is_under_load(&self) -> bool {
        self.pending.len() > MAX_PENDING_RESPONSES / 2
    }

    pub fn push_response(&mut self, response: PendingResponse<A>) {
        if self.pending.len() == MAX_PENDING_RESPONSES {
            self.pending.pop_front();
        }
        self.pending.push_back(response);
    }

    /// Removes and returns the response that `proof` confirms.
    pub fn take_confirmed(
        &mut self,
        key_id: KeyId,
        proof: &Mac,
    ) -> Result<PendingResponse<A>, HandshakeError> {
        let index = self.key_ids().position(|id| id == key_id).ok_or(HandshakeError::Unexpected)?;
        if !verify_mac(&self.pending[index].expected_proof, proof) {
            return Err(HandshakeError::AuthenticationFailed);
        }
        let confirmed = self.pending.remove(index).ok_or(HandshakeError::Unexpected)?;
        // A late confirmation of an earlier handshake on this path must not undo this one.
        self.pending
            .retain(|other| other.keys.local_id.path() != key_id.path() || other.sent_at > confirmed.sent_at);
        Ok(confirmed)
    }

    pub fn discard_expired(&mut self, now: Instant) {
        while self.pending.pop_front_if(|response| now - response.sent_at > CONFIRMATION_TIMEOUT).is_some() {}
    }

    /// Discards the responses that do not belong to the current session.
    pub fn discard_other_sessions(&mut self, session_ids: &SessionIds) {
        self.pending.retain(|response| session_ids.is_current(response.session_ids));
    }
}
