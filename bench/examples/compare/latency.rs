//! The one-way latency through a pair of gateways at half load, beside ipsec-secgw.
//!
//! ```text
//! generator -> memif -> gateway -> memif -> gateway -> memif -> generator
//! ```
//!
//! Each gateway has a CPU. The generator shares the receiving one's: it has real-time priority, sends the frames that
//! are due, reads those that have returned, and sleeps. Its period is therefore part of every sample. A pair of
//! testpmd, which only passes frames on, measures that floor together with the cost of the three `memif` links.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use braid_bench::speed::generator::Generator;
use braid_bench::speed::machine::{Machine, TunnelConfig};
use braid_bench::speed::results::Trial;
use braid_bench::speed::traffic::{FrameSize, Traffic};
use braid_config::{Device, DeviceConfig};

use crate::baseline::{MEASUREMENT_TIME, start_passthrough, start_secgw};
use crate::rounds::compute_medians;

/// The first argument of the generator's process.
pub const GENERATOR_FLAG: &str = "--generator";
const GENERATOR_SLEEP: Duration = Duration::from_micros(20);
/// The time for both gateways to start their ports, before the generator connects.
const PAIR_STARTUP_TIME: Duration = Duration::from_secs(2);
const WARM_UP_TIME: Duration = Duration::from_millis(500);
const LANS: [&str; 2] =
    ["--vdev=net_memif_lan,role=server,socket=/lan0", "--vdev=net_memif_lan,role=server,socket=/lan1"];

/// Prints a trial for each of `rates` in Mpps. A rate of `half` is half of what the pair delivers when saturated.
pub fn run_generator_process(size: FrameSize, core: usize, rates: &[&str]) -> anyhow::Result<()> {
    let devices = [0, 1].map(|side| {
        DeviceConfig::new(Device::Virtual(format!("net_memif{side},role=client,rsize=11,socket=/lan{side}")))
    });
    let mut generator = Generator::open(&devices, core)?.with_idle_sleep(GENERATOR_SLEEP);
    let mut run_trial = |mpps| {
        generator.run_trial(&Traffic::ip(size), mpps, WARM_UP_TIME);
        generator.run_trial(&Traffic::ip(size), mpps, MEASUREMENT_TIME)
    };
    let mut trials = Vec::new();
    for &rate in rates {
        let mpps = if rate == "half" { run_trial(None).received_mpps / 2.0 } else { rate.parse()? };
        trials.push(run_trial(Some(mpps)));
    }
    println!("{}", serde_json::to_string(&trials)?);
    Ok(())
}

/// Returns for each of `rates` the offered Mpps, p50 and p99 in µs, and the loss in percent, through `_pair`.
fn measure_pair<T>(machine: &Machine, size: FrameSize, _pair: T, rates: &[&str]) -> anyhow::Result<Vec<f64>> {
    std::thread::sleep(PAIR_STARTUP_TIME);
    let mut command = Command::new("chrt");
    command.args(["--fifo", "1"]).arg(std::env::current_exe()?).arg(GENERATOR_FLAG);
    command.args([size.to_string(), machine.cpus[1].to_string()]).args(rates).stderr(Stdio::inherit());
    let output = machine.host.enter(|| command.output().context("cannot run `chrt`; install util-linux"))?;
    ensure!(output.status.success(), "the generator has failed; its real-time priority needs root");
    let summarize = |trial: Trial| {
        let latency = trial.latency_us.context("the pair forwards no traffic")?;
        Ok([trial.offered_mpps, latency.p50, latency.p99, 100.0 * trial.lost as f64 / trial.sent as f64])
    };
    let trials: Vec<Trial> = serde_json::from_slice(&output.stdout)?;
    Ok(trials.into_iter().map(summarize).collect::<anyhow::Result<Vec<_>>>()?.concat())
}

pub fn compare_latencies(machine: &Machine, secgw: &Path, sizes: &[FrameSize]) -> anyhow::Result<()> {
    const ROWS: [&str; 4] = [
        "ipsec-secgw at half load",
        "braid at that rate",
        "braid at half load",
        "no gateway, at the first rate",
    ];
    println!("\nLatency through a pair, µs\nSIZE  {:29}   MPPS    P50    P99  LOSS %", "PAIR");
    for &size in sizes {
        let medians: [f64; 4 * ROWS.len()] = compute_medians(|| {
            let pair = [start_secgw(machine, secgw, 1, LANS[1])?, start_secgw(machine, secgw, 0, LANS[0])?];
            let mut values = measure_pair(machine, size, pair, &["half"])?;
            let rate = values[0].to_string();
            let tunnel =
                TunnelConfig { external_lans: true, paths: 1, ..TunnelConfig::new(Traffic::ip(size)) };
            let mut nodes = machine.start_tunnel(&tunnel)?;
            nodes.iter_mut().try_for_each(|node| node.wait_for_paths(1).map(drop))?;
            values.extend(measure_pair(machine, size, nodes, &[&rate, "half"])?);
            let pair = [start_passthrough(machine, 1, LANS[1])?, start_passthrough(machine, 0, LANS[0])?];
            values.extend(measure_pair(machine, size, pair, &[&rate])?);
            Ok(values[..].try_into()?)
        })?;
        for (name, [mpps, p50, p99, loss]) in ROWS.iter().zip(medians.as_chunks().0) {
            println!("{:4}  {name:29} {mpps:6.2} {p50:6.0} {p99:6.0} {loss:7.3}", size.to_string());
        }
    }
    Ok(())
}
