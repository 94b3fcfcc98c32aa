//! The kernel does not route the frames of a node's interfaces, or configure itself from its WANs.

use std::fs;
use std::net::UdpSocket;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use braid_bench::lab::{Host, Node};
use etherparse::{Icmpv6Type, PacketBuilder};
use nix::sys::signal::Signal;

use crate::support::*;

const CONFIG: &str = "/run/node.toml";
const GATEWAY_MAC: &str = "02:00:00:00:00:01";
const UPSTREAM_ADDRESSES: [&str; 2] = ["10.50.0.2", "fd00:50::2"];
const ENABLE_FORWARDING: &str =
    "echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding";

/// `neighbor -- eth1 [gateway] mgmt0 -- upstream`. The gateway's host has its own addresses on both links.
struct Network {
    neighbor: Host,
    gateway: Host,
    upstream: Host,
}

impl Network {
    fn build() -> Result<Self> {
        let network =
            Self { neighbor: Host::new(true)?, gateway: Host::new(true)?, upstream: Host::new(true)? };
        network.gateway.connect_without_offloads("mgmt0", &network.upstream, "eth0")?;
        network
            .gateway
            .run_script("ip addr add 10.50.0.1/24 dev mgmt0; ip addr add fd00:50::1/64 dev mgmt0")?;
        network.upstream.run_script(
            "ip addr add 10.50.0.2/24 dev eth0; ip addr add fd00:50::2/64 dev eth0
             ip route add default via 10.50.0.1; ip route add default via fd00:50::1",
        )?;
        network.create_interface()?;
        Ok(network)
    }

    fn create_interface(&self) -> Result<()> {
        self.gateway.connect_without_offloads("eth1", &self.neighbor, "eth0")?;
        self.gateway.run_script(&format!("ip link set eth1 address {GATEWAY_MAC}"))?;
        self.add_host_addresses("eth1")?;
        // Static neighbor entries keep the neighbor sending while the node is stopped.
        self.neighbor.run_script(&format!(
            "ip addr add 192.168.1.2/24 dev eth0; ip addr add fd00:1::2/64 dev eth0
             for router in 192.168.1.1 fd00:1::1; do
                 ip neigh add $router lladdr {GATEWAY_MAC} dev eth0; ip route add default via $router
             done"
        ))?;
        Ok(())
    }

    fn add_host_addresses(&self, interface: &str) -> Result<()> {
        let script = format!(
            "for address in 192.168.1.9/24 fd00:1::9/64; do ip addr replace $address dev {interface}; done"
        );
        self.gateway.run_script(&script).map(drop)
    }

    fn start_node(&self, table: &str, keys: &str) -> Result<Node> {
        fs::write(CONFIG, format!("[node]\nname = 'node'\n[{table}]\n{keys}"))?;
        let mut node = Node::start(get_program_path(), &self.gateway, Path::new(CONFIG))?;
        node.wait_until(|_| true)?;
        Ok(node)
    }

    fn start_on_interface(&self, table: &str) -> Result<Node> {
        self.start_node(table, "device = 'eth1'\naddresses = ['192.168.1.1/24', 'fd00:1::1/64']\n")
    }

    fn run_command(&self, command: &str) -> Result<CommandOutput> {
        self.gateway.enter(|| run_braid(command, Path::new(CONFIG), &[]))
    }

    /// Whether the kernel forwards the neighbor's IPv4 and IPv6 datagrams.
    fn probe_forwarding(&self) -> Result<[bool; 2]> {
        let probe = |destination: &str, host_address: &str| -> Result<bool> {
            let receiver = self.upstream.enter(|| Ok(UdpSocket::bind((destination, 9))?))?;
            receiver.set_read_timeout(Some(WAIT_TIMEOUT))?;
            self.neighbor
                .enter(|| Ok(UdpSocket::bind("[::]:0")?.send_to(b"cleartext", (destination, 9))?))?;
            // The echo follows the datagram into the gateway, and the marker follows it out.
            assert_contains(&send_ping(&self.neighbor, host_address)?, " 1 received");
            self.gateway.enter(|| Ok(UdpSocket::bind("[::]:0")?.send_to(b"marker", (destination, 9))?))?;
            Ok(receiver.recv(&mut [0; 64])? == b"cleartext".len())
        };
        Ok([probe(UPSTREAM_ADDRESSES[0], "192.168.1.9")?, probe(UPSTREAM_ADDRESSES[1], "fd00:1::9")?])
    }

