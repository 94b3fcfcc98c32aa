//! The transport over impaired links, in virtual time.

use braid_bench::link::LinkConditions;
use braid_bench::sim::{
    Comparison, Event, Flow, FlowKind, Link, Outcome, Scenario, TcpCongestion, create_random_scenario,
    run_scenario,
};
use braid_transport::{ControllerKind, Duration, PathState, Rate, SchedulerKind};
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

const TCP: FlowKind = FlowKind::Tcp(TcpCongestion::Cubic);
const VOICE_CALL: FlowKind = FlowKind::Udp { pps: 50.0, size: 172 };

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn create_two_link_scenario(first: (f64, f64), second: (f64, f64)) -> Scenario {
    Scenario::new([Link::new(first.0, first.1), Link::new(second.0, second.1)])
}

fn get_p99_delay(outcome: &Outcome, flow: usize) -> f64 {
    outcome.flows[flow].delay_ms.map_or(f64::INFINITY, |delays| delays[2])
}

/// One flow with default settings. Each case has a minimum percentage of the capacity, and the snapshot shows
/// any change in behavior as a diff.
#[test]
fn one_flow_gets_the_sum_of_all_kinds_of_links() {
    let with_jitter =
        |link: Link, jitter| link.with_conditions(|direction| direction.jitter = millis(jitter));
    let create_variable_link = |rtt, interval| Link {
        rate_variation: Some((Rate::from_mbps(6.0), Rate::from_mbps(36.0), millis(interval))),
        ..Link::new(20.0, rtt).with_buffer_millis(200.0)
    };
    let with_reverse_rate = |mut link: Link, mbps| {
        link.directions[1] =
            LinkConditions { rate: Rate::from_mbps(mbps), buffer_bytes: 30_000, ..link.directions[1] };
        link
    };
    let one_way_loss = |mut link: Link, direction: usize| {
        link.directions[direction].loss = 0.1;
        link
    };
    let cases = [
        ("equal", 89.0, create_two_link_scenario((30.0, 24.0), (30.0, 24.0))),
        (
            "unequal delay",
            87.0,
            create_two_link_scenario((25.0, 30.0), (25.0, 200.0)).with_duration(25.0, 10.0),
        ),
        ("back to back", 88.0, create_two_link_scenario((40.0, 0.1), (20.0, 0.3))),
        (
            "one second",
            80.0,
            create_two_link_scenario((6.0, 1000.0), (6.0, 900.0)).with_duration(120.0, 70.0),
        ),
        ("100 kbit/s", 75.0, create_two_link_scenario((0.1, 40.0), (0.1, 80.0)).with_duration(120.0, 20.0)),
        (
            "eight paths",
            86.0,
            Scenario::new((1..=8).map(|n| Link::new(4.0 + f64::from(n), 10.0 * f64::from(n)))),
        ),
        (
            "jitter",
            85.0,
            Scenario::new([
                Link::new(40.0, 12.0),
                with_jitter(Link::new(25.0, 60.0).with_buffer_millis(400.0), 20),
            ]),
        ),
        (
            "random loss",
            80.0,
            Scenario::new([
                Link::new(30.0, 30.0).with_loss_percent(1.5),
                Link::new(30.0, 70.0).with_loss_percent(3.0),
            ]),
        ),
        (
            "loss on the way out",
            76.0,
            Scenario::new([one_way_loss(Link::new(20.0, 20.0), 0), Link::new(20.0, 30.0)]),
        ),
        (
            "loss on the way back",
            86.0,
            Scenario::new([one_way_loss(Link::new(20.0, 20.0), 1), Link::new(20.0, 30.0)]),
        ),
        (
            "thin way back",
            80.0,
            Scenario::new([
                with_reverse_rate(Link::new(40.0, 30.0), 1.5),
                with_reverse_rate(Link::new(20.0, 50.0), 0.5),
            ]),
        ),
        (
            "shallow buffers",
            80.0,
            Scenario::new([
                Link::new(60.0, 40.0).with_buffer_millis(2.0),
                Link::new(40.0, 60.0).with_buffer_millis(3.0),
            ]),
        ),
        (
            "reordering",
            84.0,
            Scenario::new([
                Link::new(30.0, 20.0).with_conditions(|direction| direction.reorder = 0.02),
                Link::new(30.0, 30.0),
            ]),
        ),
        (
            "swinging",
            80.0,
            Scenario::new([create_variable_link(25.0, 600), create_variable_link(70.0, 1300)]),
        ),
        (
            "collapse",
            85.0,
            Scenario::new([Link::new(15.0, 20.0), Link::new(40.0, 40.0).with_buffer_millis(500.0)])
                .with_events([Event::set_rate(6.0, 1, 0.2)]),
        ),
        (
            "longer route",
            80.0,
            create_two_link_scenario((30.0, 20.0), (30.0, 30.0)).with_events([Event {
                at: millis(6000),
                rtt: Some(millis(70)),
                ..Event::default()
            }]),
        ),
        (
            "shrinking MTU",
            84.0,
            create_two_link_scenario((30.0, 20.0), (30.0, 30.0)).with_events([Event {
                at: millis(6000),
                mtu: Some(1100),
                ..Event::default()
            }]),
        ),
        (
            "dead at start",
            87.0,
            Scenario::new([Link::new(30.0, 10.0).with_loss_percent(100.0), Link::new(30.0, 30.0)]),
        ),
        (
            "blackout",
            87.0,
            create_two_link_scenario((30.0, 20.0), (30.0, 50.0))
                .with_events([Event::set_link_down(5.0, 0, true), Event::set_link_down(9.0, 0, false)]),
        ),
    ];
    let outcomes: Vec<_> = cases.par_iter().map(|(_, _, scenario)| run_scenario(scenario)).collect();
    let rows = cases.iter().zip(&outcomes).map(|((name, min_percent, _), outcome)| {
        let (percent, flow) = (outcome.capacity_pct(), &outcome.flows[0]);
        (
            percent >= *min_percent && flow.reordered_count == 0,
            format!("{name:22}{percent:3.0} %   longest stall {:4.0} ms\n", flow.stall_ms),
        )
    });
    let (passed, table): (Vec<bool>, String) = rows.unzip();
    assert!(!passed.contains(&false), "{table}");
    insta::assert_snapshot!(table);
}

