//! Two real sessions, polled as workers poll them, and the invariants that they must keep.

use std::collections::{HashMap, VecDeque};

use braid_transport::{
    ClassPolicy, Duration, FlowKey, Instant, MAX_PACKET_LEN, PacketSink, PagePool, PortQueue, Session,
    SessionError, wire,
};

/// Small enough to be filled by a few steps.
const POOL_SIZE: usize = 256 << 10;
/// The maximum number of datagrams in flight from one endpoint. Further ones are dropped.
const MAX_IN_FLIGHT: usize = 256;
/// A packet starts with its flow and its number, and no IP packet is shorter.
const MIN_PACKET_LEN: usize = 20;

/// A sink that verifies the packets delivered to an endpoint.
#[derive(Debug, Default)]
pub(crate) struct Lan {
    /// Whether it refuses all packets.
    pub is_blocked: bool,
    pub packets: usize,
    /// Whether the peer has sent forged frames, so that its packets cannot be verified.
    pub is_peer_malicious: bool,
    /// The number of each flow's newest packet.
    newest: HashMap<[u8; 3], u32>,
    buffer: Vec<u8>,
}

fn fill_packet(packet: &mut [u8], flow: [u8; 3], number: u32) {
    let len = packet.len() as u16;
    packet.fill(number as u8 | 1);
    packet[..9].copy_from_slice(&[&flow[..], &number.to_be_bytes(), &len.to_be_bytes()].concat());
}

impl PacketSink for Lan {
    fn has_capacity(&self) -> bool {
        !self.is_blocked
    }

    fn deliver_packet(&mut self, len: usize, copy: impl FnOnce(&mut [u8])) {
        self.buffer.resize(len, 0);
        copy(&mut self.buffer);
        self.packets += 1;
        if !self.is_peer_malicious {
            let [a, b, c, number @ ..] = *self.buffer.first_chunk::<7>().expect("no packet is that short");
            let (flow, number, mut sent) = ([a, b, c], u32::from_be_bytes(number), vec![0; len]);
            fill_packet(&mut sent, flow, number);
            assert!(self.buffer == sent, "a delivered packet is corrupt");
            assert!(
                self.newest.insert(flow, number) < Some(number),
                "a packet was delivered out of order or twice"
            );
        }
    }
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub session: Session,
    pub pool: PagePool,
    pub lan: Lan,
    /// The datagrams that it has sent and the peer has not received.
    pub in_flight: VecDeque<Vec<u8>>,
    pub port: PortQueue,
    classes: usize,
    /// The number of times that the classes were set. Each change may reorder a flow.
    class_generation: u8,
    sent: u32,
}

impl Endpoint {
    fn new() -> Self {
        Self {
            session: Session::new([0; 32]),
            pool: PagePool::new(POOL_SIZE),
            lan: Lan::default(),
            in_flight: VecDeque::new(),
            port: PortQueue { queued_frames: 0, free_slots: 32 },
            classes: 0,
            class_generation: 0,
            sent: 0,
        }
    }

    pub fn set_classes(&mut self, treatments: Vec<ClassPolicy>) {
        (self.classes, self.class_generation) = (treatments.len(), self.class_generation + 1);
        self.session.set_classes(&treatments);
    }

    /// Enqueues a packet of `len` bytes, whose class depends on `flow`.
    pub fn enqueue_packet(&mut self, now: Instant, flow: u16, len: usize, markable: bool) {
        let (mut packet, [high, low]) =
            (vec![0; len.clamp(MIN_PACKET_LEN, MAX_PACKET_LEN + 1)], flow.to_be_bytes());
        self.sent += 1;
        fill_packet(&mut packet, [self.class_generation, high, low], self.sent);
        // The high byte selects a set of streams, so that the input controls flow collisions.
        let (hash, before, pool) = (u64::from(flow), self.pool.used_bytes(), &mut self.pool);
        let class = (usize::from(low) % (self.classes + 1)).checked_sub(1);
        _ = self
            .session
            .enqueue_packet(now, FlowKey::from_bits(hash), class, &mut packet, pool, |_, _| markable);
        self.check_memory(before);
    }

    pub fn receive(&mut self, now: Instant, datagram: &mut [u8]) -> Result<(), SessionError> {
        let before = self.pool.used_bytes();
        let outcome = self.session.handle_datagram(now, datagram, &mut self.pool, &mut self.lan);
        self.check_memory(before);
        outcome.map(drop)
    }

    pub fn poll_session(&mut self, now: Instant) {
        let mut buffer = [0; wire::MAX_DATAGRAM_LEN];
        self.session.deliver_buffered(now, &mut self.pool, &mut self.lan);
        self.session.prepare_transmit(now, &mut self.pool, |_| self.port);
        while let Some(transmit) = self.session.poll_transmit(now, &mut self.pool, &mut buffer) {
            if self.in_flight.len() < MAX_IN_FLIGHT {
                self.in_flight.push_back(buffer[..transmit.len].to_vec());
            }
        }
        while self.session.poll_event(now).is_some() {}
        _ = (self.session.take_drop_counts(), self.session.next_timeout(now), self.session.is_saturated());
        assert!(self.pool.used_bytes() <= POOL_SIZE, "the session has exceeded its pool");
    }

    fn check_memory(&self, before: usize) {
        assert!(
            self.pool.used_bytes() <= POOL_SIZE.max(before),
            "the session has buffered more than `POOL_SIZE`"
        );
    }

    fn close(mut self) -> usize {
        self.session.create_report();
        self.session.close(&mut self.pool);
        assert_eq!(self.pool.used_bytes(), 0, "the closed session has leaked pages");
        self.lan.packets
    }
}

#[derive(Debug)]
pub(crate) struct Pair {
    pub now: Instant,
    pub endpoints: [Endpoint; 2],
}

impl Pair {
    pub fn new() -> Self {
        Self { now: Instant::ZERO + Duration::from_secs(1), endpoints: [Endpoint::new(), Endpoint::new()] }
    }

    /// Polls the endpoints alternately for `turns` turns, over a lossless link with a one-way `delay`.
    pub fn exchange_datagrams(&mut self, turns: u8, delay: Duration) {
        for from in [0, 1].into_iter().cycle().take(turns.into()) {
            self.endpoints[from].poll_session(self.now);
            self.now += delay;
            while let Some(mut datagram) = self.endpoints[from].in_flight.pop_front() {
                _ = self.endpoints[1 - from].receive(self.now, &mut datagram);
            }
        }
    }

    /// Closes both sessions, and returns the number of packets that they have delivered.
    pub fn close(self) -> usize {
        self.endpoints.into_iter().map(Endpoint::close).sum()
    }
}
