//! Recognises the TCP frames that TSO, GSO or GRO had merged when they were captured.
//!
//! A capture does not record the segment size. TCP is a byte stream, so any size that fits the MTU is
//! correct. UDP is never split, because a guess would change its datagrams.

use dpdk_ffi::Offloads;

use crate::packet::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, TCP, ethernet};
use crate::port::vlan_tag::{TAG_LEN, TAG_OFFSET};

const MIN_TCP_HEADER_LEN: usize = 20;
/// The hop-by-hop header with a jumbo payload option (RFC 2675) that Linux's BIG TCP inserts, up to its length.
const JUMBO_HEADER_PREFIX: [u8; 4] = [TCP, 0, 0xc2, 4];
const JUMBO_HEADER_LEN: usize = 8;

/// If `frame` is merged, rewrites it as a packet socket would deliver it, and returns the offloads that
/// split it to fit `mtu`. Any other frame is left unchanged.
pub(super) fn prepare_merged_frame(frame: &mut Vec<u8>, mtu: usize) -> Option<Offloads> {
    let is_tagged = ethernet::Header::parse(frame)?.ether_type == ethernet::VLAN;
    let ip_offset = ethernet::HEADER_LEN + if is_tagged { TAG_LEN } else { 0 };
    let (&ether_type, packet) = frame.get(ip_offset - 2..)?.split_first_chunk()?;
    let ip = packet.first_chunk::<IPV4_HEADER_LEN>()?;
    let read_u16 = |offset: usize| usize::from(u16::from_be_bytes([ip[offset], ip[offset + 1]]));
    let is_fragment = read_u16(6) & 0x3fff != 0;
    // A length of 0 means that the device was to fill it in, or that it exceeds 16 bits.
    let (ip_header, jumbo_header, declared_length) = match (u16::from_be_bytes(ether_type), ip[0]) {
        (ethernet::IPV4, 0x45..=0x4f) if ip[9] == TCP && !is_fragment => {
            (usize::from(ip[0] & 0xf) * 4, 0, read_u16(2))
        }
        (ethernet::IPV6, 0x60..=0x6f) => match (ip[6], read_u16(4)) {
            (TCP, 0) => (IPV6_HEADER_LEN, 0, 0),
            (TCP, payload_length) => (IPV6_HEADER_LEN, 0, IPV6_HEADER_LEN + payload_length),
            (0, 0) if packet.get(IPV6_HEADER_LEN..)?.starts_with(&JUMBO_HEADER_PREFIX) => {
                (IPV6_HEADER_LEN, JUMBO_HEADER_LEN, 0)
            }
            _ => return None,
        },
        _ => return None,
    };
    let packet = match declared_length {
        0 => packet,
        length if length <= mtu => return None,
        length => packet.get(..length)?,
    };
    let tcp = packet.get(ip_header + jumbo_header..)?;
    let tcp_header = usize::from(tcp.get(12)? >> 4) * 4;
    if !(MIN_TCP_HEADER_LEN..=tcp.len()).contains(&tcp_header) {
        return None;
    }
    let segment_size = mtu.checked_sub(ip_header + tcp_header).filter(|&size| size > 0)?;

    frame.truncate(ip_offset + packet.len());
    if jumbo_header > 0 {
        frame[ip_offset + 6] = TCP;
        frame.drain(ip_offset + IPV6_HEADER_LEN..ip_offset + IPV6_HEADER_LEN + JUMBO_HEADER_LEN);
    }
    let tag = frame[TAG_OFFSET..].first_chunk().copied().filter(|_| is_tagged);
    frame.drain(TAG_OFFSET..ip_offset - 2);
    Some(Offloads { partial_checksum: None, segment_size: Some(segment_size), tag })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::port::offload::segment_frame;

    #[test]
    fn any_frame_is_left_unchanged_or_splits_to_fit_the_mtu() {
        let (mut rng, mut merged_count) = (rand_pcg::Pcg32::seed_from_u64(1), 0);
        let prefixes: [&[u8]; 4] = [&[8, 0, 0x45], &[0x86, 0xdd, 0x60], &[0x81, 0, 0, 1, 8, 0, 0x4f], &[]];
        for _ in 0..50_000 {
            let mut original = [&[2; TAG_OFFSET], prefixes[rng.random_range(0..4)]].concat();
            let length = rng.random_range(0..400);
            original.extend((0..length).map(|_| [0, 0, 0, TCP, TCP, 0x50, 0xf0][rng.random_range(0..7)]));
            let (mut frame, mtu) = (original.clone(), rng.random_range(0..200));
            let Some(offloads) = prepare_merged_frame(&mut frame, mtu) else {
                assert_eq!(frame, original);
                continue;
            };
            assert!(
                segment_frame(&frame, offloads)
                    .unwrap()
                    .iter()
                    .all(|it| it.len() <= ethernet::HEADER_LEN + mtu)
            );
            merged_count += 1;
        }
        assert!(merged_count > 50, "{merged_count}");
    }
}
