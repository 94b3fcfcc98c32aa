//! Measures the cost of many configurations to a tunnel, and the gain from more workers. Each case alternates
//! with its baseline three times, and the median ratio is reported. It takes some minutes for each size, on
//! an otherwise idle machine.
//!
//! Usage: `cargo run --release -p braid-bench --example wide target/release/braid SIZE [WORD]`, where
//! `WORD` picks the cases that have it in their name.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail};
use braid_bench::lab::{Side, enter_sandbox};
use braid_bench::link::LinkConditions;
use braid_bench::speed::machine::{Machine, TunnelConfig, measure_throughput};
use braid_bench::speed::pair::Layout;
use braid_bench::speed::results::Throughput;
use braid_bench::speed::traffic::{FrameSize, Traffic, TrafficKind};
use braid_bench::speed::{pair, wire};
use braid_config::{Device, DeviceConfig};

const MEASUREMENT_TIME: Duration = Duration::from_secs(1);
/// The time for congestion control to converge on a path with a long RTT.
const RAMP_UP_TIME: Duration = Duration::from_secs(6);
const REPETITIONS: usize = 3;

/// The nodes of one measurement.
#[derive(Clone)]
enum Setup {
    Tunnel(TunnelConfig),
    /// A tunnel through links of this rate in Mbit/s, round trip in ms and loss.
    Wired(TunnelConfig, [f64; 3]),
    /// The number of peers, whether their source obeys backpressure, and the workers' threads.
    Peers(u16, bool, Layout),
    Forwarder(usize, bool),
    Router(usize),
}

fn create_cases(size: FrameSize) -> anyhow::Result<Vec<(&'static str, Setup, Setup)>> {
    let base_config = TunnelConfig::new(Traffic::ip(size));
    let with_traffic = |traffic| TunnelConfig { traffic, ..base_config.clone() };
    let modify = |change: fn(&mut TunnelConfig)| {
        let mut tunnel = base_config.clone();
        change(&mut tunnel);
        tunnel
    };
    let with_prefixes = |from: &str, to: &str, flows| {
        anyhow::Ok(with_traffic(Traffic {
            kind: TrafficKind::Ip([from.parse()?, to.parse()?]),
            flows,
            ..base_config.traffic
        }))
    };
    let (routed, one_path) =
        (with_prefixes("198.18.0.0/24", "10.0.0.0/8", 10_000)?, modify(|config| config.paths = 1));
    // The sender looks up each destination in a large table, and the receiver each source.
    let with_peer_routes = |name, from, to, flows| {
        let baseline = with_prefixes(from, to, flows)?;
        anyhow::Ok((name, TunnelConfig { peer_host_routes: true, ..baseline.clone() }, baseline))
    };
    let tunnels = [
        ("LIPSIN paths", modify(|config| config.fabric = true), base_config.clone()),
        ("one group", modify(|config| config.grouped = true), base_config.clone()),
        (
            "both, with two workers",
            modify(|config| (config.fabric, config.grouped, config.two_workers) = (true, true, true)),
            base_config.clone(),
        ),
        ("1 flow", modify(|config| config.traffic.flows = 1), base_config.clone()),
        // A long capture file is slow to replay in itself, so the baseline has one too.
        (
            "100,000 flows",
            modify(|config| config.traffic.flows = 100_000),
            modify(|config| config.frames = 100_000),
        ),
        ("both directions", modify(|config| config.bidirectional = true), base_config.clone()),
        (
            "IPv6",
            with_prefixes("fd00:1::/64", "fd00:2::/64", base_config.traffic.flows)?,
            base_config.clone(),
        ),
        ("8 paths", modify(|config| config.paths = 8), base_config.clone()),
        (
            "1500-byte packets",
            with_traffic(Traffic::ip(FrameSize::Fixed(1518))),
            with_traffic(Traffic::ip(FrameSize::Fixed(1400))),
        ),
        (
            "jumbo frames",
            with_traffic(Traffic::ip(FrameSize::Fixed(9018))),
            with_traffic(Traffic::ip(FrameSize::Fixed(1400))),
        ),
        ("10,000 routes", TunnelConfig { host_routes: true, ..routed.clone() }, routed),
        with_peer_routes("70,000 routes", "11.0.0.0/8", "10.0.0.0/8", 70_000)?,
        with_peer_routes("490,000 routes", "11.0.0.0/8", "10.0.0.0/8", 490_000)?,
        with_peer_routes("70,000 IPv6 routes", "fd00:1::/64", "fd00:2::/64", 70_000)?,
    ];
    let one_peer = |layout| Setup::Peers(1, true, layout);
    let others = [
        (
            "1 % loss",
            Setup::Wired(base_config.clone(), [1e5, 0.0, 0.01]),
            Setup::Wired(base_config.clone(), [1e5, 0.0, 0.0]),
        ),
        (
            "10 Gbit/s and 100 ms",
            Setup::Wired(one_path.clone(), [1e4, 100.0, 0.0]),
            Setup::Wired(one_path, [1e4, 0.0, 0.0]),
        ),
        (
            "1,000 peers",
            Setup::Peers(1000, true, Layout::WorkerPerGateway),
            one_peer(Layout::WorkerPerGateway),
        ),
        ("overload", Setup::Peers(1, false, Layout::WorkerPerGateway), one_peer(Layout::WorkerPerGateway)),
        ("one peer on two workers", one_peer(Layout::TwoShards), one_peer(Layout::OneShard)),
        ("a worker for each port", one_peer(Layout::WorkerPerPort), one_peer(Layout::WorkerPerGateway)),
        ("forwarder with 16 links", Setup::Forwarder(16, false), Setup::Forwarder(2, false)),
        ("forwarder with a hand-off", Setup::Forwarder(2, true), Setup::Forwarder(2, false)),
        ("router with two queues", Setup::Router(2), Setup::Router(1)),
    ];
    Ok(tunnels
        .into_iter()
        .map(|(name, case, base)| (name, Setup::Tunnel(case), Setup::Tunnel(base)))
        .chain(others)
        .collect())
}

