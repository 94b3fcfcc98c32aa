//! The reports of `braid topo`, in JSON and text form.

use std::fmt::{self, Display, Formatter};

use braid_control::status::align_columns;
use braid_fabric::{ArcId, ForwardingTrace, NodeId, Route, Topology, plan};
use serde::Serialize;

#[derive(Serialize)]
pub struct LinksReport<'a>(Vec<LinkEntry<'a>>);

#[derive(Serialize)]
struct LinkEntry<'a> {
    from: &'a str,
    to: &'a str,
    link_ids: Vec<String>,
}

impl<'a> LinksReport<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let build_entry = |arc: ArcId| LinkEntry {
            from: &topology[topology[arc].from].label,
            to: &topology[topology[arc].to].label,
            link_ids: topology[arc].ids.iter().map(ToString::to_string).collect(),
        };
        Self(topology.arc_ids().map(build_entry).collect())
    }
}

impl Display for LinksReport<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let format_row =
            |LinkEntry { from, to, link_ids }: &LinkEntry| format!("{from}\t{to}\t{}\n", link_ids[0]);
        let rows: String = self.0.iter().map(format_row).collect();
        f.write_str(&align_columns(&format!("FROM\tTO\tID IN TABLE 0 (--json has all)\n{rows}")))
    }
}

#[derive(Serialize)]
pub struct PathsReport<'a>(Vec<PathEntry<'a>>);

#[derive(Serialize)]
struct PathEntry<'a> {
    nodes: Vec<&'a str>,
    group_id: u32,
    /// The keys of a static path.
    #[serde(flatten)]
    keys: toml::Table,
}

impl<'a> PathsReport<'a> {
    pub fn new(topology: &'a Topology, routes: &[Route]) -> Self {
        let build_entry = |(route, group_id): (&Route, u32)| PathEntry {
            nodes: topology.list_path_labels(&route.arcs),
            group_id,
            keys: plan::build_path_table(route),
        };
        Self(routes.iter().zip(topology.assign_groups(routes)).map(build_entry).collect())
    }
}

impl Display for PathsReport<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|PathEntry { nodes, group_id, keys }| {
            writeln!(f, "# {}\ngroup_id = {group_id}\n{keys}", nodes.join(" > "))
        })
    }
}

#[derive(Serialize)]
pub struct TreeReport<'a> {
    filters: Vec<FilterEntry<'a>>,
    tree_links: usize,
    links_used: usize,
    efficiency_pct: f64,
    stray_deliveries: usize,
}

#[derive(Serialize)]
struct FilterEntry<'a> {
    receivers: Vec<&'a str>,
    table: u8,
    hops: u8,
    zfilter: String,
}

fn list_labels<'a>(topology: &'a Topology, nodes: &[NodeId]) -> Vec<&'a str> {
    nodes.iter().map(|&node| &*topology[node].label).collect()
}

impl<'a> TreeReport<'a> {
    pub fn new(topology: &'a Topology, tree: &braid_fabric::Tree) -> Self {
        let filters = tree.filters.iter().map(|(route, receivers)| FilterEntry {
            receivers: list_labels(topology, receivers),
            table: route.table,
            hops: route.hop_limit,
            zfilter: route.zfilter.to_string(),
        });
        Self {
            filters: filters.collect(),
            tree_links: tree.link_count,
            links_used: tree.transmission_count,
            efficiency_pct: tree.efficiency(),
            stray_deliveries: tree.false_delivery_count,
        }
    }
}

impl Display for TreeReport<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { filters, tree_links, links_used, efficiency_pct, stray_deliveries } = self;
        for FilterEntry { receivers, table, hops, zfilter } in filters {
            writeln!(f, "to {}\n  table {table}, hops {hops}, zfilter {zfilter}", receivers.join(", "))?;
        }
        writeln!(f, "\nefficiency {efficiency_pct:.1} %: {tree_links} links in the tree, {links_used} used")?;
        writeln!(f, "copies that other nodes take and discard: {stray_deliveries}")
    }
}

#[derive(Serialize)]
pub struct TraceReport<'a> {
    links: Vec<Vec<&'a str>>,
    delivered: Vec<&'a str>,
    repeats: Vec<Vec<&'a str>>,
}

impl<'a> TraceReport<'a> {
    pub fn new(topology: &'a Topology, trace: &ForwardingTrace) -> Self {
        let list_ends = |arcs: &[ArcId]| arcs.iter().map(|&arc| topology.list_path_labels(&[arc])).collect();
        Self {
            links: list_ends(&trace.traversed_arcs),
            delivered: list_labels(topology, &trace.receivers),
            repeats: list_ends(&trace.duplicate_arcs),
        }
    }
}

impl Display for TraceReport<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.links.is_empty() {
            return f.write_str("It matches none of the sender's links. Is --table right?");
        }
        for link in &self.links {
            let note = if self.repeats.contains(link) { "   a second copy, which may loop" } else { "" };
            writeln!(f, "{}{note}", link.join(" > "))?;
        }
        let receivers = if self.delivered.is_empty() { "nobody".into() } else { self.delivered.join(", ") };
        writeln!(f, "delivered to {receivers}")
    }
}
