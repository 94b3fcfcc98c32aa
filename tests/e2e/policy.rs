//! Path roles, rate limits, data caps, traffic classes and standby hubs on real nodes. The simulator tests
//! their timing.

use std::collections::BTreeSet;
use std::fs;
use std::net::UdpSocket;
use std::path::Path;

use anyhow::{Context, Result};
use braid_bench::lab::{HUB, LEFT, Node, RIGHT, Sites, Transfer};
use braid_control::status::Status;
use braid_transport::{Bottleneck, PathState, Rate};
use nix::sys::signal::Signal;

use crate::support::*;

fn add_path_keys(sites: &Sites, path: usize, keys: &str) -> Result<()> {
    replace_in_file(
        &sites.branch_config,
        &format!("wan = \"w{path}\""),
        &format!("wan = \"w{path}\"\n{keys}"),
    )
}

fn get_path_state(status: &Status, name: &str) -> Option<PathState> {
    Some(find_path(status, name)?.report.as_ref()?.state)
}

fn get_sent_bytes(node: &Node, name: &str) -> Result<u64> {
    Ok(find_path(&node.get_status()?, name)
        .and_then(|path| path.report.as_ref())
        .context("no such path")?
        .totals
        .sent_bytes)
}

#[test]
fn overflow_path_supplements_a_rate_limited_primary_and_backup_waits_for_both_to_fail() -> Result<()> {
    run_isolated(|| {
        // The rates are low so that the limits and links are the bottleneck, even with little CPU time.
        let sites = create_sites(&[(50.0, 10), (10.0, 20), (2.0, 30)])?;
        add_path_keys(&sites, 0, "rate_limit_mbps = 0.5")?;
        add_path_keys(&sites, 1, "role = 'overflow'\nrate_limit_mbps = 0.5")?;
        add_path_keys(&sites, 2, "role = 'Backup'")?;
        let [_branch, mut hub] = sites.start_nodes(3)?;
        // The hub learns the roles and limits from the handshake, not from its configuration.
        hub.wait_until(|status| {
            ["p1", "p2"].map(|name| get_path_state(status, name)) == [Some(PathState::Standby); 2]
        })?;
        let transfer = Transfer::start(&sites.right, &sites.left, LEFT, None)?;
        // A descheduled peer can activate the backup briefly. The simulator tests that delay alone does not.
        hub.wait_until(|status| {
            status.peers[0].limited_by == Some(Bottleneck::RateLimit)
                && ["p1", "p2"].map(|name| get_path_state(status, name))
                    == [PathState::Up, PathState::Standby].map(Some)
        })?;
        wait_until(|| {
            Ok(run_braid("status", &sites.hub_config, &[])?.stdout.contains("sending is limited by"))
        })?;

        (0..2).for_each(|link| sites.links.set_link_down(link, true));
        transfer.wait_for_bytes(MEGABYTE / 2)?;
        hub.wait_until(|status| status.peers[0].limited_by == Some(Bottleneck::Links))?;
        sites.links.set_link_down(0, false);
        hub.wait_until(|status| get_path_state(status, "p2") == Some(PathState::Standby))?;
        transfer.finish()?;
        hub.wait_until(|status| status.peers[0].limited_by == Some(Bottleneck::Demand)).map(drop)
    })
}

