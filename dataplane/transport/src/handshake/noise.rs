//! Noise IK, and the derivation of a path's keys.
//!
//! Ephemeral keys come from the operating system and not from the endpoint's seed, which would outlive them and so
//! defeat forward secrecy. No behaviour depends on their values.

use std::fmt;

use snow::params::NoiseParams;
use snow::{Builder, HandshakeState};
use zeroize::Zeroizing;

use super::mac::{Mac, compute_mac};
use crate::{KeyId, PathKeys, PresharedKey, PrivateKey, PublicKey, ShardId};

const PATTERN: &str = "Noise_IK_25519_AESGCM_SHA256";
const PROLOGUE: &[u8] = b"braid";
/// An upper bound on a Noise message and on its payload.
const MAX_MESSAGE_LEN: usize = 1200;

/// One end of a Noise handshake in progress.
#[derive(Debug)]
pub struct Noise(Box<HandshakeState>);

impl Noise {
    /// Creates the initiator's state.
    pub fn new_initiator(private_key: &PrivateKey, responder: &PublicKey) -> Self {
        Self::build_state(private_key, |builder| builder.remote_public_key(&responder.0)?.build_initiator())
    }

    /// Creates the responder's state.
    pub fn new_responder(private_key: &PrivateKey) -> Self {
        Self::build_state(private_key, Builder::build_responder)
    }

    fn build_state<'a>(
        private_key: &'a PrivateKey,
        build: impl FnOnce(Builder<'a>) -> Result<HandshakeState, snow::Error>,
    ) -> Self {
        let state = PATTERN.parse::<NoiseParams>().and_then(|pattern| {
            build(Builder::new(pattern).prologue(PROLOGUE)?.local_private_key(private_key.as_bytes())?)
        });
        Self(Box::new(state.expect("the pattern is supported and has its keys")))
    }

    /// Encrypts `payload` as the next message. Returns `None` if it is too long.
    pub fn write_message(&mut self, payload: &[u8]) -> Option<Vec<u8>> {
        let mut message = [0; MAX_MESSAGE_LEN];
        self.0.write_message(payload, &mut message).ok().map(|len| message[..len].to_vec())
    }

    /// Returns the payload of an authentic message. Any other message leaves the state unchanged.
    pub fn read_message(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let mut payload = [0; MAX_MESSAGE_LEN];
        self.0.read_message(message, &mut payload).ok().map(|len| payload[..len].to_vec())
    }

    pub(super) fn remote_key(&self) -> Option<PublicKey> {
        self.0.get_remote_static()?.try_into().ok().map(PublicKey)
    }

    /// Derives the path's keys, and the proof that the confirmation carries.
    pub fn derive_keys(
        mut self,
        local_id: KeyId,
        remote_id: KeyId,
        preshared_key: Option<&PresharedKey>,
    ) -> (KeyMaterial, Mac) {
        let mut split = Zeroizing::new(<[_; 2]>::from(self.0.dangerously_get_raw_split()));
        if let Some(secret) = preshared_key {
            split.iter_mut().for_each(|half| *half = blake3::keyed_hash(secret.as_bytes(), half).into());
        }
        let [send_key, receive_key] = if self.0.is_initiator() { [0, 1] } else { [1, 0] }
            .map(|index| Zeroizing::new(blake3::derive_key("braid 1 datagram key", &split[index])));
        let proof = compute_mac("braid 1 confirmation", &split[0], &[]);
        (KeyMaterial { local_id, remote_id, send_key, receive_key }, proof)
    }
}

/// The output of one handshake, before AES key expansion.
pub struct KeyMaterial {
    /// The id that the peer sends to.
    pub local_id: KeyId,
    /// The id that this end sends to.
    pub remote_id: KeyId,
    /// The key for outgoing datagrams.
    pub send_key: Zeroizing<[u8; 32]>,
    /// The key for incoming datagrams.
    pub receive_key: Zeroizing<[u8; 32]>,
}

impl KeyMaterial {
    /// Expands the keys of the first shard for [`Session::install_keys`](crate::Session::install_keys).
    pub fn to_path_keys(&self) -> PathKeys {
        self.derive_shard_keys(ShardId::FIRST)
    }

    /// Derives the keys of `shard`. Shards number their packets independently, so no two may have the same key.
    pub fn derive_shard_keys(&self, shard: ShardId) -> PathKeys {
        let [send_key, receive_key] = [&self.send_key, &self.receive_key].map(|key| match shard {
            ShardId::FIRST => key.clone(),
            _ => {
                let secret = Zeroizing::new([&key[..], &[shard.index() as u8]].concat());
                Zeroizing::new(blake3::derive_key("braid 2 shard key", &secret))
            }
        });
        PathKeys::new(
            self.local_id.with_shard(shard),
            self.remote_id.with_shard(shard),
            &send_key,
            &receive_key,
        )
    }
}

impl fmt::Debug for KeyMaterial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyMaterial").field("local_id", &self.local_id).finish_non_exhaustive()
    }
}
