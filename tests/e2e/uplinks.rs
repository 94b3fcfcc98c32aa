//! Port configurations: DHCP, SLAAC, VLANs, a shared NIC and offloads.

use std::fs;
use std::net::UdpSocket;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use braid_bench::lab::{HUB, HUB6, Host, LEFT, RIGHT, RIGHT6, Sites, Transfer};
use braid_control::status::Status;
use nix::sys::socket::{setsockopt, sockopt};

use crate::support::*;

const STATIC_WAN: &str =
    "addresses = [\"10.1.0.1/24\", \"fd00:100::1/64\"]\ngateways = [\"10.1.0.2\", \"fd00:100::2\"]";

/// Starts a DHCP, router advertisement and DNS server on `isp`.
fn start_dnsmasq(isp: &Host, options: &str) -> Result<Child> {
    let common_options = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --no-ping --leasefile-ro --dhcp-authoritative";
    let log = fs::File::create("/run/dnsmasq.log")?;
    isp.enter(|| {
        Ok(Command::new("dnsmasq")
            .args(common_options.split(' ').chain(options.split(' ')))
            .stdin(Stdio::null())
            .stderr(log)
            .spawn()?)
    })
}

fn get_down_reason(status: &Status) -> &str {
    find_path(status, "p0").and_then(|path| path.down.as_deref()).unwrap_or_default()
}

fn get_remote_ip(hub: &Status) -> Option<String> {
    Some(find_path(hub, "p0")?.remote?.ip().to_string())
}

fn check_tcp_transfers(sites: &Sites) -> Result<()> {
    for (from, to, address) in [(&sites.left, &sites.right, RIGHT6), (&sites.right, &sites.left, LEFT)] {
        let transfer = Transfer::start(from, to, address, None)?;
        transfer.wait_for_bytes(MEGABYTE)?;
        transfer.finish()?;
    }
    Ok(())
}

#[test]
fn dhcp_wan_renews_changes_address_and_resolves_the_hub_name() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        replace_in_file(&sites.branch_config, STATIC_WAN, "dhcp = true")?;
        replace_in_file(&sites.branch_config, HUB, "Hub.Example.:47200")?;
        let [mut branch, mut hub] = [sites.start_branch()?, sites.start_hub()?];
        branch.wait_until(|status| get_down_reason(status) == "no lease: no DHCP server answers")?;

        let format_lease_options =
            |address| format!("--dhcp-range={address},{address},2m --dhcp-option=option:T1,3");
        let mut server = start_dnsmasq(&sites.isp, &format_lease_options("10.1.0.50"))?;
        branch.wait_until(|status| get_down_reason(status) == "no address: hub.example does not resolve")?;
        server.kill().and_then(|()| server.wait())?;
        let dns_options = "--host-record=real.example,10.200.0.2 --cname=hub.example,real.example";
        server = start_dnsmasq(&sites.isp, &format!("{} {dns_options}", format_lease_options("10.1.0.50")))?;
        hub.wait_for_paths(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        // This server has sent no DHCPOFFER, so its DHCPACK answers a renewal.
        hub.wait_until(|_| fs::read_to_string("/run/dnsmasq.log").is_ok_and(|log| log.contains("DHCPACK")))?;
        assert_eq!(get_remote_ip(&hub.get_status()?).as_deref(), Some("10.1.0.50"));

        server.kill().and_then(|()| server.wait())?;
        sites.isp.run_script("ip addr del 10.1.0.2/24 dev link0; ip addr add 10.7.0.2/24 dev link0")?;
        let _server =
            start_dnsmasq(&sites.isp, &format!("{} {dns_options}", format_lease_options("10.7.0.60")))?;
        hub.wait_until(|status| get_remote_ip(status).as_deref() == Some("10.7.0.60"))?;
        transfer.wait_for_bytes(MEGABYTE)?;
        assert_contains(&run_braid("status", &sites.branch_config, &[])?.stdout, "10.7.0.60/24");
        transfer.finish().map(drop)
    })
}

