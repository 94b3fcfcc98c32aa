//! The packets that a path has in flight, and loss detection over them (RFC 9002, section 6.1).

use std::collections::VecDeque;
use std::ops::Range;

use crate::measurement::{AckedCount, PathEstimates};
use crate::prefetch::prefetch_ends;
use crate::wire::{Ack, MAX_ACK_DELAY, PROMPT_ACK_BYTES};
use crate::{Duration, Instant};

/// RFC 9002's `kPacketThreshold`.
const PACKET_THRESHOLD: u64 = 3;
/// RFC 9002's `kGranularity`.
const GRANULARITY: Duration = Duration::from_millis(1);
/// At this many spurious losses the time threshold has grown from 9/8 to 2 RTTs, and stops growing.
const MAX_SPURIOUS_LOSSES: u64 = 7;
/// A packet with no later acknowledgement is lost after this, which bounds a dead path's memory. The
/// thresholds also fall by one step in this time.
const UNACKED_TIMEOUT: Duration = Duration::from_secs(10);

/// How a packet counts for loss recovery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PacketKind {
    /// Ack-eliciting, and its loss may signal congestion.
    Data,
    /// Ack-eliciting, but its loss is no congestion signal.
    Probe,
    NonAckEliciting,
}

/// The acknowledgement or loss of a packet.
#[derive(Debug, Clone, Copy)]
pub struct PacketOutcome<T> {
    /// The caller's description of the packet's contents.
    pub token: T,
    pub size: usize,
    pub is_acked: bool,
}

#[derive(Debug)]
pub(super) struct SentPacket<T> {
    pub sent_at: Instant,
    pub kind: PacketKind,
    token: T,
    size: u16,
    is_in_flight: bool,
    is_app_limited: bool,
    is_reinjected: bool,
}

impl<T: Copy> SentPacket<T> {
    pub fn to_outcome(&self, is_acked: bool) -> PacketOutcome<T> {
        PacketOutcome { token: self.token, size: self.size.into(), is_acked }
    }

    fn is_data_in_flight(&self) -> bool {
        self.is_in_flight && self.kind == PacketKind::Data
    }
}

/// The packets that one ACK has newly acknowledged.
#[derive(Debug)]
pub(super) struct NewlyAcked {
    pub count: AckedCount,
    pub oldest_sent_at: Instant,
    pub newest_sent_at: Instant,
    /// Whether the ACK's timestamp and delay describe the newest of them, and are not stale.
    pub has_delay_sample: bool,
}

/// A ring indexed by packet number. Its front packet is always in flight.
#[derive(Debug)]
pub(super) struct SentPackets<T> {
    packets: VecDeque<SentPacket<T>>,
    first_number: u64,
    bytes_in_flight: usize,
    /// The numbers that are offered to other paths.
    reinjection_range: Range<u64>,
    /// Below this number, an unacknowledged packet is known not to have arrived.
    reported_end: u64,
    /// One more than the number of the packet that gave the latest delay sample.
    sampled_end: u64,
    /// When the oldest overtaken packet reaches the time threshold.
    loss_time: Option<Instant>,
    last_lost_number: Option<u64>,
    /// Packets that were acknowledged after being declared lost. Each raises both thresholds.
    spurious_loss_count: u64,
    /// When `spurious_loss_count` last changed.
    thresholds_changed_at: Instant,
}

impl<T: Copy> SentPackets<T> {
    pub fn new(first_number: u64) -> Self {
        Self {
            packets: VecDeque::new(),
            first_number,
            bytes_in_flight: 0,
            reinjection_range: 0..0,
            reported_end: 0,
            sampled_end: 0,
            loss_time: None,
            last_lost_number: None,
            spurious_loss_count: 0,
            thresholds_changed_at: Instant::ZERO,
        }
    }

    #[inline]
    pub fn next_number(&self) -> u64 {
        self.first_number + self.packets.len() as u64
    }

