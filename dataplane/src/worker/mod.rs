//! The poll loop, which connects the stages.
//!
//! ```text
//! LAN port    -> ethernet ---------------> ip -> LAN port
//! WAN port    -> ethernet -> tunnel_rx ->  ip -> tunnel_tx -> WAN or fabric port
//! fabric port -> lipsin ---> tunnel_rx, or fabric port
//! ```
//!
//! Each iteration executes commands, processes hand-offs, polls the ports, runs the sessions and flushes the output.

pub(crate) mod config;
mod idle;

use std::ops::ControlFlow;
use std::sync::Arc;

use braid_transport::{Duration, Instant};
use dpdk_ffi::{Burst, Eal, Lcore, Mbuf};

use self::config::WorkerConfig;
use self::idle::IdleBackoff;
use crate::channel::messages::{Command, Origin, WorkerReport};
use crate::channel::node_rings::NodeRings;
use crate::channel::worker_rings::{HANDOFF_CAPACITY, Handoff, HandoffKind, WorkerRings};
use crate::gauges::{Gauges, Load};
use crate::id::{PeerId, PortId};
use crate::input::Input;
use crate::output::{Output, tx_buffer};
use crate::stage::ip::{RoutedPacket, Router};
use crate::stage::lipsin::hello::LinkMonitor;
use crate::stage::tunnel_rx::{Datagrams, TunnelRx};
use crate::stage::tunnel_tx::TunnelTx;
use crate::stage::{ethernet, lipsin, tunnel_rx, tunnel_tx};
use crate::tables::snapshot::{Role, Snapshot};
use crate::tunnel::TunnelTable;

const MAX_HANDOFFS_PER_ITERATION: usize = HANDOFF_CAPACITY / 4;
/// The number of sessions that run before the ports are polled again. On a busy hub no receive ring then overflows,
/// and the other sessions accumulate packets, which share datagrams.
const MAX_SESSIONS_PER_ITERATION: usize = 8;
/// How often a session may fill a LAN port in one run. That must be more packets than an iteration can receive, or
/// the buffer of a session that has fallen behind would keep growing, however fast its LAN is.
const MAX_DELIVERY_BATCHES: usize = 32;
/// How long a stopping worker keeps flushing its transmit buffers.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(100);

/// Pins the calling thread, and runs a worker on it until [`Command::Stop`].
pub fn run_worker(eal: Eal, config: WorkerConfig, rings: &NodeRings) {
    let _lcore = pin_thread(eal, &config);
    let mut backoff = IdleBackoff::new(config.busy_poll);
    let mut worker = Worker::new(config, rings);
    loop {
        let now = rings.read_clock();
        let ControlFlow::Continue(is_busy) = worker.poll_once(now) else { return worker.shut_down() };
        backoff.sleep_if_idle(now, is_busy, worker.tunnels.next_deadline());
    }
}

/// Runs `workers` in turn on the CPU of the first, each until [`Command::Stop`]. A benchmark can thus run more
/// workers than there are CPUs, without measuring the kernel's scheduler.
pub fn run_workers_in_turn(eal: Eal, workers: Vec<(WorkerConfig, &NodeRings)>) {
    let _lcore = workers.first().map(|(config, _)| pin_thread(eal, config));
    let mut workers = Vec::from_iter(workers.into_iter().map(|(config, rings)| Worker::new(config, rings)));
    while !workers.is_empty() {
        workers.retain_mut(|worker| {
            let rings = worker.output.rings();
            let is_running = worker.poll_once(rings.read_clock()).is_continue();
            // The other workers' turns are not this one's busy time.
            worker.gauges.record_iteration(rings.read_clock(), Load::Idle);
            is_running
        });
    }
}

fn pin_thread(eal: Eal, &WorkerConfig { index, core, .. }: &WorkerConfig) -> Lcore {
    let is_pinned = core_affinity::set_for_current(core_affinity::CoreId { id: core });
    assert!(is_pinned, "cannot pin worker {index} to CPU {core}");
    eal.register_thread().expect("there are fewer workers than lcores")
}

