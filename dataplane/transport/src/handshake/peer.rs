//! The handshake state of one peer, in both roles.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rand::RngExt;
use rand::rngs::StdRng;

use super::config::{EndpointConfig, PeerConfig, PeerLimits};
use super::initiator::{AddressRequest, Attempt, InitiatorState};
use super::mac::{Mac, compute_mac1, compute_response_proof, verify_mac};
use super::message::Message;
use super::noise::Noise;
use super::output::{EstablishedPath, Event, HandshakeError, Output, PeerFault, Transmit};
use super::path_record::PathRecord;
use super::payload::{Features, InitiationPayload, PathParameters, SenderParameters, VERSION};
use super::responder::{PendingResponse, ResponderState};
use super::session_ids::{SessionIds, Transition};
use crate::{Instant, KeyId, PathEvent, PathId, ShardId};

/// An authenticated initiation.
pub(super) struct Incoming<A> {
    pub noise: Noise,
    pub mac1: Mac,
    pub payload: InitiationPayload,
    pub address: A,
    pub source: Option<SocketAddr>,
}

/// A peer of an [`Endpoint`](super::Endpoint). Changes that the caller makes here yield no events.
#[derive(Debug)]
pub struct PeerState<A> {
    index: u16,
    config: PeerConfig,
    limits: PeerLimits,
    /// Whether the local public key is the higher one, which selects the ids of the paths that this end initiates.
    has_higher_key: bool,
    session_ids: SessionIds,
    /// The peer's `max_shards` in the current session's first handshake. A later one cannot move flows between shards.
    remote_max_shards: Option<u8>,
    /// The source of the current session's first handshake, if the peer initiated it at a listener.
    initiator_address: Option<SocketAddr>,
    /// The last key generation of each path. It starts at a random value.
    key_generations: [u8; PathId::COUNT],
    paths: BTreeMap<PathId, PathRecord>,
    initiators: BTreeMap<PathId, InitiatorState<A>>,
    responder: ResponderState<A>,
}

impl<A: Copy> PeerState<A> {
    pub(super) fn new(index: u16, config: PeerConfig, has_higher_key: bool, rng: &mut StdRng) -> Self {
        Self {
            index,
            config,
            limits: PeerLimits::default(),
            has_higher_key,
            session_ids: SessionIds::new(rng.random()),
            remote_max_shards: None,
            initiator_address: None,
            key_generations: rng.random(),
            paths: BTreeMap::new(),
            initiators: BTreeMap::new(),
            responder: ResponderState::new(),
        }
    }

    pub(super) fn config(&self) -> &PeerConfig {
        &self.config
    }

    /// Sets the limits for the peer's later handshakes.
    pub fn set_limits(&mut self, limits: PeerLimits) {
        self.limits = limits;
    }

    /// The id of path `number` among those that this end initiates.
    pub fn local_path_id(&self, number: u8) -> PathId {
        PathId::new(self.has_higher_key, number)
    }

    fn is_local_path(&self, path: PathId) -> bool {
        path == self.local_path_id(path.number())
    }

    /// Adds a path for this end to initiate, or replaces its parameters for later handshakes.
    /// `path` must be a [`PeerState::local_path_id`].
    pub fn set_path(&mut self, now: Instant, path: PathId, parameters: PathParameters) {
        match self.initiators.get_mut(&path) {
            Some(initiator) => initiator.parameters = parameters,
            None => drop(self.initiators.insert(path, InitiatorState::new(now, parameters))),
        }
    }

    /// Stops initiating a path. The peer closes it at the next handshake on another path.
    pub fn remove_path(&mut self, path: PathId) {
        self.initiators.remove(&path);
        self.paths.remove(&path);
    }

    /// Initiates a path again from a newly resolved address, after the caller has closed it in the session.
    pub fn restart_path(&mut self, now: Instant, path: PathId) {
        if let Some(initiator) = self.initiators.get_mut(&path) {
            initiator.restart_handshake(now);
            self.paths.remove(&path);
        }
    }

    /// Suspends or resumes a path. A suspended path keeps its id, but is otherwise treated as removed.
    pub fn set_suspended(&mut self, path: PathId, is_suspended: bool) {
        if let Some(initiator) = self.initiators.get_mut(&path) {
            initiator.is_suspended = is_suspended;
        }
    }

