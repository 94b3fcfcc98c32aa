//! The status as data. Its serialized form is `braid status --json`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use braid_dataplane::Role;
use braid_transport::{Bottleneck, Group, PathReport, SchedulerKind, TailLoss};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::latency::Latency;

/// A node's status.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// Its name.
    pub node: String,
    /// The key that its peers must list.
    pub public_key: Option<String>,
    /// How long it has run.
    pub uptime_s: u64,
    /// Packet buffers that are not in use.
    pub free_mbufs: usize,
    /// Its workers.
    pub workers: Vec<WorkerStatus>,
    /// Its ports.
    pub ports: Vec<PortStatus>,
    /// Its peers.
    pub peers: Vec<PeerStatus>,
    /// Its session with the manager, if it has one.
    pub manager: Option<PeerStatus>,
    /// The fabric, if it is the manager.
    pub fabric: Option<FabricStatus>,
    /// Why its state file cannot be written, or what was lost when it was damaged.
    #[serde(rename = "state_fault")]
    pub state_file_error: Option<String>,
    /// Packets dropped, by cause.
    pub drops: BTreeMap<String, u64>,
}

/// The fabric's status, as its manager has it.
#[derive(Debug, Serialize, Deserialize)]
pub struct FabricStatus {
    /// How many nodes there are.
    pub nodes: usize,
    /// Those that it has no working session with.
    pub silent_nodes: Vec<String>,
    /// The directions of links that are reported down.
    pub dead_links: Vec<String>,
}

/// A worker's status.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// The CPU that it is pinned to.
    pub core: usize,
    /// Its thread's id in the kernel.
    pub thread: i32,
    /// The ports that it polls.
    pub ports: Vec<String>,
    /// The share of its time so far in which it moved packets.
    pub busy_pct: f64,
    /// That share of the last second.
    pub load_pct: f64,
    /// The duration of the loop iterations that moved packets.
    #[serde(rename = "rounds")]
    pub iterations: Latency,
    /// The round trips of its paths.
    pub round_trips: Latency,
    /// Bytes that its sessions have buffered.
    #[serde(rename = "held_bytes")]
    pub buffered_bytes: usize,
}

/// A port's status.
#[derive(Debug, Serialize, Deserialize)]
pub struct PortStatus {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub role: Role,
    /// Its device.
    pub device: String,
    /// Its Ethernet address.
    pub mac: String,
    /// Its addresses, learnt ones included.
    pub addresses: Vec<IpNet>,
    /// Its VLAN.
    pub vlan: Option<u16>,
    /// Its MTU.
    pub mtu: usize,
    /// Why it is down, if it is.
    pub down: Option<String>,
    /// On a fabric port, whether the neighbour answers hellos.
    pub hellos: Option<bool>,
    /// Whether its frames take their bypass route.
    #[serde(rename = "detoured")]
    pub is_bypassed: bool,
    /// Frames received.
    pub rx_packets: u64,
    /// Bytes received.
    pub rx_bytes: u64,
    /// Frames sent.
    pub tx_packets: u64,
    /// Bytes sent.
    pub tx_bytes: u64,
    /// Frames that the device itself missed, or failed to receive or send.
    pub device_drops: u64,
    /// Frames waiting in its ring and for its transmit queue.
    pub backlog: usize,
}

/// A peer's status.
#[derive(Debug, Serialize, Deserialize)]
pub struct PeerStatus {
    /// Its name.
    pub name: String,
    /// Whether any path is up.
    pub up: bool,
    /// Why it has no path, if it has none.
    #[serde(rename = "pathless")]
    pub no_path_reason: Option<String>,
    /// The session's scheduler, if there is a session.
    pub scheduler: Option<SchedulerKind>,
    /// The session's tail loss policy.
    pub tail_loss: Option<TailLoss>,
    /// Bytes that wait to be sent.
    pub backlog: usize,
    /// What has limited sending in the last second, while it is up.
    pub limited_by: Option<Bottleneck>,
    /// The peer whose routes it has now, as its standby.
    #[serde(rename = "stands_in_for")]
    pub failover_for: Option<String>,
    /// Its paths.
    pub paths: Vec<PathStatus>,
    /// Its groups of paths.
    pub groups: Vec<GroupStatus>,
    /// The shards of its session, if there is one.
    #[serde(default)]
    pub shards: Vec<ShardStatus>,
}

/// The part of a session that one worker runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShardStatus {
    /// The worker's index.
    pub worker: usize,
    /// Bytes of datagrams sent on the open paths.
    pub sent_bytes: u64,
    /// Bytes of datagrams received on them.
    pub received_bytes: u64,
}

impl PeerStatus {
    /// Its status in one line.
    pub fn format_summary(&self) -> String {
        let (Some(scheduler), Some(bottleneck)) = (self.scheduler, self.limited_by) else {
            return self.no_path_reason.as_ref().map_or("down".into(), |reason| format!("down: {reason}"));
        };
        let limit = match bottleneck {
            Bottleneck::Demand => "the traffic offered",
            Bottleneck::Links => "the links' capacity",
            Bottleneck::RateLimit => "the paths' rate limits",
            Bottleneck::Port => "a port of this node",
            Bottleneck::Receiver => "the peer's LAN or memory",
            Bottleneck::Cpu => "this node's CPU",
        };
        let role =
            self.failover_for.as_ref().map(|peer| format!(", standing in for {peer}")).unwrap_or_default();
        format!(
            "up{role}, sending is limited by {limit}, scheduler {scheduler}, {} bytes queued",
            self.backlog
        )
    }
}

/// A path's status.
#[derive(Debug, Serialize, Deserialize)]
pub struct PathStatus {
    /// The name that its initiator gave it.
    pub name: String,
    /// The port that it uses.
    pub wan: String,
    /// The peer's present address, on a UDP path.
    pub remote: Option<SocketAddr>,
    /// The table of the source route to the peer, on a fabric path.
    pub table: Option<u8>,
    /// Its zFilter.
    pub zfilter: Option<String>,
    /// Why it is down, if it is.
    pub down: Option<String>,
    /// Its data cap.
    pub cap: Option<CapStatus>,
    /// Its measurements, once it has had keys.
    #[serde(flatten)]
    pub report: Option<PathReport>,
}

/// A path's data cap.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CapStatus {
    /// The bytes that it may use in a billing period.
    pub bytes: u64,
    /// The bytes that it has used in this one. After damage to the state file, those counted since.
    pub used: u64,
}

/// Paths that share a bottleneck.
#[derive(Debug, Serialize, Deserialize)]
pub struct GroupStatus {
    /// Its id and settings.
    #[serde(flatten)]
    pub group: Group,
    /// The factor by which its members stretch their round trips.
    pub friendliness: f64,
    /// Each member's window in bytes.
    pub windows: BTreeMap<String, usize>,
}

impl GroupStatus {
    /// The groups that `paths` form.
    pub(crate) fn from_paths(paths: &[PathStatus]) -> Vec<Self> {
        let mut groups = BTreeMap::new();
        for (name, report) in paths.iter().filter_map(|path| Some((&path.name, path.report.as_ref()?))) {
            let Some(group) = report.group else { continue };
            let empty = Self { group, friendliness: f64::INFINITY, windows: BTreeMap::new() };
            let status = groups.entry(group.id).or_insert(empty);
            // An idle member counts itself, and so sees a larger factor than those that send.
            status.friendliness = status.friendliness.min(report.friendliness);
            status.windows.insert(name.clone(), report.window);
        }
        groups.into_values().collect()
    }
}
