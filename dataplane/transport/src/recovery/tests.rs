//! Subflows against scripted acknowledgements, and every controller against random bottlenecks.

use std::collections::VecDeque;
use std::iter::once;
use std::ops::Range;

use rand::{RngExt, SeedableRng};
use strum::VariantArray;

use super::pto::Liveness;
use super::received_packets::ReceivedPackets;
use super::sent_packets::PacketKind;
use super::subflow::Subflow;
use crate::congestion::{CoupledIncrease, create_controller};
use crate::measurement::OneWayDelay;
use crate::settings::ControllerKind;
use crate::wire::Ack;
use crate::{Duration, Instant, Rate};

const PACKET_SIZE: usize = 1400;

fn at_ms(millis: u64) -> Instant {
    Instant::ZERO + Duration::from_millis(millis)
}

/// A subflow whose tokens are the packet numbers.
struct Sender(Subflow<u64>);

impl Sender {
    /// Creates a sender with an RTT of 40 ms, whose next packet is number 1.
    fn connect() -> Self {
        let mut sender = Self(Subflow::new(create_controller(ControllerKind::Reno), PACKET_SIZE));
        sender.send(at_ms(0), 1);
        sender.acknowledge(at_ms(40), once(0..1));
        sender
    }

    fn send(&mut self, now: Instant, count: usize) {
        (0..count).for_each(|_| self.0.on_sent(now, PACKET_SIZE, PacketKind::Data, self.0.next_number()));
    }

    /// Returns the packets that are declared lost.
    fn on_ack(&mut self, now: Instant, ack: &Ack) -> Vec<u64> {
        let mut lost = Vec::new();
        let compute_delay = |_, rtt| OneWayDelay::new(rtt);
        self.0.on_ack(now, ack, CoupledIncrease::UNCOUPLED, compute_delay, |outcome| {
            lost.extend((!outcome.is_acked).then_some(outcome.token));
        });
        lost
    }

