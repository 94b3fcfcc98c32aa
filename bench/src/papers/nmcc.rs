//! NMCC's shares of shared and disjoint links, against Reno flows and beside LIA.

use braid_transport::{ControllerKind, Coupling, Duration, Group, PathSettings};
use rayon::prelude::*;

use super::experiment::{Experiment, Row, with_controller};
use crate::chart::{Chart, Line};
use crate::sim::{self, Flow, FlowKind, Link, Outcome, Path, Scenario, TcpCongestion};

/// The paper's links are Fast Ethernet on a LAN. Long runs use a slower link, with windows of a
/// like size, so that they finish in seconds.
const MBPS: f64 = 20.0;
const RTT: f64 = 40.0;
/// The number of seeds over which shares are averaged.
const SEED_COUNT: u64 = 4;
const SHORT_RUN_SEED_COUNT: u64 = 24;
const COMPETITOR_COUNTS: [usize; 4] = [1, 2, 4, 9];

/// Uses random drop, since without noise a drop-tail queue's losses depend on packet spacing (phase effects).
fn create_bottleneck(mbps: f64) -> Link {
    Link::new(mbps, RTT).with_conditions(|direction| direction.random_drop = true)
}

fn create_competing_flow(link: usize) -> Flow {
    FlowKind::Competing(TcpCongestion::Reno, vec![link]).into()
}

fn create_paths(link: usize, count: usize, group: Group) -> Vec<Path> {
    let settings =
        PathSettings { group: Some(group), controller: ControllerKind::Eln, ..PathSettings::default() };
    vec![Path { name: String::new(), links: vec![link], settings }; count]
}

/// A transfer over `paths` on one link, against `competitor_count` Reno flows.
fn create_shared_scenario(paths: Vec<Path>, competitor_count: usize) -> Scenario {
    let flows =
        [FlowKind::Transfer.into()].into_iter().chain(vec![create_competing_flow(0); competitor_count]);
    Scenario { paths, ..Scenario::new([create_bottleneck(MBPS)]) }
        .with_duration(120.0, 20.0)
        .with_flows(flows)
}

fn compute_means<const N: usize>(
    scenario: &Scenario,
    seeds: u64,
    metrics: impl Fn(&Outcome) -> [f64; N] + Sync,
) -> [f64; N] {
    let runs: Vec<_> = (0..seeds)
        .into_par_iter()
        .map(|seed| metrics(&sim::run_scenario(&Scenario { seed, ..scenario.clone() })))
        .collect();
    std::array::from_fn(|metric| runs.iter().map(|run| run[metric]).sum::<f64>() / seeds as f64)
}

fn measure_share(scenario: &Scenario) -> f64 {
    compute_means(scenario, SEED_COUNT, |outcome| [outcome.share_pct()])[0]
}

fn compute_fair_share(competitor_count: usize) -> f64 {
    100.0 / (1 + competitor_count) as f64
}

fn run_shared_link() -> Experiment {
    let row = |(competitor_count, published): (usize, &str)| {
        let group = |count| create_shared_scenario(create_paths(0, count, Group::new(1)), competitor_count);
        let staggered = |late: std::ops::Range<usize>| {
            let mut scenario = group(2);
            scenario.flows[late].iter_mut().for_each(|flow| flow.start = Duration::from_secs(7));
            scenario
        };
        let drop_tail = Scenario { links: vec![Link::new(MBPS, RTT)], ..group(2) };
        let shares = [group(2), group(4), staggered(0..1), staggered(1..1 + competitor_count), drop_tail]
            .map(|scenario| measure_share(&scenario));
        Row::new(
            format!("against {competitor_count}"),
            published,
            [compute_fair_share(competitor_count)].into_iter().chain(shares),
        )
    };
    let published =
        ["51.1; staggered 52", "35.5; staggered 35.6", "21.5; staggered 21.1", "10.8; staggered 10.8"];
    let rows: Vec<_> = COMPETITOR_COUNTS.into_iter().zip(published).map(row).collect();
    let columns = &["fair", "2 subflows", "4 subflows", "7 s later", "7 s earlier", "drop-tail"];
    let line = |column: usize| {
        Line::new(
            columns[column],
            COMPETITOR_COUNTS
                .iter()
                .zip(&rows)
                .map(|(&competitor_count, row)| (competitor_count as f64, row.measured[column])),
        )
    };
    let lines = vec![line(0).into_reference(), line(1), line(2)];
    let chart =
        Chart { name: "nmcc-share", title: "NMCC: share of one link", axes: ["Reno flows", "%"], lines };
    Experiment { title: "NMCC: share of one link against Reno flows, %", columns, rows, charts: vec![chart] }
}

