//! The final disposition of a frame in a worker: transmission, hand-off to another worker, punt or drop.

pub(crate) mod tx_buffer;
pub(crate) mod unresolved;

use std::net::IpAddr;

use braid_transport::{DropCounts, Duration, Instant, KeyId, TokenBucket};
use dpdk_ffi::{Burst, MAX_BURST, Mbuf, Pool};

use self::tx_buffer::TxBuffer;
use self::unresolved::{UnresolvedFrame, UnresolvedQueue};
use crate::channel::messages::{Exception, Origin, Punt, WorkerEvent};
use crate::channel::node_rings::NodeRings;
use crate::channel::worker_rings::{Handoff, HandoffKind};
use crate::drops::{DropCounters, DropReason};
use crate::id::{PeerId, PortId};
use crate::mbuf_cache::MbufCache;
use crate::packet::ethernet::{self, Mac};
use crate::port::Tx;
use crate::tables::neighbors::NeighborKey;
use crate::tables::snapshot::{Role, Snapshot};

/// The mean interval between the ICMP errors that a worker requests.
const ICMP_ERROR_INTERVAL: Duration = Duration::from_millis(1);
const ICMP_ERROR_BURST: u64 = 50;
/// The number of frames, over all ports, that can be batched before the oldest leave the L1 cache.
const L1_FRAME_COUNT: usize = 256;

/// The sink that all stages of one worker share.
pub(crate) struct Output<'a> {
    worker_index: usize,
    now: Instant,
    rings: &'a NodeRings,
    mbufs: MbufCache,
    drops: DropCounters,
    /// Indexed by [`PortId`].
    tx_buffers: Vec<TxBuffer<'a>>,
    /// The number of frames after which a transmit buffer is flushed. It is a power of two.
    tx_batch_size: usize,
    /// Whether a flush has left a long backlog since [`Self::take_backlog_flag`].
    has_seen_backlog: bool,
    /// The incomplete burst for each worker.
    pending_handoffs: Vec<Handoff>,
    /// The result of the last neighbor lookup.
    neighbor_cache: Option<(PortId, NeighborKey, Mac)>,
    unresolved: UnresolvedQueue,
    /// "Packet too big" has its own bucket, so that a scan cannot suppress path MTU discovery.
    icmp_error_limits: [TokenBucket<Instant>; 2],
}

impl<'a> Output<'a> {
    /// Creates an output that transmits through the ports' rings, until [`Self::attach_queue`].
    pub fn new(worker_index: usize, rings: &'a NodeRings, pool: Pool) -> Self {
        let create_handoff = |_| Handoff { kind: HandoffKind::LocalPackets, frames: Burst::default() };
        Self {
            worker_index,
            now: Instant::ZERO,
            rings,
            mbufs: MbufCache::new(pool),
            drops: DropCounters::default(),
            tx_buffers: rings.ports().iter().map(TxBuffer::new).collect(),
            tx_batch_size: (L1_FRAME_COUNT / rings.ports().len().next_power_of_two()).clamp(8, MAX_BURST),
            has_seen_backlog: false,
            pending_handoffs: rings.workers().iter().map(create_handoff).collect(),
            neighbor_cache: None,
            unresolved: UnresolvedQueue::new(),
            icmp_error_limits: Default::default(),
        }
    }

    /// Gives the worker its own transmit queue on `port`.
    pub fn attach_queue(&mut self, port: PortId, queue: Tx, is_ring_consumer: bool) {
        self.tx_buffers[port.index()].attach_queue(queue, self.worker_index, is_ring_consumer);
    }

    /// The start time of the current iteration.
    #[inline]
    pub fn now(&self) -> Instant {
        self.now
    }

    #[inline]
    pub fn set_now(&mut self, now: Instant) {
        self.now = now;
    }

