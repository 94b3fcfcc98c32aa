//! Capture replay on `net_pcap` ports that read and write files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use braid_bench::lab::{Host, Node};
use etherparse::{NetHeaders, PacketBuilder, PacketHeaders};
use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng};

use crate::support::*;

pub fn build_udp_frame(to: &str, ttl: u8, flow: u16, payload: &[u8]) -> Result<Vec<u8>> {
    let (builder, mut frame) = (PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 9]), Vec::new());
    let builder = match to.parse()? {
        std::net::IpAddr::V4(to) => builder.ipv4([192, 168, 1, 2], to.octets(), ttl),
        std::net::IpAddr::V6(to) => {
            builder.ipv6("fd00:1::2".parse::<std::net::Ipv6Addr>()?.octets(), to.octets(), ttl)
        }
    };
    builder.udp(flow, 9).write(&mut frame, payload)?;
    Ok(frame)
}

/// The UDP packets of a capture.
pub fn read_udp_frames(file: &Path) -> Result<Vec<Vec<u8>>> {
    let mut frames = read_capture(file)?;
    frames.retain(|frame| {
        matches!((&frame[12..14], frame[20], frame[23]), ([8, 0], _, 17) | ([0x86, 0xdd], 17, _))
    });
    Ok(frames)
}

/// IP packets by family and source port, in order.
pub fn group_by_flow(frames: &[Vec<u8>]) -> BTreeMap<(u8, &[u8]), Vec<&[u8]>> {
    let mut flows = BTreeMap::<_, Vec<_>>::new();
    for frame in frames {
        let port = if frame[12] == 8 { &frame[34..36] } else { &frame[54..56] };
        flows.entry((frame[12], port)).or_default().push(&frame[14..]);
    }
    flows
}

#[test]
fn example_capture_is_routed_and_drops_are_counted_by_reason() -> Result<()> {
    run_isolated(|| {
        let build_routed_frames = |ttl| {
            (0..40).map(move |n| {
                build_udp_frame(["192.168.2.2", "fd00:2::2"][n % 2], ttl, 5000, &vec![n as u8; 18 + n])
            })
        };
        let dropped = [
            build_udp_frame("192.168.2.2", 1, 1, b"ttl"),
            build_udp_frame("172.16.0.1", 64, 1, b"route"),
            build_udp_frame("224.0.0.9", 64, 1, b"group"),
        ];
        write_capture(
            Path::new("/run/in.pcap"),
            &build_routed_frames(64).chain(dropped).collect::<Result<Vec<_>>>()?,
        )?;
        assert_is_example("/run/in.pcap", "configs/replay/in.pcap")?;
        fs::copy(get_repository_path("configs/replay/router.toml"), "/run/router.toml")?;

        let status = run_until_drained(Path::new("/run/router.toml"))?;
        assert_eq!(get_nonzero_drops(&status), [("no_route", 1), ("not_forwardable", 1), ("ttl_expired", 1)]);
        let output = read_udp_frames(Path::new("/run/out.pcap"))?;
        assert_eq!(
            group_by_flow(&output),
            group_by_flow(&build_routed_frames(63).collect::<Result<Vec<_>>>()?)
        );
        assert!(output.iter().all(|frame| frame[..6] == [2, 0, 0, 0, 0, 2]));
        Ok(())
    })
}

#[test]
fn packet_over_the_mtu_is_fragmented_unless_df_is_set() -> Result<()> {
    run_isolated(|| {
        let payload: Vec<u8> = (0..1400).map(|n| n as u8).collect();
        let df_set = build_udp_frame("192.168.2.2", 64, 1, &payload)?;
        let Some(NetHeaders::Ipv4(mut header, _)) = PacketHeaders::from_ethernet_slice(&df_set)?.net else {
            unreachable!()
        };
        header.dont_fragment = false;
        header.header_checksum = header.calc_header_checksum();
        let df_clear = [&df_set[..14], &header.to_bytes(), &df_set[34..]].concat();
        write_capture(Path::new("/run/in.pcap"), &[df_set, df_clear.clone()])?;
        let file = Path::new("/run/router.toml");
        fs::write(
            file,
            fs::read_to_string(get_repository_path("configs/replay/router.toml"))? + "mtu = 1280\n",
        )?;

        assert_eq!(get_nonzero_drops(&run_until_drained(file)?), [("too_big", 1)]);
        let (fragments, mut reassembled) = (read_udp_frames(Path::new("/run/out.pcap"))?, Vec::<u8>::new());
        for (index, fragment) in fragments.iter().enumerate() {
            let (header, data) = etherparse::Ipv4Header::from_slice(&fragment[14..])?;
            assert!(header.total_len <= 1280 && header.header_checksum == header.calc_header_checksum());
            assert_eq!(
                (usize::from(header.fragment_offset.byte_offset()), header.more_fragments),
                (reassembled.len(), index == 0)
            );
            reassembled.extend(data);
        }
        assert_eq!(reassembled, df_clear[34..]);
        Ok(())
    })
}

