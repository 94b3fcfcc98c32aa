//! A simulated gateway: one real session, driven as a worker drives it.

use braid_transport::handshake::EstablishedPath;
use braid_transport::wire::MAX_DATAGRAM_LEN;
use braid_transport::{Duration, FlowKey, Instant, PacketSink, PagePool, PathEvent, Rate, Session};

use super::network::{ECN_MASK, Network, Payload};
use super::packet::Packet;
use super::scenario::{FlowKind, Scenario};

/// The minimum time between polls, which models a worker's idle sleep.
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// The transmit queue of a LAN port with a limited rate.
const LAN_QUEUE_DELAY: Duration = Duration::from_millis(2);

/// Collects the packets that come out of the tunnel.
#[derive(Default)]
pub(super) struct DeliveredPackets {
    pub packets: Vec<Packet>,
    bytes: Vec<u8>,
    lan_rate: Option<Rate>,
    now: Instant,
    lan_idle_at: Instant,
}

impl PacketSink for DeliveredPackets {
    fn has_capacity(&self) -> bool {
        self.lan_idle_at - self.now < LAN_QUEUE_DELAY
    }

    fn deliver_packet(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.bytes.resize(len, 0);
        fill(&mut self.bytes);
        self.packets.push(Packet::decode(&self.bytes).expect("the tunnel has changed a packet"));
        if let Some(rate) = self.lan_rate {
            self.lan_idle_at = self.lan_idle_at.max(self.now) + rate.transfer_time(len);
        }
    }
}

pub(super) struct Gateway {
    /// The direction that it sends in. Gateway 0 is the initiator.
    direction: usize,
    /// How far its clock is ahead of the simulation's.
    clock_offset: Duration,
    /// The rate of its clock relative to the simulation's.
    clock_rate: f64,
    pub session: Session,
    class_count: usize,
    /// Each flow's host, and whether it is TCP.
    flows: Vec<(u16, bool)>,
    pub pool: PagePool,
    pub delivered: DeliveredPackets,
    pub wake_at: Instant,
    last_poll_at: Instant,
    buffer: Vec<u8>,
    /// The indices of the paths that need a handshake.
    pub handshake_requests: Vec<usize>,
    pub expired_count: u64,
}

impl Gateway {
    pub fn new(scenario: &Scenario, direction: usize) -> Self {
        let mut session = Session::new([direction as u8; 32]);
        session.apply_settings(scenario.settings);
        session.set_classes(&scenario.class_policies);
        Self {
            direction,
            clock_offset: Duration::from_secs(4290) * direction as u64,
            clock_rate: 1.0 + scenario.clock_drift_ppm * 1e-6 * direction as f64,
            session,
            class_count: scenario.class_policies.len(),
            flows: scenario
                .flows
                .iter()
                .map(|flow| (flow.host, matches!(flow.kind, FlowKind::Tcp(_) | FlowKind::Requests(..))))
                .collect(),
            pool: PagePool::new(scenario.memory_limit),
            delivered: DeliveredPackets {
                lan_rate: scenario.far_lan_rate.filter(|_| direction == 1),
                ..DeliveredPackets::default()
            },
            wake_at: Instant::ZERO,
            last_poll_at: Instant::ZERO,
            buffer: vec![0; MAX_DATAGRAM_LEN],
            handshake_requests: Vec::new(),
            expired_count: 0,
        }
    }

    /// Installs the keys and settings from a handshake.
    pub fn install_path(&mut self, now: Instant, path: &EstablishedPath<()>, max_datagram_len: usize) {
        let (keys, settings) = (path.keys.to_path_keys(), path.parameters.settings);
        self.session.install_keys(self.read_clock(now), keys, path.is_responder, settings, max_datagram_len);
        self.schedule_poll(now);
    }

    fn read_clock(&self, now: Instant) -> Instant {
        Instant::ZERO + self.clock_offset + (now - Instant::ZERO).mul_f64(self.clock_rate)
    }

    fn schedule_poll(&mut self, now: Instant) {
        self.wake_at = self.wake_at.min(now.max(self.last_poll_at + POLL_INTERVAL));
    }

    pub fn enqueue_packet(&mut self, now: Instant, packet: &Packet) {
        let hash = (u64::from(packet.flow) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let (host, is_elastic) = self.flows[usize::from(packet.flow)];
        let flow = FlowKey::new(hash as u32, host, is_elastic);
        // A refused packet is dropped, and its flow detects the loss.
        let _ = self.session.enqueue_packet(
            self.read_clock(now),
            flow,
            Some(packet.flow.into()).filter(|&class| class < self.class_count),
            packet.encode(&mut self.buffer),
            &mut self.pool,
            |_, _| packet.lossless,
        );
        self.schedule_poll(now);
    }

    pub fn handle_datagram(&mut self, now: Instant, datagram: &mut [u8], traffic_class: u8) {
        self.delivered.now = now;
        // Corrupt and duplicate datagrams are dropped, and need no further handling.
        let result =
            self.session.handle_datagram(self.read_clock(now), datagram, &mut self.pool, &mut self.delivered);
        if let Ok(received) = result
            && traffic_class & ECN_MASK == ECN_MASK
        {
            self.session.on_marked_datagram(received.path);
        }
        self.schedule_poll(now);
    }

    pub fn poll_once(&mut self, now: Instant, network: &mut Network) {
        let (clock, direction) = (self.read_clock(now), self.direction);
        let (session, pool) = (&mut self.session, &mut self.pool);
        self.delivered.now = now;
        session.deliver_buffered(clock, pool, &mut self.delivered);
        session.prepare_transmit(clock, pool, |path| network.get_port_queue(now, path.index(), direction));
        while let Some(transmit) = session.poll_transmit(clock, pool, &mut self.buffer) {
            network.send_payload(
                now,
                transmit.path.index(),
                direction,
                Payload::Datagram(self.buffer[..transmit.len].to_vec(), transmit.traffic_class),
            );
        }
        while let Some((path, event)) = session.poll_event(clock) {
            self.handshake_requests
                .extend((event == PathEvent::NeedsHandshake && direction == 0).then_some(path.index()));
        }
        self.expired_count += session.take_drop_counts().expired;
        let wake_at = if session.is_port_blocked() || session.has_undelivered() {
            now
        } else {
            now + (session.next_timeout(clock) - clock)
        };
        (self.last_poll_at, self.wake_at) = (now, wake_at.max(now + POLL_INTERVAL));
    }
}
