//! Interfaces that are absent, re-created or named like vdevs, and drivers that refuse a frame.

use std::fs;
use std::net::UdpSocket;
use std::path::Path;

use anyhow::Result;
use braid_bench::lab::{Host, Node, RIGHT, Transfer};
use braid_control::status::{PortStatus, Status};
use nix::sys::signal::Signal;

use crate::support::*;

const CONFIG: &str = "/run/node.toml";

/// Starts a router with a port `lan.NAME` at 192.168.N.1 for the Nth of `ports`, and waits for its status.
fn start_router(host: &Host, ports: &[(&str, &str)]) -> Result<Node> {
    let mut text = String::from("[node]\nname = 'router'\n");
    for ((name, settings), subnet) in ports.iter().zip(1..) {
        text += &format!("[lan.{name}]\n{settings}\naddresses = ['192.168.{subnet}.1/24']\n");
    }
    fs::write(CONFIG, text)?;
    let mut node = Node::start(get_program_path(), host, Path::new(CONFIG))?;
    node.wait_until(|status| status.ports.iter().all(|port| port.down.as_deref() != Some("")))?;
    Ok(node)
}

fn get_port<'a>(status: &'a Status, name: &str) -> &'a PortStatus {
    status.ports.iter().find(|port| port.name == name).unwrap()
}

fn is_absent(port: &PortStatus) -> bool {
    port.down.as_ref().is_some_and(|reason| reason.starts_with("there is no interface"))
}

fn configure_host(host: &Host, interface: &str, subnet: u8) -> Result<()> {
    let script = format!(
        "ip link set {interface} up; ip addr add 192.168.{subnet}.2/24 dev {interface}
         ip route add default via 192.168.{subnet}.1"
    );
    host.run_script(&script).map(drop)
}

#[test]
fn absent_lan_wan_and_shared_interfaces_start_down_and_carry_traffic_once_they_appear() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        let hub_config = fs::read_to_string(&sites.hub_config)?;
        let uplink = "[wan.uplink]\ndevice = 'wan0'\nshared = true\nlisten = 47200\n";
        fs::write(
            &sites.hub_config,
            hub_config[..hub_config.find("[wan.uplink]").unwrap()].to_owned() + uplink,
        )?;
        let interfaces = [(&sites.branch, "wan0"), (&sites.branch, "lan0"), (&sites.hub, "wan0")];
        for (host, name) in interfaces {
            host.run_script(&format!("ip link set {name} down; ip link set {name} name old-{name}"))?;
        }
        let [mut branch, mut hub] = [sites.start_branch()?, sites.start_hub()?];
        branch.wait_until(|status| status.ports.iter().all(is_absent))?;
        hub.wait_until(|status| is_absent(get_port(status, "uplink")))?;

        sites.branch.run_script("ip link set old-wan0 address 02:00:00:00:00:77 mtu 1400")?;
        for (host, name) in interfaces {
            host.run_script(&format!("ip link set old-{name} name {name}; ip link set {name} up"))?;
        }
        sites.hub.run_script("ip addr add 10.200.0.2/24 dev wan0; ip route add default via 10.200.0.1")?;
        wait_for_ports(&mut branch)?;
        let status = branch.wait_for_paths(1)?;
        let wan = get_port(&status, "w0");
        assert_eq!((wan.mac.as_str(), wan.mtu), ("02:00:00:00:00:77", 1400));
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish().map(drop)
    })
}

#[test]
fn the_vlans_of_an_absent_interface_come_up_with_it() -> Result<()> {
    run_isolated(|| {
        let (router, host) = (Host::new(false)?, Host::new(false)?);
        let ports = [("untagged", "device = 'trunk'"), ("tagged", "device = 'trunk'\nvlan = 10")];
        let mut node = start_router(&router, &ports)?;
        assert!(node.get_status()?.ports.iter().all(is_absent));
        router.connect_without_offloads("trunk", &host, "eth0")?;
        let status = wait_for_ports(&mut node)?;
        assert_contains(&router.run_script("ip link show trunk")?, &get_port(&status, "tagged").mac);
        configure_host(&host, "eth0", 1)?;
        assert_contains(&send_ping(&host, "192.168.1.1")?, " 1 received");
        send_raw_frames(
            &host,
            "eth0",
            [[&[0xff; 12][..], &[0x81, 0, 0, 10, 0x12, 0x34], &[0; 46]].concat()],
        )?;
        node.wait_until(|status| get_port(status, "tagged").rx_packets == 1).map(drop)
    })
}

#[test]
fn an_interface_that_is_recreated_between_two_polls_comes_up_again() -> Result<()> {
    run_isolated(|| {
        let (router, host) = (Host::new(false)?, Host::new(false)?);
        let create_link = |index: u32| {
            router.run_script(&format!(
                "ip link add eth_lan index {index} address 02:00:00:00:00:77 up type veth peer name eth0 netns {}",
                host.get_namespace_path()
            ))?;
            configure_host(&host, "eth0", 1)
        };
        create_link(100)?;
        let mut node = start_router(&router, &[("a", "device = 'eth_lan'")])?;
        wait_for_ports(&mut node)?;
        let count_ups =
            || fs::read_to_string("/run/node.log").map_or(0, |log| log.matches("lan.a is up").count());
        // The second time, even the index is the same.
        for index in [101, 101] {
            let up_count = count_ups();
            node.send_signal(Signal::SIGSTOP)?;
            router.run_script("ip link del eth_lan")?;
            create_link(index)?;
            router.run_script(
                "timeout 30 sh -c 'until ip link show eth_lan | grep -q \"state UP\"; do sleep 0.02; done'",
            )?;
            node.send_signal(Signal::SIGCONT)?;
            node.wait_until(|_| count_ups() > up_count)?;
            assert_contains(&send_ping(&host, "192.168.1.1")?, " 1 received");
        }
        Ok(())
    })
}