#[test]
fn a_random_bond_is_never_much_slower_than_its_best_link() {
    let is_short = |scenario: &Scenario| {
        scenario.links.iter().map(|link| link.directions[0].rate.as_mbps()).sum::<f64>()
            * scenario.duration.as_secs_f64()
            < 1000.0
    };
    let scenarios: Vec<_> = (0..).map(create_random_scenario).filter(is_short).take(12).collect();
    scenarios.par_iter().for_each(|scenario| {
        let result = Comparison::measure(scenario);
        assert!(result.bond_mbps >= 0.9 * result.best_mbps, "seed {}: {result:?}", scenario.seed);
    });
}

#[test]
fn a_call_is_not_delayed_by_downloads_or_by_a_flood() {
    let links =
        [Link::new(30.0, 20.0).with_buffer_millis(800.0), Link::new(10.0, 70.0).with_buffer_millis(800.0)];
    for load in [vec![TCP; 6], vec![FlowKind::Udp { pps: 8000.0, size: 1300 }]] {
        let outcome =
            run_scenario(&Scenario::new(links.clone()).with_flows([VOICE_CALL].into_iter().chain(load)));
        assert!(get_p99_delay(&outcome, 0) < 25.0 && outcome.flows[0].lost_pct == Some(0.0), "{outcome}");
        assert!(outcome.capacity_pct() > 87.0 && outcome.peak_memory < 8 << 20, "{outcome}");
        // Overload must not make a path unresponsive.
        assert!(
            outcome
                .samples
                .iter()
                .flat_map(|sample| &sample.paths)
                .all(|(_, path)| path.state < PathState::Silent)
        );
    }
}

