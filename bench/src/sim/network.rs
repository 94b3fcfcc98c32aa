//! The simulated links, the routes over them, and their changes in time.

use braid_transport::{Duration, Instant, PortQueue, Rate};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::packet::{Packet, UDP_OVERHEAD};
use super::scenario::{DataLoss, Event, Link, Scenario};
use crate::link::{ETHERNET_HEADER_LEN, Frame, Pipe};

/// Datagrams larger than this hold data.
const MAX_CONTROL_DATAGRAM_LEN: usize = 150;
/// The ECN field of a traffic class. With both bits set, it is Congestion Experienced.
pub(super) const ECN_MASK: u8 = 0b11;
/// A port whose link is not local accepts any burst.
const UNLIMITED_PORT: PortQueue = PortQueue { queued_frames: 0, free_slots: 256 };

#[derive(Debug, Clone)]
pub(super) enum Payload {
    /// A datagram, and the traffic class of its IP header.
    Datagram(Vec<u8>, u8),
    Plain(Packet),
}

/// A datagram or packet in flight on a route.
#[derive(Debug, Clone)]
pub(super) struct InFlight {
    pub payload: Payload,
    route: usize,
    /// 0 is forward and 1 is reverse.
    pub direction: usize,
    hop: usize,
}

impl Frame for InFlight {
    fn size(&self) -> usize {
        ETHERNET_HEADER_LEN
            + match &self.payload {
                Payload::Datagram(bytes, _) => UDP_OVERHEAD + bytes.len(),
                Payload::Plain(packet) => packet.size,
            }
    }

    fn corrupt(&mut self, noise: usize) {
        if let Payload::Datagram(bytes, _) = &mut self.payload {
            bytes.corrupt(noise);
        }
    }

    fn mark_congested(&mut self) -> bool {
        let Payload::Datagram(_, traffic_class) = &mut self.payload else { return false };
        let is_capable = *traffic_class & ECN_MASK != 0;
        *traffic_class |= if is_capable { ECN_MASK } else { 0 };
        is_capable
    }
}

struct LinkState {
    spec: Link,
    pipes: [Pipe<InFlight>; 2],
    /// When the rate variation or trace next sets the rate.
    change_at: Instant,
    /// Datagrams with data that have entered its forward direction since the start.
    data_datagrams: u64,
    data_loss: Option<DataLoss>,
    rng: Pcg64Mcg,
}

pub(super) struct Network {
    links: Vec<LinkState>,
    /// The session's paths come first.
    routes: Vec<Vec<usize>>,
    path_count: usize,
    /// Latest first.
    events: Vec<(Instant, Event)>,
    /// The earliest event or change of rate.
    change_at: Instant,
    start: Instant,
    /// The integral of the capacity up to `changed_at`, in megabits.
    offered: f64,
    /// The bytes of the frames that both gateways have sent since `start`.
    sent_bytes: u64,
    changed_at: Instant,
}

impl Network {
    pub fn new(scenario: &Scenario, start: Instant) -> Self {
        let mut rng = Pcg64Mcg::seed_from_u64(scenario.seed);
        let links = scenario.links.iter().map(|spec| LinkState {
            pipes: spec.directions.map(|conditions| Pipe::new(conditions, rng.random())),
            change_at: if spec.rate_variation.is_some() || spec.trace.is_some() {
                start
            } else {
                Instant::NEVER
            },
            spec: spec.clone(),
            data_datagrams: 0,
            data_loss: None,
            rng: Pcg64Mcg::seed_from_u64(rng.random()),
        });
        let links = links.collect();
        let mut events: Vec<_> = scenario.events.iter().map(|event| (start + event.at, *event)).collect();
        events.sort_by_key(|(at, _)| *at);
        events.reverse();
        let routes: Vec<_> = scenario.paths.iter().map(|path| path.links.clone()).collect();
        let path_count = routes.len();
        Self {
            links,
            routes,
            path_count,
            events,
            change_at: start,
            start,
            offered: 0.0,
            sent_bytes: 0,
            changed_at: Instant::ZERO,
        }
    }

    pub fn add_route(&mut self, links: Vec<usize>) -> usize {
        self.routes.push(links);
        self.routes.len() - 1
    }

    fn find_link(&self, route: usize, direction: usize, hop: usize) -> Option<usize> {
        let links = &self.routes[route];
        links.get(if direction == 0 { hop } else { links.len().wrapping_sub(hop + 1) }).copied()
    }

    pub fn send_payload(&mut self, now: Instant, route: usize, direction: usize, payload: Payload) {
        let frame = InFlight { payload, route, direction, hop: 0 };
        if route < self.path_count && now >= self.start {
            self.sent_bytes += frame.size() as u64;
        }
        self.forward_frame(now, frame);
    }

    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// Queues `frame` on its next link, or returns it if it has arrived.
    fn forward_frame(&mut self, now: Instant, frame: InFlight) -> Option<InFlight> {
        let Some(link) = self.find_link(frame.route, frame.direction, frame.hop) else { return Some(frame) };
        let link = &mut self.links[link];
        let is_data =
            matches!(&frame.payload, Payload::Datagram(bytes, _) if bytes.len() > MAX_CONTROL_DATAGRAM_LEN);
        link.data_datagrams += u64::from(is_data && frame.direction == 0 && now >= self.start);
        let lost = link.data_loss.filter(|loss| frame.direction == 0 && link.data_datagrams > loss.after);
        if !lost.is_some_and(|loss| {
            loss.count.is_none_or(|count| is_data && link.data_datagrams <= loss.after + count)
        }) {
            link.pipes[frame.direction].push(now, InFlight { hop: frame.hop + 1, ..frame });
        }
        None
    }

