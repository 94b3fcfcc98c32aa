//! Paths that share a bottleneck, in virtual time.

use braid_bench::sim::{Event, Flow, FlowKind, Link, Path, Scenario, TcpCongestion, run_scenario};
use braid_transport::{Coupling, Duration, Group, PathSettings};
use rayon::prelude::*;

fn with_group(scenario: Scenario, links: &[usize], group: Group) -> Scenario {
    let settings = PathSettings { group: Some(group), ..PathSettings::default() };
    Scenario {
        paths: links.iter().map(|&link| Path { links: vec![link], settings, ..Path::default() }).collect(),
        ..scenario
    }
}

fn create_competition(links: impl IntoIterator<Item = Link>, reverse: bool) -> Scenario {
    let links = links.into_iter().map(|link| link.with_conditions(|direction| direction.random_drop = true));
    let flows = [FlowKind::Transfer, FlowKind::Competing(TcpCongestion::Reno, vec![0])];
    Scenario::new(links)
        .with_duration(240.0, 10.0)
        .with_flows(flows.map(|kind| Flow { reverse, ..kind.into() }))
}

#[test]
fn coupling_and_weight_set_the_share_in_both_directions() {
    let nmcc = Group::new(1);
    let cases = [
        (nmcc, 50.0),
        (Group { weight: 2, ..nmcc }, 66.7),
        (Group { coupling: Coupling::None, ..nmcc }, 66.7),
    ];
    cases.into_par_iter().flat_map(|case| [(case, false), (case, true)]).for_each(
        |((group, expected_share), reverse)| {
            let outcome = run_scenario(&with_group(
                create_competition([Link::new(10.0, 40.0)], reverse),
                &[0, 0],
                group,
            ));
            let share = 100.0 * outcome.flows[0].mbps / (outcome.flows[0].mbps + outcome.flows[1].mbps);
            assert!((share - expected_share).abs() < 6.0, "{group:?}, reversed: {reverse}: {share:.1} %");
        },
    );
}

#[test]
fn failed_path_does_not_slow_its_group() {
    let scenario = create_competition([Link::new(10.0, 40.0), Link::new(10.0, 20.0)], false)
        .with_events([Event::set_link_down(2.0, 1, true)]);
    let outcome = run_scenario(&with_group(scenario, &[0, 1, 1], Group::new(1)));
    assert!(
        (outcome.share_pct() - 50.0).abs() < 6.0 && outcome.paths[0].last.friendliness == 1.0,
        "{outcome}"
    );
}

#[test]
fn random_loss_does_not_starve_a_group() {
    let outcome = run_scenario(&with_group(
        Scenario::new([Link::new(100.0, 40.0).with_loss_percent(1.0)]),
        &[0, 0],
        Group::new(1),
    ));
    assert!(outcome.capacity_pct() > 75.0, "{outcome}");
}

#[test]
fn single_path_gets_its_share_against_reno_and_drains_the_queue_afterwards() {
    let mut scenario =
        create_competition([Link::new(20.0, 20.0).with_buffer_millis(100.0)], false).with_duration(90.0, 0.0);
    scenario.flows[1].stop = Duration::from_secs(60);
    let samples = run_scenario(&scenario).samples;
    let (during, after): (Vec<_>, Vec<_>) = samples
        .iter()
        .filter(|sample| !(60.0..80.0).contains(&sample.at))
        .partition(|sample| sample.at < 60.0);
    let share = during.iter().map(|sample| sample.flow_mbps[0] / 19.0).sum::<f64>() / during.len() as f64;
    assert!((0.35..0.65).contains(&share), "{share}");
    assert!(after.iter().all(|sample| sample.paths[0].1.queue_ms < 15.0));
}
