//! Senders without a configured key get no reply and change no state.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use braid_bench::lab::{LEFT, Node, RIGHT, Transfer};
use braid_control::status::Status;
use rand::{RngExt, SeedableRng};

use crate::spoke::Spoke;
use crate::support::*;

fn count_rejected(hub: &Status) -> u64 {
    ["bad_handshake", "unknown_key", "forged", "replayed", "control_busy"]
        .iter()
        .map(|cause| hub.drops[*cause])
        .sum()
}

#[test]
fn random_forged_and_replayed_packets_get_no_reply_and_change_nothing() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let (unknown_spoke, sniffer) =
            (Spoke::create_many(&sites, 1, false)?.remove(0), Sniffer::start(&sites.isp, "hub")?);
        let [_branch, mut hub] = sites.start_nodes(1)?;
        let listener = sites.right.enter(|| Ok(UdpSocket::bind((RIGHT, 9))?))?;
        let sender = sites.left.enter(|| Ok(UdpSocket::bind((LEFT, 0))?))?;
        listener.set_read_timeout(Some(Duration::from_secs(30)))?;
        (0..20).try_for_each(|_| {
            sender.send_to(&[1; 200], (RIGHT, 9)).and_then(|_| listener.recv(&mut [0])).map(drop)
        })?;
        let recorded: Vec<_> = sniffer
            .datagrams()
            .into_iter()
            .filter(|(port, _)| *port == 47_200)
            .map(|(_, bytes)| bytes)
            .collect();
        let initiations: Vec<_> = recorded.iter().filter(|bytes| bytes[0] == 1).collect();
        assert!(recorded.len() > 10 && !initiations.is_empty());

        let mut rng = rand_pcg::Pcg32::seed_from_u64(1);
        let mut packets = recorded.clone();
        for bytes in recorded.iter().cycle().take(1000) {
            let (mut forged, random_bytes) =
                (bytes.clone(), (0..rng.random_range(0..1400)).map(|_| rng.random()).collect());
            // The last byte is always authenticated. The fifth gives a datagram a number that is new.
            let last = forged.len() - 1;
            forged[if rng.random() { last } else { 4 }] ^= rng.random_range(1..128);
            packets.extend([forged, bytes[..rng.random_range(0..bytes.len())].to_vec(), random_bytes]);
        }
        packets.extend((0..20).filter_map(|_| unknown_spoke.create_initiation().ok()));
        let (before, remote, mbufs) = (
            count_rejected(&hub.get_status()?),
            find_path(&hub.get_status()?, "p0").unwrap().remote,
            hub.count_free_mbufs()?,
        );
        // In small batches, since a hub under load may answer any sender that knows its public key with a cookie.
        for (index, batch) in packets.chunks(16).enumerate() {
            batch.iter().try_for_each(|packet| unknown_spoke.socket.send(packet).map(drop))?;
            hub.wait_until(|status| {
                count_rejected(status) + initiations.len() as u64
                    >= before + (16 * index + batch.len()) as u64
            })?;
        }

        let status = hub.wait_until(|status| status.free_mbufs >= mbufs)?;
        assert_eq!(
            find_path(&status, "p0").map(|path| (path.remote, path.down.clone())),
            Some((remote, None))
        );
        [&listener, &unknown_spoke.socket].into_iter().try_for_each(|socket| socket.set_nonblocking(true))?;
        assert!(listener.recv(&mut [0]).is_err());
        let replies: Vec<_> = std::iter::from_fn(|| unknown_spoke.socket.recv(&mut [0; 2048]).ok()).collect();
        assert!(
            replies.len() <= initiations.len() && replies.iter().all(|&len| len <= initiations[0].len()),
            "{replies:?}"
        );
        Ok(())
    })
}

