//! Sessions with a shard on each of two workers. With one CPU a node refuses `queues = 2`, so the tests are skipped.

use std::fs;
use std::path::Path;

use anyhow::Result;
use braid_bench::lab::{Host, Node};
use braid_control::status::Status;
use nix::sys::signal::Signal;

use crate::replay::{build_udp_frame, group_by_flow, read_udp_frames, write_memif_configs};
use crate::support::*;

/// A WAN without paths, which raises a node's shard capacity although its paths have one queue.
const UNUSED_WAN: &str =
    "[wan.unused]\ndevice = 'net_null9,no-rx=1'\nqueues = 2\naddresses = ['10.9.0.1/24']\n";
const PACKETS_PER_FILE: u32 = 4000;
const FLOWS_PER_FILE: u32 = 32;

fn run_with_two_cpus(test: impl FnOnce() -> Result<()>) -> Result<()> {
    if braid_control::hardware::get_cpu_affinity()?.len() < 2 { Ok(()) } else { run_isolated(test) }
}

fn build_frames(file_index: u32, ttl: u8) -> Result<Vec<Vec<u8>>> {
    let build_frame = |number: u32| {
        let flow = file_index * FLOWS_PER_FILE + number % FLOWS_PER_FILE;
        build_udp_frame("192.168.2.2", ttl, flow as u16, &number.to_be_bytes().repeat(250))
    };
    (0..PACKETS_PER_FILE).map(build_frame).collect()
}

fn count_loaded_shards(status: &Status) -> usize {
    status.peers[0].shards.iter().filter(|shard| shard.received_bytes > MEGABYTE / 2).count()
}

/// Replays two files through a tunnel whose files `configure` has changed, and rekeys it meanwhile.
fn assert_delivery_across_a_rekey(shard_count: usize, configure: fn([&Path; 2]) -> Result<()>) -> Result<()> {
    run_with_two_cpus(|| {
        for index in 0..2 {
            write_capture(Path::new(&format!("/run/{index}.pcap")), &build_frames(index, 64)?)?;
        }
        let files @ [near, far] =
            write_memif_configs("net_pcap0,rx_pcap=0.pcap,rx_pcap=1.pcap", "net_pcap0,tx_pcap=out.pcap")?;
        replace_in_file(near, "[lan.a]\n", "[lan.a]\nqueues = 2\n")?;
        replace_in_file(near, "remote = ", "rate_limit_mbps = 1\nremote = ")?;
        configure(files)?;
        let host = Host::new(false)?;
        let mut receiver = Node::start(get_program_path(), &host, far)?;
        let mut sender = Node::start(get_program_path(), &host, near)?;
        receiver
            .wait_until(|status| status.peers[0].shards.iter().any(|shard| shard.received_bytes > 100_000))?;
        // A handshake on each path applies the new settings.
        replace_in_file(near, "rate_limit_mbps = 1\n", "")?;
        reload_node(&sender)?;

        let expected = [build_frames(0, 62)?, build_frames(1, 62)?].concat();
        let status = receiver.wait_until(|status| {
            status.ports.iter().any(|port| port.name == "a" && port.tx_packets >= expected.len() as u64)
        })?;
        assert_eq!(
            [status.peers[0].shards.len(), count_loaded_shards(&status)],
            [shard_count; 2],
            "{status}"
        );
        let reports = status.peers[0].paths.iter().filter_map(|path| path.report.as_ref());
        assert_eq!(reports.clone().count(), 2);
        assert!(reports.map(|report| report.received_bytes).sum::<u64>() > 1000 * expected.len() as u64);
        sender.wait_until(|status| count_buffered_bytes(status) == 0)?;
        assert!(receiver.terminate(Signal::SIGTERM)?.success());
        assert!(group_by_flow(&read_udp_frames(Path::new("/run/out.pcap"))?) == group_by_flow(&expected));
        Ok(())
    })
}

#[test]
fn two_queues_at_both_ends_carry_a_shard_each() -> Result<()> {
    assert_delivery_across_a_rekey(2, |files| {
        files.into_iter().try_for_each(|file| {
            replace_in_file(file, "device = 'net_memif", "queues = 2\ndevice = 'net_memif")
        })
    })
}

#[test]
fn datagrams_on_the_wrong_worker_reach_their_shard() -> Result<()> {
    assert_delivery_across_a_rekey(2, |files| {
        files.into_iter().try_for_each(|file| append_to_file(file, UNUSED_WAN))
    })
}

#[test]
fn a_peer_with_one_queue_gets_one_shard() -> Result<()> {
    assert_delivery_across_a_rekey(1, |[near, _]| append_to_file(near, UNUSED_WAN))
}

#[test]
fn the_shard_count_follows_a_peer_that_restarts_with_other_queues() -> Result<()> {
    run_with_two_cpus(|| {
        // The LAN has one queue, so its flows are spread over the shards by their hash.
        write_capture(Path::new("/run/in.pcap"), &build_frames(0, 64)?[..100])?;
        let [near, far] =
            write_memif_configs("net_pcap0,rx_pcap=in.pcap,infinite_rx=1", "net_null0,no-rx=1")?;
        replace_in_file(near, "remote = ", "rate_limit_mbps = 20\nremote = ")?;
        append_to_file(near, UNUSED_WAN)?;
        let (host, far_config) = (Host::new(false)?, fs::read_to_string(far)?);
        let mut sender = Node::start(get_program_path(), &host, near)?;
        for (extra_config, shard_count) in [(UNUSED_WAN, 2), ("", 1), (UNUSED_WAN, 2)] {
            fs::write(far, far_config.clone() + extra_config)?;
            let mut receiver = Node::start(get_program_path(), &host, far)?;
            receiver.wait_until(|status| count_loaded_shards(status) == shard_count)?;
            assert_eq!(sender.wait_for_paths(2)?.peers[0].shards.len(), shard_count);
            receiver.terminate(Signal::SIGKILL)?;
        }
        Ok(())
    })
}
