//! The sending side of one path. It decides how much may be sent, and reports each packet's outcome.
//!
//! A subflow knows sizes, times and opaque tokens, and nothing of the packets' contents.

use super::pacer::Pacer;
use super::pto::{Liveness, PtoTimer};
use super::sent_packets::{PacketKind, PacketOutcome, SentPackets};
use crate::congestion::{
    AckEvent, Controller, Coordination, CoupledIncrease, GroupMember, PathShare, ShardState,
};
use crate::measurement::{OneWayDelay, PathEstimates, RateSampler, RoundCounter};
use crate::wire::{Ack, MAX_ACK_DELAY, PROMPT_ACK_BYTES};
use crate::{Duration, Instant, Rate};

/// The IPv6 and UDP headers, which count towards a rate limit.
const IP_UDP_OVERHEAD: usize = 48;
/// A shard that has used its window counts as active for two RTTs plus this margin, which covers a descheduled worker.
const ACTIVITY_MARGIN: Duration = Duration::from_millis(10);

/// Cumulative counters of a subflow.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct SubflowStats {
    /// Packets sent.
    pub sent_packets: u64,
    /// Bytes sent.
    pub sent_bytes: u64,
    /// Bytes acknowledged.
    pub acked_bytes: u64,
    /// Data packets declared lost.
    pub lost_packets: u64,
}

/// Congestion signals that the other members of a group also respond to.
#[derive(Debug, Clone, Copy)]
pub struct CongestionEvent {
    /// The send time of the newest packet.
    sent_at: Instant,
    packet_count: u8,
}

impl CongestionEvent {
    fn add_packet(event: &mut Option<Self>, sent_at: Instant) {
        *event = Some(Self {
            sent_at,
            packet_count: event.map_or(1, |event| event.packet_count.saturating_add(1)),
        });
    }
}

#[derive(Debug)]
pub struct Subflow<T> {
    sent: SentPackets<T>,
    pto: PtoTimer,
    pacer: Pacer,
    estimates: PathEstimates,
    rate_sampler: RateSampler,
    rounds: RoundCounter,
    controller: Box<dyn Controller>,
    /// Caches the controller's window, which is read for every packet.
    window: usize,
    /// What the pacer would have sent while the caller waited for other sessions.
    window_credit: usize,
    rate_limit: Option<Rate>,
    /// Present if the session has several shards.
    share: Option<Box<PathShare>>,
    /// The merged state of the other paths in its group.
    group_coordination: Coordination,
    /// Whether the sender has run out of data since the last packet.
    is_app_limited: bool,
    /// The packets that were marked, or lost behind a queue, until the group has been told.
    congestion_event: Option<CongestionEvent>,
    stats: SubflowStats,
}

impl<T: Copy> Subflow<T> {
    /// Creates a subflow that is [`Liveness::Down`] until its first acknowledgement.
    pub fn new(controller: Box<dyn Controller>, packet_size: usize) -> Self {
        let mut subflow = Self {
            sent: SentPackets::new(0),
            pto: PtoTimer::default(),
            pacer: Pacer::default(),
            estimates: PathEstimates::new(packet_size),
            rate_sampler: RateSampler::default(),
            rounds: RoundCounter::default(),
            controller,
            window: 0,
            window_credit: 0,
            rate_limit: None,
            share: None,
            group_coordination: Coordination::default(),
            is_app_limited: true,
            congestion_event: None,
            stats: SubflowStats::default(),
        };
        subflow.update_window_and_rate();
        subflow
    }

    /// Replaces the controller. The new one continues from the current window, unless startup is unfinished.
    pub fn switch_controller(&mut self, mut controller: Box<dyn Controller>) {
        if !self.controller.is_in_startup() {
            controller.resume_from(self.window, &self.estimates);
        }
        self.controller = controller;
        self.update_window_and_rate();
    }

