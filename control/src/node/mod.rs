//! A running node's control thread.
//!
//! [`Node`] owns one component for each job, and passes each the others that it needs. Components only
//! queue their output. [`Node::flush_output`] publishes it once an iteration.

mod collector;
mod data_caps;
mod device;
mod exceptions;
mod frame_sender;
mod host_addresses;
mod management;
mod names;
mod ports;
mod publications;
mod publisher;
mod reloader;
mod replay;
mod routing;
mod signals;
mod systemd;
mod workers;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use braid_dataplane::{Snapshot, WorkerEvent};
use sd_notify::NotifyState;

use self::collector::StatusCollector;
use self::exceptions::ExceptionHandler;
use self::frame_sender::FrameSender;
use self::management::FabricManagement;
use self::ports::Ports;
use self::publisher::SnapshotPublisher;
use self::reloader::{ConfigUpdate, Reloader};
use self::replay::Replay;
use self::routing::{RouteTemplate, Routing};
use self::signals::Signals;
use self::systemd::Watchdog;
use self::workers::{HungWorker, WorkerThreads, Workers};
use crate::capture;
use crate::host::Isolation;
use crate::peers::{Action, Peers};
use crate::placement::Placement;
use crate::socket::{PendingRequest, Reply, Request, Server};
use crate::status::{Status, metrics};
use crate::transfer;
use crate::usage::UsageStore;
use braid_config::Config;

/// The time between timer checks. Frames and requests wake the thread at once.
const TIMER_INTERVAL: Duration = Duration::from_millis(20);
/// The most punted frames of each kind in one iteration, so that a flood cannot starve other work.
const PUNT_BUDGET: usize = 64;
/// The most worker events in one iteration.
const EVENT_BUDGET: usize = 1024;

/// How to run a node.
#[derive(Debug, Clone, Copy, Default)]
pub struct RunOptions {
    /// Stop once every capture file has been read and delivered.
    pub until_drained: bool,
}

/// Runs the node that `file` describes until SIGTERM or SIGINT, and returns its final status.
/// This changes the working directory to the file's, and works once in a process. The process must then
/// exit, since a worker that has hung is left running.
pub fn run_node(file: &Path, options: RunOptions) -> anyhow::Result<Status> {
    let config = Arc::new(Config::load(file)?);
    let replay = Replay::new(&config, options.until_drained)?;
    let file = std::path::absolute(file)?;
    env::set_current_dir(braid_config::get_base_directory(&file))?;
    let placement = Placement::from_config(&config)?;
    placement.pin_control_thread()?;
    let signals = Signals::install()?;
    let server = Server::bind(&config.startup.sockets.control)?;
    config
        .startup
        .metrics
        .map(|address| metrics::start_server(address, server.create_status_source()))
        .transpose()?;
    let usage = UsageStore::open(config.startup.state_file.clone(), &config);
    usage.diagnose_damage().inspect(|damage| log::warn!("{damage}"));
    let (eal, ports, queues) = placement.run_unpinned(|| Ports::open(&config, placement.worker_cores()))?;
    // The workers have not started, so no neighbour has been told to send frames here yet.
    let _isolation = Isolation::start(&config, &file)?;
    let (workers, pool) = (Workers::new(&config, placement), queues[0].pool);
    let start_transfers = || transfer::start_threads(&config, eal, pool, workers.rings().clone());
    let (transfers, _transfer_socket) = config.is_managed().then(start_transfers).transpose()?.unzip();

    let now = Instant::now();
    let mut peers = Peers::new(now);
    peers.apply_config(now, &config);
    let mut node = Node {
        routing: Routing::new(RouteTemplate::new(&config), &peers),
        management: FabricManagement::new(now, config.clone(), transfers, &mut peers),
        reloader: Reloader::start(file, config.clone(), workers.clone())?,
        sender: FrameSender::new(workers.rings().clone(), pool),
        publisher: SnapshotPublisher::default(),
        watchdog: Watchdog::new(now),
        config,
        workers,
        ports,
        peers,
        usage,
        replay,
        is_snapshot_stale: false,
        start_time: now,
        last_timer_time: now,
    };
    let snapshot = node.publisher.share_snapshot(node.build_snapshot());
    let threads = node.workers.spawn_threads(eal, &node.config.startup.dpdk, queues, snapshot)?;
    let cores = node.workers.placement().worker_cores();
    log::info!("node {} is running on {}, cores {cores:?}", node.config.startup.name, eal.version());
    systemd::notify_state(NotifyState::Ready);
    while !signals.is_stop_requested() && !node.replay.is_drained(&node.workers) {
        if signals.take_reload_request() {
            node.reloader.request_reload(None);
        }
        node.poll_once(&server);
    }
    systemd::notify_state(NotifyState::Stopping);
    node.shut_down(threads)
}