fn run_disjoint_links() -> Experiment {
    let row = |(competitor_count, ideal, published): (usize, f64, &str)| {
        let flows =
            [FlowKind::Transfer.into()].into_iter().chain((0..competitor_count).map(create_competing_flow));
        let scenario = Scenario::new([create_bottleneck(MBPS), create_bottleneck(MBPS)])
            .with_duration(120.0, 20.0)
            .with_flows(flows);
        let grouped = |ids: [u32; 2]| Scenario {
            paths: [0, 1].map(|link| create_paths(link, 1, Group::new(ids[link]))).concat(),
            ..scenario.clone()
        };
        let shares = [
            with_controller(grouped([1, 2]), ControllerKind::Reno),
            with_controller(grouped([1, 2]), ControllerKind::Auto),
            grouped([1, 1]),
        ]
        .map(|scenario| measure_share(&scenario));
        Row::new(format!("a rival on {competitor_count} of 2"), published, [ideal].into_iter().chain(shares))
    };
    let rows = [(1, 75.0, "67.5; as one group 52.6"), (2, 50.0, "49.5; as one group 36.8")].map(row).into();
    let columns = &["ideal", "two groups, Reno", "two groups, default", "one group"];
    Experiment { title: "NMCC: share of two disjoint links, %", columns, rows, charts: Vec::new() }
}

fn run_short_transfers() -> Experiment {
    let row = |(competitor_count, published): (usize, &str)| {
        let shares = [true, false].map(|friendly_slow_start| {
            let mut scenario = create_shared_scenario(
                create_paths(0, 2, Group { friendly_slow_start, ..Group::new(1) }),
                competitor_count,
            )
            .with_duration(8.0, 0.0);
            scenario.links = vec![create_bottleneck(100.0)];
            scenario.flows.iter_mut().for_each(|flow| flow.bytes = Some(10_000_000));
            let rates = |outcome: &Outcome| {
                outcome
                    .flows
                    .iter()
                    .map(|flow| flow.delay_ms.map_or(f64::NAN, |ms| ms[0].recip()))
                    .collect::<Vec<_>>()
            };
            compute_means(&scenario, SHORT_RUN_SEED_COUNT, |outcome| {
                [100.0 * rates(outcome)[0] / rates(outcome).iter().sum::<f64>()]
            })[0]
        });
        Row::new(
            format!("against {competitor_count}"),
            published,
            [compute_fair_share(competitor_count), shares[0], shares[1]],
        )
    };
    let rows = [(1, "49.4; without 57.4"), (2, "34.8; without 38.9")].map(row).into();
    let columns = &["fair", "friendly slow start", "without"];
    Experiment { title: "NMCC: share of the rates of 10 MB transfers, %", columns, rows, charts: Vec::new() }
}

/// Each multipath connection is a group of two paths. One session holds them all, which does not
/// matter, since groups are independent.
fn run_lia_mixes() -> Experiment {
    let row = |(reno_count, group_count, published): (usize, usize, &str)| {
        let group = |id: usize| Group {
            coupling: if id < group_count { Coupling::Lia } else { Coupling::Nmcc },
            ..Group::new(id as u32)
        };
        let scenario = create_shared_scenario(
            (0..2 * group_count).flat_map(|id| create_paths(0, 2, group(id))).collect(),
            reno_count,
        );
        let deviations = compute_means(&scenario, SEED_COUNT, |outcome| {
            let rate = |paths: &[sim::PathOutcome]| paths.iter().map(|path| path.mbps).sum::<f64>();
            let (lia, nmcc) = outcome.paths.split_at(2 * group_count);
            let goodput =
                |paths| outcome.tunnel_mbps * rate(paths) / rate(&outcome.paths) / group_count as f64;
            let fair = (outcome.tunnel_mbps + outcome.competing_mbps) / (reno_count + 2 * group_count) as f64;
            [outcome.competing_mbps / reno_count as f64, goodput(lia), goodput(nmcc)]
                .map(|rate| 100.0 * (rate / fair - 1.0))
        });
        Row::new(format!("{reno_count}:{group_count}:{group_count}"), published, deviations)
    };
    let (low, high) = ("LIA well under", "both multipath over");
    let rows = [
        (1, 3, low),
        (1, 2, low),
        (1, 1, low),
        (2, 1, "all near fair"),
        (3, 1, high),
        (4, 1, high),
        (6, 1, high),
        (8, 1, high),
    ];
    let title = "NMCC beside LIA: distance from the fair share, %, in mixes of Reno : LIA : NMCC connections";
    Experiment { title, columns: &["Reno", "LIA", "NMCC"], rows: rows.map(row).into(), charts: Vec::new() }
}

