//! Replay of every supported link type and file format, of merged frames, and of damaged files.

use std::borrow::Cow;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use braid_bench::lab::{Host, Node};
use etherparse::PacketBuilder;
use nix::sys::stat::Mode;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

use crate::support::*;

const CONFIG: &str = "/run/router.toml";
const INPUT: &str = "/run/in.pcap";
const OUTPUT: &str = "/run/out.pcap";
const ETHERNET: u32 = 1;
const RAW: u32 = 101;
const SLL2: u32 = 276;
const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// An IP packet from the example router's input LAN to its output LAN, with a TCP segment.
fn build_packet(is_ipv6: bool, ttl: u8, sequence: usize, payload: &[u8]) -> Vec<u8> {
    let address = |site| [0xfd, 0, 0, site, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2];
    let builder = match is_ipv6 {
        true => PacketBuilder::ipv6(address(1), address(2), ttl),
        false => PacketBuilder::ipv4([192, 168, 1, 2], [192, 168, 2, 2], ttl),
    };
    let mut packet = Vec::new();
    builder.tcp(1, 2, sequence as u32, 1000).write(&mut packet, payload).unwrap();
    packet
}

fn add_link_header(link_type: u32, packet: &[u8]) -> Vec<u8> {
    let (ether_type, family) = if packet[0] >> 4 == 6 { ([0x86, 0xdd], 30u32) } else { ([8, 0], 2) };
    let header = match link_type {
        ETHERNET => [&MAC[..], &MAC, &ether_type].concat(),
        0 => family.to_le_bytes().into(),
        108 => family.to_be_bytes().into(),
        113 => [&[0, 0, 0, 1, 0, 6][..], &MAC, &[0, 0], &ether_type].concat(),
        SLL2 => [&ether_type[..], &[0, 0, 0, 0, 0, 2, 0, 1, 0, 6], &MAC, &[0, 0]].concat(),
        _ => Vec::new(),
    };
    [&header, packet].concat()
}

fn encode_pcap(link_type: u32, packets: &[Vec<u8>]) -> Result<Vec<u8>> {
    let endianness = pcap_file::Endianness::Little;
    let header =
        PcapHeader { datalink: link_type.into(), snaplen: 1 << 18, endianness, ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(Vec::new(), header)?;
    for record in packets.iter().map(|packet| add_link_header(link_type, packet)) {
        writer.write_packet(&PcapPacket::new(Duration::ZERO, record.len() as u32, record)?)?;
    }
    Ok(writer.into_inner())
}

/// A file with an interface for each of `link_types`, on each of which all `packets` were captured.
fn encode_pcapng(link_types: &[u32], packets: &[Vec<u8>]) -> Result<Vec<u8>> {
    let mut writer = PcapNgWriter::new(Vec::new())?;
    for (interface_id, &link_type) in (0..).zip(link_types) {
        let interface = InterfaceDescriptionBlock { linktype: link_type.into(), snaplen: 0, options: vec![] };
        writer.write_pcapng_block(interface)?;
        for record in packets.iter().map(|packet| add_link_header(link_type, packet)) {
            writer.write_pcapng_block(EnhancedPacketBlock {
                interface_id,
                timestamp: Duration::ZERO,
                original_len: record.len() as u32,
                data: Cow::Owned(record),
                options: vec![],
            })?;
        }
    }
    Ok(writer.into_inner())
}

fn write_config() -> Result<&'static Path> {
    fs::copy(get_repository_path("configs/replay/router.toml"), CONFIG)?;
    Ok(Path::new(CONFIG))
}

/// Replays the input, which must lose nothing, and returns the IP packets with TCP that were routed.
fn replay_input() -> Result<Vec<Vec<u8>>> {
    let status = run_until_drained(Path::new(CONFIG))?;
    assert_eq!(get_nonzero_drops(&status), []);
    let frames = read_capture(Path::new(OUTPUT))?;
    let is_tcp = |frame: &&Vec<u8>| {
        matches!((frame[12], frame[13], frame[20], frame[23]), (8, 0, _, 6) | (0x86, _, 6, _))
    };
    let packets: Vec<_> = frames.iter().filter(is_tcp).map(|frame| frame[14..].to_vec()).collect();
    assert_eq!(status.ports[0].rx_packets, packets.len() as u64);
    Ok(packets)
}

