//! Why a session rejects input, and what it drops later.

/// Why a session rejected a packet or a datagram.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionError {
    /// No path has been acknowledged recently.
    PeerDown,
    /// The packet's class excludes metered paths, and only those are up.
    OnlyMetered,
    /// The packet is longer than [`crate::MAX_PACKET_LEN`].
    TooLong,
    /// Active queue management dropped the packet.
    Aqm(AqmVerdict),
    /// The session has reached its memory quota.
    NoMemory,
    /// The datagram's key id is unknown or has expired.
    UnknownKey,
    /// The datagram's AEAD tag is wrong.
    AuthenticationFailed,
    /// The datagram's packet number has been received before.
    Replayed,
    /// The datagram is authentic, but a frame is invalid.
    Malformed,
    /// The datagram is authentic, but far exceeds the flow control limit.
    FlowControlViolation,
}

/// What active queue management asks for a packet that is about to be queued.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AqmVerdict {
    /// Mark the packet if it is ECN-capable, and drop it otherwise.
    Congested,
    /// Drop the packet, because its flow is unresponsive.
    Overloaded,
}

/// Data that a session dropped after accepting it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DropCounts {
    /// Packets that were still queued when the peer timed out or the session was closed.
    pub abandoned: u64,
    /// Stream ranges that either end skipped at their deadline.
    pub expired: u64,
}