/// Writes the configurations of two gateways that are joined by two memif paths.
pub fn write_memif_configs(near_lan: &str, far_lan: &str) -> Result<[&'static Path; 2]> {
    let files = [Path::new("/run/near.toml"), Path::new("/run/far.toml")];
    let keys = [generate_key(Path::new("/run/near.key"))?, generate_key(Path::new("/run/far.key"))?];
    for (side, (name, lan)) in [("near", near_lan), ("far", far_lan)].into_iter().enumerate() {
        let (site, peer_site, key, role) = (side + 1, 2 - side, &keys[1 - side], ["client", "server"][side]);
        let mut text = format!(
            "[node]\nname = '{name}'\nprivate_key_file = '{name}.key'\n\
             [lan.a]\ndevice = '{lan}'\naddresses = ['192.168.{site}.1/24', 'fd00:{site}::1/64']\n\
             neighbors = {{ '192.168.{site}.2' = '02:00:00:00:00:02', 'fd00:{site}::2' = '02:00:00:00:00:02' }}\n\
             [peer.other]\npublic_key = '{key}'\nroutes = ['192.168.{peer_site}.0/24', 'fd00:{peer_site}::/64']\n"
        );
        for path in 0..2 {
            text += &format!(
                "[wan.w{path}]\ndevice = 'net_memif{path},role={role},id={path}'\naddresses = ['10.0.{path}.{site}/24']\n"
            );
            text += &match side {
                0 => format!("[peer.other.path.p{path}]\nwan = 'w{path}'\nremote = '10.0.{path}.2:47200'\n"),
                _ => "listen = 47200\n".into(),
            };
        }
        fs::write(files[side], text)?;
    }
    Ok(files)
}

#[test]
fn capture_crosses_the_tunnel_intact_and_in_flow_order() -> Result<()> {
    run_isolated(|| {
        let build_packets = |ttl| {
            let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
            let packet = |_| {
                let payload: Vec<u8> = (0..rng.random_range(0..=1452)).map(|_| rng.random()).collect();
                build_udp_frame(
                    ["192.168.2.2", "fd00:2::2"][rng.random_range(0..2)],
                    ttl,
                    rng.random_range(0..1500),
                    &payload,
                )
            };
            (0..30_000).map(packet).collect::<Result<Vec<_>>>()
        };
        let mut input = build_packets(64)?;
        let mut spoofed = build_udp_frame("fd00:2::2", 64, 1, b"not from the peer's routes")?;
        spoofed[25] = 7;
        input.push(spoofed);
        write_capture(Path::new("/run/in.pcap"), &input)?;
        let [near, far] = write_memif_configs("net_pcap0,rx_pcap=in.pcap", "net_pcap0,tx_pcap=out.pcap")?;

        // memif's socket is abstract, so both nodes must be in one network namespace.
        let host = Host::new(false)?;
        let mut receiver = Node::start(get_program_path(), &host, far)?;
        let sender = host.enter(|| run_until_drained(near))?;
        // Handshakes that are sent before the far node has started may be dropped, or answered late.
        let is_startup_drop = |(reason, _): &(&str, u64)| ["port_stalled", "bad_handshake"].contains(reason);
        assert!(get_nonzero_drops(&sender).iter().all(is_startup_drop), "{sender}");
        assert_eq!(receiver.get_status()?.drops["source_not_allowed"], 1);
        assert!(receiver.terminate(Signal::SIGTERM)?.success());
        assert!(
            group_by_flow(&read_udp_frames(Path::new("/run/out.pcap"))?)
                == group_by_flow(&build_packets(62)?)
        );
        Ok(())
    })
}

#[test]
fn memif_paths_reconnect_when_their_server_restarts() -> Result<()> {
    run_isolated(|| {
        let ([near, far], host) =
            (write_memif_configs("net_null0,no-rx=1", "net_null0,no-rx=1")?, Host::new(false)?);
        let mut client = Node::start(get_program_path(), &host, near)?;
        for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGKILL] {
            let mut server = Node::start(get_program_path(), &host, far)?;
            server.wait_for_paths(2)?;
            server.terminate(signal)?;
        }
        assert!(client.terminate(Signal::SIGTERM)?.success());
        Ok(())
    })
}

#[test]
fn each_queue_of_a_port_has_its_own_worker_and_keeps_its_order() -> Result<()> {
    run_isolated(|| {
        let build_queue_frames = |ttl, flow| {
            (0..5000u32)
                .map(move |n| build_udp_frame("192.168.2.2", ttl, flow, &[n.to_be_bytes(); 5].concat()))
        };
        for (file, flow) in [("/run/in.pcap", 1), ("/run/more.pcap", 2)] {
            write_capture(Path::new(file), &build_queue_frames(64, flow).collect::<Result<Vec<_>>>()?)?;
        }
        let file = Path::new("/run/router.toml");
        fs::copy(get_repository_path("configs/replay/router.toml"), file)?;
        replace_in_file(file, "rx_pcap=in.pcap\"", "rx_pcap=in.pcap,rx_pcap=more.pcap\"\nqueues = 2")?;
        if braid_control::hardware::get_cpu_affinity()?.len() < 2 {
            assert!(run_braid("run", file, &[])?.stderr.contains("2 queues need as many workers"));
            return Ok(());
        }
        let status = run_until_drained(file)?;
        assert_eq!(
            status.workers.iter().filter(|worker| worker.ports.contains(&"lan.input".into())).count(),
            2
        );
        let expected =
            build_queue_frames(63, 1).chain(build_queue_frames(63, 2)).collect::<Result<Vec<_>>>()?;
        assert!(group_by_flow(&read_udp_frames(Path::new("/run/out.pcap"))?) == group_by_flow(&expected));
        Ok(())
    })
}
