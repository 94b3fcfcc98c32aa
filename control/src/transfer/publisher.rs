//! The publisher thread, which answers each request immediately and keeps no per-transfer state.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use braid_dataplane::lipsin::Payload;
use braid_dataplane::{DropReason, NodeRings};
use braid_transport::ReceivedPackets;
use braid_transport::fetch::{CHUNK_LEN, ChunkId};
use dpdk_gcm::Key;

use super::publication::Publication;
use super::shared::Transfers;
use super::wire::{self, ChunkRequest, FrameSender, MAX_REQUEST_CHUNKS, PathEndpoint};
use crate::manager::Hash;

/// The capacity of the ticket cache. An evicted ticket is added again by its next request.
const MAX_TICKETS: usize = 4096;
/// How often an idle thread wakes to close withdrawn files.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);

struct TicketState {
    endpoint: PathEndpoint,
    replay_window: ReceivedPackets,
    last_use_time: Instant,
}

struct Publisher<'a> {
    transfers: &'a Transfers,
    tickets: HashMap<u64, TicketState>,
    /// The publication table at `index_generation`, by hash.
    index: HashMap<Hash, Arc<Publication>>,
    index_generation: Option<u64>,
    sender: FrameSender<'a>,
    /// Counts the frames sent under all keys.
    nonce_counter: u64,
    read_buffer: Vec<u8>,
}

pub(super) fn run(transfers: &Transfers, rings: &NodeRings, sender: FrameSender) {
    let mut publisher = Publisher {
        transfers,
        tickets: HashMap::new(),
        index: HashMap::new(),
        index_generation: None,
        sender,
        nonce_counter: 0,
        read_buffer: vec![0; MAX_REQUEST_CHUNKS * CHUNK_LEN],
    };
    rings.request_queue.register_consumer();
    loop {
        publisher.update_index();
        if let Some(mut frame) = rings.request_queue.pop_frame() {
            publisher.handle_request(&mut frame).unwrap_or_else(|reason| transfers.count_drops(reason, 1));
        } else {
            publisher.sender.flush();
            std::thread::park_timeout(IDLE_POLL_INTERVAL);
        }
    }
}

impl Publisher<'_> {
    fn update_index(&mut self) {
        let table = self.transfers.lock_publications();
        if self.index_generation.replace(table.generation) != Some(table.generation) {
            self.index = table.by_name.values().map(|entry| (entry.content.hash, entry.clone())).collect();
        }
    }

    fn handle_request(&mut self, frame: &mut [u8]) -> Result<(), DropReason> {
        let ((ticket, counter), now) =
            (wire::parse_header(frame).ok_or(DropReason::Malformed)?, Instant::now());
        if self.tickets.len() > MAX_TICKETS
            && let Some((&least_recent, _)) = self.tickets.iter().min_by_key(|(_, state)| state.last_use_time)
        {
            self.tickets.remove(&least_recent);
        }
        let (state, body) = match self.tickets.entry(ticket) {
            Entry::Occupied(entry) => {
                let body = wire::decrypt_frame(&entry.get().endpoint.key, Payload::REQUEST, frame);
                (entry.into_mut(), body.ok_or(DropReason::AuthenticationFailed)?)
            }
            Entry::Vacant(entry) => {
                let key = Key::new(&self.transfers.secret.derive_ticket_key(ticket).0);
                let body = wire::decrypt_frame(&key, Payload::REQUEST, frame)
                    .ok_or(DropReason::AuthenticationFailed)?;
                let endpoint = PathEndpoint { ticket, key, route: Default::default() };
                let replay_window = ReceivedPackets::default();
                (entry.insert(TicketState { endpoint, replay_window, last_use_time: now }), body)
            }
        };
        if counter == u64::MAX || state.replay_window.is_replay(counter) {
            return Err(DropReason::Replayed);
        }
        state.replay_window.insert(Default::default(), counter, false);
        let request = ChunkRequest::parse(body).ok_or(DropReason::PeerError)?;
        let publication = self.index.get(&request.hash).ok_or(DropReason::NotPublished)?;
        (state.endpoint.route, state.last_use_time) = (request.reverse_route, now);

        let mut request_number = request.first_request_number;
        for (first_chunk, chunk_count) in request.iter_runs() {
            let mut chunks =
                publication.read_chunks(first_chunk, chunk_count, &mut self.read_buffer).chunks(CHUNK_LEN);
            for index in (first_chunk.index..=u8::MAX).take(chunk_count) {
                let (chunk, bytes) = (ChunkId { index, ..first_chunk }, chunks.next().unwrap_or_default());
                self.sender.send_data(&state.endpoint, self.nonce_counter, request_number, chunk, bytes);
                (self.nonce_counter, request_number) =
                    (self.nonce_counter + 1, request_number.wrapping_add(1));
            }
        }
        Ok(())
    }
}