    /// The address of the last handshake that this end completed as the initiator of `path`.
    pub fn established_address(&self, path: PathId) -> Option<A> {
        self.initiators.get(&path)?.established_address()
    }

    /// Makes a handshake due on every path that this end initiates, which sends their parameters to the peer.
    pub fn request_handshakes(&mut self, now: Instant) {
        self.initiators.values_mut().for_each(|initiator| initiator.request_handshake(now));
    }

    /// Takes an event from [`Session::poll_event`](crate::Session::poll_event) of `shard`, and returns the event of
    /// the whole path that it causes.
    pub fn handle_path_event(
        &mut self,
        now: Instant,
        path: PathId,
        shard: ShardId,
        event: PathEvent,
    ) -> Option<PathEvent> {
        let record = self.paths.get_mut(&path)?;
        let event = record.merge_event(shard, event)?;
        if let Some(initiator) = self.initiators.get_mut(&path) {
            initiator.handle_path_event(now, event, record.is_up());
        }
        Some(event)
    }

    pub(super) fn is_initiator(&self) -> bool {
        !self.initiators.is_empty()
    }

    pub(super) fn is_under_load(&self) -> bool {
        self.responder.is_under_load()
    }

    /// Sends the initiations that are due, and discards unconfirmed responses that have expired.
    pub(super) fn handle_timeout(
        &mut self,
        now: Instant,
        local: &EndpointConfig,
        rng: &mut StdRng,
        resolve: &mut impl FnMut(AddressRequest) -> Option<A>,
        output: &mut Output<A>,
    ) {
        self.responder.discard_expired(now);
        let is_due = |initiator: &InitiatorState<A>| {
            let role = initiator.parameters.settings.role;
            initiator
                .is_attempt_due(now, || self.paths.values().any(|path| path.is_up() && path.role() < role))
        };
        let due_paths: Vec<_> = self
            .initiators
            .iter()
            .filter(|(_, initiator)| is_due(initiator))
            .map(|(&path, _)| path)
            .collect();
        for path in due_paths {
            output.transmits.extend(self.create_initiation(now, path, local, rng, resolve));
        }
    }

    fn create_initiation(
        &mut self,
        now: Instant,
        path: PathId,
        local: &EndpointConfig,
        rng: &mut StdRng,
        resolve: &mut impl FnMut(AddressRequest) -> Option<A>,
    ) -> Option<Transmit<A>> {
        let (peer_index, is_up) = (self.index, self.paths.get(&path).is_some_and(PathRecord::is_up));
        let address =
            self.initiators.get_mut(&path)?.select_address(is_up, rng, |attempt_count, source_port| {
                resolve(AddressRequest { peer_index, path, attempt_count, source_port })
            })?;
        let key_id = self.allocate_key_id(path);
        let active = self.initiators.iter().filter(|(_, initiator)| !initiator.is_suspended);
        let open_paths = active.fold(0, |bits, (path, _)| bits | 1 << path.number());
        let initiator = self.initiators.get_mut(&path)?;
        initiator.start_retry_timer(now);
        let payload = InitiationPayload {
            sender: SenderParameters {
                session_id: self.session_ids.local(),
                key_id,
                features: local.features,
                max_shards: self.config.max_shards,
            },
            open_paths,
            purpose: self.config.purpose,
            path: initiator.parameters.clone(),
        };
        let responder = &self.config.public_key;
        let mut noise = Noise::new_initiator(&local.private_key, responder);
        let ciphertext = noise.write_message(&payload.encode())?;
        let mac1 = compute_mac1(responder, &ciphertext);
        initiator.push_attempt(Attempt { noise, key_id, address, mac1, sent_at: now });
        let message = Message::new_initiation(responder, &ciphertext, initiator.cookie()).encode();
        Some(Transmit { destination: address, message, initiated_path: Some((peer_index, path)) })
    }