    /// Reports every packet in flight as lost, and starts over with `controller`. Packet numbers continue.
    pub fn reset(&mut self, controller: Box<dyn Controller>, report: impl FnMut(PacketOutcome<T>)) {
        self.sent.discard_all(report);
        (self.pto, self.rate_sampler) = Default::default();
        (self.estimates, self.controller) = (PathEstimates::new(self.estimates.packet_size), controller);
        self.update_window_and_rate();
    }

    pub fn set_share(&mut self, share: Box<PathShare>) {
        self.share = Some(share);
    }

    pub fn is_sharded(&self) -> bool {
        self.share.is_some()
    }

    /// Divides the initial window among `member_count` paths and their shards.
    pub fn share_initial_window(&mut self, member_count: usize) {
        self.controller
            .share_initial_window(member_count * self.share.as_ref().map_or(1, |share| share.shard_count()));
        self.update_window_and_rate();
    }

    pub fn set_packet_size(&mut self, size: usize) {
        if std::mem::replace(&mut self.estimates.packet_size, size) != size {
            self.update_window_and_rate();
        }
    }

    pub fn set_rate_limit(&mut self, limit: Option<Rate>) {
        self.rate_limit = limit;
        self.update_window_and_rate();
    }

    /// Lets the window and the pacer recover the time that the caller waited for other sessions, until the next call.
    #[inline]
    pub fn set_scheduling_delay(&mut self, delay: Duration) {
        self.pacer.set_scheduling_delay(delay);
        self.window_credit = self.pacer.compute_allowance(delay);
    }

    #[inline]
    fn send_limit(&self) -> usize {
        self.window + self.window_credit
    }

    fn apply_rate_limit(&self, rate: Rate) -> Rate {
        rate.min(self.rate_limit.unwrap_or(rate))
    }

    fn update_window_and_rate(&mut self) {
        self.window = self.controller.window(&self.estimates);
        let rate = self.apply_rate_limit(self.controller.pacing_rate(&self.estimates));
        self.pacer.set_rate(rate, self.estimates.packet_size);
    }

    /// When the window and the pacer next allow a packet. It is `NEVER` if that takes an acknowledgement.
    #[inline]
    pub fn ready_at(&self) -> Instant {
        if self.bytes_in_flight() < self.send_limit() { self.pacer.ready_at() } else { Instant::NEVER }
    }

    /// As [`Subflow::ready_at`], for an urgent packet, which may slightly exceed both limits.
    #[inline]
    pub fn urgent_ready_at(&self) -> Instant {
        let reserve = (self.window / 16).max(2 * self.estimates.packet_size);
        if self.bytes_in_flight() < self.send_limit() + reserve {
            self.pacer.urgent_ready_at()
        } else {
            Instant::NEVER
        }
    }

    /// Records that the caller has nothing to send, so that a low rate is not attributed to the path.
    #[inline]
    pub fn on_idle(&mut self, now: Instant) {
        self.is_app_limited |= self.ready_at() <= now;
    }

    /// Records the packet that was sent with [`Subflow::next_number`].
    #[inline]
    pub fn on_sent(&mut self, now: Instant, size: usize, kind: PacketKind, token: T) {
        self.stats.sent_packets += 1;
        self.stats.sent_bytes += size as u64;
        let mut is_app_limited = false;
        if kind != PacketKind::NonAckEliciting {
            self.pacer.on_sent(now, size + self.rate_limit.map_or(0, |_| IP_UDP_OVERHEAD));
            if let (Some(limit), Some(share)) = (self.rate_limit, &mut self.share) {
                self.pacer.delay_until(share.charge_rate_limit(
                    self.pacer.burst_start(now),
                    size + IP_UDP_OVERHEAD,
                    limit,
                ));
            }
            is_app_limited = std::mem::take(&mut self.is_app_limited)
                || kind == PacketKind::Probe && self.bytes_in_flight() + size < self.window / 2;
        }
        self.sent.push(now, size, kind, is_app_limited, token);
    }

