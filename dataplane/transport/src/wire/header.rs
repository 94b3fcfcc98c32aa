//! The cleartext header of a datagram: a key id and a truncated packet number.

/// Bytes in front of the ciphertext.
pub const HEADER_LEN: usize = 8;
/// Bytes of the authentication tag.
pub const TAG_LEN: usize = 16;
/// The largest datagram, limited by the width of a stream frame's length field.
pub const MAX_DATAGRAM_LEN: usize = (1 << 14) - 1;

/// Identifies a path within its session, at both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct PathId(u8);

impl PathId {
    /// The number of paths that each end may initiate.
    pub const PER_SIDE: usize = 16;
    /// The number of ids.
    pub const COUNT: usize = 2 * Self::PER_SIDE;

    /// Path `number` of the end that has the higher or the lower public key.
    pub fn new(has_higher_key: bool, number: u8) -> Self {
        Self::from_bits(u8::from(has_higher_key) << 4 | number & 0xf)
    }

    pub(crate) fn from_bits(bits: u8) -> Self {
        Self(bits % Self::COUNT as u8)
    }

    /// The path's number among its initiator's paths.
    pub fn number(self) -> u8 {
        self.0 & 0xf
    }

    /// The index into a table of [`PathId::COUNT`] entries.
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

/// Identifies a shard within its session, at both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ShardId(u8);

impl ShardId {
    /// The number of ids.
    pub const COUNT: usize = 16;
    /// The shard that every session has.
    pub const FIRST: Self = Self(0);

    /// The ids of a session with `shard_count` shards.
    pub fn iter(shard_count: u8) -> impl Iterator<Item = Self> {
        (0..shard_count).take(Self::COUNT).map(Self)
    }

    /// The index into a table of shards.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Identifies a receive key. The receiver chooses it, and decodes the peer, path and shard without a lookup.
///
/// From the top bit: 1, the peer's index (14 bits), the path (5), the shard (4) and a generation (8).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyId(u32);

impl KeyId {
    /// The number of peer indices.
    pub const MAX_PEERS: usize = 1 << 14;
    /// The first bit of a datagram. It is clear in a handshake message.
    const DATAGRAM_FLAG: u32 = 1 << 31;
    const SHARD_MASK: u32 = 0xf << 8;

    /// Creates the id for a peer's index and path. `generation` distinguishes the path's keys.
    pub fn new(peer_index: u16, path: PathId, generation: u8) -> Self {
        Self::from_bits(u32::from(peer_index) << 17 | u32::from(path.0) << 12 | u32::from(generation))
    }

    /// Decodes an id from a handshake message.
    pub fn from_bits(bits: u32) -> Self {
        Self(bits | Self::DATAGRAM_FLAG)
    }

    /// Reads the id at the start of `datagram`. Returns `None` for a handshake message or a runt.
    #[inline]
    pub fn from_datagram(datagram: &[u8]) -> Option<Self> {
        let bits = u32::from_be_bytes(*datagram.first_chunk()?);
        (bits & Self::DATAGRAM_FLAG != 0).then_some(Self(bits))
    }

    /// The wire encoding.
    pub fn to_bits(self) -> u32 {
        self.0
    }

    /// The receiver's index for the peer.
    #[inline]
    pub fn peer_index(self) -> u16 {
        ((self.0 & !Self::DATAGRAM_FLAG) >> 17) as u16
    }

    /// The path that the key belongs to.
    #[inline]
    pub fn path(self) -> PathId {
        PathId::from_bits((self.0 >> 12) as u8)
    }

    /// The shard that the key belongs to.
    #[inline]
    pub fn shard(self) -> ShardId {
        ShardId(((self.0 & Self::SHARD_MASK) >> 8) as u8)
    }

    /// The id of the key that `shard` derives from the same handshake.
    pub fn with_shard(self, shard: ShardId) -> Self {
        Self(self.0 & !Self::SHARD_MASK | u32::from(shard.0) << 8)
    }
}

/// Returns the non-negative number nearest to `expected` whose low `bit_count` bits are `truncated`
/// (RFC 9000, appendix A.3).
#[inline]
pub(crate) fn expand_truncated(truncated: u64, bit_count: u32, expected: u64) -> Option<u64> {
    let distance = ((truncated.wrapping_sub(expected) << (64 - bit_count)) as i64) >> (64 - bit_count);
    expected.checked_add_signed(distance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expansion_crosses_the_wraparound_in_both_directions() {
        assert_eq!(expand_truncated(2, 32, 0xffff_fffe), Some(0x1_0000_0002));
        assert_eq!(expand_truncated(0xffff_fffe, 32, 0x1_0000_0002), Some(0xffff_fffe));
        assert_eq!(expand_truncated(0xffff_fffe, 32, 2), None);
    }

    #[test]
    fn key_id_encodes_peer_path_and_shard() {
        let path = PathId::new(true, 15);
        let id = KeyId::from_datagram(&KeyId::new(16_383, path, 0xff).to_bits().to_be_bytes()).unwrap();
        for shard in ShardId::iter(u8::MAX) {
            let shard_id = id.with_shard(shard);
            assert_eq!((shard_id.peer_index(), shard_id.path(), shard_id.shard()), (16_383, path, shard));
            assert_eq!(shard_id.with_shard(ShardId::FIRST), id);
        }
        assert_eq!(KeyId::from_datagram(&[1, 0, 0, 0]), None);
    }
}
