//! What an endpoint reports to its caller.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::message::Message;
use super::noise::KeyMaterial;
use super::payload::{Features, PathParameters};
use crate::PathId;

/// A message to send.
#[derive(Debug, Clone)]
pub struct Transmit<A> {
    /// Where to send it.
    pub destination: A,
    /// The encoded [`Message`].
    pub message: Vec<u8>,
    /// The peer index and path, if the message is an initiation.
    pub initiated_path: Option<(u16, PathId)>,
}

/// A change in a peer's state.
#[derive(Debug)]
pub enum Event<A> {
    /// A path has new keys.
    PathEstablished(Box<EstablishedPath<A>>),
    /// The peer no longer uses a path that it initiated.
    PathClosed(PathId),
    /// The peer has discarded its session. The caller must discard its own, with all paths.
    SessionReset,
    /// A confirmation has an invalid proof: the pre-shared keys differ, or it is forged.
    InvalidConfirmation,
    /// An authenticated message shows a misconfiguration. Every such message repeats the event.
    Fault(PeerFault),
}

/// The result of a handshake.
#[derive(Debug)]
pub struct EstablishedPath<A> {
    /// The keys, whose ids identify the path.
    pub keys: KeyMaterial,
    /// The path's address.
    pub address: A,
    /// Whether the peer initiated the handshake, and so is known to have the keys.
    pub is_responder: bool,
    /// The features that both ends support.
    pub features: Features,
    /// The `max_shards` of this end and of the peer. They are constant within a session.
    pub max_shards: [u8; 2],
    /// The initiator's parameters. The responder has applied its limits to them.
    pub parameters: PathParameters,
}

impl<A> EstablishedPath<A> {
    /// The number of shards, each of which installs the path.
    pub fn shard_count(&self) -> u8 {
        self.max_shards[0].min(self.max_shards[1])
    }
}

/// A misconfiguration that keeps a session from working.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PeerFault {
    /// The peer uses this other protocol version.
    VersionMismatch(u8),
    /// The responder has not proved the pre-shared key.
    PresharedKeyMismatch,
    /// Two nodes use the peer's key. The addresses are known if they initiated at a listener.
    DuplicateKey([Option<SocketAddr>; 2]),
}

/// Why a message was dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    /// The message or its payload does not parse.
    #[error("malformed message")]
    Malformed,
    /// A MAC, a proof or the Noise tag is invalid.
    #[error("authentication failed")]
    AuthenticationFailed,
    /// The message is replayed, belongs to no handshake in progress, or arrived where it is not accepted.
    #[error("unexpected message")]
    Unexpected,
    /// The source has exceeded its rate limit.
    #[error("source is rate limited")]
    RateLimited,
    /// The initiator's key is not configured.
    #[error("unknown public key")]
    UnknownPeer,
    /// The initiator uses another protocol version.
    #[error("unsupported protocol version")]
    UnsupportedVersion,
    /// The path exceeds the peer's limits, or the caller has rejected its parameters.
    #[error("path refused")]
    PathRefused,
}

/// The transmits and events that the caller has yet to poll.
#[derive(Debug)]
pub(super) struct Output<A> {
    pub transmits: VecDeque<Transmit<A>>,
    pub events: VecDeque<(u16, Event<A>)>,
}

impl<A> Output<A> {
    pub fn new() -> Self {
        Self { transmits: VecDeque::new(), events: VecDeque::new() }
    }

    pub fn push_reply(&mut self, destination: A, message: Message) {
        self.transmits.push_back(Transmit { destination, message: message.encode(), initiated_path: None });
    }

    pub fn push_event(&mut self, peer_index: u16, event: Event<A>) {
        self.events.push_back((peer_index, event));
    }
}
