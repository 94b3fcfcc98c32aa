//! A session: the multipath protocol between this node and one peer.
//!
//! The caller passes in packets ([`Session::enqueue_packet`]) and datagrams ([`Session::handle_datagram`]). After
//! that, and at [`Session::next_timeout`], it calls [`Session::deliver_buffered`] and [`Session::prepare_transmit`]
//! once, and then [`Session::poll_transmit`] and [`Session::poll_event`] until each returns `None`.

mod bottleneck;
mod control_frames;
mod datagram_builder;
mod sendable;
mod standby;
#[cfg(test)]
mod tests;

use dpdk_prefetch::prefetch_value;
use rand::SeedableRng;
use rand::rngs::StdRng;

pub use self::bottleneck::Bottleneck;
use self::bottleneck::BottleneckTracker;
use self::control_frames::find_next_control_frame;
use self::datagram_builder::{DatagramBuilder, MAX_FEC_RATE};
use self::sendable::{SendPolicy, SendableFrames};
use self::standby::FailoverTimer;
use crate::congestion::PathShare;
use crate::crypto::PathKeys;
use crate::error::{AqmVerdict, DropCounts, SessionError};
use crate::measurement::PeerClock;
use crate::path::{Activity, Path, PathEvent, PathReport, PathSet, PortQueue, SourceAddress, Transmit};
use crate::prefetch::PrefetchDepth;
use crate::recovery::Liveness;
use crate::scheduler::{BudgetEstimator, PathRanking, PathSpan};
use crate::settings::{ClassPolicy, PathSettings, SchedulerKind, SessionSettings, TailLoss};
use crate::stream::{CopyingSink, PacketSink, PagePool, RecvStreams, SendStreams};
use crate::wire::{AckFrame, Frame, FrameReader, HEADER_LEN, KeyId, PathId, SteeringFrame, TAG_LEN};
use crate::{Duration, FlowKey, Instant, Rate};

/// Lost data is retransmitted for this long plus four RTTs. That exceeds a satellite handover or a cellular stall,
/// and still delivers nothing very stale.
const MIN_RETRANSMIT_DEADLINE: Duration = Duration::from_secs(2);
/// The peer is down once all of its paths have been down for this long.
const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// An idle session frees its tables after this long. Any lost data has expired by then.
const MEMORY_RELEASE_TIMEOUT: Duration = Duration::from_secs(15);

/// The result of an accepted datagram.
#[derive(Debug, Clone, Copy)]
pub struct Received {
    /// The path on which it arrived.
    pub path: PathId,
    /// Whether it has the path's highest packet number, so that its source is the peer's current address.
    pub is_newest: bool,
    /// Whether it validated the candidate address, which the path should now send to.
    pub validates_address: bool,
    /// Whether it has data beyond a gap.
    pub is_out_of_order: bool,
    /// The RTT that one of its ACKs measured.
    pub rtt_sample: Option<Duration>,
    /// Its steering frame. The source of such a datagram is only being tested, so it never counts as the newest.
    pub steering: Option<SteeringFrame>,
}

/// A session's state.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct SessionReport {
    /// Its scheduler.
    pub scheduler: SchedulerKind,
    /// Its response to a probe timeout.
    pub tail_loss: TailLoss,
    /// Unsent bytes.
    pub backlog: usize,
    /// What limited its sending in the last second.
    pub bottleneck: Bottleneck,
    /// Its open paths.
    pub paths: Vec<PathReport>,
}

/// The multipath protocol for one peer.
#[derive(Debug)]
pub struct Session {
    settings: SessionSettings,
    paths: PathSet,
    send_streams: SendStreams,
    recv_streams: RecvStreams,
    /// The usable paths as of the last [`Session::prepare_transmit`].
    ranking: PathRanking,
    span: PathSpan,
    failover: FailoverTimer,
    budget_estimator: BudgetEstimator,
    bottlenecks: BottleneckTracker,
    peer_clock: PeerClock,
    retransmit_deadline: Duration,
    has_unmetered_path: bool,
    /// Cleared once no control frame is due, since sending data cannot make one due.
    may_have_control_frames: bool,
    /// When a path was last alive, or `None` while the peer is down.
    last_alive_at: Option<Instant>,
    /// When a packet last entered or left, or the first path was opened.
    last_packet_at: Instant,
    /// The value of `last_packet_at` when the idle memory was last released.
    released_after: Instant,
    /// What the pool has charged for the tables.
    charged_bytes: usize,
    rng: Box<StdRng>,
}