#[test]
fn a_link_that_flaps_200_times_always_rejoins() {
    let flaps = (0..200).flat_map(|n| {
        [
            Event::set_link_down(3.0 * f64::from(n) + 1.0, 0, true),
            Event::set_link_down(3.0 * f64::from(n) + 1.2 + f64::from(n % 5) * 0.3, 0, false),
        ]
    });
    let stream = FlowKind::Udp { pps: 200.0, size: 300 };
    let outcome = run_scenario(
        &create_two_link_scenario((5.0, 20.0), (5.0, 60.0))
            .with_duration(600.0, 0.0)
            .with_events(flaps)
            .with_flows([stream]),
    );
    assert!(
        outcome.flows[0].lost_pct == Some(0.0)
            && outcome.flows[0].reordered_count == 0
            && get_p99_delay(&outcome, 0) < 90.0,
        "{outcome}"
    );
    // Samples are a second apart, and every third covers a second in which the link was back.
    let rejoined = outcome.samples.iter().skip(3).step_by(3).filter(|sample| sample.paths[0].0 > 0.2);
    assert_eq!(rejoined.count(), 199);
}

#[test]
fn outage_of_every_link_loses_nothing_unless_it_exceeds_the_deadline() {
    for (seconds, lossless) in [(1.5, true), (8.0, false)] {
        let events = (0..2).flat_map(|link| {
            [Event::set_link_down(3.0, link, true), Event::set_link_down(3.0 + seconds, link, false)]
        });
        let outcome = run_scenario(
            &create_two_link_scenario((10.0, 20.0), (10.0, 40.0))
                .with_duration(16.0, 0.0)
                .with_events(events)
                .with_flows([VOICE_CALL, TCP]),
        );
        assert_eq!(outcome.flows[0].lost_pct == Some(0.0), lossless, "{outcome}");
        assert!(
            outcome.flows[0].stall_ms < seconds * 1e3 + 300.0 && outcome.flows[0].reordered_count == 0,
            "{outcome}"
        );
    }
}

#[test]
fn rekeying_loses_nothing() {
    let outcome = run_scenario(
        &create_two_link_scenario((4.0, 20.0), (4.0, 300.0))
            .with_duration(400.0, 0.0)
            .with_flows([FlowKind::Udp { pps: 500.0, size: 1200 }]),
    );
    assert!(outcome.handshakes >= 2 + 2 * 3 && outcome.flows[0].lost_pct == Some(0.0), "{outcome}");
}

#[test]
fn every_scheduler_and_controller_fills_clean_links() {
    let schedulers =
        (0..).map_while(SchedulerKind::from_repr).map(|scheduler| (scheduler, ControllerKind::Auto));
    let controllers =
        (1..).map_while(ControllerKind::from_repr).map(|controller| (SchedulerKind::QueueAware, controller));
    schedulers.chain(controllers).collect::<Vec<_>>().into_par_iter().for_each(|(scheduler, controller)| {
        let mut scenario =
            create_two_link_scenario((20.0, 20.0), (10.0, 50.0)).with_flows([FlowKind::Transfer]);
        scenario.settings.scheduler = scheduler;
        scenario.paths.iter_mut().for_each(|path| path.settings.controller = controller);
        let outcome = run_scenario(&scenario);
        assert!(outcome.capacity_pct() > 87.0, "{scheduler} with {controller}:\n{outcome}");
    });
}

