//! The worker threads, and the commands and reports that other threads exchange with them.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use braid_dataplane::{
    Command, NodeRings, PeerId, PortId, PortLayout, Snapshot, WorkerConfig, WorkerPort, WorkerReport,
};
use dpdk_ffi::Eal;

use super::ports::PortQueues;
use crate::placement::Placement;
use braid_config::{Config, Dpdk};

/// A worker that has not exited this long after [`Command::Stop`] has hung.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A worker has not executed a command in time.
#[derive(Debug, thiserror::Error)]
#[error("worker {index} on core {core} has stopped answering")]
pub(super) struct HungWorker {
    index: usize,
    core: usize,
}

/// A handle to the workers, which any thread may use.
#[derive(Clone)]
pub(super) struct Workers {
    rings: Arc<NodeRings>,
    placement: Placement,
}

impl Workers {
    /// Creates the rings. Workers unpark the calling thread when they have an event or frame for it.
    pub fn new(config: &Config, placement: Placement) -> Self {
        let ports = config.ports.iter().enumerate().map(|(index, port)| PortLayout {
            role: port.role,
            queue_workers: placement.get_queue_workers(index).into(),
        });
        let rings = NodeRings::new(placement.worker_cores().len(), ports.collect());
        Self { rings: Arc::new(rings), placement }
    }

    pub fn rings(&self) -> &Arc<NodeRings> {
        &self.rings
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    pub fn worker_count(&self) -> usize {
        self.placement.worker_cores().len()
    }

    /// Sends `command` to each shard of the session with `peer` that it concerns.
    pub fn send_command(&self, peer: PeerId, command: Command) {
        let send_to_shards = |build_command: &dyn Fn() -> Command| {
            for &worker in self.rings.get_shard_workers(peer) {
                self.rings.send_command(worker, build_command());
            }
        };
        match command {
            Command::InstallPath(install) => self.rings.install_path(install),
            Command::ClosePath(_, path) => send_to_shards(&|| Command::ClosePath(peer, path)),
            Command::CloseSession(_) => send_to_shards(&|| Command::CloseSession(peer)),
            other => unreachable!("{other:?} is not a command for a session"),
        }
    }

    pub fn broadcast_command(&self, build_command: impl Fn() -> Command) {
        (0..self.worker_count()).for_each(|index| self.rings.send_command(index, build_command()));
    }

    /// Each worker's report. On success, every worker has also executed all earlier commands.
    pub fn collect_reports(&self) -> Result<Vec<WorkerReport>, HungWorker> {
        let cores = self.placement.worker_cores().iter().enumerate();
        cores
            .map(|(index, &core)| self.rings.request_report(index).ok_or(HungWorker { index, core }))
            .collect()
    }

    /// Starts the threads, and distributes the queues of `ports` among them.
    pub fn spawn_threads(
        &self,
        eal: Eal,
        dpdk: &Dpdk,
        ports: Vec<PortQueues>,
        snapshot: Arc<Snapshot>,
    ) -> anyhow::Result<WorkerThreads> {
        let build_config = |(index, &core)| WorkerConfig {
            index,
            core,
            ports: Vec::new(),
            pool: ports[0].pool,
            burst_size: dpdk.burst_size,
            busy_poll: dpdk.busy_poll,
            session_memory: dpdk.session_memory_bytes,
            snapshot: snapshot.clone(),
        };
        let mut configs: Vec<_> =
            self.placement.worker_cores().iter().enumerate().map(build_config).collect();
        for (id, PortQueues { pool, queues, extra_tx_queues }) in (0..).map(PortId).zip(ports) {
            let workers = self.placement.get_queue_workers(id.index());
            for ((rx, tx), &worker) in queues.into_iter().zip(workers) {
                let config = &mut configs[worker];
                if config.ports.iter().all(|port| port.rx.is_none()) {
                    config.pool = pool;
                }
                config.ports.push(WorkerPort {
                    id,
                    is_ring_consumer: worker == workers[0],
                    rx: Some(rx),
                    tx,
                });
            }
            let other_workers = configs.iter_mut().filter(|config| !workers.contains(&config.index));
            for (tx, config) in extra_tx_queues.into_iter().zip(other_workers) {
                config.ports.push(WorkerPort { id, is_ring_consumer: false, rx: None, tx });
            }
        }
        let spawn_thread = |config: WorkerConfig| {
            let rings = self.rings.clone();
            let builder = thread::Builder::new().name(format!("braid-worker-{}", config.index));
            builder.spawn(move || braid_dataplane::run_worker(eal, config, &rings))
        };
        let handles = configs.into_iter().map(spawn_thread).collect::<Result<_, _>>();
        Ok(WorkerThreads { workers: self.clone(), handles: handles.context("cannot start a worker thread")? })
    }
}

/// The running threads.
pub(super) struct WorkerThreads {
    workers: Workers,
    handles: Vec<JoinHandle<()>>,
}

impl WorkerThreads {
    /// Stops the workers. One that has not exited within [`STOP_TIMEOUT`] is detached, and is an error.
    pub fn stop(self) -> anyhow::Result<()> {
        self.workers.broadcast_command(|| Command::Stop);
        let deadline = Instant::now() + STOP_TIMEOUT;
        while !self.handles.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
            thread::sleep(STOP_POLL_INTERVAL);
        }
        for (index, handle) in self.handles.into_iter().enumerate() {
            if !handle.is_finished() || handle.join().is_err() {
                bail!(HungWorker { index, core: self.workers.placement.worker_cores()[index] });
            }
        }
        Ok(())
    }
}