/// Returns the throughput in Mpps and in Gbit/s.
fn measure_setup(machine: &Machine, size: FrameSize, setup: &Setup) -> anyhow::Result<[f64; 2]> {
    let (mut helper, mut wire) = (Command::new(env::current_exe()?), None);
    let mut nodes = match setup {
        Setup::Tunnel(tunnel) => machine.start_tunnel(tunnel)?,
        Setup::Forwarder(links, two_workers) => machine.start_forwarder(size, *links, *two_workers)?,
        Setup::Router(queues) => machine.start_router(size, *queues)?,
        Setup::Wired(tunnel, link) => {
            let nodes = machine.start_tunnel(&TunnelConfig { wired: true, ..tunnel.clone() })?;
            helper
                .arg("--wire")
                .args([tunnel.paths, machine.cpus[1]].map(|value| value.to_string()))
                .args(link.map(|value| value.to_string()));
            wire = Some(machine.host.enter(|| Ok(helper.spawn()?))?);
            thread::sleep(if link[1] > 0.0 { RAMP_UP_TIME } else { Duration::ZERO });
            nodes
        }
        Setup::Peers(peers, lossless, layout) => {
            let output = helper
                .args([
                    "--peers",
                    &peers.to_string(),
                    &lossless.to_string(),
                    &size.to_string(),
                    &layout.to_string(),
                ])
                .stderr(Stdio::inherit())
                .output()?;
            let mpps: f64 = String::from_utf8(output.stdout)?.trim().parse()?;
            return Ok([mpps, Throughput::new("", size, mpps).gbps]);
        }
    };
    let size = if let Setup::Tunnel(tunnel) = setup { tunnel.traffic.size } else { size };
    let result = measure_throughput("", size, &mut nodes, MEASUREMENT_TIME);
    wire.iter_mut().try_for_each(|wire| wire.kill().and_then(|()| wire.wait()).map(drop))?;
    result.map(|result| [result.mpps, result.gbps])
}

