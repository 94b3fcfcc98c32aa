//! Checks the processing of one frame, against a second implementation where one exists.

use std::hash::RandomState;
use std::net::IpAddr;
use std::sync::LazyLock;

use braid_control::fuzzing::build_icmp_error;
use braid_dataplane::lipsin::{Header, PAYLOAD_OFFSET, PortMask, Switch, ZFilter};
use braid_dataplane::packet::{IpPacket, UdpEndpoints, ethernet, fragment_packet};
use braid_dataplane::port::fuzzing;
use braid_dataplane::{Exception, PortId};
use dpdk_ffi::Offloads;
use etherparse::checksum::Sum16BitWords;
use etherparse::{Ipv4HeaderSlice, Ipv6HeaderSlice};

use crate::script::Args;

/// IPv4's minimum MTU, so that short inputs are fragmented too.
const MTU: usize = 68;
const LINK_COUNT: u8 = 20;

fn create_link_id(link: u8, table: u8) -> ZFilter {
    ZFilter::default().with_bit(link).with_bit(link * 11 + table)
}

static SWITCH: LazyLock<Switch> = LazyLock::new(|| {
    let entry = |link: u8| {
        (PortMask::from_port(PortId(link.into())), vec![create_link_id(link, 0), create_link_id(link, 1)])
    };
    Switch::new(&Vec::from_iter((0..LINK_COUNT).map(entry)), Vec::new())
});

/// Applies every operation of a router. Returns whether the frame contains a packet that was fragmented.
pub(super) fn check_routing(frame: &mut [u8]) -> bool {
    let len = frame.len();
    let Some(mut packet) = frame.get_mut(ethernet::HEADER_LEN..).and_then(IpPacket::parse) else {
        return false;
    };
    packet.decrement_ttl();
    packet.mark_congested();
    _ = (packet.ports(), packet.compute_flow_key(&RandomState::new(), true), packet.is_marked_congested());
    let (local_address, max_error_len): (IpAddr, _) = if packet.source().is_ipv4() {
        let header = Ipv4HeaderSlice::from_slice(packet.bytes()).expect("the header is valid");
        assert_eq!(Sum16BitWords::new().add_slice(header.slice()).ones_complement(), 0);
        assert_eq!(
            (packet.dscp(), packet.is_fragment()),
            (header.dcp().value(), header.is_fragmenting_payload())
        );
        ([10, 0, 0, 1].into(), 576)
    } else {
        let header = Ipv6HeaderSlice::from_slice(packet.bytes()).expect("the header is valid");
        assert_eq!((packet.dscp(), packet.ttl()), (header.traffic_class() >> 2, header.hop_limit()));
        ([0xfd00, 0, 0, 0, 0, 0, 0, 1].into(), 1280)
    };
    assert!(UdpEndpoints::parse(&packet).is_none_or(|(_, payload)| payload.end <= len));

    for exception in [Exception::TtlExpired, Exception::NoListener, Exception::TooBig(1280)] {
        let Some(mut error) = build_icmp_error(&packet, exception, local_address) else { continue };
        let error = IpPacket::parse(&mut error[ethernet::HEADER_LEN..]).expect("an error is a valid packet");
        assert!(error.bytes().len() <= max_error_len);
        assert_eq!(
            build_icmp_error(&error, Exception::NoRoute, local_address),
            None,
            "an ICMP error triggers another"
        );
    }
    packet.may_fragment() && packet.bytes().len() > MTU && check_fragmentation(&packet)
}

fn check_fragmentation(packet: &IpPacket) -> bool {
    let get_flags_and_offset = |packet: &IpPacket| u16::from_be_bytes([packet.bytes()[6], packet.bytes()[7]]);
    let (start, mut reassembled) = (usize::from(get_flags_and_offset(packet) & 0x1fff) * 8, Vec::<u8>::new());
    for fragment in fragment_packet(packet, MTU) {
        let mut bytes = vec![0; fragment.packet_len()];
        fragment.write(&mut bytes);
        let part = IpPacket::parse(&mut bytes).expect("a fragment is a valid packet");
        assert!(part.bytes().len() <= MTU);
        assert_eq!(
            usize::from(get_flags_and_offset(&part) & 0x1fff) * 8,
            start + reassembled.len(),
            "a fragment has the wrong offset"
        );
        reassembled.extend(part.payload());
    }
    assert_eq!(reassembled, packet.payload());
    true
}

/// Returns whether the frame has several segments.
pub(super) fn check_segmentation(args: &mut Args) -> bool {
    let checksum = args.read_bool().then_some((args.read_u16().into(), args.read_u16().into()));
    let segment = Some(args.read_u16().into()).filter(|&size| size > 0);
    let frame = args.read_remaining();
    let Some(mut segments) = fuzzing::segment_frame(
        frame,
        Offloads { partial_checksum: checksum, segment_size: segment, tag: None },
    ) else {
        return false;
    };
    for part in segments.iter_mut().filter(|_| segment.is_some()) {
        let packet = IpPacket::parse(&mut part[ethernet::HEADER_LEN..]).expect("a segment is a valid packet");
        assert_eq!(ethernet::HEADER_LEN + packet.bytes().len(), part.len());
    }
    let (total, extra_count) = (segments.iter().map(Vec::len).sum::<usize>(), segments.len() - 1);
    assert_eq!(total, frame.len() + extra_count * (segments[0].len().saturating_sub(segment.unwrap_or(0))));
    let groups = fuzzing::coalesce_and_segment(&segments, false);
    assert!(segments.starts_with(&groups.concat()), "coalescing has changed a segment");
    extra_count > 0
}

/// Returns whether the frame matches any link.
pub(super) fn check_lipsin(frame: &[u8]) -> bool {
    let Ok(header) = Header::parse(frame) else { return false };
    let mut written = frame[..PAYLOAD_OFFSET].to_vec();
    header.write(&mut written);
    assert_eq!(written, frame[..PAYLOAD_OFFSET]);
    let (course, Ok(exits)) = (header.route, SWITCH.match_route(&header.route)) else { return false };
    let expected =
        (0..LINK_COUNT).filter(|&link| course.zfilter.contains(&create_link_id(link, course.table)));
    assert!(exits.ports().eq(expected.map(|link| PortId(link.into()))));
    !exits.is_empty()
}
