//! Long runs under random faults. Memory use must not grow, and no buffer may leak.
//!
//! ```text
//! cargo run --release -p braid-bench --example soak -- nodes target/release/braid MINUTES
//! cargo run --release -p braid-bench --example soak -- simulated DAYS
//! ```

use std::alloc::System;
use std::net::UdpSocket;
use std::path::Path;
use std::time::Instant;
use std::{env, fs, process, thread};

use anyhow::{Result, bail, ensure};
use braid_bench::lab::{HUB, LEFT, Node, RIGHT6, Side, Sites, Transfer, enter_sandbox};
use braid_bench::link::LinkConditions;
use braid_bench::sim::{self, Event, Flow, FlowKind, Link, Scenario, TcpCongestion};
use braid_transport::{Duration, Rate};
use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The maximum ratio of memory use in the last third of a run to that in the middle third.
const MAX_GROWTH: f64 = 1.05;

fn sleep_millis(millis: u64) {
    thread::sleep(std::time::Duration::from_millis(millis));
}

/// Compares medians, since single samples include transient queues.
fn ensure_no_growth(label: &str, samples: &mut [u64]) -> Result<()> {
    let summary = |third: &mut [u64]| {
        third.sort_unstable();
        [0, third.len() / 2, third.len() - 1].map(|rank| third[rank] as f64 / 1e6)
    };
    let thirds = Vec::from_iter(samples.chunks_mut(samples.len().div_ceil(3)).map(summary));
    println!("{label}: least, median and most MB in each third: {thirds:.2?}");
    ensure!(
        thirds.len() == 3 && thirds[2][1] <= thirds[1][1] * MAX_GROWTH,
        "the median memory use grew from the middle third to the last"
    );
    Ok(())
}

/// Injects one random fault for up to three seconds. It kills a node only if `may_kill`.
fn inject_fault(
    sites: &Sites,
    nodes: &mut [Node; 2],
    link: LinkConditions,
    may_kill: bool,
    rng: &mut Pcg32,
) -> Result<()> {
    let (target_index, duration) = (rng.random_range(0..2), rng.random_range(0..3000));
    match rng.random_range(0..9) {
        0 => sites.links.set_link_down(target_index, true),
        1 => (0..2).for_each(|link| sites.links.set_link_down(link, true)),
        2 => sites.links.update_link(target_index, |link| {
            (link.loss, link.reorder, link.duplicate, link.corrupt) = (0.05, 0.05, 0.05, 0.05)
        }),
        3 => sites.links.update_link(target_index, |link| link.rate = Rate::from_mbps(0.3)),
        4 => sites.links.update_link(target_index, |link| link.mtu = 900),
        5 => sites.replace_uplink(|| Ok(()))?,
        6 => {
            let text = fs::read_to_string(&sites.branch_config)?;
            let (old, new) =
                if text.contains("path.p0") { ("path.p0", "path.q0") } else { ("path.q0", "path.p0") };
            fs::write(&sites.branch_config, text.replace(old, new))?;
            nodes[0].send_signal(Signal::SIGHUP)?;
        }
        7 if may_kill => {
            nodes[target_index].terminate(Signal::SIGKILL)?;
            nodes[target_index] =
                if target_index == 0 { sites.start_branch()? } else { sites.start_hub()? };
            nodes[target_index].wait_until(|_| true)?;
        }
        _ => {
            let unauthenticated_socket = sites.isp.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?))?;
            (0..5000).for_each(|len| {
                drop(
                    unauthenticated_socket
                        .send_to(&Vec::from_iter((0..len % 300).map(|_| rng.random())), HUB),
                )
            });
        }
    }
    sleep_millis(duration);
    (0..2).for_each(|index| sites.links.update_link(index, |conditions| *conditions = link));
    Ok(())
}