    #[inline]
    pub fn rings(&self) -> &'a NodeRings {
        self.rings
    }

    #[inline]
    pub fn mbufs(&mut self) -> &mut MbufCache {
        &mut self.mbufs
    }

    #[inline]
    pub fn drops(&mut self) -> &mut DropCounters {
        &mut self.drops
    }

    /// Allocates a frame of `len` bytes. A failure counts as a drop.
    #[inline]
    pub fn allocate_frame(&mut self, len: usize) -> Option<Mbuf> {
        self.mbufs.allocate_frame(len).map_err(|reason| self.drops.add(reason, 1)).ok()
    }

    #[inline]
    pub fn drop_frame(&mut self, frame: Mbuf, reason: DropReason) {
        self.drops.add(reason, 1);
        self.mbufs.free_frame(frame);
    }

    #[inline]
    pub fn add_session_drops(&mut self, counts: DropCounts) {
        self.drops += counts;
    }

    #[cold]
    pub fn punt_frame(&mut self, frame: Mbuf, origin: Origin, exception: Exception) {
        if !self.rings.push_punt(Punt { exception, origin, frame }) {
            self.drops.add(DropReason::ControlBusy, 1);
        }
    }

    /// Drops a packet and, within the rate limit, has the control thread send an ICMP error to its source.
    #[cold]
    pub fn reject_packet(&mut self, frame: Mbuf, origin: Origin, reason: DropReason, exception: Exception) {
        self.drops.add(reason, 1);
        let limit = &mut self.icmp_error_limits[usize::from(matches!(exception, Exception::TooBig(_)))];
        if origin != Origin::Local
            && limit.try_acquire(self.now, ICMP_ERROR_INTERVAL, ICMP_ERROR_INTERVAL * ICMP_ERROR_BURST)
        {
            self.rings.push_punt(Punt { exception, origin, frame });
        }
    }

    /// Writes the Ethernet header of the IP packet in `frame`, and transmits it once `next_hop` is resolved.
    #[inline(always)]
    pub fn send_to_neighbor(
        &mut self,
        mut frame: Mbuf,
        port: PortId,
        next_hop: IpAddr,
        origin: Origin,
        snapshot: &Snapshot,
    ) {
        let view = snapshot.get_port(port);
        let mac = match self.neighbor_cache {
            Some((cached_port, key, mac)) if (cached_port, key) == (port, next_hop.into()) => mac,
            _ => match view.neighbors.get(next_hop) {
                Some(mac) => self.neighbor_cache.insert((port, next_hop.into(), mac)).2,
                None => {
                    return self.enqueue_unresolved(UnresolvedFrame {
                        queued_at: self.now,
                        port,
                        next_hop,
                        origin,
                        frame,
                    });
                }
            },
        };
        ethernet::write_ip_frame_header(&mut frame, view.mac, mac);
        self.transmit_frame(frame, port);
    }

    #[cold]
    fn enqueue_unresolved(&mut self, entry: UnresolvedFrame) {
        if !self.unresolved.is_requested(&entry) {
            self.rings.push_event(WorkerEvent::ResolveNeighbor(entry.port, entry.next_hop));
        }
        if let Some(evicted) = self.unresolved.push(entry) {
            self.drop_frame(evicted.frame, DropReason::NoNeighbor);
        }
    }

    /// Invalidates the neighbor cache, and transmits the queued frames whose next hops `snapshot` resolves.
    pub fn apply_snapshot(&mut self, snapshot: &Snapshot) {
        self.neighbor_cache = None;
        for _ in 0..self.unresolved.len() {
            let Some(entry) = self.unresolved.pop() else { break };
            if snapshot.get_port(entry.port).neighbors.get(entry.next_hop).is_some() {
                self.send_to_neighbor(entry.frame, entry.port, entry.next_hop, entry.origin, snapshot);
            } else {
                self.unresolved.push(entry);
            }
        }
    }

    /// Transmits a complete frame.
    #[inline(always)]
    pub fn transmit_frame(&mut self, frame: Mbuf, port: PortId) {
        let buffer = &mut self.tx_buffers[port.index()];
        buffer.push_frame(frame, &mut self.drops);
        // Flushing now, while the frames are in the cache, is cheaper than at the end of the iteration.
        if buffer.len() & (self.tx_batch_size - 1) == 0 && buffer.has_full_batch() {
            self.flush_port(port);
        }
    }

    /// Transmits complete frames, and leaves `frames` empty.
    #[inline]
    pub fn transmit_burst(&mut self, frames: &mut Burst, port: PortId) {
        self.tx_buffers[port.index()].push_burst(frames, &mut self.drops);
        self.flush_port(port);
    }

    fn flush_port(&mut self, port: PortId) {
        let buffer = &mut self.tx_buffers[port.index()];
        buffer.flush(self.now, &mut self.drops);
        self.has_seen_backlog |= buffer.backlog() > tx_buffer::CAPACITY / 4;
    }

    /// Transmits a complete frame ahead of the buffered ones, or drops it if the device queue is full.
    pub fn transmit_urgent_frame(&mut self, frame: Mbuf, port: PortId) {
        self.tx_buffers[port.index()].send_or_drop(frame);
    }

    /// Whether this worker has a receive queue on `port`.
    pub fn has_receive_queue(&self, port: PortId) -> bool {
        self.rings.shards().has_queue(self.worker_index, port)
    }

    /// Returns the worker whose shard has `key`, unless it is this one or there is no such shard.
    #[inline]
    pub fn find_remote_key_owner(&self, key: KeyId) -> Option<usize> {
        let owner = *self.rings.shards().get_workers(key.peer_index().into()).get(key.shard().index())?;
        (owner != self.worker_index).then_some(owner)
    }

    /// Returns the worker whose shard carries the flow with `flow_hash` to `peer`, unless it is this one.
    #[inline]
    pub fn find_remote_flow_owner(&self, peer: PeerId, origin: Origin, flow_hash: u32) -> Option<usize> {
        let owner = self.rings.shards().select_flow_worker(peer, origin, flow_hash, self.worker_index);
        (owner != self.worker_index).then_some(owner)
    }

    #[inline]
    pub fn hand_off_frame(&mut self, worker: usize, kind: HandoffKind, frame: Mbuf) {
        if self.pending_handoffs[worker].kind != kind || self.pending_handoffs[worker].frames.is_full() {
            self.flush_handoff(worker);
            self.pending_handoffs[worker].kind = kind;
        }
        self.pending_handoffs[worker].frames.push(frame);
    }

    fn flush_handoff(&mut self, worker: usize) {
        let Handoff { kind, frames } = &mut self.pending_handoffs[worker];
        let frame_count = frames.len();
        if frame_count > 0 && !self.rings.enqueue_handoff(worker, *kind, std::mem::take(frames)) {
            self.drops.add(DropReason::RingFull, frame_count as u64);
        }
    }

    /// Flushes hand-offs and transmit buffers, and returns the number of frames transmitted.
    pub fn flush(&mut self) -> usize {
        (0..self.pending_handoffs.len()).for_each(|worker| self.flush_handoff(worker));
        while let Some(entry) = self.unresolved.pop_expired(self.now) {
            self.reject_packet(entry.frame, entry.origin, DropReason::NoNeighbor, Exception::NoNeighbor);
        }
        self.tx_buffers.iter_mut().map(|buffer| buffer.flush(self.now, &mut self.drops)).sum()
    }

    /// Returns the number of frames that would precede this worker's next frame on `port`.
    #[inline]
    pub fn get_backlog(&self, port: PortId) -> usize {
        self.tx_buffers[port.index()].backlog()
    }

    fn iter_free_slots(&self, role: Role, snapshot: &Snapshot) -> impl Iterator<Item = usize> {
        let ports = self.tx_buffers.iter().zip(&snapshot.ports).filter(move |(_, view)| view.role == role);
        ports.filter_map(|(buffer, _)| buffer.free_slots())
    }

    /// Returns the number of packets that sessions may deliver now. It is the maximum over the LAN ports, so that a
    /// slow port drops its own packets instead of blocking those of the others.
    #[inline]
    pub fn get_delivery_limit(&self, snapshot: &Snapshot) -> usize {
        self.iter_free_slots(Role::Lan, snapshot).max().unwrap_or(tx_buffer::CAPACITY)
    }

    /// Whether every port of `role` can accept a burst.
    #[inline]
    pub fn has_capacity_on_all(&self, role: Role, snapshot: &Snapshot) -> bool {
        self.unresolved.len() < unresolved::CAPACITY / 2
            && self.iter_free_slots(role, snapshot).all(|free_slots| free_slots > tx_buffer::CAPACITY / 2)
    }

    /// Returns whether a port has had a long backlog since the previous call.
    #[inline]
    pub fn take_backlog_flag(&mut self) -> bool {
        std::mem::take(&mut self.has_seen_backlog)
    }

    /// Whether no frame awaits resolution or transmission.
    pub fn is_drained(&self) -> bool {
        self.unresolved.len() == 0 && self.tx_buffers.iter().all(|buffer| buffer.backlog() == 0)
    }
}
