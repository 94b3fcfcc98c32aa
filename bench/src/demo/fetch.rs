//! `braid demo fetch`: one file from one publisher, from two, and from two of which one is killed.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::ensure;
use braid_transport::Duration;
use nix::sys::signal::Signal;
use rand::{Rng, SeedableRng};

use crate::lab::Fabric;
use crate::link::LinkConditions;

const MBPS: f64 = 50.0;
const FILE_SIZE: usize = 48_000_000;
const INPUT_FILE: &str = "/run/dataset";
const OUTPUT_FILE: &str = "/run/copy";

/// Runs the demo with the nodes of `program`.
pub fn run_demo(program: &Path, out: &mut impl Write) -> anyhow::Result<()> {
    writeln!(out, "Three braid nodes in private namespaces, with links of {MBPS} Mbit/s. `middle` runs the")?;
    writeln!(
        out,
        "rendezvous, and fetches a file of {} MB.\n\n  left ---- middle ---- right",
        FILE_SIZE / 1_000_000
    )?;
    let links = ["left", "right"]
        .map(|name| ([name, "middle"], LinkConditions::new(MBPS, Duration::from_millis(10))));
    let mut fabric = Fabric::build(program, &links, "middle", "")?;
    fabric.start_all()?;
    let mut data = vec![0; FILE_SIZE];
    rand_pcg::Pcg64Mcg::seed_from_u64(0).fill_bytes(&mut data);
    fs::write(INPUT_FILE, &data)?;

    let subscriber = fabric.get_config_path("middle");
    let create_fetch_command = |name: &str| {
        let mut command = Command::new(program);
        command.arg("fetch").arg(&subscriber).args([name, "-o", OUTPUT_FILE]);
        command
    };
    // A new rendezvous answers only once every node has reported. Keep that delay out of the first
    // measurement.
    create_fetch_command("nothing").output()?;

    let mut durations = Vec::new();
    for (title, publisher) in [
        ("`left` publishes it", Some("left")),
        ("`right` publishes it too", Some("right")),
        ("`left` is killed half-way", None),
    ] {
        writeln!(out, "\n-- {title}")?;
        if let Some(name) = publisher {
            let published = Command::new(program)
                .arg("publish")
                .arg(fabric.get_config_path(name))
                .arg(INPUT_FILE)
                .stdout(Stdio::null())
                .status()?;
            ensure!(published.success(), "the file could not be published");
        }
        let (started_at, mut fetch_process) = (Instant::now(), create_fetch_command("dataset").spawn()?);
        if publisher.is_none() {
            std::thread::sleep(durations[1] / 2);
            fabric.get_node("left")?.terminate(Signal::SIGKILL)?;
        }
        ensure!(fetch_process.wait()?.success(), "the fetch has failed");
        durations.push(started_at.elapsed());
        ensure!(fs::read(OUTPUT_FILE)? == data, "the copy differs from the file");
        fs::remove_file(OUTPUT_FILE)?;
    }
    let gain = durations[0].div_duration_f64(durations[1]);
    Ok(writeln!(
        out,
        "\nTwo publishers gave {gain:.2} times the rate of one, and all three copies are intact."
    )?)
}
