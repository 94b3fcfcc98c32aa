//! iperf3 between two LANs on veth pairs with their offloads on, beside wireguard-go.
//!
//! ```text
//! left -- branch -- hub -- right
//! ```

use std::fs;
use std::path::Path;

use anyhow::Context;
use braid_bench::lab::{Host, RIGHT, Sites};
use braid_bench::link::LinkConditions;

use crate::rounds::compute_medians;

const FLOW_COUNTS: [usize; 2] = [1, 8];

fn build_sites(braid: &Path) -> anyhow::Result<Sites> {
    ["/run/branch.key", "/run/hub.key"].into_iter().for_each(|key| drop(fs::remove_file(key)));
    let sites = Sites::build(braid, &[LinkConditions::new(1.0, Default::default())], &[0])?;
    sites.connect_gateways_directly().map(|()| sites)
}

/// Returns the goodput in Gbit/s.
fn run_iperf3(sites: &Sites, flow_count: usize) -> anyhow::Result<f64> {
    sites.right.run_script(
        "iperf3 --server --one-off --daemon; timeout 5 sh -c 'until ss -Hltn | grep -q 5201; do sleep 0.05; done'",
    )?;
    let report =
        sites.left.run_script(&format!("timeout 20 iperf3 -c {RIGHT} -t3 -O1 -Z -J -P{flow_count}"))?;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    Ok(report["end"]["sum_received"]["bits_per_second"].as_f64().context("iperf3 reports no rate")? / 1e9)
}

fn measure_braid(braid: &Path, cpus: [usize; 2], flow_count: usize) -> anyhow::Result<f64> {
    let sites = build_sites(braid)?;
    for (file, cpu) in [&sites.branch_config, &sites.hub_config].into_iter().zip(cpus) {
        fs::write(file, format!("[dpdk]\ncores = [{cpu}]\n{}", fs::read_to_string(file)?))?;
    }
    let _nodes = sites.start_nodes(1)?;
    run_iperf3(&sites, flow_count)
}

fn measure_wireguard_go(braid: &Path, flow_count: usize) -> anyhow::Result<f64> {
    let sites = build_sites(braid)?;
    sites.hub.run_script("umask 077; wg genkey > /run/wg1.key; wg genkey > /run/wg2.key")?;
    let gateways = [(1, &sites.branch), (2, &sites.hub)];
    for (site, gateway) in gateways {
        let peer = 3 - site;
        gateway.run_script(&format!(
            "ip addr add 192.168.{site}.1/24 dev lan0; ip addr add 10.200.0.{site}/24 dev wan0
             echo 1 > /proc/sys/net/ipv4/ip_forward
             wireguard-go wg{site} > /dev/null 2>&1
             wg set wg{site} listen-port 47200 private-key /run/wg{site}.key peer $(wg pubkey < /run/wg{peer}.key) \
                 allowed-ips 192.168.{peer}.0/24 endpoint 10.200.0.{peer}:47200
             ip link set wg{site} up; ip route add 192.168.{peer}.0/24 dev wg{site}"
        ))?;
    }
    let gbps = run_iperf3(&sites, flow_count);
    // wireguard-go exits when its interface is deleted.
    gateways
        .iter()
        .try_for_each(|(site, gateway)| gateway.run_script(&format!("ip link del wg{site}")).map(drop))?;
    gbps
}

pub fn compare_kernel_interfaces(braid: &Path, cpus: [usize; 2]) -> anyhow::Result<()> {
    let has_wireguard_go = Host::new(false)?.run_script("command -v wireguard-go && command -v wg").is_ok();
    if !has_wireguard_go {
        println!("\nwireguard-go or wg is not on PATH, so only braid is measured.");
    }
    println!("\nTCP on kernel interfaces, Gbit/s\nFLOWS  BRAID  WIREGUARD-GO  OVER WIREGUARD-GO");
    for flow_count in FLOW_COUNTS {
        let [own, other, ratio] = compute_medians(|| {
            let own = measure_braid(braid, cpus, flow_count)?;
            let other = if has_wireguard_go { measure_wireguard_go(braid, flow_count)? } else { f64::NAN };
            Ok([own, other, own / other])
        })?;
        println!("{flow_count:5} {own:6.2} {other:13.2} {ratio:18.2}");
    }
    Ok(())
}
