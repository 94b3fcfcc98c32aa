//! The handshake's message authentication codes. The context strings are part of the wire protocol.

use aws_lc_rs::constant_time::verify_slices_are_equal;

use crate::{PresharedKey, PublicKey};

/// A message authentication code, or a cookie.
pub type Mac = [u8; 16];

/// Keyed BLAKE3 of `message`, under a key derived from `secret` for `context`.
pub(super) fn compute_mac(context: &str, secret: &[u8], message: &[u8]) -> Mac {
    let hash = blake3::keyed_hash(&blake3::derive_key(context, secret), message);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Proves that the sender of Noise message 1 knows the responder's public key.
pub fn compute_mac1(responder: &PublicKey, noise: &[u8]) -> Mac {
    compute_mac("braid 1 address code", &responder.0, noise)
}

/// Proves that the sender of Noise message 1 has received `cookie` at its source address.
pub(super) fn compute_mac2(cookie: &Mac, noise: &[u8]) -> Mac {
    compute_mac("braid 1 cookie code", cookie, noise)
}

/// Proves that the holder of `preshared_key` has answered the initiation that had `mac1` with `payload`.
pub fn compute_response_proof(preshared_key: Option<&PresharedKey>, mac1: &Mac, payload: &[u8]) -> Mac {
    let secret = preshared_key.map_or(&[][..], |key| key.as_bytes());
    compute_mac("braid 2 response proof", secret, &[&mac1[..], payload].concat())
}

/// Compares in constant time.
pub(super) fn verify_mac(expected: &Mac, received: &Mac) -> bool {
    verify_slices_are_equal(expected, received).is_ok()
}