pub(crate) struct Worker<'a> {
    rings: &'a WorkerRings,
    snapshot: Arc<Snapshot>,
    tunnels: TunnelTable,
    input: Input,
    router: Router,
    tunnel_rx: TunnelRx,
    tunnel_tx: TunnelTx,
    link_monitor: LinkMonitor,
    output: Output<'a>,
    gauges: Gauges,
    iteration_count: u64,
}

impl<'a> Worker<'a> {
    pub fn new(config: WorkerConfig, rings: &'a NodeRings) -> Self {
        let mut input = Input::new(config.burst_size);
        let mut output = Output::new(config.index, rings, config.pool);
        let mut link_monitor = LinkMonitor::new(rings.ports().len());
        for port in config.ports {
            output.attach_queue(port.id, port.tx, port.is_ring_consumer);
            if let Some(rx) = port.rx {
                input.attach_queue(port.id, rx);
                link_monitor.attach_port(port.id);
            }
        }
        Self {
            rings: &rings.workers()[config.index],
            snapshot: config.snapshot,
            tunnels: TunnelTable::new(config.session_memory),
            input,
            router: Router::default(),
            tunnel_rx: TunnelRx::new(),
            tunnel_tx: TunnelTx::new(),
            link_monitor,
            output,
            gauges: Gauges::new(),
            iteration_count: 0,
        }
    }

    /// Runs one iteration, and returns whether it processed any packet. Breaks on [`Command::Stop`].
    #[inline]
    fn poll_once(&mut self, now: Instant) -> ControlFlow<(), bool> {
        self.output.set_now(now);
        while let Some(command) = self.rings.commands.pop() {
            self.execute_command(command)?;
        }
        let received_count = self.process_handoffs() + self.poll_ports();
        self.tunnel_tx.enqueue_batch(&mut self.tunnels, &self.snapshot, &mut self.output);
        let is_overloaded = self.input.end_iteration(&self.snapshot, self.output.rings());
        let is_busy = received_count + self.run_sessions() + self.output.flush() > 0;
        self.link_monitor.send_hellos(&self.snapshot, &mut self.output);

        self.iteration_count += 1;
        self.rings.set_iteration_count(self.iteration_count);
        let load = match (is_overloaded, is_busy) {
            (true, _) => Load::Overloaded,
            (false, true) => Load::Busy,
            (false, false) => Load::Idle,
        };
        self.gauges.record_iteration(now, load);
        ControlFlow::Continue(is_busy)
    }

