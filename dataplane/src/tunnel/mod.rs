//! A worker's sessions: their state, their timers, and the order in which they run.

pub(crate) mod path;
mod port_search;

use std::collections::VecDeque;
use std::sync::Arc;

use braid_transport::{
    DropCounts, Duration, FlowKey, Instant, PagePool, PathId, PrefetchDepth, Session, ShardId,
};
use dpdk_prefetch::prefetch_value;

use self::path::PathBinding;
use crate::channel::messages::{PathInstall, PeerReport};
use crate::id::PeerId;
use crate::tables::classes::TrafficClass;
use crate::tables::snapshot::Snapshot;

/// The minimum interval between timer scans, per session. It limits scanning to 2 % of the time.
const SCAN_INTERVAL_PER_SESSION: Duration = Duration::from_nanos(50);
/// This many sessions stay in the L2 cache, so prefetching them would only cost time.
const MAX_CACHED_SESSIONS: usize = 16;
/// The table is saturated once more than one in this many sessions is.
const SATURATION_DIVISOR: usize = 16;
/// The delay before a session that is blocked by a full port runs again.
const RETRY_INTERVAL: Duration = Duration::from_micros(20);
/// How often unused session memory is returned to the system.
const TRIM_INTERVAL: Duration = Duration::from_secs(30);

/// A session, with what the tunnel stages need beside it. The private fields are the table's.
pub(crate) struct Tunnel {
    pub session: Session,
    pub shard: ShardId,
    pub classes: Arc<[TrafficClass]>,
    /// Indexed by [`PathId`].
    pub paths: [Option<Box<PathBinding>>; PathId::COUNT],
    is_saturated: bool,
    is_in_blocked_queue: bool,
}

impl Tunnel {
    #[inline]
    pub fn prefetch_for_packet(&self, depth: PrefetchDepth, flow: FlowKey, len: usize) {
        if depth == PrefetchDepth::Inline {
            prefetch_value(&self.classes);
        }
        self.session.prefetch_for_packet(depth, flow, len);
    }

    #[inline]
    pub fn prefetch_for_datagrams(&self, depth: PrefetchDepth, is_receiving: bool) {
        match depth {
            PrefetchDepth::Inline => return prefetch_value(self),
            PrefetchDepth::Direct => self.paths.iter().flatten().for_each(|path| prefetch_value(&**path)),
            PrefetchDepth::Indirect => {}
        }
        self.session.prefetch_for_datagrams(depth, is_receiving);
    }
}

/// A tunnel, with what scheduling it needs. A hub's slots fit the cache, whereas its tunnels do not.
struct Slot {
    tunnel: Box<Tunnel>,
    peer: PeerId,
    /// When it entered [`TunnelTable::run_queue`], if it is there.
    runnable_since: Option<Instant>,
}

pub(crate) struct TunnelTable {
    /// Indexed by [`PeerId`].
    slots: Vec<Option<Slot>>,
    pages: PagePool,
    memory_limit: usize,
    run_queue: VecDeque<PeerId>,
    /// Sessions that are blocked by a full port. The head runs first in each iteration until it makes progress, so
    /// that the busiest session does not take every slot that becomes free.
    blocked_queue: VecDeque<PeerId>,
    /// Each session's next timeout. Scanning this is cheaper than a heap that every iteration would update.
    deadlines: Vec<Instant>,
    /// A lower bound of `deadlines`.
    earliest_deadline: Instant,
    next_scan_time: Instant,
    next_trim_time: Instant,
    saturated_count: usize,
}

impl TunnelTable {
    /// `memory_limit` is the number of bytes that the sessions of all workers together may allocate.
    pub fn new(memory_limit: usize) -> Self {
        Self {
            slots: Vec::new(),
            pages: PagePool::new(memory_limit),
            memory_limit,
            run_queue: VecDeque::new(),
            blocked_queue: VecDeque::new(),
            deadlines: Vec::new(),
            earliest_deadline: Instant::NEVER,
            next_scan_time: Instant::ZERO,
            next_trim_time: Instant::ZERO,
            saturated_count: 0,
        }
    }

