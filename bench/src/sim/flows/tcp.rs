//! A modelled TCP connection, with delayed ACKs and ideal SACK.
//!
//! An ACK carries the newest transmission number received. The sender then reads which earlier ones arrived
//! from the receiver's state, as unlimited SACK blocks would report.

use std::collections::{BTreeSet, VecDeque};

use braid_transport::{Duration, Instant};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::meter::Meter;
use super::tcp_bbr::{Bbr, DeliveryState};
use super::tcp_window::Window;
use super::traffic::{FlowAddress, MSS, Outbox, TCP_HEADERS_LEN, Traffic};
use crate::sim::packet::Packet;
use crate::sim::scenario::TcpCongestion;

const DELAYED_ACK_TIMEOUT: Duration = Duration::from_millis(5);
const MIN_RTO: Duration = Duration::from_millis(200);
/// The maximum random processing delay of a host. Without it, drop-tail queues cause phase effects.
const HOST_JITTER: Duration = Duration::from_micros(300);

struct Transmission {
    sequence: u64,
    sent_at: Instant,
    delivery: DeliveryState,
    arrived: bool,
}

pub(super) struct Connection {
    address: FlowAddress,
    stream: u8,
    congestion: TcpCongestion,
    window: Window,
    /// Replaces `window`, from the first RTT sample on.
    bbr: Option<Bbr>,
    /// The transmissions from number `first_in_flight` on, which are neither acknowledged nor declared lost.
    in_flight: VecDeque<Transmission>,
    first_in_flight: u64,
    /// The first segment never sent.
    pub next_sequence: u64,
    /// Segments that the sender knows to have been delivered.
    pub acked: u64,
    lost: VecDeque<u64>,
    /// A loss of an earlier transmission than this causes no further window reduction.
    recovery_end: u64,
    /// Whether one segment may be sent regardless of the window.
    fast_retransmit: bool,
    /// The part of the last window reduction that is not yet applied, in segments.
    pending_reduction: f64,
    reduction_per_segment: f64,
    is_window_limited: bool,
    srtt: Duration,
    timeout_count: u32,
    timeout_at: Instant,
    send_at: Instant,
    /// The segments delivered in order.
    pub received: u64,
    out_of_order: BTreeSet<u64>,
    /// The delayed ACK's deadline and transmission number.
    pending_ack: Option<(Instant, u64)>,
    rng: Pcg64Mcg,
}

impl Connection {
    pub fn new(address: FlowAddress, stream: u8, congestion: TcpCongestion, seed: u64) -> Self {
        Self {
            address,
            stream,
            congestion,
            window: Window::new(congestion),
            bbr: None,
            in_flight: VecDeque::new(),
            first_in_flight: 0,
            next_sequence: 0,
            acked: 0,
            lost: VecDeque::new(),
            recovery_end: 0,
            fast_retransmit: false,
            pending_reduction: 0.0,
            reduction_per_segment: 0.0,
            is_window_limited: false,
            srtt: Duration::ZERO,
            timeout_count: 0,
            timeout_at: Instant::NEVER,
            send_at: Instant::NEVER,
            received: 0,
            out_of_order: BTreeSet::new(),
            pending_ack: None,
            rng: Pcg64Mcg::seed_from_u64(seed),
        }
    }

    pub fn next_timeout(&self) -> Instant {
        self.pending_ack.map_or(Instant::NEVER, |(at, _)| at).min(self.timeout_at).min(self.send_at)
    }

    /// The window, with a reduction spread over its round trip (RFC 6937).
    fn get_effective_window(&self) -> f64 {
        self.bbr.as_ref().map_or(self.window.size + self.pending_reduction.max(0.0), Bbr::get_window)
    }

    /// Whether it could send one more segment after the first `written`.
    pub fn has_window(&self, written: u64) -> bool {
        (self.in_flight.len() + self.lost.len()) as f64 + (written - self.next_sequence + 1) as f64
            <= self.get_effective_window()
    }

    pub fn smoothed_rtt(&self) -> Duration {
        self.srtt
    }

    fn compute_rto(&self) -> Duration {
        let base = if self.srtt == Duration::ZERO {
            Duration::from_secs(1)
        } else {
            self.srtt + MIN_RTO.max(self.srtt / 2)
        };
        base * (1 << self.timeout_count.min(6))
    }

    /// Sends what is due, of the first `offered` segments.
    pub fn poll(&mut self, now: Instant, offered: u64, outbox: &mut Outbox) {
        if let Some((_, number)) = self.pending_ack.take_if(|(at, _)| *at <= now) {
            self.send_ack(number, outbox);
        }
        if now >= self.timeout_at {
            // As with F-RTO, the window is reduced only if the next ACK shows a loss.
            self.timeout_count += 1;
            self.timeout_at = Instant::NEVER;
            self.transmit(now, self.acked, outbox);
        }
        if self.send_at != Instant::NEVER && now < self.send_at {
            return;
        }
        self.send_at = Instant::NEVER;
        while std::mem::take(&mut self.fast_retransmit)
            || (self.in_flight.len() + 1) as f64 <= self.get_effective_window()
        {
            if let Some(at) = self.bbr.as_ref().map(Bbr::next_send_time).filter(|&at| at > now) {
                self.send_at = at;
                break;
            }
            let sequence = match self.lost.pop_front() {
                Some(lost) => lost,
                None if self.next_sequence < offered => self.next_sequence,
                None => break,
            };
            self.next_sequence = self.next_sequence.max(sequence + 1);
            self.transmit(now, sequence, outbox);
            self.is_window_limited = self.in_flight.len() as f64 + 1.0
                > self.window.size / if self.window.is_in_slow_start() { 2.0 } else { 1.0 };
        }
    }

