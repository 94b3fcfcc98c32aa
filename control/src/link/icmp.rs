//! ICMP (RFC 792) and ICMPv6 (RFC 4443): echo replies and errors.

use std::net::IpAddr;

use braid_dataplane::Exception;
use braid_dataplane::packet::{ICMP, ICMPV6, IpPacket, UDP, checksum, ethernet};
use etherparse::{Ipv6Header, PacketBuilder};

use super::address::is_host_address;

const TTL: u8 = 64;
const REDIRECT_V6: u8 = 137;
/// The most bytes of a packet that an error quotes, which keeps the error within the minimum MTU.
const MAX_QUOTE_LEN_V4: usize = 576 - 28;
const MAX_QUOTE_LEN_V6: usize = 1280 - 48;

/// An ICMP or ICMPv6 message.
#[derive(Debug)]
pub(super) struct IcmpMessage<'a> {
    pub message_type: u8,
    pub code: u8,
    pub rest_of_header: [u8; 4],
    pub body: &'a [u8],
}

impl<'a> IcmpMessage<'a> {
    /// Parses `packet`, unless it is a fragment or its checksum is invalid.
    pub fn parse(packet: &'a IpPacket) -> Option<Self> {
        let message = packet.payload();
        let pseudo_header = match (packet.protocol(), packet.source(), packet.destination()) {
            (ICMP, IpAddr::V4(_), _) => 0,
            (ICMPV6, IpAddr::V6(source), IpAddr::V6(destination)) => {
                let len = (message.len() as u16).to_be_bytes();
                checksum::sum_words(
                    &[&source.octets()[..], &destination.octets(), &len, &[0, ICMPV6]].concat(),
                )
            }
            _ => return None,
        };
        let (&[message_type, code, _, _, rest_of_header @ ..], body) = message.split_first_chunk::<8>()?;
        let is_valid = !packet.is_fragment()
            && checksum::fold_sum(pseudo_header + checksum::sum_words(message)) == [0, 0];
        is_valid.then_some(Self { message_type, code, rest_of_header, body })
    }

    /// Builds a frame whose Ethernet header is zeroed. Returns `None` if the address families differ.
    pub fn build_frame(&self, source: IpAddr, destination: IpAddr, ttl: u8) -> Option<Vec<u8>> {
        let (mut frame, &Self { message_type, code, rest_of_header, body }) =
            (vec![0; ethernet::HEADER_LEN], self);
        let result = match (source, destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                PacketBuilder::ipv4(source.octets(), destination.octets(), ttl)
                    .icmpv4_raw(message_type, code, rest_of_header)
                    .write(&mut frame, body)
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                PacketBuilder::ipv6(source.octets(), destination.octets(), ttl)
                    .icmpv6_raw(message_type, code, rest_of_header)
                    .write(&mut frame, body)
            }
            _ => return None,
        };
        result.ok().map(|()| frame)
    }
}

/// Builds the reply if `packet` is an echo request.
pub(crate) fn build_echo_reply(packet: &IpPacket) -> Option<Vec<u8>> {
    let (request_type, reply_type) = if packet.source().is_ipv4() { (8, 0) } else { (128, 129) };
    let message = IcmpMessage::parse(packet)
        .filter(|message| message.message_type == request_type && is_host_address(packet.source()))?;
    IcmpMessage { message_type: reply_type, code: 0, ..message }.build_frame(
        packet.destination(),
        packet.source(),
        TTL,
    )
}

/// Whether `packet` is itself an error or a redirect.
fn is_error(packet: &IpPacket) -> bool {
    if packet.source().is_ipv4() {
        return packet.protocol() == ICMP && !matches!(packet.payload().first(), Some(0 | 8 | 13..=18));
    }
    let upper_layer =
        Ipv6Header::skip_all_header_extensions_in_slice(packet.payload(), packet.protocol().into());
    upper_layer.is_ok_and(|(protocol, message)| {
        protocol.0 == ICMPV6 && matches!(message.first(), None | Some(..128 | &REDIRECT_V6))
    })
}

/// Builds the error from `source` that reports `exception` to the sender of `packet`, unless none may be sent
/// (RFC 1812, section 4.3.2.7, and RFC 4443, section 2.4).
pub(crate) fn build_error(packet: &IpPacket, exception: Exception, source: IpAddr) -> Option<Vec<u8>> {
    let is_ipv4 = source.is_ipv4();
    let (codes, mtu) = match exception {
        Exception::NoRoute => ([(3, 0), (1, 0)], 0),
        Exception::NoNeighbor | Exception::PeerDown => ([(3, 1), (1, 3)], 0),
        Exception::NoCommonZone => ([(3, 13), (1, 1)], 0),
        Exception::NoListener if packet.protocol() == UDP => ([(3, 3), (1, 4)], 0),
        Exception::TooBig(mtu) => ([(3, 4), (2, 0)], mtu),
        Exception::TtlExpired => ([(11, 0), (3, 0)], 0),
        _ => return None,
    };
    let is_later_fragment =
        is_ipv4 && u16::from_be_bytes([packet.bytes()[6], packet.bytes()[7]]) & 0x1fff != 0;
    if is_error(packet) || is_later_fragment || !is_host_address(packet.source()) {
        return None;
    }
    let ((message_type, code), max_quote_len) =
        if is_ipv4 { (codes[0], MAX_QUOTE_LEN_V4) } else { (codes[1], MAX_QUOTE_LEN_V6) };
    let body = &packet.bytes()[..packet.bytes().len().min(max_quote_len)];
    IcmpMessage { message_type, code, rest_of_header: u32::from(mtu).to_be_bytes(), body }.build_frame(
        source,
        packet.source(),
        TTL,
    )
}