impl Session {
    /// Creates a session without paths. The secret `seed` makes its address challenges unpredictable.
    pub fn new(seed: [u8; 32]) -> Self {
        let settings = SessionSettings::default();
        Self {
            settings,
            paths: PathSet::default(),
            send_streams: SendStreams::default(),
            recv_streams: RecvStreams::default(),
            ranking: PathRanking::new(settings.scheduler),
            span: PathSpan::default(),
            failover: FailoverTimer::default(),
            budget_estimator: BudgetEstimator::default(),
            bottlenecks: BottleneckTracker::default(),
            peer_clock: PeerClock::default(),
            retransmit_deadline: MIN_RETRANSMIT_DEADLINE,
            has_unmetered_path: false,
            may_have_control_frames: false,
            last_alive_at: None,
            last_packet_at: Instant::ZERO,
            released_after: Instant::NEVER,
            charged_bytes: 0,
            rng: Box::new(StdRng::from_seed(seed)),
        }
    }

    /// Applies new settings.
    pub fn apply_settings(&mut self, settings: SessionSettings) {
        if std::mem::replace(&mut self.settings, settings).scheduler != settings.scheduler {
            self.ranking = PathRanking::new(settings.scheduler);
        }
    }

    /// Sets the policies of up to [`crate::MAX_CLASSES`] traffic classes.
    pub fn set_classes(&mut self, policies: &[ClassPolicy]) {
        self.send_streams.set_classes(policies);
    }

    /// Opens or rekeys a path whose port sends datagrams of up to `max_datagram_len` bytes.
    ///
    /// The responder's keys are confirmed by the handshake, and are used at once. The initiator sends with its keys
    /// only after it has received a datagram under them.
    pub fn install_keys(
        &mut self,
        now: Instant,
        keys: PathKeys,
        is_confirmed: bool,
        settings: PathSettings,
        max_datagram_len: usize,
    ) {
        if self.paths.is_empty() {
            self.last_packet_at = now;
        }
        self.paths.install_keys(now, keys, is_confirmed, settings, max_datagram_len);
    }

    /// Couples a path with the same path of the session's other shards.
    pub fn share_path(&mut self, id: PathId, share: Box<PathShare>) {
        self.paths.share_path(id, share);
    }

    /// Closes a path. Its data in flight is retransmitted on the others.
    pub fn close_path(&mut self, now: Instant, id: PathId, pool: &mut PagePool) {
        self.paths.close_path(now, id, &mut self.send_streams, pool);
        self.ranking.update([]);
    }

    /// Takes the source address of a path's newest datagram. A candidate address gets only challenges until it has
    /// answered one (RFC 9000, section 9.3), so neither the peer nor a copied datagram can redirect or stall the path.
    pub fn on_source_address(&mut self, now: Instant, id: PathId, source: SourceAddress) {
        if let Some(index) = self.paths.find_index(id) {
            self.paths[index].on_source_address(now, source, &mut self.rng);
        }
    }

    /// Prefetches what [`Session::enqueue_packet`] needs for a packet of `len` bytes.
    #[inline]
    pub fn prefetch_for_packet(&self, depth: PrefetchDepth, flow: FlowKey, len: usize) {
        if depth == PrefetchDepth::Inline {
            prefetch_value(&self.last_alive_at);
            prefetch_value(&self.last_packet_at);
        }
        self.send_streams.prefetch_for_packet(depth, flow, len);
    }

    /// Prefetches what receiving and transmitting datagrams need.
    #[inline]
    pub fn prefetch_for_datagrams(&self, depth: PrefetchDepth, is_receiving: bool) {
        match depth {
            PrefetchDepth::Inline => return prefetch_value(self),
            PrefetchDepth::Direct => {
                prefetch_value::<[Path]>(&self.paths);
                prefetch_value(&self.ranking[..]);
            }
            PrefetchDepth::Indirect => self.paths.iter().for_each(|path| path.prefetch_heap(is_receiving)),
        }
        self.send_streams.prefetch_for_datagrams(depth, is_receiving);
        if is_receiving && depth == PrefetchDepth::Direct {
            self.recv_streams.prefetch_offsets();
        }
    }