/// The simulator checks every byte that comes out of the tunnel, and counts any packet that is not
/// newer than the last of its flow.
#[test]
fn flows_arrive_intact_in_order_and_once_under_random_impairments() {
    const MEMORY: usize = 2 << 20;
    let outcomes = (0..48).into_par_iter().map(|seed| {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
        let link = |_| {
            let (mtu, [loss, reorder, duplicate, corrupt]) =
                (rng.random_range(576..=1500), [(); 4].map(|()| rng.random_range(0.0..0.08)));
            Link::new(rng.random_range(1.0..12.0), rng.random_range(1.0..200.0)).with_conditions(
                |direction| {
                    *direction = LinkConditions { loss, reorder, duplicate, corrupt, mtu, ..*direction }
                },
            )
        };
        let links: Vec<_> = (0..1 + seed % 4).map(link).collect();
        let mut events = Vec::new();
        for link in 0..links.len() {
            let failure_at = rng.random_range(0.0..3.0);
            events.extend([
                Event::set_link_down(failure_at, link, true),
                Event::set_link_down(failure_at + rng.random_range(0.1..6.0), link, false),
            ]);
        }
        let flow = |_| {
            let kind = FlowKind::Udp {
                pps: rng.random_range(5.0..150.0),
                size: [1, 200, 1472, 8000][rng.random_range(0..4)],
            };
            Flow { reverse: rng.random(), stop: millis(10_000), ..kind.into() }
        };
        let mut scenario =
            Scenario::new(links).with_duration(60.0, 0.0).with_events(events).with_flows((0..20).map(flow));
        scenario.settings.scheduler = SchedulerKind::from_repr(seed as u8 % 5).unwrap_or_default();
        scenario.paths.iter_mut().for_each(|path| {
            path.settings.controller = ControllerKind::from_repr(seed as u8 % 3).unwrap_or_default()
        });
        let outcome = run_scenario(&Scenario { seed, memory_limit: MEMORY, ..scenario });
        assert!(
            outcome.flows.iter().all(|flow| flow.reordered_count == 0) && outcome.tunnel_mbps > 0.0,
            "seed {seed}:\n{outcome}"
        );
        assert!(
            outcome.peak_memory <= MEMORY && outcome.final_memory == 0,
            "seed {seed}: {} bytes left:\n{outcome}",
            outcome.final_memory
        );
        outcome
    });
    let outcomes: Vec<_> = outcomes.collect();
    assert!(outcomes.iter().any(|outcome| outcome.expired > 0), "no case reached the deadline");
    assert!(
        outcomes.iter().any(|outcome| outcome.peak_memory > MEMORY * 2 / 5),
        "no case reached the memory cap"
    );
}

#[test]
fn blocked_port_does_not_delay_other_paths() {
    let links = [Link { local: true, ..Link::new(20.0, 10.0) }, Link::new(20.0, 30.0)];
    let outcome = run_scenario(
        &Scenario::new(links).with_events([Event::set_rate(5.0, 0, 0.0)]).with_flows([VOICE_CALL, TCP]),
    );
    assert!(
        outcome.flows[0].delay_ms.is_some_and(|delays| delays[2] < 30.0 && delays[3] < 100.0)
            && outcome.flows[0].lost_pct == Some(0.0),
        "{outcome}"
    );
    assert!(outcome.capacity_pct() > 87.0, "{outcome}");
}

#[test]
fn queue_aware_leaves_fewer_frames_at_a_blocked_port_than_min_rtt() {
    const BLOCKED_AT: f64 = 15.0;
    let [queue_aware, min_rtt] = [SchedulerKind::QueueAware, SchedulerKind::MinRtt].map(|scheduler| {
        // With these RTTs, no probe timeout expires in the 0.5 s for which the port is blocked.
        let mut scenario =
            Scenario::new([Link { local: true, ..Link::new(20.0, 600.0) }, Link::new(20.0, 640.0)])
                .with_duration(BLOCKED_AT + 0.5, 0.0)
                .with_events([Event::set_rate(BLOCKED_AT, 0, 0.0)])
                .with_flows([FlowKind::Udp { pps: 500.0, size: 1400 }]);
        scenario.settings.scheduler = scheduler;
        let samples = run_scenario(&scenario).samples;
        let sent_counts: Vec<_> = samples
            .iter()
            .filter(|sample| sample.at >= BLOCKED_AT)
            .map(|sample| sample.paths[0].1.totals.sent_packets)
            .collect();
        sent_counts[sent_counts.len() - 1] - sent_counts[0]
    });
    let summary = format!("{queue_aware} frames under queue-aware, {min_rtt} under min-rtt");
    println!("{summary}");
    assert!(2 * queue_aware < min_rtt, "{summary}");
}

