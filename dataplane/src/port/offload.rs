//! Completes in software the offloads that the kernel defers to a NIC: TCP and UDP segmentation, and checksums.

use dpdk_ffi::Offloads;

use crate::packet::{
    IPV4_HEADER_LEN, IPV6_HEADER_LEN, TCP, TCP_CHECKSUM_OFFSET, TCP_HEADER_LEN, UDP, UDP_CHECKSUM_OFFSET,
    UDP_HEADER_LEN, checksum, ethernet, set_ip_payload_len,
};

const SCTP_CHECKSUM_OFFSET: usize = 8;
/// TCP's FIN and PSH belong to the last packet, and CWR to the first.
const LAST_FLAGS: u8 = 0x09;
const FIRST_FLAGS: u8 = 0x80;
const CRC32C: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);

/// The frames on the wire that one kernel frame represents.
#[derive(Debug)]
pub(super) enum Segments<'a> {
    /// The frame itself, with the start and field offset of its partial checksum, if it has one.
    Single(&'a [u8], Option<(usize, usize)>),
    Gso(Gso<'a>),
}

#[derive(Debug)]
pub(super) struct Gso<'a> {
    headers: &'a [u8],
    payload: &'a [u8],
    segment_size: usize,
    /// The offset of the TCP or UDP header.
    transport_offset: usize,
    protocol: u8,
}

impl<'a> Segments<'a> {
    /// Returns `None` if the offloads are inconsistent with `frame`, or it is a GSO frame inside another tunnel.
    #[inline]
    pub fn new(
        frame: &'a [u8],
        Offloads { partial_checksum: checksum, segment_size: segment, .. }: Offloads,
    ) -> Option<Self> {
        let field_len = |field_offset| if field_offset == SCTP_CHECKSUM_OFFSET { 4 } else { 2 };
        let is_in_bounds = checksum.is_none_or(|(start, field_offset)| {
            start + field_offset + field_len(field_offset) <= frame.len()
        });
        ethernet::Header::parse(frame).filter(|_| is_in_bounds)?;
        match segment {
            None => Some(Self::Single(frame, checksum)),
            Some(segment) => Gso::parse(frame, segment, checksum).map(Self::Gso),
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        match self {
            Self::Single(..) => 1,
            Self::Gso(gso) => gso.payload.len().div_ceil(gso.segment_size).max(1),
        }
    }

    #[inline]
    pub fn get_len(&self, index: usize) -> usize {
        match self {
            Self::Single(frame, _) => frame.len(),
            Self::Gso(gso) => gso.headers.len() + gso.get_payload(index).len(),
        }
    }

    /// Writes the segment at `index` to `out`, which must have exactly its length.
    #[inline]
    pub fn write_segment(&self, index: usize, out: &mut [u8]) {
        match *self {
            Self::Single(frame, partial_checksum) => {
                out.copy_from_slice(frame);
                // The field holds the sum of the pseudo-header.
                partial_checksum
                    .into_iter()
                    .for_each(|(start, field_offset)| complete_checksum(&mut out[start..], field_offset, 0));
            }
            Self::Gso(ref gso) => gso.write_segment(index, index + 1 == self.count(), out),
        }
    }
}

/// Returns all segments of `frame`.
#[cfg(any(test, feature = "fuzzing"))]
pub fn segment_frame(frame: &[u8], offloads: Offloads) -> Option<Vec<Vec<u8>>> {
    let segments = Segments::new(frame, offloads)?;
    let packet = |index| {
        let mut out = vec![0; segments.get_len(index)];
        segments.write_segment(index, &mut out);
        out
    };
    Some((0..segments.count()).map(packet).collect())
}

fn complete_checksum(covered: &mut [u8], field_offset: usize, pseudo_header: u64) {
    if field_offset == SCTP_CHECKSUM_OFFSET {
        covered[field_offset..][..4].fill(0);
        let crc = CRC32C.checksum(covered);
        return covered[field_offset..][..4].copy_from_slice(&crc.to_le_bytes());
    }
    let sum = checksum::fold_sum(pseudo_header + checksum::sum_payload(covered));
    // In UDP, zero means that there is no checksum.
    covered[field_offset..][..2].copy_from_slice(&if sum == [0, 0] && field_offset == UDP_CHECKSUM_OFFSET {
        [0xff; 2]
    } else {
        sum
    });
}

impl<'a> Gso<'a> {
    fn parse(frame: &'a [u8], segment_size: usize, checksum: Option<(usize, usize)>) -> Option<Self> {
        let ip = frame[ethernet::HEADER_LEN..].first_chunk::<IPV4_HEADER_LEN>()?;
        let (ip_header_len, protocol) = match ip[0] {
            0x45..=0x4f => (usize::from(ip[0] & 0xf) * 4, ip[9]),
            0x60..=0x6f => (IPV6_HEADER_LEN, ip[6]),
            _ => return None,
        };
        let transport_offset = ethernet::HEADER_LEN + ip_header_len;
        let header_len = match protocol {
            _ if checksum.is_some_and(|(start, _)| start != transport_offset) => return None,
            TCP => TCP_HEADER_LEN.max(usize::from(frame.get(transport_offset + 12)? >> 4) * 4),
            UDP => UDP_HEADER_LEN,
            _ => return None,
        };
        let (headers, payload) = frame.split_at_checked(transport_offset + header_len)?;
        Some(Self { headers, payload, segment_size, transport_offset, protocol })
    }

