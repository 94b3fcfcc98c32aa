//! Prints the live rate of one transfer, and of each link that it uses.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::ensure;
use nix::sys::signal::Signal;

use crate::lab::{Emulator, Node, Transfer};

const STEP_INTERVAL: Duration = Duration::from_millis(500);
/// The steps at the start of a phase that are excluded from its mean.
const SETTLING_STEPS: u32 = 2;
const MBPS_PER_MARK: f64 = 1.5;
const MARKS: [&str; 3] = ["#", "=", "+"];

/// A timestamp, and the byte counters of each link followed by that of the transfer.
type CounterSample = (Instant, Vec<u64>);

pub(super) struct Timeline<'a, W> {
    out: &'a mut W,
    /// The name and index of each link that is shown.
    links: &'a [(&'a str, usize)],
    transfer: Transfer,
    started_at: Instant,
    step: u32,
    summary: String,
}

impl<'a, W: Write> Timeline<'a, W> {
    pub fn new(out: &'a mut W, links: &'a [(&'a str, usize)], transfer: Transfer) -> anyhow::Result<Self> {
        let names: String = links.iter().map(|(name, _)| format!("  {name:>6}")).collect();
        writeln!(out, "  time{names}     TCP  (Mbit/s)")?;
        Ok(Self { out, links, transfer, started_at: Instant::now(), step: 0, summary: String::new() })
    }

    fn sample_counters(&self, emulator: &Emulator) -> CounterSample {
        let links = self.links.iter().map(|&(_, link)| emulator.get_forwarded_bytes(link));
        (Instant::now(), links.chain([self.transfer.received_bytes()]).collect())
    }

    /// Prints a phase of `steps` steps, in which the usable paths total `capacity` Mbit/s.
    pub fn run_phase(
        &mut self,
        emulator: &Emulator,
        title: &str,
        steps: u32,
        capacity: f64,
    ) -> anyhow::Result<()> {
        writeln!(self.out, "  -- {title}")?;
        let mut samples = vec![self.sample_counters(emulator)];
        for _ in 0..steps {
            self.step += 1;
            std::thread::sleep(
                (self.started_at + STEP_INTERVAL * self.step).saturating_duration_since(Instant::now()),
            );
            samples.push(self.sample_counters(emulator));
            let rates = compute_rates(&samples[samples.len() - 2..]);
            let columns: String = rates.iter().map(|mbps| format!("  {mbps:6.1}")).collect();
            let bar = |(mbps, mark): (&f64, &str)| mark.repeat((mbps / MBPS_PER_MARK).round() as usize);
            let bars: String = rates[..self.links.len()].iter().zip(MARKS).map(bar).collect();
            writeln!(self.out, "{:4.1} s{columns}  {bars}", (STEP_INTERVAL * self.step).as_secs_f64())?;
        }
        let mean = compute_rates(&samples[SETTLING_STEPS as usize..])[self.links.len()];
        self.summary += &format!("  {title:15} {mean:5.1} of {capacity} Mbit/s\n");
        Ok(())
    }

    /// Ends the transfer and the nodes, and prints the summary.
    pub fn finish<'n>(self, nodes: impl IntoIterator<Item = &'n mut Node>) -> anyhow::Result<()> {
        let (bytes, hash) = self.transfer.finish()?;
        for node in nodes {
            ensure!(
                node.terminate(Signal::SIGTERM)?.success(),
                "a node did not stop cleanly:\n{}",
                node.read_log()
            );
        }
        writeln!(self.out, "\nThe one TCP connection got:\n{}", self.summary)?;
        let (megabytes, hash) = (bytes as f64 / 1e6, &hash.to_hex()[..16]);
        Ok(writeln!(self.out, "{megabytes:.1} MB received; checksum verified (BLAKE3 {hash}).")?)
    }
}

/// Each counter's rate in Mbit/s, between the first and the last of `samples`.
fn compute_rates(samples: &[CounterSample]) -> Vec<f64> {
    let ((from, before), (to, after)) = (&samples[0], &samples[samples.len() - 1]);
    before
        .iter()
        .zip(after)
        .map(|(before, after)| (after - before) as f64 * 8e-6 / (*to - *from).as_secs_f64())
        .collect()
}
