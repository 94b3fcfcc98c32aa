//! The units in which a file is fetched.

/// Bytes in a piece, the unit of verification.
pub const PIECE_LEN: usize = 256 << 10;
/// Bytes in a chunk, which fills a fabric frame of the usual MTU.
pub const CHUNK_LEN: usize = 1368;

/// Identifies a chunk of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ChunkId {
    /// The piece's index in the file.
    pub piece: u32,
    /// The chunk's index in the piece.
    pub index: u8,
}

impl ChunkId {
    /// Requests an empty response.
    pub const PROBE: Self = Self { piece: u32::MAX, index: 0 };
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PieceRequest {
    pub piece: u32,
    pub len: usize,
}