#[test]
fn every_supported_link_type_is_replayed_from_pcap_and_pcapng() -> Result<()> {
    run_isolated(|| {
        write_config()?;
        let link_types = [ETHERNET, 0, 108, RAW, 113, SLL2];
        let [input, expected] =
            [64, 63].map(|ttl| [false, true].map(|v6| build_packet(v6, ttl, 0, b"payload")));
        for link_type in link_types {
            fs::write(INPUT, encode_pcap(link_type, &input)?)?;
            assert_eq!(replay_input()?, expected, "link type {link_type}");
        }
        for (index, link_type) in [228, 229].into_iter().enumerate() {
            fs::write(INPUT, encode_pcap(link_type, &input[index..=index])?)?;
            assert_eq!(replay_input()?, expected[index..=index], "link type {link_type}");
        }
        for link_types in [&link_types[..], &[ETHERNET], &[ETHERNET, ETHERNET], &[]] {
            fs::write(INPUT, encode_pcapng(link_types, &input)?)?;
            assert_eq!(replay_input()?, vec![expected.clone(); link_types.len()].concat(), "{link_types:?}");
        }
        Ok(())
    })
}

#[test]
fn merged_tcp_frames_are_split_to_the_mtu_whatever_their_length_field() -> Result<()> {
    run_isolated(|| {
        write_config()?;
        let payload: Vec<u8> = (0..200_000).map(|index| (index % 251) as u8).collect();
        // The length field is correct, or 0, or 0 with a jumbo payload option.
        for (is_ipv6, length, has_length, has_jumbo_option) in [
            (false, 7000, true, false),
            (true, 7000, true, false),
            (false, 100, false, false),
            (false, 200_000, false, false),
            (true, 200_000, false, false),
            (true, 200_000, false, true),
        ] {
            let payload = &payload[..length];
            let mut merged = match has_length {
                true => build_packet(is_ipv6, 64, 0, payload),
                false => [&build_packet(is_ipv6, 64, 0, &[]), payload].concat(),
            };
            if !has_length {
                merged[if is_ipv6 { 4..6 } else { 2..4 }].fill(0);
            }
            if has_jumbo_option {
                merged[6] = 0;
                merged.splice(40..40, [[6, 0, 0xc2, 4], (length as u32 + 28).to_be_bytes()].concat());
            }
            fs::write(INPUT, encode_pcap(if has_length { ETHERNET } else { SLL2 }, &[merged])?)?;
            let segment_size = if is_ipv6 { 1440 } else { 1460 };
            let build_segment = |(index, chunk)| -> Result<_> {
                let mut packet = build_packet(is_ipv6, 63, index * segment_size, chunk);
                if !is_ipv6 {
                    let mut header = etherparse::Ipv4Header::from_slice(&packet)?.0;
                    header.identification = index as u16;
                    header.header_checksum = header.calc_header_checksum();
                    packet[..20].copy_from_slice(&header.to_bytes());
                }
                Ok(packet)
            };
            let expected =
                payload.chunks(segment_size).enumerate().map(build_segment).collect::<Result<Vec<_>>>()?;
            assert!(replay_input()? == expected, "{:?}", (is_ipv6, length, has_length, has_jumbo_option));
        }
        Ok(())
    })
}