    /// Responds to an initiation, without changing the session.
    pub(super) fn handle_initiation(
        &mut self,
        now: Instant,
        incoming: Incoming<A>,
        features: Features,
        output: &mut Output<A>,
    ) -> Result<(), HandshakeError> {
        let Incoming { mut noise, mac1, payload: initiation, address, source } = incoming;
        let remote_id = initiation.sender.key_id;
        if !self.is_path_allowed(remote_id.path(), initiation.open_paths) {
            return Err(HandshakeError::PathRefused);
        }
        let key_id = self.allocate_key_id(remote_id.path());
        let session_ids = self.session_ids.propose_ids(initiation.sender.session_id);
        let preshared_key = self.config.preshared_key.as_ref();
        let max_shards = self.config.max_shards;
        let mut payload =
            SenderParameters { session_id: session_ids.local, key_id, features, max_shards }.encode();
        payload.extend(compute_response_proof(preshared_key, &mac1, &payload));
        let ciphertext = noise.write_message(&payload).ok_or(HandshakeError::Malformed)?;
        let (keys, expected_proof) = noise.derive_keys(key_id, remote_id, preshared_key);
        self.responder.push_response(PendingResponse {
            session_ids,
            keys,
            expected_proof,
            initiation,
            address,
            source,
            sent_at: now,
        });
        output.push_reply(address, Message::Response { receiver: remote_id, noise: &ciphertext });
        Ok(())
    }

    /// Whether `path` is the peer's to initiate, and among the first `max_paths` of its `open_paths`.
    fn is_path_allowed(&self, path: PathId, open_paths: u16) -> bool {
        let bit = 1 << path.number();
        let lower_path_count = (open_paths & (bit - 1)).count_ones();
        !self.is_local_path(path) && open_paths & bit != 0 && lower_path_count < self.limits.max_paths.into()
    }

    pub(super) fn handle_response(
        &mut self,
        now: Instant,
        key_id: KeyId,
        noise: &[u8],
        features: Features,
        output: &mut Output<A>,
    ) -> Result<(), HandshakeError> {
        let path = key_id.path();
        let initiator = self.initiators.get_mut(&path).ok_or(HandshakeError::Unexpected)?;
        let (attempt, payload) = initiator
            .read_response(|attempt| attempt.key_id == key_id, noise)
            .ok_or(HandshakeError::Unexpected)?;
        let (payload, proof) = payload.split_last_chunk().ok_or(HandshakeError::Malformed)?;
        let sender = SenderParameters::parse(payload)
            .filter(|sender| sender.key_id.path() == path)
            .ok_or(HandshakeError::Malformed)?;
        let preshared_key = self.config.preshared_key.as_ref();
        let is_proof_valid =
            verify_mac(&compute_response_proof(preshared_key, &attempt.mac1, payload), proof);
        let (keys, proof) = attempt.noise.derive_keys(key_id, sender.key_id, preshared_key);
        let confirmation = Message::Confirmation { receiver: sender.key_id, proof };
        if !is_proof_valid {
            // The confirmation fails to verify in turn, so the responder also reports the mismatch.
            output.push_reply(attempt.address, confirmation);
            output.push_event(self.index, Event::Fault(PeerFault::PresharedKeyMismatch));
            return Err(HandshakeError::AuthenticationFailed);
        }

        let transition = self.session_ids.on_response(sender.session_id);
        self.responder.discard_other_sessions(&self.session_ids);
        if transition != Transition::Continued {
            self.reset_session(now, output);
            return Ok(());
        }
        initiator.complete_attempt(now, attempt.address, attempt.sent_at);
        let parameters = initiator.parameters.clone();
        let established = EstablishedPath {
            keys,
            address: attempt.address,
            is_responder: false,
            features: features & sender.features,
            max_shards: self.record_max_shards(sender.max_shards),
            parameters,
        };
        self.establish_path(established, output);
        output.push_reply(attempt.address, confirmation);
        Ok(())
    }

