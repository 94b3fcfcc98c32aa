//! Measures a group's share of one link beside a kernel Reno flow, while reloads change its coupling
//! and weight. It takes two minutes, on an otherwise idle machine.
//!
//! Usage: `cargo run --release -p braid-bench --example reload_share target/release/braid`

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, ensure};
use braid_bench::lab::{RIGHT, Side, Sites, Transfer, enter_sandbox};
use braid_bench::link::LinkConditions;
use braid_control::socket::{self, Reply, Request};

/// Each step's settings, and the expected share in percent.
const STEPS: [(&str, f64); 3] =
    [("coupling = 'none'", 66.7), ("coupling = 'nmcc'", 50.0), ("weight = 2", 66.7)];
const SETTLING_TIME: Duration = Duration::from_secs(5);
const MEASUREMENT_TIME: Duration = Duration::from_secs(30);

fn main() -> anyhow::Result<()> {
    let program = PathBuf::from(env::args().nth(1).context("name the braid program")?).canonicalize()?;
    if let Side::Outside(status) = enter_sandbox([&program])? {
        std::process::exit(status.code().unwrap_or(1));
    }
    let sites =
        Sites::build(&program, &[LinkConditions::new(50.0, Duration::from_millis(10).into())], &[0, 0])?;
    let file = fs::read_to_string(&sites.branch_config)?.replace("remote =", "group_id = 1\nremote =");
    let _nodes = sites.start_nodes(2)?;
    let flows = [
        Transfer::start(&sites.left, &sites.right, RIGHT, None)?,
        Transfer::start(&sites.competitor, &sites.isp, "10.100.0.2", Some("reno"))?,
    ];
    for (setting, fair) in STEPS {
        fs::write(&sites.branch_config, format!("{file}[group.1]\n{setting}\n"))?;
        ensure!(
            matches!(socket::send_request(&sites.branch_config, &Request::Reload)?, Reply::Done),
            "the reload was refused"
        );
        thread::sleep(SETTLING_TIME);
        let before = flows.each_ref().map(Transfer::received_bytes);
        thread::sleep(MEASUREMENT_TIME);
        let [tunnel_bytes, competing_bytes] =
            [0, 1].map(|flow| (flows[flow].received_bytes() - before[flow]) as f64);
        println!(
            "{setting:18} share {:.1} % (fair: {fair} %)",
            100.0 * tunnel_bytes / (tunnel_bytes + competing_bytes)
        );
    }
    flows.into_iter().try_for_each(|flow| flow.finish().map(drop))
}
