//! QueueAware against minSRTT, over access links whose device queues the scheduler can see.

use braid_transport::{ControllerKind, SchedulerKind, SessionSettings};
use rayon::prelude::*;

use super::experiment::{Experiment, Row, with_controller};
use crate::link::ETHERNET_HEADER_LEN;
use crate::sim::{self, Flow, FlowKind, Link, Outcome, Scenario};

const SCHEDULERS: [SchedulerKind; 3] =
    [SchedulerKind::MinRtt, SchedulerKind::QueueAwarePaper, SchedulerKind::QueueAware];
const DEVICE_QUEUE_BYTES: usize = 100 * (1500 + ETHERNET_HEADER_LEN);
/// The paper gives no delays. These are round trips in ms.
const WIFI_RTT: f64 = 10.0;
const LTE_RTT: f64 = 60.0;
/// The paper gives no buffer size either. This is the default of ns-3, in which it ran.
const MPTCP_BUFFER_BYTES: usize = 128 << 10;
const SEED_COUNT: u64 = 5;

/// A 6 Mbit/s WiFi link beside `second`, each behind a backbone link, into one core link.
fn create_scenario(second: Link) -> Scenario {
    let access = [Link::new(6.0, WIFI_RTT), second].map(|link| Link {
        local: true,
        ..link.with_conditions(|direction| direction.buffer_bytes = DEVICE_QUEUE_BYTES)
    });
    let mut scenario =
        Scenario::new(access.into_iter().chain([30.0, 30.0, 50.0].map(|mbps| Link::new(mbps, 2.0))));
    scenario.paths.truncate(2);
    scenario.paths.iter_mut().zip(2..).for_each(|(path, backbone)| path.links.extend([backbone, 4]));
    with_controller(scenario, ControllerKind::Reno)
}

/// The mean of `metric` under the paper's baseline and each scheduler, and the percentage change from that baseline to
/// the paper's QueueAware.
fn compare_schedulers(scenario: &Scenario, metric: fn(&Outcome) -> f64) -> [f64; 5] {
    let compute_mean = |scenario: Scenario| {
        let metrics: Vec<f64> = (0..SEED_COUNT)
            .into_par_iter()
            .map(|seed| metric(&sim::run_scenario(&Scenario { seed, ..scenario.clone() })))
            .collect();
        metrics.iter().sum::<f64>() / SEED_COUNT as f64
    };
    let mptcp = compute_mean(
        scenario
            .clone()
            .with_flows([Flow { kind: FlowKind::Mptcp(MPTCP_BUFFER_BYTES), ..scenario.flows[0] }]),
    );
    let [min_rtt, paper, default] = SCHEDULERS.map(|scheduler| {
        compute_mean(Scenario {
            settings: SessionSettings { scheduler, ..scenario.settings },
            ..scenario.clone()
        })
    });
    [mptcp, min_rtt, paper, default, 100.0 * (paper / mptcp - 1.0)]
}

pub(super) fn run_experiments() -> Vec<Experiment> {
    let (equal, faster, lte) =
        (Link::new(6.0, WIFI_RTT), Link::new(12.0, WIFI_RTT), Link::new(12.0, LTE_RTT));
    let mut lossy = equal.clone();
    lossy.directions[0].loss = 0.01;

    let goodput = |case, published, second: &Link| {
        let scenario =
            create_scenario(second.clone()).with_duration(30.0, 0.0).with_flows([FlowKind::Transfer]);
        Row::new(case, published, compare_schedulers(&scenario, |outcome| outcome.flows[0].mbps))
    };
    let upload = |case, published, second: &Link| {
        let scenario = create_scenario(second.clone())
            .with_duration(20.0, 0.0)
            .with_flows([Flow { bytes: Some(10_000_000), ..FlowKind::Transfer.into() }]);
        Row::new(
            case,
            published,
            compare_schedulers(&scenario, |outcome| {
                outcome.flows[0].delay_ms.map_or(f64::NAN, |ms| ms[0] / 1e3)
            }),
        )
    };
    let columns = &["MPTCP minSRTT", "late minSRTT", "QueueAware", "braid's default", "change, %"];
    let goodputs = vec![
        goodput("WiFi 6 + WiFi 6", "+46 %", &equal),
        goodput("WiFi 6 + WiFi 12", "higher", &faster),
        goodput("WiFi 6 + 4G 12", "+26 %", &lte),
        goodput("1 % loss on one", "+100 % on the other", &lossy),
    ];
    let uploads = vec![
        upload("WiFi 6 + WiFi 6", "-9 %", &equal),
        upload("1 % loss on one", "-13 %", &lossy),
        upload("WiFi 6 + 4G 12", "-26 %", &lte),
    ];
    vec![
        Experiment { title: "QueueAware: goodput, Mbit/s", columns, rows: goodputs, charts: Vec::new() },
        Experiment {
            title: "QueueAware: time to upload 10 MB, seconds",
            columns,
            rows: uploads,
            charts: Vec::new(),
        },
    ]
}