#[test]
fn jumbo_frames_cross_a_tap_in_both_directions() -> Result<()> {
    run_isolated(|| {
        let (router, host) = (Host::new(false)?, Host::new(false)?);
        router.connect_without_offloads("net_foo", &host, "eth0")?;
        router.run_script("ip link set net_foo mtu 9000")?;
        host.run_script("ip link set eth0 mtu 9000")?;
        let ports = [("veth", "device = 'net_foo'"), ("tap", "device = 'net_tap0,iface=tap0'\nmtu = 9000")];
        let mut node = start_router(&router, &ports)?;
        wait_for_ports(&mut node)?;
        configure_host(&host, "eth0", 1)?;
        configure_host(&router, "tap0", 2)?;
        for size in [4000, 8972, 56] {
            assert_contains(&send_ping(&host, &format!("-M do -s {size} 192.168.2.2"))?, " 1 received");
        }
        let status = node.get_status()?;
        let tap = get_port(&status, "tap");
        assert!(
            tap.tx_bytes > 13_000 && tap.device_drops == 0 && status.drops["port_stalled"] == 0,
            "{status}"
        );
        Ok(())
    })
}

#[test]
fn the_multicast_filter_has_the_groups_of_every_vlan_and_follows_a_reload() -> Result<()> {
    run_isolated(|| {
        let device = "device = 'net_tap0,iface=tap0,mac=02:00:00:00:00:77'";
        let ports = format!(
            "[lan.a]\n{device}\naddresses = ['fd00:1::a/64']\n[lan.b]\n{device}\nvlan = 2\naddresses = ['fd00:2::b/64']"
        );
        fs::write(CONFIG, format!("[node]\nname = 'router'\n{ports}"))?;
        fs::write(
            "/run/debug-braid",
            format!("#!/bin/sh\nBRAID_LOG=debug exec {:?} \"$@\"", get_program_path()),
        )?;
        let host = Host::new(false)?;
        host.run_script("chmod +x /run/debug-braid")?;
        let mut node = Node::start(Path::new("/run/debug-braid"), &host, Path::new(CONFIG))?;
        wait_for_ports(&mut node)?;
        let wait_for_filter = |suffixes: [&str; 3]| {
            let groups = suffixes.map(|suffix| format!("[33, 33, ff, 00, 00, {suffix}]")).join(", ");
            wait_until(|| Ok(node.read_log().contains(&format!("[[33, 33, 00, 00, 00, 01], {groups}]"))))
        };
        wait_for_filter(["0a", "0b", "77"])?;
        replace_in_file(Path::new(CONFIG), "::b/", "::c/")?;
        reload_node(&node)?;
        wait_for_filter(["0a", "0c", "77"])
    })
}

#[test]
fn a_frame_that_the_driver_refuses_is_counted_and_the_frames_behind_it_are_sent() -> Result<()> {
    run_isolated(|| {
        let [router, sender, receiver] = [Host::new(false)?, Host::new(false)?, Host::new(false)?];
        router.connect_without_offloads("jumbo", &sender, "eth0")?;
        router.connect_without_offloads("standard", &receiver, "eth0")?;
        router.run_script("ip link set jumbo mtu 9000")?;
        sender.run_script("ip link set eth0 mtu 9000")?;
        // The driver does not know that its interface has an MTU of 1500.
        let ports = [("a", "device = 'jumbo'"), ("b", "device = 'net_pcap0,iface=standard'\nmtu = 9000")];
        let mut node = start_router(&router, &ports)?;
        wait_for_ports(&mut node)?;
        configure_host(&sender, "eth0", 1)?;
        configure_host(&receiver, "eth0", 2)?;
        assert_contains(&send_ping(&sender, "192.168.2.2")?, " 1 received");

        let [sending_socket, receiving_socket] =
            [&sender, &receiver].map(|host| host.enter(|| Ok(UdpSocket::bind("0.0.0.0:9")?)));
        let (sending_socket, receiving_socket, mut buffer) = (sending_socket?, receiving_socket?, [0; 4000]);
        receiving_socket.set_read_timeout(Some(WAIT_TIMEOUT))?;
        for size in [4000, 1, 4000, 4000, 2, 3] {
            sending_socket.send_to(&buffer[..size], "192.168.2.2:9")?;
        }
        for expected_size in [1, 2, 3] {
            assert_eq!(receiving_socket.recv(&mut buffer)?, expected_size);
        }
        let status = node.wait_until(|status| get_port(status, "b").device_drops == 3)?;
        assert_eq!(status.drops["port_stalled"], 0);
        Ok(())
    })
}
