//! The shards of one path, and competing flows, at a simulated drop-tail bottleneck.

use std::collections::VecDeque;
use std::ops::Range;

use rand::{RngExt, SeedableRng};

use super::received_packets::ReceivedPackets;
use super::sent_packets::PacketKind;
use super::subflow::Subflow;
use crate::congestion::{CoupledIncrease, PathShare, create_controller};
use crate::measurement::OneWayDelay;
use crate::settings::ControllerKind;
use crate::{Duration, Instant, Rate};

const PACKET_SIZE: usize = 1400;
const PING_SIZE: usize = 30;
const KEEPALIVE_INTERVAL: Duration = Duration::from_millis(500);
const LINK_MBPS: f64 = 20.0;
const RTT: Duration = Duration::from_millis(40);
const BUFFER: Duration = Duration::from_millis(80);

fn at_second(second: u64) -> Instant {
    Instant::ZERO + Duration::from_secs(second)
}

struct Sender {
    subflow: Subflow<()>,
    receiver: ReceivedPackets,
    /// When it has data. At other times it sends keepalives.
    backlogged: Range<Instant>,
    last_sent_at: Instant,
    delivered_bytes: usize,
}

impl Sender {
    fn next_send_time(&self, now: Instant) -> Instant {
        match self.backlogged.contains(&now) {
            true => self.subflow.ready_at(),
            false => self.last_sent_at + KEEPALIVE_INTERVAL,
        }
    }
}

/// Creates the shards of one path, which have data from the second after the start.
fn create_shards(kind: ControllerKind, shard_count: u8) -> Vec<Sender> {
    let create_sender = |share| {
        let mut subflow = Subflow::new(create_controller(kind), PACKET_SIZE);
        if let Some(share) = share {
            subflow.set_share(share);
            subflow.share_initial_window(1);
        }
        let (receiver, backlogged) = (ReceivedPackets::default(), at_second(1)..Instant::NEVER);
        Sender { subflow, receiver, backlogged, last_sent_at: Instant::ZERO, delivered_bytes: 0 }
    };
    PathShare::create_all(shard_count).map(create_sender).collect()
}

#[derive(Debug)]
struct Outcome {
    /// Each sender's rate.
    mbps: Vec<f64>,
    mean_queue_ms: f64,
}

impl Outcome {
    fn sum_mbps(&self, senders: Range<usize>) -> f64 {
        self.mbps[senders].iter().sum()
    }
}

/// Runs until the end of `seconds`, and measures that range.
fn run_senders(mut senders: Vec<Sender>, seconds: Range<u64>) -> Outcome {
    let (mut rng, link_rate) = (rand_pcg::Pcg64Mcg::seed_from_u64(1), Rate::from_mbps(LINK_MBPS));
    let (mut now, mut idle_at, mut in_flight) =
        (Instant::ZERO, Instant::ZERO, VecDeque::<(Instant, usize, u64, usize)>::new());
    let (mut total_queue_ms, mut packet_count) = (0.0, 0.0);
    while now < at_second(seconds.end) {
        let is_measured = now >= at_second(seconds.start);
        while let Some((_, index, number, size)) = in_flight.pop_front_if(|(acked_at, ..)| *acked_at <= now) {
            let sender: &mut Sender = &mut senders[index];
            sender.receiver.insert(now, number, true);
            let ack = sender.receiver.create_ack(now).unwrap();
            sender.subflow.on_ack(
                now,
                &ack,
                CoupledIncrease::UNCOUPLED,
                |_, rtt| OneWayDelay::new(rtt),
                |_| {},
            );
            sender.delivered_bytes += if is_measured { size } else { 0 };
        }
        let mut next_at = Instant::NEVER;
        for (index, sender) in senders.iter_mut().enumerate() {
            let mut must_probe =
                now >= sender.subflow.next_timeout() && sender.subflow.on_timeout(now, |_| {});
            while std::mem::take(&mut must_probe) || sender.next_send_time(now) <= now {
                let has_data = sender.backlogged.contains(&now);
                let (size, kind) =
                    if has_data { (PACKET_SIZE, PacketKind::Data) } else { (PING_SIZE, PacketKind::Probe) };
                // A varying limit avoids the phase effects of an exact one.
                if idle_at - now <= BUFFER.mul_f64(rng.random_range(0.95..1.05)) {
                    if is_measured {
                        (total_queue_ms, packet_count) =
                            (total_queue_ms + (idle_at - now).as_millis_f64(), packet_count + 1.0);
                    }
                    idle_at = idle_at.max(now) + link_rate.transfer_time(size);
                    in_flight.push_back((idle_at + RTT, index, sender.subflow.next_number(), size));
                }
                sender.subflow.on_sent(now, size, kind, ());
                sender.last_sent_at = now;
            }
            sender.subflow.on_idle(now);
            next_at = next_at.min(sender.next_send_time(now)).min(sender.subflow.next_timeout());
        }
        let next_ack_at = in_flight.front().map_or(Instant::NEVER, |&(acked_at, ..)| acked_at);
        now = next_at.min(next_ack_at).max(now + Duration::from_micros(1));
    }
    let duration = Duration::from_secs(seconds.end - seconds.start);
    let mbps = senders.iter().map(|sender| Rate::new(sender.delivered_bytes, duration).as_mbps()).collect();
    Outcome { mbps, mean_queue_ms: total_queue_ms / packet_count }
}

