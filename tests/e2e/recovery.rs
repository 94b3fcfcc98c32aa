//! A session survives a duplicated key and replayed datagrams, and senders get ICMP errors during an outage.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::Result;
use braid_bench::lab::{Host, LEFT, Node, RIGHT, RIGHT6, Transfer, open_raw_socket};
use braid_transport::KeyId;
use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::support::*;

#[test]
fn a_branch_recovers_after_a_second_node_has_used_its_key() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let [mut branch, mut hub] = sites.start_nodes(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        let gateway = attach_gateway(&sites)?;
        gateway.run_script("ip link add lan0 up type veth")?;
        let mut duplicate =
            Node::start(get_program_path(), &gateway, &copy_branch_config(&sites, "duplicate")?)?;
        duplicate.wait_for_paths(1)?;
        duplicate.terminate(Signal::SIGKILL)?;

        branch.wait_until(|_| hub.read_log().contains("two nodes use its key"))?;
        let log = hub.read_log();
        let warning = log.lines().find(|line| line.contains("two nodes")).unwrap();
        ["10.1.0.1:", "10.60.0.1:"].into_iter().for_each(|address| assert_contains(warning, address));
        hub.wait_for_paths(1)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn a_branch_recovers_when_a_floating_address_returns_to_its_first_hub() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let [mut branch, _first_hub] = sites.start_nodes(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        let (gateway, file) = (attach_gateway(&sites)?, Path::new("/run/second.toml"));
        gateway.run_script("ip link add lan0 up type veth")?;
        let config = fs::read_to_string(&sites.hub_config)?.replace("name = \"hub\"", "name = \"second\"");
        fs::write(
            file,
            config
                .replace("10.200.0.1", "10.60.0.2")
                .replace("addresses = [\"10.200", "addresses = [\"10.60.0.1/24\", \"10.200"),
        )?;
        let mut second_hub = Node::start(get_program_path(), &gateway, file)?;
        sites.isp.run_script("ip route add 10.200.0.2 via 10.60.0.1")?;
        second_hub.wait_for_paths(1)?;
        branch.wait_for_paths(1)?;
        sites.isp.run_script("ip route del 10.200.0.2")?;
        transfer.wait_for_bytes(2 * MEGABYTE)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn replayed_datagrams_from_another_address_neither_migrate_nor_stall_a_path() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 40)])?;
        let [_branch, mut hub] = sites.start_nodes(1)?;
        let address = find_path(&hub.get_status()?, "p0").unwrap().remote;
        // The copies bypass the emulated link, and come from an address that never answers.
        let mut source = File::from(sites.branch.enter(|| open_raw_socket("wan0"))?);
        let mut sink = File::from(sites.isp.enter(|| open_raw_socket("hub"))?);
        let hub_mac = parse_mac(&hub.get_status()?.ports[0].mac)?;
        std::thread::spawn(move || {
            let mut frame = [0; 2048];
            loop {
                let Ok(len) = source.read(&mut frame) else {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                    continue;
                };
                if let Ok(SlicedPacket { transport: Some(TransportSlice::Udp(udp)), .. }) =
                    SlicedPacket::from_ethernet(&frame[..len])
                    && udp.destination_port() == 47_200
                    && KeyId::from_datagram(udp.payload()).is_some()
                {
                    let mut copy = Vec::new();
                    let builder =
                        PacketBuilder::ethernet2([2; 6], hub_mac).ipv4([10, 99, 0, 1], [10, 200, 0, 2], 64);
                    builder.udp(7, 47_200).write(&mut copy, udp.payload()).unwrap();
                    let _ = sink.write(&copy);
                }
            }
        });
        hub.wait_until(|status| status.drops["replayed"] > 0)?;
        let transfer = Transfer::start(&sites.right, &sites.left, LEFT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        assert_eq!(find_path(&hub.get_status()?, "p0").unwrap().remote, address);
        transfer.finish().map(drop)
    })
}

#[test]
fn traffic_for_a_peer_that_is_down_gets_an_icmp_error() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let mut branch = sites.start_branch()?;
        wait_for_ports(&mut branch)?;
        assert_contains(
            &send_ping(&sites.left, RIGHT)?,
            "From 192.168.1.1 icmp_seq=1 Destination Host Unreachable",
        );
        let mut hub = sites.start_hub()?;
        branch.wait_for_paths(1)?;
        hub.terminate(Signal::SIGKILL)?;
        let is_unreachable = || {
            sites
                .left
                .run_script(&format!("ping -n -c 1 -W 1 {RIGHT6}"))
                .unwrap_err()
                .to_string()
                .contains("Address unreachable")
        };
        branch.wait_until(|_| is_unreachable()).map(drop)
    })
}

#[test]
fn a_reload_fails_and_changes_nothing_while_a_worker_has_hung() -> Result<()> {
    run_isolated(|| {
        let file = Path::new("/run/null.toml");
        fs::write(
            file,
            "node.name = 'null'\nlan.a = { device = 'net_null0,no-rx=1', addresses = ['10.0.0.1/24'] }",
        )?;
        let mut node = Node::start(get_program_path(), &Host::new(false)?, file)?;
        let worker = Pid::from_raw(node.wait_until(|_| true)?.workers[0].thread);
        ptrace::seize(worker, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(worker))?;
        waitpid(worker, Some(WaitPidFlag::__WALL))?;
        replace_in_file(file, "10.0.0.1", "10.0.0.2")?;
        let run = run_braid("reload", file, &[])?;
        assert_eq!(run.exit_code, Some(2));
        assert_contains(&run.stderr, "has stopped answering, and the old configuration stays in force");
        ptrace::detach(worker, None)?;
        assert_eq!(node.get_status()?.ports[0].addresses, ["10.0.0.1/24".parse()?]);
        reload_node(&node)
    })
}