fn soak_real_nodes(program: &Path, minutes: f64) -> Result<()> {
    let link = LinkConditions::new(20.0, Duration::from_millis(20));
    let sites = Sites::build(program, &[link; 2], &[0, 1])?;
    let (mut nodes, mut rng, started_at) = (sites.start_nodes(2)?, Pcg32::seed_from_u64(1), Instant::now());
    let free_mbufs = [nodes[0].count_free_mbufs()?, nodes[1].count_free_mbufs()?];
    let (mut memory, mut faults, mut bytes) = ([Vec::new(), Vec::new()], 0, 0);
    let progress = || started_at.elapsed().as_secs_f64() / 60.0 / minutes;
    while progress() < 1.0 {
        let transfers = [
            Transfer::start(&sites.left, &sites.right, RIGHT6, None)?,
            Transfer::start(&sites.right, &sites.left, LEFT, None)?,
        ];
        for _ in 0..10 {
            inject_fault(&sites, &mut nodes, link, progress() < 0.25, &mut rng)?;
            transfers.iter().try_for_each(|transfer| transfer.wait_for_bytes(1 << 19))?;
            faults += 1;
            nodes
                .iter()
                .zip(&mut memory)
                .try_for_each(|(node, samples)| node.get_resident_bytes().map(|bytes| samples.push(bytes)))?;
        }
        for transfer in transfers {
            bytes += transfer.finish()?.0;
        }
    }
    println!("{faults} faults; {:.1} GB arrived intact", bytes as f64 / 1e9);
    for ((node, free_mbufs), mut samples) in nodes.iter_mut().zip(free_mbufs).zip(memory) {
        let status = node.wait_until(|status| {
            status.free_mbufs >= free_mbufs && status.workers.iter().all(|worker| worker.buffered_bytes == 0)
        })?;
        println!("{}: {} free mbufs, from {free_mbufs}", status.node, status.free_mbufs);
        ensure_no_growth(&status.node, &mut samples)?;
    }
    Ok(())
}

fn soak_simulator(days: f64) -> Result<()> {
    let (seconds, mut rng, mut events) = (days * 86_400.0, Pcg32::seed_from_u64(1), Vec::new());
    for at in (100..seconds as u64 - 200).step_by(100).map(|at| at as f64) {
        let (link, duration) = (rng.random_range(0..2), rng.random_range(0.0..90.0));
        let cut = [Event::set_link_down(at, link, true), Event::set_link_down(at + duration, link, false)];
        events.extend(if rng.random() {
            cut
        } else {
            [Event::set_rate(at, link, 0.2), Event::set_rate(at + duration, link, 20.0)]
        });
    }
    let downloads = Flow {
        bytes: Some(2 << 20),
        interval: Some(Duration::from_secs(97)),
        ..FlowKind::Tcp(TcpCongestion::Cubic).into()
    };
    let flows = [downloads, Flow { reverse: true, ..FlowKind::Udp { pps: 5.0, size: 200 }.into() }];
    let scenario = Scenario::new([Link::new(20.0, 20.0), Link::new(20.0, 60.0).with_loss_percent(1.0)])
        .with_flows(flows)
        .with_events(events);
    let (run, mut heap) = (
        thread::spawn(move || sim::run_scenario(&scenario.with_duration(seconds, 0.0))),
        Vec::with_capacity(1 << 16),
    );
    while !run.is_finished() {
        heap.push((HEAP.stats().bytes_allocated - HEAP.stats().bytes_deallocated) as u64);
        sleep_millis(50);
    }
    let Ok(outcome) = run.join() else { bail!("the simulator has failed") };
    println!(
        "{outcome}{} handshakes; {} bytes held at most, and {} at the end",
        outcome.handshakes, outcome.peak_memory, outcome.final_memory
    );
    ensure!(outcome.flows.iter().all(|flow| flow.reordered_count == 0), "packets came out of order");
    ensure_no_growth("the whole simulator's heap", &mut heap)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["simulated", days] => soak_simulator(days.parse()?),
        ["nodes", program, minutes] => match enter_sandbox(&arguments)? {
            Side::Inside => soak_real_nodes(&fs::canonicalize(program)?, minutes.parse()?),
            Side::Outside(status) => process::exit(status.code().unwrap_or(1)),
        },
        _ => bail!("give `nodes PROGRAM MINUTES` or `simulated DAYS`"),
    }
}
