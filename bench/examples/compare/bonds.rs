//! One TCP flow over two emulated links, beside kernel MPTCP.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Context;
use braid_bench::lab::{Host, RIGHT, Sites, Transfer};
use braid_bench::link::LinkConditions;
use socket2::{Domain, Protocol, Socket, Type};

/// A rate in Mbit/s, an RTT in ms, and a loss probability.
type Link = (f64, u64, f64);
const BONDS: [(&str, [Link; 2]); 3] = [
    ("equal links", [(50.0, 20, 0.0), (50.0, 20, 0.0)]),
    ("fibre and LTE", [(100.0, 10, 0.0), (30.0, 70, 0.0)]),
    ("lossy links", [(50.0, 40, 0.01), (50.0, 60, 0.02)]),
];
const TRANSFER_WARM_UP: Duration = Duration::from_secs(6);
const TRANSFER_TIME: Duration = Duration::from_secs(10);

fn measure_goodput(transfer: Transfer) -> anyhow::Result<f64> {
    thread::sleep(TRANSFER_WARM_UP);
    let (before, started_at) = (transfer.received_bytes(), Instant::now());
    thread::sleep(TRANSFER_TIME);
    let rate = (transfer.received_bytes() - before) as f64 * 8e-6 / started_at.elapsed().as_secs_f64();
    transfer.finish().map(|_| rate)
}

/// Measures MPTCP's goodput between the hosts at the two ends of the links, with no tunnel.
fn measure_mptcp(sites: &Sites, congestion: &str) -> anyhow::Result<f64> {
    let socket = |host: &Host| {
        host.run_script("ip mptcp limits set subflow 2 add_addr_accepted 2")?;
        host.enter(|| {
            Socket::new(Domain::IPV4, Type::STREAM, Some(Protocol::MPTCP)).context("this kernel has no MPTCP")
        })
    };
    sites.isp.run_script("ip mptcp endpoint flush; ip mptcp endpoint add 10.101.0.2 signal")?;
    let (listener, sender) = (socket(&sites.isp)?, socket(&sites.competitor)?);
    sender.set_tcp_congestion(congestion.as_bytes())?;
    listener.bind(&SocketAddr::from(([0; 4], 0)).into())?;
    listener.listen(4)?;
    let listener = TcpListener::from(listener);
    sender.connect(&SocketAddr::from(([10, 100, 0, 2], listener.local_addr()?.port())).into())?;
    let receiver = listener.accept()?.0;
    let transfer = Transfer::from_streams(sender.into(), receiver)?;
    // The listener stays open meanwhile, since the second subflow joins through it.
    measure_goodput(transfer)
}

pub fn compare_bonds(braid: &Path) -> anyhow::Result<()> {
    println!("\nOne TCP flow, Mbit/s\nLINKS          CAPACITY  BRAID, CUBIC  MPTCP, CUBIC  MPTCP, BBR");
    for (name, links) in BONDS {
        let link = |(mbps, rtt, loss)| LinkConditions {
            loss,
            ..LinkConditions::new(mbps, Duration::from_millis(rtt).into())
        };
        ["/run/branch.key", "/run/hub.key"].into_iter().for_each(|key| drop(fs::remove_file(key)));
        let sites = Sites::build(braid, &links.map(link), &[0, 1])?;
        let bonded = sites.start_nodes(2).and_then(|_nodes| {
            measure_goodput(Transfer::start(&sites.left, &sites.right, RIGHT, Some("cubic"))?)
        })?;
        let [cubic, bbr] = ["cubic", "bbr"].map(|congestion| measure_mptcp(&sites, congestion));
        println!("{name:14} {:8.0} {bonded:13.1} {:13.1} {:11.1}", links[0].0 + links[1].0, cubic?, bbr?);
    }
    Ok(())
}