#[test]
fn wan_configures_its_ipv6_address_by_slaac() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        replace_in_file(&sites.branch_config, STATIC_WAN, "slaac = true")?;
        replace_in_file(&sites.branch_config, HUB, HUB6)?;
        let [mut branch, mut hub] = [sites.start_branch()?, sites.start_hub()?];
        branch.wait_until(|status| get_down_reason(status) == "no lease: no router advertises a prefix")?;
        let _server = start_dnsmasq(&sites.isp, "--enable-ra --dhcp-range=fd00:100::,ra-only")?;
        let source = get_remote_ip(&hub.wait_for_paths(1)?).unwrap();
        assert!(source.starts_with("fd00:100::") && source.contains("ff:fe"), "{source}");
        branch.wait_for_paths(1)?;
        check_tcp_transfers(&sites)
    })
}

#[test]
fn two_wans_with_the_same_subnet_and_gateway_reach_a_hub_named_in_etc_hosts() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4), (20.0, 4)])?;
        // Each WAN gets its own NAT modem at 192.168.8.1.
        let modems = [Host::new(false)?, Host::new(false)?];
        for (index, modem) in modems.iter().enumerate() {
            let subnet = index + 1;
            sites
                .branch
                .run_script(&format!("ip link set wan{index} netns {}", modem.get_namespace_path()))?;
            sites.branch.connect_without_offloads(&format!("wan{index}"), modem, "inside")?;
            modem.run_script(&format!(
                "ethtool -K wan{index} tx off; ip link set wan{index} up; ip addr add 10.{subnet}.0.1/24 dev wan{index}
                 ip addr add 192.168.8.1/24 dev inside; ip route add default via 10.{subnet}.0.2
                 echo 1 > /proc/sys/net/ipv4/ip_forward; {}",
                MASQUERADE.replace("hub", &format!("wan{index}"))
            ))?;
            replace_in_file(&sites.branch_config, &format!("10.{subnet}.0.1/24"), "192.168.8.100/24")?;
            replace_in_file(&sites.branch_config, &format!("10.{subnet}.0.2"), "192.168.8.1")?;
        }
        sites
            .branch
            .run_script("echo 10.200.0.2 hub.example > /run/hosts; mount --bind /run/hosts /etc/hosts")?;
        replace_in_file(&sites.branch_config, HUB, "hub.example:47200")?;
        let _nodes = sites.start_nodes(2)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        (0..2).try_for_each(|link| wait_for_link(&sites.links, link, &transfer))?;
        transfer.finish().map(drop)
    })
}

/// One end is a kernel interface and the other a DPDK device.
#[test]
fn two_vlans_and_an_untagged_port_share_a_device() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        sites.branch.connect_without_offloads("trunk", &sites.hub, "trunk")?;
        for (file, device, host) in
            [(&sites.branch_config, "trunk", 1), (&sites.hub_config, "net_pcap0,iface=trunk", 2)]
        {
            for (port, vlan, subnet) in [
                ("wan.a", "vlan = 10\nlisten = 7", 10),
                ("wan.b", "vlan = 4094\nlisten = 7", 10),
                ("lan.c", "", 11),
            ] {
                append_to_file(
                    file,
                    &format!(
                        "[{port}]\ndevice = '{device}'\n{vlan}\naddresses = ['172.16.{subnet}.{host}/24']\n"
                    ),
                )?;
            }
        }
        for wan in ["a", "b"] {
            append_to_file(
                &sites.branch_config,
                &format!("[peer.hub.path.{wan}]\nwan = '{wan}'\nremote = '172.16.10.2:7'\n"),
            )?;
        }
        sites.links.set_link_down(0, true);
        let [mut branch, mut hub] = sites.start_nodes(2)?;
        check_tcp_transfers(&sites)?;
        assert!(
            ["a", "b"].iter().all(|name| find_path(&hub.get_status().unwrap(), name).unwrap().wan == *name)
        );
        sites.left.enter(|| Ok(UdpSocket::bind((LEFT, 0))?.send_to(b"who has", "172.16.11.2:9")?))?;
        branch
            .wait_until(|status| status.ports.iter().any(|port| port.name == "c" && port.rx_packets > 0))?;

        // VLAN 11, and VLAN 4094 with a priority, each with an unsupported EtherType.
        let frames = [[0x00, 0x0b], [0xaf, 0xfe]]
            .map(|tag| [&[0xff; 12][..], &[0x81, 0], &tag, &[0x12, 0x34], &[0; 46]].concat());
        for (from, to) in [(&sites.hub, &mut branch), (&sites.branch, &mut hub)] {
            let before = to.get_status()?.drops;
            send_raw_frames(from, "trunk", &frames)?;
            to.wait_until(|status| {
                ["other_vlan", "unsupported"].iter().all(|reason| status.drops[*reason] > before[*reason])
            })?;
        }
        Ok(())
    })
}

