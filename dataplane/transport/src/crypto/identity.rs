//! Long-term keys: a node's X25519 key pair, and a pair of peers' pre-shared key. Their text form is base64.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::agreement;
use base64::prelude::*;
use rand::Rng;
use zeroize::Zeroizing;

/// A node's public key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct PublicKey(pub [u8; 32]);

/// A node's private key, which is zeroized on drop and never displayed. It is boxed, so that a move leaves no copy.
#[derive(Clone, PartialEq, Eq)]
pub struct PrivateKey(Box<Zeroizing<[u8; 32]>>);

/// A secret that two peers share. It has the text form of a private key.
#[derive(Clone, PartialEq, Eq)]
pub struct PresharedKey(PrivateKey);

/// Text that is not the base64 encoding of 32 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it does not hold a key of 44 base64 characters")]
pub struct MalformedKey;

fn decode_key(text: &str, key: &mut [u8; 32]) -> Result<(), MalformedKey> {
    let bytes = BASE64_STANDARD.decode(text.trim_start_matches('\u{feff}').trim()).map(Zeroizing::new);
    bytes
        .ok()
        .filter(|bytes| bytes.len() == key.len())
        .map(|bytes| key.copy_from_slice(&bytes))
        .ok_or(MalformedKey)
}

impl PrivateKey {
    /// Generates a random key.
    pub fn generate() -> Self {
        let mut key = Self(Box::default());
        rand::rng().fill_bytes(key.0.as_mut_slice());
        key
    }

    /// Derives the public key.
    pub fn public(&self) -> PublicKey {
        let key = agreement::PrivateKey::from_private_key(&agreement::X25519, self.as_bytes())
            .expect("any 32 bytes are a key");
        let public_key = key.compute_public_key().expect("X25519 cannot fail");
        PublicKey(public_key.as_ref().try_into().expect("X25519 keys have 32 bytes"))
    }

    /// The text form, for a key file.
    pub fn to_base64(&self) -> Zeroizing<String> {
        Zeroizing::new(BASE64_STANDARD.encode(self.as_bytes()))
    }

    /// The secret bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl PresharedKey {
    /// The secret bytes.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }
}

impl From<PrivateKey> for PresharedKey {
    fn from(key: PrivateKey) -> Self {
        Self(key)
    }
}

impl FromStr for PrivateKey {
    type Err = MalformedKey;

    fn from_str(text: &str) -> Result<Self, MalformedKey> {
        let mut key = Self(Box::default());
        decode_key(text, &mut key.0).map(|()| key)
    }
}

impl FromStr for PublicKey {
    type Err = MalformedKey;

    fn from_str(text: &str) -> Result<Self, MalformedKey> {
        let mut key = [0; 32];
        decode_key(text, &mut key).map(|()| Self(key))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey of {}", self.public())
    }
}

impl fmt::Debug for PresharedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PresharedKey")
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(self.0))
    }
}