    /// What the gateway at the start of `direction` sees of a path's port.
    pub fn get_port_queue(&mut self, now: Instant, path: usize, direction: usize) -> PortQueue {
        let Some(link) = self
            .find_link(path, direction, 0)
            .map(|link| &mut self.links[link])
            .filter(|link| link.spec.local)
        else {
            return UNLIMITED_PORT;
        };
        let ((queued_frames, bytes), conditions) =
            (link.pipes[direction].get_queue_depth(now), link.pipes[direction].conditions());
        PortQueue {
            queued_frames,
            free_slots: conditions.buffer_bytes.saturating_sub(bytes)
                / (conditions.mtu + ETHERNET_HEADER_LEN),
        }
    }

    /// The largest datagram for the initial MTU of a path's first link, or for 1500 bytes if that is more,
    /// since a gateway knows only its own port.
    pub fn get_max_datagram_len(&self, path: usize) -> usize {
        self.find_link(path, 0, 0).map_or(0, |link| self.links[link].spec.directions[0].mtu).max(1500)
            - UDP_OVERHEAD
    }

    /// Datagrams with data that have entered a path's first link in the forward direction.
    pub fn data_datagrams(&self, path: usize) -> u64 {
        self.find_link(path, 0, 0).map_or(0, |link| self.links[link].data_datagrams)
    }

    pub fn wake_at(&self) -> Instant {
        self.links
            .iter()
            .flat_map(|link| &link.pipes)
            .map(Pipe::next_arrival)
            .fold(self.change_at, Instant::min)
    }

    /// Advances to `now`, and collects what has reached the end of its route.
    pub fn advance_time(&mut self, now: Instant, arrivals: &mut Vec<InFlight>) {
        if now >= self.change_at {
            self.apply_changes(now);
        }
        for link in 0..self.links.len() {
            for direction in 0..2 {
                while let Some(frame) = self.links[link].pipes[direction].pop(now) {
                    arrivals.extend(self.forward_frame(now, frame));
                }
            }
        }
    }

    fn apply_changes(&mut self, now: Instant) {
        (self.offered, self.changed_at) = (self.offered_megabits(now), now);
        while let Some((_, event)) = self.events.pop_if(|(at, _)| *at <= now) {
            let link = &mut self.links[event.link];
            link.data_loss = event.data_loss.or(link.data_loss);
            for (direction, pipe) in link.pipes.iter_mut().enumerate() {
                pipe.update_conditions(now, |conditions| {
                    conditions.rate = event.rate[direction].unwrap_or(conditions.rate);
                    conditions.loss = event.loss[direction].unwrap_or(conditions.loss);
                    conditions.delay = event.rtt.map_or(conditions.delay, |rtt| rtt / 2);
                    conditions.mtu = event.mtu.unwrap_or(conditions.mtu);
                });
            }
        }
        for link in self.links.iter_mut().filter(|link| link.change_at <= now) {
            const MILLISECOND: Duration = Duration::from_millis(1);
            let (rate, interval) = match (&link.spec.trace, link.spec.rate_variation) {
                (Some(trace), _) => {
                    let packets = trace[((now - self.start).as_micros() / 1000) as usize % trace.len()];
                    (Rate::new(1500 * usize::from(packets), MILLISECOND), MILLISECOND)
                }
                (None, Some((low, high, interval))) => {
                    (Rate::from_mbps(link.rng.random_range(low.as_mbps()..=high.as_mbps())), interval)
                }
                (None, None) => continue,
            };
            link.pipes[0].update_conditions(now, |conditions| conditions.rate = rate);
            link.change_at += interval;
        }
        let next_event = self.events.last().map_or(Instant::NEVER, |(at, _)| *at);
        self.change_at = self.links.iter().map(|link| link.change_at).fold(next_event, Instant::min);
    }

    /// What the paths could have carried in the forward direction so far: each live path's slowest link,
    /// counted once.
    pub fn offered_megabits(&self, now: Instant) -> f64 {
        let conditions = |link: usize| self.links[link].pipes.each_ref().map(Pipe::conditions);
        let is_up = |route: &&Vec<usize>| {
            route.iter().all(|&link| conditions(link).iter().all(|pipe| pipe.loss < 1.0))
        };
        let find_bottleneck =
            |route: &Vec<usize>| route.iter().copied().min_by_key(|&link| conditions(link)[0].rate);
        let mut links: Vec<usize> =
            self.routes[..self.path_count].iter().filter(is_up).filter_map(find_bottleneck).collect();
        links.sort_unstable();
        links.dedup();
        let mbps: f64 = links.into_iter().map(|link| conditions(link)[0].rate.as_mbps()).sum();
        self.offered + mbps * (now - self.changed_at).as_secs_f64()
    }
}
