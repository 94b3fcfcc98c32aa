//! Access control: zones, pre-shared keys and key lifetime.

use std::fs;
use std::net::UdpSocket;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use braid_bench::lab::{HUB, Host, LEFT, LEFT6, Node, RIGHT};

use crate::support::*;

#[test]
fn branches_reach_each_other_only_within_a_common_zone() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let (gateway, lan_host) = (attach_gateway(&sites)?, Host::new(true)?);
        lan_host.connect_veth("eth0", &gateway, "lan1")?;
        lan_host.run_script(
            "ip addr add 192.168.3.2/24 dev eth0; ip route add default via 192.168.3.1
            ip addr add fd00:3::2/64 dev eth0; ip route add default via fd00:3::1",
        )?;
        replace_in_file(&sites.branch_config, "routes = [", "routes = ['0.0.0.0/0', '::/0', ")?;
        let file = copy_branch_config(&sites, "second")?;
        for (from, to) in [
            ("branch.key", "second.key"),
            ("lan0", "lan1"),
            ("192.168.1.", "192.168.3."),
            ("fd00:1::", "fd00:3::"),
        ] {
            replace_in_file(&file, from, to)?;
        }
        let key = generate_key(Path::new("/run/second.key"))?;
        append_to_file(
            &sites.hub_config,
            &format!("[peer.second]\npublic_key = '{key}'\nroutes = ['192.168.3.0/24', 'fd00:3::/64']\n"),
        )?;
        let ([_branch, mut hub], mut second) =
            (sites.start_nodes(1)?, Node::start(get_program_path(), &gateway, &file)?);
        second.wait_for_paths(1)?;
        hub.wait_for_paths(2)?;

        assert_contains(&send_ping(&lan_host, RIGHT)?, " 1 received");
        assert_contains(&send_ping(&lan_host, LEFT)?, "Packet filtered");
        assert_contains(&send_ping(&lan_host, LEFT6)?, "Administratively prohibited");
        assert_eq!(hub.get_status()?.drops["no_common_zone"], 2);
        assert_contains(&hub.read_log(), "peer second may not reach peer branch");
        assert_contains(&hub.read_log(), "`zones`");

        // A packet with the branch's source is also refused if it arrives from the hub's LAN.
        sites.right.run_script("ip addr add 192.168.3.9/32 dev lo")?;
        sites.right.enter(|| Ok(UdpSocket::bind("192.168.3.9:0")?.send_to(&[], (LEFT, 9))?))?;
        hub.wait_until(|status| status.drops["no_common_zone"] == 3)?;

        replace_in_file(&sites.hub_config, "[peer.branch]", "[peer.branch]\nzones = ['corp', 'voice']")?;
        append_to_file(&sites.hub_config, "zones = ['guests']")?;
        reload_node(&hub)?;
        assert_contains(&send_ping(&lan_host, LEFT)?, "Packet filtered");
        replace_in_file(&sites.hub_config, "['guests']", "['guests', 'Corp']")?;
        reload_node(&hub)?;
        [LEFT, LEFT6].into_iter().try_for_each(|address| {
            send_ping(&lan_host, address).map(|out| assert_contains(&out, " 1 received"))
        })
    })
}

#[test]
fn a_session_needs_the_same_preshared_key_at_both_ends() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        ["/run/first.psk", "/run/second.psk"]
            .into_iter()
            .try_for_each(|file| generate_key(Path::new(file)).map(drop))?;
        replace_in_file(
            &sites.hub_config,
            "[peer.branch]",
            "[peer.branch]\npreshared_key_file = 'first.psk'",
        )?;
        let [mut branch, mut hub] = [sites.start_branch()?, sites.start_hub()?];
        let status = branch.wait_until(|_| hub.read_log().contains("the same `preshared_key_file`"))?;
        assert!(!status.peers[0].up && !hub.get_status()?.peers[0].up);

        replace_in_file(&sites.branch_config, "[peer.hub]", "[peer.hub]\npreshared_key_file = 'first.psk'")?;
        reload_node(&branch)?;
        branch.wait_for_paths(1)?;
        hub.wait_for_paths(1)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");

        // A changed key ends the session at once.
        replace_in_file(&sites.hub_config, "first.psk", "second.psk")?;
        reload_node(&hub)?;
        assert!(!hub.get_status()?.peers[0].up);
        branch.wait_for_paths(0)?;

        replace_in_file(&sites.hub_config, "second.psk", "hub.key")?;
        assert_contains(&run_braid("check", &sites.hub_config, &[])?.stderr, "holds the node's private key");
        Ok(())
    })
}

/// This takes the real lifetime of 180 s, and is idle meanwhile.
#[test]
fn keys_that_cannot_be_renewed_expire() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let started_at = Instant::now();
        let [mut branch, mut hub] = sites.start_nodes(1)?;
        // The first bit of a handshake message is clear.
        let port = HUB.rsplit(':').next().unwrap_or_default();
        add_forward_rule(&sites.isp, &format!("udp dport {port} @th,64,1 0 drop"))?;
        while branch.get_status()?.peers[0].up {
            assert!(started_at.elapsed() < Duration::from_secs(240), "the keys have not expired");
            std::thread::sleep(Duration::from_secs(1));
        }
        assert!(
            started_at.elapsed() >= Duration::from_secs(180),
            "{}",
            fs::read_to_string("/run/branch.log")?
        );
        assert!(find_path(&hub.wait_for_paths(0)?, "p0").is_some());

        sites.isp.run_script("nft flush ruleset")?;
        branch.wait_for_paths(1)?;
        hub.wait_for_paths(1)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");
        Ok(())
    })
}