    /// Handles an ACK, reports the outcomes that follow from it, and returns whether it acknowledged new packets.
    /// `compute_delay` converts a packet's send time and RTT to its one-way delay.
    pub fn on_ack(
        &mut self,
        now: Instant,
        ack: &Ack,
        increase: CoupledIncrease,
        compute_delay: impl FnOnce(Instant, Duration) -> OneWayDelay,
        mut report: impl FnMut(PacketOutcome<T>),
    ) -> bool {
        let prior_in_flight = self.bytes_in_flight();
        let Some(acked) = self.sent.on_ack(now, ack, self.estimates.rtt_with_ack_delay.mean, &mut report)
        else {
            return false;
        };
        let (sent_at, mut rate_sample) = (acked.newest_sent_at, None);
        self.stats.acked_bytes += acked.count.bytes as u64;
        let was_unresponsive = self.liveness() >= Liveness::Unresponsive;
        self.pto.on_ack(now);
        self.estimates.on_packets_acked(acked.count.packets);
        self.rate_sampler.on_acked(acked.count);
        if acked.has_delay_sample {
            // The peer's delay counts only as far as it is plausible (RFC 9002, section 5.3).
            let elapsed = now - sent_at;
            let rtt = (elapsed - ack.delay.min(MAX_ACK_DELAY)).max(self.estimates.min_rtt.min(elapsed) / 2);
            let delay = compute_delay(sent_at, rtt);
            // The wait for more packets, which only sparse traffic has, is no part of the feedback loop.
            let is_prompt = acked.count.bytes >= PROMPT_ACK_BYTES;
            self.estimates.on_delay_sample(
                now,
                rtt,
                if is_prompt { now - acked.oldest_sent_at } else { rtt },
                delay,
            );
            rate_sample =
                self.rate_sampler.take_sample(sent_at, delay, self.estimates.rtt_with_ack_delay.mean);
            self.estimates.on_rate_sample(rate_sample);
        }
        self.detect_losses(now, was_unresponsive, report);

        let ended_round = self.rounds.on_acked(now, sent_at, acked.count);
        let (acked_bytes, was_cwnd_limited) = (acked.count.bytes, self.rounds.was_cwnd_limited());
        let event = AckEvent {
            now,
            sent_at,
            acked_bytes,
            prior_in_flight,
            rate_sample,
            ended_round,
            was_cwnd_limited,
            increase,
        };
        if self.share.as_ref().is_some_and(|share| share.is_exchange_due(now)) {
            self.exchange_with_siblings(&event);
        }
        self.controller.on_ack(&event, &self.estimates);
        self.update_window_and_rate();
        true
    }

    /// Publishes this shard's state, and treats a loss in another shard as its own.
    #[inline(never)]
    fn exchange_with_siblings(&mut self, ack: &AckEvent) {
        let (Some(share), estimates) = (&mut self.share, &self.estimates) else { return };
        // A few keepalives can fill a quarter of a small window.
        let is_active = ack.prior_in_flight > (self.window / 4).max(estimates.packet_size / 2);
        let active_until = ack.now + estimates.rtt_with_ack_delay.mean * 2 + ACTIVITY_MARGIN;
        let state = ShardState {
            active_until: if is_active { active_until } else { Instant::ZERO },
            capacity: self.controller.capacity(estimates),
            is_cwnd_limited: is_active && ack.was_cwnd_limited,
            is_in_startup: self.controller.is_in_startup(),
            coordination: self.controller.coordination(estimates),
        };
        let siblings = share.exchange_state(ack.now, state);
        self.controller.on_siblings(&siblings, estimates);
        self.controller.on_coordination(
            ack.now,
            &self.group_coordination.merge(siblings.coordination),
            estimates,
        );
        if let Some(sent_at) = share.take_sibling_loss().filter(|_| is_active) {
            if estimates.has_queue() {
                CongestionEvent::add_packet(&mut self.congestion_event, sent_at);
            }
            self.controller.on_loss(ack.now, sent_at, estimates);
        }
    }

