//! The simulation's event loop.

use braid_transport::{Duration, Instant};

use super::flows::{self, Outbox, Route, Traffic};
use super::gateway::Gateway;
use super::network::{InFlight, Network, Payload};
use super::outcome::{Outcome, PathOutcome, Sample};
use super::scenario::{FlowKind, Scenario};
use crate::handshake::EndpointPair;

/// Round trips that the session gets, before the clock starts, to bring up its paths and find
/// their MTU.
const SETUP_RTT_COUNT: u64 = 6;
/// The number of samples in a time series, unless `MIN_SAMPLE_INTERVAL` allows only fewer.
const SAMPLE_COUNT: u64 = 600;
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// Time after the end in which packets that were sent in time can still arrive.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// Counters whose differences are rates.
#[derive(Clone, Default)]
struct Totals {
    at: Instant,
    offered_megabits: f64,
    flows: Vec<u64>,
    paths: Vec<u64>,
}

pub(super) struct World<'a> {
    scenario: &'a Scenario,
    now: Instant,
    start: Instant,
    network: Network,
    gateways: [Gateway; 2],
    flows: Vec<Box<dyn Traffic>>,
    outbox: Outbox,
    arrivals: Vec<InFlight>,
    endpoints: EndpointPair,
    handshake_count: u64,
    peak_memory: usize,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let max_delay = scenario
            .links
            .iter()
            .flat_map(|link| link.directions)
            .map(|conditions| conditions.delay + conditions.jitter)
            .max();
        let start =
            Instant::ZERO + Duration::from_millis(500) + max_delay.unwrap_or_default() * 2 * SETUP_RTT_COUNT;
        let mut network = Network::new(scenario, start);
        let flows = (0..)
            .zip(&scenario.flows)
            .map(|(id, flow)| flows::create_flow(id, flow, scenario, start, &mut network));
        let mut world = Self {
            scenario,
            now: Instant::ZERO,
            start,
            flows: flows.collect(),
            network,
            gateways: [0, 1].map(|direction| Gateway::new(scenario, direction)),
            outbox: Outbox::default(),
            arrivals: Vec::new(),
            endpoints: EndpointPair::new(scenario.seed, 0, scenario.paths.iter().map(|path| path.settings)),
            handshake_count: 0,
            peak_memory: 0,
        };
        (0..scenario.paths.len()).for_each(|path| world.run_handshake(path));
        world
    }

    fn run_handshake(&mut self, path: usize) {
        self.handshake_count += 1;
        for (gateway, established) in
            self.gateways.iter_mut().zip(self.endpoints.run_handshake(self.now, path))
        {
            gateway.install_path(self.now, &established, self.network.get_max_datagram_len(path));
        }
    }

    pub fn run(mut self) -> Outcome {
        let (measurement_start, end) =
            (self.start + self.scenario.warmup, self.start + self.scenario.duration);
        let sample_interval = (self.scenario.duration / SAMPLE_COUNT).max(MIN_SAMPLE_INTERVAL);
        let (mut samples, mut last) = (Vec::new(), self.run_until(self.start));
        let mut first = last.clone();
        while self.now < end {
            let next = end.min(last.at + sample_interval);
            if self.now < measurement_start && measurement_start <= next {
                first = self.run_until(measurement_start);
            }
            let totals = self.run_until(next);
            samples.push(self.create_sample(&std::mem::replace(&mut last, totals.clone()), &totals));
        }
        let overall = self.create_sample(&first, &last);
        self.run_until(end + DRAIN_TIME);

        let flows: Vec<_> = self.flows.iter().map(|flow| flow.create_outcome()).collect();
        let sum_mbps = |is_competing: bool| -> f64 {
            let specs = flows.iter().zip(&self.scenario.flows).filter(|(_, spec)| !spec.reverse);
            specs
                .filter(|(_, spec)| matches!(spec.kind, FlowKind::Competing(..)) == is_competing)
                .map(|(flow, _)| flow.mbps)
                .sum()
        };
        let paths = overall.paths.into_iter().map(|(mbps, last)| PathOutcome {
            name: self.scenario.paths[last.id.index()].name.clone(),
            data_datagrams: self.network.data_datagrams(last.id.index()),
            mbps,
            last,
        });
        Outcome {
            capacity_mbps: overall.capacity_mbps,
            tunnel_mbps: sum_mbps(false),
            competing_mbps: sum_mbps(true),
            peak_memory: self.peak_memory,
            final_memory: self.gateways.iter().map(|gateway| gateway.pool.used_bytes()).sum(),
            expired: self.gateways.iter().map(|gateway| gateway.expired_count).sum(),
            link_bytes: self.network.sent_bytes(),
            handshakes: self.handshake_count,
            paths: paths.collect(),
            flows,
            samples,
        }
    }

    fn create_sample(&self, from: &Totals, to: &Totals) -> Sample {
        let seconds = (to.at - from.at).as_secs_f64();
        let mbps = |from: &[u64], to: &[u64]| -> Vec<f64> {
            to.iter()
                .zip(from.iter().chain(std::iter::repeat(&0)))
                .map(|(to, from)| (to - from) as f64 * 8e-6 / seconds)
                .collect()
        };
        let report = self.gateways[0].session.create_report();
        Sample {
            at: (to.at - self.start).as_secs_f64(),
            capacity_mbps: (to.offered_megabits - from.offered_megabits) / seconds,
            flow_mbps: mbps(&from.flows, &to.flows),
            paths: report
                .paths
                .into_iter()
                .map(|path| (mbps(&from.paths, &to.paths)[path.id.index()], path))
                .collect(),
            backlog: report.backlog,
        }
    }

    fn run_until(&mut self, end: Instant) -> Totals {
        loop {
            let flows = self.flows.iter().map(|flow| flow.next_timeout());
            let next = flows
                .chain(self.gateways.iter().map(|gateway| gateway.wake_at))
                .fold(self.network.wake_at(), Instant::min);
            self.now = next.clamp(self.now, end);
            if next > end {
                break;
            }
            self.process_events();
        }
        let mut paths = vec![0; self.scenario.paths.len()];
        for path in self.gateways[0].session.create_report().paths {
            paths[path.id.index()] = path.totals.acked_bytes;
        }
        let flows = self.flows.iter().map(|flow| flow.delivered_bytes()).collect();
        Totals { at: end, offered_megabits: self.network.offered_megabits(end), flows, paths }
    }

    fn process_events(&mut self) {
        let now = self.now;
        self.network.advance_time(now, &mut self.arrivals);
        for InFlight { payload, direction, .. } in self.arrivals.drain(..) {
            match payload {
                Payload::Datagram(mut bytes, traffic_class) => {
                    self.gateways[1 - direction].handle_datagram(now, &mut bytes, traffic_class)
                }
                Payload::Plain(packet) => {
                    self.flows[usize::from(packet.flow)].on_packet(now, packet, &mut self.outbox)
                }
            }
        }
        for gateway in &mut self.gateways {
            self.peak_memory = self.peak_memory.max(gateway.pool.used_bytes());
            if now >= gateway.wake_at {
                gateway.poll_once(now, &mut self.network);
            }
            for packet in gateway.delivered.packets.drain(..) {
                self.flows[usize::from(packet.flow)].on_packet(now, packet, &mut self.outbox);
            }
        }
        while let Some(path) = self.gateways[0].handshake_requests.pop() {
            self.run_handshake(path);
        }
        for flow in 0..self.flows.len() {
            self.outbox.is_tunnel_saturated =
                self.gateways.each_ref().map(|gateway| gateway.session.is_saturated());
            self.flows[flow].poll(now, &mut self.outbox);
            self.dispatch_packets();
        }
    }

    fn dispatch_packets(&mut self) {
        for (route, direction, packet) in self.outbox.packets.drain(..) {
            match route {
                Route::Tunnel => self.gateways[direction].enqueue_packet(self.now, &packet),
                Route::Direct(route) => {
                    self.network.send_payload(self.now, route, direction, Payload::Plain(packet))
                }
            }
        }
    }
}