#[test]
fn shards_alone_fill_the_link_and_keep_the_queue_as_short_as_one_does() {
    let single = run_senders(create_shards(ControllerKind::Rate, 1), 5..150);
    for shard_count in [2, 4, 16] {
        let outcome = run_senders(create_shards(ControllerKind::Rate, shard_count), 5..150);
        println!("{shard_count} shards: {outcome:.1?}; one: {single:.1?}");
        assert!(outcome.sum_mbps(0..shard_count.into()) > 0.98 * single.mbps[0]);
        assert!(outcome.mean_queue_ms < single.mean_queue_ms + 1.5);
    }
}

#[test]
fn a_shard_that_starts_late_gets_an_equal_rate_and_inherits_that_of_one_that_stops() {
    for (seconds, expected) in [(13..20, [0.5, 0.5, 0.0]), (22..30, [0.0, 1.0, 0.0])] {
        let mut shards = create_shards(ControllerKind::Rate, 3);
        shards[0].backlogged.end = at_second(20);
        shards[1].backlogged.start = at_second(10);
        shards[2].backlogged.start = Instant::NEVER;
        let outcome = run_senders(shards, seconds);
        println!("{outcome:.1?}");
        assert!(
            outcome.mbps.iter().zip(expected).all(|(mbps, share)| (mbps / LINK_MBPS - share).abs() < 0.06)
        );
        assert!(outcome.mean_queue_ms < 10.0);
    }
}

#[test]
fn shards_together_take_the_share_of_one_against_a_reno_flow() {
    for kind in [ControllerKind::Rate, ControllerKind::Reno, ControllerKind::Cubic] {
        let shares = [1, 2, 8].map(|shard_count| {
            let mut senders = create_shards(ControllerKind::Reno, 1);
            senders.extend(create_shards(kind, shard_count));
            let outcome = run_senders(senders, 20..400);
            let mbps = outcome.sum_mbps(1..outcome.mbps.len());
            mbps / (mbps + outcome.mbps[0])
        });
        println!("{kind}: {shares:.2?}");
        assert!(shares.iter().all(|share| (share - shares[0]).abs() < 0.1));
    }
}

#[test]
fn one_shard_may_use_the_whole_rate_limit_and_several_do_not_exceed_it() {
    const LIMIT_MBPS: f64 = 8.0;
    // The limit also counts 48 bytes of IP and UDP headers.
    let expected_mbps = LIMIT_MBPS * PACKET_SIZE as f64 / (PACKET_SIZE + 48) as f64;
    for kind in [ControllerKind::Rate, ControllerKind::Reno] {
        for backlogged_count in [1, 2, 4] {
            let mut shards = create_shards(kind, 4);
            shards
                .iter_mut()
                .for_each(|shard| shard.subflow.set_rate_limit(Some(Rate::from_mbps(LIMIT_MBPS))));
            shards[backlogged_count..].iter_mut().for_each(|shard| shard.backlogged.start = Instant::NEVER);
            let outcome = run_senders(shards, 5..20);
            println!("{kind}: {outcome:.2?}");
            assert!((0.98..1.002).contains(&(outcome.sum_mbps(0..4) / expected_mbps)));
            assert!(
                outcome.mbps[..backlogged_count]
                    .iter()
                    .all(|mbps| mbps * backlogged_count as f64 > 0.9 * expected_mbps)
            );
        }
    }
}
