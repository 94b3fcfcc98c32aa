//! The LIPSIN header, and the Ethernet header in front of it.

use serde::{Deserialize, Serialize};

use super::zfilter::ZFilter;
use crate::drops::DropReason;
use crate::packet::ethernet::{self, Mac};

/// The length of the LIPSIN header.
pub const HEADER_LEN: usize = 36;
/// The offset of the payload in a frame.
pub const PAYLOAD_OFFSET: usize = ethernet::HEADER_LEN + HEADER_LEN;
/// The bytes that a bypass route adds: a second header, and the id of the bypassed link.
pub const BYPASS_OVERHEAD: usize = HEADER_LEN + size_of::<u64>();

const VERSION: u8 = 1;
const HOP_LIMIT_OFFSET: usize = ethernet::HEADER_LEN + 2;

/// The payload type of a frame. Nodes forward every type, known or not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Payload(pub u8);

impl Payload {
    /// Data that braid does not interpret.
    pub const OPAQUE: Self = Self(0);
    /// One byte that tells the neighbor whether its frames are received.
    pub const HELLO: Self = Self(1);
    /// A handshake message or a datagram of a session.
    pub const SESSION: Self = Self(2);
    /// The id of a bypassed link, followed by the frame that would have crossed it.
    pub const BYPASS: Self = Self(3);
    /// A subscriber's request for chunks of a file.
    pub const REQUEST: Self = Self(4);
    /// One such chunk.
    pub const DATA: Self = Self(5);
}

/// The header fields that determine where a frame is forwarded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRoute {
    /// The table of link IDs that the filter is made from.
    pub table: u8,
    /// The number of links that the frame may still cross.
    #[serde(rename = "hops")]
    pub hop_limit: u8,
    /// The IDs of the links to cross, and of the nodes to deliver to.
    pub zfilter: ZFilter,
}

/// A frame's LIPSIN header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// The route.
    pub route: SourceRoute,
    /// The payload type.
    pub payload: Payload,
}

/// A LIPSIN header in its frame, whose fields are read only as they are needed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HeaderView<'a>(&'a [u8; HEADER_LEN]);

impl<'a> HeaderView<'a> {
    #[inline(always)]
    pub fn parse(frame: &'a [u8]) -> Result<Self, DropReason> {
        if ethernet::Header::parse(frame).is_none_or(|header| header.ether_type != ethernet::LIPSIN) {
            return Err(DropReason::Unsupported);
        }
        match frame[ethernet::HEADER_LEN..].first_chunk::<HEADER_LEN>().ok_or(DropReason::Malformed)? {
            header @ [VERSION, ..] => Ok(Self(header)),
            _ => Err(DropReason::UnknownVersion),
        }
    }

    #[inline(always)]
    pub fn route(self) -> SourceRoute {
        let [_, table, hop_limit, _, zfilter @ ..] = self.0;
        SourceRoute { table: *table, hop_limit: *hop_limit, zfilter: ZFilter(*zfilter) }
    }

    #[inline(always)]
    pub fn payload(self) -> Payload {
        Payload(self.0[3])
    }
}

impl Header {
    /// Parses the LIPSIN header of an Ethernet frame.
    #[inline]
    pub fn parse(frame: &[u8]) -> Result<Self, DropReason> {
        HeaderView::parse(frame).map(|view| Self { route: view.route(), payload: view.payload() })
    }

    /// Writes the header and the EtherType into an Ethernet frame.
    #[inline]
    pub fn write(&self, frame: &mut [u8]) {
        let ([high, low], SourceRoute { table, hop_limit: hops, zfilter }) =
            (ethernet::LIPSIN.to_be_bytes(), self.route);
        let (fields, filter) = frame[ethernet::HEADER_LEN - 2..PAYLOAD_OFFSET].split_at_mut(6);
        fields.copy_from_slice(&[high, low, VERSION, table, hops, self.payload.0]);
        filter.copy_from_slice(&zfilter.0);
    }
}

/// Writes the MAC addresses for a point-to-point link, where the destination is broadcast.
#[inline(always)]
pub fn write_mac_addresses(frame: &mut [u8], source: Mac) {
    frame[..6].copy_from_slice(&ethernet::BROADCAST);
    frame[6..12].copy_from_slice(&source);
}

/// Decrements the hop limit, which must not be 0.
#[inline(always)]
pub fn decrement_hop_limit(frame: &mut [u8]) {
    frame[HOP_LIMIT_OFFSET] -= 1;
}