#[test]
fn a_damaged_capture_is_an_error_with_its_position_and_overwrites_nothing() -> Result<()> {
    run_isolated(|| {
        let config = write_config()?;
        // The second record of the pcap file starts at byte 24 + 16 + 54.
        let packets = vec![build_packet(false, 64, 0, &[]); 2];
        let (pcap, pcapng) = (encode_pcap(ETHERNET, &packets)?, encode_pcapng(&[ETHERNET], &packets)?);
        let replace_byte =
            |file: &[u8], offset: usize, value| [&file[..offset], &[value], &file[offset + 1..]].concat();
        let cases = [
            (Vec::new(), "file header: the file is truncated"),
            (b"This is a text file, and not a capture.".into(), "file header: the format is neither"),
            (
                encode_pcap(105, &packets)?,
                "file header: link type 105 (IEEE802_11) is not supported; capture",
            ),
            (pcap[..100].into(), "packet 2 at byte 94: the file is truncated"),
            (pcap[..pcap.len() - 1].into(), "packet 2 at byte 94: the file is truncated"),
            (replace_byte(&pcap, 94 + 11, 0x7f), "packet 2 at byte 94: the file is truncated, or a length"),
            (
                replace_byte(&pcap, 94 + 12, 200),
                "packet 2 at byte 94: the snapshot length truncated it to 54 of 200",
            ),
            (replace_byte(&pcap, 94 + 12, 1), "packet 2 at byte 94: the record is corrupt"),
            ([&pcap[..94], &[0; 64]].concat(), "packet 2 at byte 94: the record is corrupt"),
            (pcapng[..pcapng.len() - 1].into(), "packet 2 at byte 136: the file is truncated"),
            (replace_byte(&pcapng, pcapng.len() - 2, 1), "packet 2 at byte 136: the record is corrupt"),
            (encode_pcapng(&[RAW, 105], &packets)?, "packet 3 at byte 212: link type 105"),
        ];
        fs::write(OUTPUT, "earlier output")?;
        for (file, expected) in cases {
            fs::write(INPUT, file)?;
            let run = run_braid("run", config, &["--until-drained"])?;
            let expected = format!("lan.input: cannot replay in.pcap: {expected}");
            assert!(
                run.exit_code == Some(1) && run.stderr.contains(&expected),
                "expected {expected}, got {}",
                run.stderr
            );
            assert_eq!(fs::read_to_string(OUTPUT)?, "earlier output");
        }
        let doctor = run_braid("doctor", config, &[])?;
        assert!(doctor.exit_code == Some(1) && doctor.stdout.contains("link type 105"), "{}", doctor.stdout);
        Ok(())
    })
}

#[test]
fn a_pipe_is_replayed_and_its_truncation_is_an_error() -> Result<()> {
    run_isolated(|| {
        let config = write_config()?;
        nix::unistd::mkfifo(INPUT, Mode::S_IRWXU)?;
        let file = encode_pcap(SLL2, &vec![build_packet(false, 64, 0, b"payload"); 5000])?;
        let start_writer = |bytes: Vec<u8>| std::thread::spawn(|| fs::write(INPUT, bytes));
        start_writer(file.clone());
        assert!(replay_input()? == vec![build_packet(false, 63, 0, b"payload"); 5000]);

        start_writer(file[..file.len() - 1].into());
        let run = run_braid("run", config, &["--until-drained"])?;
        assert!(
            run.exit_code == Some(1) && run.stderr.contains("in.pcap: packet 5000 at byte"),
            "{}",
            run.stderr
        );
        Ok(())
    })
}

#[test]
fn a_converted_capture_repeats_with_infinite_rx() -> Result<()> {
    run_isolated(|| {
        let config = write_config()?;
        fs::write(INPUT, encode_pcap(RAW, &[build_packet(false, 64, 0, b"payload")])?)?;
        replace_in_file(config, "rx_pcap=in.pcap", "rx_pcap=in.pcap,infinite_rx=1")?;
        replace_in_file(config, "tx_pcap=out.pcap", "tx_pcap=/dev/null")?;
        let mut node = Node::start(get_program_path(), &Host::new(false)?, config)?;
        node.wait_until(|status| status.ports[1].tx_packets > 1000).map(drop)
    })
}
