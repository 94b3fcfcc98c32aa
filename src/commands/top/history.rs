//! Computes rates from successive status snapshots.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use braid_control::status::{PathStatus, Status};

/// The number of samples kept for each path, which exceeds the width of a graph.
const MAX_SAMPLES: usize = 200;

/// A path's measurements over one refresh interval.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sample {
    pub out_mbps: f64,
    pub in_mbps: f64,
    /// `None` while the path is down.
    pub rtt_ms: Option<f64>,
}

pub struct History {
    pub status: Status,
    sampled_at: Instant,
    /// The samples by peer name and path name, newest first.
    pub paths: HashMap<(String, String), VecDeque<Sample>>,
    /// Each port's receive and transmit rate, in Mbit/s.
    pub port_rates: Vec<[f64; 2]>,
    /// The drop counts of the last refresh interval, by reason.
    pub drops: Vec<(String, u64)>,
}

fn index_paths(status: &Status) -> HashMap<(String, String), &PathStatus> {
    let paths = status.peers.iter().flat_map(|peer| peer.paths.iter().map(move |path| (peer, path)));
    paths.map(|(peer, path)| ((peer.name.clone(), path.name.clone()), path)).collect()
}

fn get_byte_counts(path: &PathStatus) -> [u64; 2] {
    path.report.as_ref().map_or([0; 2], |report| [report.received_bytes, report.totals.sent_bytes])
}

impl History {
    pub fn new(status: Status) -> Self {
        Self {
            status,
            sampled_at: Instant::now(),
            paths: HashMap::new(),
            port_rates: Vec::new(),
            drops: Vec::new(),
        }
    }

    pub fn push(&mut self, status: Status) {
        let previous = std::mem::replace(&mut self.status, status);
        let seconds = std::mem::replace(&mut self.sampled_at, Instant::now()).elapsed().as_secs_f64();
        let compute_mbps = |old: [u64; 2], new: [u64; 2]| {
            [0, 1].map(|direction| new[direction].saturating_sub(old[direction]) as f64 * 8e-6 / seconds)
        };
        let (old_paths, mut histories) = (index_paths(&previous), std::mem::take(&mut self.paths));
        for (key, path) in index_paths(&self.status) {
            let old = old_paths.get(&key).filter(|old| old.report.is_some()).unwrap_or(&path);
            let ([in_mbps, out_mbps], mut samples) = (
                compute_mbps(get_byte_counts(old), get_byte_counts(path)),
                histories.remove(&key).unwrap_or_default(),
            );
            let rtt_ms = path.report.as_ref().filter(|_| path.down.is_none()).map(|report| report.rtt_ms);
            samples.push_front(Sample { out_mbps, in_mbps, rtt_ms });
            samples.truncate(MAX_SAMPLES);
            self.paths.insert(key, samples);
        }
        let ports = previous.ports.iter().zip(&self.status.ports);
        self.port_rates = ports
            .map(|(old, new)| compute_mbps([old.rx_bytes, old.tx_bytes], [new.rx_bytes, new.tx_bytes]))
            .collect();
        let drops = self.status.drops.iter().zip(previous.drops.values());
        self.drops = drops
            .filter(|((_, new), old)| new > old)
            .map(|((cause, new), old)| (cause.clone(), new - old))
            .collect();
    }
}
