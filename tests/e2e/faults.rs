//! A node survives resource exhaustion and interface loss, and leaks no mbufs.

use std::net::UdpSocket;

use anyhow::Result;
use braid_bench::lab::{LEFT, RIGHT, Transfer};

use crate::support::*;

fn saturate_ports(dpdk: &str, reason: &str) -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        for (port, subnet) in [("a", 7), ("b", 8)] {
            sites.branch.run_script(&format!(
                "ip link add name {port} up type veth peer name {port}-end; ip link set dev {port}-end up
                     tc qdisc add dev {port} root tbf rate 200kbit burst 2kb limit 50mb"
            ))?;
            let neighbor = format!("neighbors = {{ '192.168.{subnet}.2' = '02:00:00:00:00:02' }}");
            append_to_file(
                &sites.branch_config,
                &format!(
                    "[lan.{port}]\ndevice = '{port}'\naddresses = ['192.168.{subnet}.1/24']\n{neighbor}\n"
                ),
            )?;
        }
        append_to_file(&sites.branch_config, dpdk)?;
        let [mut branch, _hub] = sites.start_nodes(1)?;
        wait_for_ports(&mut branch)?;
        let (free_mbufs, sender) =
            (branch.count_free_mbufs()?, sites.left.enter(|| Ok(UdpSocket::bind((LEFT, 0))?))?);
        // Fill the queues of two rate-limited ports and of an unresolved neighbor.
        let destinations = ["192.168.7.2:9", "192.168.8.2:9", "192.168.7.3:9"].repeat(500);
        branch.wait_until(|status| {
            destinations.iter().all(|destination| sender.send_to(&[0; 1000], destination).is_ok())
                && status.drops[reason] > 0
        })?;
        sites.branch.run_script("tc qdisc del dev a root; tc qdisc del dev b root")?;
        branch.wait_until(|status| status.free_mbufs >= free_mbufs)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn pool_exhaustion_is_counted_and_recovers() -> Result<()> {
    saturate_ports("[dpdk]\npool_size = 2048", "no_buffer")
}

#[test]
fn full_queues_are_counted_and_recover() -> Result<()> {
    saturate_ports("", "port_full")
}

#[test]
fn flow_survives_deletion_and_recreation_of_an_interface() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let [_branch, mut hub] = sites.start_nodes(1)?;
        let (free_mbufs, transfer) =
            (hub.count_free_mbufs()?, Transfer::start(&sites.left, &sites.right, RIGHT, None)?);
        transfer.wait_for_bytes(MEGABYTE)?;
        sites.replace_uplink(|| {
            hub.wait_until(|status| status.ports[0].down.as_deref() == Some("its interface has gone"))
                .map(drop)
        })?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish()?;
        hub.wait_until(|status| status.free_mbufs >= free_mbufs).map(drop)
    })
}
