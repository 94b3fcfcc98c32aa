//! A node's side: it reports its links, and requests paths to its peers whenever the epoch changes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use braid_dataplane::lipsin::ZFilter;

use super::message::{Epoch, GrantedPath, LinkReport, Message};
use braid_config::Peer;
use braid_config::keys::PublicKey;

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// How long a link is down before it is reported. Its bypass route covers that time, and a link that
/// recovers within it keeps its paths.
const HOLD_DOWN_TIME: Duration = Duration::from_millis(250);
/// Path requests in one batch, which fits a worker's handoff queue.
const MAX_REQUEST_BATCH: usize = 16;

/// The current state of a fabric port.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LinkSample {
    pub id: ZFilter,
    pub is_live: bool,
}

#[derive(Debug)]
struct LinkMonitor {
    last_live_time: Instant,
    is_reported_up: bool,
    /// The transmit counter at the last measurement.
    tx_bytes: u64,
    load_kbps: u32,
}

#[derive(Debug, Default)]
struct PeerPaths {
    requested_count: u8,
    /// The epoch and `requested_count` of the last grant.
    last_grant: Option<(Epoch, u8)>,
    paths: Vec<GrantedPath>,
}

#[derive(Debug)]
pub(crate) struct Agent {
    monitors: Vec<LinkMonitor>,
    last_measurement_time: Instant,
    /// Whether to report without waiting for the next measurement.
    is_report_due: bool,
    peers: HashMap<PublicKey, PeerPaths>,
}

impl Agent {
    pub fn new(now: Instant) -> Self {
        Self { monitors: Vec::new(), last_measurement_time: now, is_report_due: true, peers: HashMap::new() }
    }

    /// Replaces the set of peers. Those that remain keep their paths.
    pub fn set_peers(&mut self, peers: &[Peer]) {
        let mut previous = std::mem::take(&mut self.peers);
        for peer in peers.iter().filter(|peer| peer.fabric_path_count > 0) {
            let mut state = previous.remove(&peer.public_key).unwrap_or_default();
            state.requested_count = peer.fabric_path_count;
            state.paths.truncate(state.requested_count.into());
            self.peers.insert(peer.public_key, state);
        }
        self.is_report_due = true;
    }

    /// Makes the next report due immediately.
    pub fn schedule_report(&mut self) {
        self.is_report_due = true;
    }

    /// The paths to `peer` that the manager has granted.
    pub fn get_paths(&self, peer: &PublicKey) -> &[GrantedPath] {
        self.peers.get(peer).map_or(&[], |state| &state.paths)
    }

    /// Whether the manager has ever responded to a path request for `peer`.
    pub fn has_grant(&self, peer: &PublicKey) -> bool {
        self.peers.get(peer).is_some_and(|state| state.last_grant.is_some())
    }

    /// Returns the report if one is due. `read_tx_bytes` reads the counter of the link at an index of `links`.
    pub fn poll_report(
        &mut self,
        now: Instant,
        links: &[LinkSample],
        read_tx_bytes: impl Fn(usize) -> u64,
    ) -> Option<Message> {
        self.monitors.resize_with(links.len(), || LinkMonitor {
            last_live_time: now,
            is_reported_up: true,
            tx_bytes: 0,
            load_kbps: 0,
        });
        let elapsed = now - self.last_measurement_time;
        for (index, (monitor, link)) in self.monitors.iter_mut().zip(links).enumerate() {
            if link.is_live {
                monitor.last_live_time = now;
            }
            let is_up = now - monitor.last_live_time < HOLD_DOWN_TIME;
            self.is_report_due |= std::mem::replace(&mut monitor.is_reported_up, is_up) != is_up;
            if elapsed >= REPORT_INTERVAL {
                let previous_bytes = std::mem::replace(&mut monitor.tx_bytes, read_tx_bytes(index));
                let sent_bytes = monitor.tx_bytes.saturating_sub(previous_bytes);
                monitor.load_kbps = (sent_bytes as f64 * 8e-3 / elapsed.as_secs_f64()) as u32;
                (self.last_measurement_time, self.is_report_due) = (now, true);
            }
        }
        let reports = self.monitors.iter().zip(links).map(|(monitor, link)| LinkReport {
            id: link.id,
            is_up: monitor.is_reported_up,
            load_kbps: monitor.load_kbps,
        });
        std::mem::take(&mut self.is_report_due).then(|| Message::Report(reports.collect()))
    }

    /// Handles a response of the manager. Returns the next requests, and the peer whose paths changed, if any.
    pub fn handle_response(&mut self, response: Message) -> (Vec<Message>, Option<PublicKey>) {
        match response {
            Message::Epoch(epoch) => {
                let stale_peers = self
                    .peers
                    .iter()
                    .filter(|(_, state)| state.last_grant != Some((epoch, state.requested_count)));
                let requests = Vec::from_iter(stale_peers.take(MAX_REQUEST_BATCH).map(|(&peer, state)| {
                    let current_routes = state.paths.iter().map(|path| path.forward).collect();
                    Message::PathRequest { peer, path_count: state.requested_count, current_routes }
                }));
                self.is_report_due |= requests.len() == MAX_REQUEST_BATCH;
                (requests, None)
            }
            Message::PathGrant { peer, epoch, mut paths } if let Some(state) = self.peers.get_mut(&peer) => {
                state.last_grant = Some((epoch, state.requested_count));
                paths.truncate(state.requested_count.into());
                // An empty grant keeps the old paths, which may recover.
                let is_changed = !paths.is_empty() && paths != state.paths;
                if is_changed {
                    state.paths = paths;
                }
                (Vec::new(), is_changed.then_some(peer))
            }
            _ => (Vec::new(), None),
        }
    }
}