    /// Buffers a packet of `flow`, in `class` if it has one. If active queue management would
    /// drop the packet, `try_mark` may mark it instead, and returns whether to keep it.
    #[inline(always)]
    pub fn enqueue_packet(
        &mut self,
        now: Instant,
        flow: FlowKey,
        class: Option<usize>,
        packet: &mut [u8],
        pool: &mut PagePool,
        try_mark: impl FnOnce(AqmVerdict, &mut [u8]) -> bool,
    ) -> Result<(), SessionError> {
        self.last_alive_at.ok_or(SessionError::PeerDown)?;
        if class
            .is_some_and(|class| !self.has_unmetered_path && self.send_streams.class_policy(class).unmetered)
        {
            return Err(SessionError::OnlyMetered);
        }
        self.last_packet_at = now;
        self.send_streams.enqueue_packet(now, flow, class, packet, pool, try_mark)
    }

    /// Decrypts a datagram in place, and passes the packets that it completes to `sink`. Nothing changes unless the
    /// datagram is authentic.
    pub fn handle_datagram(
        &mut self,
        now: Instant,
        datagram: &mut [u8],
        pool: &mut PagePool,
        sink: &mut impl PacketSink,
    ) -> Result<Received, SessionError> {
        let key_id = KeyId::from_datagram(datagram).ok_or(SessionError::UnknownKey)?;
        let index = self.paths.find_index(key_id.path()).ok_or(SessionError::UnknownKey)?;
        let len = datagram.len();
        let decrypted = self.paths[index].decrypt(now, key_id, datagram)?;
        if decrypted.confirms_keys {
            self.paths.share_initial_windows();
        }

        let (mut frames, prior_out_of_order) =
            (FrameReader::new(decrypted.payload), self.recv_streams.out_of_order_count());
        let (mut has_data, mut has_ping, mut validates_address, mut rtt_sample) = (false, false, false, None);
        let (mut steering, mut has_symbol) = (None, false);
        loop {
            while let Some((header, data)) = frames.next_stream_frame() {
                self.recv_streams.on_stream_frame(header, data, pool, sink)?;
                has_data = true;
            }
            let Some(frame) = frames.next() else { break };
            match frame.map_err(|_| SessionError::Malformed)? {
                Frame::Ping => has_ping = true,
                Frame::Ack(ack) => rtt_sample = self.on_ack_frame(now, ack, pool)?.or(rtt_sample),
                Frame::MaxData(limit) => self.send_streams.on_max_data(limit),
                Frame::PathChallenge(token) => self.paths[index].on_path_challenge(token),
                Frame::PathResponse(token) => validates_address |= self.paths[index].on_path_response(token),
                Frame::Steering(frame) => steering = Some(frame),
                Frame::EcnCount(id, count) => {
                    let index = self.paths.find_index(id).ok_or(SessionError::Malformed)?;
                    self.paths[index].on_ecn_count(now, count);
                }
                Frame::DeliveryReport(report) => self.send_streams.on_delivery_report(now, report),
                frame @ (Frame::FecSource(..) | Frame::FecRepair(..)) => {
                    // A datagram has one symbol, which bounds the work that it causes.
                    if !std::mem::replace(&mut has_symbol, true) {
                        self.on_fec_frame(index, frame, pool, sink);
                    }
                }
                Frame::Unknown => {}
            }
        }
        has_data |= has_symbol;
        if has_data {
            self.last_packet_at = now;
        }
        self.paths[index].on_datagram_accepted(now, decrypted.number, len, has_data, has_ping);
        let is_out_of_order = self.recv_streams.out_of_order_count() > prior_out_of_order;
        Ok(Received {
            path: key_id.path(),
            is_newest: decrypted.is_newest && steering.is_none(),
            validates_address,
            is_out_of_order,
            rtt_sample,
            steering,
        })
    }

