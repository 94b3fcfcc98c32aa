//! One exchange of each protocol.

use braid_dataplane::lipsin::{Header, PAYLOAD_OFFSET, Payload, SourceRoute, ZFilter};
use braid_dataplane::packet::ethernet;
use etherparse::{EtherType, PacketBuilder, PacketBuilderStep};

use super::worker::MAC;
use super::{Step, worker};
use crate::script::encode_step;

const WAN: u8 = 0;
const LAN: u8 = 1;
const HOST: [u8; 6] = [2, 0, 0, 0, 0, 2];

fn create_ipv6_address(first: u16, last: u16) -> [u8; 16] {
    std::net::Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, last).octets()
}

fn ipv4() -> PacketBuilderStep<etherparse::IpHeaders> {
    PacketBuilder::ethernet2(HOST, MAC).ipv4([10, 0, 0, 2], [10, 0, 0, 1], 64)
}

fn ipv6(source: [u8; 16]) -> PacketBuilderStep<etherparse::IpHeaders> {
    PacketBuilder::ethernet2(HOST, MAC).ipv6(source, create_ipv6_address(0xfd00, 1), 255)
}

/// Builds a frame around a payload.
macro_rules! frame {
    ($builder:expr, $payload:expr) => {{
        let mut frame = Vec::new();
        $builder.write(&mut frame, $payload).expect("the payload is short");
        frame
    }};
}

fn encode_repaired_step(frame: &[u8]) -> Vec<u8> {
    encode_step(Step::Repaired as u8, &[frame])
}

fn encode_arp_step(operation: u8) -> Vec<u8> {
    let header =
        [&MAC[..], &HOST, &EtherType::ARP.0.to_be_bytes(), &[0, 1, 8, 0, 6, 4, 0, operation]].concat();
    encode_step(Step::Raw as u8, &[&header, &HOST, &[10, 0, 0, 2], &MAC, &[10, 0, 0, 1]])
}

fn encode_dhcp_step(kind: u8) -> Vec<u8> {
    let mut message = [&[2, 1, 6][..], &[0; 13], &[10, 0, 0, 1], &[0; 8], &MAC, &[0; 202]].concat();
    message.extend([99, 130, 83, 99, 53, 1, kind, 1, 4, 255, 255, 255, 0]);
    message.extend([54, 3, 6].into_iter().flat_map(|option| [option, 4, 10, 0, 0, 2]));
    message
        .extend([(51, 200), (58, 90), (59, 150)].into_iter().flat_map(|(option, s)| [option, 4, 0, 0, 0, s]));
    message.push(255);
    encode_repaired_step(&frame!(ipv4().udp(67, 68), &message))
}

fn encode_ndp_step(source: [u8; 16], kind: u8, rest: [u8; 4], body: &[&[u8]]) -> Vec<u8> {
    encode_repaired_step(&frame!(ipv6(source).icmpv6_raw(kind, 0, rest), &body.concat()))
}

