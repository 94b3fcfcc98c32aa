//! The files that a node publishes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::ensure;
use blake3::hazmat::ChainingValue;
use braid_transport::fetch::{CHUNK_LEN, ChunkId, PIECE_LEN};

use super::pieces::{PieceLayout, compute_root_hash};
use crate::manager::{ContentId, MAX_PUBLICATIONS};

/// An open file with its piece hashes.
#[derive(Debug)]
pub(crate) struct Publication {
    pub content: ContentId,
    file: File,
    hash_list: Vec<ChainingValue>,
}

impl Publication {
    /// Hashes the first `size` bytes of `file`, and passes the number of bytes read so far to `report_progress`.
    pub(super) fn new(
        file: File,
        size: u64,
        mut report_progress: impl FnMut(u64) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (layout, mut buffer, mut hash_list) = (PieceLayout::new(size), vec![0; PIECE_LEN], Vec::new());
        for piece in layout.data_pieces() {
            let (range, bytes) = (layout.get_byte_range(piece), &mut buffer[..layout.get_piece_len(piece)]);
            file.read_exact_at(bytes, range.start)?;
            report_progress(range.end)?;
            hash_list.push(layout.hash_piece(piece, bytes));
        }
        Ok(Self { content: ContentId { hash: compute_root_hash(&hash_list), size }, file, hash_list })
    }

    /// Reads up to `chunk_count` chunks of one piece, starting at `first_chunk`.
    pub(super) fn read_chunks<'a>(
        &'a self,
        first_chunk: ChunkId,
        chunk_count: usize,
        buffer: &'a mut [u8],
    ) -> &'a [u8] {
        let layout = PieceLayout::new(self.content.size);
        let range = layout.get_byte_range(first_chunk.piece);
        let start = range.end.min(range.start + u64::from(first_chunk.index) * CHUNK_LEN as u64);
        let len = (chunk_count * CHUNK_LEN).min((range.end - start) as usize);
        if !layout.data_pieces().contains(&first_chunk.piece) {
            return &self.hash_list.as_flattened()[start as usize..][..len];
        }
        // A truncated or unreadable file yields zeros, which fail verification, so the subscriber drops this node.
        if self.file.read_exact_at(&mut buffer[..len], start).is_err() {
            buffer[..len].fill(0);
        }
        &buffer[..len]
    }
}

/// A node's publications, by name.
#[derive(Debug)]
pub(crate) struct PublicationTable {
    /// Changes with every insertion and removal.
    pub generation: u64,
    pub by_name: BTreeMap<String, Arc<Publication>>,
}

impl PublicationTable {
    pub(super) fn new() -> Self {
        Self { generation: rand::random(), by_name: BTreeMap::new() }
    }

    /// Adds or replaces the publication `name`. Fails if the table is full.
    pub(super) fn insert(&mut self, name: String, publication: Publication) -> anyhow::Result<()> {
        ensure!(
            self.by_name.len() < MAX_PUBLICATIONS || self.by_name.contains_key(&name),
            "this node already publishes the maximum of {MAX_PUBLICATIONS} files; withdraw one"
        );
        self.by_name.insert(name, Arc::new(publication));
        self.generation = self.generation.wrapping_add(1);
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<ContentId> {
        let publication = self.by_name.remove(name)?;
        self.generation = self.generation.wrapping_add(1);
        Some(publication.content)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn piece_hashes_merge_into_blake3_hash_of_file() {
        for size in [
            0,
            1,
            PIECE_LEN - 1,
            PIECE_LEN,
            PIECE_LEN + 1,
            2 * PIECE_LEN,
            3 * PIECE_LEN + 1025,
            5 * PIECE_LEN,
            8 * PIECE_LEN + 1,
        ] {
            let (mut file, bytes) = (
                tempfile::tempfile().unwrap(),
                (0..size).map(|offset| (offset % 251) as u8).collect::<Vec<_>>(),
            );
            file.write_all(&bytes).unwrap();
            let content = Publication::new(file, size as u64, |_| Ok(())).unwrap().content;
            assert_eq!(content.hash.to_string(), blake3::hash(&bytes).to_string(), "{size}");
        }
    }
}
