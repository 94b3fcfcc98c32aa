//! One path: its keys, packet numbers, MTU and timers.

use std::collections::VecDeque;

use rand::RngExt;

use super::bandwidth_probe::BandwidthProbe;
use super::chunk_log::{ChunkLog, SentContents};
use super::ecn::EcnCounts;
use super::events::{EventState, PathEvent};
use super::health::PathHealth;
use super::mtu::MtuSearch;
use super::pending_acks::{AckRoute, Arrival, PendingAcks};
use super::rate_meter::RateMeter;
use super::report::{PathReport, PathState};
use super::validation::{AddressValidation, SourceAddress};
use crate::congestion::{CoupledIncrease, create_controller};
use crate::crypto::{KeyRing, PathKeys};
use crate::error::SessionError;
use crate::fec::{FecDecoder, FecEncoder};
use crate::measurement::PeerClock;
use crate::recovery::{Liveness, PacketKind, PacketOutcome, ReceivedPackets, Subflow};
use crate::scheduler::Candidate;
use crate::settings::{ControllerKind, Group, PathRole, PathSettings, TailLoss};
use crate::stream::{Chunk, FrameRange, PagePool, RetransmitTarget, SendStreams};
use crate::wire::{
    AckFrame, FrameWriter, HEADER_LEN, KeyId, PathId, Payload, SteeringFrame, TAG_LEN, expand_truncated,
};
use crate::{Duration, Instant, Rate};

/// While data is waiting, a path is measured up to this multiple of the send rate. The scheduler excludes a path that
/// is narrower than another by a similar ratio.
const MAX_WARM_UP_RATIO: f64 = 32.0;
/// ECT(0) (RFC 3168).
const ECN_CAPABLE: u8 = 0b10;

/// The transmit queue of a path's port.
#[derive(Debug, Clone, Copy, Default)]
pub struct PortQueue {
    /// The frames that the device has not taken yet.
    pub queued_frames: usize,
    /// How many more frames the session may add.
    pub free_slots: usize,
}

/// A datagram to send.
#[derive(Debug, Clone, Copy)]
pub struct Transmit {
    /// The path to send it on.
    pub path: PathId,
    /// Its length, at the front of the caller's buffer.
    pub len: usize,
    /// Whether it goes to the path's candidate address instead of the validated one.
    pub is_challenge: bool,
    /// Whether it may go without a UDP checksum, where the network layer allows that.
    pub may_omit_checksum: bool,
    /// The DSCP and ECN fields of its IP header.
    pub traffic_class: u8,
}

/// Bounds on the keepalive interval, which is otherwise the time for which the session has been idle. The lower one
/// keeps an unused path's liveness and delay current. The upper one holds a NAT mapping open, which lasts 30 s or more.
const KEEPALIVE_INTERVAL: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(15));

/// How current a path's liveness and delay must be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    /// The session last carried a packet at this time.
    LastPacketAt(Instant),
    /// The path is an overflow or backup path that is not needed.
    Standby,
}

/// An authenticated datagram.
#[derive(Debug)]
pub(crate) struct Decrypted<'a> {
    pub payload: &'a [u8],
    pub number: u64,
    pub is_newest: bool,
    /// Whether it was the peer's first use of new keys.
    pub confirms_keys: bool,
}

#[derive(Debug)]
pub(crate) struct Path {
    id: PathId,
    settings: PathSettings,
    /// The lowest index of the paths that were found to share its bottleneck.
    detected_group: Option<u8>,
    keys: KeyRing,
    subflow: Subflow<SentContents>,
    chunk_log: ChunkLog,
    mtu: MtuSearch,
    port: PortQueue,
    received: ReceivedPackets,
    receive_meter: RateMeter,
    pending_acks: PendingAcks,
    activity: Activity,
    /// When data last crossed the path in either direction.
    last_data_at: Option<Instant>,
    last_ack_eliciting_at: Instant,
    /// The probes to send at once. All but the last retransmit the newest data.
    pending_probes: u8,
    validation: AddressValidation,
    /// The token of a PATH_CHALLENGE that has yet to be answered.
    pending_response: Option<u64>,
    bandwidth_probe: BandwidthProbe,
    /// Whether it sends padding when it has no data.
    needs_padding: bool,
    health: PathHealth,
    ecn: EcnCounts,
    fec_encoder: Option<Box<FecEncoder>>,
    fec_decoder: Option<Box<FecDecoder>>,
    events: EventState,
}