    #[inline]
    pub fn bytes_in_flight(&self) -> usize {
        self.bytes_in_flight
    }

    #[inline]
    pub fn loss_time(&self) -> Option<Instant> {
        self.loss_time
    }

    /// The send time and token of the oldest packet in flight.
    #[inline]
    pub fn oldest(&self) -> Option<(Instant, T)> {
        self.packets.front().map(|packet| (packet.sent_at, packet.token))
    }

    /// The send time of the packet whose arrival makes the peer acknowledge the oldest one, or else the time at which
    /// it stops waiting for more.
    #[inline]
    pub fn find_ack_due_time(&self) -> Option<Instant> {
        let (latest, mut total_size) = (self.packets.front()?.sent_at + MAX_ACK_DELAY, 0);
        let prompting = self.packets.iter().filter(|packet| packet.is_in_flight).find(|packet| {
            total_size += usize::from(packet.size);
            total_size >= PROMPT_ACK_BYTES || packet.kind == PacketKind::Probe
        });
        Some(prompting.map_or(latest, |packet| packet.sent_at.min(latest)))
    }

    /// The token of the newest data packet in flight.
    pub fn newest_data(&self) -> Option<T> {
        self.packets.iter().rfind(|packet| packet.is_data_in_flight()).map(|packet| packet.token)
    }

    #[inline]
    pub fn push(&mut self, sent_at: Instant, size: usize, kind: PacketKind, is_app_limited: bool, token: T) {
        let is_in_flight = kind != PacketKind::NonAckEliciting;
        if !is_in_flight && self.packets.is_empty() {
            self.first_number += 1;
            return;
        }
        self.bytes_in_flight += if is_in_flight { size } else { 0 };
        let size = size as u16;
        self.packets.push_back(SentPacket {
            sent_at,
            kind,
            token,
            size,
            is_in_flight,
            is_app_limited,
            is_reinjected: false,
        });
    }

    /// Reports each newly acknowledged packet. Follow it with [`SentPackets::detect_losses`].
    pub fn on_ack(
        &mut self,
        now: Instant,
        ack: &Ack,
        rtt: Duration,
        mut report: impl FnMut(PacketOutcome<T>),
    ) -> Option<NewlyAcked> {
        let (ack_start, ack_end) = (ack.ranges.last()?.start, ack.ranges.first()?.end);
        if self.last_lost_number.take_if(|lost| ack.ranges.iter().any(|range| range.contains(lost))).is_some()
        {
            self.spurious_loss_count = (self.spurious_loss_count + 1).min(MAX_SPURIOUS_LOSSES);
            self.thresholds_changed_at = now;
        } else if self.spurious_loss_count > 0 && now - self.thresholds_changed_at > UNACKED_TIMEOUT {
            (self.spurious_loss_count, self.thresholds_changed_at) = (self.spurious_loss_count - 1, now);
        }
        let (mut count, mut oldest_sent_at, mut newest) = (AckedCount::default(), Instant::NEVER, None);
        for range in ack.ranges.iter().rev() {
            for number in range.start.max(self.first_number)..range.end.min(self.next_number()) {
                let packet = &mut self.packets[(number - self.first_number) as usize];
                if std::mem::take(&mut packet.is_in_flight) {
                    count.add_packet(packet.size.into(), packet.is_app_limited);
                    (oldest_sent_at, newest) =
                        (oldest_sent_at.min(packet.sent_at), Some((number, packet.sent_at)));
                    report(packet.to_outcome(true));
                }
            }
        }
        let (newest_number, newest_sent_at) = newest?;
        self.bytes_in_flight -= count.bytes;
        // An ACK on a faster path may have overtaken those that cover the numbers below its ranges.
        let is_contiguous = ack_start <= self.reported_end.max(self.first_number);
        if is_contiguous || self.packets.front().is_some_and(|oldest| now - oldest.sent_at > rtt * 2) {
            self.reported_end = self.reported_end.max(ack_end);
        }
        let has_delay_sample = newest_number + 1 == ack_end && ack_end > self.sampled_end;
        if has_delay_sample {
            self.sampled_end = ack_end;
        }
        Some(NewlyAcked { count, oldest_sent_at, newest_sent_at, has_delay_sample })
    }

