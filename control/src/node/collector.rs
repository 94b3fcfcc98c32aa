//! Builds the [`Status`] from the control thread's state and the workers' reports.

use std::collections::HashMap;
use std::time::Duration;

use braid_dataplane::lipsin::PortMask;
use braid_dataplane::{Encapsulation, PathAddress, PeerReport, PortId, Role, WorkerReport};
use braid_transport::{Bottleneck, PathReport, PathState};

use super::frame_sender::FrameSender;
use super::management::FabricManagement;
use super::ports::{Port, Ports};
use super::routing::Routing;
use super::workers::{HungWorker, Workers};
use crate::peers::{InitiatedPath, Peer, Peers};
use crate::status::{
    CapStatus, FabricStatus, GroupStatus, PathStatus, PeerStatus, PortStatus, ShardStatus, Status,
    WorkerStatus, merge_shard_reports,
};
use crate::usage::UsageStore;
use braid_config::{Config, MacAddress, SessionKind, Underlay};

/// The share of its time that a worker must be overloaded for, to be the bottleneck of its sessions.
const CPU_BOUND_SHARE: f64 = 0.5;

/// The parts of the node that its status describes.
pub(super) struct StatusCollector<'a> {
    pub config: &'a Config,
    pub workers: &'a Workers,
    pub ports: &'a Ports,
    pub peers: &'a Peers,
    pub routing: &'a Routing,
    pub management: &'a FabricManagement,
    pub usage: &'a UsageStore,
    pub sender: &'a FrameSender,
}