    pub fn coordination(&self) -> Coordination {
        self.controller.coordination(&self.estimates)
    }

    /// Follows the merged state of the `others` in its group.
    pub fn coordinate_with(&mut self, now: Instant, others: Coordination) {
        self.group_coordination = others;
        let merged = self.share.as_ref().map_or(others, |share| others.merge(share.sibling_coordination()));
        self.controller.on_coordination(now, &merged, &self.estimates);
    }

    /// Handles the peer's report of new ECN marks.
    pub fn on_ecn_marks(&mut self, now: Instant, packet_count: u16) {
        let sent_at = now - self.estimates.rtt_with_ack_delay.latest;
        self.rounds.on_packets_marked(packet_count);
        CongestionEvent::add_packet(&mut self.congestion_event, sent_at);
        self.controller.on_ecn_mark(now, sent_at, &self.estimates);
        self.share.iter().for_each(|share| share.publish_loss(sent_at));
    }

    /// Losses that follow an outage say nothing of the path's loss rate.
    fn detect_losses(
        &mut self,
        now: Instant,
        follows_outage: bool,
        mut report: impl FnMut(PacketOutcome<T>),
    ) {
        self.sent.detect_losses(
            now,
            self.estimates.rtt.mean.max(self.estimates.rtt.latest),
            |packet, starts_run| {
                if packet.kind == PacketKind::Data {
                    self.stats.lost_packets += 1;
                    if !follows_outage {
                        self.estimates.on_packet_lost();
                    }
                    if starts_run {
                        self.rounds.on_loss_run();
                    }
                    if self.estimates.has_queue() {
                        CongestionEvent::add_packet(&mut self.congestion_event, packet.sent_at);
                    }
                    self.controller.on_loss(now, packet.sent_at, &self.estimates);
                    self.share.iter().for_each(|share| share.publish_loss(packet.sent_at));
                }
                report(packet.to_outcome(false));
            },
        );
    }

    /// When [`Subflow::on_timeout`] is next due.
    #[inline]
    pub fn next_timeout(&self) -> Instant {
        let pto_deadline =
            || Some(self.pto.compute_deadline(self.sent.find_ack_due_time()?, &self.estimates));
        self.sent.loss_time().or_else(pto_deadline).unwrap_or(Instant::NEVER)
    }

    /// Handles the loss detection timer. Returns whether it was a PTO, which calls for probes.
    pub fn on_timeout(&mut self, now: Instant, report: impl FnMut(PacketOutcome<T>)) -> bool {
        let is_pto = self.sent.loss_time().is_none();
        if let Some((oldest_sent_at, _)) = self.sent.oldest().filter(|_| is_pto) {
            let previous = self.liveness();
            if previous == Liveness::Up {
                self.sent.cancel_reinjection();
            }
            self.pto.on_timeout(now, oldest_sent_at, &self.estimates);
            if self.liveness() == Liveness::Down && previous != Liveness::Down {
                self.controller.on_outage(&self.estimates);
            }
        }
        self.detect_losses(now, self.liveness() >= Liveness::Unresponsive, report);
        self.update_window_and_rate();
        is_pto
    }

    #[inline]
    pub fn take_congestion_event(&mut self) -> Option<CongestionEvent> {
        self.congestion_event.take()
    }

    /// Treats another group member's congestion event as its own losses, if this subflow measures a queue too.
    pub fn on_group_congestion(&mut self, now: Instant, event: CongestionEvent) {
        if self.estimates.has_queue() && self.is_active() {
            (0..event.packet_count)
                .for_each(|_| self.controller.on_loss(now, event.sent_at, &self.estimates));
            self.update_window_and_rate();
        }
    }