impl Path {
    pub(super) fn new(id: PathId, max_datagram_len: usize) -> Self {
        let (mtu, settings) = (MtuSearch::new(max_datagram_len), PathSettings::default());
        Self {
            id,
            settings,
            detected_group: None,
            keys: KeyRing::default(),
            subflow: Subflow::new(create_controller(settings.controller), mtu.size()),
            chunk_log: ChunkLog::default(),
            mtu,
            port: PortQueue::default(),
            received: ReceivedPackets::default(),
            receive_meter: RateMeter::default(),
            pending_acks: PendingAcks::default(),
            activity: Activity::LastPacketAt(Instant::ZERO),
            last_data_at: None,
            last_ack_eliciting_at: Instant::ZERO,
            pending_probes: 0,
            validation: AddressValidation::default(),
            pending_response: None,
            bandwidth_probe: BandwidthProbe::default(),
            needs_padding: false,
            health: PathHealth::default(),
            ecn: EcnCounts::default(),
            fec_encoder: None,
            fec_decoder: None,
            events: EventState::default(),
        }
    }

    pub(super) fn install_keys(
        &mut self,
        now: Instant,
        keys: PathKeys,
        is_confirmed: bool,
        settings: PathSettings,
        max_datagram_len: usize,
    ) {
        let mtu = MtuSearch::new(max_datagram_len);
        if self.mtu.port_limit() != mtu.port_limit() {
            self.mtu = mtu;
            self.subflow.set_packet_size(self.mtu.size());
        }
        if settings.controller != self.settings.controller {
            self.subflow.switch_controller(create_controller(settings.controller));
        }
        // The handshake has validated the address.
        (self.settings, self.validation) = (settings, AddressValidation::default());
        self.subflow.set_rate_limit(settings.rate_limit);
        self.keys.install(now, keys, is_confirmed);
        if is_confirmed {
            self.on_keys_confirmed(now);
        }
    }

    fn on_keys_confirmed(&mut self, now: Instant) {
        self.events.on_keys_confirmed(now);
        self.request_probe();
    }

    fn request_probe(&mut self) {
        self.pending_probes = self.pending_probes.max(1);
    }

    pub(super) fn set_detected_group(&mut self, group: Option<u8>) {
        self.detected_group = group;
    }

    /// Discards the keys, and queues the data in flight for the other paths.
    pub(super) fn close(&mut self, now: Instant, streams: &mut SendStreams, pool: &mut PagePool) {
        self.keys = KeyRing::default();
        self.reset(now, streams, pool);
    }

    /// Discards expired keys. Returns whether that has taken the path down.
    #[inline]
    pub(super) fn expire_keys(
        &mut self,
        now: Instant,
        streams: &mut SendStreams,
        pool: &mut PagePool,
    ) -> bool {
        let has_expired = self.keys.discard_expired(now);
        if has_expired {
            self.reset(now, streams, pool);
        }
        has_expired
    }

    #[cold]
    fn reset(&mut self, now: Instant, streams: &mut SendStreams, pool: &mut PagePool) {
        let controller = create_controller(self.settings.controller);
        self.process_outcomes(now, streams, pool, |subflow, report| subflow.reset(controller, report));
        self.mtu = MtuSearch::new(self.mtu.port_limit());
        self.subflow.set_packet_size(self.mtu.size());
        (self.pending_acks, self.pending_probes, self.validation) = Default::default();
    }

    /// Runs `step` on the subflow, and applies each outcome that it reports to the streams and the MTU search.
    #[inline]
    fn process_outcomes<R>(
        &mut self,
        now: Instant,
        streams: &mut SendStreams,
        pool: &mut PagePool,
        step: impl FnOnce(&mut Subflow<SentContents>, &mut dyn FnMut(PacketOutcome<SentContents>)) -> R,
    ) -> R {
        let result = step(&mut self.subflow, &mut |PacketOutcome { token, size, is_acked }| {
            if token.is_mtu_probe {
                self.mtu.on_probe_outcome(now, size, is_acked);
            } else {
                self.mtu.on_datagram_outcome(size, is_acked);
                self.health.on_packet_outcome(is_acked);
            }
            if is_acked {
                streams.on_acked(token.frames, self.chunk_log.get_chunks(token), pool);
            } else {
                streams.queue_retransmission(token.frames, self.chunk_log.get_chunks(token), None);
            }
        });
        self.chunk_log.remove_before(self.subflow.oldest_token());
        self.subflow.set_packet_size(self.mtu.size());
        result
    }