impl StatusCollector<'_> {
    pub fn collect_status(&self, uptime: Duration) -> Result<Status, HungWorker> {
        let (reports, mut drops) = (self.workers.collect_reports()?, self.sender.drops().clone());
        reports.iter().for_each(|report| drops += &report.drops);
        self.management.get_transfer_drops().inspect(|transfer_drops| drops += transfer_drops);
        let mut sessions = HashMap::<_, Vec<_>>::new();
        for (worker, report) in reports.iter().enumerate() {
            report
                .peers
                .iter()
                .for_each(|shard| sessions.entry(shard.peer).or_default().push((worker, shard)));
        }
        let describe_peer = |peer: &Peer| {
            let shards = sessions.get(&peer.id).map_or(&[][..], Vec::as_slice);
            let is_cpu_bound =
                shards.iter().any(|&(worker, _)| reports[worker].gauges.overload_ratio > CPU_BOUND_SHARE);
            self.describe_peer(peer, shards, is_cpu_bound)
        };
        let mut peers: Vec<_> = self.peers.tunnels().map(describe_peer).collect();
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Status {
            node: self.config.startup.name.to_string(),
            public_key: self.peers.public_key().map(|key| key.to_string()),
            uptime_s: uptime.as_secs(),
            free_mbufs: self.sender.pool().free_count(),
            workers: reports
                .iter()
                .enumerate()
                .map(|(index, report)| self.describe_worker(index, report))
                .collect(),
            ports: self.ports.iter().map(|(id, port)| self.describe_port(id, port)).collect(),
            peers,
            manager: self.management.find_manager_peer(self.peers).map(describe_peer),
            fabric: self.describe_fabric(),
            state_file_error: self.usage.describe_errors(),
            drops: drops.iter().map(|(cause, count)| (cause.into(), count)).collect(),
        })
    }

    fn describe_fabric(&self) -> Option<FabricStatus> {
        let dead_links = self.management.list_dead_links()?;
        let nodes = self.peers.iter().filter(|peer| peer.config.session_kind == SessionKind::Management);
        let unreachable = nodes.clone().filter(|node| !node.is_up()).map(|node| node.config.name.to_string());
        Some(FabricStatus { nodes: nodes.count() + 1, silent_nodes: unreachable.collect(), dead_links })
    }

    fn describe_worker(&self, index: usize, report: &WorkerReport) -> WorkerStatus {
        let placement = self.workers.placement();
        let ports =
            self.ports.iter().filter(|(id, _)| placement.get_queue_workers(id.index()).contains(&index));
        WorkerStatus {
            core: placement.worker_cores()[index],
            thread: report.thread_id,
            ports: ports.map(|(_, port)| port.config().label()).collect(),
            busy_pct: 100.0 * (report.gauges.busy_time / report.uptime),
            load_pct: 100.0 * report.gauges.busy_ratio,
            iterations: (&report.gauges.iteration_times).into(),
            round_trips: (&report.gauges.rtt_samples).into(),
            buffered_bytes: report.buffered_bytes,
        }
    }

    fn describe_port(&self, id: PortId, port: &Port) -> PortStatus {
        let (config, view, stats) = (port.config(), port.view(), port.device().read_stats());
        let rings = self.workers.rings();
        let hellos =
            (config.role == Role::Fabric).then(|| rings.live_links().intersects(PortMask::from_port(id)));
        PortStatus {
            name: config.name.to_string(),
            role: config.role,
            device: config.hardware.device.to_string(),
            mac: MacAddress(view.mac).to_string(),
            addresses: view.addresses.clone(),
            vlan: config.attachment.vlan,
            mtu: view.mtu,
            down: port.device().down_reason().map(Into::into),
            hellos,
            is_bypassed: hellos == Some(false) && self.config.runtime.switch.find_bypass(id).is_some(),
            rx_packets: stats.rx_packets,
            rx_bytes: stats.rx_bytes,
            tx_packets: stats.tx_packets,
            tx_bytes: stats.tx_bytes,
            device_drops: stats.rx_missed + stats.rx_errors + stats.tx_errors,
            backlog: rings.get_port_backlog(id),
        }
    }

    /// `initiator` is present if this node opens the path.
    fn describe_path(
        &self,
        peer: &Peer,
        name: &str,
        (port, encapsulation): (PortId, Option<Encapsulation>),
        report: Option<&PathReport>,
        initiator: Option<&InitiatedPath>,
    ) -> PathStatus {
        let (remote, source_route) = match encapsulation {
            Some(Encapsulation::Udp { endpoints: ends, .. }) => (Some(ends.destination), None),
            Some(Encapsulation::Lipsin(source_route)) => (None, Some(source_route)),
            None => (None, None),
        };
        let usage = self.usage.get_usage(&peer.config.name, name).unwrap_or_default();
        let cap = initiator.and_then(|initiator| initiator.config.data_cap);
        let get_down_reason = || match (initiator, cap) {
            (Some(initiator), Some(cap))
                if initiator.is_cap_reached && usage.is_partial && usage.bytes < cap.bytes =>
            {
                "its data usage is unknown, and another path is up; see `braid set-usage`".into()
            }
            (Some(initiator), _) if initiator.is_cap_reached => "its data cap is reached".into(),
            _ => {
                let remote = initiator.and_then(|initiator| match &initiator.config.underlay {
                    Underlay::Udp(remote) => Some(remote),
                    Underlay::Lipsin { .. } => None,
                });
                let reason = self.ports.get_unreachable_reason(port, remote, encapsulation);
                reason.or_else(|| peer.get_fault_reason()).unwrap_or("no reply".into())
            }
        };
        PathStatus {
            name: name.into(),
            wan: self.ports[port].config().name.to_string(),
            remote,
            table: source_route.map(|route| route.table),
            zfilter: source_route.map(|route| route.zfilter.to_string()),
            down: report.is_none_or(|report| report.state == PathState::Down).then(get_down_reason),
            cap: cap.map(|cap| CapStatus { bytes: cap.bytes, used: usage.bytes }),
            report: report.cloned(),
        }
    }

    /// The paths that the worker has, and those that this node has yet to open, by name.
    fn describe_paths(&self, peer: &Peer, report: Option<&PeerReport>) -> Vec<PathStatus> {
        let mut paths = Vec::new();
        let installed = report.iter().flat_map(|report| report.session.paths.iter().zip(&report.addresses));
        for (path, &(_, PathAddress { port, encapsulation: way })) in installed.clone() {
            if let Some(known) = peer.paths.get(&path.id) {
                let initiator = peer.initiated_paths.iter().find(|initiator| initiator.id == path.id);
                paths.push(self.describe_path(peer, &known.name, (port, Some(way)), Some(path), initiator));
            }
        }
        let is_installed = |id| installed.clone().any(|(path, _)| path.id == id);
        for initiator in peer.initiated_paths.iter().filter(|initiator| !is_installed(initiator.id)) {
            let address =
                (initiator.config.port, initiator.last_address.map(|address| address.encapsulation));
            paths.push(self.describe_path(peer, &initiator.config.name, address, None, Some(initiator)));
        }
        paths.sort_by(|a, b| a.name.cmp(&b.name));
        paths
    }

    /// `shards` has the index and the report of each worker that runs a shard of the session.
    fn describe_peer(&self, peer: &Peer, shards: &[(usize, &PeerReport)], is_cpu_bound: bool) -> PeerStatus {
        let describe_shard = |&(worker, shard): &(usize, &PeerReport)| ShardStatus {
            worker,
            sent_bytes: shard.session.paths.iter().map(|path| path.totals.sent_bytes).sum(),
            received_bytes: shard.session.paths.iter().map(|path| path.received_bytes).sum(),
        };
        let merged = merge_shard_reports(&Vec::from_iter(shards.iter().map(|&(_, shard)| shard)));
        let report = merged.as_ref();
        let (session, paths) = (report.map(|report| &report.session), self.describe_paths(peer, report));
        let no_path_reason = match peer.config.fabric_path_count {
            0 => "it has opened no path",
            _ if self.management.has_path_response(&peer.config.public_key) => {
                "the manager knows no path to its key"
            }
            _ => "the manager has not answered",
        };
        let up = paths.iter().any(|path| path.down.is_none());
        let primary = self.routing.get_replaced_primary(peer.id).and_then(|id| self.peers.get_by_id(id));
        PeerStatus {
            name: peer.config.name.to_string(),
            up,
            no_path_reason: paths
                .is_empty()
                .then(|| peer.get_fault_reason().unwrap_or(no_path_reason.into())),
            scheduler: session.map(|session| session.scheduler),
            tail_loss: session.map(|session| session.tail_loss),
            backlog: session.map_or(0, |session| session.backlog),
            limited_by: session
                .filter(|_| up)
                .map(|session| if is_cpu_bound { Bottleneck::Cpu } else { session.bottleneck }),
            failover_for: primary.map(|primary| primary.config.name.to_string()),
            groups: GroupStatus::from_paths(&paths),
            shards: shards.iter().map(describe_shard).collect(),
            paths,
        }
    }
}
