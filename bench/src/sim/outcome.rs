//! The results of a simulation.

use std::fmt::{self, Write};

use braid_control::status::align_columns;
use braid_transport::PathReport;
use serde::Serialize;

use crate::chart::{Chart, Line};

/// One flow's results, excluding the warm-up.
#[derive(Debug, Clone, Default, Serialize)]
pub struct FlowOutcome {
    /// What kind of flow it is.
    pub kind: &'static str,
    /// Payload delivered in order.
    pub mbps: f64,
    /// The longest time with no delivery.
    pub stall_ms: f64,
    /// The median, 95th and 99th percentile and maximum of a datagram's delay or a message's
    /// completion time.
    pub delay_ms: Option<[f64; 4]>,
    /// The percentage of datagrams, or of messages, that never arrived.
    pub lost_pct: Option<f64>,
    /// The packets that the tunnel delivered out of order or twice.
    #[serde(rename = "disordered")]
    pub reordered_count: u64,
}

/// One path's results.
#[derive(Debug, Clone, Serialize)]
pub struct PathOutcome {
    /// The path's name.
    pub name: String,
    /// The rate of acknowledged datagram bytes in the forward direction, excluding the warm-up.
    pub mbps: f64,
    /// Datagrams with data that entered its first link.
    #[serde(skip)]
    pub data_datagrams: u64,
    /// Its state at the end.
    pub last: PathReport,
}

/// The state at one moment. Rates are means since the sample before.
#[derive(Debug, Clone)]
pub struct Sample {
    /// Seconds since the start.
    pub at: f64,
    /// The links' forward capacity.
    pub capacity_mbps: f64,
    /// Each flow's rate.
    pub flow_mbps: Vec<f64>,
    /// Each path's rate and state.
    pub paths: Vec<(f64, PathReport)>,
    /// Bytes queued in the sending gateway.
    pub backlog: usize,
}

/// The results of a simulation.
#[derive(Debug, Clone, Serialize)]
pub struct Outcome {
    /// The mean forward capacity of the paths' bottleneck links while they were up.
    pub capacity_mbps: f64,
    /// The tunnel's forward goodput.
    pub tunnel_mbps: f64,
    /// The goodput of the competing flows.
    #[serde(rename = "rivals_mbps")]
    pub competing_mbps: f64,
    /// The peak buffer memory of either gateway, in bytes.
    pub peak_memory: usize,
    /// The buffer memory of both gateways at the end, in bytes.
    #[serde(skip)]
    pub final_memory: usize,
    /// The stream ranges that expired before they were acknowledged.
    pub expired: u64,
    /// The number of times that a path got new keys.
    pub handshakes: u64,
    /// The bytes that both gateways have put on the links, with all headers.
    pub link_bytes: u64,
    /// The flows.
    pub flows: Vec<FlowOutcome>,
    /// The paths.
    pub paths: Vec<PathOutcome>,
    /// The time series.
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

impl Outcome {
    /// The tunnel's goodput as a percentage of the capacity.
    pub fn capacity_pct(&self) -> f64 {
        100.0 * self.tunnel_mbps / self.capacity_mbps
    }

    /// The tunnel's percentage of the total goodput.
    pub fn share_pct(&self) -> f64 {
        100.0 * self.tunnel_mbps / (self.tunnel_mbps + self.competing_mbps)
    }

    /// Plots rate, congestion window, RTT and queueing delay over time.
    pub fn create_charts(&self) -> [Chart; 4] {
        let line = |name: &str, value: &dyn Fn(&Sample) -> Option<f64>| {
            Line::new(name, self.samples.iter().filter_map(|sample| Some((sample.at, value(sample)?))))
        };
        let plot_per_path = |value: fn(&(f64, PathReport)) -> f64| -> Vec<Line> {
            let find_value = |path: &PathOutcome, sample: &Sample| {
                sample.paths.iter().find(|entry| entry.1.id == path.last.id).map(value)
            };
            self.paths.iter().map(|path| line(&path.name, &|sample| find_value(path, sample))).collect()
        };
        let total = |sample: &Sample, is_competing: bool| -> f64 {
            let flows = sample.flow_mbps.iter().zip(&self.flows);
            flows.filter(|(_, flow)| (flow.kind == "rival") == is_competing).map(|(mbps, _)| mbps).sum()
        };
        let mut rates = plot_per_path(|(mbps, _)| *mbps);
        rates.push(line("delivered", &|sample| Some(total(sample, false))));
        rates
            .extend((self.competing_mbps > 0.0).then(|| line("rivals", &|sample| Some(total(sample, true)))));
        rates.insert(0, line("capacity", &|sample| Some(sample.capacity_mbps)).into_reference());
        let mut queues = plot_per_path(|(_, path)| path.queue_ms);
        let drain_ms = |sample: &Sample| sample.backlog as f64 * 8e-3 / sample.capacity_mbps;
        queues.push(line("in the gateway", &|sample| {
            Some(drain_ms(sample)).filter(|millis| millis.is_finite())
        }));
        let chart = |name, title, unit, lines| Chart { name, title, axes: ["seconds", unit], lines };
        [
            chart("rate", "Rate", "Mbit/s", rates),
            chart("window", "Congestion window", "kB", plot_per_path(|(_, path)| path.window as f64 / 1e3)),
            chart("rtt", "Round trip", "ms", plot_per_path(|(_, path)| path.rtt_ms)),
            chart("queue", "Queueing delay", "ms", queues),
        ]
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = String::from("FLOW\tKIND\tMBIT/S\tLONGEST STALL\tDELAY P50 / P95 / P99 / MAX\tLOST\n");
        for (number, FlowOutcome { kind, mbps, stall_ms, delay_ms, lost_pct, .. }) in (1..).zip(&self.flows) {
            let delay =
                delay_ms.map_or("-".into(), |delays| delays.map(|ms| format!("{ms:.1}")).join(" / ") + " ms");
            let lost = lost_pct.map_or("-".into(), |percent| format!("{percent:.2} %"));
            writeln!(out, "{number}\t{kind}\t{mbps:.2}\t{stall_ms:.0} ms\t{delay}\t{lost}")?;
        }
        writeln!(out, "\nPATH\tMBIT/S\tRTT\tLOST DATAGRAMS\tCONTROLLER\tSTATE AT END")?;
        for PathOutcome { name, mbps, last, .. } in &self.paths {
            let PathReport { rtt_ms, totals, controller, state, .. } = last;
            writeln!(
                out,
                "{name}\t{mbps:.2}\t{rtt_ms:.1} ms\t{}\t{controller}\t{state}",
                totals.lost_packets
            )?;
        }
        let (tunnel, capacity) = (self.tunnel_mbps, self.capacity_mbps);
        write!(
            out,
            "\nThe tunnel delivered {tunnel:.2} of {capacity:.2} Mbit/s ({:.1} %)",
            self.capacity_pct()
        )?;
        if self.competing_mbps > 0.0 {
            write!(out, ", and took {:.1} % beside its rivals", self.share_pct())?;
        }
        f.write_str(&align_columns(&(out + ".")))
    }
}
