//! How a bond treats different kinds of inner traffic, in virtual time.

use braid_bench::sim::{Event, Flow, FlowKind, Link, Outcome, Scenario, TcpCongestion, run_scenario};
use braid_transport::{Duration, Rate};

const CUBIC: FlowKind = FlowKind::Tcp(TcpCongestion::Cubic);
const VOICE_CALL: FlowKind = FlowKind::Udp { pps: 50.0, size: 172 };

fn create_scenario(links: [(f64, f64); 2], loss_percent: f64) -> Scenario {
    Scenario::new(links.map(|(mbps, rtt_ms)| Link::new(mbps, rtt_ms).with_loss_percent(loss_percent)))
}

/// The first flow's median and 99th percentile of delay, in milliseconds.
fn get_delays(outcome: &Outcome) -> (f64, f64) {
    outcome.flows[0].delay_ms.map_or((f64::INFINITY, f64::INFINITY), |delays| (delays[0], delays[2]))
}

/// The bytes on the links as a multiple of those that the first flow, a UDP stream, would take without the tunnel.
fn compute_cost(scenario: &Scenario, outcome: &Outcome) -> f64 {
    let FlowKind::Udp { pps, size } = scenario.flows[0].kind else { panic!("the first flow is not UDP") };
    outcome.link_bytes as f64 / (pps * (size + 42) as f64 * scenario.duration.as_secs_f64())
}

#[test]
fn bbr_flow_gets_more_than_its_best_link_both_before_and_after_its_minimum_rtt_expires() {
    let scenario =
        create_scenario([(15.0, 20.0), (20.0, 90.0)], 0.0).with_flows([FlowKind::Tcp(TcpCongestion::Bbr)]);
    for (seconds, warmup, min_percent) in [(10.0, 6.0, 70.0), (25.0, 13.0, 85.0)] {
        let outcome = run_scenario(&scenario.clone().with_duration(seconds, warmup));
        assert!(outcome.capacity_pct() > min_percent, "{outcome}");
    }
}

#[test]
fn short_transfer_has_the_delay_of_the_fastest_path_and_a_longer_one_gains_from_both() {
    // On a path in startup, the gap in the first burst may add its 3 ms.
    for (bytes, max_ratio) in [(20_000, 1.04), (100_000, 1.02), (2_000_000, 0.85)] {
        let requests = FlowKind::Requests(TcpCongestion::Cubic, Duration::from_millis(400));
        let mut scenario = create_scenario([(50.0, 30.0), (50.0, 60.0)], 0.0)
            .with_duration(6.0, 2.0)
            .with_flows([Flow { bytes: Some(bytes), ..requests.into() }]);
        let (bonded, _) = get_delays(&run_scenario(&scenario));
        scenario.paths.truncate(1);
        let (alone, _) = get_delays(&run_scenario(&scenario));
        assert!(bonded < max_ratio * alone, "{bytes} bytes: {bonded} ms, against {alone} ms on one link");
    }
}

#[test]
fn fec_spares_a_stream_and_a_call_the_retransmission_delay() {
    for (flow, max_cost) in [(FlowKind::Udp { pps: 800.0, size: 1200 }, 1.45), (VOICE_CALL, 3.4)] {
        let scenario =
            create_scenario([(20.0, 140.0), (20.0, 150.0)], 2.5).with_duration(20.0, 5.0).with_flows([flow]);
        let outcome = run_scenario(&scenario);
        assert!(get_delays(&outcome).1 < 130.0 && outcome.flows[0].lost_pct == Some(0.0), "{outcome}");
        assert!(compute_cost(&scenario, &outcome) < max_cost);
    }
}

#[test]
fn fec_is_off_on_clean_links_on_metered_paths_and_for_bulk_tcp() {
    for (loss_percent, is_metered) in [(0.0, false), (2.0, true)] {
        let mut scenario =
            create_scenario([(20.0, 40.0), (20.0, 60.0)], loss_percent).with_flows([VOICE_CALL]);
        scenario.paths.iter_mut().for_each(|path| path.settings.metered = is_metered);
        let cost = compute_cost(&scenario, &run_scenario(&scenario));
        assert!(cost < 1.9, "a call costs {cost} times its bytes at {loss_percent} % loss");
    }
    let outcome = run_scenario(&Scenario::new([Link::new(20.0, 40.0).with_loss_percent(2.0)]));
    assert!(outcome.capacity_pct() > 86.0, "{outcome}");
}

#[test]
fn path_that_has_never_carried_data_takes_over_a_stream_at_its_rate() {
    let outcome = run_scenario(
        &create_scenario([(20.0, 20.0), (20.0, 140.0)], 0.0)
            .with_events([Event::set_link_down(5.0, 0, true)])
            .with_flows([FlowKind::Udp { pps: 1000.0, size: 1200 }]),
    );
    assert!(get_delays(&outcome).1 < 130.0 && outcome.flows[0].lost_pct == Some(0.0), "{outcome}");
}

#[test]
fn call_takes_a_narrow_path_that_is_the_nearest_and_a_download_does_not_suffer() {
    let outcome =
        run_scenario(&create_scenario([(1.5, 10.0), (50.0, 80.0)], 0.0).with_flows([VOICE_CALL, CUBIC]));
    assert!(get_delays(&outcome).0 < 10.0 && outcome.flows[1].mbps > 42.0, "{outcome}");
}

#[test]
fn host_with_thousands_of_flows_gets_one_share_and_a_bounded_queue() {
    let flood = (0..2000).map(|index| Flow {
        start: Duration::from_micros(index * 500),
        host: 1,
        ..FlowKind::Udp { pps: 1.0, size: 1200 }.into()
    });
    let flows = [VOICE_CALL, CUBIC].map(Flow::from).into_iter().chain(flood);
    let outcome =
        run_scenario(&Scenario::new([Link::new(10.0, 20.0)]).with_duration(8.0, 4.0).with_flows(flows));
    let max_flood_delay =
        outcome.flows[2..].iter().filter_map(|flow| Some(flow.delay_ms?[3])).fold(0.0, f64::max);
    let (call_delay, tcp_mbps) = (get_delays(&outcome).1, outcome.flows[1].mbps);
    assert!(
        call_delay < 30.0
            && outcome.flows[0].lost_pct == Some(0.0)
            && tcp_mbps > 4.0
            && max_flood_delay < 450.0,
        "call {call_delay} ms, TCP {tcp_mbps} Mbit/s, flood {max_flood_delay} ms"
    );
}

#[test]
fn slow_far_lan_is_kept_busy_without_a_long_queue() {
    for flow in [CUBIC, FlowKind::Udp { pps: 3000.0, size: 1200 }] {
        let scenario = create_scenario([(40.0, 20.0), (40.0, 40.0)], 0.0).with_flows([VOICE_CALL, flow]);
        let outcome = run_scenario(&Scenario { far_lan_rate: Some(Rate::from_mbps(8.0)), ..scenario });
        assert!(outcome.flows[1].mbps > 7.0 && get_delays(&outcome).1 < 30.0, "{outcome}");
        assert!(outcome.flows[1].delay_ms.is_none_or(|delays| delays[2] < 300.0), "{outcome}");
    }
}
