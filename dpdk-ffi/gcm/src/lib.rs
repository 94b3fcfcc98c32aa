//! AES-256-GCM with no associated data.
//!
//! On x86-64 it comes from Intel's IPsec library, which DPDK depends on already, and which takes a
//! third less time for a datagram than AWS-LC.

#[cfg(any(test, not(target_arch = "x86_64")))]
mod aws_lc;
#[cfg(target_arch = "x86_64")]
mod ipsec_mb;

#[cfg(not(target_arch = "x86_64"))]
pub use aws_lc::Key;
#[cfg(target_arch = "x86_64")]
pub use ipsec_mb::Key;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_libraries_agree_and_reject_a_modified_nonce_or_tag() {
        let (key, reference_key) = (Key::new(&[7; 32]), aws_lc::Key::new(&[7; 32]));
        assert!(size_of_val(key.as_storage()) > 0 && size_of_val(reference_key.as_storage()) > 0);
        for len in (0..1600).chain([9000]) {
            let (plain, nonce): (Vec<u8>, _) = ((0..len).map(|index| index as u8).collect(), [len as u8; 12]);
            let [(mut text, mut tag), (mut expected, mut expected_tag)] =
                [(); 2].map(|()| (plain.clone(), [0; 16]));
            key.seal(&nonce, &mut text, &mut tag);
            reference_key.seal_into(&nonce, &plain, &mut expected, &mut expected_tag);
            assert_eq!((&text, tag), (&expected, expected_tag));
            text.fill(0);
            key.seal_into(&nonce, &plain, &mut text, &mut tag);
            assert_eq!((&text, tag), (&expected, expected_tag));
            assert!(
                reference_key.open(&nonce, &mut expected, &tag) && key.open(&nonce, &mut text.clone(), &tag)
            );

            assert!(!key.open(&[!nonce[0]; 12], &mut text.clone(), &tag));
            expected_tag[len % 16] ^= 1;
            assert!(!key.open(&nonce, &mut text.clone(), &expected_tag));
            assert!(key.open(&nonce, &mut text, &tag) && text == plain);
        }
    }
}
