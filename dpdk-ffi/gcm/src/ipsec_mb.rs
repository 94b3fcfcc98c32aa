//! Intel's IPsec library, which picks its vector instructions at run time.

use std::sync::Once;

use zeroize::Zeroize;

/// A unit of storage for the library's `gcm_key_data`, whose size depends on its version.
#[derive(Clone)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

unsafe extern "C" {
    safe static shim_gcm_schedule_size: usize;
    fn shim_gcm_init();
    fn shim_gcm_expand_key(key: &[u8; 32], schedule: *mut CacheLine);
    fn shim_gcm_seal(
        schedule: *const CacheLine,
        nonce: &[u8; 12],
        plaintext: *const u8,
        ciphertext: *mut u8,
        length: usize,
        tag: &mut [u8; 16],
    );
    fn shim_gcm_open(
        schedule: *const CacheLine,
        nonce: &[u8; 12],
        text: *mut u8,
        length: usize,
        tag: &mut [u8; 16],
    );
}

/// An expanded key, which is wiped when dropped.
pub struct Key(Box<[CacheLine]>);

impl Key {
    /// Expands a key.
    pub fn new(key: &[u8; 32]) -> Self {
        static STARTED: Once = Once::new();
        let mut schedule = vec![CacheLine([0; _]); shim_gcm_schedule_size.div_ceil(size_of::<CacheLine>())];
        // SAFETY: the library is started once, and `schedule` has the size that it expects.
        unsafe {
            STARTED.call_once(|| shim_gcm_init());
            shim_gcm_expand_key(key, schedule.as_mut_ptr());
        }
        Self(schedule.into())
    }

    /// The memory of the expanded key, for prefetching.
    #[inline]
    pub fn as_storage(&self) -> &[impl Sized] {
        &self.0
    }

    /// Encrypts in place, and writes the tag.
    #[inline]
    pub fn seal(&self, nonce: &[u8; 12], text: &mut [u8], tag: &mut [u8; 16]) {
        let (length, text) = (text.len(), text.as_mut_ptr());
        // SAFETY: a key exists only once the library has started, and the length is the slice's.
        unsafe { shim_gcm_seal(self.0.as_ptr(), nonce, text, text, length, tag) }
    }

    /// Encrypts `plaintext` into `ciphertext`, and writes the tag.
    ///
    /// # Panics
    /// If their lengths differ.
    #[inline]
    pub fn seal_into(&self, nonce: &[u8; 12], plaintext: &[u8], ciphertext: &mut [u8], tag: &mut [u8; 16]) {
        assert_eq!(plaintext.len(), ciphertext.len());
        // SAFETY: as for `seal`.
        unsafe {
            shim_gcm_seal(
                self.0.as_ptr(),
                nonce,
                plaintext.as_ptr(),
                ciphertext.as_mut_ptr(),
                plaintext.len(),
                tag,
            )
        }
    }

    /// Decrypts in place, and returns whether the text is authentic. If not, it must not be used.
    #[inline]
    #[must_use]
    pub fn open(&self, nonce: &[u8; 12], text: &mut [u8], tag: &[u8; 16]) -> bool {
        // If the library rejects the call and writes nothing, the tags differ.
        let mut expected = tag.map(|byte| !byte);
        // SAFETY: as for `seal`.
        unsafe { shim_gcm_open(self.0.as_ptr(), nonce, text.as_mut_ptr(), text.len(), &mut expected) }
        let difference = u128::from_ne_bytes(expected) ^ u128::from_ne_bytes(*tag);
        // A single word that is opaque to the optimizer, so that timing does not reveal which bits differ.
        std::hint::black_box(difference as u64 | (difference >> 64) as u64) == 0
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|line| line.0.zeroize());
    }
}
