//! AWS-LC, for other processors than x86-64.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

/// An expanded key, which is wiped when dropped.
pub struct Key(LessSafeKey);

impl Key {
    /// Expands a key.
    pub fn new(key: &[u8; 32]) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("32 bytes are a key")))
    }

    /// The memory of the expanded key, for prefetching.
    pub fn as_storage(&self) -> &[impl Sized] {
        std::slice::from_ref(&self.0)
    }

    /// Encrypts in place, and writes the tag.
    pub fn seal(&self, nonce: &[u8; 12], text: &mut [u8], tag: &mut [u8; 16]) {
        let sealed =
            self.0.seal_in_place_separate_tag(Nonce::assume_unique_for_key(*nonce), Aad::empty(), text);
        tag.copy_from_slice(sealed.expect("a datagram is far below GCM's limit").as_ref());
    }

    /// Encrypts `plaintext` into `ciphertext`, and writes the tag.
    ///
    /// # Panics
    /// If their lengths differ.
    pub fn seal_into(&self, nonce: &[u8; 12], plaintext: &[u8], ciphertext: &mut [u8], tag: &mut [u8; 16]) {
        ciphertext.copy_from_slice(plaintext);
        self.seal(nonce, ciphertext, tag);
    }

    /// Decrypts in place, and returns whether the text is authentic. If not, it must not be used.
    #[must_use]
    pub fn open(&self, nonce: &[u8; 12], text: &mut [u8], tag: &[u8; 16]) -> bool {
        self.0
            .open_in_place_separate_tag(Nonce::assume_unique_for_key(*nonce), Aad::empty(), tag, text)
            .is_ok()
    }
}
