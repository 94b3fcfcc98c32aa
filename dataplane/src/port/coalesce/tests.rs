use etherparse::{IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder, TcpHeader};
use rand::{RngExt, SeedableRng};

use super::*;
use crate::testing::build_udp_frame;

/// The sender of one TCP flow. Bit 0 of `port` selects IPv6, and bit 1 a VLAN tag.
#[derive(Clone)]
struct Flow {
    ipv4: Ipv4Header,
    ipv6: Ipv6Header,
    tcp: TcpHeader,
}

impl Flow {
    fn new(port: u16) -> Self {
        let mut ipv4 = Ipv4Header::new(0, 9, TCP.into(), [1; 4], [2; 4]).unwrap();
        (ipv4.identification, ipv4.dont_fragment) = (u16::MAX - 2, false);
        let ipv6 = Ipv6Header { hop_limit: 9, source: [1; 16], destination: [2; 16], ..Default::default() };
        let mut tcp = TcpHeader::new(port, 80, u32::MAX - 2000, 500);
        tcp.ack = true;
        tcp.set_options_raw(&[1; 12]).unwrap();
        Self { ipv4, ipv6, tcp }
    }

    fn build_frame(&mut self, payload_len: usize) -> Vec<u8> {
        let ip = match self.tcp.source_port & 1 {
            0 => IpHeaders::Ipv4(self.ipv4.clone(), Default::default()),
            _ => IpHeaders::Ipv6(self.ipv6.clone(), Default::default()),
        };
        let payload =
            Vec::from_iter((0..payload_len).map(|index| index as u8 ^ self.tcp.sequence_number as u8));
        let mut frame = Vec::new();
        let builder = PacketBuilder::ethernet2([2; 6], [4; 6]).ip(ip).tcp_header(self.tcp.clone());
        builder.write(&mut frame, &payload).unwrap();
        self.ipv4.identification = self.ipv4.identification.wrapping_add(1);
        self.tcp.sequence_number = self.tcp.sequence_number.wrapping_add(payload_len as u32);
        let tag: &[u8] = if self.tcp.source_port & 2 == 0 { &[] } else { &[0x81, 0, 0, 7] };
        [&frame[..12], tag, &frame[12..]].concat()
    }
}

fn get_group_sizes(frames: &[Vec<u8>], requests_checksum: bool, has_udp_gso: bool) -> Vec<usize> {
    let mut batch = Batch::default();
    batch.coalesce_frames(frames.iter().map(|frame| (&frame[..], requests_checksum)), has_udp_gso);
    batch.groups().iter().map(Group::frame_count).collect()
}

#[test]
fn segmentation_restores_each_flow_in_order() {
    let (mut rng, mut merged_count) = (rand_pcg::Pcg32::seed_from_u64(1), 0);
    for _ in 0..400 {
        let (mut flows, mut expected) = ([0, 1, 2, 3].map(Flow::new), [const { Vec::new() }; 4]);
        let build_frame = |_| {
            let index = rng.random_range(0..flows.len());
            let flow = &mut flows[index];
            flow.tcp.psh = rng.random_ratio(1, 20);
            match rng.random_range(0..80) {
                0 => flow.ipv4.identification ^= 0x100,
                1 => (flow.ipv4.time_to_live, flow.ipv6.hop_limit) = rng.random(),
                2 => (flow.ipv4.ecn, flow.ipv6.traffic_class) = (3.try_into().unwrap(), 3),
                3 => flow.tcp.sequence_number ^= 1,
                4 => flow.tcp.acknowledgment_number += 1,
                5 => flow.tcp.window_size += 1,
                6 => flow.tcp.set_options_raw(&[rng.random(); 12]).unwrap(),
                7 => flow.tcp.cwr ^= true,
                8 => flow.tcp.ece ^= true,
                9 => flow.tcp.fin ^= true,
                _ => {}
            }
            let payload_len = if rng.random_ratio(1, 10) { rng.random_range(0..200) } else { 101 };
            let mut frame = flow.build_frame(payload_len);
            match rng.random_range(0..40) {
                0 => *frame.last_mut().unwrap() ^= 1,
                1 => frame.push(0),
                _ => {}
            }
            expected[index].push(frame.clone());
            frame
        };
        let frames = Vec::from_iter((0..60).map(build_frame));
        let groups = coalesce_and_segment(&frames, false);
        merged_count += frames.len() - groups.len();
        let segments = groups.concat();
        assert_eq!(segments.len(), frames.len());
        for flow_frames in expected {
            assert!(segments.iter().filter(|segment| flow_frames.contains(segment)).eq(&flow_frames));
        }
    }
    assert!(merged_count > 5000, "{merged_count}");
}

#[test]
fn interleaved_flows_fill_frames_of_64_kb() {
    let mut flows = [0, 1, 2, 3].map(Flow::new);
    let frames = Vec::from_iter((0..200).map(|index| flows[index % 4].build_frame(1400)));
    assert_eq!(get_group_sizes(&frames, false, true), [46, 46, 46, 46, 4, 4, 4, 4]);
}

#[test]
fn a_batch_ends_at_the_group_limit() {
    let frames = Vec::from_iter((0..100).map(|port| Flow::new(port).build_frame(10)));
    assert_eq!(get_group_sizes(&frames, false, true), [1; PacketSocket::MAX_FRAMES]);
}

#[test]
fn only_local_datagrams_are_merged_and_never_an_mtu_probe() {
    for (source, destination) in [("10.0.0.1", "10.0.0.2"), ("fd00::1", "fd00::2")] {
        let frames = [1400, 900, 900, 900, 70, 70, 900]
            .map(|len| build_udp_frame(source, destination, 9, &vec![7; len]));
        assert_eq!(get_group_sizes(&frames, true, true), [1, 4, 1, 1]);
        assert_eq!(get_group_sizes(&frames, true, false), [1; 7]);
        assert_eq!(get_group_sizes(&frames, false, true), [1; 7]);
        let get_udp = |frame: &Vec<u8>| frame[Segment::parse(frame).unwrap().transport_offset..].to_vec();
        assert!(
            coalesce_and_segment(&frames, true).concat().iter().map(get_udp).eq(frames.iter().map(get_udp))
        );
    }
}
