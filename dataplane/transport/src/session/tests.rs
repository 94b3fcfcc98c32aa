//! Two sessions that are joined by links with a fixed delay. Time jumps to the next deadline.

use super::Session;
use crate::crypto::PathKeys;
use crate::error::SessionError;
use crate::path::{PathEvent, PathState, PortQueue, SourceAddress, Transmit};
use crate::settings::{ClassPolicy, PathRole, PathSettings};
use crate::stream::{PacketSink, PagePool};
use crate::wire::{KeyId, MAX_DATAGRAM_LEN, PathId};
use crate::{Duration, FlowKey, Instant};

const SENDER: usize = 0;
const RECEIVER: usize = 1;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn to_path_id(link: usize) -> PathId {
    PathId::new(false, link as u8)
}

#[derive(Default)]
struct TestSink {
    is_blocked: bool,
    /// The number in each delivered packet.
    numbers: Vec<u32>,
}

impl PacketSink for TestSink {
    fn has_capacity(&self) -> bool {
        !self.is_blocked
    }

    fn deliver_packet(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut packet = vec![0; len];
        fill(&mut packet);
        self.numbers.push(u32::from_be_bytes(*packet.first_chunk().unwrap()));
    }
}

struct Endpoint {
    session: Session,
    pool: PagePool,
    sink: TestSink,
    events: Vec<(usize, PathEvent)>,
    /// Everything that it has sent.
    transmits: Vec<(Transmit, Vec<u8>)>,
}

struct Link {
    delay: Duration,
    is_cut: bool,
    settings: PathSettings,
}

struct Pair {
    now: Instant,
    ends: [Endpoint; 2],
    links: Vec<Link>,
    /// The arrival time, destination and bytes of each datagram.
    in_flight: Vec<(Instant, usize, Vec<u8>)>,
    next_number: u32,
}

impl Pair {
    /// Connects over links with these one-way delays in milliseconds, and these settings.
    fn connect<const N: usize>(links: [(u64, PathSettings); N]) -> Self {
        let create_endpoint = |()| Endpoint {
            session: Session::new([0; 32]),
            pool: PagePool::new(3 << 20),
            sink: TestSink::default(),
            events: Vec::new(),
            transmits: Vec::new(),
        };
        let links =
            links.map(|(delay_ms, settings)| Link { delay: ms(delay_ms), is_cut: false, settings }).into();
        let mut pair = Self {
            now: Instant::ZERO,
            ends: [(); 2].map(create_endpoint),
            links,
            in_flight: Vec::new(),
            next_number: 0,
        };
        (0..N).for_each(|link| pair.install_keys(link, 0));
        pair.run_for(ms(3000));
        pair
    }

    fn install_keys(&mut self, link: usize, generation: u8) {
        let id = KeyId::new(0, to_path_id(link), generation);
        for (side, end) in self.ends.iter_mut().enumerate() {
            let [seal, open] = [side, 1 - side].map(|side| [2 * generation + side as u8; 32]);
            end.session.install_keys(
                self.now,
                PathKeys::new(id, id, &seal, &open),
                side == RECEIVER,
                self.links[link].settings,
                1472,
            );
        }
    }

    fn send(&mut self, packet_count: usize, class: Option<usize>) -> Result<(), SessionError> {
        let Endpoint { session, pool, .. } = &mut self.ends[SENDER];
        for _ in 0..packet_count {
            let mut packet = [&self.next_number.to_be_bytes()[..], &[0; 996]].concat();
            session.enqueue_packet(self.now, FlowKey::default(), class, &mut packet, pool, |_, _| true)?;
            self.next_number += 1;
        }
        Ok(())
    }

    fn run_for(&mut self, duration: Duration) {
        let (end_at, mut buffer) = (self.now + duration, [0; MAX_DATAGRAM_LEN]);
        while self.now < end_at {
            let (now, mut next_at) = (self.now, end_at);
            for (side, end) in self.ends.iter_mut().enumerate() {
                for (_, _, mut datagram) in
                    self.in_flight.extract_if(.., |(at, to, _)| *at <= now && *to == side)
                {
                    end.session.handle_datagram(now, &mut datagram, &mut end.pool, &mut end.sink).ok();
                }
                end.session.deliver_buffered(now, &mut end.pool, &mut end.sink);
                end.session.prepare_transmit(now, &mut end.pool, |_| PortQueue {
                    queued_frames: 0,
                    free_slots: 1000,
                });
                while let Some(transmit) = end.session.poll_transmit(now, &mut end.pool, &mut buffer) {
                    let (link, datagram) =
                        (&self.links[transmit.path.index()], buffer[..transmit.len].to_vec());
                    self.in_flight
                        .extend((!link.is_cut).then(|| (now + link.delay, 1 - side, datagram.clone())));
                    end.transmits.push((transmit, datagram));
                }
                end.events.extend(
                    std::iter::from_fn(|| end.session.poll_event(now)).map(|(id, event)| (id.index(), event)),
                );
                next_at = next_at.min(end.session.next_timeout(now));
            }
            self.now = self
                .in_flight
                .iter()
                .map(|(at, ..)| *at)
                .fold(next_at, Instant::min)
                .max(now + Duration::from_micros(10));
        }
    }

