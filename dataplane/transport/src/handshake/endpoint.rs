//! Filters and authenticates incoming messages, and dispatches them to peers.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::config::{EndpointConfig, PeerConfig};
use super::cookie::{CookieChecker, CookieVerdict};
use super::initiator::AddressRequest;
use super::mac::{Mac, compute_mac1, verify_mac};
use super::message::Message;
use super::noise::Noise;
use super::output::{Event, HandshakeError, Output, PeerFault, Transmit};
use super::payload::{InitiationPayload, VERSION, find_return_route};
use super::peer::{Incoming, PeerState};
use super::replay_filter::ReplayFilter;
use super::responder::CONFIRMATION_TIMEOUT;
use crate::{Instant, PublicKey};

/// How a message arrived.
#[derive(Clone, Copy)]
pub enum Arrival<'a, A> {
    /// At a UDP port that accepts initiations.
    Listener {
        /// The address for replies.
        reply_to: A,
        /// The sender's UDP address.
        source: SocketAddr,
        /// Whether handshake messages are queueing up, so that initiations need a cookie.
        is_under_load: bool,
    },
    /// On a source-routed network. The function converts an initiation's return route to the address for replies.
    /// There are no cookies, because the route is only known after decryption.
    SourceRouted(&'a dyn Fn(&[u8]) -> Option<A>),
    /// At a port that does not accept initiations.
    InitiatorPort,
}

impl<A: Copy> Arrival<'_, A> {
    fn find_reply_address(&self, payload: &[u8]) -> Option<A> {
        match self {
            Self::Listener { reply_to, .. } => Some(*reply_to),
            Self::SourceRouted(resolve) => resolve(find_return_route(payload)?),
            Self::InitiatorPort => None,
        }
    }
}

/// The handshakes of one node with all its peers.
///
/// After a `handle_*` call, drain [`Endpoint::poll_event`] and then [`Endpoint::poll_transmit`]. In that order, keys
/// are installed before the confirmation makes the peer use them.
#[derive(Debug)]
pub struct Endpoint<A> {
    config: EndpointConfig,
    public_key: PublicKey,
    peers: BTreeMap<u16, PeerState<A>>,
    /// Peer indices by public key and purpose.
    indices: BTreeMap<(PublicKey, u8), u16>,
    /// The peers that had paths to initiate at the last timeout. On a hub, this keeps the search for an
    /// unauthenticated reply's `mac1` short.
    initiator_indices: Vec<u16>,
    cookie_checker: CookieChecker,
    replay_filter: ReplayFilter,
    /// Cookies are required until this time, because a peer has many unconfirmed responses.
    under_load_until: Instant,
    rng: StdRng,
    output: Output<A>,
}

impl<A: Copy> Endpoint<A> {
    /// Creates an endpoint without peers. `seed` determines session ids, key ids, source ports and cookies, so
    /// outside a simulation it must be random and secret.
    pub fn new(now: Instant, config: EndpointConfig, seed: [u8; 32]) -> Self {
        let mut rng = StdRng::from_seed(seed);
        Self {
            public_key: config.private_key.public(),
            config,
            peers: BTreeMap::new(),
            indices: BTreeMap::new(),
            initiator_indices: Vec::new(),
            cookie_checker: CookieChecker::new(now, &mut rng),
            replay_filter: ReplayFilter::new(now),
            under_load_until: now,
            rng,
            output: Output::new(),
        }
    }

    /// The node's public key.
    pub fn public_key(&self) -> PublicKey {
        self.public_key
    }

    /// Adds a peer, in place of any at `index`. Key ids carry `index`, so it must be below
    /// [`KeyId::MAX_PEERS`](crate::KeyId::MAX_PEERS).
    pub fn insert_peer(&mut self, index: u16, config: PeerConfig) -> &mut PeerState<A> {
        self.remove_peer(index);
        self.indices.insert((config.public_key, config.purpose), index);
        let has_higher_key = self.public_key > config.public_key;
        self.peers.entry(index).or_insert(PeerState::new(index, config, has_higher_key, &mut self.rng))
    }

    /// Removes a peer with its handshakes in progress.
    pub fn remove_peer(&mut self, index: u16) {
        if let Some(peer) = self.peers.remove(&index) {
            self.indices.remove(&(peer.config().public_key, peer.config().purpose));
        }
    }

    /// The peer at `index`.
    pub fn peer_mut(&mut self, index: u16) -> Option<&mut PeerState<A>> {
        self.peers.get_mut(&index)
    }

    /// Returns the next event, with the index of its peer.
    pub fn poll_event(&mut self) -> Option<(u16, Event<A>)> {
        self.output.events.pop_front()
    }

