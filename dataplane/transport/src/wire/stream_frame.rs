//! The frame that carries stream data.
//!
//! ```text
//! 1 | has trailer (1 bit) | stream (10) | length (14) | offset (38) | data | [bytes to boundary (16)]
//! ```

use super::header::MAX_DATAGRAM_LEN;

const STREAM_FLAG: u64 = 1 << 63;
const TRAILER_FLAG: u64 = 1 << 62;
const OFFSET_MASK: u64 = (1 << StreamFrameHeader::OFFSET_BITS) - 1;

/// The position of a frame's data in its stream. A frame without data tells the receiver to skip to `offset`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StreamFrameHeader {
    /// The stream id.
    pub stream: u16,
    /// The offset of the first byte. Only the low [`StreamFrameHeader::OFFSET_BITS`] are sent.
    pub offset: u64,
    /// The distance from the end of the data to the next packet boundary. Unless zero, it is sent as a trailer.
    pub bytes_to_boundary: u16,
}

impl StreamFrameHeader {
    /// Enough that a datagram would have to be minutes late, at 10 Gbit/s, to be misplaced.
    pub const OFFSET_BITS: u32 = 38;
    /// The width of a stream id.
    pub const STREAM_BITS: u32 = 10;
    /// Bytes in front of the data.
    pub const LEN: usize = 8;
    /// Bytes after the data, if it ends inside a packet.
    pub const TRAILER_LEN: usize = 2;

    /// The length of this frame's trailer.
    #[inline(always)]
    pub fn trailer_len(&self) -> usize {
        if self.bytes_to_boundary == 0 { 0 } else { Self::TRAILER_LEN }
    }

    /// Whether `offset` equals this header's offset as far as the wire carries it.
    #[inline(always)]
    pub(crate) fn starts_at(&self, offset: u64) -> bool {
        (self.offset ^ offset) & OFFSET_MASK == 0
    }

    /// Encodes the part in front of `data_len` bytes of data.
    #[inline(always)]
    pub(crate) fn encode(&self, data_len: usize) -> [u8; Self::LEN] {
        let word = STREAM_FLAG
            | if self.bytes_to_boundary == 0 { 0 } else { TRAILER_FLAG }
            | u64::from(self.stream) << 52
            | (data_len as u64) << Self::OFFSET_BITS
            | self.offset & OFFSET_MASK;
        word.to_be_bytes()
    }

    /// Decodes a header and the length of its data. `read_trailer` gets that length, and is called if there is a trailer.
    #[inline(always)]
    pub(crate) fn decode(
        bytes: [u8; Self::LEN],
        read_trailer: impl FnOnce(usize) -> Option<[u8; Self::TRAILER_LEN]>,
    ) -> Option<(Self, usize)> {
        let word = Some(u64::from_be_bytes(bytes)).filter(|word| word & STREAM_FLAG != 0)?;
        let data_len = (word >> Self::OFFSET_BITS) as usize & MAX_DATAGRAM_LEN;
        let bytes_to_boundary = match word & TRAILER_FLAG {
            0 => 0,
            _ => Some(u16::from_be_bytes(read_trailer(data_len)?)).filter(|&count| count > 0)?,
        };
        let stream = (word >> 52) as u16 & ((1 << Self::STREAM_BITS) - 1);
        Some((Self { stream, offset: word & OFFSET_MASK, bytes_to_boundary }, data_len))
    }
}
