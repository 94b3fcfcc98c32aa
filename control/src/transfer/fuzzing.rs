//! Exposes the parsers of mmTP's frames and of the transfer socket to the targets in `fuzz/`.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;

use braid_dataplane::lipsin::Payload;
use braid_transport::fetch::CHUNK_LEN;
use dpdk_gcm::Key;

use super::publication::Publication;
use super::{socket, wire};

/// One published file.
#[derive(Debug)]
pub struct Publisher(Publication);

impl Publisher {
    /// Hashes `file`.
    pub fn new(file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        Publication::new(file, size, |_| Ok(())).map(Self)
    }

    /// Reads the chunks that the request `frame` names, and returns their total length.
    pub fn read_requested_chunks(&self, key: &Key, frame: &mut [u8]) -> Option<usize> {
        let request = wire::ChunkRequest::parse(wire::decrypt_frame(key, Payload::REQUEST, frame)?)?;
        let mut buffer = vec![0; wire::MAX_REQUEST_CHUNKS * CHUNK_LEN];
        let runs = request.iter_runs();
        Some(
            runs.map(|(first_chunk, chunk_count)| {
                self.0.read_chunks(first_chunk, chunk_count, &mut buffer).len()
            })
            .sum(),
        )
    }
}

/// Returns the file bytes in a data `frame`.
pub fn decrypt_chunk<'a>(key: &Key, frame: &'a mut [u8]) -> Option<&'a [u8]> {
    wire::parse_data(wire::decrypt_frame(key, Payload::DATA, frame)?).map(|(_, _, bytes)| bytes)
}

/// Reads a client's request, as the node does.
pub fn receive_request(stream: &UnixStream) -> anyhow::Result<(socket::Request, Option<File>)> {
    socket::receive_request(stream)
}
