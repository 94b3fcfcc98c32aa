//! An authenticated peer that violates the protocol or floods the hub affects only its own session.

use std::net::{SocketAddr, UdpSocket};

use anyhow::Result;
use braid_bench::lab::{RIGHT, Transfer};
use braid_transport::wire::{FrameWriter, StreamFrameHeader};

use crate::spoke::{Spoke, create_packet};
use crate::support::*;

fn build_stream_frame(stream: u16, offset: u64, bytes: &[u8]) -> Vec<u8> {
    let mut frame = vec![0; StreamFrameHeader::LEN + bytes.len()];
    FrameWriter::new(&mut frame)
        .write_stream(StreamFrameHeader { stream, offset, bytes_to_boundary: 0 }, bytes.len())
        .copy_from_slice(bytes);
    frame
}

fn prefix_length(packet: &[u8]) -> Vec<u8> {
    [&(packet.len() as u16).to_be_bytes()[..], packet].concat()
}

#[test]
fn protocol_violations_increment_drop_counters_without_stalling_other_peers() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let attacker = Spoke::create_many(&sites, 1, true)?.remove(0);
        append_to_file(&sites.hub_config, "max_paths = 3\n[dpdk]\nsession_memory_mb = 32\n")?;
        let [_branch, mut hub] = sites.start_nodes(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        let listener = sites.right.enter(|| Ok(UdpSocket::bind((RIGHT, 9))?))?;
        listener.set_read_timeout(Some(WAIT_TIMEOUT))?;

        // The attacker reopens its paths repeatedly, and exceeds `max_paths`.
        (0..30).try_for_each(|attempt| attacker.open_path(attempt % 3, 50).map(drop))?;
        assert!(attacker.open_path(3, 3).is_err());
        let (opened, mut packet_numbers) = (attacker.open_path(0, 50)?, 0..);
        assert_eq!(hub.get_status()?.peers[1].paths.len(), 3);
        let mut send = |frames: &[u8]| {
            attacker.socket.send(&opened.seal_datagram(packet_numbers.next().unwrap(), frames)).map(drop)
        };

        // It acknowledges packets that were never sent.
        send(&[2, opened.path_index(), 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 9])?;
        hub.wait_until(|status| status.drops["peer_error"] == 1)?;

        // It uses the branch's source address, and the hub's own.
        for (stream, source) in [(0, [192, 168, 1, 2]), (1, [192, 168, 2, 1]), (2, [172, 20, 0, 5])] {
            send(&build_stream_frame(stream, 0, &prefix_length(&create_packet(source, 1, b"hello")?)))?;
        }
        assert_eq!(listener.recv_from(&mut [0; 9])?.1.to_string(), "172.20.0.5:1");
        assert_eq!(hub.get_status()?.drops["source_not_allowed"], 2);

        // It leaves exponentially growing gaps in every stream.
        for offset in (10..30).map(|power| 1 << power) {
            (0..1024).try_for_each(|stream| send(&build_stream_frame(stream, offset, &[0])))?;
            let buffered_bytes = count_buffered_bytes(&hub.get_status()?);
            assert!(buffered_bytes < 18 << 20, "{buffered_bytes}");
        }
        assert!(hub.get_status()?.drops["memory_cap"] > 0);
        transfer.wait_for_bytes(2 * MEGABYTE)?;
        transfer.finish().map(drop)
    })
}

/// Checks that the hub shares its LAN port between spoke 0, which has a long backlog, and the other spokes.
///
/// The port barely drains until the hub has buffered every packet, so the order in which they leave does not
/// depend on how fast this test sends.
fn check_fairness_under_flood(spoke_count: u8) -> Result<()> {
    const FLOOD_PACKETS: u32 = 15_000;
    const EXPECTED_PACKETS: u32 = 20;
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let spokes = Spoke::create_many(&sites, spoke_count, true)?;
        // Any slower, and the hub would declare the port stalled and drop its queue.
        sites.hub.run_script("tc qdisc add dev lan0 root tbf rate 400kbit burst 5kb limit 50mb")?;
        let mut hub = sites.start_hub()?;
        wait_for_ports(&mut hub)?;
        assert_contains(&send_ping(&sites.right, "192.168.2.1")?, " 1 received");
        let receiver = bind_receiver(&sites.right, RIGHT, 9)?;

        // The spokes ignore the hub's delivery reports. Each status request paces them.
        let paths = spokes.iter().map(|spoke| spoke.open_path(0, 50)).collect::<Result<Vec<_>>>()?;
        for (spoke, path) in spokes.iter().zip(paths) {
            let packet = prefix_length(&create_packet([172, 20, spoke.number, 1], 1, &[0; 1000])?);
            for number in 0..if spoke.number == 0 { FLOOD_PACKETS } else { 2 * EXPECTED_PACKETS } {
                let (stream, offset) = (number as u16 % 1024, u64::from(number / 1024) * packet.len() as u64);
                spoke
                    .socket
                    .send(&path.seal_datagram(number, &build_stream_frame(stream, offset, &packet)))?;
                if number % 100 == 0 {
                    hub.get_status()?;
                }
            }
        }
        receiver.set_nonblocking(true)?;
        while receiver.recv(&mut [0]).is_ok() {}
        let backlog = count_buffered_bytes(&hub.get_status()?);
        assert!(backlog > 8_000_000, "the flood left a backlog of only {backlog} bytes");

        receiver.set_nonblocking(false)?;
        receiver.set_read_timeout(Some(WAIT_TIMEOUT))?;
        sites.hub.run_script("tc qdisc change dev lan0 root tbf rate 20mbit burst 5kb limit 50mb")?;
        let mut received_counts = vec![0; spoke_count.into()];
        while received_counts[1..].iter().any(|&count| count < EXPECTED_PACKETS) {
            if let (_, SocketAddr::V4(source)) = receiver.recv_from(&mut [0])? {
                received_counts[usize::from(source.ip().octets()[2])] += 1;
            }
            // The packets already in the port's queue leave first. The rest of the flood is scheduled fairly.
            assert!(received_counts[0] < 6000, "the flood starves the other spokes: {received_counts:?}");
        }
        Ok(())
    })
}

#[test]
fn flooding_spoke_does_not_starve_one_other() -> Result<()> {
    check_fairness_under_flood(2)
}

#[test]
fn flooding_spoke_does_not_starve_99_others() -> Result<()> {
    check_fairness_under_flood(100)
}