/// Returns the seed corpus.
pub fn seeds() -> Vec<Vec<u8>> {
    let (router, host) = (create_ipv6_address(0xfe80, 2), create_ipv6_address(0xfd00, 2));
    let wait = |seconds| encode_step(Step::Wait as u8, &[&[seconds, 10]]);
    let prefix =
        [&[3, 4, 64, 0xc0, 0, 0, 1, 0, 0, 0, 0, 99, 0, 0, 0, 0][..], &create_ipv6_address(0xfd00, 0)]
            .concat();
    let servers = [&[25, 3, 0, 0, 0, 0, 0, 99][..], &host].concat();
    let options = [&[1, 1][..], &HOST, &[5, 1, 0, 0, 0, 0, 5, 0], &prefix, &servers].concat();
    let advertisement = encode_ndp_step(router, 134, [64, 0, 0, 200], &[&[0; 8], &options]);
    let solicitation = encode_ndp_step(host, 135, [0; 4], &[&create_ipv6_address(0xfd00, 1), &[1, 1], &HOST]);
    let neighbor =
        |address: [u8; 16]| encode_ndp_step(address, 136, [0xe0, 0, 0, 0], &[&address, &[2, 1], &HOST]);

    let mut with_options = frame!(ipv4().udp(1, 2), &[7; 120]);
    with_options.splice(34..34, [0x83, 3, 4, 1, 7, 3, 4, 0]);
    (with_options[ethernet::HEADER_LEN], with_options[20]) = (0x47, 0);
    let mut behind_extensions = frame!(ipv6(host).icmpv6_echo_request(1, 2), b"ping");
    behind_extensions.splice(54..54, [44, 0, 1, 4, 0, 0, 0, 0, 58, 0, 0, 0, 0, 0, 0, 1]);
    behind_extensions[20] = 0;
    let encode_gso_step = |start, field, frame: Vec<u8>| {
        encode_step(Step::Gso as u8, &[&[1, 0, start, 0, field, 0, 30], &frame])
    };

    let (mut lipsin, zfilter) = ([0; PAYLOAD_OFFSET], (0..40).fold(ZFilter::default(), ZFilter::with_bit));
    Header { route: SourceRoute { table: 1, hop_limit: 3, zfilter }, payload: Payload::OPAQUE }
        .write(&mut lipsin);
    let encode_worker_step = |origin, frame: &[u8]| encode_step(Step::Worker as u8, &[&[origin, 1], frame]);
    let build_transit = |source| PacketBuilder::ethernet2(HOST, MAC).ipv4(source, [10, 0, 0, 2], 9).udp(1, 2);
    let mut large = frame!(build_transit([10, 1, 0, 1]), &[7; 200]);
    large[20] = 0;
    let mut tagged = frame!(build_transit([10, 0, 0, 3]), b"tag");
    tagged.splice(12..12, [0x81, 0, 0, worker::LAN]);
    let mut bypassed =
        [&lipsin[..], &worker::BYPASSED_LINK_ID.to_be_bytes(), &lipsin[ethernet::HEADER_LEN..]].concat();
    bypassed[ethernet::HEADER_LEN + 3] = Payload::BYPASS.0;
    let question = b"\0\x01\x81\x80\0\x01\0\x03\0\0\0\0\x03hub\x07example\0\0\x01\0\x01";
    let record =
        |kind, data: &[u8]| [&[0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 9, 0, data.len() as u8], data].concat();
    let records = [record(5, b"\x01a\xc0\x0c"), record(1, &[192, 0, 2, 1]), record(28, &host)].concat();

    [
        (
            WAN,
            vec![
                wait(0),
                encode_dhcp_step(2),
                encode_dhcp_step(5),
                encode_arp_step(2),
                wait(95),
                encode_dhcp_step(5),
                wait(160),
                encode_dhcp_step(6),
                wait(9),
            ],
        ),
        (
            WAN,
            vec![
                encode_step(Step::Carrier as u8, &[]),
                advertisement.clone(),
                neighbor(router),
                advertisement,
                wait(250),
            ],
        ),
        (
            LAN,
            vec![
                encode_arp_step(1),
                wait(31),
                encode_arp_step(2),
                encode_repaired_step(&frame!(ipv4().icmpv4_echo_request(1, 2), b"ping")),
            ],
        ),
        (LAN, vec![solicitation, wait(31), neighbor(host), encode_repaired_step(&behind_extensions)]),
        (LAN, vec![encode_repaired_step(&frame!(ipv6(host).icmpv6_echo_request(1, 2), b"ping"))]),
        (LAN, vec![encode_repaired_step(&with_options)]),
        (LAN, vec![encode_gso_step(34, 16, frame!(ipv4().tcp(1, 2, 3, 4).psh(), &[7; 70]))]),
        (LAN, vec![encode_gso_step(54, 6, frame!(ipv6(host).udp(1, 2), &[7; 70]))]),
        (LAN, vec![encode_step(Step::Lipsin as u8, &[&lipsin])]),
        (LAN, vec![encode_worker_step(worker::PEER, &large), encode_worker_step(worker::WAN, &tagged)]),
        (LAN, vec![encode_worker_step(worker::WAN, &large), encode_worker_step(worker::LAN, &tagged)]),
        (
            LAN,
            vec![
                encode_worker_step(worker::FABRIC, &lipsin),
                encode_worker_step(worker::FABRIC + 1, &bypassed),
            ],
        ),
        (LAN, vec![encode_step(Step::Dns as u8, &[question, &records])]),
    ]
    .map(|(port, steps)| [vec![port], steps.concat()].concat())
    .into()
}