    /// Passes a symbol to the decoder of the path at `index`, and handles the stream frames that it recovers.
    #[inline(never)]
    fn on_fec_frame(&mut self, index: usize, frame: Frame, pool: &mut PagePool, sink: &mut impl PacketSink) {
        let Some(decoder) = self.paths[index].get_fec_decoder(pool) else { return };
        let on_recovered = |symbol: &[u8]| {
            let mut frames = FrameReader::new(symbol);
            // A frame that is refused here is unacknowledged, and will be retransmitted.
            while let Some((header, data)) = frames.next_stream_frame()
                && self.recv_streams.on_stream_frame(header, data, pool, &mut CopyingSink(sink)).is_ok()
            {
            }
        };
        match frame {
            Frame::FecSource(id, frames) => decoder.on_source(id, frames, on_recovered),
            Frame::FecRepair(id, symbol) => decoder.on_repair(id, symbol, on_recovered),
            _ => {}
        }
    }

    /// Reports that an accepted datagram of the path `id` had the ECN mark Congestion Experienced in its IP header.
    pub fn on_marked_datagram(&mut self, id: PathId) {
        if let Some(index) = self.paths.find_index(id) {
            self.paths[index].on_marked_datagram();
        }
    }

    /// Returns the latest RTT if the frame acknowledged new packets.
    fn on_ack_frame(
        &mut self,
        now: Instant,
        frame: AckFrame,
        pool: &mut PagePool,
    ) -> Result<Option<Duration>, SessionError> {
        let index = self.paths.find_index(frame.path()).ok_or(SessionError::Malformed)?;
        let (increase, path) = (self.paths.compute_increase(index), &mut self.paths[index]);
        if !path.on_ack_frame(now, frame, increase, &mut self.peer_clock, &mut self.send_streams, pool)? {
            return Ok(None);
        }
        self.last_alive_at = Some(now);
        let (rtt, min_rtt) = (path.subflow().estimates().rtt.latest, path.subflow().estimates().min_rtt);
        self.ranking.on_rtt_sample(index, rtt, path.port_delay());
        // What another path would deliver sooner is offered to it.
        let alternative = self.ranking.iter().find(|candidate| candidate.index != index);
        path.subflow_mut()
            .mark_excess_for_reinjection(alternative.map_or(Duration::MAX, |other| other.rtt.mean + min_rtt));
        Ok(Some(rtt))
    }

    /// Delivers the packets that `sink` had no capacity for, and those behind a gap that has timed out.
    #[inline]
    pub fn deliver_buffered(&mut self, now: Instant, pool: &mut PagePool, sink: &mut impl PacketSink) {
        self.recv_streams.deliver_buffered(now, self.retransmit_deadline * 2, pool, sink);
    }

    /// Sets how long this session has waited for others. The pacers recover that time, which would otherwise be
    /// measured as lower capacity.
    #[inline]
    pub fn set_scheduling_delay(&mut self, delay: Duration) {
        self.paths.iter_mut().for_each(|path| path.subflow_mut().set_scheduling_delay(delay));
        self.send_streams.set_scheduling_delay(delay);
    }

    /// Handles the timers and ranks the paths, given the state of each path's port.
    pub fn prepare_transmit(
        &mut self,
        now: Instant,
        pool: &mut PagePool,
        mut get_port_queue: impl FnMut(PathId) -> PortQueue,
    ) {
        self.failover.update(now, &self.paths);
        self.paths.handle_timeouts(now, self.settings.tail_loss, &mut self.send_streams, pool);
        for index in 0..self.paths.len() {
            let activity = match self.failover.can_enter_standby(now, &self.paths[index], &self.paths) {
                true => Activity::Standby,
                false => Activity::LastPacketAt(self.last_packet_at),
            };
            let port = get_port_queue(self.paths[index].id());
            self.paths[index].set_conditions(activity, port);
        }
        self.rank_paths(now);

        let live_paths = self.paths.iter().filter(|path| path.liveness() != Liveness::Down);
        let max_rtt = live_paths.clone().map(|path| path.subflow().estimates().rtt_with_ack_delay.mean).max();
        self.has_unmetered_path = live_paths
            .into_iter()
            .any(|path| !path.settings().metered && !self.failover.is_unused_backup(now, path));
        self.retransmit_deadline = MIN_RETRANSMIT_DEADLINE + max_rtt.unwrap_or_default() * 4;
        self.send_streams.handle_timeouts(now, self.retransmit_deadline, pool);
        self.may_have_control_frames = true;

        self.manage_memory(now, pool);
        if max_rtt.is_some() {
            self.last_alive_at = Some(now);
        } else if self.last_alive_at.take_if(|at| now - *at > PEER_TIMEOUT).is_some() {
            self.send_streams.abandon_all(pool);
        }
    }

