//! The Internet checksum (RFC 1071).

use fearless_simd::{Level, dispatch};

/// Sums `bytes` as 16-bit words in native byte order, without folding.
#[inline(always)]
pub fn sum_words(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    words.iter().chain([&last]).map(|word| u64::from(u32::from_ne_bytes(*word))).sum()
}

/// As [`sum_words`], with the CPU's widest vectors. It is faster from about 200 bytes.
#[inline]
pub fn sum_payload(bytes: &[u8]) -> u64 {
    dispatch!(Level::new(), _ => sum_words(bytes))
}

/// Folds and complements `sum`. The result is zero if `sum` includes a valid checksum.
#[inline]
pub fn fold_sum(sum: u64) -> [u8; 2] {
    let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (!(sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16).to_ne_bytes()
}

/// Updates `checksum` incrementally after one word has changed from `old` to `new` (RFC 1624).
#[inline]
pub fn update(checksum: [u8; 2], old: [u8; 2], new: [u8; 2]) -> [u8; 2] {
    let word = u16::from_ne_bytes;
    fold_sum(u64::from(!word(checksum)) + u64::from(!word(old)) + u64::from(word(new)))
}

/// Recomputes an IPv4 header's checksum.
#[inline]
pub fn update_ipv4_header(header: &mut [u8]) {
    header[10..12].fill(0);
    let checksum = fold_sum(sum_words(header));
    header[10..12].copy_from_slice(&checksum);
}
