//! LIPSIN: the forwarding efficiency of multicast trees.

use std::collections::BTreeSet;

use braid_config::SourceFile;
use braid_fabric::Topology;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::experiment::{Experiment, Row};

const RECEIVERS: [usize; 5] = [4, 8, 16, 24, 32];
/// The nodes and links of two of the paper's graphs, and its efficiency on each for those receivers.
const PUBLISHED: [(usize, usize, [f64; 5]); 2] =
    [(65, 108, [99.9, 99.6, 97.9, 95.2, 92.0]), (161, 328, [99.8, 99.0, 92.4, 82.3, 71.5])];
const TRIAL_COUNT: u64 = 200;
const TITLE: &str = "LIPSIN: multicast efficiency, %";
const COLUMNS: &[&str] = &["efficiency", "tree links", "filters", "stray copies"];

pub(super) fn run_experiments() -> Vec<Experiment> {
    let rows = PUBLISHED.iter().flat_map(|&(nodes, links, published)| {
        let topology = create_random_fabric(nodes, links);
        let row = move |(receivers, published): (usize, f64)| {
            Row::new(
                format!("{nodes} nodes, {receivers} receivers"),
                format!("{published:.1}"),
                compute_means(&topology, receivers),
            )
        };
        RECEIVERS.into_iter().zip(published).map(row)
    });
    vec![Experiment { title: TITLE, columns: COLUMNS, rows: rows.collect(), charts: Vec::new() }]
}

/// Measures random multicast trees on `topology`, beside the published values for the graph nearest in size.
pub fn measure_efficiency(topology: &Topology) -> Experiment {
    let size = topology.nodes.len();
    let (nodes, _, published) =
        PUBLISHED[usize::from(size.abs_diff(PUBLISHED[1].0) < size.abs_diff(PUBLISHED[0].0))];
    let row = |(receivers, published): (usize, f64)| {
        Row::new(
            format!("{receivers} receivers"),
            format!("{published:.1} on {nodes} nodes"),
            compute_means(topology, receivers),
        )
    };
    let rows = RECEIVERS.into_iter().zip(published).filter(|&(receivers, _)| receivers < size).map(row);
    Experiment { title: TITLE, columns: COLUMNS, rows: rows.collect(), charts: Vec::new() }
}

/// The mean of each column. The receivers are drawn from the nodes that the sender can reach.
fn compute_means(topology: &Topology, receivers: usize) -> [f64; 4] {
    let run_trial = |seed| {
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        let sender = topology.node_ids().choose(&mut rng)?;
        let hops = topology.compute_hop_counts(sender);
        let mut others: Vec<_> = topology.node_ids().filter(|node| hops[node.0] > Some(0)).collect();
        others.shuffle(&mut rng);
        let tree = topology.build_tree(sender, others.get(..receivers)?).ok()?;
        Some([
            tree.efficiency(),
            tree.link_count as f64,
            tree.filters.len() as f64,
            tree.false_delivery_count as f64,
        ])
    };
    let trials: Vec<_> = (0..TRIAL_COUNT).into_par_iter().filter_map(run_trial).collect();
    std::array::from_fn(|column| trials.iter().map(|trial| trial[column]).sum::<f64>() / trials.len() as f64)
}

/// A connected graph on a square, in which each link joins a node to one of its nearest few.
fn create_random_fabric(nodes: usize, links: usize) -> Topology {
    const NEAREST: usize = 8;
    let mut rng = Pcg64Mcg::seed_from_u64(nodes as u64);
    let positions: Vec<(f64, f64)> = (0..nodes).map(|_| rng.random()).collect();
    let mut pairs = BTreeSet::new();
    for node in (1..nodes).cycle() {
        // The first pass builds a tree, from links to earlier nodes.
        let mut others: Vec<_> =
            (0..if pairs.len() < nodes - 1 { node } else { nodes }).filter(|&other| other != node).collect();
        let distance = |other: usize| {
            (positions[node].0 - positions[other].0).hypot(positions[node].1 - positions[other].1)
        };
        others.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        others.truncate(NEAREST);
        pairs.extend(others.choose(&mut rng).map(|&other| (node.min(other), node.max(other))));
        if pairs.len() == links {
            break;
        }
    }
    let mut text: String = (0..nodes).map(|node| format!("[node.n{node}]\n")).collect();
    text.extend(pairs.iter().map(|(a, b)| format!("[[link]]\nbetween = [\"n{a}\", \"n{b}\"]\n")));
    Topology::from_toml(&SourceFile::new("a random fabric", &text)).expect("the text is valid")
}