    fn delivered_count(&self) -> usize {
        let numbers = &self.ends[RECEIVER].sink.numbers;
        assert!(
            numbers.is_sorted_by(|earlier, later| earlier < later),
            "packets are reordered or duplicated"
        );
        numbers.len()
    }

    fn path_state(&self, side: usize, link: usize) -> PathState {
        self.ends[side].session.create_report().paths[link].state
    }

    /// The sender's datagrams on `link` that are large enough to hold a packet.
    fn count_data_datagrams(&self, link: usize) -> usize {
        let transmits = self.ends[SENDER].transmits.iter().map(|(transmit, _)| transmit);
        transmits
            .filter(|transmit| transmit.path == to_path_id(link) && (1000..1400).contains(&transmit.len))
            .count()
    }
}

fn connect_primaries<const N: usize>(delays_ms: [u64; N]) -> Pair {
    Pair::connect(delays_ms.map(|delay_ms| (delay_ms, PathSettings::default())))
}

#[test]
fn session_without_an_acknowledged_path_rejects_packets() {
    let (mut session, mut pool) = (Session::new([0; 32]), PagePool::new(1 << 20));
    let result =
        session.enqueue_packet(Instant::ZERO, FlowKey::default(), None, &mut [0; 20], &mut pool, |_, _| true);
    assert_eq!(result, Err(SessionError::PeerDown));
}

#[test]
fn new_path_confirms_its_keys_comes_up_and_finds_its_mtu() {
    let pair = connect_primaries([10]);
    for end in &pair.ends {
        assert_eq!(end.events, [(0, PathEvent::KeysConfirmed), (0, PathEvent::Up)]);
        assert_eq!(end.session.create_report().paths[0].max_datagram, 1472);
    }
}

#[test]
fn sparse_packet_takes_the_fastest_path() {
    let mut pair = connect_primaries([40, 5]);
    pair.send(1, None).unwrap();
    pair.run_for(ms(6));
    assert_eq!(pair.delivered_count(), 1);
}

#[test]
fn data_on_a_failed_path_is_reinjected_without_loss_or_reordering() {
    let mut pair = connect_primaries([5, 10]);
    pair.send(300, None).unwrap();
    pair.run_for(ms(25));
    pair.links[0].is_cut = true;
    pair.run_for(ms(900));
    assert!(pair.delivered_count() == 300 && pair.ends[SENDER].session.is_drained());
    pair.run_for(ms(1000));
    assert_eq!([0, 1].map(|link| pair.path_state(SENDER, link)), [PathState::Down, PathState::Up]);
    assert!(pair.ends[SENDER].events.ends_with(&[(0, PathEvent::Down), (0, PathEvent::NeedsHandshake)]));
}

#[test]
fn closed_path_retransmits_its_data_on_the_others() {
    let mut pair = connect_primaries([5, 10]);
    pair.links[0].is_cut = true;
    pair.send(1, None).unwrap();
    pair.run_for(ms(1));
    let Endpoint { session, pool, .. } = &mut pair.ends[SENDER];
    session.close_path(pair.now, to_path_id(0), pool);
    pair.run_for(ms(11));
    assert_eq!(pair.delivered_count(), 1);
}

#[test]
fn tail_loss_probe_recovers_a_lost_packet_on_a_single_path() {
    let mut pair = connect_primaries([10]);
    pair.links[0].is_cut = true;
    pair.send(1, None).unwrap();
    pair.run_for(ms(1));
    pair.links[0].is_cut = false;
    pair.run_for(ms(50));
    assert_eq!((pair.delivered_count(), pair.count_data_datagrams(0)), (1, 2));
}

#[test]
fn outage_abandons_the_backlog_and_the_session_resumes_afterwards() {
    let mut pair = connect_primaries([10]);
    pair.links[0].is_cut = true;
    pair.send(100, None).unwrap();
    pair.run_for(ms(5000));
    assert_eq!(pair.send(1, None), Err(SessionError::PeerDown));
    assert!(pair.ends[SENDER].session.take_drop_counts().abandoned > 50);
    pair.links[0].is_cut = false;
    pair.run_for(ms(1000));
    pair.send(5, None).unwrap();
    pair.run_for(ms(500));
    assert_eq!(pair.ends[RECEIVER].sink.numbers, [100, 101, 102, 103, 104]);
}

