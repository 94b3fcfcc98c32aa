//! IP router behavior, tested with the kernel's ping.

use std::fs;
use std::path::Path;

use anyhow::Result;
use braid_bench::lab::{HUB, HUB6, LEFT, LEFT6, Node, RIGHT, RIGHT6, Transfer};

use crate::support::*;

#[test]
fn ping_traceroute_and_fragments_work_in_both_families() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4), (20.0, 8)])?;
        // One path runs over IPv4 and the other over IPv6.
        replace_in_file(
            &sites.branch_config,
            &format!("wan = \"w1\"\nremote = \"{HUB}\""),
            &format!("wan = \"w1\"\nremote = \"{HUB6}\""),
        )?;
        replace_in_file(&sites.hub_config, "[lan.office]", "[lan.office]\nmtu = 1400")?;
        let [mut branch, _hub] = sites.start_nodes(2)?;
        for (near, far, right, absent) in [
            ("192.168.1.1", "192.168.2.1", RIGHT, "192.168.2.9"),
            ("fd00:1::1", "fd00:2::1", RIGHT6, "fd00:2::9"),
        ] {
            assert_contains(&send_ping(&sites.left, right)?, "ttl=62");
            assert_contains(&send_ping(&sites.left, near)?, " 1 received");
            assert_contains(&send_ping(&sites.left, far)?, " 1 received");
            assert_contains(
                &send_ping(&sites.left, &format!("-t 1 {right}"))?,
                &format!("From {near} icmp_seq=1 Time"),
            );
            assert_contains(
                &send_ping(&sites.left, &format!("-t 2 {right}"))?,
                &format!("From {far} icmp_seq=1 Time"),
            );
            assert_contains(&send_ping(&sites.left, absent)?, &format!("From {far} icmp_seq=1 Destination"));
            assert_contains(
                &send_ping(&sites.left, &format!("-M do -s 1400 {right}"))?.replace(" = ", "="),
                "mtu=1400",
            );
            assert_contains(&send_ping(&sites.left, &format!("-s 9000 {right}"))?, " 1 received");
        }
        assert_contains(&send_ping(&sites.left, "172.16.0.1")?, "Destination Net Unreachable");
        for wan in ["10.1.0.1", "fd00:100::1", "10.200.0.2"] {
            assert_contains(&send_ping(&sites.isp, wan)?, " 1 received");
        }

        sites.links.set_link_down(0, true);
        branch.wait_for_paths(1)?;
        assert_contains(&send_ping(&sites.right, &format!("-s 1300 {LEFT6}"))?, " 1 received");
        Ok(())
    })
}

#[test]
fn wan_port_passes_only_tunnel_traffic() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let [mut branch, _hub] = sites.start_nodes(1)?;
        sites.isp.run_script("ip route add 192.168.1.0/24 via 10.1.0.1")?;
        let listener = sites.left.enter(|| Ok(std::net::UdpSocket::bind((LEFT, 9))?))?;
        sites.isp.enter(|| Ok(std::net::UdpSocket::bind("10.1.0.2:0")?.send_to(b"clear", (LEFT, 9))?))?;
        branch.wait_until(|status| status.drops["not_tunnel"] == 1)?;
        sites.right.enter(|| Ok(std::net::UdpSocket::bind((RIGHT, 0))?.send_to(b"sealed", (LEFT, 9))?))?;
        listener.set_read_timeout(Some(WAIT_TIMEOUT))?;
        assert_eq!(listener.recv(&mut [0; 16])?, b"sealed".len());
        assert_contains(&send_ping(&sites.left, "10.1.0.2")?, "Destination Net Unreachable");
        Ok(())
    })
}

#[test]
fn live_pcap_ports_carry_tcp() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        sites.left.run_script("ethtool -K eth0 tx off")?;
        for (index, port) in ["lan0", "wan0"].into_iter().enumerate() {
            replace_in_file(
                &sites.branch_config,
                &format!("\"{port}\""),
                &format!("\"net_pcap{index},iface={port}\""),
            )?;
        }
        let _nodes = sites.start_nodes(1)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, "ttl=62");
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn hub_routes_between_spokes_behind_one_nat_and_rejects_an_unknown_key() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        sites.isp.run_script(MASQUERADE)?;
        let (file, key) = (Path::new("/run/spoke.toml"), generate_key(Path::new("/run/spoke.key"))?);
        let hub_key =
            run_braid("check", &sites.hub_config, &[])?.stdout.split_whitespace().last().unwrap().to_owned();
        let text = format!(
            "[node]\nname = 'spoke'\nprivate_key_file = 'spoke.key'\n\
             [lan.a]\ndevice = 'net_null0,no-rx=1'\naddresses = ['192.168.3.1/24']\n\
             [wan.a]\ndevice = 'eth0'\naddresses = ['10.100.0.9/24']\ngateways = ['10.100.0.2']\n\
             [peer.hub]\npublic_key = '{hub_key}'\nroutes = ['0.0.0.0/0']\npath.only = {{ wan = 'a', remote = '{HUB}' }}\n"
        );
        fs::write(file, text)?;
        replace_in_file(&sites.branch_config, "routes = [", "routes = [\"192.168.3.0/24\", ")?;
        let [_branch, mut hub] = sites.start_nodes(1)?;
        let mut spoke = Node::start(get_program_path(), &sites.competitor, file)?;
        hub.wait_until(|status| status.drops["bad_handshake"] >= 2)?;
        assert_eq!(find_path(&spoke.get_status()?, "only").unwrap().down.as_deref(), Some("no reply"));

        append_to_file(
            &sites.hub_config,
            &format!("[peer.spoke]\npublic_key = '{key}'\nroutes = ['192.168.3.0/24']\nzones = ['all']\n"),
        )?;
        replace_in_file(&sites.hub_config, "[peer.branch]", "[peer.branch]\nzones = ['all']")?;
        assert_eq!(run_braid("reload", &sites.hub_config, &[])?.exit_code, Some(0));
        spoke.wait_for_paths(1)?;
        let status = hub.wait_for_paths(2)?;
        assert!(
            status.peers.iter().all(|peer| peer.paths[0].remote.unwrap().ip().to_string() == "10.200.0.1")
        );
        assert_contains(&send_ping(&sites.left, "192.168.3.1")?, " 1 received");

        replace_in_file(&sites.hub_config, &key, &generate_key(Path::new("/run/other.key"))?)?;
        assert_eq!(run_braid("reload", &sites.hub_config, &[])?.exit_code, Some(0));
        spoke.wait_for_paths(0)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");
        Ok(())
    })
}