#[test]
fn data_cap_survives_a_crash_a_restart_and_a_full_disk() -> Result<()> {
    run_isolated(|| {
        // Link 0 is slow so that transfers need the capped path, even when the CPU limits their rate.
        let sites = create_sites(&[(0.3, 10), (20.0, 10)])?;
        sites.branch.run_script("mkdir /run/disk; mount -t tmpfs -o size=16k tmpfs /run/disk")?;
        replace_in_file(&sites.branch_config, "[node]", "[node]\nstate_file = 'disk/branch.state'")?;
        add_path_keys(&sites, 1, "data_cap_gb = 0.004")?;
        let get_used_bytes = |status: &Status| find_path(status, "p1").unwrap().cap.unwrap().used;
        let read_stored_bytes = || -> Option<u64> {
            serde_json::from_slice::<serde_json::Value>(&fs::read("/run/disk/branch.state").ok()?).ok()?["usage"]["hub/p1"]["bytes"].as_u64()
        };
        let [mut branch, mut hub] = sites.start_nodes(2)?;
        let upload = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        wait_for_link(&sites.links, 1, &upload)?;
        upload.finish()?;
        let before =
            get_used_bytes(&branch.wait_until(|status| read_stored_bytes() >= Some(get_used_bytes(status)))?);
        assert!(before > MEGABYTE * 9 / 10);
        branch.terminate(Signal::SIGKILL)?;
        // With link 1 cut, the restarted node adds only handshakes to the stored usage.
        sites.links.set_link_down(1, true);
        branch = sites.start_branch()?;
        let restored = get_used_bytes(&branch.wait_for_paths(1)?);
        assert!(
            (before..before + 100_000).contains(&restored),
            "{before} bytes before the crash, {restored} after it"
        );
        sites.links.set_link_down(1, false);
        branch.wait_for_paths(2)?;

        sites.branch.run_script("cat /dev/zero > /run/disk/filler || true")?;
        let download = Transfer::start(&sites.right, &sites.left, LEFT, None)?;
        let is_cap_reached = |status: &Status| {
            find_path(status, "p1").unwrap().down.as_deref() == Some("its data cap is reached")
        };
        let status =
            branch.wait_until(|status| is_cap_reached(status) && status.state_file_error.is_some())?;
        assert!(get_used_bytes(&status) >= 4_000_000 && read_stored_bytes() >= Some(before));
        hub.wait_until(|status| find_path(status, "p1").is_none())?;
        sites.links.update_link(0, |link| link.rate = Rate::from_mbps(20.0));
        download.wait_for_bytes(MEGABYTE)?;
        download.finish()?;
        fs::remove_file("/run/disk/filler")?;
        branch.wait_until(|status| status.state_file_error.is_none())?;
        assert_eq!(branch.read_log().matches("cannot write the state file").count(), 1);

        assert!(branch.terminate(Signal::SIGTERM)?.success());
        let stored_at_exit = read_stored_bytes();
        branch = sites.start_branch()?;
        assert_eq!(Some(get_used_bytes(&branch.wait_until(is_cap_reached)?)), stored_at_exit);
        replace_in_file(&sites.branch_config, "0.004", "1")?;
        branch.send_signal(Signal::SIGHUP)?;
        branch.wait_for_paths(2).map(drop)
    })
}

/// Sends `count` datagrams from the hub's LAN to `port` on the branch's LAN, and waits for each to arrive.
fn send_datagrams(sites: &Sites, port: u16, count: usize) -> Result<()> {
    let receiver = sites.left.enter(|| Ok(UdpSocket::bind((LEFT, port))?))?;
    let sender = sites.right.enter(|| Ok(UdpSocket::bind((RIGHT, 0))?))?;
    receiver.set_read_timeout(Some(WAIT_TIMEOUT))?;
    (0..count).try_for_each(|_| {
        sender.send_to(&[7; 1200], (LEFT, port)).and_then(|_| receiver.recv(&mut [0])).map(drop)
    })?;
    Ok(())
}

#[test]
fn traffic_classes_of_the_branch_apply_to_the_hub() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 10), (20.0, 2)])?;
        add_path_keys(&sites, 1, "metered = true")?;
        let classes =
            "[peer.hub.class.voice]\nprotocols = ['udp']\nports = [5060, '10000-20000']\nduplicate = true
            [peer.hub.class.bulk]\nports = [873, 5060]\nprefixes = ['192.168.1.0/24']\navoid_metered = true
            [peer.hub.class.alarm]\ndscp = ['EF']\ndeadline_ms = 50";
        append_to_file(&sites.branch_config, classes)?;
        let [_branch, mut hub] = sites.start_nodes(2)?;
        for (port, expected) in [(5060, [true, true]), (873, [true, false])] {
            let before = [get_sent_bytes(&hub, "p0")?, get_sent_bytes(&hub, "p1")?];
            send_datagrams(&sites, port, 100)?;
            let sent_bytes =
                [get_sent_bytes(&hub, "p0")? - before[0], get_sent_bytes(&hub, "p1")? - before[1]];
            assert_eq!(sent_bytes.map(|bytes| bytes > 60_000), expected, "port {port}: {sent_bytes:?}");
        }

        sites.links.set_link_down(0, true);
        hub.wait_for_paths(1)?;
        sites.right.enter(|| Ok(UdpSocket::bind((RIGHT, 0))?.send_to(b"bulk", (LEFT, 873))?))?;
        hub.wait_until(|status| status.drops["only_metered"] == 1)?;
        send_datagrams(&sites, 9, 1)?;

        sites.links.set_link_down(1, true);
        hub.wait_until(|status| get_path_state(status, "p1") >= Some(PathState::Silent))?;
        sites.right.run_script(&format!("ping -c 1 -W 0.01 -Q 0xb8 {LEFT} || true"))?;
        hub.wait_until(|status| status.drops["expired"] + status.drops["peer_down"] == 1).map(drop)
    })
}

