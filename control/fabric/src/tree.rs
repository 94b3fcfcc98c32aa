//! Multicast: encodes the shortest-path tree to a set of receivers with the fewest link transmissions.

use std::collections::{BTreeSet, HashMap};

use braid_dataplane::lipsin::SourceRoute;

use crate::encode::{FilterBuilder, FilterCost, TABLE_INDEXES};
use crate::graph::{ArcId, Graph, NodeId};
use crate::search::compute_hop_counts;
use crate::walk::ForwardingTrace;

/// A set of zFilters that together deliver exactly one copy to each receiver.
#[derive(Debug, Clone)]
pub struct Tree {
    /// Each source route, with the receivers that it serves.
    pub filters: Vec<(SourceRoute, Vec<NodeId>)>,
    /// The number of links in the shortest-path tree.
    pub link_count: usize,
    /// The number of link transmissions, including false positives and links that several zFilters share.
    pub transmission_count: usize,
    /// The number of copies that other nodes deliver locally and discard.
    pub false_delivery_count: usize,
}

impl Tree {
    /// Returns `Err` with a receiver that no zFilter reaches.
    pub(crate) fn build(graph: &Graph, sender: NodeId, receivers: &[NodeId]) -> Result<Self, NodeId> {
        let receivers: BTreeSet<NodeId> = receivers.iter().copied().collect();
        let mut paths = find_shortest_paths(graph, sender, &receivers)?;
        // Sorting makes the receivers of each subtree contiguous, so each zFilter serves a range of `paths`.
        paths.sort();
        let get_receiver = |path: &Vec<ArcId>| graph[path[path.len() - 1]].to;
        // `best[n]` serves `paths[..n]`: the total cost, the zFilter count, and the last zFilter's start
        // index and source route.
        let mut best: Vec<Option<(FilterCost, usize, usize, SourceRoute)>> = vec![None; paths.len() + 1];
        best[0] = Some(Default::default());
        for start in 0..paths.len() {
            let (prefix_cost, filter_count, ..) =
                best[start].ok_or_else(|| get_receiver(&paths[start - 1]))?;
            for end in start + 1..=paths.len() {
                let subtree = &paths[start..end];
                let builders = [false, true]
                    .map(|use_virtual_links| FilterBuilder::new(graph, subtree, use_virtual_links));
                let mut candidates: Vec<_> = builders
                    .iter()
                    .flat_map(|builder| TABLE_INDEXES.filter_map(|table| builder.build(table)))
                    .collect();
                if candidates.is_empty() {
                    break;
                }
                candidates.sort_by_key(|(cost, _)| *cost);
                // Another zFilter's receiver must not get a second copy from this one.
                let is_other_receiver = |node: &NodeId| {
                    receivers.contains(node) && !subtree.iter().any(|path| get_receiver(path) == *node)
                };
                let is_exclusive = |route: &SourceRoute| {
                    !ForwardingTrace::simulate(graph, sender, route.table, &route.zfilter)
                        .receivers
                        .iter()
                        .any(is_other_receiver)
                };
                if let Some((cost, route)) = candidates.into_iter().find(|(_, route)| is_exclusive(route))
                    && best[end].is_none_or(|(best_cost, best_count, ..)| {
                        (prefix_cost + cost, filter_count + 1) < (best_cost, best_count)
                    })
                {
                    best[end] = Some((prefix_cost + cost, filter_count + 1, start, route));
                }
            }
        }
        let (mut filters, mut end) = (Vec::new(), paths.len());
        let (cost, ..) = best[end].ok_or_else(|| get_receiver(&paths[end - 1]))?;
        while let Some((_, _, start, route)) = best[end].filter(|_| end > 0) {
            filters.insert(0, (route, paths[start..end].iter().map(get_receiver).collect()));
            end = start;
        }
        Ok(Self {
            filters,
            link_count: paths.iter().flatten().collect::<BTreeSet<_>>().len(),
            transmission_count: cost.transmission_count,
            false_delivery_count: cost.delivery_count - paths.len(),
        })
    }

    /// The LIPSIN paper's forwarding efficiency, in percent.
    pub fn efficiency(&self) -> f64 {
        100.0 * self.link_count as f64 / self.transmission_count as f64
    }
}

/// Finds a minimum-hop path to each receiver. Ties prefer a parent node that is already in the tree.
fn find_shortest_paths(
    graph: &Graph,
    sender: NodeId,
    receivers: &BTreeSet<NodeId>,
) -> Result<Vec<Vec<ArcId>>, NodeId> {
    let hop_counts = compute_hop_counts(graph, sender);
    let mut parent_arcs: HashMap<NodeId, ArcId> = HashMap::new();
    let find_path = |&receiver: &NodeId| {
        let (mut path, mut node) = (Vec::new(), receiver);
        while node != sender {
            let upstream_arcs =
                graph.outgoing_arcs(node).filter(|&arc| hop_counts[graph[arc].to.0] < hop_counts[node.0]);
            let is_new = |node| !parent_arcs.contains_key(&node) && !receivers.contains(&node);
            let parent_arc =
                upstream_arcs.min_by_key(|&arc| is_new(graph[arc].to)).ok_or(receiver)?.reversed();
            path.insert(0, *parent_arcs.entry(node).or_insert(parent_arc));
            node = graph[path[0]].from;
        }
        if path.is_empty() { Err(receiver) } else { Ok(path) }
    };
    receivers.iter().map(find_path).collect()
}