    #[cold]
    fn execute_command(&mut self, command: Command) -> ControlFlow<()> {
        match command {
            Command::ApplySnapshot(snapshot) => {
                self.snapshot = snapshot;
                self.router.invalidate_caches();
                self.output.apply_snapshot(&self.snapshot);
            }
            Command::InstallPath(install) => {
                self.tunnels.install_path(*install, self.output.now(), &self.snapshot)
            }
            Command::ClosePath(peer, path) => self.tunnels.close_path(peer, path, self.output.now()),
            Command::CloseSession(peer) => {
                if let Some(drop_counts) = self.tunnels.close_session(peer) {
                    self.output.add_session_drops(drop_counts);
                }
                self.share_memory();
            }
            Command::Report(reply) => {
                // This makes the pool's count of free mbufs exact on an idle node.
                self.output.mbufs().release_all();
                // The requester may have timed out.
                drop(reply.try_send(self.create_report()));
            }
            Command::Stop => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn create_report(&mut self) -> WorkerReport {
        WorkerReport {
            thread_id: nix::unistd::gettid().as_raw(),
            gauges: self.gauges.clone(),
            uptime: self.output.now() - Instant::ZERO,
            buffered_bytes: self.tunnels.buffered_bytes(),
            is_drained: self.rings.handoffs.is_empty()
                && self.output.is_drained()
                && self.tunnels.is_drained(),
            drops: self.output.drops().clone(),
            peers: self.tunnels.create_reports(),
        }
    }

    /// Returns the number of frames processed.
    fn process_handoffs(&mut self) -> usize {
        let mut frame_count = 0;
        for _ in 0..MAX_HANDOFFS_PER_ITERATION {
            let Some(Handoff { kind, mut frames }) = self.rings.handoffs.pop() else { break };
            frame_count += frames.len();
            // Loads from another core's cache are slow, so all are issued before the first is needed.
            frames.iter().for_each(Mbuf::prefetch_header);
            frames.iter().for_each(Mbuf::prefetch_whole);
            let Self { snapshot, tunnels, tunnel_tx, output, .. } = self;
            match kind {
                HandoffKind::WanDatagrams(port) => {
                    self.tunnel_rx.set_handed_off(true);
                    self.process_wan_burst(port, &mut frames);
                    self.tunnel_rx.set_handed_off(false);
                }
                HandoffKind::FabricDatagrams(port) => self.process_session_frames(port, &mut frames),
                HandoffKind::LocalPackets => self.route_burst(&mut frames, Origin::Local),
                HandoffKind::RoutedPackets(origin) => {
                    for frame in frames.drain(..) {
                        tunnel_tx.push_packet(
                            RoutedPacket::from_frame(frame, origin),
                            tunnels,
                            snapshot,
                            output,
                        );
                    }
                }
                HandoffKind::LocalLipsin => {
                    frames.drain(..).for_each(|frame| lipsin::originate_frame(frame, snapshot, output))
                }
                HandoffKind::ControlMessages(peer) => {
                    tunnel_tx.push_control_messages(&mut frames, peer, tunnels, snapshot, output)
                }
            }
        }
        frame_count
    }

    /// Returns the number of frames received. Hellos are excluded, so that they do not keep the worker awake.
    fn poll_ports(&mut self) -> usize {
        let (mut frames, mut frame_count) = (Burst::default(), 0);
        for queue_index in 0..self.input.queue_count() {
            let Some(mut poll) = self.input.begin_poll(queue_index, &self.snapshot) else { continue };
            while let Some(port) =
                self.input.receive_burst(&mut poll, &mut frames, &self.snapshot, &mut self.output)
            {
                self.process_burst(port, &mut frames);
                if self.tunnel_rx.take_reordering_flag() {
                    self.input.back_off(&mut poll);
                }
            }
            frame_count += self.input.end_poll(poll);
        }
        frame_count - self.link_monitor.take_hello_count()
    }

    #[inline(always)]
    fn process_burst(&mut self, port: PortId, frames: &mut Burst) {
        match self.snapshot.get_port(port).role {
            Role::Lan => self.process_lan_burst(port, frames),
            Role::Wan => self.process_wan_burst(port, frames),
            Role::Fabric => self.process_fabric_burst(port, frames),
        }
    }

    fn process_lan_burst(&mut self, port: PortId, frames: &mut Burst) {
        let Self { snapshot, tunnels, router, tunnel_tx, output, .. } = self;
        let snapshot = &**snapshot;
        router.prefetch_routes(frames, snapshot);
        ethernet::filter_burst(port, frames, snapshot, output, |frame, output| {
            router.route_packet(frame, Origin::Port(port), snapshot, output, |packet, output| {
                tunnel_tx.push_packet(packet, tunnels, snapshot, output);
            });
        });
    }

    fn process_wan_burst(&mut self, port: PortId, frames: &mut Burst) {
        let (snapshot, mut datagrams) = (&*self.snapshot, Datagrams::new());
        ethernet::filter_burst(port, frames, snapshot, &mut self.output, |frame, output| {
            datagrams.extend(tunnel_rx::decapsulate_udp(port, frame, snapshot, output));
        });
        self.process_datagrams(&mut datagrams);
    }

    fn process_fabric_burst(&mut self, port: PortId, frames: &mut Burst) {
        let mut session_frames = Burst::default();
        lipsin::forward_burst(
            port,
            frames,
            &mut session_frames,
            &mut self.link_monitor,
            &self.snapshot,
            &mut self.output,
        );
        if !session_frames.is_empty() {
            self.process_session_frames(port, &mut session_frames);
        }
    }

    /// Processes LIPSIN frames that are addressed to this node's sessions.
    fn process_session_frames(&mut self, port: PortId, frames: &mut Burst) {
        let mut datagrams = Datagrams::new();
        datagrams.extend(
            frames.drain(..).filter_map(|frame| tunnel_rx::decapsulate_lipsin(port, frame, &mut self.output)),
        );
        self.process_datagrams(&mut datagrams);
    }

    fn process_datagrams(&mut self, datagrams: &mut Datagrams) {
        tunnel_rx::prefetch_sessions(datagrams, &self.tunnels);
        for datagram in datagrams.drain(..) {
            let Self { snapshot, tunnels, tunnel_rx, output, gauges, .. } = self;
            if let Some(peer) = tunnel_rx.receive_datagram(datagram, tunnels, gauges, snapshot, output) {
                self.route_delivered(peer);
            }
        }
    }

    fn route_burst(&mut self, frames: &mut Burst, origin: Origin) {
        let Self { snapshot, tunnels, router, tunnel_tx, output, .. } = self;
        for frame in frames.drain(..) {
            router.route_packet(frame, origin, snapshot, output, |packet, output| {
                tunnel_tx.push_packet(packet, tunnels, snapshot, output);
            });
        }
    }

    /// Routes the packets that the session with `peer` has just delivered, and returns their number.
    #[inline]
    fn route_delivered(&mut self, peer: PeerId) -> usize {
        let Self { snapshot, tunnels, router, tunnel_rx, tunnel_tx, output, .. } = self;
        let packets = tunnel_rx.drain_packets();
        let packet_count = packets.len();
        router.route_burst(packets, Origin::Peer(peer), snapshot, output, |packet, output| {
            tunnel_tx.push_packet(packet, tunnels, snapshot, output);
        });
        packet_count
    }

    /// Lets runnable sessions deliver and transmit, and returns the number of packets and datagrams.
    fn run_sessions(&mut self) -> usize {
        let (now, mut packet_count) = (self.output.now(), 0);
        let session_count = self.tunnels.schedule_sessions(now).min(MAX_SESSIONS_PER_ITERATION);
        self.tunnels.prefetch_runnable(session_count);
        for _ in 0..session_count {
            let Some(peer) = self.tunnels.pop_runnable() else { break };
            let delivered_count = self.deliver_buffered(peer);
            self.tunnel_tx.enqueue_batch(&mut self.tunnels, &self.snapshot, &mut self.output);
            let sent_count = self.tunnels.run_session(peer, now, delivered_count > 0, |tunnel, pages| {
                tunnel_tx::transmit_datagrams(peer, tunnel, pages, &self.snapshot, &mut self.output)
            });
            packet_count += delivered_count + sent_count;
        }
        if session_count > 0 {
            self.share_memory();
        }
        self.rings.set_saturated(self.tunnels.is_saturated());
        packet_count
    }

    /// Keeps the sessions of all workers within one limit.
    fn share_memory(&mut self) {
        let total_bytes: usize = self.output.rings().workers().iter().map(WorkerRings::session_bytes).sum();
        self.rings.set_session_bytes(self.tunnels.share_memory(total_bytes - self.rings.session_bytes()));
    }

    /// Routes the packets that the session with `peer` has buffered, while the LAN ports have capacity. Returns their
    /// number.
    #[inline]
    fn deliver_buffered(&mut self, peer: PeerId) -> usize {
        let mut packet_count = 0;
        for _ in 0..MAX_DELIVERY_BATCHES {
            let has_more =
                self.tunnel_rx.collect_buffered(peer, &mut self.tunnels, &self.snapshot, &mut self.output);
            packet_count += self.route_delivered(peer);
            if !has_more || self.output.get_delivery_limit(&self.snapshot) < tx_buffer::CAPACITY / 2 {
                break;
            }
        }
        packet_count
    }

    fn shut_down(mut self) {
        let start_time = std::time::Instant::now();
        while self.output.flush() > 0 && start_time.elapsed() < SHUTDOWN_TIMEOUT.into() {}
    }

    /// Processes `frame` as if it had arrived from `origin`, and flushes the output.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn inject_frame(&mut self, origin: Origin, frame: Mbuf) {
        match origin {
            Origin::Port(port) => self.process_burst(port, &mut frame.into()),
            _ => self.route_burst(&mut frame.into(), origin),
        }
        self.tunnel_tx.enqueue_batch(&mut self.tunnels, &self.snapshot, &mut self.output);
        self.output.flush();
    }
}

#[cfg(test)]
mod steering_tests;
#[cfg(test)]
mod tests;
