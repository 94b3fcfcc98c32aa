//! The Ethernet, IP and UDP headers around a tunnel datagram.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use super::ip::{DONT_FRAGMENT, IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpPacket, UDP};
use super::{checksum, ethernet};

pub(crate) const UDP_HEADER_LEN: usize = 8;
pub(crate) const UDP_CHECKSUM_OFFSET: usize = 6;
const TTL: u8 = 64;

/// The endpoints of a UDP datagram. Both are of the same address family.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UdpEndpoints {
    /// The source.
    pub source: SocketAddr,
    /// The destination.
    pub destination: SocketAddr,
}

impl UdpEndpoints {
    /// Returns the endpoints of an unfragmented UDP datagram, and the range of its payload in the Ethernet frame. The
    /// UDP checksum is not verified, since a tunnel datagram is authenticated.
    #[inline]
    pub fn parse(packet: &IpPacket) -> Option<(Self, Range<usize>)> {
        let &[s0, s1, d0, d1, l0, l1, ..] = packet.payload().first_chunk::<UDP_HEADER_LEN>()?;
        let len = usize::from(u16::from_be_bytes([l0, l1]));
        let start = ethernet::HEADER_LEN + packet.bytes().len() - packet.payload().len();
        let is_valid = packet.protocol() == UDP
            && !packet.is_fragment()
            && (UDP_HEADER_LEN..=packet.payload().len()).contains(&len);
        let source = SocketAddr::new(packet.source(), u16::from_be_bytes([s0, s1]));
        let destination = SocketAddr::new(packet.destination(), u16::from_be_bytes([d0, d1]));
        is_valid.then_some((Self { source, destination }, start + UDP_HEADER_LEN..start + len))
    }

    /// Whether `packet` holds a UDP datagram whose checksum is correct, or absent on IPv4 (RFC 768).
    pub fn verify_checksum(packet: &IpPacket) -> bool {
        Self::parse(packet).is_some_and(|(endpoints, payload)| {
            let udp = &packet.payload()[..UDP_HEADER_LEN + payload.len()];
            if udp[6..8] == [0, 0] {
                endpoints.source.is_ipv4()
            } else {
                endpoints.compute_checksum(udp) == [0, 0]
            }
        })
    }

    /// Sums the pseudo-header and `udp`, which is the UDP header and payload.
    #[inline]
    fn compute_checksum(&self, udp: &[u8]) -> [u8; 2] {
        let sum_address = |endpoint: SocketAddr| match endpoint.ip() {
            IpAddr::V4(address) => checksum::sum_words(&address.octets()),
            IpAddr::V6(address) => checksum::sum_words(&address.octets()),
        };
        let [high, low] = (udp.len() as u16).to_be_bytes();
        let pseudo_header = sum_address(self.source)
            + sum_address(self.destination)
            + checksum::sum_words(&[high, low, 0, UDP]);
        checksum::fold_sum(pseudo_header + checksum::sum_payload(udp))
    }

    /// The endpoints of a reply.
    #[inline]
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source }
    }

    /// The length of the IP and UDP headers.
    #[inline]
    pub fn overhead(&self) -> usize {
        UDP_HEADER_LEN + if self.source.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
    }

    /// Writes the IP and UDP headers to the front of `packet`, whose payload already follows them.
    #[inline]
    pub fn write_headers(&self, packet: &mut [u8]) {
        self.write_without_checksum(packet, 0);
        self.write_checksum(packet);
    }

    /// Completes the headers that [`UdpEndpoints::write_without_checksum`] has written.
    #[inline]
    pub(crate) fn write_checksum(&self, packet: &mut [u8]) {
        let udp = &mut packet[self.overhead() - UDP_HEADER_LEN..];
        let checksum = self.compute_checksum(udp);
        udp[6..8].copy_from_slice(&if checksum == [0, 0] { [0xff; 2] } else { checksum });
    }

    /// As [`UdpEndpoints::write_headers`], but sets the DSCP and ECN fields, and leaves the UDP checksum at zero.
    #[inline]
    pub(crate) fn write_without_checksum(&self, packet: &mut [u8], traffic_class: u8) {
        let len = packet.len() as u16;
        let (ip, udp) = packet.split_at_mut(self.overhead() - UDP_HEADER_LEN);
        let udp_len = (udp.len() as u16).to_be_bytes();
        udp[..2].copy_from_slice(&self.source.port().to_be_bytes());
        udp[2..4].copy_from_slice(&self.destination.port().to_be_bytes());
        udp[4..6].copy_from_slice(&udp_len);
        udp[6..8].fill(0);
        match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                // Summed in registers: reading back what has just been stored in parts would stall.
                let words = [
                    (0x4500 | u32::from(traffic_class)) << 16 | u32::from(len),
                    DONT_FRAGMENT.into(),
                    u32::from_be_bytes([TTL, UDP, 0, 0]),
                    source.to_bits(),
                    destination.to_bits(),
                ];
                for (field, word) in ip.as_chunks_mut().0.iter_mut().zip(words) {
                    *field = word.to_be_bytes();
                }
                ip[10..12].copy_from_slice(&checksum::fold_sum(
                    words.iter().map(|word| u64::from(word.to_be())).sum(),
                ));
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                ip[..8].copy_from_slice(&[
                    0x60 | traffic_class >> 4,
                    traffic_class << 4,
                    0,
                    0,
                    udp_len[0],
                    udp_len[1],
                    UDP,
                    TTL,
                ]);
                ip[8..24].copy_from_slice(&source.octets());
                ip[24..].copy_from_slice(&destination.octets());
            }
            _ => unreachable!("both endpoints are of one family"),
        }
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    #[test]
    fn headers_match_another_implementation_and_parse_back() {
        let payload = b"odd length!";
        let cases = [
            (PacketBuilder::ipv4([1; 4], [2; 4], TTL), IpAddr::from([1u8; 4]), IpAddr::from([2u8; 4])),
            (PacketBuilder::ipv6([1; 16], [2; 16], TTL), [1u8; 16].into(), [2u8; 16].into()),
        ];
        for (builder, source, destination) in cases {
            let mut expected = Vec::new();
            builder.udp(7, 9).write(&mut expected, payload).unwrap();
            let endpoints = UdpEndpoints { source: (source, 7).into(), destination: (destination, 9).into() };
            let mut packet = [&vec![0xaa; endpoints.overhead()], &payload[..]].concat();
            endpoints.write_headers(&mut packet);
            assert_eq!(packet, expected);
            let verify = |packet: &mut [u8]| UdpEndpoints::verify_checksum(&IpPacket::parse(packet).unwrap());
            assert!(verify(&mut packet));
            *packet.last_mut().unwrap() ^= 1;
            assert!(!verify(&mut packet));
            endpoints.write_without_checksum(&mut packet, 46 << 2 | 0b11);
            assert!(
                IpPacket::parse(&mut packet)
                    .is_some_and(|packet| packet.dscp() == 46 && packet.is_marked_congested())
            );
            assert_eq!(verify(&mut packet), source.is_ipv4());
            let (parsed, range) = UdpEndpoints::parse(&IpPacket::parse(&mut packet).unwrap()).unwrap();
            assert_eq!(
                (parsed, range.start, range.len()),
                (endpoints, ethernet::HEADER_LEN + endpoints.overhead(), payload.len())
            );
        }
    }
}