    pub(super) fn handle_confirmation(
        &mut self,
        now: Instant,
        key_id: KeyId,
        proof: &Mac,
        features: Features,
        output: &mut Output<A>,
    ) -> Result<(), HandshakeError> {
        let PendingResponse { session_ids, keys, initiation, address, source, .. } =
            self.responder.take_confirmed(key_id, proof).inspect_err(|&error| {
                if error == HandshakeError::AuthenticationFailed {
                    output.push_event(self.index, Event::InvalidConfirmation);
                }
            })?;
        let transition = self.session_ids.on_confirmation(session_ids);
        if transition == Transition::ReplacedByDisplacedProcess {
            output.push_event(
                self.index,
                Event::Fault(PeerFault::DuplicateKey([self.initiator_address, source])),
            );
        }
        if transition != Transition::Continued {
            self.reset_session(now, output);
        }
        self.initiator_address = self.initiator_address.or(source);
        self.responder.discard_other_sessions(&self.session_ids);

        for number in (0..PathId::PER_SIDE as u8).filter(|number| initiation.open_paths & 1 << number == 0) {
            let path = PathId::new(!self.has_higher_key, number);
            if self.paths.remove(&path).is_some() {
                output.push_event(self.index, Event::PathClosed(path));
            }
        }
        let (mut parameters, features) = (initiation.path, features & initiation.sender.features);
        if let Some(group) = &mut parameters.settings.group {
            group.weight = group.weight.min(self.limits.max_weight);
        }
        let max_shards = self.record_max_shards(initiation.sender.max_shards);
        self.establish_path(
            EstablishedPath { keys, address, is_responder: true, features, max_shards, parameters },
            output,
        );
        Ok(())
    }

    fn find_initiator(&mut self, mac1: &Mac) -> Option<&mut InitiatorState<A>> {
        self.initiators
            .values_mut()
            .find(|initiator| initiator.attempts().any(|attempt| attempt.mac1 == *mac1))
    }

    /// Returns whether the reply is for one of this peer's attempts.
    pub(super) fn handle_cookie_reply(&mut self, now: Instant, mac1: &Mac, cookie: Mac) -> bool {
        self.find_initiator(mac1).map(|initiator| initiator.handle_cookie(now, cookie)).is_some()
    }

    /// Returns whether the response is authentic, and for one of this peer's attempts.
    pub(super) fn handle_version_response(
        &mut self,
        mac1: &Mac,
        noise: &[u8],
        output: &mut Output<A>,
    ) -> bool {
        let version = self
            .find_initiator(mac1)
            .and_then(|initiator| initiator.read_response(|attempt| attempt.mac1 == *mac1, noise))
            .and_then(|(_, payload)| payload.first().copied())
            .filter(|&version| version != VERSION);
        if let Some(version) = version {
            output.push_event(self.index, Event::Fault(PeerFault::VersionMismatch(version)));
        }
        version.is_some()
    }

    /// Returns the next key id for `path` that is neither installed nor part of a handshake in progress.
    fn allocate_key_id(&mut self, path: PathId) -> KeyId {
        let installed = self.paths.get(&path).into_iter().flat_map(PathRecord::key_ids);
        let attempts = self.initiators.get(&path).into_iter().flat_map(InitiatorState::attempts);
        let used_ids: Vec<_> =
            installed.chain(attempts.map(|attempt| attempt.key_id)).chain(self.responder.key_ids()).collect();
        let generation = &mut self.key_generations[path.index()];
        // The loop ends, because the limits on those lists add up to fewer than 256 ids.
        loop {
            *generation = generation.wrapping_add(1);
            let key_id = KeyId::new(self.index, path, *generation);
            if !used_ids.contains(&key_id) {
                return key_id;
            }
        }
    }

    fn record_max_shards(&mut self, remote_max_shards: u8) -> [u8; 2] {
        [self.config.max_shards, *self.remote_max_shards.get_or_insert(remote_max_shards)]
    }

    fn establish_path(&mut self, established: EstablishedPath<A>, output: &mut Output<A>) {
        let (key_id, role) = (established.keys.local_id, established.parameters.settings.role);
        self.paths.entry(key_id.path()).or_default().record_handshake(
            key_id,
            role,
            established.shard_count(),
        );
        output.push_event(self.index, Event::PathEstablished(Box::new(established)));
    }

    /// Discards the session's state, which the peer no longer shares.
    fn reset_session(&mut self, now: Instant, output: &mut Output<A>) {
        output.push_event(self.index, Event::SessionReset);
        self.paths.clear();
        (self.initiator_address, self.remote_max_shards) = (None, None);
        self.initiators.values_mut().for_each(|initiator| initiator.restart_handshake(now));
    }
}
