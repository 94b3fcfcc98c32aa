//! A set of 256 bits: one link's ID, or the union of many.

use std::fmt;
use std::ops::{BitOr, BitOrAssign};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A link ID or a zFilter. It is written as 64 hex digits, in the order of the bytes in a frame.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ZFilter(pub [u8; 32]);

impl ZFilter {
    /// Bits in a filter.
    pub const BITS: u32 = 256;
    /// The maximum number of set bits in a frame's zFilter. More would cause too many false positives.
    pub const MAX_FILL: u32 = Self::BITS / 2;

    /// This filter with one more bit set.
    pub fn with_bit(mut self, bit: u8) -> Self {
        self.0[usize::from(bit / 8)] |= 1 << (bit % 8);
        self
    }

    #[inline(always)]
    pub(super) fn words(&self) -> [u64; 4] {
        std::array::from_fn(|word| u64::from_ne_bytes(self.0.as_chunks().0[word]))
    }

    /// The number of set bits.
    #[inline(always)]
    pub fn count_ones(&self) -> u32 {
        self.words().iter().map(|word| word.count_ones()).sum()
    }

    /// Whether every bit of `id` is set here.
    #[inline]
    pub fn contains(&self, id: &Self) -> bool {
        *self | *id == *self
    }
}

impl BitOr for ZFilter {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|byte| self.0[byte] | other.0[byte]))
    }
}

impl BitOrAssign for ZFilter {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl fmt::Display for ZFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for ZFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ZFilter {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.to_lowercase().trim_start_matches("0x")).map(Self)
    }
}
