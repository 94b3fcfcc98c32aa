//! LIPSIN forwarding on `net_pcap` ports.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::support::*;

const WEST: usize = 0;
const EAST: usize = 1;
const SOUTH: usize = 2;

/// Builds a frame whose zFilter has five bits set in each byte index of `links`, like the example's link IDs.
fn build_frame([version, table, hops]: [u8; 3], links: &[usize], payload: &[u8]) -> Vec<u8> {
    let zfilter: [u8; 32] = std::array::from_fn(|byte| if links.contains(&byte) { 0x1f } else { 0 });
    [&[2, 0, 0, 0, 0, 9, 2, 0, 0, 0, 0, 1, 0x88, 0xb5, version, table, hops, 0][..], &zfilter, payload]
        .concat()
}

fn format_link_id(byte: usize) -> String {
    format!("{}1f{}", "00".repeat(byte), "00".repeat(31 - byte))
}

/// A capture's frames, from the EtherType on.
fn read_sent_frames(file: &str) -> Result<Vec<Vec<u8>>> {
    Ok(read_capture(Path::new(file))?.iter().map(|frame| frame[12..].to_vec()).collect())
}

fn write_example(frames: &[Vec<u8>]) -> Result<&'static Path> {
    write_capture(Path::new("/run/lipsin.pcap"), frames)?;
    fs::copy(get_repository_path("configs/replay/forwarder.toml"), "/run/forwarder.toml")?;
    Ok(Path::new("/run/forwarder.toml"))
}

#[test]
fn example_capture_is_forwarded_and_drops_are_counted_by_reason() -> Result<()> {
    run_isolated(|| {
        let links = |n: usize| [&[WEST, EAST][..], &[SOUTH], &[EAST, SOUTH]][n % 3];
        let build_valid_frames = |hops, link| {
            let numbers = (0..30).filter(move |&n| link == WEST || links(n).contains(&link));
            numbers.map(move |n| build_frame([1, 0, hops], links(n), &vec![n as u8; 10 + n]))
        };
        let overfull: Vec<_> = (0..26).collect();
        let invalid_frames = [
            build_frame([2, 0, 9], &[EAST], b"version"),
            build_frame([1, 1, 9], &[EAST], b"table"),
            build_frame([1, 0, 0], &[EAST], b"hops"),
            build_frame([1, 0, 9], &overfull, b"fill"),
            build_frame([1, 0, 9], &[WEST], b"only the way back"),
            build_frame([1, 0, 9], &[EAST], &[0; 1465]),
            build_frame([1, 0, 9], &[EAST], b"")[..40].to_vec(),
            [&[0xff; 12][..], &[8, 6], &[0; 46]].concat(),
        ];
        let file = write_example(&build_valid_frames(9, WEST).chain(invalid_frames).collect::<Vec<_>>())?;
        assert_is_example("/run/lipsin.pcap", "configs/replay/lipsin.pcap")?;
        let reasons = [
            "hop_limit",
            "malformed",
            "no_match",
            "overfull",
            "too_big",
            "unknown_table",
            "unknown_version",
            "unsupported",
        ];
        assert_eq!(get_nonzero_drops(&run_until_drained(file)?), reasons.map(|reason| (reason, 1)));
        for (file, link) in [("/run/east.pcap", EAST), ("/run/south.pcap", SOUTH)] {
            assert_eq!(
                read_sent_frames(file)?,
                build_valid_frames(8, link).map(|frame| frame[12..].to_vec()).collect::<Vec<_>>()
            );
        }
        Ok(())
    })
}

#[test]
fn a_long_replay_over_a_virtual_link_loses_nothing() -> Result<()> {
    run_isolated(|| {
        let frames = |hops| (0..50_000u32).map(move |n| build_frame([1, 0, hops], &[7], &n.to_be_bytes()));
        let file = write_example(&frames(2).collect::<Vec<_>>())?;
        append_to_file(file, &format!("virtual_link_ids = [[\"{}\"]]\n", format_link_id(7)))?;
        assert_eq!(get_nonzero_drops(&run_until_drained(file)?), []);
        assert!(
            read_sent_frames("/run/south.pcap")?.into_iter().eq(frames(1).map(|frame| frame[12..].to_vec()))
        );
        Ok(())
    })
}

