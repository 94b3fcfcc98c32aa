//! Keys and packet protection.

mod identity;
mod key_ring;

pub use identity::{MalformedKey, PresharedKey, PrivateKey, PublicKey};
pub(crate) use key_ring::KeyRing;
pub use key_ring::PathKeys;
