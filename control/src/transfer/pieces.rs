//! Divides a file into pieces whose BLAKE3 chaining values merge into the file's hash.
//!
//! The list of piece hashes is fetched like the file, as additional pieces that follow its last one.

use std::ops::Range;

use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use braid_transport::fetch::PIECE_LEN;

use crate::manager::Hash;

/// The maximum file size. Its hash list takes 64 MB.
pub(super) const MAX_FILE_SIZE: u64 = 512 << 30;

/// Maps piece indices to byte ranges, for a file of a given size.
#[derive(Debug, Clone, Copy)]
pub(super) struct PieceLayout {
    file_size: u64,
}

impl PieceLayout {
    pub fn new(file_size: u64) -> Self {
        Self { file_size }
    }

    /// The indices of the file's pieces.
    pub fn data_pieces(self) -> Range<u32> {
        0..self.file_size.div_ceil(PIECE_LEN as u64) as u32
    }

    /// The indices of the hash list's pieces.
    pub fn hash_list_pieces(self) -> Range<u32> {
        let start = self.data_pieces().end;
        start..start + self.hash_list_size().div_ceil(PIECE_LEN as u64) as u32
    }

    /// The bytes of `piece` within the file or the hash list. The range is empty if there is no such piece.
    pub fn get_byte_range(self, piece: u32) -> Range<u64> {
        let (index, size) = piece
            .checked_sub(self.data_pieces().end)
            .map_or((piece, self.file_size), |index| (index, self.hash_list_size()));
        let start = u64::from(index) * PIECE_LEN as u64;
        start.min(size)..size.min(start + PIECE_LEN as u64)
    }

    pub fn get_piece_len(self, piece: u32) -> usize {
        self.get_byte_range(piece).count()
    }

    /// The hash list entry for `piece`. For a file of one piece, that is the file's hash.
    pub fn hash_piece(self, piece: u32, bytes: &[u8]) -> ChainingValue {
        if self.data_pieces().len() == 1 {
            return blake3::hash(bytes).into();
        }
        blake3::Hasher::new()
            .set_input_offset(self.get_byte_range(piece).start)
            .update(bytes)
            .finalize_non_root()
    }

    fn hash_list_size(self) -> u64 {
        self.data_pieces().len() as u64 * size_of::<ChainingValue>() as u64
    }
}

/// The hash of the file whose pieces have the hashes in `hash_list`.
pub(super) fn compute_root_hash(hash_list: &[ChainingValue]) -> Hash {
    Hash(match hash_list {
        [] => blake3::hash(&[]).into(),
        [only] => *only,
        _ => {
            let [left, right] = hash_subtrees(hash_list);
            hazmat::merge_subtrees_root(&left, &right, Mode::Hash).into()
        }
    })
}

/// The chaining values of the left and right subtree. `hash_list` has at least two entries.
fn hash_subtrees(hash_list: &[ChainingValue]) -> [ChainingValue; 2] {
    let (left, right) = hash_list.split_at(hash_list.len().next_power_of_two() / 2);
    [left, right].map(|subtree| match subtree {
        [only] => *only,
        _ => {
            let [left, right] = hash_subtrees(subtree);
            hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    })
}
