//! Benchmark results, as JSON, tables and charts.

use std::fmt::{self, Write};

use braid_control::status::align_columns;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::traffic::FrameSize;
use crate::chart::{Chart, Line};

/// Latency percentiles, in microseconds.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub p99_99: f64,
}

impl Latency {
    pub(super) fn from_histogram(nanoseconds: &Histogram<u64>) -> Option<Self> {
        let at = |percentile| nanoseconds.value_at_percentile(percentile) as f64 / 1e3;
        (!nanoseconds.is_empty()).then(|| Self {
            p50: at(50.0),
            p90: at(90.0),
            p99: at(99.0),
            p99_9: at(99.9),
            p99_99: at(99.99),
        })
    }

    fn values(self) -> [f64; 5] {
        [self.p50, self.p90, self.p99, self.p99_9, self.p99_99]
    }
}

/// One run of the generator.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    /// The frames' size.
    pub size: String,
    /// The requested rate.
    pub target_mpps: Option<f64>,
    /// The rate at which the port accepted frames.
    pub offered_mpps: f64,
    /// The offered rate as a percentage of the sending port's line rate.
    pub line_rate_pct: Option<f64>,
    /// The frames received, divided by the sending time.
    pub received_mpps: f64,
    /// The same rate in Gbit/s, from the Ethernet header to the FCS.
    pub received_gbps: f64,
    /// The frames that the port accepted.
    pub sent: u64,
    /// The sent frames that were not received.
    pub lost: u64,
    /// The frames that arrived after a later one of their flow.
    pub reordered: u64,
    /// Frames that the generator's own ports missed, which are among the lost.
    pub nic_missed: u64,
    /// The latency of the device under test.
    pub latency_us: Option<Latency>,
}

/// The generator's results.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Trials {
    /// Every trial, in order.
    pub trials: Vec<Trial>,
    /// After a search: for each size, the fastest trial that lost nothing, if any did.
    pub zero_loss: Vec<Trial>,
}

fn write_trials(out: &mut String, trials: &[Trial]) -> fmt::Result {
    writeln!(
        out,
        "SIZE\tTARGET\tOFFERED\tOF LINE\tRECEIVED\tGBIT/S\tLOST\tREORDERED\tNIC MISSED\tP50\tP90\tP99\tP99.9\tP99.99"
    )?;
    for trial in trials {
        let Trial { size, offered_mpps, received_mpps, received_gbps, lost, reordered, nic_missed, .. } =
            trial;
        let target = trial.target_mpps.map_or("most".into(), |mpps| format!("{mpps:.3}"));
        let line = trial.line_rate_pct.map_or("-".into(), |percent| format!("{percent:.1} %"));
        let loss = 100.0 * *lost as f64 / trial.sent.max(1) as f64;
        write!(out, "{size}\t{target}\t{offered_mpps:.3}\t{line}\t{received_mpps:.3}\t{received_gbps:.2}\t")?;
        let latency = trial
            .latency_us
            .map_or(["-"; 5].map(String::from), |latency| latency.values().map(|us| format!("{us:.0}")));
        writeln!(out, "{lost} ({loss:.2} %)\t{reordered}\t{nic_missed}\t{}", latency.join("\t"))?;
    }
    Ok(())
}

impl fmt::Display for Trials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = String::from("Rates are in Mpps, and latencies in microseconds.\n\n");
        write_trials(&mut out, &self.trials)?;
        if !self.zero_loss.is_empty() {
            out += "\nThe highest rates that lost nothing:\n\n";
            write_trials(&mut out, &self.zero_loss)?;
        }
        f.write_str(&align_columns(&out))
    }
}

impl Trials {
    /// Throughput against the offered rate, and latency by percentile.
    pub fn create_charts(&self) -> Vec<Chart> {
        let throughput = self.trials.chunk_by(|a, b| a.size == b.size).map(|trials| {
            let mut points: Vec<_> =
                trials.iter().map(|trial| (trial.offered_mpps, trial.received_mpps)).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Line::new(trials[0].size.clone(), [(0.0, 0.0)].into_iter().chain(points))
        });
        let latency_trials = if self.zero_loss.is_empty() { &self.trials } else { &self.zero_loss };
        let latency = latency_trials.iter().filter_map(|trial| {
            let name = format!("{} at {:.2} Mpps", trial.size, trial.offered_mpps);
            Some(Line::new(
                name,
                [2f64.log10(), 1.0, 2.0, 3.0, 4.0].into_iter().zip(trial.latency_us?.values()),
            ))
        });
        let x_label = "percentile, in nines (2 is p99, and 4 is p99.99)";
        vec![
            Chart {
                name: "throughput",
                title: "Throughput",
                axes: ["offered, Mpps", "received, Mpps"],
                lines: throughput.collect(),
            },
            Chart {
                name: "latency",
                title: "Latency",
                axes: [x_label, "microseconds"],
                lines: latency.collect(),
            },
        ]
    }
}

/// The throughput of nodes under saturating load.
#[derive(Debug, Clone, Serialize)]
pub struct Throughput {
    /// What was measured.
    pub case: String,
    /// The frames' size.
    pub size: String,
    /// Millions of frames a second.
    pub mpps: f64,
    /// The same rate in Gbit/s, from the Ethernet header to the FCS.
    pub gbps: f64,
}

impl Throughput {
    /// The result of `case`: `mpps` million frames of `size` per second.
    pub fn new(case: &str, size: FrameSize, mpps: f64) -> Self {
        Self { case: case.into(), size: size.to_string(), mpps, gbps: mpps * size.mean() * 8e-3 }
    }
}

/// The results of measuring this machine.
#[derive(Debug, Default, Serialize)]
pub struct Throughputs(pub Vec<Throughput>);

impl fmt::Display for Throughputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |Throughput { case, size, mpps, gbps }: &Throughput| {
            format!("{case}\t{size}\t{mpps:.2}\t{gbps:.1}\n")
        };
        let rows: String = self.0.iter().map(row).collect();
        f.write_str(&align_columns(&format!("ONE CORE A NODE, ON VIRTUAL PORTS\tSIZE\tMPPS\tGBIT/S\n{rows}")))
    }
}

impl Throughputs {
    /// The packet rate against the mean size of a frame.
    pub fn create_charts(&self) -> Vec<Chart> {
        let line = |rows: &[Throughput]| {
            Line::new(rows[0].case.clone(), rows.iter().map(|row| (125.0 * row.gbps / row.mpps, row.mpps)))
        };
        let lines = self.0.chunk_by(|a, b| a.case == b.case).map(line).collect();
        vec![Chart {
            name: "packet-rate",
            title: "Packet rate on one core",
            axes: ["mean frame size, bytes", "Mpps"],
            lines,
        }]
    }
}
