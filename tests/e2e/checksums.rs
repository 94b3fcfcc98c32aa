//! UDP checksums on a WAN.

use anyhow::Result;
use braid_bench::lab::{RIGHT, Transfer};
use etherparse::PacketBuilder;

use crate::support::*;

#[test]
fn a_path_sends_checksums_once_zero_checksums_are_dropped() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        // A kernel interface has checksum offload, and this driver has none.
        replace_in_file(&sites.branch_config, "device = \"wan0\"", "device = \"net_af_packet0,iface=wan0\"")?;
        let mut nodes = sites.start_nodes(1)?;
        let (sniffer, transfer) =
            (Sniffer::start(&sites.isp, "hub")?, Transfer::start(&sites.left, &sites.right, RIGHT, None)?);
        transfer.wait_for_bytes(MEGABYTE)?;
        assert!(sniffer.frames().iter().any(|frame| frame.len() > 1000 && frame[40..42] == [0, 0]));
        // The kernel also verifies the checksums that are sent.
        add_forward_rule(&sites.isp, "udp checksum 0 drop")?;
        add_forward_rule(&sites.isp, "meta l4proto udp ct state invalid drop")?;
        transfer.wait_for_bytes(2 * MEGABYTE)?;
        transfer.finish()?;

        drop(nodes);
        nodes = sites.start_nodes(1)?;
        nodes[0]
            .wait_until(|status| {
                find_path(status, "p0").unwrap().report.as_ref().unwrap().max_datagram == 1472
            })
            .map(drop)
    })
}

#[test]
fn a_dhcp_or_dns_reply_with_a_wrong_checksum_is_dropped() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        replace_in_file(&sites.branch_config, "[wan.w0]", "[wan.w0]\ndhcp = true")?;
        let mut branch = sites.start_branch()?;
        let mac = parse_mac(&branch.wait_until(|status| status.ports[0].down.is_none())?.ports[0].mac)?;
        let build_corrupt_reply = |(source_port, destination_port)| {
            let mut frame = Vec::new();
            let builder = PacketBuilder::ethernet2([2; 6], mac).ipv4([10, 1, 0, 2], [10, 1, 0, 1], 64);
            builder.udp(source_port, destination_port).write(&mut frame, &[2; 300]).unwrap();
            frame[100] ^= 1;
            frame
        };
        send_raw_frames(&sites.isp, "link0", [(67, 68), (53, 50_000)].map(build_corrupt_reply))?;
        branch.wait_until(|status| status.drops["bad_checksum"] == 2).map(drop)
    })
}