    fn acknowledge(&mut self, now: Instant, ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<u64> {
        self.on_ack(now, &Ack { ranges: ranges.into_iter().collect(), timestamp: 0, delay: Duration::ZERO })
    }
}

#[test]
fn packet_is_lost_once_three_later_ones_are_acknowledged() {
    let mut sender = Sender::connect();
    sender.send(at_ms(100), 5);
    assert_eq!(sender.acknowledge(at_ms(140), [2..4, 0..1]), []);
    assert_eq!(sender.acknowledge(at_ms(141), [2..5, 0..1]), [1]);
    assert_eq!((sender.0.bytes_in_flight(), sender.0.stats().lost_packets), (PACKET_SIZE, 1));
}

#[test]
fn overtaken_packet_is_lost_after_nine_eighths_of_the_rtt() {
    let (mut sender, mut lost) = (Sender::connect(), Vec::new());
    sender.send(at_ms(100), 2);
    sender.acknowledge(at_ms(140), [2..3, 0..1]);
    assert_eq!(sender.0.next_timeout(), at_ms(145));
    assert!(!sender.0.on_timeout(at_ms(145), |outcome| lost.push(outcome.token)));
    assert_eq!((lost, sender.0.liveness()), (vec![1], Liveness::Up));
}

#[test]
fn spurious_loss_doubles_the_packet_threshold() {
    let mut sender = Sender::connect();
    sender.send(at_ms(100), 20);
    assert_eq!(sender.acknowledge(at_ms(140), [2..5, 0..1]), [1]);
    assert_eq!(sender.acknowledge(at_ms(140), [6..11, 0..5]), []);
    assert_eq!(sender.acknowledge(at_ms(140), [6..12, 0..5]), [5]);
}

#[test]
fn consecutive_ptos_take_the_path_down_and_one_ack_restores_it() {
    let (mut sender, mut now, mut states) = (Sender::connect(), at_ms(100), Vec::new());
    sender.send(now, 1);
    while sender.0.liveness() != Liveness::Down {
        now = sender.0.next_timeout();
        assert!(sender.0.on_timeout(now, |_| panic!("a PTO declares no loss")));
        states.push(sender.0.liveness());
    }
    states.dedup();
    assert_eq!(states, [Liveness::PtoExpired, Liveness::Unresponsive, Liveness::Down]);
    assert!((at_ms(1100)..=at_ms(1300)).contains(&now));
    sender.acknowledge(now, once(0..2));
    assert_eq!(sender.0.liveness(), Liveness::Up);
}

#[test]
fn first_pto_reinjects_only_overdue_packets_and_each_only_once() {
    let mut sender = Sender::connect();
    sender.send(at_ms(100), 2);
    let now = sender.0.next_timeout();
    sender.send(now, 1);
    sender.0.on_timeout(now, |_| {});
    let reinjected = [(); 2].map(|()| {
        sender.0.mark_unacked_for_reinjection(now);
        Vec::from_iter(std::iter::from_fn(|| sender.0.pop_reinjection()))
    });
    assert_eq!(reinjected, [vec![1, 2], vec![]]);
}

/// A drop-tail bottleneck whose receiver acknowledges every packet.
#[derive(Debug, Clone, Copy)]
struct Bottleneck {
    rate: Rate,
    rtt: Duration,
    buffer: Duration,
}

impl Bottleneck {
    /// Saturates the link until `end`, and returns the bytes acknowledged after `measure_from`.
    fn saturate(self, sender: &mut Sender, [start, measure_from, end]: [Instant; 3]) -> usize {
        let (mut now, mut idle_at, mut acked_bytes) = (start, start, 0);
        let (mut receiver, mut in_flight) = (ReceivedPackets::default(), VecDeque::new());
        while now < end {
            while let Some((_, number)) = in_flight.pop_front_if(|(acked_at, _)| *acked_at <= now) {
                receiver.insert(now, number, true);
                sender.on_ack(now, &receiver.create_ack(now).unwrap());
                acked_bytes += if now >= measure_from { PACKET_SIZE } else { 0 };
            }
            let mut must_probe = now >= sender.0.next_timeout() && sender.0.on_timeout(now, |_| {});
            while std::mem::take(&mut must_probe) || sender.0.ready_at() <= now {
                if idle_at - now <= self.buffer {
                    idle_at = idle_at.max(now) + self.rate.transfer_time(PACKET_SIZE);
                    in_flight.push_back((idle_at + self.rtt, sender.0.next_number()));
                }
                sender.send(now, 1);
            }
            assert!(sender.0.window() >= 2 * PACKET_SIZE);
            let next_ack_at = in_flight.front().map_or(Instant::NEVER, |&(acked_at, _)| acked_at);
            now = next_ack_at
                .min(sender.0.ready_at())
                .min(sender.0.next_timeout())
                .max(now + Duration::from_nanos(1));
        }
        acked_bytes
    }
}

#[test]
fn every_controller_fills_a_random_bottleneck_and_follows_a_rate_change() {
    for (&kind, seed) in
        ControllerKind::VARIANTS.iter().flat_map(|kind| (0..12).map(move |seed| (kind, seed)))
    {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
        let rtt = Duration::from_millis(rng.random_range(10..80));
        let buffer = rtt.max(Duration::from_millis(30)).mul_f64(rng.random_range(1.0..2.0));
        let mut sender = Sender(Subflow::new(create_controller(kind), PACKET_SIZE));
        for start_ms in [0, 30_000] {
            let link = Bottleneck { rate: Rate::from_mbps(rng.random_range(3.0..20.0)), rtt, buffer };
            let times = [0, 15_000, 30_000].map(|millis| at_ms(start_ms + millis));
            let before = sender.0.stats();
            let utilization = Rate::new(link.saturate(&mut sender, times), times[2] - times[1]) / link.rate;
            let after = sender.0.stats();
            let loss_rate = (after.lost_packets - before.lost_packets) as f64
                / (after.sent_packets - before.sent_packets) as f64;
            assert!(
                utilization > 0.9 && loss_rate < 0.05,
                "{kind} on {link:?}: utilization {utilization}, loss {loss_rate}"
            );
        }
    }
}