    /// Frees the tables of an idle session, and charges the others to `pool`.
    fn manage_memory(&mut self, now: Instant, pool: &mut PagePool) {
        let is_idle = now - self.last_packet_at > MEMORY_RELEASE_TIMEOUT
            && std::mem::replace(&mut self.released_after, self.last_packet_at) != self.last_packet_at;
        if is_idle || pool.has_excess_tables() {
            self.send_streams.release_idle_memory();
            self.recv_streams.release_idle_memory();
        }
        if is_idle || pool.has_excess_tables() && self.is_drained() {
            self.paths.iter_mut().for_each(|path| path.release_memory(is_idle));
        }
        let path_bytes: usize = self.paths.iter().map(Path::heap_size).sum();
        let table_bytes = self.send_streams.heap_size() + self.recv_streams.heap_size() + path_bytes;
        pool.update_table_charge(&mut self.charged_bytes, table_bytes);
    }

    /// Ranks the usable paths, and sizes the queues for them.
    fn rank_paths(&mut self, now: Instant) {
        let paths =
            self.paths.iter_mut().enumerate().filter(|(_, path)| !self.failover.is_unused_backup(now, path));
        self.ranking.update(paths.filter_map(|(index, path)| path.create_candidate(now, index)));
        self.span.update(now, &self.ranking, self.settings.scheduler == SchedulerKind::QueueAware);
        if let Some(budget) = self.budget_estimator.compute_budget(now, &self.ranking) {
            let max_rtt = self.ranking.included().map(|candidate| candidate.rtt.mean).max();
            self.send_streams.set_queue_budget(now, budget, max_rtt.unwrap_or_default());
        }
        let max_payload_len =
            self.ranking.included().map(|candidate| candidate.packet_size - HEADER_LEN - TAG_LEN).min();
        // The fast path can neither protect a flow nor shape it.
        let needs_fair_queue = self.span.is_holding()
            || self.span.send_rate() < MAX_FEC_RATE
                && self.ranking.first().is_some_and(|best| self.paths[best.index].needs_fec());
        let total_rate = if needs_fair_queue { Rate::ZERO } else { self.ranking.total_rate() };
        self.send_streams.set_path_limits(total_rate, max_payload_len.unwrap_or(0));
        for candidate in self.ranking.iter() {
            let has_backlog = self.send_streams.backlog() > self.ranking[0].window / 8;
            // The best path measures itself with data.
            let send_rate =
                if candidate.index == self.ranking[0].index { Rate::ZERO } else { self.span.send_rate() };
            self.paths[candidate.index].update_padding(now, candidate.is_excluded(), has_backlog, send_rate);
        }
    }

