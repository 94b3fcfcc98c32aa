//! `braid topo`

mod plan;
mod reports;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use braid_bench::{map, papers};
use braid_dataplane::lipsin::ZFilter;
use braid_fabric::{LinkCosts, NodeId, Route, Topology};
use clap::value_parser;

use crate::output::{print_line, print_report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write every node's configuration and key, keeping the keys that exist
    Plan {
        /// The topology, in TOML or GraphML
        file: PathBuf,
        /// The output directory
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Run the manager on this node, instead of the one that the file names or implies
        #[arg(long, value_name = "NODE")]
        manager: Option<String>,
    },
    /// List each direction of each link, with its IDs
    Links(Query),
    /// Find paths between two nodes, with their groups and filters
    Paths {
        #[command(flatten)]
        query: Query,
        /// The node that initiates the paths
        from: String,
        /// Its peer
        to: String,
        #[command(flatten)]
        count: Count,
    },
    /// Find the filters that multicast from one node to others, and their efficiency
    Tree {
        #[command(flatten)]
        query: Query,
        /// The sender
        #[arg(required_unless_present = "survey")]
        from: Option<String>,
        /// The receivers
        #[arg(required_unless_present = "survey")]
        to: Vec<String>,
        /// Give the mean efficiency of random trees instead, beside the LIPSIN paper's
        #[arg(long, conflicts_with = "from")]
        survey: bool,
    },
    /// Trace the links and nodes that a filter reaches
    Trace {
        #[command(flatten)]
        query: Query,
        /// The sender
        from: String,
        /// The filter, as 64 hex digits
        zfilter: ZFilter,
        /// The filter's table
        #[arg(long, default_value_t = 0, value_parser = value_parser!(u8).range(0..8))]
        table: u8,
    },
    /// Draw the topology as SVG, with the paths between two nodes coloured by group
    Draw {
        /// The topology, in TOML or GraphML
        file: PathBuf,
        /// The node that initiates the paths
        #[arg(requires = "to")]
        from: Option<String>,
        /// Its peer
        to: Option<String>,
        #[command(flatten)]
        count: Count,
        /// Write to this file instead of standard output
        #[arg(long, short, value_name = "FILE")]
        out: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Query {
    /// The topology, in TOML or GraphML
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Count {
    /// The most paths to find
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(1..=16))]
    count: u8,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Plan { file, out, manager } => {
            let mut topology = Topology::load(&file)?;
            topology.manager = manager.map_or(Ok(topology.manager), |label| topology.find_node(&label))?;
            print_line(plan::write_plan(&topology, &file, &out)?)
        }
        Command::Links(Query { file, json }) => {
            print_report(&reports::LinksReport::new(&Topology::load(&file)?), json)
        }
        Command::Paths { query, from, to, count } => {
            let topology = Topology::load(&query.file)?;
            print_report(
                &reports::PathsReport::new(&topology, &find_routes(&topology, [&from, &to], count)?),
                query.json,
            )
        }
        Command::Tree { query, from: None, .. } => print_report(
            &papers::Results(vec![papers::lipsin::measure_efficiency(&Topology::load(&query.file)?)]),
            query.json,
        ),
        Command::Tree { query, from: Some(from), to, .. } => {
            let topology = Topology::load(&query.file)?;
            let receivers =
                to.iter().map(|label| topology.find_node(label)).collect::<Result<Vec<_>, _>>()?;
            let from = topology.find_node(&from)?;
            ensure!(!receivers.contains(&from), "the sender is among the receivers; leave it out");
            let tree = topology
                .build_tree(from, &receivers)
                .map_err(|node| build_unreachable_error(&topology, [from, node]))?;
            print_report(&reports::TreeReport::new(&topology, &tree), query.json)
        }
        Command::Trace { query, from, zfilter, table } => {
            let topology = Topology::load(&query.file)?;
            let fill = zfilter.count_ones();
            ensure!(
                fill <= ZFilter::MAX_FILL,
                "no node forwards this filter, since {fill} of its 256 bits are set"
            );
            let trace = topology.trace_filter(topology.find_node(&from)?, table, &zfilter);
            print_report(&reports::TraceReport::new(&topology, &trace), query.json)
        }
        Command::Draw { file, from, to, count, out } => {
            let topology = Topology::load(&file)?;
            let paths =
                from.zip(to).map(|(from, to)| find_routes(&topology, [&from, &to], count)).transpose()?;
            let svg = map::draw_topology(&topology, &paths.unwrap_or_default())?;
            match out {
                Some(out) => {
                    std::fs::write(&out, svg).with_context(|| format!("cannot write {}", out.display()))
                }
                None => print_line(svg),
            }
        }
    }
}

fn find_routes(
    topology: &Topology,
    [from, to]: [&str; 2],
    Count { count }: Count,
) -> anyhow::Result<Vec<Route>> {
    let ends = [topology.find_node(from)?, topology.find_node(to)?];
    ensure!(ends[0] != ends[1], "a path needs two different nodes");
    let routes = topology.find_routes(ends, count.into(), &LinkCosts::without_load(topology));
    if routes.is_empty() { Err(build_unreachable_error(topology, ends)) } else { Ok(routes) }
}

fn build_unreachable_error(topology: &Topology, [from, to]: [NodeId; 2]) -> anyhow::Error {
    let (a, b) = (&topology[from].label, &topology[to].label);
    match topology.compute_hop_counts(from)[to.0] {
        None => anyhow::anyhow!("no links join {a:?} and {b:?}; add one to the topology"),
        Some(hops) => {
            anyhow::anyhow!("no filter spans the {hops} links from {a:?} to {b:?}; add a shorter path")
        }
    }
}
