//! The IPv4 and IPv6 header fields that a router uses.

use std::hash::BuildHasher;
use std::net::IpAddr;

use braid_transport::FlowKey;

use super::checksum;

/// The protocol number of ICMP.
pub const ICMP: u8 = 1;
/// The protocol number of ICMPv6.
pub const ICMPV6: u8 = 58;
/// The protocol number of UDP.
pub const UDP: u8 = 17;
/// The protocol number of TCP.
pub const TCP: u8 = 6;
/// The protocol number of SCTP.
pub const SCTP: u8 = 132;
const IPV6_FRAGMENT: u8 = 44;
pub(crate) const IPV4_HEADER_LEN: usize = 20;
pub(crate) const IPV6_HEADER_LEN: usize = 40;
/// "More fragments" and the fragment offset.
const FRAGMENT_BITS: u16 = 0x3fff;
const OFFSET_BITS: u16 = 0x1fff;
pub(super) const DONT_FRAGMENT: u16 = 0x4000;
const ECN_CE: u8 = 0b11;
const QUIC_PORT: u16 = 443;

/// A packet whose header is valid, without any padding that followed it.
#[derive(Debug)]
pub struct IpPacket<'a> {
    bytes: &'a mut [u8],
    header_len: usize,
    is_ipv4: bool,
}

impl<'a> IpPacket<'a> {
    /// Checks the version, the lengths and the header checksum.
    #[inline]
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        let fixed = bytes.first_chunk::<IPV4_HEADER_LEN>()?;
        let read_u16 = |offset: usize| usize::from(u16::from_be_bytes([fixed[offset], fixed[offset + 1]]));
        let (header_len, len, sum) = match fixed[0] {
            0x45 => (IPV4_HEADER_LEN, read_u16(2), checksum::sum_words(fixed)),
            0x46..=0x4f => {
                let header = bytes.get(..usize::from(fixed[0] & 0xf) * 4)?;
                (header.len(), read_u16(2), checksum::sum_words(header))
            }
            0x60..=0x6f => (IPV6_HEADER_LEN, IPV6_HEADER_LEN + read_u16(4), u64::MAX),
            _ => return None,
        };
        let (is_valid, is_ipv4) = (len >= header_len && checksum::fold_sum(sum) == [0, 0], fixed[0] < 0x60);
        bytes.get_mut(..len).filter(|_| is_valid).map(|bytes| Self { bytes, header_len, is_ipv4 })
    }

    /// The whole packet.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    /// The bytes after the header.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.bytes[self.header_len..]
    }

    #[inline]
    fn read_field<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.bytes[offset..offset + N].try_into().expect("the slice has N bytes")
    }

    /// The source address.
    #[inline]
    pub fn source(&self) -> IpAddr {
        if self.is_ipv4 { self.read_field::<4>(12).into() } else { self.read_field::<16>(8).into() }
    }

    /// The destination address.
    #[inline]
    pub fn destination(&self) -> IpAddr {
        if self.is_ipv4 { self.read_field::<4>(16).into() } else { self.read_field::<16>(24).into() }
    }

    /// The protocol of the payload.
    #[inline]
    pub fn protocol(&self) -> u8 {
        self.bytes[if self.is_ipv4 { 9 } else { 6 }]
    }

    /// Whether it is a fragment.
    #[inline]
    pub fn is_fragment(&self) -> bool {
        if self.is_ipv4 {
            u16::from_be_bytes(self.read_field(6)) & FRAGMENT_BITS != 0
        } else {
            self.protocol() == IPV6_FRAGMENT
        }
    }

    /// Whether a router may fragment it. The offsets of a fragment that ends past 64 KB would wrap.
    pub fn may_fragment(&self) -> bool {
        let flags_and_offset = u16::from_be_bytes(self.read_field(6));
        let end = usize::from(flags_and_offset & OFFSET_BITS) * 8 + self.payload().len();
        self.is_ipv4 && flags_and_offset & DONT_FRAGMENT == 0 && IPV4_HEADER_LEN + end <= u16::MAX.into()
    }

    /// Its differentiated services code point.
    pub fn dscp(&self) -> u8 {
        if self.is_ipv4 {
            self.bytes[1] >> 2
        } else {
            (u16::from_be_bytes(self.read_field(0)) >> 6) as u8 & 0x3f
        }
    }

    /// Whether its ECN field is Congestion Experienced.
    #[inline(always)]
    pub fn is_marked_congested(&self) -> bool {
        self.bytes[1] >> if self.is_ipv4 { 0 } else { 4 } & ECN_CE == ECN_CE
    }

    /// Only the first fragment has ports, so they are ignored in all fragments.
    #[inline(always)]
    fn port_bytes(&self) -> Option<[u8; 4]> {
        let has_ports = matches!(self.protocol(), TCP | UDP | SCTP) && !self.is_fragment();
        self.payload().first_chunk().filter(|_| has_ports).copied()
    }

    /// Its source and destination ports.
    pub fn ports(&self) -> Option<[u16; 2]> {
        self.port_bytes().map(|[a, b, c, d]| [[a, b], [c, d]].map(u16::from_be_bytes))
    }

    /// Keyed hashes of its 5-tuple and of its host, which is its destination if `is_inbound` and otherwise its source.
    #[inline(always)]
    pub fn compute_flow_key(&self, key: &impl BuildHasher, is_inbound: bool) -> FlowKey {
        let ports = self.port_bytes().unwrap_or_default();
        let rest = u64::from(u32::from_ne_bytes(ports)) << 8 | u64::from(self.protocol());
        let (flow_hash, host_hash) = if self.is_ipv4 {
            let host = u32::from_ne_bytes(self.read_field(if is_inbound { 16 } else { 12 }));
            (key.hash_one((u64::from_ne_bytes(self.read_field(12)), rest)), key.hash_one(host))
        } else {
            let addresses = [8, 24].map(|offset| u128::from_ne_bytes(self.read_field(offset)));
            (
                key.hash_one((addresses[0], addresses[1], rest)),
                key.hash_one(addresses[usize::from(is_inbound)]),
            )
        };
        let is_quic = self.protocol() == UDP && ports.as_chunks().0.contains(&QUIC_PORT.to_be_bytes());
        FlowKey::new(flow_hash as u32, host_hash as u16, self.protocol() == TCP || is_quic)
    }

    /// Replaces the IPv4 header's word at `offset`, and updates the checksum.
    #[inline]
    fn rewrite_word(&mut self, offset: usize, change: impl FnOnce([u8; 2]) -> [u8; 2]) {
        let old = self.read_field(offset);
        let new = change(old);
        let checksum = checksum::update(self.read_field(10), old, new);
        self.bytes[offset..offset + 2].copy_from_slice(&new);
        self.bytes[10..12].copy_from_slice(&checksum);
    }

    /// The TTL or hop limit.
    #[inline]
    pub fn ttl(&self) -> u8 {
        self.bytes[if self.is_ipv4 { 8 } else { 7 }]
    }

    /// Decrements the TTL or hop limit.
    #[inline]
    pub fn decrement_ttl(&mut self) {
        if self.is_ipv4 {
            self.rewrite_word(8, |[ttl, protocol]| [ttl.saturating_sub(1), protocol]);
        } else {
            self.bytes[7] = self.bytes[7].saturating_sub(1);
        }
    }

    /// Sets the ECN codepoint CE (RFC 3168). Returns `false` if the packet is not ECN-capable.
    pub fn mark_congested(&mut self) -> bool {
        let mask = if self.is_ipv4 { ECN_CE } else { ECN_CE << 4 };
        let is_ecn_capable = self.bytes[1] & mask != 0;
        if is_ecn_capable && self.is_ipv4 {
            self.rewrite_word(0, |[version, class]| [version, class | mask]);
        } else if is_ecn_capable {
            self.bytes[1] |= mask;
        }
        is_ecn_capable
    }
}