#[test]
fn throttled_link_is_used_again_after_it_recovers() {
    let links = [Link::new(20.0, 20.0), Link::new(40.0, 50.0)];
    let scenario = Scenario::new(links)
        .with_duration(60.0, 45.0)
        .with_events([Event::set_rate(4.0, 1, 0.1), Event::set_rate(20.0, 1, 40.0)]);
    let outcome = run_scenario(&scenario);
    assert!(outcome.capacity_pct() > 85.0, "{outcome}");
}

#[test]
fn excess_in_flight_data_is_reinjected_after_a_rate_collapse() {
    let links = [Link::new(10.0, 20.0), Link::new(80.0, 40.0).with_buffer_millis(300.0)];
    let outcome = run_scenario(&Scenario::new(links).with_events([Event::set_rate(6.0, 1, 0.1)]));
    assert!(outcome.flows[0].stall_ms < 330.0 && outcome.capacity_pct() > 85.0, "{outcome}");
}

#[test]
fn ten_gigabits_fill_a_long_link() {
    let outcome = run_scenario(
        &Scenario::new([Link::new(10_000.0, 30.0)]).with_duration(1.2, 0.9).with_flows([FlowKind::Transfer]),
    );
    assert!(outcome.capacity_pct() > 85.0, "{outcome}");
}

/// The rate variation of the low-RTT link decides whether it carries the other path's ACKs, which reorders
/// them.
#[test]
fn reordered_acks_distort_neither_the_rate_estimate_nor_loss_detection() {
    let outcome = run_scenario(&create_random_scenario(188));
    let mut paths = outcome.samples.iter().flat_map(|sample| &sample.paths);
    assert!(paths.all(|(_, path)| path.capacity_mbps < 200.0), "{outcome}");
    assert!(
        outcome.paths.iter().all(|path| path.last.totals.lost_packets * 10 < path.last.totals.sent_packets),
        "{outcome}"
    );
}

/// Above 500 Mbit/s, packets that find no queue take the fast path.
#[test]
fn fast_path_flows_arrive_intact_in_order_and_once_under_impairments() {
    let flows = [(90_000.0, 60), (20_000.0, 61), (9000.0, 1500), (1500.0, 9000), (5000.0, 1440)];
    let shrink = Event { at: millis(1500), link: 0, mtu: Some(900), ..Event::default() };
    let outages = [0.0, 7.0].map(|seconds| {
        [0, 1].map(|link| {
            [Event::set_link_down(2.0, link, true), Event::set_link_down(2.05 + seconds, link, false)]
        })
    });
    outages.into_par_iter().enumerate().for_each(|(outage_index, outage)| {
        let link = |rtt| {
            Link::new(1000.0, rtt).with_conditions(|direction| {
                (direction.loss, direction.reorder, direction.duplicate) = (0.005, 0.005, 0.005)
            })
        };
        let streams = flows.map(|(pps, size)| Flow::from(FlowKind::Udp { pps, size }));
        // The transfer lets the paths measure their rate, and then leaves them without a queue.
        let initial_transfer = Flow { stop: millis(600), ..FlowKind::Transfer.into() };
        let scenario =
            Scenario::new([link(2.0), link(3.0)]).with_duration(3.0 + 8.0 * outage_index as f64, 1.0);
        let events = outage.into_iter().flatten().chain([shrink]);
        let outcome = run_scenario(
            &scenario.with_events(events).with_flows(streams.into_iter().chain([initial_transfer])),
        );
        let mut streams = outcome.flows[..flows.len()].iter();
        assert!(
            streams
                .all(|flow| flow.reordered_count == 0 && (flow.lost_pct == Some(0.0)) == (outage_index == 0)),
            "{outcome}"
        );
        let last = outcome.samples.last().unwrap();
        assert!(last.flow_mbps[..flows.len()].iter().all(|mbps| *mbps > 5.0), "{outcome}");
    });
}
