//! The reasons for dropping a packet. Counters and `braid status` take their names from here.

use std::ops::AddAssign;

use braid_transport::{AqmVerdict, DropCounts, SessionError};
use strum::{EnumCount, IntoEnumIterator};

/// Why a packet was dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum DropReason {
    /// A frame for another Ethernet address.
    OtherHost,
    /// A frame of a VLAN that no port has.
    OtherVlan,
    /// A frame type that its port does not accept, or a packet for this node with no listener.
    Unsupported,
    /// A header that is truncated or inconsistent, or has an invalid checksum.
    Malformed,
    /// A DHCP, DNS or handshake message whose UDP checksum is wrong.
    BadChecksum,
    /// A packet that exceeds an mbuf, or exceeds the output MTU and may not be fragmented.
    TooBig,
    /// A destination or source that is never forwarded, such as a multicast or link-local one.
    NotForwardable,
    /// A destination with no route.
    NoRoute,
    /// The TTL has expired.
    TtlExpired,
    /// ARP or neighbor discovery for the next hop has timed out.
    NoNeighbor,
    /// A LIPSIN frame of another version.
    UnknownVersion,
    /// A LIPSIN frame whose table has no ID of this node.
    UnknownTable,
    /// A LIPSIN frame with more than half of its filter set.
    Overfull,
    /// A LIPSIN frame whose zFilter matches no output of this node.
    NoMatch,
    /// A LIPSIN frame whose hop limit is 0.
    HopLimit,
    /// A packet on a WAN port that is not tunnel traffic.
    NotTunnel,
    /// A datagram with an unknown key id.
    UnknownKey,
    /// A datagram that fails authentication.
    #[strum(serialize = "forged")]
    AuthenticationFailed,
    /// A duplicate datagram.
    Replayed,
    /// An authentic datagram that violates the protocol.
    PeerError,
    /// A packet from a peer whose source is not in that peer's routes.
    SourceNotAllowed,
    /// A packet from one peer's prefix to another peer, with which it has no zone in common.
    NoCommonZone,
    /// A request for a file that this node does not publish.
    NotPublished,
    /// A packet for an unresponsive peer.
    PeerDown,
    /// A packet whose class excludes metered paths, while only those are up.
    OnlyMetered,
    /// An AQM drop that signals congestion.
    Congestion,
    /// An AQM drop for a flow that does not respond to congestion.
    Overload,
    /// The session has reached its memory quota.
    MemoryCap,
    /// A stream range that was not sent or retransmitted before its deadline.
    Expired,
    /// The mbuf pool was exhausted.
    NoBuffer,
    /// The output port's transmit buffer was full.
    PortFull,
    /// The output port had stopped transmitting.
    PortStalled,
    /// Another worker's ring was full.
    RingFull,
    /// The control thread's punt queue was full.
    ControlBusy,
    /// A handshake message that is invalid, stale, or from a key that is not configured.
    BadHandshake,
}

impl From<SessionError> for DropReason {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::PeerDown => Self::PeerDown,
            SessionError::OnlyMetered => Self::OnlyMetered,
            SessionError::TooLong => Self::TooBig,
            SessionError::Aqm(AqmVerdict::Congested) => Self::Congestion,
            SessionError::Aqm(AqmVerdict::Overloaded) => Self::Overload,
            SessionError::NoMemory => Self::MemoryCap,
            SessionError::UnknownKey => Self::UnknownKey,
            SessionError::AuthenticationFailed => Self::AuthenticationFailed,
            SessionError::Replayed => Self::Replayed,
            SessionError::Malformed | SessionError::FlowControlViolation => Self::PeerError,
        }
    }
}

/// A counter for each [`DropReason`].
#[derive(Debug, Clone)]
pub struct DropCounters([u64; DropReason::COUNT]);

impl Default for DropCounters {
    fn default() -> Self {
        Self([0; DropReason::COUNT])
    }
}

impl DropCounters {
    /// Counts `count` drops.
    #[inline]
    pub fn add(&mut self, reason: DropReason, count: u64) {
        self.0[reason as usize] += count;
    }

    /// Each reason's name and count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        DropReason::iter().map(|reason| (reason.into(), self.0[reason as usize]))
    }
}

impl AddAssign<&DropCounters> for DropCounters {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, increment)| *count += increment);
    }
}

impl AddAssign<DropCounts> for DropCounters {
    fn add_assign(&mut self, counts: DropCounts) {
        self.add(DropReason::PeerDown, counts.abandoned);
        self.add(DropReason::Expired, counts.expired);
    }
}
