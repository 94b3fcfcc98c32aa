//! Two gateways in this process, joined by `memif`, with handshakes that run in memory.
//!
//! That is the whole data path with no control thread, so that its allocations can be counted, and so
//! that a thousand peers need not be a thousand processes.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use braid_config::{Device, DeviceConfig, Dpdk};
use braid_control::hardware::get_cpu_affinity;
use braid_dataplane::lipsin::Switch;
use braid_dataplane::packet::UdpEndpoints;
use braid_dataplane::{
    Command, Encapsulation, NodeRings, PathAddress, PathInstall, PeerId, PortId, PortLayout, PortView, Role,
    Snapshot, Target, WorkerConfig, WorkerPort, run_worker, run_workers_in_turn,
};
use braid_transport::{Duration, Instant, PathShare, ShardId};
use ipnet::IpNet;

use super::ports;
use super::traffic::{DEVICE_MAC, FrameSize, Traffic, TrafficKind, get_flow_address};
use crate::handshake::EndpointPair;

const WAN: PortId = PortId(0);
const LAN: PortId = PortId(1);
const ADDRESSES: [[u8; 4]; 2] = [[198, 19, 0, 1], [198, 19, 0, 2]];

/// How the two gateways' workers share two CPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Layout {
    /// Each gateway has one worker, on a CPU of its own.
    WorkerPerGateway,
    /// The sender's WAN worker has one CPU. Its LAN worker shares the other with the receiver, so that packets and
    /// datagrams both change CPUs.
    WorkerPerPort,
    /// Each gateway has one worker, and both run on one thread.
    OneShard,
    /// Each port has two queues, and both gateways' workers of a shard run on one thread.
    TwoShards,
}

impl Layout {
    fn shard_count(self) -> u8 {
        if self == Self::TwoShards { 2 } else { 1 }
    }

    /// Returns the thread of each worker of gateway `side`.
    fn get_worker_threads(self, side: usize) -> &'static [usize] {
        match (self, side) {
            (Self::TwoShards, _) | (Self::WorkerPerPort, 0) => &[0, 1],
            (Self::OneShard, _) | (Self::WorkerPerGateway, 0) => &[0],
            (Self::WorkerPerGateway | Self::WorkerPerPort, _) => &[1],
        }
    }

    /// Returns the workers of the WAN's queues, which are the first, and those of the LAN's, which are the last.
    fn assign_queues(self, side: usize) -> [PortLayout; 2] {
        let (queue_count, worker_count) = (self.shard_count().into(), self.get_worker_threads(side).len());
        [(Role::Wan, 0..queue_count), (Role::Lan, worker_count - queue_count..worker_count)]
            .map(|(role, workers)| PortLayout { role, queue_workers: workers.collect() })
    }
}

/// The running pair.
#[derive(Debug)]
pub struct Pair<'a> {
    layout: Layout,
    rings: &'a [NodeRings; 2],
    near: Snapshot,
    sink: &'a braid_control::hardware::Port,
}

impl Pair<'_> {
    /// The packets that the far gateway has transmitted on its LAN. This does not allocate.
    pub fn count_delivered_packets(&self) -> u64 {
        self.rings.iter().for_each(|rings| while rings.poll_event().is_some() {});
        self.sink.stats().tx_packets
    }

    /// The time that each worker has spent on packets, the sender's workers first.
    pub fn collect_busy_times(&self) -> Vec<Duration> {
        let workers = (0..2).flat_map(|side| self.list_workers(side).map(move |worker| (side, worker)));
        workers
            .filter_map(|(side, worker)| Some(self.rings[side].request_report(worker)?.gauges.busy_time))
            .collect()
    }

    fn list_workers(&self, side: usize) -> Range<usize> {
        0..self.layout.get_worker_threads(side).len()
    }

    fn broadcast_command(&self, side: usize, build_command: impl Fn() -> Command) {
        self.list_workers(side).for_each(|worker| self.rings[side].send_command(worker, build_command()));
    }

    /// Starts the traffic. A `lossless` source obeys backpressure, as a replay does; any other overloads the
    /// tunnel.
    pub fn start_traffic(&self, lossless: bool) {
        let mut snapshot = Snapshot { replay_enabled: true, ..self.near.clone() };
        snapshot.ports[LAN.index()].is_replay = lossless;
        let snapshot = Arc::new(snapshot);
        self.broadcast_command(0, || Command::ApplySnapshot(snapshot.clone()));
    }

    /// Opens `peers` sessions of one path each.
    pub fn open_sessions(&self, peers: u16) {
        let run_handshake = |peer: u16| {
            let paths =
                EndpointPair::new(peer.into(), peer, [Default::default()]).run_handshake(Instant::ZERO, 0);
            (0..2).zip(paths).map(move |(side, path)| (peer, side, path.keys))
        };
        let shard_count = self.layout.shard_count();
        for (peer, side, keys) in (0..peers).flat_map(run_handshake) {
            let [source, destination] = [side, 1 - side].map(|side| (ADDRESSES[side], 47_200).into());
            let encapsulation = Encapsulation::Udp {
                endpoints: UdpEndpoints { source, destination },
                next_hop: destination.ip(),
            };
            for (shard, share) in ShardId::iter(shard_count).zip(PathShare::create_all(shard_count)) {
                self.rings[side].install_path(Box::new(PathInstall {
                    peer: PeerId::new(peer, 0),
                    keys: keys.derive_shard_keys(shard),
                    shard_count,
                    share,
                    address: PathAddress { port: WAN, encapsulation },
                    keeps_address: false,
                    port_probe_limit: 0,
                    is_responder: true,
                    settings: Default::default(),
                    session: Default::default(),
                    classes: Arc::default(),
                    usage_counter: None,
                    seed: [0; 32],
                }));
            }
        }
    }
}

