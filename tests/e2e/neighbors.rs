//! Address resolution under a scan, and after an interface has been re-created.

use std::net::UdpSocket;
use std::time::Instant;

use anyhow::Result;
use braid_bench::lab::RIGHT;

use crate::support::*;

#[test]
fn arp_requests_are_rate_limited_during_a_scan() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(100.0, 4)])?;
        replace_in_file(&sites.hub_config, "\"192.168.2.1/24\"", "'192.168.2.1/24', '172.16.0.1/16'")?;
        replace_in_file(&sites.branch_config, "routes = [", "routes = ['172.16.0.0/16', ")?;
        let [_branch, mut hub] = sites.start_nodes(1)?;
        let (started_at, sniffer) = (Instant::now(), Sniffer::start(&sites.right, "eth0")?);
        let socket = sites.left.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?))?;
        hub.wait_until(|status| {
            let is_sent = |_| {
                socket
                    .send_to(
                        &[],
                        (std::net::Ipv4Addr::new(172, 16, rand::random_range(1..200), rand::random()), 9),
                    )
                    .is_ok()
            };
            (0..200).all(is_sent) && status.drops["no_neighbor"] > 5000
        })?;
        let request_count = sniffer.frames().iter().filter(|frame| frame[12..14] == [8, 6]).count();
        let limit = 110 + (100.0 * started_at.elapsed().as_secs_f64()) as usize;
        assert!(
            (1..=limit).contains(&request_count),
            "{request_count} ARP requests, and the limit is {limit}"
        );

        sites.right.run_script("ip addr add 172.16.200.2/16 dev eth0")?;
        sites.left.run_script("ping -n -c 1 -w 20 172.16.200.2").map(drop)
    })
}

#[test]
fn neighbor_cache_is_flushed_when_the_interface_is_recreated() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let [_branch, mut hub] = sites.start_nodes(1)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");
        let old_mac = hub.get_status()?.ports[1].mac.clone();
        sites.hub.run_script("ip link del lan0")?;
        // The new host has another Ethernet address, and sends nothing by itself.
        sites.right.connect_veth("eth0", &sites.hub, "lan0")?;
        sites
            .right
            .run_script(&format!("ip addr add {RIGHT}/24 dev eth0; ip route add default via 192.168.2.1"))?;
        hub.wait_until(|status| status.ports[1].down.is_none() && status.ports[1].mac != old_mac)?;
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");
        Ok(())
    })
}
