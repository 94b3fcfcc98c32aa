//! Fuzzes frame parsing in workers, and the control thread's replies.

mod packets;
mod seeds;
mod worker;

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use braid_config::Port;
use braid_control::fuzzing::{Link, parse_dns_response};
use braid_dataplane::packet::ethernet;
use braid_dataplane::packet::{ICMP, ICMPV6, IpPacket, checksum};
use etherparse::{SlicedPacket, TransportSlice};

pub use self::seeds::seeds;
use self::worker::MAC;
use crate::scratch::FixtureDirectory;
use crate::script::parse_steps;

/// The range of the transaction id in a DHCP frame.
const TRANSACTION_ID: std::ops::Range<usize> = 46..50;

/// A WAN port with DHCP and SLAAC, and a LAN port with static addresses.
static PORTS: LazyLock<Vec<Port>> = LazyLock::new(|| {
    let file = r#"
        node.name = "node"
        wan.a = { device = "eth0", dhcp = true, slaac = true }
        lan.a = { device = "eth1", addresses = ["10.0.0.1/24", "fd00::1/64"] }
    "#;
    FixtureDirectory::new().load_config(file).ports
});

#[derive(Debug, Clone, Copy, strum::VariantArray)]
enum Step {
    Wait,
    Carrier,
    /// An arbitrary frame.
    Raw,
    /// An arbitrary frame whose lengths, checksums and DHCP transaction id have been repaired.
    Repaired,
    /// An arbitrary kernel frame, with arbitrary offloads.
    Gso,
    Lipsin,
    Dns,
    /// An arbitrary frame, optionally repaired, that is injected into a worker.
    Worker,
}

/// Runs one input, whose first byte selects the port. Returns whether the port replied or acquired an address, or a
/// frame was segmented or forwarded.
pub fn run(input: &[u8]) -> bool {
    let Some((&port, input)) = input.split_first() else { return false };
    let mut link = Link::new(&PORTS[usize::from(port & 1)], MAC, 1500);
    let (mut now, mut transaction, mut has_coverage) = (Instant::now(), [0; 4], false);
    for (step, mut args) in parse_steps(input) {
        let (mut is_handled, addresses) = (false, link.view().addresses.len());
        match step {
            Step::Wait => now += Duration::from_millis(args.read_scaled(40)),
            Step::Carrier => link.handle_carrier_up(now),
            Step::Raw | Step::Repaired => {
                let mut frame = args.read_remaining().to_vec();
                if matches!(step, Step::Repaired) {
                    repair_frame(&mut frame, transaction);
                }
                has_coverage |= packets::check_routing(&mut frame.clone());
                is_handled = link.handle_frame(now, &mut frame).is_some();
            }
            Step::Gso => has_coverage |= packets::check_segmentation(&mut args),
            Step::Lipsin => has_coverage |= packets::check_lipsin(args.read_remaining()),
            Step::Worker => {
                let (origin, is_repaired, mut frame) =
                    (args.read_u8(), args.read_bool(), args.read_remaining().to_vec());
                if is_repaired {
                    repair_frame(&mut frame, transaction);
                }
                has_coverage |= worker::inject_frame(origin, &frame);
            }
            Step::Dns => {
                has_coverage |= parse_dns_response(args.read_remaining(), 1, "hub.example")
                    .is_some_and(|all| !all.is_empty())
            }
        }
        for frame in link.poll_transmit(now) {
            let sent = SlicedPacket::from_ethernet(&frame).expect("what a port sends is well-formed");
            match sent.transport {
                Some(TransportSlice::Udp(_)) => transaction.copy_from_slice(&frame[TRANSACTION_ID]),
                _ => has_coverage |= is_handled,
            }
        }
        let view = link.view();
        has_coverage |= view.addresses.len() > addresses;
        for address in view.addresses.iter().map(|net| net.addr()).chain(view.gateways.iter().copied()) {
            let is_reserved = address.is_multicast() || address.is_unspecified() || address.is_loopback();
            assert!(!is_reserved, "the port uses {address} as its address or gateway");
        }
    }
    has_coverage
}

/// Repairs the fields whose validation a random mutation would almost never pass.
fn repair_frame(frame: &mut [u8], transaction: [u8; 4]) -> Option<()> {
    if frame.get(36..38) == Some(&[0, 68]) {
        frame.get_mut(TRANSACTION_ID)?.copy_from_slice(&transaction);
    }
    let bytes = frame.get_mut(ethernet::HEADER_LEN..)?;
    let len = u16::try_from(bytes.len()).ok()?;
    if let first @ 0x45..=0x4f = *bytes.first()? {
        let header = bytes.get_mut(..usize::from(first & 0xf) * 4)?;
        header[2..4].copy_from_slice(&len.to_be_bytes());
        checksum::update_ipv4_header(header);
    } else {
        bytes.get_mut(4..6)?.copy_from_slice(&len.checked_sub(40)?.to_be_bytes());
    }
    let packet = IpPacket::parse(bytes)?;
    let size = packet.payload().len();
    let pseudo_header = match (packet.protocol(), packet.source()) {
        (ICMP, IpAddr::V4(_)) => 0,
        (ICMPV6, IpAddr::V6(_)) => checksum::sum_words(
            &[&packet.bytes()[8..40], &(size as u16).to_be_bytes(), &[0, ICMPV6]].concat(),
        ),
        _ => return None,
    };
    let message = &mut bytes[usize::from(len) - size..];
    message.get_mut(2..4)?.fill(0);
    let sum = checksum::fold_sum(pseudo_header + checksum::sum_words(message));
    message[2..4].copy_from_slice(&sum);
    Some(())
}