/// The setup in `docs/uplinks.md`: the hub shares the host's only NIC, and the host does the NAT.
#[test]
fn hub_shares_the_host_nic_and_provides_nat_through_a_tap() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        sites.hub.run_script(
            "ip addr add 10.200.0.2/32 dev wan0; ip route add default via 10.200.0.1 dev wan0 onlink",
        )?;
        let text = fs::read_to_string(&sites.hub_config)?;
        let (wan_offset, lan) = (
            text.find("[wan.uplink]").unwrap(),
            text.find("[lan.office]").unwrap()..text.find("[peer").unwrap(),
        );
        let manual = fs::read_to_string(get_repository_path("docs/uplinks.md"))?;
        let find_code_block = |marker: &str| {
            manual.split("```").find(|block| block.contains(marker)).unwrap().split_once('\n').unwrap().1
        };
        let ports = find_code_block("shared = true").replace("eth0", "wan0") + find_code_block("[lan.host]");
        fs::write(&sites.hub_config, text[..wan_offset].replace(&text[lan], &ports))?;
        replace_in_file(&sites.branch_config, "\"192.168.2.0/24\"", "\"0.0.0.0/0\"")?;
        let [_branch, hub] = sites.start_nodes(1)?;
        sites.hub.run_script(&find_code_block("masquerade").replace("eth0", "wan0"))?;

        // The provider's router has no route to the branch's LAN, so this works only through the NAT.
        let through_nat = Transfer::start(&sites.left, &sites.isp, "10.200.0.1", None)?;
        let to_host = Transfer::start(&sites.isp, &sites.hub, "10.200.0.2", None)?;
        [&through_nat, &to_host]
            .into_iter()
            .try_for_each(|transfer| transfer.wait_for_bytes(2 * MEGABYTE))?;
        [through_nat, to_host].into_iter().try_for_each(|transfer| transfer.finish().map(drop))?;
        let ping_output = sites.isp.run_script("ping -c 3 -i 0.01 10.200.0.2")?;
        assert!(ping_output.contains(" 3 received") && !ping_output.contains("DUP"), "{ping_output}");
        assert_contains(&sites.hub.run_script("nstat -asz UdpNoPorts | tr -s ' '")?, "UdpNoPorts 0 ");
        let status = hub.get_status()?;
        assert_eq!(
            (status.drops["not_tunnel"], status.ports[0].addresses[0].to_string().as_str()),
            (0, "10.200.0.2/32")
        );
        Ok(())
    })
}

#[test]
fn gso_frames_are_segmented_and_partial_checksums_are_completed() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(50.0, 4)])?;
        assert_contains(&sites.left.run_script("ethtool -k eth0")?, "tcp-segmentation-offload: on");
        // The sender must learn a path MTU below its link's, and the segments of its GSO frames must keep
        // that size.
        replace_in_file(&sites.hub_config, "[lan.office]", "[lan.office]\nmtu = 1300")?;
        let [branch, _hub] = sites.start_nodes(1)?;
        check_tcp_transfers(&sites)?;
        let status = branch.get_status()?;
        let lan = status.ports.iter().find(|port| port.name == "office").unwrap();
        assert!(lan.rx_bytes > MEGABYTE && status.drops["malformed"] + status.drops["too_big"] == 0);

        for address in [RIGHT, RIGHT6] {
            let receiver = sites.right.enter(|| Ok(UdpSocket::bind((address, 9))?))?;
            let sender = sites.left.enter(|| Ok(UdpSocket::bind("[::]:0")?))?;
            setsockopt(&sender, sockopt::UdpGsoSegment, &500)?;
            let data: Vec<u8> = (0..5100).map(|offset| (offset % 251) as u8).collect();
            sender.send_to(&data, (address, 9))?;
            receiver.set_read_timeout(Some(WAIT_TIMEOUT))?;
            for sent in data.chunks(500) {
                let mut buffer = [0; 2000];
                let len = receiver.recv(&mut buffer)?;
                assert_eq!(&buffer[..len], sent);
            }
        }
        Ok(())
    })
}

