//! The default controller at bottlenecks that are shared, managed or policed, in virtual time.

use braid_bench::link::LinkConditions;
use braid_bench::sim::{FlowKind, Link, Outcome, Path, Scenario, TcpCongestion, run_scenario};
use braid_transport::Duration;

const CUBIC: FlowKind = FlowKind::Tcp(TcpCongestion::Cubic);
const VOICE_CALL: FlowKind = FlowKind::Udp { pps: 50.0, size: 172 };

fn create_shared_scenario(link: Link, path_count: usize) -> Scenario {
    Scenario { paths: vec![Path { links: vec![0], ..Path::default() }; path_count], ..Scenario::new([link]) }
}

fn with_codel(link: Link, marks_ecn: bool) -> Link {
    link.with_conditions(|direction| {
        *direction = LinkConditions { codel_target: Some(Duration::from_millis(5)), marks_ecn, ..*direction }
    })
}

fn list_detected_groups(outcome: &Outcome) -> Vec<Option<u8>> {
    outcome.paths.iter().map(|path| path.last.detected_group).collect()
}

#[test]
fn paths_that_share_a_link_are_detected_and_keep_its_queue_short() {
    let mut scenario =
        Scenario::new([Link::new(30.0, 40.0).with_buffer_millis(400.0), Link::new(15.0, 40.0)])
            .with_duration(20.0, 6.0)
            .with_flows([VOICE_CALL, CUBIC]);
    scenario.paths.push(scenario.paths[0].clone());
    let outcome = run_scenario(&scenario);
    assert_eq!(list_detected_groups(&outcome), [Some(1), None, Some(1)], "{outcome}");
    assert!(
        outcome.flows[0].delay_ms.is_some_and(|delays| delays[2] < 40.0) && outcome.capacity_pct() > 87.0,
        "{outcome}"
    );
}

#[test]
fn identical_links_are_not_taken_for_one() {
    let outcome = run_scenario(&Scenario::new(vec![Link::new(15.0, 30.0); 3]).with_duration(30.0, 3.0));
    assert_eq!(list_detected_groups(&outcome), [None; 3], "{outcome}");
}

#[test]
fn bond_takes_one_share_beside_a_reno_flow_in_any_buffer() {
    let link = Link::new(25.0, 30.0).with_conditions(|direction| direction.random_drop = true);
    let deep = link.clone().with_buffer_millis(200.0);
    for (link, path_count) in [(link, 3), (with_codel(deep.clone(), false), 1), (deep, 1)] {
        let flows = [CUBIC, FlowKind::Competing(TcpCongestion::Reno, vec![0])];
        let outcome = run_scenario(
            &create_shared_scenario(link, path_count).with_duration(50.0, 5.0).with_flows(flows),
        );
        assert!((38.0..62.0).contains(&outcome.share_pct()), "{outcome}");
    }
}

#[test]
fn ecn_marks_replace_losses_and_shorten_the_queue() {
    let outcome =
        run_scenario(&Scenario::new([with_codel(Link::new(30.0, 30.0).with_buffer_millis(300.0), true)]));
    let total_queue_ms: f64 = outcome.samples.iter().skip(30).map(|sample| sample.paths[0].1.queue_ms).sum();
    assert!(total_queue_ms / ((outcome.samples.len() - 30) as f64) < 5.0, "{total_queue_ms}");
    assert!(outcome.paths[0].last.totals.lost_packets == 0 && outcome.capacity_pct() > 88.0, "{outcome}");
}

#[test]
fn policer_is_filled_with_little_loss() {
    for burst in [15_000, 200_000] {
        let outcome = run_scenario(&Scenario::new([
            Link::new(25.0, 30.0).with_conditions(|direction| direction.policer_burst = Some(burst))
        ]));
        let totals = outcome.paths[0].last.totals;
        assert!(outcome.capacity_pct() > 86.0 && totals.lost_packets * 12 < totals.sent_packets, "{outcome}");
    }
}

#[test]
fn clock_drift_neither_builds_a_queue_nor_costs_rate() {
    for clock_drift_ppm in [-100.0, 100.0] {
        let scenario =
            Scenario::new([Link::new(6.0, 30.0).with_buffer_millis(400.0)]).with_duration(200.0, 5.0);
        let outcome = run_scenario(&Scenario { clock_drift_ppm, ..scenario.with_flows([VOICE_CALL, CUBIC]) });
        assert!(
            outcome.flows[0].delay_ms.is_some_and(|delays| delays[2] < 35.0) && outcome.capacity_pct() > 88.0,
            "{outcome}"
        );
    }
}
