//! Roles, rate limits and traffic classes, in virtual time.

use braid_bench::sim::{Event, Flow, FlowKind, Link, Outcome, Scenario, TcpCongestion, run_scenario};
use braid_transport::{ClassPolicy, Duration, PathRole, PathState, Rate, SchedulerKind};
use strum::VariantArray;

const TCP: FlowKind = FlowKind::Tcp(TcpCongestion::Cubic);
const VOICE_CALL: FlowKind = FlowKind::Udp { pps: 50.0, size: 172 };

/// A fibre path, and an LTE path in `role`.
fn create_fibre_and_lte(role: PathRole) -> Scenario {
    let mut scenario = Scenario::new([Link::new(20.0, 20.0), Link::new(20.0, 60.0)]);
    scenario.paths[1].settings.role = role;
    scenario
}

fn get_max_delay(outcome: &Outcome) -> f64 {
    outcome.flows[0].delay_ms.map_or(f64::INFINITY, |delays| delays[3])
}

#[test]
fn an_idle_backup_costs_under_five_megabytes_a_day_even_with_a_small_mtu() {
    let mut scenario =
        create_fibre_and_lte(PathRole::Backup).with_flows([VOICE_CALL]).with_duration(3600.0, 0.0);
    scenario.links[1].directions.iter_mut().for_each(|direction| direction.mtu = 1400);
    let outcome = run_scenario(&scenario);
    let [settled, last] = [&outcome.samples[10].paths[1].1, &outcome.paths[1].last];
    // Both ends send the same amount. Each datagram has 48 bytes of IPv6 and UDP headers.
    let bytes = last.totals.sent_bytes - settled.totals.sent_bytes
        + 48 * (last.totals.sent_packets - settled.totals.sent_packets);
    let bytes_per_day = 2.0 * bytes as f64 * 86_400.0 / (3600.0 - outcome.samples[10].at);
    assert!(bytes_per_day < 2.5e6, "{bytes_per_day} bytes a day");
    // Its only large datagrams are the last probes of its MTU search.
    assert!(last.state == PathState::Standby && outcome.paths[1].data_datagrams < 10, "{outcome}");
}

#[test]
fn backup_fails_over_within_a_second_and_fails_back() {
    for flow in [VOICE_CALL, TCP] {
        let scenario = create_fibre_and_lte(PathRole::Backup).with_flows([flow]).with_duration(40.0, 3.0);
        let outcome = run_scenario(
            &scenario
                .with_events([Event::set_link_down(20.0, 0, true), Event::set_link_down(25.0, 0, false)]),
        );
        assert!((500.0..1000.0).contains(&outcome.flows[0].stall_ms), "{outcome}");
        assert!(
            outcome.flows[0].lost_pct.unwrap_or(0.0) == 0.0
                && outcome.paths[1].last.state == PathState::Standby,
            "{outcome}"
        );
    }
}

#[test]
fn idle_path_costs_under_three_megabytes_a_day_and_its_silent_failure_loses_no_packet() {
    let late_call = Flow { start: Duration::from_secs(3600), ..VOICE_CALL.into() };
    let scenario = create_fibre_and_lte(PathRole::Primary).with_flows([late_call]);
    let bytes_per_day = 24 * run_scenario(&scenario.clone().with_duration(3599.0, 0.0)).link_bytes / 2;
    // Handshakes and ARP, which the simulator leaves out, add 0.7 MB.
    assert!(bytes_per_day < 2_200_000, "{bytes_per_day} bytes a day");
    let outcome = run_scenario(
        &scenario.with_duration(3602.0, 0.0).with_events([Event::set_link_down(3599.9, 0, true)]),
    );
    assert!(outcome.flows[0].lost_pct == Some(0.0) && get_max_delay(&outcome) < 150.0, "{outcome}");
}

#[test]
fn backup_replaces_a_useless_primary_until_that_recovers_without_flapping() {
    let set_loss =
        |seconds, loss| Event { at: Duration::from_secs(seconds), loss: [Some(loss); 2], ..Event::default() };
    for events in [
        [Event::set_rate(5.0, 0, 0.128), Event::set_rate(35.0, 0, 20.0)],
        [set_loss(5, 0.6), set_loss(35, 0.0)],
    ] {
        let outcome = run_scenario(
            &create_fibre_and_lte(PathRole::Backup).with_duration(60.0, 0.0).with_events(events),
        );
        let mut states = Vec::from_iter(outcome.samples.iter().map(|sample| sample.paths[0].1.is_degraded));
        states.dedup();
        let during =
            Vec::from_iter(outcome.samples.iter().filter(|sample| (20.0..35.0).contains(&sample.at)));
        let mbps = during.iter().map(|sample| sample.flow_mbps[0]).sum::<f64>() / during.len() as f64;
        assert!(states == [false, true, false] && mbps > 15.0, "{states:?}, {mbps} Mbit/s");
        assert!(
            outcome
                .samples
                .iter()
                .filter(|sample| sample.at > 50.0)
                .all(|sample| sample.paths[1].1.state == PathState::Standby)
        );
    }
}

