//! Loads a topology, and answers route, tree and forwarding queries on it.

use std::ops::Deref;
use std::path::Path;

use braid_dataplane::lipsin::ZFilter;
use braid_syntax::{ConfigError, SourceFile};

use crate::costs::LinkCosts;
use crate::graph::{ArcId, Graph, NodeId};
use crate::paths::{self, Route};
use crate::tree::Tree;
use crate::walk::ForwardingTrace;
use crate::{file, graphml, search, virtual_links};

/// An immutable [`Graph`] with its virtual links, and the choice of manager.
#[derive(Debug, Clone)]
pub struct Topology {
    graph: Graph,
    /// The node that runs the manager.
    pub manager: NodeId,
}

impl Topology {
    /// Loads GraphML if the extension of `path` is `graphml` or `xml`, and TOML otherwise.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let source = SourceFile::read(path)?;
        if graphml::is_graphml(path) { Self::from_graphml(&source) } else { Self::from_toml(&source) }
    }

    /// Parses a topology in TOML.
    pub fn from_toml(source: &SourceFile) -> Result<Self, ConfigError> {
        let (graph, manager) =
            file::build_graph(source.parse()?).map_err(|diagnostic| source.render_diagnostic(diagnostic))?;
        Ok(Self::new(graph, manager))
    }

    /// Parses a topology in GraphML.
    pub fn from_graphml(source: &SourceFile) -> Result<Self, ConfigError> {
        let graph =
            graphml::parse_graph(source).map_err(|diagnostic| source.render_diagnostic(diagnostic))?;
        Ok(Self::new(graph, None))
    }

    /// `manager` defaults to the first node of maximum degree.
    fn new(mut graph: Graph, manager: Option<NodeId>) -> Self {
        for arcs in virtual_links::select_virtual_links(&graph) {
            graph.add_virtual_link(arcs);
        }
        let default_manager = graph.node_ids().min_by_key(|&node| std::cmp::Reverse(graph.degree(node)));
        Self { manager: manager.or(default_manager).unwrap_or(NodeId(0)), graph }
    }

    /// Finds up to `count` distinct routes between `ends`, best first.
    pub fn find_routes(&self, ends: [NodeId; 2], count: usize, costs: &LinkCosts) -> Vec<Route> {
        paths::find_routes(&self.graph, ends, count, costs)
    }

    /// Extends `routes` to at most `count` with the routes that overlap them least.
    pub fn add_routes(
        &self,
        routes: Vec<Route>,
        ends: [NodeId; 2],
        count: usize,
        costs: &LinkCosts,
    ) -> Vec<Route> {
        paths::add_routes(&self.graph, routes, ends, count, costs)
    }

    /// Encodes the route over `arcs`. Returns `None` unless both directions have a valid zFilter.
    pub fn encode_route(&self, arcs: Vec<ArcId>) -> Option<Route> {
        Route::encode(&self.graph, arcs)
    }

    /// Assigns each route a group ID, from 1. Routes that share a link or a shared-risk group, directly or
    /// transitively, get the same ID.
    pub fn assign_groups(&self, routes: &[Route]) -> Vec<u32> {
        paths::assign_groups(&self.graph, routes)
    }

    /// Builds the multicast tree from `sender` to `receivers`. The error is a receiver that no zFilter reaches.
    pub fn build_tree(&self, sender: NodeId, receivers: &[NodeId]) -> Result<Tree, NodeId> {
        Tree::build(&self.graph, sender, receivers)
    }

    /// Simulates the forwarding of a frame from `sender` with `zfilter` in `table`.
    pub fn trace_filter(&self, sender: NodeId, table: u8, zfilter: &ZFilter) -> ForwardingTrace {
        ForwardingTrace::simulate(&self.graph, sender, table, zfilter)
    }

    /// Finds the arcs over which the traced frame first reaches `node`.
    pub fn find_traced_path(&self, trace: &ForwardingTrace, node: NodeId) -> Vec<ArcId> {
        trace.find_path_to(&self.graph, node)
    }

    /// Computes each node's distance in links from `source`, or `None` if it is unreachable.
    pub fn compute_hop_counts(&self, source: NodeId) -> Vec<Option<usize>> {
        search::compute_hop_counts(&self.graph, source)
    }
}

impl Deref for Topology {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}