    /// Returns the next message to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit<A>> {
        self.output.transmits.pop_front()
    }

    /// Starts the handshakes that are due, and discards expired state. Call it periodically.
    /// If `resolve` returns `None`, the path stays due.
    pub fn handle_timeout(&mut self, now: Instant, mut resolve: impl FnMut(AddressRequest) -> Option<A>) {
        self.replay_filter.discard_expired(now);
        self.initiator_indices.clear();
        for (&index, peer) in &mut self.peers {
            peer.handle_timeout(now, &self.config, &mut self.rng, &mut resolve, &mut self.output);
            self.initiator_indices.extend(peer.is_initiator().then_some(index));
        }
    }

    /// Processes a received message.
    pub fn handle_message(
        &mut self,
        now: Instant,
        arrival: Arrival<A>,
        bytes: &[u8],
    ) -> Result<(), HandshakeError> {
        let features = self.config.features;
        match Message::parse(bytes).ok_or(HandshakeError::Malformed)? {
            Message::Initiation { mac1, mac2, noise } => {
                self.filter_initiation(now, arrival, mac1, &mac2, noise)
            }
            Message::Response { receiver, noise } => {
                let peer = self.peers.get_mut(&receiver.peer_index()).ok_or(HandshakeError::Unexpected)?;
                peer.handle_response(now, receiver, noise, features, &mut self.output)
            }
            Message::Confirmation { receiver, proof } => {
                let peer = self.peers.get_mut(&receiver.peer_index()).ok_or(HandshakeError::Unexpected)?;
                peer.handle_confirmation(now, receiver, &proof, features, &mut self.output)
            }
            Message::CookieReply { mac1, cookie } => {
                self.dispatch_to_initiators(|peer, _| peer.handle_cookie_reply(now, &mac1, cookie))
            }
            Message::VersionResponse { mac1, noise } => {
                self.dispatch_to_initiators(|peer, output| peer.handle_version_response(&mac1, noise, output))
            }
        }
    }

    /// Passes a reply that has no key id to each initiating peer, until `handle` returns true.
    fn dispatch_to_initiators(
        &mut self,
        mut handle: impl FnMut(&mut PeerState<A>, &mut Output<A>) -> bool,
    ) -> Result<(), HandshakeError> {
        let is_handled = |index| self.peers.get_mut(index).is_some_and(|peer| handle(peer, &mut self.output));
        self.initiator_indices.iter().any(is_handled).then_some(()).ok_or(HandshakeError::Unexpected)
    }

    /// Runs the checks that need no public-key operation, and then processes the initiation.
    fn filter_initiation(
        &mut self,
        now: Instant,
        arrival: Arrival<A>,
        mac1: Mac,
        mac2: &Mac,
        noise: &[u8],
    ) -> Result<(), HandshakeError> {
        if matches!(arrival, Arrival::InitiatorPort) || self.replay_filter.contains(&mac1) {
            return Err(HandshakeError::Unexpected);
        }
        // A non-empty `noise` makes the initiation longer than a cookie reply, which rules out amplification.
        if noise.is_empty() || !verify_mac(&compute_mac1(&self.public_key, noise), &mac1) {
            return Err(HandshakeError::AuthenticationFailed);
        }
        if let Arrival::Listener { reply_to, source, is_under_load } = arrival
            && (is_under_load || now < self.under_load_until)
        {
            match self.cookie_checker.check_initiation(now, source, noise, mac2, &mut self.rng) {
                CookieVerdict::Accept => {}
                CookieVerdict::RateLimited => return Err(HandshakeError::RateLimited),
                CookieVerdict::RequireCookie(cookie) => {
                    self.output.push_reply(reply_to, Message::CookieReply { mac1, cookie });
                    return Ok(());
                }
            }
        }
        self.handle_initiation(now, arrival, mac1, noise)
    }

    fn handle_initiation(
        &mut self,
        now: Instant,
        arrival: Arrival<A>,
        mac1: Mac,
        ciphertext: &[u8],
    ) -> Result<(), HandshakeError> {
        let mut noise = Noise::new_responder(&self.config.private_key);
        let bytes = noise.read_message(ciphertext).ok_or(HandshakeError::AuthenticationFailed)?;
        let public_key = noise.remote_key().ok_or(HandshakeError::AuthenticationFailed)?;
        let reply_address = arrival.find_reply_address(&bytes);
        if let Some(&version) = bytes.first().filter(|&&version| version != VERSION) {
            return Err(self.reject_version(public_key, version, noise, mac1, reply_address));
        }

        let payload = InitiationPayload::parse(&bytes).ok_or(HandshakeError::Malformed)?;
        let peer = (self.indices.get(&(public_key, payload.purpose)))
            .and_then(|index| self.peers.get_mut(index))
            .ok_or(HandshakeError::UnknownPeer)?;
        let source = if let Arrival::Listener { source, .. } = arrival { Some(source) } else { None };
        let is_valid =
            (source.is_none() || payload.purpose == 0) && (self.config.validate_parameters)(&payload.path);
        let address = reply_address.filter(|_| is_valid).ok_or(HandshakeError::PathRefused)?;
        let incoming = Incoming { noise, mac1, payload, address, source };
        peer.handle_initiation(now, incoming, self.config.features, &mut self.output)?;
        self.replay_filter.insert(mac1);
        if peer.is_under_load() {
            self.under_load_until = now + CONFIRMATION_TIMEOUT;
        }
        Ok(())
    }

    /// Reports `version` for every peer with `public_key`, and answers if it is later than the local version.
    fn reject_version(
        &mut self,
        public_key: PublicKey,
        version: u8,
        mut noise: Noise,
        mac1: Mac,
        reply_address: Option<A>,
    ) -> HandshakeError {
        let mut indices = self.indices.range((public_key, 0)..=(public_key, u8::MAX)).peekable();
        if indices.peek().is_none() {
            return HandshakeError::UnknownPeer;
        }
        for (_, &index) in indices {
            self.output.push_event(index, Event::Fault(PeerFault::VersionMismatch(version)));
        }
        self.replay_filter.insert(mac1);
        if version > VERSION
            && let Some(address) = reply_address
            && let Some(ciphertext) = noise.write_message(&[VERSION])
        {
            self.output.push_reply(address, Message::VersionResponse { mac1, noise: &ciphertext });
        }
        HandshakeError::UnsupportedVersion
    }
}
