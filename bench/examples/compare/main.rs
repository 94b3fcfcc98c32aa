//! Runs braid beside DPDK's testpmd, l3fwd and ipsec-secgw, wireguard-go and kernel MPTCP. `bench/compare.sh`
//! builds what this needs, and starts it. Except for bonds, each figure is the median of `ROUNDS` rounds, by default 3.
//!
//! Usage: `compare BRAID L3FWD IPSEC-SECGW [CASE [SIZE]]`

mod baseline;
mod bonds;
mod kernel;
mod latency;
mod rates;
mod rounds;

use std::path::Path;

use anyhow::{Context, bail};
use braid_bench::lab::{Side, enter_sandbox};
use braid_bench::speed::machine::Machine;
use braid_bench::speed::traffic::FrameSize;

const CASES: [&str; 6] = ["forward", "per-nic", "tunnel", "latency", "kernel", "bond"];

fn main() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let parse_size = |text: &str| text.parse::<FrameSize>().map_err(anyhow::Error::msg);
    let words = Vec::from_iter(arguments.iter().map(String::as_str));
    if let [latency::GENERATOR_FLAG, size, core, ref rates @ ..] = words[..] {
        return latency::run_generator_process(parse_size(size)?, core.parse()?, rates);
    }
    let (programs, filter) = words.split_first_chunk::<3>().context("name braid, l3fwd and ipsec-secgw")?;
    let [braid, l3fwd, secgw] = programs.map(Path::new);
    let cases = filter.get(..1).unwrap_or(&CASES);
    let sizes =
        filter.get(1).map_or(Ok(FrameSize::DEFAULTS.into()), |size| anyhow::Ok(vec![parse_size(size)?]))?;
    if let Side::Outside(status) = enter_sandbox(&arguments)? {
        std::process::exit(status.code().unwrap_or(1));
    }
    let braid = &braid.canonicalize().with_context(|| format!("cannot find {}", braid.display()))?;
    let machine = &Machine::new(braid)?;
    cases.iter().try_for_each(|&case| match case {
        "forward" => rates::compare_forwarders(machine, l3fwd, &sizes),
        "per-nic" => rates::compare_crossed_forwarders(machine, l3fwd, &sizes),
        "tunnel" => rates::compare_tunnels(machine, secgw, &sizes),
        "latency" => latency::compare_latencies(machine, secgw, &sizes),
        "kernel" => kernel::compare_kernel_interfaces(braid, machine.cpus),
        "bond" => bonds::compare_bonds(braid),
        _ => bail!("there is no case `{case}`; choose one of {}", CASES.join(", ")),
    })
}