fn run_wire_process(paths: usize, core: usize, [mbps, rtt_ms, loss]: [f64; 3]) -> anyhow::Result<()> {
    let sockets = (0..paths).flat_map(|path| [format!("near{path}"), format!("far{path}")]);
    let device = |socket| {
        DeviceConfig::new(Device::Virtual(format!(
            "net_memif_{socket},role=client,rsize=13,socket=/{socket}"
        )))
    };
    let conditions =
        LinkConditions { loss, ..LinkConditions::new(mbps, Duration::from_secs_f64(rtt_ms / 1e3).into()) };
    wire::run(&sockets.map(device).collect::<Vec<_>>(), conditions, core)
}

fn run_peers_process(peers: u16, lossless: bool, size: FrameSize, layout: Layout) -> anyhow::Result<()> {
    pair::run_with_pair(size, peers, layout, |pair| {
        pair.open_sessions(peers);
        thread::sleep(MEASUREMENT_TIME / 2);
        pair.start_traffic(lossless);
        thread::sleep(2 * MEASUREMENT_TIME);
        let (busy_before, before, started_at) =
            (pair.collect_busy_times(), pair.count_delivered_packets(), Instant::now());
        thread::sleep(MEASUREMENT_TIME);
        let packet_count = (pair.count_delivered_packets() - before) as f64;
        println!("{}", packet_count / started_at.elapsed().as_secs_f64() / 1e6);
        let busy_times =
            pair.collect_busy_times().into_iter().zip(busy_before).map(|(after, before)| after - before);
        let nanos = Vec::from_iter(busy_times.map(|time| time.as_nanos() as f64 / packet_count));
        eprintln!(
            "  {layout}: {:.1} ns of busy time a packet; by worker, the sender's first: {nanos:.1?}",
            nanos.iter().sum::<f64>()
        );
    })
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let size = |text: &str| text.parse().map_err(anyhow::Error::msg);
    let (program, size, filter) = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--wire", paths, core, mbps, rtt, loss] => {
            return run_wire_process(
                paths.parse()?,
                core.parse()?,
                [mbps.parse()?, rtt.parse()?, loss.parse()?],
            );
        }
        ["--peers", peers, lossless, text, layout] => {
            return run_peers_process(peers.parse()?, lossless.parse()?, size(text)?, layout.parse()?);
        }
        [program, text] => (program, size(text)?, ""),
        [program, text, filter] => (program, size(text)?, filter),
        _ => bail!("name the braid program and a size"),
    };
    if let Side::Outside(status) = enter_sandbox(&arguments)? {
        std::process::exit(status.code().unwrap_or(1));
    }
    let machine = Machine::new(&Path::new(program).canonicalize().context("there is no such program")?)?;
    println!("{:26} {:>6} {:>7} {:>9} {:>10}", "CASE", "MPPS", "GBIT/S", "BASELINE", "BY BYTES");
    for (name, case, baseline) in create_cases(size)?.into_iter().filter(|(name, ..)| name.contains(filter)) {
        let run_repetition = |_| {
            anyhow::Ok((measure_setup(&machine, size, &case)?, measure_setup(&machine, size, &baseline)?))
        };
        let mut repetitions = (0..env::var("ROUNDS").map_or(Ok(REPETITIONS), |text| text.parse())?)
            .map(run_repetition)
            .collect::<anyhow::Result<Vec<_>>>()?;
        let compute_percent = |(case, baseline): &([f64; 2], [f64; 2])| 100.0 * case[1] / baseline[1];
        repetitions.sort_by(|a, b| compute_percent(a).total_cmp(&compute_percent(b)));
        let median @ ([mpps, gbps], [baseline, _]) = &repetitions[repetitions.len() / 2];
        println!("{name:26} {mpps:6.2} {gbps:7.1} {baseline:9.2} {:8.0} %", compute_percent(median));
    }
    Ok(())
}