/// Returns the source and destination address of `packet`, without validating its header.
#[inline(always)]
pub(crate) fn peek_addresses(packet: &[u8]) -> Option<[IpAddr; 2]> {
    if packet.first()? >> 4 == 4 {
        let addresses: &[[u8; 4]; 2] = packet.get(12..)?.as_chunks().0.first_chunk()?;
        Some(addresses.map(IpAddr::from))
    } else {
        let addresses: &[[u8; 16]; 2] = packet.get(8..)?.as_chunks().0.first_chunk()?;
        Some(addresses.map(IpAddr::from))
    }
}

/// Sets the length field of an IPv4 or IPv6 `header`, and recomputes an IPv4 header's checksum.
#[inline]
pub(crate) fn set_ip_payload_len(header: &mut [u8], payload_len: usize) {
    if header[0] >> 4 == 4 {
        let total_len = (header.len() + payload_len) as u16;
        header[2..4].copy_from_slice(&total_len.to_be_bytes());
        checksum::update_ipv4_header(header);
    } else {
        header[4..6].copy_from_slice(&(payload_len as u16).to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use etherparse::{IpEcn, Ipv4Header, PacketBuilder};
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn header_rewrites_keep_the_checksum_valid() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(5);
        for _ in 0..100_000 {
            let mut header =
                Ipv4Header::new(0, rng.random_range(2..=255), 17.into(), rng.random(), rng.random()).unwrap();
            header.ecn = IpEcn::try_new(rng.random_range(0..4)).unwrap();
            header.header_checksum = header.calc_header_checksum();
            let mut bytes = header.to_bytes().to_vec();
            let mut packet = IpPacket::parse(&mut bytes).unwrap();
            packet.decrement_ttl();
            assert_eq!(packet.mark_congested(), header.ecn.value() != 0);

            header.time_to_live -= 1;
            header.ecn = IpEcn::try_new(if header.ecn.value() == 0 { 0 } else { 3 }).unwrap();
            header.header_checksum = header.calc_header_checksum();
            assert_eq!(bytes, header.to_bytes().as_slice());
        }
    }

    #[test]
    fn a_fragment_that_ends_past_64_kb_is_not_fragmented() {
        let may_fragment = |offset: u16| {
            let mut header = Ipv4Header::new(1000, 9, 17.into(), [1; 4], [2; 4]).unwrap();
            (header.dont_fragment, header.fragment_offset) = (false, (offset / 8).try_into().unwrap());
            header.header_checksum = header.calc_header_checksum();
            IpPacket::parse(&mut [&header.to_bytes(), &[0; 1000][..]].concat()).unwrap().may_fragment()
        };
        assert_eq!([0, 64_512, 64_520].map(may_fragment), [true, true, false]);
    }

    #[test]
    fn padding_is_trimmed_and_corrupt_headers_are_rejected() {
        for builder in [PacketBuilder::ipv4([1; 4], [2; 4], 9), PacketBuilder::ipv6([1; 16], [2; 16], 9)] {
            let mut bytes = Vec::new();
            builder.udp(1, 2).write(&mut bytes, b"abc").unwrap();
            let len = bytes.len();
            assert!((0..len).all(|truncated_len| IpPacket::parse(&mut bytes[..truncated_len]).is_none()));
            bytes.extend([0; 9]);
            assert_eq!(IpPacket::parse(&mut bytes).unwrap().bytes().len(), len);
            bytes[5] ^= 0x40;
            assert!(IpPacket::parse(&mut bytes).is_none());
        }
    }
}
