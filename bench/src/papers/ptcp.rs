//! pTCP against the ideal sum, and against two ways for an application to stripe by itself.

use braid_transport::{ControllerKind, Duration};
use rayon::prelude::*;

use super::experiment::{Experiment, Row, with_controller};
use crate::chart::{Chart, Line};
use crate::sim::{self, Event, FlowKind, Link, Outcome, Scenario, TcpCongestion};

const SYSTEMS: [&str; 4] = ["pTCP", "braid's default", "smart application", "unaware application"];
/// Rates in Mbit/s and RTTs in ms. The first three are from the paper.
const PIPES: [(f64, f64); 5] = [(5.0, 100.0), (2.0, 400.0), (0.5, 400.0), (1.0, 200.0), (4.0, 100.0)];
/// Each striped socket's buffer: twice the largest bandwidth-delay product.
const SOCKET_BUFFER: usize = 200_000;
const BLACKOUT: [f64; 2] = [40.0, 65.0];

fn create_pipes(count: usize) -> impl Iterator<Item = Link> {
    PIPES.into_iter().cycle().take(count).map(|(mbps, rtt)| Link::new(mbps, rtt))
}

fn create_scenario(links: impl IntoIterator<Item = Link>) -> Scenario {
    Scenario::new(links).with_duration(120.0, 20.0).with_flows([FlowKind::Transfer])
}

/// The ideal rate, which is that of a Reno flow on each pipe with no random loss, and each system.
struct SystemComparison {
    ideal: f64,
    systems: [Outcome; 4],
}

impl SystemComparison {
    fn measure(scenario: &Scenario) -> Self {
        let lossless = Scenario {
            links: scenario.links.iter().map(|link| link.clone().with_loss_percent(0.0)).collect(),
            ..scenario.clone()
        };
        let links = || scenario.links.iter().enumerate();
        let ideal = sim::run_scenario(
            &lossless
                .with_flows(links().map(|(link, _)| FlowKind::Competing(TcpCongestion::Reno, vec![link]))),
        );
        let striped = |weight: fn(&Link) -> f64| {
            let shares = links().map(|(index, link)| (index, weight(link))).collect();
            scenario.clone().with_flows([FlowKind::Striped(shares, SOCKET_BUFFER)])
        };
        let mut ptcp = with_controller(scenario.clone(), ControllerKind::Reno);
        for (path, _) in
            ptcp.paths.iter_mut().zip(&scenario.links).filter(|(_, link)| link.directions[0].loss > 0.0)
        {
            path.settings.controller = ControllerKind::Eln;
        }
        let systems =
            [ptcp, scenario.clone(), striped(|link| link.directions[0].rate.as_mbps()), striped(|_| 1.0)];
        Self { ideal: ideal.competing_mbps, systems: systems.map(|system| sim::run_scenario(&system)) }
    }

    fn create_row(&self, case: String) -> Row {
        Row::new(
            case,
            "near the ideal",
            self.systems.iter().map(|outcome| 100.0 * outcome.tunnel_mbps / self.ideal),
        )
    }
}

/// Compares the systems at each of `xs`, and returns the rows and the chart.
fn run_series(
    (name, title, axis): (&'static str, &'static str, &'static str),
    xs: impl IntoIterator<Item = i32>,
    case: impl Fn(i32) -> (String, Scenario) + Sync,
) -> (Vec<Row>, Chart) {
    let xs: Vec<i32> = xs.into_iter().collect();
    let comparisons: Vec<_> = xs
        .par_iter()
        .map(|&x| case(x))
        .map(|(name, scenario)| (name, SystemComparison::measure(&scenario)))
        .collect();
    let line = |name: &str, rate: &dyn Fn(&SystemComparison) -> f64| {
        Line::new(name, xs.iter().zip(&comparisons).map(|(&x, (_, comparison))| (x.into(), rate(comparison))))
    };
    let mut lines = vec![line("ideal", &|comparison| comparison.ideal).into_reference()];
    lines.extend(
        SYSTEMS
            .iter()
            .enumerate()
            .map(|(system, name)| line(name, &|comparison| comparison.systems[system].tunnel_mbps)),
    );
    let rows = comparisons.iter().map(|(name, comparison)| comparison.create_row(name.clone())).collect();
    (rows, Chart { name, title, axes: [axis, "Mbit/s"], lines })
}

fn run_blackout() -> (Vec<Row>, Chart) {
    let comparison = SystemComparison::measure(&create_scenario(create_pipes(2)).with_events([
        Event::set_link_down(BLACKOUT[0], 1, true),
        Event::set_link_down(BLACKOUT[1], 1, false),
    ]));
    let progress = |(name, outcome): (&str, &Outcome)| {
        let megabytes = outcome.samples.iter().scan((0.0, 0.0), |(at, total), sample| {
            *total += sample.flow_mbps[0] * (sample.at - std::mem::replace(at, sample.at)) / 8.0;
            Some((sample.at, *total))
        });
        Line::new(name, megabytes.step_by(5))
    };
    let lines = SYSTEMS.into_iter().zip(&comparison.systems).map(progress).collect();
    let chart = Chart {
        name: "ptcp-blackout",
        title: "pTCP: one of two pipes is dark from 40 to 65 s",
        axes: ["seconds", "MB delivered"],
        lines,
    };
    (vec![comparison.create_row("blackout of 25 s".into())], chart)
}

pub(super) fn run_experiments() -> Vec<Experiment> {
    let fluctuating = |link: Link| Link {
        rate_variation: Some((
            link.directions[0].rate.mul_f64(0.2),
            link.directions[0].rate,
            Duration::from_secs(1),
        )),
        ..link
    };
    let parts = [
        run_series(
            ("ptcp-ratio", "pTCP: unequal rates", "rate ratio, to 500 kbit/s"),
            [1, 2, 4, 6, 8, 10],
            |ratio| {
                (
                    format!("rate ratio {ratio}"),
                    create_scenario([Link::new(0.5 * f64::from(ratio), 100.0), Link::new(0.5, 400.0)]),
                )
            },
        ),
        run_series(("ptcp-pipes", "pTCP: many pipes", "pipes"), [2, 4, 6, 8, 10], |count| {
            (format!("{count} pipes"), create_scenario(create_pipes(count as usize)))
        }),
        run_series(
            ("ptcp-fluctuation", "pTCP: rates that fluctuate each second", "pipes"),
            [2, 4, 6, 8, 10],
            |count| {
                (
                    format!("{count} fluctuating pipes"),
                    create_scenario(create_pipes(count as usize).map(fluctuating)),
                )
            },
        ),
        run_blackout(),
        run_series(
            ("ptcp-eln", "pTCP: ELN on a lossy pipe", "log10 of the loss rate"),
            -5..=-2,
            |exponent| {
                let mut links: Vec<_> = create_pipes(2).collect();
                links[1].directions[0].loss = 10f64.powi(exponent);
                (format!("ELN, loss 1e{exponent}"), create_scenario(links))
            },
        ),
    ];
    let (rows, charts): (Vec<_>, _) = parts.into_iter().unzip();
    vec![Experiment {
        title: "pTCP: throughput, % of the ideal sum",
        columns: &SYSTEMS,
        rows: rows.concat(),
        charts,
    }]
}