/// The control thread's state.
struct Node {
    config: Arc<Config>,
    workers: Workers,
    ports: Ports,
    peers: Peers,
    routing: Routing,
    management: FabricManagement,
    usage: UsageStore,
    replay: Replay,
    reloader: Reloader,
    watchdog: Watchdog,
    sender: FrameSender,
    publisher: SnapshotPublisher,
    /// Whether the routes or the replay's state have changed since the last snapshot.
    is_snapshot_stale: bool,
    start_time: Instant,
    last_timer_time: Instant,
}

impl Node {
    fn poll_once(&mut self, server: &Server) {
        let now = Instant::now();
        let punt_count = self.handle_punts(now);
        self.handle_worker_events(now);
        if let Some(update) = self.reloader.poll_update() {
            self.apply_update(now, update);
            self.reloader.acknowledge_update();
        }
        if now - self.last_timer_time >= TIMER_INTERVAL {
            self.poll_timers(now);
        }
        self.flush_output(now);
        match server.poll_request() {
            Some(request) => self.handle_request(request),
            None if punt_count == 0 => thread::park_timeout(TIMER_INTERVAL),
            None => {}
        }
    }

    /// Returns the number of frames.
    fn handle_punts(&mut self, now: Instant) -> usize {
        let rings = self.workers.rings();
        let mut handler = ExceptionHandler {
            rings,
            routes: self.routing.routes(),
            ports: &mut self.ports,
            peers: &mut self.peers,
            management: &mut self.management,
            sender: &mut self.sender,
        };
        let punts: Vec<_> = rings.take_punts(PUNT_BUDGET).collect();
        let punt_count = punts.len();
        punts.into_iter().for_each(|punt| handler.handle_punt(now, punt));
        punt_count
    }

    fn handle_worker_events(&mut self, now: Instant) {
        for event in std::iter::from_fn(|| self.workers.rings().poll_event()).take(EVENT_BUDGET) {
            match event {
                WorkerEvent::ResolveNeighbor(port, neighbor) => {
                    _ = self.ports.get_link_mut(port).resolve_neighbor(now, neighbor);
                }
                WorkerEvent::Path(peer, path, shard, event) => {
                    self.peers.handle_path_event(now, peer, path, shard, event)
                }
                WorkerEvent::ReplayEnded => self.replay.on_worker_finished(),
            }
        }
    }

    fn handle_request(&mut self, PendingRequest { request, reply_sender }: PendingRequest) {
        let result = match request {
            Request::Status => {
                self.collect_status().map(|status| Reply::Status(Box::new(status))).map_err(Into::into)
            }
            Request::SetUsage { path, bytes } => self.usage.set_bytes(&path, bytes).map(|()| Reply::Done),
            Request::Reload => return self.reloader.request_reload(reply_sender.into_connection()),
            Request::Capture { port, snap_length } => match self.ports.find_by_name(&port) {
                Ok(id) => {
                    let (rings, port) = (self.workers.rings().clone(), &self.ports[id]);
                    let snap_length = snap_length.min(port.view().mtu + capture::MAX_HEADER_LEN);
                    return capture::start_capture(
                        rings,
                        id,
                        port.config().label(),
                        snap_length,
                        reply_sender,
                    );
                }
                Err(error) => Err(error),
            },
        };
        reply_sender.send(result.unwrap_or_else(|error| Reply::Refused(error.to_string())));
    }

