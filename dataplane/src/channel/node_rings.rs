//! All rings between the threads of one node.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::Thread;
use std::time::Duration;

use braid_transport::Instant;
use crossbeam::queue::ArrayQueue;
use dpdk_ffi::{Burst, Mbuf};

use super::messages::{Command, PathInstall, Punt, WorkerEvent, WorkerReport};
use super::port_ring::PortTxRing;
use super::punt_queues::PuntQueues;
use super::shard_map::{PortLayout, ShardMap};
use super::tap::Tap;
use super::transfer_queue::TransferQueue;
use super::worker_rings::{Handoff, HandoffKind, WorkerRings};
use crate::id::{PeerId, PortId};
use crate::lipsin::PortMask;

const EVENT_CAPACITY: usize = 4096;
/// A worker that executes no command for this long has hung.
const HANG_TIMEOUT: Duration = Duration::from_secs(5);

/// The rings of one node. The public methods are for threads that are not workers.
#[derive(Debug)]
pub struct NodeRings {
    workers: Vec<WorkerRings>,
    ports: Vec<PortTxRing>,
    punts: PuntQueues,
    events: ArrayQueue<WorkerEvent>,
    /// Chunk requests from subscribers.
    pub request_queue: TransferQueue,
    /// Chunks from publishers.
    pub data_queue: TransferQueue,
    /// The mask of fabric ports whose links are bidirectional.
    live_links: AtomicU64,
    shards: ShardMap,
    control_thread: Thread,
    epoch: std::time::Instant,
}

impl NodeRings {
    /// Creates the rings. The calling thread is unparked for each punt and event.
    pub fn new(worker_count: usize, ports: Vec<PortLayout>) -> Self {
        Self {
            workers: (0..worker_count).map(|_| WorkerRings::new()).collect(),
            ports: ports.iter().map(|_| PortTxRing::new(worker_count)).collect(),
            punts: PuntQueues::new(),
            events: ArrayQueue::new(EVENT_CAPACITY),
            request_queue: TransferQueue::new(),
            data_queue: TransferQueue::new(),
            live_links: Default::default(),
            shards: ShardMap::new(ports),
            control_thread: std::thread::current(),
            epoch: std::time::Instant::now(),
        }
    }

    /// Reads the clock that all workers share, so that shards can compare their times.
    #[inline]
    pub fn read_clock(&self) -> Instant {
        Instant::ZERO + self.epoch.elapsed().into()
    }

    /// Sends `install` to the worker of its shard.
    pub fn install_path(&self, install: Box<PathInstall>) {
        self.shards.set_shard_count(install.peer, install.shard_count);
        let worker = self.get_shard_workers(install.peer)[install.keys.local_id().shard().index()];
        self.send_command(worker, Command::InstallPath(install));
    }

    /// Returns the worker of each shard of the session with `peer`.
    pub fn get_shard_workers(&self, peer: PeerId) -> &[usize] {
        self.shards.get_workers(peer.index())
    }

    /// Queues a command for a worker, waiting for a free slot if necessary.
    ///
    /// # Panics
    /// If the worker has hung with a full queue. Commands cannot be dropped, so only a restart helps.
    pub fn send_command(&self, worker: usize, mut command: Command) {
        const POLL_INTERVAL: Duration = Duration::from_micros(100);
        // Polls are counted instead of time, which also passes while the whole process is stopped.
        for _ in 0..HANG_TIMEOUT.as_micros() / POLL_INTERVAL.as_micros() {
            let Err(rejected) = self.workers[worker].commands.push(command) else { return };
            command = rejected;
            std::thread::sleep(POLL_INTERVAL);
        }
        panic!("worker {worker} has hung: it has executed no command for {HANG_TIMEOUT:?}");
    }

    /// Requests a report from `worker`. Returns `None` on timeout.
    pub fn request_report(&self, worker: usize) -> Option<WorkerReport> {
        let (sender, receiver) = crossbeam::channel::bounded(1);
        self.send_command(worker, Command::Report(sender));
        receiver.recv_timeout(HANG_TIMEOUT).ok()
    }

