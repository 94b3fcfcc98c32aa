//! Compares bonds of random links with their best single link.

use braid_transport::{Duration, Rate};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::runner::run_scenario;
use super::scenario::{FlowKind, Link, Scenario, TcpCongestion};
use crate::link::LinkConditions;

/// Samples a log-uniform value between `low` and `high`.
fn sample_log_uniform(rng: &mut Pcg64Mcg, low: f64, high: f64) -> f64 {
    rng.random_range(low.ln()..high.ln()).exp()
}

fn create_random_link(rng: &mut Pcg64Mcg) -> Link {
    let millis = |millis: f64| Duration::from_secs_f64(millis / 1e3);
    let is_extreme = rng.random_bool(0.25);
    let (mbps, rtt) = match is_extreme {
        true => (sample_log_uniform(rng, 0.1, 300.0), sample_log_uniform(rng, 0.1, 1000.0)),
        false => (sample_log_uniform(rng, 2.0, 150.0), sample_log_uniform(rng, 5.0, 300.0)),
    };
    let mut link =
        Link::new(mbps, rtt).with_buffer_millis(sample_log_uniform(rng, 10.0, 1000.0).max(rtt / 4.0));
    if rng.random_bool(0.4) {
        link = link.with_loss_percent(sample_log_uniform(rng, 0.05, 5.0));
    }
    if rng.random_bool(0.4) {
        let jitter = millis(sample_log_uniform(rng, 0.5, 40.0).min(rtt));
        link = link.with_conditions(|direction| direction.jitter = jitter);
    }
    if rng.random_bool(0.2) {
        let (low, high) =
            (Rate::from_mbps(mbps * sample_log_uniform(rng, 0.1, 0.7)), Rate::from_mbps(mbps * 1.5));
        link.rate_variation = Some((low, high, millis(sample_log_uniform(rng, 200.0, 3000.0))));
    }
    if rng.random_bool(0.2) {
        link.directions[1].rate = Rate::from_mbps((mbps / sample_log_uniform(rng, 2.0, 20.0)).max(0.1));
        link.directions[1].buffer_bytes =
            link.directions[1].buffer_bytes.min((link.directions[1].rate * millis(1000.0)).max(15_140));
    }
    let duration = |rng: &mut Pcg64Mcg, low, high| millis(sample_log_uniform(rng, low, high));
    let mut forward = link.directions[0];
    match rng.random_range(0..10) {
        0 => forward.codel_target = Some(millis(5.0).max(forward.rate.transfer_time(2 * forward.mtu))),
        1 => {
            forward.policer_burst =
                Some(LinkConditions::compute_buffer_size(forward.rate, duration(rng, 3.0, 100.0)))
        }
        2 => forward.slot = Some(duration(rng, 2.0, 20.0)),
        3 => {
            (forward.reorder, forward.reorder_delay) =
                (sample_log_uniform(rng, 0.005, 0.15), duration(rng, 2.0, 25.0))
        }
        4 => forward.loss_run = sample_log_uniform(rng, 2.0, 50.0),
        _ => {}
    }
    link.directions[0] = forward;
    link.directions[1].slot = forward.slot;
    link
}

/// Creates a scenario of one CUBIC or BBR flow over two to four random links, one of which two paths may share.
/// The longest RTT sets its duration.
pub fn create_random_scenario(seed: u64) -> Scenario {
    let mut rng = Pcg64Mcg::seed_from_u64(seed);
    let links: Vec<Link> =
        (0..[2, 2, 2, 3, 4][rng.random_range(0..5)]).map(|_| create_random_link(&mut rng)).collect();
    let rtt = links.iter().map(|link| 2.0 * link.directions[0].delay.as_secs_f64()).fold(0.0, f64::max);
    // CUBIC leaves slow start when the round trip rises, as it does when a slower path comes into
    // use, and may then take a hundred round trips to reach the bond's window.
    let congestion = if rng.random_bool(0.5) { TcpCongestion::Cubic } else { TcpCongestion::Bbr };
    // BBR keeps the minimum RTT of its handshake for 10 s.
    let warmup = 100.0 * rtt + if congestion == TcpCongestion::Bbr { 12.0 } else { 3.0 };
    let mut scenario =
        Scenario { seed, clock_drift_ppm: rng.random_range(-100.0..=100.0), ..Scenario::new(links) };
    if rng.random_bool(0.2) {
        scenario.paths.push(scenario.paths[0].clone());
    }
    scenario.with_flows([FlowKind::Tcp(congestion)]).with_duration(warmup + 12.0 + 20.0 * rtt, warmup)
}

/// One flow's goodput over a bond, and over its best link alone.
#[derive(Debug, Clone, Copy)]
pub struct Comparison {
    /// The bond's rate.
    pub bond_mbps: f64,
    /// The highest goodput over any single link.
    pub best_mbps: f64,
    /// The sum of the links' rates.
    pub capacity_mbps: f64,
}

impl Comparison {
    /// The bond's goodput as a fraction of its best link's.
    pub fn ratio(&self) -> f64 {
        self.bond_mbps / self.best_mbps
    }

    /// The mean over `seed_count` seeds for loss and rate variation, starting with the scenario's own.
    pub fn measure_mean(scenario: &Scenario, seed_count: u64) -> Self {
        let measure_seed =
            |index: u64| Self::measure(&Scenario { seed: scenario.seed + (index << 32), ..scenario.clone() });
        let results: Vec<_> = (0..seed_count).map(measure_seed).collect();
        let mean = |metric: fn(&Self) -> f64| results.iter().map(metric).sum::<f64>() / seed_count as f64;
        Self {
            bond_mbps: mean(|result| result.bond_mbps),
            best_mbps: mean(|result| result.best_mbps),
            capacity_mbps: mean(|result| result.capacity_mbps),
        }
    }

    /// Runs the scenario, and then again with each path alone.
    pub fn measure(scenario: &Scenario) -> Self {
        let (bond, mut best_mbps) = (run_scenario(scenario), 0.0f64);
        let get_max_rate =
            |link: &Link| link.rate_variation.map_or(link.directions[0].rate, |(_, high, _)| high);
        let mut paths = scenario.paths.clone();
        paths.sort_by_key(|path| std::cmp::Reverse(get_max_rate(&scenario.links[path.links[0]])));
        paths.dedup_by_key(|path| path.links[0]);
        for path in paths {
            if get_max_rate(&scenario.links[path.links[0]]).as_mbps() > best_mbps {
                best_mbps = best_mbps
                    .max(run_scenario(&Scenario { paths: vec![path], ..scenario.clone() }).tunnel_mbps);
            }
        }
        Self { bond_mbps: bond.tunnel_mbps, best_mbps, capacity_mbps: bond.capacity_mbps }
    }
}