    fn get_payload(&self, index: usize) -> &[u8] {
        self.payload.chunks(self.segment_size).nth(index).unwrap_or_default()
    }

    fn write_segment(&self, index: usize, is_last: bool, out: &mut [u8]) {
        let (headers, payload) = out.split_at_mut(self.headers.len());
        headers.copy_from_slice(self.headers);
        payload.copy_from_slice(self.get_payload(index));
        let (ip, transport) =
            out[ethernet::HEADER_LEN..].split_at_mut(self.transport_offset - ethernet::HEADER_LEN);
        let len = (transport.len() as u16).to_be_bytes();
        let addresses = if ip[0] >> 4 == 4 {
            let id = u16::from_be_bytes([ip[4], ip[5]]).wrapping_add(index as u16);
            ip[4..6].copy_from_slice(&id.to_be_bytes());
            12..IPV4_HEADER_LEN
        } else {
            8..IPV6_HEADER_LEN
        };
        set_ip_payload_len(ip, transport.len());
        let field_offset = if self.protocol == TCP {
            let base_sequence = u32::from_be_bytes([transport[4], transport[5], transport[6], transport[7]]);
            transport[4..8].copy_from_slice(
                &base_sequence.wrapping_add((index * self.segment_size) as u32).to_be_bytes(),
            );
            transport[13] &=
                !(if is_last { 0 } else { LAST_FLAGS } | if index == 0 { 0 } else { FIRST_FLAGS });
            TCP_CHECKSUM_OFFSET
        } else {
            transport[4..6].copy_from_slice(&len);
            UDP_CHECKSUM_OFFSET
        };
        transport[field_offset..][..2].fill(0);
        complete_checksum(
            transport,
            field_offset,
            checksum::sum_words(&ip[addresses]) + checksum::sum_words(&[0, self.protocol, len[0], len[1]]),
        );
    }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn gso_segments_equal_individually_built_frames() {
        let build = |tcp: bool, offset: usize, is_last: bool, payload: &[u8]| {
            let (ip, mut frame) =
                (PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 9), Vec::new());
            match (tcp, (u32::MAX - 1500).wrapping_add(offset as u32)) {
                (true, sequence) if is_last => {
                    ip.tcp(1, 2, sequence, 3).psh().fin().write(&mut frame, payload)
                }
                (true, sequence) => ip.tcp(1, 2, sequence, 3).write(&mut frame, payload),
                (false, _) => ip.udp(1, 2).write(&mut frame, payload),
            }
            .unwrap();
            frame
        };
        let payload: Vec<u8> = (0..3001).map(|offset| (offset % 251) as u8).collect();
        for tcp in [true, false] {
            let offloads = Offloads { segment_size: Some(1000), ..Offloads::default() };
            let parts =
                payload.chunks(1000).zip(0..).map(|(part, index)| build(tcp, 1000 * index, index == 3, part));
            assert_eq!(segment_frame(&build(tcp, 0, true, &payload), offloads), Some(parts.collect()));
        }
    }

    /// The first example of RFC 3720, appendix B.4.
    #[test]
    fn sctp_checksum_is_crc32c() {
        let segments =
            segment_frame(&[0; 14 + 32], Offloads { partial_checksum: Some((14, 8)), ..Offloads::default() })
                .unwrap();
        assert_eq!(segments[0][22..26], [0xaa, 0x36, 0x91, 0x8a]);
    }

    #[test]
    fn random_frames_and_offloads_do_not_panic() {
        let (mut rng, mut gso) = (rand_pcg::Pcg32::seed_from_u64(1), 0);
        for _ in 0..50_000 {
            let bytes = [0x45, 0x4f, 0x60, TCP, UDP, 0xf0];
            let frame: Vec<u8> =
                (0..rng.random_range(0..150)).map(|_| bytes[rng.random_range(0..6)]).collect();
            let checksum = rng.random::<bool>().then(|| (rng.random_range(0..80), rng.random_range(0..20)));
            let segment = rng.random::<bool>().then(|| rng.random_range(1..50));
            gso += usize::from(
                segment_frame(
                    &frame,
                    Offloads { partial_checksum: checksum, segment_size: segment, tag: None },
                )
                .is_some_and(|all| all.len() > 1),
            );
        }
        assert!(gso > 100);
    }
}