#[test]
fn standby_hub_takes_over_the_routes_while_the_primary_is_down() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let (file, key) = (Path::new("/run/spare.toml"), generate_key(Path::new("/run/spare.key"))?);
        let hub_text = fs::read_to_string(&sites.hub_config)?;
        let peer = &hub_text[hub_text.find("[peer").unwrap()..hub_text.find("[wan").unwrap()];
        let standby_config = "[node]\nname = 'spare'\nprivate_key_file = 'spare.key'
            [lan.a]\ndevice = 'net_null0,no-rx=1'\naddresses = ['192.168.2.77/24']
            [wan.a]\ndevice = 'eth0'\naddresses = ['10.100.0.9/24']\ngateways = ['10.100.0.2']\nlisten = 47200\n";
        fs::write(file, format!("{standby_config}{peer}"))?;
        let standby = format!(
            "[peer.spare]\npublic_key = '{key}'\nstandby_for = 'hub'\npath.s = {{ wan = 'w0', remote = '{HUB}' }}"
        );
        append_to_file(&sites.branch_config, &standby.replace("10.200.0.2", "10.100.0.9"))?;
        let [mut branch, mut hub, _standby] = [
            sites.start_branch()?,
            sites.start_hub()?,
            Node::start(get_program_path(), &sites.competitor, file)?,
        ];
        let is_failed_over = |status: &Status| status.peers[1].failover_for.is_some();
        branch.wait_until(|status| status.peers.iter().all(|peer| peer.up) && !is_failed_over(status))?;
        hub.wait_for_paths(1)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");

        hub.terminate(Signal::SIGKILL)?;
        branch.wait_until(is_failed_over)?;
        assert_contains(&send_ping(&sites.left, "192.168.2.77")?, " 1 received");
        sites.start_hub().and_then(|mut hub| {
            hub.wait_for_paths(1)?;
            branch.wait_until(|status| !is_failed_over(status))?;
            send_ping(&sites.left, RIGHT).map(|output| assert_contains(&output, " 1 received"))
        })
    })
}

#[test]
fn backup_replaces_a_throttled_primary_until_that_recovers() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(5.0, 10), (5.0, 20)])?;
        add_path_keys(&sites, 1, "role = 'backup'")?;
        let [mut branch, _hub] = sites.start_nodes(2)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE / 2)?;
        sites.links.update_link(0, |link| link.rate = Rate::from_mbps(0.1));
        wait_until(|| Ok(run_braid("status", &sites.branch_config, &[])?.stdout.contains("p0 is degraded")))?;
        wait_for_link(&sites.links, 1, &transfer)?;
        sites.links.update_link(0, |link| link.rate = Rate::from_mbps(5.0));
        branch.wait_until(|status| get_path_state(status, "p1") == Some(PathState::Standby))?;
        transfer.finish().map(drop)
    })
}

#[test]
fn class_sets_the_outer_dscp_in_both_directions_and_ecn_marks_slow_a_path() -> Result<()> {
    const EXPEDITED: u8 = 46 << 2;
    const ECN_CAPABLE: u8 = 0b10;
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 10)])?;
        append_to_file(
            &sites.branch_config,
            "\n[peer.hub.class.ping]\nprotocols = ['icmp']\nouter_dscp = 'EF'\n",
        )?;
        let [mut branch, _hub] = sites.start_nodes(1)?;
        let (sniffer, transfer) =
            (Sniffer::start(&sites.isp, "hub")?, Transfer::start(&sites.left, &sites.right, RIGHT, None)?);
        transfer.wait_for_bytes(MEGABYTE)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");
        // The IPv4 header's traffic class is at offset 15, and its source address at 26.
        wait_until(|| {
            let frames = sniffer.frames();
            let sources = BTreeSet::from_iter(
                frames.iter().filter(|frame| frame[15] == EXPEDITED).map(|frame| &frame[26..30]),
            );
            let mut large_frames = frames.iter().filter(|frame| frame.len() > 1000);
            Ok(sources.len() == 2
                && large_frames.clone().any(|frame| frame[15] == ECN_CAPABLE)
                && large_frames.all(|frame| frame[15] & !ECN_CAPABLE == 0))
        })?;
        add_forward_rule(&sites.isp, "ip ecn ect0 ip ecn set ce")?;
        branch.wait_until(|status| {
            find_path(status, "p0")
                .and_then(|path| path.report.as_ref())
                .is_some_and(|report| report.capacity_mbps < 1.0)
        })?;
        sites.isp.run_script("nft flush ruleset")?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish().map(drop)
    })
}