#[test]
fn nothing_leaks_while_the_peer_is_down() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        replace_in_file(&sites.branch_config, "\"192.168.2.0/24\"", "\"0.0.0.0/0\"")?;
        let (sniffer, mut branch) = (Sniffer::start(&sites.isp, "link0")?, sites.start_branch()?);
        branch.wait_until(|status| status.ports.iter().all(|port| port.down.is_none()))?;
        let sender = sites.left.enter(|| Ok(UdpSocket::bind((LEFT, 0))?))?;
        let send_secret = || {
            [RIGHT, "10.1.0.2", "10.200.0.2"]
                .iter()
                .try_for_each(|to| sender.send_to(b"confidential", (*to, 9)).map(drop))
        };
        send_secret()?;
        branch.wait_until(|status| status.drops["peer_down"] == 3)?;
        let hub = sites.start_hub()?;
        branch.wait_for_paths(1)?;
        send_secret()?;
        drop(hub);
        branch.wait_until(|status| send_secret().is_ok() && status.drops["peer_down"] > 3)?;
        let frames = sniffer.frames();
        assert!(
            frames.len() > 10
                && !frames.iter().any(|frame| contains_bytes(frame, b"confidential")
                    || contains_bytes(frame, &[192, 168, 1, 2]))
        );
        Ok(())
    })
}

/// `bench/examples/flood.rs` measures the throughput during such a flood.
#[test]
fn a_flow_continues_and_a_peer_connects_during_a_flood_of_handshakes_and_pings() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let (unknown_spoke, peers) =
            (Spoke::create_many(&sites, 2, false)?.remove(1), Spoke::create_many(&sites, 1, true)?);
        let flood = (0..200).map(|_| unknown_spoke.create_initiation()).collect::<Result<Vec<_>>>()?;
        let [_branch, mut hub] = sites.start_nodes(1)?;
        let (stop, started_at) = (AtomicBool::new(false), Instant::now());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Relaxed) && started_at.elapsed() < Duration::from_secs(60) {
                    flood.iter().for_each(|message| drop(unknown_spoke.socket.send(message)));
                    std::thread::sleep(Duration::from_millis(2));
                }
            });
            scope.spawn(|| sites.isp.run_script("ping -q -l 1000 -i 0 -w 2 10.200.0.2 || true"));
            let mut run_during_flood = || {
                hub.wait_until(|status| status.ports[0].rx_packets > 10_000)?;
                let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
                peers[0].open_path(0, 50)?;
                transfer.wait_for_bytes(2 * MEGABYTE)?;
                transfer.finish().map(drop)
            };
            (run_during_flood(), stop.store(true, Relaxed)).0
        })
    })
}

#[test]
fn a_flood_of_arp_fills_only_its_table() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        replace_in_file(&sites.branch_config, "\"192.168.1.1/24\"", "\"192.168.1.1/24\", \"11.0.0.1/8\"")?;
        let [mut branch, _hub] = sites.start_nodes(1)?;
        let create_request = |host: u32| {
            let (mac, address) =
                ([&[2, 0][..], &host.to_be_bytes()].concat(), ((11 << 24) + 2 + host).to_be_bytes());
            [&[0xff; 6][..], &mac, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &mac, &address, &[0; 6], &[11, 0, 0, 1]]
                .concat()
        };
        let send_flood = |branch: &mut Node, hosts: std::ops::Range<u32>| {
            for first in hosts.step_by(400) {
                let reply_count = branch.get_status()?.ports[1].tx_packets;
                send_raw_frames(&sites.left, "eth0", (first..first + 400).map(create_request))?;
                branch.wait_until(|status| status.ports[1].tx_packets >= reply_count + 300)?;
            }
            branch.get_resident_bytes()
        };
        branch.wait_until(|status| status.ports[1].down.is_none())?;
        let (full, after) = (send_flood(&mut branch, 0..24_000)?, send_flood(&mut branch, 24_000..100_000)?);
        assert!(after < full + 3 * MEGABYTE, "{full} bytes, then {after}");
        // A real host still gets a table entry.
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");
        Ok(())
    })
}