#[test]
fn merged_frames_carry_data_intact_over_an_ipv4_path() -> Result<()> {
    transfer_merged_frames(HUB)
}

#[test]
fn merged_frames_carry_data_intact_over_an_ipv6_path() -> Result<()> {
    transfer_merged_frames(HUB6)
}

fn transfer_merged_frames(remote: &str) -> Result<()> {
    const MAX_FRAME_LEN: u64 = 1514;
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        sites.connect_gateways_directly()?;
        replace_in_file(&sites.branch_config, HUB, remote)?;
        let [_branch, hub] = sites.start_nodes(1)?;
        // With `tx off`, the kernel segments the frames, and the receiver verifies their checksums.
        for (offloads, address) in [("on", RIGHT), ("on", RIGHT6), ("off", RIGHT), ("off", RIGHT6)] {
            sites.hub.run_script(&format!("ethtool -K lan0 tx {offloads}"))?;
            let transfer = Transfer::start(&sites.left, &sites.right, address, None)?;
            transfer.wait_for_bytes(8 * MEGABYTE)?;
            transfer.finish()?;
        }
        let counters = sites.right.run_script("nstat -asz TcpInCsumErrors")?;
        assert_eq!(counters.split_whitespace().nth(2), Some("0"), "{counters}");

        // The kernel counts GSO frames, and the node counts their segments.
        let link: serde_json::Value =
            serde_json::from_str(&sites.hub.run_script("ip -j -s link show lan0")?)?;
        let status = hub.get_status()?;
        let lan = status.ports.iter().find(|port| port.name == "office").unwrap();
        assert!(link[0]["stats64"]["tx"]["packets"].as_u64().unwrap() < lan.tx_packets);
        for port in &status.ports {
            assert!(port.tx_bytes <= port.tx_packets * MAX_FRAME_LEN, "{port:?}");
            assert!(port.rx_bytes <= port.rx_packets * MAX_FRAME_LEN, "{port:?}");
        }
        Ok(())
    })
}

#[test]
fn af_xdp_carries_a_wan() -> Result<()> {
    if !can_load_bpf() {
        eprintln!("skipped: AF_XDP needs real root");
        return Ok(());
    }
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        replace_in_file(&sites.branch_config, "device = \"wan0\"", "device = \"wan0\"\ndriver = \"AF_XDP\"")?;
        sites.branch.run_script("mount -t bpf bpf /sys/fs/bpf")?;
        let _nodes = sites.start_nodes(1)?;
        assert_contains(&sites.branch.run_script("ip link show wan0")?, "xdp");
        assert_contains(&send_ping(&sites.left, RIGHT)?, " 1 received");
        check_tcp_transfers(&sites)
    })
}

#[test]
fn af_xdp_works_beside_a_jumbo_port_and_refuses_to_be_one() -> Result<()> {
    if !can_load_bpf() {
        eprintln!("skipped: AF_XDP needs real root");
        return Ok(());
    }
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        replace_in_file(&sites.branch_config, "device = \"wan0\"", "device = \"wan0\"\ndriver = \"af-xdp\"")?;
        sites.branch.run_script("mount -t bpf bpf /sys/fs/bpf; ip link set lan0 mtu 9000")?;
        let nodes = sites.start_nodes(1)?;
        check_tcp_transfers(&sites)?;
        drop(nodes);
        sites.branch.run_script("ip link set wan0 xdp off; ip link set wan0 mtu 9000")?;
        let run = sites.branch.enter(|| run_braid("run", &sites.branch_config, &[]))?;
        assert_contains(&run.stderr, "AF_XDP carries an MTU of at most 2786, not 9000");
        Ok(())
    })
}

fn can_load_bpf() -> bool {
    let is_initial_user_namespace =
        fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
    is_initial_user_namespace && nix::unistd::geteuid().is_root()
}
