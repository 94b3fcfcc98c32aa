//! Measures a flow's throughput while an unauthenticated sender that knows the hub's public key floods it with initiations.
//!
//! ```text
//! cargo run --release -p braid-bench --example flood -- target/release/braid
//! ```

use std::net::UdpSocket;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use anyhow::{Context, Result};
use braid_bench::lab::{HUB, RIGHT, Side, Sites, Transfer, enter_sandbox};
use braid_bench::link::LinkConditions;
use braid_transport::PublicKey;
use braid_transport::handshake::Message;
use rand::Rng;

const STEP_DURATION: Duration = Duration::from_secs(8);

/// Random bytes that pass every check before the public-key operations.
fn create_initiation(hub_key: &PublicKey) -> Vec<u8> {
    let mut noise = [0; 140];
    rand::rng().fill_bytes(&mut noise);
    Message::new_initiation(hub_key, &noise, None).encode()
}

fn measure_throughput(program: &Path) -> Result<()> {
    let link = LinkConditions::new(50.0, Duration::from_millis(20).into());
    let sites = Sites::build(program, &[link; 2], &[0, 1])?;
    let _nodes = sites.start_nodes(2)?;
    let hub_key = braid_config::keys::read_key_file(&sites.hub_config.with_extension("key"))?.public();
    let sender = sites.isp.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?))?;
    let transfer = Transfer::start(&sites.left, &sites.right, RIGHT, None)?;
    thread::sleep(STEP_DURATION);
    println!("initiations a second  Mbit/s");
    for rate in [0.0, 1e3, 1e4, 1e5, 0.0] {
        let (started_at, before, mut sent) = (Instant::now(), transfer.received_bytes(), 0.0);
        while started_at.elapsed() < STEP_DURATION {
            if sent < rate * started_at.elapsed().as_secs_f64() {
                sender.send_to(&create_initiation(&hub_key), HUB)?;
                sent += 1.0;
            } else {
                thread::sleep(Duration::from_micros(500));
            }
        }
        let (seconds, bits) =
            (started_at.elapsed().as_secs_f64(), 8.0 * (transfer.received_bytes() - before) as f64);
        println!("{:20.0}  {:6.1}", sent / seconds, bits / seconds / 1e6);
    }
    transfer.finish().map(drop)
}

fn main() -> Result<()> {
    let program = env::args().nth(1).context("give the path of the braid program")?;
    match enter_sandbox([&program])? {
        Side::Inside => measure_throughput(&fs::canonicalize(program)?),
        Side::Outside(status) => process::exit(status.code().unwrap_or(1)),
    }
}