#[test]
fn a_worker_transmits_on_its_own_queue_or_else_through_the_ring() -> Result<()> {
    run_isolated(|| {
        let [first_core, second_core, ..] = braid_control::hardware::get_cpu_affinity()?[..] else {
            eprintln!("skipped: two workers need two CPUs");
            return Ok(());
        };
        let frames =
            |hops| (0..20_000u32).map(move |n| build_frame([1, 0, hops], &[EAST, SOUTH], &n.to_be_bytes()));
        let file = write_example(&frames(2).collect::<Vec<_>>())?;
        // Each `tx_pcap` is a transmit queue, and queue 0 belongs to the worker that polls the port.
        replace_in_file(file, "=lipsin.pcap\"", &format!("=lipsin.pcap\"\ncore = {first_core}"))?;
        replace_in_file(
            file,
            "=east.pcap\"",
            &format!("=east0.pcap,tx_pcap=east1.pcap\"\ncore = {second_core}"),
        )?;
        replace_in_file(file, "=south.pcap\"", &format!("=south.pcap\"\ncore = {second_core}"))?;
        let status = run_until_drained(file)?;
        assert_eq!(get_nonzero_drops(&status), []);
        assert!(read_sent_frames("/run/east0.pcap")?.is_empty());
        for file in ["/run/east1.pcap", "/run/south.pcap"] {
            assert!(
                read_sent_frames(file)?.into_iter().eq(frames(1).map(|frame| frame[12..].to_vec())),
                "{file}"
            );
        }
        let expected_bytes: u64 = frames(1).map(|frame| frame.len() as u64).sum();
        for port in status.ports.iter().filter(|port| port.name != "west") {
            assert_eq!((port.tx_packets, port.tx_bytes), (20_000, expected_bytes), "{}", port.name);
        }
        Ok(())
    })
}

#[test]
fn bypass_route_encapsulates_and_decapsulates_a_frame() -> Result<()> {
    run_isolated(|| {
        let file = write_example(&[build_frame([1, 0, 9], &[SOUTH, WEST], b"around")])?;
        append_to_file(
            file,
            &format!("detour = {{ link = 7, hops = 3, zfilter = \"{}\" }}\n", format_link_id(EAST)),
        )?;
        assert_eq!(get_nonzero_drops(&run_until_drained(file)?), []);
        let mut encapsulated = build_frame([1, 0, 2], &[EAST], &7u64.to_be_bytes());
        encapsulated[17] = 3;
        encapsulated.extend(&build_frame([1, 0, 8], &[SOUTH, WEST], b"around")[14..]);
        assert_eq!(
            (read_sent_frames("/run/east.pcap")?, read_sent_frames("/run/south.pcap")?),
            (vec![encapsulated[12..].to_vec()], vec![])
        );

        // Reuse the node as the end of the bypass. It treats the frame as received on the south link.
        replace_in_file(file, &format_link_id(EAST), &format_link_id(WEST))?;
        replace_in_file(
            file,
            &format!("lipsin.pcap\"\nlink_ids = [\"{}\"]", format_link_id(WEST)),
            &format!("lipsin.pcap\"\nlink_ids = [\"{}\"]", format_link_id(9)),
        )?;
        write_capture(Path::new("/run/lipsin.pcap"), &[encapsulated])?;
        assert_eq!(get_nonzero_drops(&run_until_drained(file)?), []);
        assert_eq!(
            read_sent_frames("/run/east.pcap")?,
            [&build_frame([1, 0, 7], &[SOUTH, WEST], b"around")[12..]]
        );
        Ok(())
    })
}

#[test]
fn lan_and_wan_ports_drop_lipsin_frames() -> Result<()> {
    run_isolated(|| {
        for role in ["lan", "wan"] {
            let file = write_example(&[build_frame([1, 0, 9], &[EAST], b"from outside")])?;
            replace_in_file(file, "[fabric.west]", &format!("[{role}.west]"))?;
            replace_in_file(
                file,
                &format!("link_ids = [\"{}\"]", format_link_id(WEST)),
                "addresses = [\"192.0.2.1/24\"]",
            )?;
            assert_eq!(get_nonzero_drops(&run_until_drained(file)?), [("unsupported", 1)]);
            assert!(read_sent_frames("/run/east.pcap")?.is_empty());
        }
        Ok(())
    })
}
