//! Encodes a set of links as a zFilter, which is valid if it brings no node a second copy of the frame.
//!
//! The check also covers link failures, because a bypass route is itself a valid zFilter and delivers the
//! frame unchanged to the far end of the failed link.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Add, Range};

use braid_dataplane::lipsin::{SourceRoute, TABLE_COUNT, ZFilter};

use crate::graph::{ArcId, Graph, NodeId, reverse_path};
use crate::ids::IdSet;
use crate::walk::ForwardingTrace;

pub(crate) const TABLE_INDEXES: Range<u8> = 0..TABLE_COUNT as u8;

/// The work that one frame with a zFilter causes. Lower is better.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FilterCost {
    pub transmission_count: usize,
    pub delivery_count: usize,
}

impl Add for FilterCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            transmission_count: self.transmission_count + other.transmission_count,
            delivery_count: self.delivery_count + other.delivery_count,
        }
    }
}

/// The IDs of a path or tree, from which a zFilter is built for any table.
pub(crate) struct FilterBuilder<'a> {
    graph: &'a Graph,
    sender: NodeId,
    depth: usize,
    ids: Vec<&'a IdSet>,
}

impl<'a> FilterBuilder<'a> {
    /// Collects the IDs of `paths`, which lead from one sender to each receiver.
    pub fn new(graph: &'a Graph, paths: &[Vec<ArcId>], use_virtual_links: bool) -> Self {
        let mut arcs: BTreeSet<ArcId> = paths.iter().flatten().copied().collect();
        let receivers = paths.iter().filter_map(|path| path.last()).map(|&last| graph[last].to);
        let mut ids: Vec<_> = receivers.map(|node| graph.delivery_ids(node)).collect();
        let sender = graph[paths[0][0]].from;
        if use_virtual_links {
            ids.extend(substitute_virtual_links(graph, sender, &mut arcs));
        }
        ids.extend(arcs.into_iter().map(|arc| &graph[arc].ids));
        Self { graph, sender, depth: paths.iter().map(Vec::len).max().unwrap_or(0), ids }
    }

    /// Builds the zFilter in `table`. Returns `None` if it exceeds the fill limit or duplicates the frame.
    pub fn build(&self, table: u8) -> Option<(FilterCost, SourceRoute)> {
        let zfilter =
            self.ids.iter().fold(ZFilter::default(), |zfilter, ids| zfilter | ids[usize::from(table)]);
        let hops = u8::try_from(self.depth).ok().filter(|_| zfilter.count_ones() <= ZFilter::MAX_FILL)?;
        let trace = ForwardingTrace::simulate(self.graph, self.sender, table, &zfilter);
        let cost = FilterCost {
            transmission_count: trace.traversed_arcs.len(),
            delivery_count: trace.receivers.len(),
        };
        trace.duplicate_arcs.is_empty().then_some((cost, SourceRoute { table, hop_limit: hops, zfilter }))
    }
}

/// Greedily removes from the tree `arcs` those that virtual links cover, and returns those links' IDs.
fn substitute_virtual_links<'a>(
    graph: &'a Graph,
    root: NodeId,
    arcs: &mut BTreeSet<ArcId>,
) -> Vec<&'a IdSet> {
    let nodes: HashSet<_> = arcs.iter().map(|&arc| graph[arc].to).chain([root]).collect();
    let mut candidates: BTreeMap<_, _> =
        arcs.iter().flat_map(|&arc| graph.virtual_links(arc)).map(|link| (link.index, link)).collect();
    // A frame can enter a virtual link at any node, and then follows it to its end.
    candidates.retain(|_, link| {
        link.arcs.iter().all(|arc| arcs.contains(arc) || !nodes.contains(&graph[*arc].from))
    });
    let mut ids = Vec::new();
    loop {
        let coverage = candidates
            .values()
            .map(|&link| (link.arcs.iter().filter(|arc| arcs.contains(arc)).count(), link));
        let Some((2.., link)) = coverage.max_by_key(|&(arc_count, _)| arc_count) else { return ids };
        arcs.retain(|arc| !link.arcs.contains(arc));
        ids.push(&link.ids);
    }
}

/// Encodes both directions of `path` in one table. Uses virtual links only if no table works without them.
pub(crate) fn encode_path(graph: &Graph, path: &[ArcId]) -> Option<[SourceRoute; 2]> {
    [false, true].into_iter().find_map(|use_virtual_links| {
        let [forward, reverse] = [path.to_vec(), reverse_path(path)]
            .map(|path| FilterBuilder::new(graph, &[path], use_virtual_links));
        let pairs = TABLE_INDEXES.filter_map(|table| forward.build(table).zip(reverse.build(table)));
        pairs
            .min_by_key(|(forward, reverse)| forward.0 + reverse.0)
            .map(|(forward, reverse)| [forward.1, reverse.1])
    })
}