fn run_rtt_mismatch() -> Experiment {
    let mut links = [Link::new(100.0, 10.0), Link::new(100.0, 100.0)];
    (links[0].directions[0].loss, links[1].directions[0].loss) = (0.04, 0.01);
    let near_path = |coupling, seconds| {
        let paths = [0, 1].map(|link| create_paths(link, 1, Group { coupling, ..Group::new(1) })).concat();
        let scenario = Scenario { paths, ..Scenario::new(links.clone()) }
            .with_duration(seconds, 0.0)
            .with_flows([FlowKind::Transfer]);
        compute_means(&with_controller(scenario, ControllerKind::Reno), SHORT_RUN_SEED_COUNT, |outcome| {
            [outcome.paths[0].mbps]
        })[0]
    };
    let row = |(seconds, published): (f64, &str)| {
        let uncoupled = near_path(Coupling::None, seconds);
        Row::new(
            format!("first {seconds} s"),
            published,
            [Coupling::Nmcc, Coupling::Lia].map(|coupling| 100.0 * near_path(coupling, seconds) / uncoupled),
        )
    };
    let rows = [(10.0, "NMCC about 100; LIA under 93"), (60.0, "NMCC about 100; LIA 96")].map(row).into();
    let title = "NMCC with 10 ms at 4 % loss beside 100 ms at 1 %: the near path's rate, % of uncoupled";
    Experiment { title, columns: &["NMCC", "LIA"], rows, charts: Vec::new() }
}

/// A fetch from `sources`, each a link and a group ID, with a Reno flow on each of `competitor_links`.
fn create_fetch_scenario(
    controller: ControllerKind,
    sources: &[(usize, u32)],
    competitor_links: impl Iterator<Item = usize>,
) -> Scenario {
    let flows = [FlowKind::Fetch(controller, sources.into()).into()]
        .into_iter()
        .chain(competitor_links.map(create_competing_flow));
    Scenario::new([create_bottleneck(MBPS), create_bottleneck(MBPS)])
        .with_duration(120.0, 20.0)
        .with_flows(flows)
}

fn run_multisource_rate() -> Experiment {
    let cases: [(_, _, &[_]); 3] = [
        ("one source", "10.6", &[(0, 1)]),
        ("two sources", "21.3", &[(0, 1), (1, 2)]),
        ("two, as one group", "20.7", &[(0, 1), (1, 1)]),
    ];
    let row = |(case, published, sources): (&str, &str, &[(usize, u32)])| {
        let links = [Link::new(100.0, 2.0), Link::new(100.0, 2.0)];
        let scenario = Scenario::new(links)
            .with_duration(6.0, 1.0)
            .with_flows([FlowKind::Fetch(ControllerKind::Auto, sources.into())]);
        Row::new(case, published, [sim::run_scenario(&scenario).flows[0].mbps / 8.0])
    };
    Experiment {
        title: "mmTP: a fetch over Fast Ethernet links, MB/s",
        columns: &["braid"],
        rows: cases.map(row).into(),
        charts: Vec::new(),
    }
}

fn run_multisource_shares() -> Experiment {
    let shares = |sources: &[(usize, u32)], competitor_links: Vec<usize>| {
        [ControllerKind::Reno, ControllerKind::Auto].map(|controller| {
            measure_share(&create_fetch_scenario(controller, sources, competitor_links.iter().copied()))
        })
    };
    let shared = COMPETITOR_COUNTS.into_iter().zip(["51.1", "35.5", "21.5", "10.8"]).map(
        |(competitor_count, published)| {
            Row::new(
                format!("one link, against {competitor_count}"),
                published,
                [compute_fair_share(competitor_count)]
                    .into_iter()
                    .chain(shares(&[(0, 1); 2], vec![0; competitor_count])),
            )
        },
    );
    let disjoint = [(1, 75.0, "67.5"), (2, 50.0, "49.5")].map(|(competitor_count, ideal, published)| {
        Row::new(
            format!("a rival on {competitor_count} of 2"),
            published,
            [ideal].into_iter().chain(shares(&[(0, 1), (1, 2)], (0..competitor_count).collect())),
        )
    });
    let (columns, rows) = (&["ideal", "Reno", "default"], shared.chain(disjoint).collect());
    Experiment { title: "mmTP: share of a fetch from two sources, %", columns, rows, charts: Vec::new() }
}

pub(super) fn run_experiments() -> Vec<Experiment> {
    vec![
        run_shared_link(),
        run_disjoint_links(),
        run_short_transfers(),
        run_lia_mixes(),
        run_rtt_mismatch(),
        run_multisource_rate(),
        run_multisource_shares(),
    ]
}
