//! When capture files on LAN ports start to replay, and when `--until-drained` ends the node.

use std::time::{Duration, Instant};

use anyhow::ensure;

use super::workers::Workers;
use crate::peers::{Peer, Peers};
use braid_config::Config;

/// How long the replay waits for the other peers once one is up.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
/// A packet can move from one worker to another between their reports, but is handed off at most twice.
const DRAIN_CHECK_COUNT: usize = 3;

#[derive(Debug)]
pub(super) struct Replay {
    until_drained: bool,
    first_peer_up_time: Option<Instant>,
    has_started: bool,
    /// Workers that have read all of their capture files.
    finished_worker_count: usize,
}

impl Replay {
    pub fn new(config: &Config, until_drained: bool) -> anyhow::Result<Self> {
        let mut captures =
            config.ports.iter().map(|port| &port.hardware).filter(|hardware| hardware.is_replay());
        if until_drained {
            ensure!(
                captures.clone().count() > 0,
                "--until-drained needs a port that reads a capture file (`rx_pcap=`)"
            );
            let is_infinite = captures.any(|hardware| hardware.is_infinite_replay());
            ensure!(!is_infinite, "--until-drained would never end; remove `infinite_rx=1`");
        }
        Ok(Self { until_drained, first_peer_up_time: None, has_started: false, finished_worker_count: 0 })
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    /// Returns whether the replay starts with this call.
    pub fn poll_start(&mut self, now: Instant, peers: &Peers) -> bool {
        if self.has_started {
            return false;
        }
        if peers.tunnels().any(Peer::is_up) {
            self.first_peer_up_time.get_or_insert(now);
        }
        self.has_started = peers.tunnels().all(Peer::is_up)
            || self.first_peer_up_time.is_some_and(|time| now - time > PEER_TIMEOUT);
        self.has_started
    }

    pub fn on_worker_finished(&mut self) {
        self.finished_worker_count += 1;
    }

    /// Whether `until_drained` is set and every replayed packet has been delivered.
    pub fn is_drained(&self, workers: &Workers) -> bool {
        let is_idle =
            |_| workers.collect_reports().is_ok_and(|reports| reports.iter().all(|report| report.is_drained));
        self.until_drained
            && self.finished_worker_count == workers.worker_count()
            && (0..DRAIN_CHECK_COUNT).all(is_idle)
    }
}
