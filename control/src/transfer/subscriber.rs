//! The subscriber thread, which runs the paths of every fetch and does no disk I/O.

use std::collections::HashMap;
use std::thread;

use braid_dataplane::lipsin::{Payload, SourceRoute};
use braid_dataplane::{DropReason, NodeRings};
use braid_transport::fetch::{ChunkId, Fetch, FetchPathId};
use braid_transport::{ControllerKind, Duration, Group, Instant};
use crossbeam::channel::{Receiver, Sender};
use dpdk_gcm::Key;

use super::shared::Transfers;
use super::wire::{self, CHUNK_ID_LEN, ChunkRequest, FrameSender, MAX_REQUEST_CHUNKS, PathEndpoint};
use crate::manager::{Hash, PublisherOffer};

const MAX_FRAMES_PER_ITERATION: usize = 256;
/// The bounds of the sleep between iterations while a fetch runs. The minimum lets requests share a frame.
const MIN_SLEEP: Duration = Duration::from_micros(100);
const MAX_SLEEP: Duration = Duration::from_millis(1);
/// How often late frames are discarded while no fetch runs.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A command from a download to this thread.
#[derive(Debug)]
pub(super) struct Command {
    pub fetch_id: u64,
    pub action: FetchAction,
}

#[derive(Debug)]
pub(super) enum FetchAction {
    Start { hash: Hash, offers: Vec<PublisherOffer>, events: Sender<FetchEvent> },
    RequestPiece { piece: u32, len: usize },
    CloseSource(usize),
    Stop,
}

/// An event from this thread to a download. A source is an index into the fetch's offers.
#[derive(Debug)]
pub(super) enum FetchEvent {
    PieceReceived { source: usize, piece: u32, bytes: Vec<u8> },
    SourceStalled(usize),
}

pub(super) fn run(
    transfers: &Transfers,
    rings: &NodeRings,
    commands: &Receiver<Command>,
    mut sender: FrameSender,
) {
    let (mut subscriber, start_time) = (Subscriber::default(), std::time::Instant::now());
    let read_clock = || Instant::ZERO + start_time.elapsed().into();
    loop {
        let mut frame_count = 0;
        for mut frame in std::iter::from_fn(|| rings.data_queue.pop_frame()).take(MAX_FRAMES_PER_ITERATION) {
            subscriber
                .handle_frame(read_clock(), &mut frame)
                .unwrap_or_else(|reason| transfers.count_drops(reason, 1));
            frame_count += 1;
        }
        let now = read_clock();
        commands.try_iter().for_each(|command| subscriber.execute_command(now, command));
        let next_timeout =
            subscriber.fetches.values_mut().map(|fetch| fetch.poll_once(now, &mut sender)).min();
        sender.flush();
        match next_timeout {
            _ if frame_count == MAX_FRAMES_PER_ITERATION => {}
            Some(_) if frame_count > 0 => thread::sleep(MIN_SLEEP.into()),
            Some(timeout) => thread::sleep((timeout - now).clamp(MIN_SLEEP, MAX_SLEEP).into()),
            None => {
                if let Ok(command) = commands.recv_timeout(IDLE_POLL_INTERVAL.into()) {
                    subscriber.execute_command(read_clock(), command);
                }
            }
        }
    }
}

/// One path of a fetch, and the chunk requests that are batched for its next frame.
struct FetchPath {
    endpoint: PathEndpoint,
    reverse_route: SourceRoute,
    first_request_number: u64,
    batched_chunks: Vec<[u8; CHUNK_ID_LEN]>,
    nonce_counter: u64,
}

impl FetchPath {
    fn flush_requests(&mut self, hash: Hash, sender: &mut FrameSender) {
        if !self.batched_chunks.is_empty() {
            let request = ChunkRequest {
                hash,
                reverse_route: self.reverse_route,
                first_request_number: self.first_request_number,
                chunks: &self.batched_chunks,
            };
            sender.send_request(&self.endpoint, self.nonce_counter, &request);
            self.nonce_counter += 1;
            self.batched_chunks.clear();
        }
    }
}

struct ActiveFetch {
    fetch: Fetch,
    hash: Hash,
    /// Indexed by source, then by path.
    paths: Vec<Vec<FetchPath>>,
    events: Sender<FetchEvent>,
}