    fn transmit(&mut self, now: Instant, sequence: u64, outbox: &mut Outbox) {
        let (number, size) =
            (self.first_in_flight + self.in_flight.len() as u64, MSS as usize + TCP_HEADERS_LEN);
        let packet = Packet {
            flow: self.address.flow,
            stream: self.stream,
            size,
            number,
            sequence,
            ..Packet::default()
        };
        outbox.packets.push((self.address.route, self.address.direction, packet));
        let delivery =
            self.bbr.as_mut().map(|bbr| bbr.on_sent(now, self.in_flight.len())).unwrap_or_default();
        self.in_flight.push_back(Transmission { sequence, sent_at: now, delivery, arrived: false });
        self.timeout_at = self.timeout_at.min(now + self.compute_rto());
    }

    fn send_ack(&mut self, number: u64, outbox: &mut Outbox) {
        let (flow, stream, sequence) = (self.address.flow, self.stream, self.received);
        let ack = Packet {
            flow,
            stream,
            is_ack: true,
            size: TCP_HEADERS_LEN,
            number,
            sequence,
            ..Packet::default()
        };
        outbox.packets.push((self.address.route, 1 - self.address.direction, ack));
    }

    pub fn on_packet(&mut self, now: Instant, packet: Packet, outbox: &mut Outbox) {
        if packet.is_ack {
            return self.on_ack(now, packet);
        }
        if let Some(sent) = packet
            .number
            .checked_sub(self.first_in_flight)
            .and_then(|index| self.in_flight.get_mut(index as usize))
        {
            sent.arrived = true;
        }
        let in_order = packet.sequence == self.received && self.out_of_order.is_empty();
        if packet.sequence == self.received {
            self.received += 1;
            while self.out_of_order.remove(&self.received) {
                self.received += 1;
            }
        } else if packet.sequence > self.received {
            self.out_of_order.insert(packet.sequence);
        }
        if self.pending_ack.take().is_some() || !in_order {
            self.send_ack(packet.number, outbox);
        } else {
            self.pending_ack = Some((now + DELAYED_ACK_TIMEOUT, packet.number));
        }
    }

    fn on_ack(&mut self, now: Instant, ack: Packet) {
        self.acked = self.acked.max(ack.sequence);
        let mut acked_count = 0.0;
        while self.first_in_flight <= ack.number
            && let Some(sent) = self.in_flight.pop_front()
        {
            acked_count += f64::from(sent.arrived);
            if self.first_in_flight == ack.number {
                self.srtt = if self.srtt == Duration::ZERO {
                    now - sent.sent_at
                } else {
                    self.srtt.smooth_toward(now - sent.sent_at, 8)
                };
                self.window.on_rtt_sample(now, sent.sent_at);
                if let Some(bbr) = &mut self.bbr {
                    bbr.on_ack(now, acked_count, (sent.sent_at, sent.delivery), self.in_flight.len() as f64);
                } else if self.congestion == TcpCongestion::Bbr {
                    self.bbr = Some(Bbr::new(now, now - sent.sent_at));
                }
            }
            let is_recovering = self.first_in_flight < self.recovery_end;
            self.first_in_flight += 1;
            self.pending_reduction -= self.reduction_per_segment.max(0.0);
            if !sent.arrived {
                self.lost.extend(Some(sent.sequence).filter(|&sequence| sequence >= self.acked));
                if !is_recovering {
                    self.window.on_loss(self.timeout_count > 0);
                    let excess = if self.timeout_count > 0 {
                        0.0
                    } else {
                        self.in_flight.len() as f64 - self.window.size
                    };
                    (self.pending_reduction, self.reduction_per_segment) =
                        (excess, excess / (self.in_flight.len() + 1) as f64);
                    self.fast_retransmit = true;
                    self.recovery_end = self.first_in_flight + self.in_flight.len() as u64;
                }
            } else if self.is_window_limited && !is_recovering {
                self.window.grow(now, 1.0);
            }
        }
        self.timeout_count = 0;
        self.timeout_at = if self.in_flight.is_empty() { Instant::NEVER } else { now + self.compute_rto() };
        self.send_at = self.send_at.min(now + HOST_JITTER.mul_f64(self.rng.random()));
    }
}

/// One connection with its application.
pub(super) struct TcpFlow {
    connection: Connection,
    next_offer_at: Instant,
    meter: Meter,
}

impl TcpFlow {
    pub fn new(connection: Connection, meter: Meter) -> Self {
        Self { connection, next_offer_at: Instant::ZERO, meter }
    }
}

impl Traffic for TcpFlow {
    fn poll(&mut self, now: Instant, outbox: &mut Outbox) {
        if now >= self.next_timeout() {
            self.connection.poll(
                now,
                self.meter.load.count_segments(now, self.connection.next_sequence),
                outbox,
            );
            self.next_offer_at = self.meter.load.get_next_offer_time(now);
        }
    }

    fn on_packet(&mut self, now: Instant, packet: Packet, outbox: &mut Outbox) {
        let before = self.connection.received;
        if !packet.is_ack {
            self.meter.check_order(packet.number);
        }
        self.connection.on_packet(now, packet, outbox);
        (before..self.connection.received)
            .for_each(|sequence| self.meter.record_delivery(now, sequence, MSS));
    }

    fn next_timeout(&self) -> Instant {
        self.connection.next_timeout().min(self.next_offer_at)
    }

    fn meter(&self) -> &Meter {
        &self.meter
    }
}