    /// The number of poll loop iterations that each worker has completed.
    pub fn iteration_counts(&self) -> impl Iterator<Item = u64> {
        self.workers.iter().map(WorkerRings::iteration_count)
    }

    /// Returns the capture point of `port`.
    #[inline]
    pub fn get_tap(&self, port: PortId) -> &Tap {
        self.ports[port.index()].tap()
    }

    /// Queues complete frames for transmission on `port`. Returns `false` if the ring is full.
    pub fn transmit_frames(&self, port: PortId, frames: Burst) -> bool {
        self.ports[port.index()].push_burst(frames).is_none()
    }

    /// Queues a locally generated IP packet for routing. Returns `false` if the ring is full.
    pub fn send_ip_packet(&self, frame: Mbuf) -> bool {
        self.enqueue_handoff(0, HandoffKind::LocalPackets, frame.into())
    }

    /// Queues locally generated LIPSIN frames for forwarding. Returns `false` if the ring is full.
    pub fn send_lipsin_frames(&self, frames: impl Into<Burst>) -> bool {
        self.enqueue_handoff(self.shards.get_workers(0)[0], HandoffKind::LocalLipsin, frames.into())
    }

    /// Queues for `peer` the message that follows the Ethernet header of `frame`, and starts with
    /// [`crate::CONTROL_MESSAGE_TAG`]. Returns `false` if the ring is full.
    pub fn send_control_message(&self, peer: PeerId, frame: Mbuf) -> bool {
        self.enqueue_handoff(
            self.get_shard_workers(peer)[0],
            HandoffKind::ControlMessages(peer),
            frame.into(),
        )
    }

    /// The fabric ports whose links are bidirectional.
    #[inline]
    pub fn live_links(&self) -> PortMask {
        PortMask(self.live_links.load(Relaxed))
    }

    /// Removes up to `limit_per_class` punted frames of each class.
    pub fn take_punts(&self, limit_per_class: usize) -> impl Iterator<Item = Punt> {
        self.punts.take_punts(limit_per_class)
    }

    /// The number of queued handshake messages.
    pub fn handshake_backlog(&self) -> usize {
        self.punts.handshake_count()
    }

    /// Removes the oldest event of any worker.
    pub fn poll_event(&self) -> Option<WorkerEvent> {
        self.events.pop()
    }

    /// Returns the number of frames that are queued for `port`, in its ring and for its device.
    pub fn get_port_backlog(&self, port: PortId) -> usize {
        self.ports[port.index()].total_backlog()
    }

    #[inline]
    pub(crate) fn workers(&self) -> &[WorkerRings] {
        &self.workers
    }

    #[inline]
    pub(crate) fn shards(&self) -> &ShardMap {
        &self.shards
    }

    pub(crate) fn ports(&self) -> &[PortTxRing] {
        &self.ports
    }

    #[inline]
    pub(crate) fn enqueue_handoff(&self, worker: usize, kind: HandoffKind, frames: Burst) -> bool {
        self.workers[worker].handoffs.push(Handoff { kind, frames }).is_ok()
    }

    pub(crate) fn set_link_state(&self, port: PortId, is_live: bool) {
        // Only the worker that owns `port` changes its bit.
        if self.live_links().intersects(PortMask::from_port(port)) != is_live {
            self.live_links.fetch_xor(PortMask::from_port(port).0, Relaxed);
        }
    }

    /// Returns `false` if the queue is full.
    pub(crate) fn push_punt(&self, punt: Punt) -> bool {
        let is_queued = self.punts.push_punt(punt);
        self.control_thread.unpark();
        is_queued
    }

    #[inline]
    pub(crate) fn has_event_capacity(&self) -> bool {
        !self.events.is_full()
    }

    /// Returns `false` if the queue is full.
    pub(crate) fn push_event(&self, event: WorkerEvent) -> bool {
        let is_queued = self.events.push(event).is_ok();
        self.control_thread.unpark();
        is_queued
    }
}