    /// Removes the packets at the front that are acknowledged or lost, and calls `on_lost` for the latter,
    /// with whether each starts a run of losses.
    pub fn detect_losses(
        &mut self,
        now: Instant,
        rtt: Duration,
        mut on_lost: impl FnMut(&SentPacket<T>, bool),
    ) {
        let time_threshold = rtt + (rtt / 8 * (1 + self.spurious_loss_count)).max(GRANULARITY);
        let packet_threshold = PACKET_THRESHOLD << self.spurious_loss_count;
        self.loss_time = None;
        while let Some(packet) = self.packets.front() {
            if packet.is_in_flight {
                let overtaken_by = self.reported_end.saturating_sub(self.first_number + 1);
                let lost_at =
                    packet.sent_at + if overtaken_by > 0 { time_threshold } else { UNACKED_TIMEOUT };
                if overtaken_by < packet_threshold && now < lost_at {
                    self.loss_time = (overtaken_by > 0).then_some(lost_at);
                    break;
                }
                self.bytes_in_flight -= usize::from(packet.size);
                let previous = self.last_lost_number.replace(self.first_number);
                on_lost(packet, previous.is_none_or(|previous| previous + 1 < self.first_number));
            }
            self.packets.pop_front();
            self.first_number += 1;
        }
    }

    /// Reports every packet in flight as lost, and resets everything but the packet number.
    pub fn discard_all(&mut self, report: impl FnMut(PacketOutcome<T>)) {
        let discarded = std::mem::replace(self, Self::new(self.next_number())).packets;
        discarded
            .iter()
            .filter(|packet| packet.is_in_flight)
            .map(|packet| packet.to_outcome(false))
            .for_each(report);
    }

    pub fn cancel_reinjection(&mut self) {
        self.reinjection_range = 0..0;
    }

    /// Offers the packets sent up to `cutoff` for reinjection.
    pub fn mark_older_for_reinjection(&mut self, cutoff: Instant) {
        let end = self.first_number + self.packets.partition_point(|packet| packet.sent_at <= cutoff) as u64;
        self.reinjection_range = self.reinjection_range.start.max(self.first_number)..end;
    }

    /// Offers for reinjection what is in flight beyond what the path delivers within `max_extra_delay` of its RTT.
    pub fn mark_excess_for_reinjection(&mut self, path: &PathEstimates, max_extra_delay: Duration) {
        self.cancel_reinjection();
        let Some(rate) = path.saturated_rate() else { return };
        let mut kept_bytes = rate * (path.rtt_with_ack_delay.mean + max_extra_delay);
        if kept_bytes < self.bytes_in_flight {
            let kept = self.packets.iter().take_while(|packet| {
                kept_bytes =
                    kept_bytes.saturating_sub(if packet.is_in_flight { packet.size.into() } else { 0 });
                kept_bytes > 0
            });
            self.reinjection_range = self.first_number + kept.count() as u64..self.next_number();
        }
    }

    #[inline]
    pub fn reinjection_count(&self) -> usize {
        self.reinjection_range.end.saturating_sub(self.reinjection_range.start) as usize
    }

    pub fn pop_reinjection(&mut self) -> Option<T> {
        self.reinjection_range.find_map(|number| {
            let packet = self.packets.get_mut(number.checked_sub(self.first_number)? as usize)?;
            (packet.is_data_in_flight() && !std::mem::replace(&mut packet.is_reinjected, true))
                .then_some(packet.token)
        })
    }

    #[inline]
    pub fn prefetch_packets(&self) {
        prefetch_ends(&self.packets);
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.packets.capacity() * size_of::<SentPacket<T>>()
    }

    pub fn release_idle_memory(&mut self) {
        self.packets.shrink_to_fit();
    }
}