    /// Returns the tunnel to `peer` for modification, and schedules it to run.
    #[inline]
    pub fn activate_tunnel(&mut self, peer: PeerId, now: Instant) -> Option<(&mut Tunnel, &mut PagePool)> {
        let slot = self.slots.get_mut(peer.index())?.as_mut().filter(|slot| slot.peer == peer)?;
        if slot.runnable_since.is_none() {
            slot.runnable_since = Some(now);
            self.run_queue.push_back(peer);
        }
        Some((&mut slot.tunnel, &mut self.pages))
    }

    /// Calls `prefetch` at each depth for each of `items`, with the tunnel at its index.
    #[inline(always)]
    pub fn prefetch_tunnels<T>(
        &self,
        items: impl Iterator<Item = (usize, T)> + Clone,
        prefetch: impl Fn(&Tunnel, PrefetchDepth, T),
    ) {
        if self.slots.len() <= MAX_CACHED_SESSIONS {
            return;
        }
        for depth in PrefetchDepth::ALL {
            for (index, item) in items.clone() {
                if let Some(Some(slot)) = self.slots.get(index) {
                    prefetch(&slot.tunnel, depth, item);
                }
            }
        }
    }

    /// Prefetches the first `count` sessions of the run queue.
    #[inline]
    pub fn prefetch_runnable(&self, count: usize) {
        let indices = self.run_queue.iter().take(count).map(|peer| (peer.index(), ()));
        self.prefetch_tunnels(indices, |tunnel, depth, ()| tunnel.prefetch_for_datagrams(depth, false));
    }

    /// Returns the peer that has a session at `index`.
    #[inline]
    pub fn find_peer(&self, index: usize) -> Option<PeerId> {
        Some(self.slots.get(index)?.as_ref()?.peer)
    }

    pub fn install_path(&mut self, install: PathInstall, now: Instant, snapshot: &Snapshot) {
        let (peer, address, classes) = (install.peer, install.address, install.classes.clone());
        let slot_count = self.slots.len().max(peer.index() + 1);
        self.slots.resize_with(slot_count, || None);
        self.deadlines.resize(slot_count, Instant::NEVER);
        self.run_queue.reserve(slot_count);
        self.blocked_queue.reserve(slot_count);
        self.slots[peer.index()].get_or_insert_with(|| {
            let tunnel = Box::new(Tunnel {
                session: Session::new(install.seed),
                shard: install.keys.local_id().shard(),
                classes: classes.clone(),
                paths: Default::default(),
                is_saturated: false,
                is_in_blocked_queue: false,
            });
            Slot { tunnel, peer, runnable_since: None }
        });
        let Some((tunnel, _)) = self.activate_tunnel(peer, now) else { return };
        let max_datagram_len = snapshot.get_port(address.port).mtu - address.encapsulation.overhead();
        let path = install.keys.path();
        let previous = tunnel.paths[path.index()].take().map(|binding| *binding);
        tunnel.paths[path.index()] = Some(Box::new(PathBinding::new(&install, previous)));
        tunnel.session.apply_settings(install.session);
        tunnel.session.set_classes(&Vec::from_iter(classes.iter().map(|class| class.treatment)));
        tunnel.classes = classes;
        tunnel.session.install_keys(
            now,
            install.keys,
            install.is_responder,
            install.settings,
            max_datagram_len,
        );
        if let Some(share) = install.share {
            tunnel.session.share_path(path, share);
        }
    }

    pub fn close_path(&mut self, peer: PeerId, path: PathId, now: Instant) {
        if let Some((tunnel, pages)) = self.activate_tunnel(peer, now) {
            tunnel.session.close_path(now, path, pages);
        }
    }

    /// Returns the counts of the packets that the session had buffered.
    pub fn close_session(&mut self, peer: PeerId) -> Option<DropCounts> {
        let tunnel = self.slots.get_mut(peer.index())?.take()?.tunnel;
        self.saturated_count -= usize::from(tunnel.is_saturated);
        self.deadlines[peer.index()] = Instant::NEVER;
        self.run_queue.retain(|&other| other != peer);
        self.blocked_queue.retain(|&other| other != peer);
        Some(tunnel.session.close(&mut self.pages))
    }

    /// The earliest time at which a session has to run.
    #[inline]
    pub fn next_deadline(&self) -> Instant {
        if self.run_queue.is_empty() {
            self.earliest_deadline.max(self.next_scan_time)
        } else {
            Instant::ZERO
        }
    }

