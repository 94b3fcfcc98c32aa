//! Shortest-path search.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::graph::{ArcId, Graph, NodeId};

pub(crate) type Cost = i64;

/// The cheapest path to every node, in steps of type `S`.
pub(crate) struct ShortestPaths<S> {
    costs: Vec<Option<Cost>>,
    /// The last step to each node, and the node at which that step starts.
    predecessors: Vec<Option<(S, NodeId)>>,
}

impl<S: Copy> ShortestPaths<S> {
    /// Runs Dijkstra's algorithm from all `sources` at once. A node is queued again when its cost falls, so
    /// steps may have negative costs, provided that no cycle does.
    pub fn compute<I: Iterator<Item = (S, NodeId, Cost)>>(
        node_count: usize,
        sources: &[NodeId],
        list_steps: impl Fn(NodeId) -> I,
    ) -> Self {
        let mut paths = Self { costs: vec![None; node_count], predecessors: vec![None; node_count] };
        sources.iter().for_each(|source| paths.costs[source.0] = Some(0));
        let mut queue: BinaryHeap<_> = sources.iter().map(|&source| Reverse((0, source))).collect();
        while let Some(Reverse((cost, node))) = queue.pop() {
            if paths.cost(node) != Some(cost) {
                continue;
            }
            for (step, next, step_cost) in list_steps(node) {
                if paths.cost(next).is_none_or(|known_cost| cost + step_cost < known_cost) {
                    (paths.costs[next.0], paths.predecessors[next.0]) =
                        (Some(cost + step_cost), Some((step, node)));
                    queue.push(Reverse((cost + step_cost, next)));
                }
            }
        }
        paths
    }

    pub fn cost(&self, node: NodeId) -> Option<Cost> {
        self.costs[node.0]
    }

    /// Returns the steps from the nearest source to `node`.
    pub fn build_path_to(&self, node: NodeId) -> Option<Vec<S>> {
        self.cost(node)?;
        let reversed =
            std::iter::successors(self.predecessors[node.0], |(_, from)| self.predecessors[from.0]);
        let mut steps: Vec<S> = reversed.map(|(step, _)| step).collect();
        steps.reverse();
        Some(steps)
    }
}

/// Searches over the arcs for which `get_cost` returns a cost.
pub(crate) fn search_arcs(
    graph: &Graph,
    sources: &[NodeId],
    get_cost: impl Fn(ArcId) -> Option<Cost>,
) -> ShortestPaths<ArcId> {
    let list_steps =
        |node| graph.outgoing_arcs(node).filter_map(|arc| Some((arc, graph[arc].to, get_cost(arc)?)));
    ShortestPaths::compute(graph.nodes.len(), sources, list_steps)
}

/// Computes each node's distance in links from `source`, or `None` if it is unreachable.
pub(crate) fn compute_hop_counts(graph: &Graph, source: NodeId) -> Vec<Option<usize>> {
    search_arcs(graph, &[source], |_| Some(1)).costs.into_iter().map(|hops| Some(hops? as usize)).collect()
}