    /// Advertises a default router and fd00:77::/64, and returns whether the host has configured either.
    fn probe_autoconfiguration(&self) -> Result<bool> {
        let [source, destination, prefix] = ["fe80::77", "ff02::1", "fd00:77::"]
            .map(|text| text.parse::<std::net::Ipv6Addr>().unwrap().octets());
        let timers_and_option = [[0; 8], [3, 4, 64, 0xc0, 0, 0, 9, 0], [0, 0, 9, 0, 0, 0, 0, 0]].concat();
        let mut frame = Vec::new();
        PacketBuilder::ethernet2([2, 0, 0, 0, 0, 0x77], [0x33, 0x33, 0, 0, 0, 1])
            .ipv6(source, destination, 255)
            .icmpv6(Icmpv6Type::Unknown { type_u8: 134, code_u8: 0, bytes5to8: [64, 0, 9, 0] })
            .write(&mut frame, &[&timers_and_option[..], &prefix].concat())?;
        send_raw_frames(&self.neighbor, "eth0", [frame])?;
        assert_contains(&send_ping(&self.neighbor, "fd00:1::9")?, " 1 received");
        self.has_learnt_settings()
    }

    fn has_learnt_settings(&self) -> Result<bool> {
        let settings = self.gateway.run_script("ip -6 addr; ip -6 route")?;
        Ok(settings.contains("fd00:77:") || settings.contains("fe80::77 "))
    }

    fn wait_for_rules(&self, interface: &str) -> Result<()> {
        let script =
            format!("for family in -4 -6; do ip $family rule | grep 'iif {interface} .*blackhole'; done");
        wait_until(|| Ok(self.gateway.run_script(&script).is_ok()))
    }
}

#[test]
fn the_kernel_forwards_nothing_from_a_lan_or_wan_until_cleanup() -> Result<()> {
    run_isolated(|| {
        for (table, signal) in [("lan.office", Signal::SIGTERM), ("wan.uplink", Signal::SIGKILL)] {
            let network = Network::build()?;
            let mut node = network.start_on_interface(table)?;
            network.gateway.run_script(ENABLE_FORWARDING)?;
            assert_eq!(network.probe_forwarding()?, [false; 2]);
            assert_contains(&network.run_command("doctor")?.stdout, "does not forward from eth1");
            assert_contains(&network.run_command("cleanup")?.stderr, "node node is running");

            node.terminate(signal)?;
            if signal == Signal::SIGTERM {
                assert_contains(&node.read_log(), "braid cleanup /run/node.toml");
            }
            network.gateway.run_script("ip link del eth1")?;
            network.create_interface()?;
            assert_eq!(network.probe_forwarding()?, [false; 2]);

            // `cleanup` leaves another node's rules in place, and needs only `[node]` to be valid.
            fs::write(CONFIG, "[node]\nname = 'other'")?;
            assert_contains(&network.run_command("cleanup")?.stdout, "no interface is isolated");
            fs::write(CONFIG, "[node]\nname = 'node'\nprivate_key_file = 'deleted.key'")?;
            assert_contains(&network.run_command("cleanup")?.stdout, "may forward from eth1 again");
            assert_eq!(network.gateway.run_script("nft list ruleset")?, "");
            wait_until(|| Ok(network.probe_forwarding()? == [true; 2]))?;
        }
        Ok(())
    })
}