    /// Switches every component to a reloaded configuration, and publishes one snapshot. Nothing here can
    /// fail, and workers see no intermediate state.
    fn apply_update(&mut self, now: Instant, ConfigUpdate { config, routes }: ConfigUpdate) {
        // Bytes that were metered so far belong to the old path names.
        data_caps::enforce_caps(now, &mut self.peers, &mut self.usage);
        self.usage.configure(&config);
        self.ports.configure(now, &config.ports);
        self.peers.apply_config(now, &config);
        self.routing = Routing::new(routes, &self.peers);
        self.management.configure(now, config.clone(), &mut self.peers);
        (self.config, self.is_snapshot_stale) = (config, true);
        self.poll_timers(now);
        self.flush_output(now);
    }

    fn poll_timers(&mut self, now: Instant) {
        self.last_timer_time = now;
        self.ports.poll_links(now);
        if self.ports.refresh_addresses(now) {
            self.peers.close_invalid_paths(now, |address| self.ports.is_address_valid(address));
        }
        self.management.poll_timers(
            now,
            self.workers.rings(),
            &self.ports,
            &mut self.peers,
            &mut self.sender,
        );
        self.usage.select_periods();
        data_caps::enforce_caps(now, &mut self.peers, &mut self.usage);
        self.usage.poll_file(now);
        self.peers.handle_timeout(now, &mut |port, remote| self.ports.resolve_remote(now, port, remote));
        self.is_snapshot_stale |= self.routing.update_failovers(&self.peers);
        self.is_snapshot_stale |= self.replay.poll_start(now, &self.peers);
        self.watchdog.check_workers(now, self.workers.rings());
        self.publisher.free_unused_snapshots();
    }

    /// Publishes the snapshot and commands, and then sends the frames: a path's keys must be on their way to
    /// its worker before the peer gets the handshake message that lets it use them.
    fn flush_output(&mut self, now: Instant) {
        let is_stale = self.ports.refresh_views() | mem::take(&mut self.is_snapshot_stale);
        let snapshot = is_stale.then(|| self.build_snapshot());
        let (mut commands, mut handshakes) = (Vec::new(), Vec::new());
        for action in mem::take(&mut self.peers.actions) {
            match action {
                Action::Command(peer, command) => commands.push((peer, command)),
                Action::Send { to, next_hop_mac: through, message } => {
                    handshakes.push((to, through, message))
                }
            }
        }
        self.publisher.publish_changes(&self.workers, &self.peers, snapshot, commands);
        for (destination, next_hop_mac, message) in handshakes {
            self.ports.send_handshake(now, destination, next_hop_mac, &message, &mut self.sender);
        }
        self.ports.flush_frames(&mut self.sender);
    }

    fn build_snapshot(&self) -> Snapshot {
        Snapshot {
            ports: self.ports.iter().map(|(_, port)| port.view().clone()).collect(),
            routes: self.routing.routes().clone(),
            failover_pairs: routing::list_failover_pairs(&self.peers),
            switch: self.config.runtime.switch.clone(),
            transfers_enabled: self.config.is_managed(),
            replay_enabled: self.replay.has_started(),
        }
    }

    fn collect_status(&self) -> Result<Status, HungWorker> {
        let Self { config, workers, ports, peers, routing, management, usage, sender, .. } = self;
        StatusCollector { config, workers, ports, peers, routing, management, usage, sender }
            .collect_status(self.start_time.elapsed())
    }

    /// Stops the workers, saves the data usage and returns the final status.
    fn shut_down(mut self, threads: WorkerThreads) -> anyhow::Result<Status> {
        let status = self.collect_status();
        let stop_result = threads.stop();
        data_caps::enforce_caps(Instant::now(), &mut self.peers, &mut self.usage);
        self.usage.close();
        if let Err(error) = stop_result {
            // Closing a device can wait for a lock that the hung worker holds.
            mem::forget(self.ports);
            return Err(error);
        }
        self.ports.iter().try_for_each(|(_, port)| port.device().check_capture())?;
        Ok(status?)
    }
}
