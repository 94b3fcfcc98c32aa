//! Kernel TCP through real nodes, while links, NATs and nodes fail.

use anyhow::Result;
use braid_bench::lab::{HUB, HUB6, LEFT, RIGHT, RIGHT6, Transfer};
use nix::sys::signal::Signal;

use crate::support::*;

#[test]
fn flow_uses_both_links_and_survives_the_failure_of_each() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 10), (15.0, 30)])?;
        // Link 0 is down from the start, and link 1 is lossy.
        sites.links.set_link_down(0, true);
        sites.links.update_link(1, |link| link.loss = 0.01);
        let [mut branch, _hub] = sites.start_nodes(1)?;
        let reason = find_path(&branch.get_status()?, "p0").unwrap().down.clone();
        assert_eq!(reason.as_deref(), Some("no neighbour: 10.1.0.2 does not answer"));
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;

        sites.links.set_link_down(0, false);
        (0..2).try_for_each(|link| wait_for_link(&sites.links, link, &transfer))?;
        sites.links.set_link_down(1, true);
        assert_eq!(find_path(&branch.wait_for_paths(1)?, "p1").unwrap().down.as_deref(), Some("no reply"));
        transfer.wait_for_bytes(MEGABYTE)?;

        sites.links.set_link_down(1, false);
        sites.branch.run_script("ip link set wan0 down")?;
        branch.wait_until(|status| {
            find_path(status, "p0").unwrap().down.as_ref().is_some_and(|reason| reason.contains("is off"))
        })?;
        wait_for_link(&sites.links, 1, &transfer)?;
        sites.branch.run_script("ip link set wan0 up")?;
        wait_for_link(&sites.links, 0, &transfer)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn transfer_survives_a_restart_of_either_node() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 10), (20.0, 20)])?;
        let [mut branch, mut hub] = sites.start_nodes(2)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        hub.terminate(Signal::SIGKILL)?;
        hub = sites.start_hub()?;
        hub.wait_for_paths(2)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        branch.terminate(Signal::SIGKILL)?;
        let mut branch = sites.start_branch()?;
        branch.wait_for_paths(2)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        assert!(
            branch.read_log().contains("peer hub has restarted")
                && hub.read_log().contains("peer branch has restarted")
        );
        transfer.finish().map(drop)
    })
}

#[test]
fn download_survives_nat_rebinding_and_a_blocked_source_port() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 10)])?;
        sites.isp.run_script(MASQUERADE)?;
        let [_branch, mut hub] = sites.start_nodes(1)?;
        let transfer = Transfer::start(&sites.right, &sites.left, LEFT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        let get_remote = |status: &braid_control::status::Status| find_path(status, "p0").unwrap().remote;

        let before = get_remote(&hub.get_status()?);
        wait_until(|| {
            sites.isp.run_script("conntrack -F")?;
            transfer.wait_for_bytes(MEGABYTE / 4)?;
            Ok(get_remote(&hub.get_status()?) != before)
        })?;
        transfer.wait_for_bytes(MEGABYTE)?;

        let before = get_remote(&hub.get_status()?);
        let port = sites.isp.run_script(
            "conntrack -L -p udp -s 10.1.0.1 2>/dev/null | grep -o 'sport=[0-9]*' | head -n 1 | cut -d= -f2",
        )?;
        let rule = format!("add rule block through udp sport {} drop", port.trim());
        sites.isp.run_script(&format!("nft 'add table block; add chain block through {{ type filter hook forward priority 0; }}; {rule}'"))?;
        hub.wait_until(|status| get_remote(status) != before)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn full_size_packets_cross_paths_whose_mtu_is_small_or_shrinks() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 10), (20.0, 14)])?;
        sites.links.update_link(0, |link| link.mtu = 1280);
        let [mut branch, _hub] = sites.start_nodes(2)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT6, None)?;
        for (name, link, mtu) in [("p0", 0, 1280), ("p1", 1, 1500), ("p1", 1, 900)] {
            sites.links.update_link(link, |link| link.mtu = mtu);
            let matches_mtu = |datagram_len: usize| (mtu - 32..=mtu - 28).contains(&datagram_len);
            branch.wait_until(|status| {
                find_path(status, name)
                    .and_then(|path| path.report.as_ref())
                    .is_some_and(|path| matches_mtu(path.max_datagram))
            })?;
            wait_for_link(&sites.links, link, &transfer)?;
        }
        transfer.finish().map(drop)
    })
}

/// `net_tap` is the only virtual device with checksum offload. The kernel drops packets with a wrong
/// checksum.
#[test]
fn udp_checksum_offload_works_over_ipv6() -> Result<()> {
    transfer_with_checksum_offload(HUB6)
}

#[test]
fn udp_checksum_offload_works_over_ipv4() -> Result<()> {
    transfer_with_checksum_offload(HUB)
}

fn transfer_with_checksum_offload(remote: &str) -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 10)])?;
        replace_in_file(&sites.branch_config, "device = \"wan0\"", "device = \"net_tap0,iface=tap0\"")?;
        replace_in_file(&sites.branch_config, HUB, remote)?;
        let [mut branch, _hub] = [sites.start_branch()?, sites.start_hub()?];
        branch.wait_until(|_| true)?;
        // The tap's kernel side has the port's MAC address, which a bridge would treat as local.
        sites.branch.run_script("ip link set tap0 address 02:00:00:00:00:77; ip link add name join up type bridge mcast_snooping 0")?;
        sites.branch.run_script("ip link set tap0 master join; ip link set wan0 master join")?;
        add_forward_rule(&sites.isp, "meta l4proto udp ct state invalid drop")?;
        add_forward_rule(&sites.isp, "udp checksum 0 drop")?;
        branch.wait_for_paths(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish().map(drop)
    })
}
