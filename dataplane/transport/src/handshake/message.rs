//! The cleartext envelope of handshake messages.

use super::mac::{Mac, compute_mac1, compute_mac2};
use crate::{KeyId, PublicKey};

const INITIATION: u8 = 1;
const RESPONSE: u8 = 2;
const CONFIRMATION: u8 = 3;
const COOKIE_REPLY: u8 = 4;
const VERSION_RESPONSE: u8 = 5;

/// A handshake message. The formats are the same in every protocol version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message<'a> {
    /// Starts a handshake.
    Initiation {
        /// Proves that the sender knows the responder's public key.
        mac1: Mac,
        /// Proves that the sender can receive at its source address. It is zero without a cookie.
        mac2: Mac,
        /// Noise message 1.
        noise: &'a [u8],
    },
    /// Accepts an initiation.
    Response {
        /// The initiator's key id.
        receiver: KeyId,
        /// Noise message 2.
        noise: &'a [u8],
    },
    /// Proves that the initiator has derived the keys, and so that its initiation was not replayed.
    Confirmation {
        /// The responder's key id.
        receiver: KeyId,
        /// A MAC under the new keys.
        proof: Mac,
    },
    /// Asks the initiator to retry with a cookie.
    CookieReply {
        /// Identifies the initiation.
        mac1: Mac,
        /// The key for `mac2`.
        cookie: Mac,
    },
    /// Rejects an initiation of a later protocol version, whose key id the responder cannot parse.
    VersionResponse {
        /// Identifies the initiation.
        mac1: Mac,
        /// Noise message 2, whose payload is the responder's version.
        noise: &'a [u8],
    },
}

impl<'a> Message<'a> {
    /// Wraps Noise message 1 for `responder`.
    pub fn new_initiation(responder: &PublicKey, noise: &'a [u8], cookie: Option<&Mac>) -> Self {
        let mac2 = cookie.map(|cookie| compute_mac2(cookie, noise)).unwrap_or_default();
        Self::Initiation { mac1: compute_mac1(responder, noise), mac2, noise }
    }

    /// Returns `None` for a truncated message or an unknown type.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&message_type, body) = bytes.split_first()?;
        let split_mac = |bytes: &'a [u8]| bytes.split_first_chunk::<16>().map(|(mac, rest)| (*mac, rest));
        let split_key_id =
            || body.split_first_chunk().map(|(id, rest)| (KeyId::from_bits(u32::from_be_bytes(*id)), rest));
        match message_type {
            INITIATION => {
                let (mac1, rest) = split_mac(body)?;
                split_mac(rest).map(|(mac2, noise)| Self::Initiation { mac1, mac2, noise })
            }
            RESPONSE => split_key_id().map(|(receiver, noise)| Self::Response { receiver, noise }),
            CONFIRMATION => {
                let (receiver, rest) = split_key_id()?;
                split_mac(rest).map(|(proof, _)| Self::Confirmation { receiver, proof })
            }
            COOKIE_REPLY => {
                let (mac1, rest) = split_mac(body)?;
                split_mac(rest).map(|(cookie, _)| Self::CookieReply { mac1, cookie })
            }
            VERSION_RESPONSE => split_mac(body).map(|(mac1, noise)| Self::VersionResponse { mac1, noise }),
            _ => None,
        }
    }

    /// The wire encoding.
    pub fn encode(self) -> Vec<u8> {
        match self {
            Self::Initiation { mac1, mac2, noise } => [&[INITIATION][..], &mac1, &mac2, noise].concat(),
            Self::Response { receiver, noise } => {
                [&[RESPONSE][..], &receiver.to_bits().to_be_bytes(), noise].concat()
            }
            Self::Confirmation { receiver, proof } => {
                [&[CONFIRMATION][..], &receiver.to_bits().to_be_bytes(), &proof].concat()
            }
            Self::CookieReply { mac1, cookie } => [&[COOKIE_REPLY][..], &mac1, &cookie].concat(),
            Self::VersionResponse { mac1, noise } => [&[VERSION_RESPONSE][..], &mac1, noise].concat(),
        }
    }
}
