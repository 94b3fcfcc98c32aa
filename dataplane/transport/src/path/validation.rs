//! Validation of a peer's new address (RFC 9000, sections 8.2 and 9.3).
//!
//! The path keeps sending to its last validated address meanwhile, so a failed validation needs no
//! timer and changes nothing. A challenge is sent only in reply to a datagram from the candidate.

use rand::RngExt;

use crate::{Duration, Instant};

/// How the source of a path's newest datagram relates to the addresses that the caller knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceAddress {
    /// The address that the path sends to.
    Validated,
    /// An address that replaces any earlier candidate.
    NewCandidate,
    /// The current candidate.
    Candidate,
}

#[derive(Debug, Default)]
pub(super) struct AddressValidation {
    token: Option<u64>,
    is_challenge_due: bool,
    next_challenge_at: Instant,
}

impl AddressValidation {
    pub fn on_source_address(
        &mut self,
        now: Instant,
        source: SourceAddress,
        retry_interval: Duration,
        rng: &mut impl RngExt,
    ) {
        match source {
            SourceAddress::Validated => *self = Self::default(),
            SourceAddress::Candidate if self.token.is_some() && now < self.next_challenge_at => {}
            SourceAddress::Candidate | SourceAddress::NewCandidate => {
                let token = self.token.filter(|_| source == SourceAddress::Candidate);
                let token = Some(token.unwrap_or_else(|| rng.random()));
                *self = Self { token, is_challenge_due: true, next_challenge_at: now + retry_interval };
            }
        }
    }

    pub fn is_pending(&self) -> bool {
        self.token.is_some()
    }

    #[inline]
    pub fn is_challenge_due(&self) -> bool {
        self.is_challenge_due
    }

    /// Returns the token to send to the candidate, if a challenge is due.
    #[inline]
    pub fn take_challenge(&mut self) -> Option<u64> {
        std::mem::take(&mut self.is_challenge_due).then_some(self.token?)
    }

    /// Returns whether `token` validates the candidate.
    pub fn on_response(&mut self, token: u64) -> bool {
        let is_valid = self.token == Some(token);
        if is_valid {
            *self = Self::default();
        }
        is_valid
    }
}