#[test]
fn replayed_or_modified_datagram_is_rejected() {
    let mut pair = connect_primaries([10]);
    let replayed = pair.ends[SENDER].transmits[0].1.clone();
    pair.send(1, None).unwrap();
    pair.run_for(ms(1));
    let mut modified = pair.ends[SENDER].transmits.last().unwrap().1.clone();
    modified[20] ^= 1;
    let Endpoint { session, pool, sink, .. } = &mut pair.ends[RECEIVER];
    let errors = [replayed, modified]
        .map(|mut datagram| session.handle_datagram(pair.now, &mut datagram, pool, sink).unwrap_err());
    assert_eq!(errors, [SessionError::Replayed, SessionError::AuthenticationFailed]);
}

#[test]
fn slow_receiver_applies_flow_control_and_loses_nothing() {
    let mut pair = connect_primaries([5]);
    pair.ends[RECEIVER].sink.is_blocked = true;
    pair.send(900, None).unwrap();
    pair.run_for(ms(3000));
    let report = pair.ends[SENDER].session.create_report();
    assert!(report.backlog > 0 && report.bottleneck == super::Bottleneck::Receiver, "{report:?}");
    pair.ends[RECEIVER].sink.is_blocked = false;
    pair.run_for(ms(2000));
    assert_eq!(pair.delivered_count(), 900);
}

#[test]
fn backup_path_carries_data_only_after_the_failover_delay() {
    let mut pair = Pair::connect([
        (20, PathSettings::default()),
        (5, PathSettings { role: PathRole::Backup, ..PathSettings::default() }),
    ]);
    assert_eq!(pair.path_state(SENDER, 1), PathState::Standby);
    pair.links[0].is_cut = true;
    pair.send(1, None).unwrap();
    pair.run_for(ms(500));
    assert_eq!(pair.delivered_count(), 0);
    pair.run_for(ms(300));
    assert_eq!(pair.delivered_count(), 1);
}

#[test]
fn duplicated_class_is_sent_on_two_paths_and_delivered_once() {
    let mut pair = connect_primaries([5, 10]);
    pair.ends[SENDER].session.set_classes(&[ClassPolicy { duplicate: true, ..ClassPolicy::default() }]);
    pair.send(1, Some(0)).unwrap();
    pair.run_for(ms(50));
    assert_eq!((pair.delivered_count(), [0, 1].map(|link| pair.count_data_datagrams(link))), (1, [1, 1]));
}

#[test]
fn unmetered_class_never_takes_a_metered_path() {
    let mut pair = Pair::connect([
        (5, PathSettings { metered: true, ..PathSettings::default() }),
        (20, PathSettings::default()),
    ]);
    pair.ends[SENDER].session.set_classes(&[ClassPolicy { unmetered: true, ..ClassPolicy::default() }]);
    pair.send(1, Some(0)).unwrap();
    pair.run_for(ms(50));
    pair.links[1].is_cut = true;
    pair.send(1, Some(0)).unwrap();
    pair.run_for(ms(5000));
    assert_eq!((pair.delivered_count(), pair.count_data_datagrams(0)), (1, 0));
    assert!(
        pair.send(1, Some(0)) == Err(SessionError::OnlyMetered) && pair.ends[SENDER].session.is_drained()
    );
}

#[test]
fn candidate_address_gets_only_a_challenge_while_data_continues() {
    let mut pair = connect_primaries([10]);
    pair.ends[SENDER].session.on_source_address(pair.now, to_path_id(0), SourceAddress::NewCandidate);
    pair.send(1, None).unwrap();
    pair.run_for(ms(11));
    assert_eq!((pair.delivered_count(), pair.path_state(SENDER, 0)), (1, PathState::Validating));
    pair.run_for(ms(11));
    let challenges = pair.ends[SENDER].transmits.iter().filter(|(transmit, _)| transmit.is_challenge);
    assert!(
        challenges.map(|(transmit, _)| transmit.len < 100).eq([true])
            && pair.path_state(SENDER, 0) == PathState::Up
    );
}

#[test]
fn rekey_loses_nothing_and_keys_that_are_not_renewed_expire() {
    let mut pair = connect_primaries([10]);
    // An idle path notices the rekey time at its next keepalive.
    pair.run_for(ms(136_000));
    assert_eq!(pair.ends[SENDER].events.last(), Some(&(0, PathEvent::NeedsHandshake)));
    pair.send(100, None).unwrap();
    pair.run_for(ms(30));
    pair.install_keys(0, 1);
    pair.run_for(ms(179_000));
    let report = &pair.ends[SENDER].session.create_report().paths[0];
    assert_eq!((pair.delivered_count(), report.state, report.totals.lost_packets), (100, PathState::Up, 0));
    pair.run_for(ms(2000));
    assert_eq!([SENDER, RECEIVER].map(|side| pair.path_state(side, 0)), [PathState::Down; 2]);
}