#[test]
fn delay_spike_does_not_activate_a_backup() {
    let rtt = |at, millis| Event {
        at: Duration::from_secs(at),
        rtt: Some(Duration::from_millis(millis)),
        ..Event::default()
    };
    for flow in [VOICE_CALL, TCP] {
        let outcome = run_scenario(
            &create_fibre_and_lte(PathRole::Backup).with_flows([flow]).with_events([rtt(6, 500), rtt(8, 20)]),
        );
        assert!(outcome.flows[0].stall_ms > 200.0 && outcome.paths[1].data_datagrams == 0, "{outcome}");
    }
}

#[test]
fn an_overflow_path_takes_only_what_the_primary_cannot_under_every_scheduler() {
    for &scheduler in <SchedulerKind as VariantArray>::VARIANTS {
        let mut scenario = create_fibre_and_lte(PathRole::Overflow).with_duration(20.0, 8.0);
        scenario.settings.scheduler = scheduler;
        // Give the overflow path the lower RTT, so that a scheduler would otherwise prefer it.
        scenario.links.reverse();
        let steady =
            Flow { start: Duration::from_secs(2), ..FlowKind::Udp { pps: 1200.0, size: 1200 }.into() };
        let light = run_scenario(&scenario.clone().with_flows([steady]));
        assert!(light.paths[1].mbps < 0.01 && light.flows[0].lost_pct == Some(0.0), "{scheduler}: {light}");
        let heavy = run_scenario(&scenario);
        assert!(heavy.capacity_pct() > 85.0, "{scheduler}: {heavy}");
    }
}

#[test]
fn rate_limit_applies_in_both_directions_and_is_nearly_reached() {
    for reverse in [false, true] {
        let mut scenario =
            create_fibre_and_lte(PathRole::Primary).with_flows([Flow { reverse, ..TCP.into() }]);
        scenario.paths.iter_mut().for_each(|path| path.settings.rate_limit = Some(Rate::from_mbps(5.0)));
        let outcome = run_scenario(&scenario);
        assert!((8.3..9.3).contains(&outcome.flows[0].mbps), "{outcome}");
    }
}

#[test]
fn link_failure_delays_a_duplicated_call_only_by_the_path_delay_difference() {
    let mut scenario = create_fibre_and_lte(PathRole::Primary)
        .with_flows([VOICE_CALL])
        .with_events([Event::set_link_down(6.0, 0, true)]);
    assert!(get_max_delay(&run_scenario(&scenario)) > 50.0);
    scenario.class_policies = vec![ClassPolicy { duplicate: true, ..ClassPolicy::default() }];
    let outcome = run_scenario(&scenario);
    assert!(get_max_delay(&outcome) < 31.0 && outcome.flows[0].lost_pct == Some(0.0), "{outcome}");
}

#[test]
fn class_with_a_deadline_delivers_no_expired_packets_after_an_outage() {
    let outage = [Event::set_link_down(6.0, 0, true), Event::set_link_down(7.0, 0, false)];
    let mut scenario = Scenario::new([Link::new(20.0, 20.0)]).with_flows([VOICE_CALL]).with_events(outage);
    assert!(get_max_delay(&run_scenario(&scenario)) > 900.0);
    scenario.class_policies =
        vec![ClassPolicy { deadline: Some(Duration::from_millis(100)), ..ClassPolicy::default() }];
    let outcome = run_scenario(&scenario);
    assert!(get_max_delay(&outcome) < 220.0 && outcome.flows[0].lost_pct < Some(12.0), "{outcome}");
    assert_eq!((outcome.flows[0].reordered_count, outcome.final_memory), (0, 0));
}

#[test]
fn unmetered_class_avoids_a_metered_path_despite_loss_and_outages() {
    let mut scenario = Scenario::new([Link::new(20.0, 60.0).with_loss_percent(1.0), Link::new(20.0, 20.0)])
        .with_duration(30.0, 15.0);
    scenario.paths[1].settings.metered = true;
    scenario.class_policies = vec![ClassPolicy { unmetered: true, ..ClassPolicy::default() }];
    let alone = run_scenario(
        &scenario
            .clone()
            .with_events([Event::set_link_down(4.0, 0, true), Event::set_link_down(8.0, 0, false)]),
    );
    // Only pings, ACKs and frames that skip expired data use the metered path.
    assert!(alone.flows[0].mbps > 10.0 && alone.paths[1].last.totals.sent_bytes < 60_000, "{alone}");
    let with_other_flow = run_scenario(&scenario.with_flows([TCP, TCP]));
    assert!(with_other_flow.flows[0].mbps > 6.0 && with_other_flow.flows[1].mbps > 17.0, "{with_other_flow}");
}