fn snapshot(side: usize, prefixes: [IpNet; 2], peers: u16) -> Snapshot {
    let [own, other] = [side, 1 - side].map(|side| IpAddr::from(ADDRESSES[side]));
    let view = |role| PortView {
        role,
        mac: DEVICE_MAC,
        mtu: 1500,
        addresses: vec![own.into()],
        gateways: vec![other],
        neighbors: Arc::new([(other, DEVICE_MAC)].into_iter().collect()),
        is_replay: role == Role::Lan && side == 0,
        has_udp_checksum_offload: false,
        is_dhcp_client: false,
        hello_enabled: false,
    };
    let flows = usize::from(peers).max(Traffic::ip(FrameSize::Imix).flows);
    let remote = (0..flows).map(|flow| {
        (
            get_flow_address(prefixes[1 - side], flow, flows).into(),
            Target::Peer(PeerId::new(flow as u16 % peers, 0)),
        )
    });
    let routes = remote.chain([(prefixes[side], Target::Lan { port: LAN, via: Some(other) })]).collect();
    Snapshot {
        ports: vec![view(Role::Wan), view(Role::Lan)],
        routes: Arc::new(routes),
        switch: Switch::new(&[], Vec::new()),
        failover_pairs: Vec::new(),
        transfers_enabled: false,
        replay_enabled: false,
    }
}

/// Runs `work` beside a pair whose traffic is spread over `peers` peers. This works once per process.
pub fn run_with_pair<T>(
    size: FrameSize,
    peers: u16,
    layout: Layout,
    work: impl FnOnce(&Pair) -> T,
) -> anyhow::Result<T> {
    let prefixes = ["10.1.0.0/16".parse()?, "10.2.0.0/16".parse()?];
    let (directory, usual) = (tempfile::tempdir()?, Traffic::ip(size));
    let (file, place) = (directory.path().join("in.pcap"), directory.path().display());
    Traffic { kind: TrafficKind::Ip(prefixes), flows: usual.flows.max(peers.into()), ..usual }
        .write_pcap(&file, 0)?;
    // DPDK lets a process use a socket in only one role, so each end spells its path differently.
    let memif =
        |role, dot| format!("net_memif_{role},role={role},socket-abstract=no,socket={place}/{dot}memif");
    let queue_count = layout.shard_count();
    let source = format!(
        "net_pcap0{},infinite_rx=1",
        format!(",rx_pcap={}", file.display()).repeat(queue_count.into())
    );
    let devices = [memif("client", "./"), source, memif("server", ""), "net_null0,no-rx=1".into()];
    let cpus = get_cpu_affinity()?;
    let cores = [cpus[0], cpus[cpus.len() - 1]];
    let configure_device =
        |text| DeviceConfig { queue_count: queue_count.into(), ..DeviceConfig::new(Device::Virtual(text)) };
    let (eal, mut ports) = ports::open(&devices.map(configure_device), &cores)?;

    let rings = &[0, 1]
        .map(|side| NodeRings::new(layout.get_worker_threads(side).len(), layout.assign_queues(side).into()));
    let snapshots = [0, 1].map(|side| Arc::new(snapshot(side, prefixes, peers)));
    let mut threads = [Vec::new(), Vec::new()];
    for (side, own) in ports.chunks_mut(2).enumerate() {
        let (pool, Dpdk { burst_size, busy_poll, session_memory_bytes: session_memory, .. }) =
            (own[0].pool, Dpdk::default());
        for (index, &thread) in layout.get_worker_threads(side).iter().enumerate() {
            let mut ports = Vec::new();
            for (id, PortLayout { queue_workers, .. }) in
                [WAN, LAN].into_iter().zip(layout.assign_queues(side))
            {
                if queue_workers.contains(&index) {
                    let (rx, tx) = own[id.index()].queues.remove(0);
                    ports.push(WorkerPort {
                        id,
                        is_ring_consumer: index == queue_workers[0],
                        rx: Some(rx),
                        tx,
                    });
                }
            }
            let (core, snapshot) = (cores[thread], snapshots[side].clone());
            let config =
                WorkerConfig { index, core, ports, pool, burst_size, busy_poll, session_memory, snapshot };
            threads[thread].push((config, &rings[side]));
        }
    }
    let sink = &ports.last().context("there is no port")?.port;
    thread::scope(|scope| {
        for mut workers in threads {
            scope.spawn(move || match workers.len() {
                1 => workers.drain(..).for_each(|(config, rings)| run_worker(eal, config, rings)),
                _ => run_workers_in_turn(eal, workers),
            });
        }
        let pair = Pair { layout, rings, near: (*snapshots[0]).clone(), sink };
        let result = work(&pair);
        (0..2).for_each(|side| pair.broadcast_command(side, || Command::Stop));
        Ok(result)
    })
}