#[test]
fn isolation_follows_deleted_rules_renames_and_bridges() -> Result<()> {
    run_isolated(|| {
        let network = Network::build()?;
        network.gateway.run_script(ENABLE_FORWARDING)?;
        let _node = network.start_on_interface("lan.office")?;
        let bridge = format!(
            "ip addr flush dev eth2; ip link add br0 address {GATEWAY_MAC} up type bridge mcast_snooping 0
             ip link set eth2 master br0"
        );
        for (change, interface) in [
            ("ip -4 rule del priority 1; ip -6 rule del priority 1", "eth1"),
            ("ip link set eth1 down; ip link set eth1 name eth2 up", "eth2"),
            (&bridge, "br0"),
        ] {
            network.gateway.run_script(change)?;
            network.add_host_addresses(interface)?;
            network.wait_for_rules(interface)?;
            // Losing carrier does not flush permanent neighbours, so the datagrams still arrive.
            assert_contains(&network.neighbor.run_script("ip neigh show nud permanent")?, "192.168.1.1 ");
            assert_eq!(network.probe_forwarding()?, [false; 2], "{change}");
        }
        Ok(())
    })
}

#[test]
fn a_start_isolates_vlan_and_vdev_ports_and_releases_a_shared_one() -> Result<()> {
    run_isolated(|| {
        let network = Network::build()?;
        network.gateway.run_script(ENABLE_FORWARDING)?;
        for keys in ["device = 'eth1'\nvlan = 7", "device = 'net_pcap0,iface=eth1'"] {
            let mut node =
                network.start_node("wan.uplink", &format!("{keys}\naddresses = ['10.7.0.1/24']"))?;
            assert_eq!(network.probe_forwarding()?, [false; 2], "{keys}");
            node.terminate(Signal::SIGTERM)?;
            node = network.start_node("wan.uplink", "device = 'eth1'\nshared = true")?;
            wait_until(|| Ok(network.probe_forwarding()? == [true; 2]))?;
            node.terminate(Signal::SIGTERM)?;
        }
        Ok(())
    })
}

#[test]
fn host_accepts_router_advertisements_from_a_lan_but_not_from_a_wan() -> Result<()> {
    run_isolated(|| {
        let network = Network::build()?;
        let mut node = network.start_on_interface("lan.office")?;
        wait_until(|| network.probe_autoconfiguration())?;
        node.terminate(Signal::SIGTERM)?;

        node = network.start_on_interface("wan.uplink")?;
        assert!(!network.has_learnt_settings()? && !network.probe_autoconfiguration()?);

        node.send_signal(Signal::SIGSTOP)?;
        wait_until(|| {
            network.gateway.run_script("nft flush ruleset").and_then(|_| network.probe_autoconfiguration())
        })?;
        node.send_signal(Signal::SIGCONT)?;
        wait_until(|| Ok(!network.has_learnt_settings()?))?;

        node.terminate(Signal::SIGKILL)?;
        network.gateway.run_script("ip link del eth1")?;
        network.create_interface()?;
        assert!(!network.probe_autoconfiguration()?);
        Ok(())
    })
}

#[test]
fn a_node_without_cap_net_admin_does_not_start_on_a_kernel_interface() -> Result<()> {
    run_isolated(|| {
        let network = Network::build()?;
        fs::write(
            CONFIG,
            "[node]\nname = 'node'\n[lan.office]\ndevice = 'eth1'\naddresses = ['192.168.1.1/24']",
        )?;
        for command in ["doctor", "run"] {
            let mut process = Command::new("timeout");
            process
                .args(["30", "setpriv", "--bounding-set=-net_admin", "--inh-caps=-all"])
                .arg(get_program_path());
            let output = network.gateway.enter(|| Ok(process.args([command, CONFIG]).output()?))?;
            assert_eq!(output.status.code(), Some(1));
            assert_contains(
                &String::from_utf8([output.stdout, output.stderr].concat())?,
                "needs CAP_NET_ADMIN",
            );
        }
        Ok(())
    })
}
