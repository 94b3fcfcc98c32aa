//! Flow control when the far LAN is slower than the tunnel.

use std::net::UdpSocket;

use anyhow::{Result, ensure};
use braid_bench::lab::{LEFT, RIGHT, Transfer};
use braid_transport::Bottleneck;

use crate::support::*;

const SESSION_MEMORY: usize = 16 << 20;
const PAYLOAD_LEN: usize = 1400;

fn build_payload(sequence: u32) -> Vec<u8> {
    sequence.to_be_bytes().repeat(PAYLOAD_LEN / 4)
}

/// A UDP flow of numbered datagrams, which does not slow down when they are lost.
struct NumberedFlow {
    sender: UdpSocket,
    receiver: UdpSocket,
    sent_count: u32,
    last_received: Option<u32>,
}

impl NumberedFlow {
    /// Sends a burst, and checks that the datagrams received so far are intact and in order.
    fn poll(&mut self) -> Result<()> {
        for _ in 0..100 {
            self.sender.send_to(&build_payload(self.sent_count), (RIGHT, 9))?;
            self.sent_count += 1;
        }
        let mut buffer = [0; 2 * PAYLOAD_LEN];
        while let Ok(len) = self.receiver.recv(&mut buffer) {
            let sequence = u32::from_be_bytes(buffer[..4].try_into()?);
            ensure!(buffer[..len] == build_payload(sequence), "datagram {sequence} is corrupt");
            let previous = self.last_received.replace(sequence);
            ensure!(previous < Some(sequence), "datagram {sequence} arrived after {previous:?}");
        }
        Ok(())
    }
}

#[test]
fn slow_lan_applies_backpressure_within_the_memory_limit_until_it_recovers() -> Result<()> {
    run_isolated(|| {
        let sites = create_sites(&[(20.0, 4)])?;
        append_to_file(
            &sites.hub_config,
            &format!("[dpdk]\nsession_memory_mb = {}\n", SESSION_MEMORY >> 20),
        )?;
        let [branch, mut hub] = sites.start_nodes(1)?;
        let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
        let mut flow = NumberedFlow {
            sender: sites.left.enter(|| Ok(UdpSocket::bind((LEFT, 0))?))?,
            receiver: bind_receiver(&sites.right, RIGHT, 9)?,
            sent_count: 0,
            last_received: None,
        };
        flow.receiver.set_nonblocking(true)?;
        let mut poll_bottleneck = || -> Result<_> {
            flow.poll()?;
            let (sender, receiver) = (branch.get_status()?, hub.get_status()?);
            for buffered_bytes in [&sender, &receiver].map(count_buffered_bytes) {
                ensure!(buffered_bytes <= SESSION_MEMORY, "a node has buffered {buffered_bytes} bytes");
            }
            Ok((sender.peers[0].limited_by, count_buffered_bytes(&receiver)))
        };

        // The hub reports its LAN's rate, so its own queue stays short while the branch is overloaded.
        sites.hub.run_script("tc qdisc add dev lan0 root tbf rate 1mbit burst 5kb limit 50mb")?;
        wait_until(|| Ok(matches!(poll_bottleneck()?, (Some(Bottleneck::Receiver), ..200_000))))?;

        // Once the LAN is fast, the buffer drains and the link limits the rate again.
        sites.hub.run_script("tc qdisc change dev lan0 root tbf rate 100mbit burst 50kb limit 50mb")?;
        wait_until(|| Ok(matches!(poll_bottleneck()?, (Some(Bottleneck::Links), ..1_000_000))))?;
        assert!(flow.last_received.is_some());
        transfer.wait_for_bytes(2 * MEGABYTE)?;
        transfer.finish()?;
        let status = hub.wait_until(|status| count_buffered_bytes(status) == 0)?;
        assert_eq!(["memory_cap", "port_full"].map(|reason| status.drops[reason]), [0; 2]);
        Ok(())
    })
}