    /// Prefetches what the path's fields point to.
    #[inline]
    pub fn prefetch_heap(&self, is_receiving: bool) {
        self.keys.prefetch_newest(is_receiving);
        self.received.prefetch_ranges();
        self.chunk_log.prefetch_chunks();
        self.subflow.prefetch_heap();
    }

    /// Authenticates a datagram for key `id`, and decrypts it in place. Nothing changes if that fails.
    #[inline]
    pub fn decrypt<'a>(
        &mut self,
        now: Instant,
        id: KeyId,
        datagram: &'a mut [u8],
    ) -> Result<Decrypted<'a>, SessionError> {
        let (len, expected) = (datagram.len(), self.received.next_expected());
        let key_index = self.keys.find_keys(now, id).ok_or(SessionError::UnknownKey)?;
        let header = datagram.first_chunk::<HEADER_LEN>().map(|header| u64::from_be_bytes(*header));
        let number = header
            .and_then(|header| expand_truncated(header & 0xffff_ffff, 32, expected))
            .ok_or(SessionError::AuthenticationFailed)?;
        if self.received.is_replay(number) {
            return Err(SessionError::Replayed);
        }
        let payload =
            self.keys.open(key_index, number, datagram).ok_or(SessionError::AuthenticationFailed)?;
        self.receive_meter.add_bytes(len);
        let confirms_keys = self.keys.on_keys_used(now, key_index);
        if confirms_keys {
            self.on_keys_confirmed(now);
        }
        Ok(Decrypted { payload, number, is_newest: number >= expected, confirms_keys })
    }

    /// Records a datagram whose frames were all accepted, and schedules its acknowledgement.
    #[inline]
    pub fn on_datagram_accepted(
        &mut self,
        now: Instant,
        number: u64,
        len: usize,
        has_data: bool,
        has_ping: bool,
    ) {
        if has_data {
            self.last_data_at = Some(now);
        }
        let arrival = match number == self.received.next_expected() {
            _ if has_ping => Arrival::Ping,
            true => Arrival::InOrder,
            false => Arrival::OutOfOrder,
        };
        self.received.insert(now, number, has_data || has_ping);
        if has_data || has_ping {
            self.pending_acks.on_ack_eliciting(now, len, arrival, self.subflow.estimates().queue_delay);
        }
    }

    /// Handles an ACK frame for this path's packets. Returns whether it acknowledged new ones.
    pub fn on_ack_frame(
        &mut self,
        now: Instant,
        frame: AckFrame,
        increase: CoupledIncrease,
        clock: &mut PeerClock,
        streams: &mut SendStreams,
        pool: &mut PagePool,
    ) -> Result<bool, SessionError> {
        let ack = frame.decode(self.subflow.next_number()).ok_or(SessionError::Malformed)?;
        let compute_delay = |sent_at, rtt| clock.compute_delay(sent_at, ack.timestamp, rtt);
        Ok(self.process_outcomes(now, streams, pool, |subflow, report| {
            subflow.on_ack(now, &ack, increase, compute_delay, report)
        }))
    }

    /// Counts an accepted datagram that has arrived with an ECN mark.
    pub fn on_marked_datagram(&mut self) {
        self.ecn.on_marked_datagram();
    }

    pub fn on_ecn_count(&mut self, now: Instant, count: u16) {
        self.ecn
            .on_peer_count(count)
            .into_iter()
            .for_each(|increase| self.subflow.on_ecn_marks(now, increase));
    }

    /// Returns the decoder for the peer's symbols, unless `pool` cannot afford one.
    pub fn get_fec_decoder(&mut self, pool: &PagePool) -> Option<&mut FecDecoder> {
        if self.fec_decoder.is_none() && !pool.has_excess_tables() {
            self.fec_decoder = Some(FecDecoder::new());
        }
        self.fec_decoder.as_deref_mut()
    }

    /// Whether the path loses enough for FEC, and its bytes are free.
    #[inline]
    pub fn needs_fec(&self) -> bool {
        FecEncoder::is_needed(self.subflow.estimates().loss_rate) && !self.settings.metered
    }

    /// Starts a source symbol in `writer`. Returns where it starts, unless `pool` cannot afford an encoder.
    pub fn start_fec_source(&mut self, writer: &mut FrameWriter, pool: &PagePool) -> Option<usize> {
        if self.fec_encoder.is_none() && !pool.has_excess_tables() {
            // Packet numbers grow at least as fast as symbol ids, so the peer's window moves forward.
            self.fec_encoder = Some(FecEncoder::new(self.subflow.next_number() as u32));
        }
        self.fec_encoder.as_ref()?.write_source_id(self.mtu.size() - HEADER_LEN - TAG_LEN, writer);
        Some(writer.written())
    }

    pub fn finish_fec_source(&mut self, now: Instant, frames: &[u8]) {
        let estimates = self.subflow.estimates();
        self.fec_encoder.iter_mut().for_each(|encoder| encoder.add_source(now, frames, estimates.loss_rate));
    }

    pub fn on_source_address(&mut self, now: Instant, source: SourceAddress, rng: &mut impl RngExt) {
        self.validation.on_source_address(now, source, self.subflow.estimates().min_rtt, rng);
    }

    pub fn on_path_challenge(&mut self, token: u64) {
        self.pending_response = Some(token);
    }

    /// Returns whether `token` validates the candidate address.
    pub fn on_path_response(&mut self, token: u64) -> bool {
        let is_valid = self.validation.on_response(token);
        if is_valid {
            // The probe's acknowledgement shows what was lost at the old address.
            self.request_probe();
        }
        is_valid
    }

    /// Runs the loss detection timer, and offers an unresponsive path's data to the others.
    #[inline]
    pub(super) fn handle_timeout(
        &mut self,
        now: Instant,
        tail_loss: TailLoss,
        streams: &mut SendStreams,
        pool: &mut PagePool,
    ) {
        if now >= self.subflow.next_timeout()
            && self.process_outcomes(now, streams, pool, |subflow, report| subflow.on_timeout(now, report))
        {
            self.pending_probes = if self.liveness() == Liveness::Down {
                (self.activity != Activity::Standby).into()
            } else {
                2
            };
        }
        if self.liveness() > Liveness::PtoExpired
            || self.liveness() == Liveness::PtoExpired && tail_loss == TailLoss::Reinject
        {
            self.subflow.mark_unacked_for_reinjection(now);
        }
    }

    #[inline]
    pub fn set_conditions(&mut self, activity: Activity, port: PortQueue) {
        (self.activity, self.port) = (activity, port);
    }

    /// Describes the path to the scheduler, unless it must not carry data.
    #[inline]
    pub fn create_candidate(&mut self, now: Instant, index: usize) -> Option<Candidate> {
        (self.liveness() <= Liveness::PtoExpired).then(|| Candidate {
            is_primary: self.settings.role == PathRole::Primary && !self.is_degraded(),
            is_degraded: self.is_degraded(),
            ..Candidate::new(
                index,
                &self.subflow,
                self.port.queued_frames,
                self.receive_meter.update_rate(now),
            )
        })
    }

    /// Decides whether the path measures its capacity with padding, given whether the scheduler has excluded it,
    /// whether the session `has_backlog`, and the session's `send_rate`.
    #[inline]
    pub fn update_padding(&mut self, now: Instant, is_excluded: bool, has_backlog: bool, send_rate: Rate) {
        let (controller, is_free) = (self.subflow.controller(), !self.settings.metered);
        if is_excluded {
            self.bandwidth_probe.update(
                now,
                self.subflow.estimates().rtt.mean,
                controller.is_probing_bandwidth(),
                has_backlog,
            );
        }
        let capacity = self.subflow.capacity();
        let is_useful = if self.health.is_degraded() {
            is_excluded && send_rate > Rate::ZERO && capacity / self.health.min_capacity() < 4.0
        } else {
            // A path that has never carried data would take over with its initial window.
            self.settings.role == PathRole::Primary
                && controller.is_in_startup()
                && capacity < send_rate.mul_f64(if has_backlog { MAX_WARM_UP_RATIO } else { 1.0 })
        };
        self.needs_padding = is_excluded && self.bandwidth_probe.is_running(now)
            || is_free && (is_useful || controller.needs_full_window());
    }

    #[inline]
    pub fn needs_padding(&self) -> bool {
        self.needs_padding
    }

    /// Call this regularly if the session has a path that could replace this one.
    pub(super) fn update_health(&mut self, now: Instant) {
        let subflow = &self.subflow;
        let capacity = (!subflow.controller().is_in_startup())
            .then(|| subflow.controller().capacity(subflow.estimates()));
        let is_saturated = subflow.is_active()
            && !subflow.is_at_rate_limit()
            && (subflow.is_cwnd_limited() || subflow.estimates().has_queue());
        self.health.update(now, capacity.filter(|_| !subflow.is_at_rate_limit()), is_saturated);
    }

    /// Whether the path is alive but useless.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.health.is_degraded()
    }

    /// When the path must send a control frame of its own, other than a delayed ACK.
    #[inline]
    pub fn next_control_frame_time(&self, now: Instant) -> Instant {
        let is_due = self.pending_probes > 0
            || self.pending_response.is_some()
            || self.validation.is_challenge_due()
            || self.pending_acks.answers_ping();
        if is_due {
            now
        } else {
            self.keepalive_deadline().min(self.mtu_probe_deadline()).min(self.repair_deadline())
        }
    }

    #[inline]
    fn repair_deadline(&self) -> Instant {
        self.fec_encoder.as_ref().map_or(Instant::NEVER, |encoder| encoder.next_repair_time())
    }

    #[inline]
    fn keepalive_interval(&self) -> Duration {
        match self.activity {
            Activity::LastPacketAt(at) => {
                (self.last_ack_eliciting_at - at).clamp(KEEPALIVE_INTERVAL.0, KEEPALIVE_INTERVAL.1)
            }
            Activity::Standby => KEEPALIVE_INTERVAL.1,
        }
    }

    #[inline]
    fn keepalive_deadline(&self) -> Instant {
        self.last_ack_eliciting_at + self.keepalive_interval()
    }

    /// An unused path searches only once.
    #[inline]
    fn mtu_probe_deadline(&self) -> Instant {
        let is_unused = self.keepalive_interval() > KEEPALIVE_INTERVAL.0;
        let may_probe = self.liveness() == Liveness::Up && !(is_unused && self.mtu.has_searched());
        if may_probe { self.mtu.next_probe_at() } else { Instant::NEVER }
    }

    /// Builds an address challenge, a repair symbol or an MTU probe if one is due. None shares its datagram with data.
    #[inline]
    pub fn poll_dedicated_datagram(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Transmit> {
        if let Some(token) = self.validation.take_challenge() {
            let mut writer = self.create_writer(buffer);
            writer.write_path_challenge(token);
            // After a NAT rebinding, only this copy of the ACK reaches the peer.
            self.received.create_ack(now).into_iter().for_each(|ack| writer.write_ack(self.id, &ack));
            let payload = Payload::InPlace(writer.written());
            let transmit =
                self.seal(now, buffer, payload, PacketKind::NonAckEliciting, FrameRange::default(), false);
            return Some(Transmit { is_challenge: true, ..transmit });
        }
        if self.repair_deadline() <= now {
            let (mut writer, rtt) = (self.create_writer(buffer), self.subflow.estimates().rtt.mean);
            self.fec_encoder.as_mut()?.write_repair(now, rtt, &mut writer);
            if writer.written() > 0 {
                let payload = Payload::InPlace(writer.written());
                return Some(self.seal(now, buffer, payload, PacketKind::Data, FrameRange::default(), false));
            }
        }
        (self.mtu_probe_deadline() <= now).then(|| {
            let payload_len = self.mtu.start_probe() - HEADER_LEN - TAG_LEN;
            let mut writer = FrameWriter::new(&mut buffer[HEADER_LEN..][..payload_len]);
            writer.write_ping();
            writer.write_padding();
            // If the MTU probe is lost, the ACK of a small probe shows that.
            self.request_probe();
            self.seal(
                now,
                buffer,
                Payload::InPlace(payload_len),
                PacketKind::Probe,
                FrameRange::default(),
                true,
            )
        })
    }

    /// Builds a datagram with only `frame`, unless the path cannot send now.
    pub fn build_steering_datagram(
        &mut self,
        now: Instant,
        frame: SteeringFrame,
        buffer: &mut [u8],
    ) -> Option<Transmit> {
        (self.has_send_keys() && self.has_port_capacity()).then(|| {
            let mut writer = self.create_writer(buffer);
            writer.write_steering(frame);
            let payload = Payload::InPlace(writer.written());
            self.seal(now, buffer, payload, PacketKind::NonAckEliciting, FrameRange::default(), false)
        })
    }

    /// Returns a writer for the payload of a datagram at the front of `buffer`.
    #[inline]
    pub fn create_writer<'a>(&self, buffer: &'a mut [u8]) -> FrameWriter<'a> {
        FrameWriter::new(&mut buffer[HEADER_LEN..self.mtu.size() - TAG_LEN])
    }

    /// Writes an ACK for this path's packets into a datagram that takes `route`.
    #[inline]
    pub fn write_ack(&mut self, now: Instant, route: AckRoute, writer: &mut FrameWriter) {
        self.received.create_ack(now).into_iter().for_each(|ack| writer.write_ack(self.id, &ack));
        self.ecn.poll_count().into_iter().for_each(|count| writer.write_ecn_count(self.id, count));
        self.pending_acks.on_ack_sent(route);
    }

    /// Writes a pending PATH_RESPONSE, and a PING if one is due. Returns whether it wrote a PING.
    #[inline]
    pub fn write_control_frames(&mut self, now: Instant, writer: &mut FrameWriter) -> bool {
        self.pending_response.take().into_iter().for_each(|token| writer.write_path_response(token));
        // A keepalive that is half due joins an ACK, so that the two ends need three datagrams instead of four.
        let has_ping = self.pending_probes > 0
            || now - self.last_ack_eliciting_at
                >= self.keepalive_interval() / if writer.written() > 0 { 2 } else { 1 };
        if has_ping {
            writer.write_ping();
        }
        has_ping
    }

    /// If a probe is pending, completes it and returns true. The path has `index` in its session.
    #[inline]
    pub fn write_probe(
        &mut self,
        now: Instant,
        index: usize,
        streams: &mut SendStreams,
        writer: &mut FrameWriter,
        pool: &mut PagePool,
    ) -> bool {
        let Some(remaining) = self.pending_probes.checked_sub(1) else { return false };
        self.pending_probes = remaining;
        // A copy of the newest data recovers a tail loss in one step. The last probe stays small, in case the
        // path has stopped carrying large datagrams.
        if remaining > 0
            && let Some(tail) = self.subflow.newest_data_token()
        {
            let target = RetransmitTarget::Path(index);
            streams.clear_retransmissions(target);
            streams.queue_retransmission(tail.frames, self.chunk_log.get_chunks(tail), Some(target));
            streams.write_retransmissions(now, target, writer, self.chunk_log.appender(), pool);
            streams.clear_retransmissions(target);
        }
        true
    }

    /// Queues one packet that is marked for reinjection. Returns false if there is none.
    pub fn reinject_packet(&mut self, streams: &mut SendStreams) -> bool {
        let contents = self.subflow.pop_reinjection();
        contents
            .map(|contents| {
                streams.queue_retransmission(contents.frames, self.chunk_log.get_chunks(contents), None)
            })
            .is_some()
    }

    /// The queue to which the datagram that is being built appends its chunks.
    #[inline]
    pub fn sent_chunks(&mut self) -> &mut VecDeque<Chunk> {
        self.chunk_log.appender()
    }

    /// Whether the datagram that is being built has chunks.
    #[inline]
    pub fn has_written_chunks(&self) -> bool {
        self.chunk_log.has_uncommitted()
    }

    /// Encrypts `payload` into `buffer`, and records it as sent.
    #[inline]
    pub fn seal(
        &mut self,
        now: Instant,
        buffer: &mut [u8],
        payload: Payload,
        kind: PacketKind,
        frames: FrameRange,
        is_mtu_probe: bool,
    ) -> Transmit {
        let len = self.keys.seal(self.subflow.next_number(), payload, buffer);
        self.subflow.on_sent(now, len, kind, self.chunk_log.commit(frames, is_mtu_probe));
        self.port.free_slots -= 1;
        if kind != PacketKind::NonAckEliciting {
            self.last_ack_eliciting_at = now;
        }
        if kind == PacketKind::Data {
            self.last_data_at = Some(now);
        }
        let may_omit_checksum = self.mtu.may_omit_checksum(len, is_mtu_probe);
        // The probes that test a zero checksum also test ECT(0).
        let traffic_class = if may_omit_checksum { ECN_CAPABLE } else { 0 };
        Transmit { path: self.id, len, is_challenge: false, may_omit_checksum, traffic_class }
    }

    #[inline]
    pub fn poll_event(&mut self, now: Instant) -> Option<(PathId, PathEvent)> {
        let is_up = self.liveness() != Liveness::Down;
        let needs_handshake = self.keys.is_open() && (!is_up || self.keys.needs_rekey(now));
        Some((self.id, self.events.poll_event(now, is_up, needs_handshake)?))
    }

    /// When its keys expire, or one of its subflow's timers does.
    #[inline]
    pub fn next_timeout(&self) -> Instant {
        self.subflow.next_timeout().min(self.keys.next_timeout())
    }

    /// Shrinks its queues, and its replay window too if the peer `is_idle`.
    pub fn release_memory(&mut self, is_idle: bool) {
        if is_idle {
            self.received.discard_old_ranges();
        }
        (self.fec_encoder, self.fec_decoder) = (None, None);
        self.chunk_log.appender().shrink_to_fit();
        self.subflow.release_idle_memory();
    }

    /// The bytes that its records of datagrams have allocated.
    #[inline]
    pub fn heap_size(&self) -> usize {
        self.chunk_log.heap_size()
            + self.subflow.heap_size()
            + self.fec_encoder.as_deref().map_or(0, size_of_val)
            + self.fec_decoder.as_deref().map_or(0, size_of_val)
    }

    /// Returns `None` if the path is closed.
    pub fn create_report(&self, friendliness: f64, is_excluded: bool) -> Option<PathReport> {
        let estimates = self.subflow.estimates();
        self.keys.is_open().then(|| PathReport {
            id: self.id,
            state: match self.liveness() {
                Liveness::Down => PathState::Down,
                Liveness::Unresponsive => PathState::Silent,
                _ if self.validation.is_pending() => PathState::Validating,
                _ if self.activity == Activity::Standby => PathState::Standby,
                _ if is_excluded => PathState::Spare,
                _ => PathState::Up,
            },
            controller: match self.settings.controller {
                ControllerKind::Auto => ControllerKind::Rate,
                explicit => explicit,
            },
            phase: self.subflow.controller().phase().into(),
            group: self.settings.group,
            detected_group: self
                .detected_group
                .filter(|_| self.settings.group.is_none())
                .map(|lowest| lowest + 1),
            role: self.settings.role,
            is_degraded: self.is_degraded(),
            friendliness,
            rtt_ms: estimates.rtt.mean.as_millis_f64(),
            queue_ms: estimates.smoothed_queue_delay().as_millis_f64(),
            capacity_mbps: self.subflow.capacity().as_mbps(),
            loss_pct: 100.0 * estimates.loss_rate,
            window: self.subflow.window(),
            in_flight: self.subflow.bytes_in_flight(),
            port_backlog: self.port.queued_frames,
            max_datagram: self.mtu.size(),
            received_bytes: self.receive_meter.total_bytes(),
            totals: self.subflow.stats(),
        })
    }

    pub fn id(&self) -> PathId {
        self.id
    }

    #[inline]
    pub fn settings(&self) -> &PathSettings {
        &self.settings
    }

    /// The path's configured group or else its detected one, while it has send keys.
    #[inline]
    pub fn group(&self) -> Option<Group> {
        let detected = || Some(Group::new(u32::MAX - u32::from(self.detected_group?)));
        self.settings.group.or_else(detected).filter(|_| self.has_send_keys())
    }

    #[inline]
    pub fn has_send_keys(&self) -> bool {
        self.keys.can_send()
    }

    #[inline]
    pub fn has_port_capacity(&self) -> bool {
        self.port.free_slots > 0
    }

    /// The time that a new datagram would wait in the port's queue.
    pub fn port_delay(&self) -> Duration {
        self.subflow.capacity().transfer_time(self.port.queued_frames * self.mtu.size())
    }

    #[inline]
    pub fn liveness(&self) -> Liveness {
        self.subflow.liveness()
    }

    pub fn last_data_at(&self) -> Option<Instant> {
        self.last_data_at
    }

    #[inline]
    pub fn pending_acks(&self) -> &PendingAcks {
        &self.pending_acks
    }

    #[inline]
    pub fn subflow(&self) -> &Subflow<SentContents> {
        &self.subflow
    }

    #[inline]
    pub fn subflow_mut(&mut self) -> &mut Subflow<SentContents> {
        &mut self.subflow
    }
}