    /// Writes the next datagram to `buffer`, which must hold the largest datagram of any path.
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        pool: &mut PagePool,
        buffer: &mut [u8],
    ) -> Option<Transmit> {
        while let Some((index, sendable)) = self.select_path(now) {
            if self.may_have_control_frames
                && let Some(transmit) = self.paths[index].poll_dedicated_datagram(now, buffer)
            {
                return Some(transmit);
            }
            let Self { paths, ranking, span, send_streams, recv_streams, .. } = self;
            let builder =
                DatagramBuilder { now, index, paths, ranking, span, send_streams, recv_streams, pool };
            if let Some(transmit) = builder.build(sendable, buffer) {
                return Some(transmit);
            }
        }
        self.paths
            .iter_mut()
            .filter(|path| path.has_port_capacity())
            .for_each(|path| path.subflow_mut().on_idle(now));
        self.bottlenecks.record(now, Bottleneck::diagnose(&self.send_streams, &self.paths, &self.ranking));
        None
    }

    /// Writes a datagram with only `frame` to `buffer`, unless the path cannot send now. It is never retransmitted.
    pub fn build_steering_datagram(
        &mut self,
        now: Instant,
        id: PathId,
        frame: SteeringFrame,
        buffer: &mut [u8],
    ) -> Option<Transmit> {
        let index = self.paths.find_index(id)?;
        self.paths[index].build_steering_datagram(now, frame, buffer)
    }

    /// Returns the path of the next datagram: one with a control frame that is due, or else the best with data to send.
    #[inline]
    fn select_path(&mut self, now: Instant) -> Option<(usize, SendableFrames)> {
        if self.may_have_control_frames
            && let Some((_, index)) =
                find_next_control_frame(now, &self.paths, &self.ranking).filter(|&(at, _)| at <= now)
        {
            let sendable =
                self.ranking.find_rank(index).map(|rank| self.send_policy(now).find_sendable_now(rank));
            return Some((index, sendable.unwrap_or_default()));
        }
        self.may_have_control_frames = false;
        let policy = self.send_policy(now);
        let mut choices = self
            .ranking
            .iter()
            .enumerate()
            .map(|(rank, candidate)| (candidate.index, policy.find_sendable_now(rank)));
        policy.find_narrow_path().or_else(|| choices.find(|(_, sendable)| !sendable.is_empty()))
    }

    #[inline]
    fn send_policy(&self, now: Instant) -> SendPolicy<'_> {
        SendPolicy {
            now,
            paths: &self.paths,
            ranking: &self.ranking,
            span: &self.span,
            streams: &self.send_streams,
        }
    }

    /// Returns the next event for the handshake layer.
    pub fn poll_event(&mut self, now: Instant) -> Option<(PathId, PathEvent)> {
        self.paths.iter_mut().find_map(|path| path.poll_event(now))
    }

    /// When to call [`Session::prepare_transmit`] again, unless a packet or a datagram arrives first.
    pub fn next_timeout(&self, now: Instant) -> Instant {
        let control_frame_at =
            find_next_control_frame(now, &self.paths, &self.ranking).map_or(Instant::NEVER, |(at, _)| at);
        let timeout = self.paths.iter().fold(
            control_frame_at.min(self.recv_streams.next_timeout()).min(self.send_streams.next_timeout(now)),
            |timeout, path| {
                let failover_at = if self.failover.is_unused_backup(now, path) {
                    self.failover.deadline()
                } else {
                    Instant::NEVER
                };
                timeout.min(path.next_timeout()).min(failover_at)
            },
        );
        self.send_policy(now).find_next_send_time(timeout)
    }

    /// Whether a path's port is full. If so, transmit again when it may have drained.
    pub fn is_port_blocked(&self) -> bool {
        self.paths.iter().any(|path| !path.has_port_capacity() && path.has_send_keys())
    }

    /// Whether complete packets are waiting for the sink.
    #[inline]
    pub fn has_undelivered(&self) -> bool {
        self.recv_streams.has_undelivered()
    }

    /// Whether the backlog keeps every path busy, so that a source which can pause should.
    pub fn is_saturated(&self) -> bool {
        const MARGIN: usize = 128 << 10;
        self.send_streams.backlog()
            > MARGIN + self.ranking.included().map(|candidate| candidate.min_backlog).max().unwrap_or(0)
    }

    /// Whether the peer has acknowledged every packet.
    pub fn is_drained(&self) -> bool {
        self.send_streams.is_fully_acked()
    }

    /// Returns the drops since the last call.
    pub fn take_drop_counts(&mut self) -> DropCounts {
        let drops = self.send_streams.take_drop_counts();
        DropCounts { expired: drops.expired + self.recv_streams.take_expired_gap_count(), ..drops }
    }

    /// Describes the session's state.
    pub fn create_report(&self) -> SessionReport {
        let paths = self.paths.iter().enumerate().filter_map(|(index, path)| {
            let is_excluded =
                self.ranking.find_rank(index).is_some_and(|rank| self.ranking[rank].is_excluded());
            path.create_report(self.paths.compute_increase(index).friendliness(), is_excluded)
        });
        let SessionSettings { scheduler, tail_loss } = self.settings;
        let (backlog, bottleneck) = (self.send_streams.backlog(), self.bottlenecks.dominant());
        SessionReport { scheduler, tail_loss, backlog, bottleneck, paths: paths.collect() }
    }

    /// Ends the session, and returns its pages to `pool`.
    pub fn close(mut self, pool: &mut PagePool) -> DropCounts {
        self.send_streams.close(pool);
        self.recv_streams.close(pool);
        pool.update_table_charge(&mut self.charged_bytes, 0);
        self.take_drop_counts()
    }
}