    /// Schedules the sessions whose timers have expired, and returns the number of runnable sessions.
    #[inline]
    pub fn schedule_sessions(&mut self, now: Instant) -> usize {
        if now >= self.earliest_deadline.max(self.next_scan_time) {
            self.scan_timers(now);
        }
        if let Some(&head) = self.blocked_queue.front() {
            self.activate_tunnel(head, now);
            self.run_queue.retain(|&other| other != head);
            self.run_queue.push_front(head);
        }
        self.run_queue.len()
    }

    fn scan_timers(&mut self, now: Instant) {
        self.earliest_deadline = Instant::NEVER;
        self.next_scan_time = now + SCAN_INTERVAL_PER_SESSION * self.deadlines.len() as u64;
        for index in 0..self.deadlines.len() {
            let deadline = self.deadlines[index];
            if deadline > now {
                self.earliest_deadline = self.earliest_deadline.min(deadline);
            } else if let Some(peer) = self.find_peer(index) {
                self.activate_tunnel(peer, now);
            }
        }
        if now >= self.next_trim_time {
            self.pages.shrink_free_list();
            self.next_trim_time = now + TRIM_INTERVAL;
        }
    }

    /// Removes the head of the run queue. The caller must pass it to [`Self::run_session`].
    #[inline]
    pub fn pop_runnable(&mut self) -> Option<PeerId> {
        self.run_queue.pop_front()
    }

    /// Calls `transmit` on the tunnel to `peer`, reschedules the tunnel, and returns the number of datagrams that
    /// `transmit` reports. `has_delivered` is whether the session has just delivered buffered packets.
    #[inline]
    pub fn run_session(
        &mut self,
        peer: PeerId,
        now: Instant,
        has_delivered: bool,
        transmit: impl FnOnce(&mut Tunnel, &mut PagePool) -> usize,
    ) -> usize {
        let Some(Slot { tunnel, runnable_since, .. }) = &mut self.slots[peer.index()] else { return 0 };
        tunnel.session.set_scheduling_delay(now - runnable_since.take().unwrap_or(now));
        let sent_count = transmit(tunnel, &mut self.pages);

        let session = &mut tunnel.session;
        let is_blocked = session.is_port_blocked() || session.has_undelivered();
        let deadline =
            session.next_timeout(now).min(if is_blocked { now + RETRY_INTERVAL } else { Instant::NEVER });
        self.deadlines[peer.index()] = deadline;
        self.earliest_deadline = self.earliest_deadline.min(deadline);

        self.saturated_count -= usize::from(tunnel.is_saturated);
        tunnel.is_saturated = session.is_saturated();
        self.saturated_count += usize::from(tunnel.is_saturated);

        let has_progressed =
            !is_blocked || if session.has_undelivered() { has_delivered } else { sent_count > 0 };
        if self.blocked_queue.pop_front_if(|head| *head == peer && has_progressed).is_some() {
            tunnel.is_in_blocked_queue = false;
        }
        if is_blocked && !tunnel.is_in_blocked_queue {
            tunnel.is_in_blocked_queue = true;
            self.blocked_queue.push_back(peer);
        }
        sent_count
    }

    /// Whether lossless sources must wait. A few slow sessions do not block the others while memory is available.
    pub fn is_saturated(&self) -> bool {
        self.saturated_count * SATURATION_DIVISOR > self.deadlines.len()
            || self.saturated_count > 0 && self.pages.is_under_pressure()
    }

    /// Takes the bytes that the other workers' sessions have allocated, and returns those of this table's.
    #[inline]
    pub fn share_memory(&mut self, foreign_bytes: usize) -> usize {
        self.pages.set_limit(self.memory_limit.saturating_sub(foreign_bytes));
        self.pages.allocated_bytes()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.pages.used_bytes()
    }

    pub fn is_drained(&self) -> bool {
        let mut sessions = self.slots.iter().flatten().map(|slot| &slot.tunnel.session);
        sessions.all(|session| session.is_drained() && !session.has_undelivered())
    }

    pub fn create_reports(&self) -> Vec<PeerReport> {
        let create_report = |Slot { tunnel, peer, .. }: &Slot| {
            let session = tunnel.session.create_report();
            let get_address = |id: PathId| Some((id, *tunnel.paths[id.index()].as_ref()?.address()));
            let addresses = session.paths.iter().filter_map(|path| get_address(path.id)).collect();
            PeerReport { peer: *peer, session, addresses }
        };
        self.slots.iter().flatten().map(create_report).collect()
    }
}
