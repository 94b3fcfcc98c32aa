//! mmTP's frames, which `docs/protocol.md` specifies.

use braid_dataplane::lipsin::{Header, PAYLOAD_OFFSET, Payload, SourceRoute, ZFilter};
use braid_dataplane::{DropReason, NodeRings};
use braid_transport::fetch::ChunkId;
use dpdk_ffi::{Burst, MAX_BURST, Mbuf, Pool};
use dpdk_gcm::Key;

use super::shared::Transfers;
use crate::manager::Hash;

pub(super) const MAX_REQUEST_CHUNKS: usize = 64;
pub(super) const CHUNK_ID_LEN: usize = 5;
/// The cleartext header: the ticket and the nonce counter.
const HEADER_LEN: usize = 16;
const TAG_LEN: usize = 16;

fn build_nonce(payload: Payload, counter: u64) -> [u8; 12] {
    let mut nonce = [payload.0; 12];
    nonce[4..].copy_from_slice(&counter.to_be_bytes());
    nonce
}

/// Returns the ticket and the nonce counter of `frame`.
pub(super) fn parse_header(frame: &[u8]) -> Option<(u64, u64)> {
    let (ticket, remaining) = frame.get(PAYLOAD_OFFSET..)?.split_first_chunk()?;
    Some((u64::from_be_bytes(*ticket), u64::from_be_bytes(*remaining.first_chunk()?)))
}

/// Decrypts `frame` in place, and returns its body if it is authentic.
pub(super) fn decrypt_frame<'a>(key: &Key, payload: Payload, frame: &'a mut [u8]) -> Option<&'a [u8]> {
    let (_, counter) = parse_header(frame)?;
    let (body, tag) = frame[PAYLOAD_OFFSET + HEADER_LEN..].split_last_chunk_mut()?;
    key.open(&build_nonce(payload, counter), body, tag).then_some(body)
}

pub(super) fn encode_chunk_id(ChunkId { piece, index }: ChunkId) -> [u8; CHUNK_ID_LEN] {
    let [a, b, c, d] = piece.to_be_bytes();
    [a, b, c, d, index]
}

fn decode_chunk_id(&[a, b, c, d, index]: &[u8; CHUNK_ID_LEN]) -> ChunkId {
    ChunkId { piece: u32::from_be_bytes([a, b, c, d]), index }
}

/// The body of a request frame.
#[derive(Debug)]
pub(super) struct ChunkRequest<'a> {
    pub hash: Hash,
    pub reverse_route: SourceRoute,
    /// The request number of `chunks[0]`. The others follow consecutively.
    pub first_request_number: u64,
    pub chunks: &'a [[u8; CHUNK_ID_LEN]],
}

impl<'a> ChunkRequest<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let (hash, remaining) = body.split_first_chunk()?;
        let (&[table, hops, zfilter @ ..], remaining) = remaining.split_first_chunk::<34>()?;
        let (first_request_number, remaining) = remaining.split_first_chunk()?;
        let (chunks, _) = remaining.as_chunks();
        (chunks.len() <= MAX_REQUEST_CHUNKS).then_some(Self {
            hash: Hash(*hash),
            reverse_route: SourceRoute { table, hop_limit: hops, zfilter: ZFilter(zfilter) },
            first_request_number: u64::from_be_bytes(*first_request_number),
            chunks,
        })
    }

    /// Yields the first chunk and the length of each run of consecutive chunks within a piece.
    pub fn iter_runs(&self) -> impl Iterator<Item = (ChunkId, usize)> {
        let runs = self.chunks.chunk_by(|a, b| a[..4] == b[..4] && a[4].checked_add(1) == Some(b[4]));
        runs.map(|run| (decode_chunk_id(&run[0]), run.len()))
    }
}

/// Returns the request number, chunk ID and file bytes in the `body` of a data frame.
pub(super) fn parse_data(body: &[u8]) -> Option<(u64, ChunkId, &[u8])> {
    let (request_number, remaining) = body.split_first_chunk()?;
    let (chunk_id, bytes) = remaining.split_first_chunk()?;
    Some((u64::from_be_bytes(*request_number), decode_chunk_id(chunk_id), bytes))
}

/// One end of a path between a subscriber and a publisher.
pub(super) struct PathEndpoint {
    pub ticket: u64,
    pub key: Key,
    /// The source route to the other end.
    pub route: SourceRoute,
}

/// Encrypts frames, and passes them to a worker in bursts.
///
/// A `counter` must never repeat for one key and frame type, because it is the nonce.
pub(super) struct FrameSender<'a> {
    transfers: &'a Transfers,
    rings: &'a NodeRings,
    pool: Pool,
    free_mbufs: Burst,
    pending_frames: Burst,
}

impl<'a> FrameSender<'a> {
    pub fn new(transfers: &'a Transfers, rings: &'a NodeRings, pool: Pool) -> Self {
        Self { transfers, rings, pool, free_mbufs: Burst::default(), pending_frames: Burst::default() }
    }

    pub fn send_request(&mut self, endpoint: &PathEndpoint, counter: u64, request: &ChunkRequest) {
        let route = &request.reverse_route;
        let body = [
            &request.hash.0[..],
            &[route.table, route.hop_limit],
            &route.zfilter.0,
            &request.first_request_number.to_be_bytes(),
            request.chunks.as_flattened(),
        ];
        self.send_frame(endpoint, Payload::REQUEST, counter, &body);
    }

    pub fn send_data(
        &mut self,
        endpoint: &PathEndpoint,
        counter: u64,
        request_number: u64,
        chunk: ChunkId,
        bytes: &[u8],
    ) {
        let body = [&request_number.to_be_bytes()[..], &encode_chunk_id(chunk), bytes];
        self.send_frame(endpoint, Payload::DATA, counter, &body);
    }

    pub fn flush(&mut self) {
        let frame_count = self.pending_frames.len();
        if frame_count > 0 && !self.rings.send_lipsin_frames(std::mem::take(&mut self.pending_frames)) {
            self.transfers.count_drops(DropReason::RingFull, frame_count);
        }
    }

    /// Queues one frame whose body is the concatenation of `body_parts`.
    fn send_frame(&mut self, endpoint: &PathEndpoint, payload: Payload, counter: u64, body_parts: &[&[u8]]) {
        let Some(mut frame) = self.allocate_mbuf() else {
            return self.transfers.count_drops(DropReason::NoBuffer, 1);
        };
        frame.resize(
            PAYLOAD_OFFSET + HEADER_LEN + body_parts.iter().map(|part| part.len()).sum::<usize>() + TAG_LEN,
        );
        Header { route: endpoint.route, payload }.write(&mut frame);
        let mut offset = PAYLOAD_OFFSET;
        for part in [&endpoint.ticket.to_be_bytes()[..], &counter.to_be_bytes()].iter().chain(body_parts) {
            frame[offset..offset + part.len()].copy_from_slice(part);
            offset += part.len();
        }
        let (body, tag) = frame[PAYLOAD_OFFSET + HEADER_LEN..]
            .split_last_chunk_mut()
            .expect("the frame's length includes the tag");
        endpoint.key.seal(&build_nonce(payload, counter), body, tag);
        self.pending_frames.push(frame);
        if self.pending_frames.is_full() {
            self.flush();
        }
    }

    fn allocate_mbuf(&mut self) -> Option<Mbuf> {
        if self.free_mbufs.is_empty() {
            self.pool.allocate_bulk(&mut self.free_mbufs, MAX_BURST);
        }
        self.free_mbufs.pop()
    }
}