impl ActiveFetch {
    /// Sends the requests that are due, and returns the next timeout.
    fn poll_once(&mut self, now: Instant, sender: &mut FrameSender) -> Instant {
        self.fetch.send_requests(now, |FetchPathId { source, path }, request_number, chunk: ChunkId| {
            let path = &mut self.paths[source][path];
            path.first_request_number = request_number - path.batched_chunks.len() as u64;
            path.batched_chunks.push(wire::encode_chunk_id(chunk));
            if path.batched_chunks.len() == MAX_REQUEST_CHUNKS {
                path.flush_requests(self.hash, sender);
            }
        });
        self.paths.iter_mut().flatten().for_each(|path| path.flush_requests(self.hash, sender));
        if let Some(source) = self.fetch.close_stalled_source(now) {
            // A download that has dropped its receiver has already sent `Stop`.
            let _ = self.events.send(FetchEvent::SourceStalled(source));
        }
        self.fetch.next_timeout(now)
    }
}

#[derive(Default)]
struct Subscriber {
    fetches: HashMap<u64, ActiveFetch>,
    /// The fetch ID and path of each ticket.
    tickets: foldhash::HashMap<u64, (u64, FetchPathId)>,
}

impl Subscriber {
    fn execute_command(&mut self, now: Instant, Command { fetch_id, action }: Command) {
        match (action, self.fetches.get_mut(&fetch_id)) {
            (FetchAction::Start { hash, offers, events }, _) => {
                self.start_fetch(now, fetch_id, hash, &offers, events)
            }
            (FetchAction::RequestPiece { piece, len }, Some(active)) => {
                active.fetch.request_piece(piece, len)
            }
            (FetchAction::CloseSource(source), Some(active)) => active.fetch.close_source(source),
            _ => {
                self.fetches.remove(&fetch_id);
                self.tickets.retain(|_, (id, _)| *id != fetch_id);
            }
        }
    }

    fn start_fetch(
        &mut self,
        now: Instant,
        fetch_id: u64,
        hash: Hash,
        offers: &[PublisherOffer],
        events: Sender<FetchEvent>,
    ) {
        let (mut paths, mut groups) = (Vec::new(), Vec::new());
        for (source, PublisherOffer { credentials, .. }) in offers.iter().enumerate() {
            paths.push(Vec::from_iter(credentials.iter().enumerate().map(|(path, credential)| {
                let (ticket, key) = (credential.ticket, Key::new(&credential.key.0));
                self.tickets.insert(ticket, (fetch_id, FetchPathId { source, path }));
                FetchPath {
                    endpoint: PathEndpoint { ticket, key, route: credential.path.forward },
                    reverse_route: credential.path.reverse,
                    first_request_number: 0,
                    batched_chunks: Vec::new(),
                    nonce_counter: 0,
                }
            })));
            groups.push(
                credentials.iter().map(|credential| Group::new(credential.path.group.into())).collect(),
            );
        }
        let fetch = Fetch::new(now, ControllerKind::Auto, &groups);
        self.fetches.insert(fetch_id, ActiveFetch { fetch, hash, paths, events });
    }

    fn handle_frame(&mut self, now: Instant, frame: &mut [u8]) -> Result<(), DropReason> {
        let (ticket, _) = wire::parse_header(frame).ok_or(DropReason::Malformed)?;
        let (fetch_id, path_id) = *self.tickets.get(&ticket).ok_or(DropReason::UnknownKey)?;
        let active = self.fetches.get_mut(&fetch_id).ok_or(DropReason::UnknownKey)?;
        let key = &active.paths[path_id.source][path_id.path].endpoint.key;
        let body = wire::decrypt_frame(key, Payload::DATA, frame).ok_or(DropReason::AuthenticationFailed)?;
        let (request_number, chunk, bytes) = wire::parse_data(body).ok_or(DropReason::PeerError)?;
        if let Some(bytes) = active.fetch.on_chunk(now, path_id, request_number, chunk, bytes) {
            let _ = active.events.send(FetchEvent::PieceReceived {
                source: path_id.source,
                piece: chunk.piece,
                bytes,
            });
        }
        Ok(())
    }
}