    /// Offers packets to other paths: the overdue ones after one PTO, and all after more.
    pub fn mark_unacked_for_reinjection(&mut self, now: Instant) {
        let is_first_pto = self.liveness() == Liveness::PtoExpired;
        self.sent.mark_older_for_reinjection(if is_first_pto {
            now - self.estimates.rtt_with_ack_delay.mean
        } else {
            now
        });
    }

    /// Offers to other paths what this one would deliver more than `max_extra_delay` late, as after a rate
    /// collapse behind a deep buffer. This replaces any earlier offer.
    pub fn mark_excess_for_reinjection(&mut self, max_extra_delay: Duration) {
        self.sent.mark_excess_for_reinjection(&self.estimates, max_extra_delay);
    }

    /// An upper bound on the packets that [`Subflow::pop_reinjection`] will return.
    #[inline]
    pub fn reinjection_count(&self) -> usize {
        self.sent.reinjection_count()
    }

    /// Returns a packet for another path to send too. No packet is returned twice.
    pub fn pop_reinjection(&mut self) -> Option<T> {
        self.sent.pop_reinjection()
    }

    #[inline]
    pub fn prefetch_heap(&self) {
        self.sent.prefetch_packets();
        dpdk_prefetch::prefetch_value(&*self.controller);
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.sent.heap_size()
    }

    pub fn release_idle_memory(&mut self) {
        self.sent.release_idle_memory();
    }

    #[inline]
    pub fn next_number(&self) -> u64 {
        self.sent.next_number()
    }

    /// The token of the oldest packet in flight.
    #[inline]
    pub fn oldest_token(&self) -> Option<T> {
        self.sent.oldest().map(|(_, token)| token)
    }

    /// The token of the newest data packet in flight, which a tail loss probe retransmits.
    pub fn newest_data_token(&self) -> Option<T> {
        self.sent.newest_data()
    }

    #[inline]
    pub fn liveness(&self) -> Liveness {
        self.pto.liveness()
    }

    #[inline]
    pub fn estimates(&self) -> &PathEstimates {
        &self.estimates
    }

    /// The congestion window in bytes.
    #[inline]
    pub fn window(&self) -> usize {
        self.window
    }

    #[inline]
    pub fn bytes_in_flight(&self) -> usize {
        self.sent.bytes_in_flight()
    }

    /// The estimated sustainable rate, within the rate limit.
    pub fn capacity(&self) -> Rate {
        self.apply_rate_limit(self.controller.capacity(&self.estimates))
    }

    /// As [`Subflow::capacity`], but ignores a disturbance that may yet prove harmless.
    pub fn expected_capacity(&self) -> Rate {
        self.apply_rate_limit(self.controller.expected_capacity(&self.estimates))
    }

    /// Whether the rate limit, and not the path, limits the subflow.
    pub fn is_at_rate_limit(&self) -> bool {
        let sibling_capacity = self.share.as_ref().map_or(Rate::ZERO, |share| share.sibling_capacity());
        self.rate_limit.is_some_and(|limit| self.capacity() + sibling_capacity > limit.mul_f64(0.85))
    }

    pub fn controller(&self) -> &dyn Controller {
        &*self.controller
    }

    /// Whether the subflow is alive and uses its window, and so counts for its group.
    pub fn is_active(&self) -> bool {
        self.liveness() <= Liveness::PtoExpired && self.bytes_in_flight() > self.window / 4
    }

    /// Whether its controller, and not the application, limited the last round.
    #[inline]
    pub fn is_cwnd_limited(&self) -> bool {
        self.rounds.was_cwnd_limited() && self.is_active()
    }

    pub fn to_group_member(&self) -> GroupMember {
        let rtt = self.estimates.rtt_with_ack_delay.mean;
        GroupMember { window: self.window, rtt, is_in_slow_start: self.controller.is_in_startup() }
    }

    pub fn stats(&self) -> SubflowStats {
        self.stats
    }
}
