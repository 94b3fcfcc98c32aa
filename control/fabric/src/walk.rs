//! Simulates LIPSIN forwarding of a zFilter over the graph.

use braid_dataplane::lipsin::ZFilter;

use crate::graph::{ArcId, Graph, NodeId};

/// The links and nodes that a frame reaches, ignoring its hop limit.
#[derive(Debug, Clone, Default)]
pub struct ForwardingTrace {
    /// The arcs that the frame traverses, in breadth-first order.
    pub traversed_arcs: Vec<ArcId>,
    /// The nodes that deliver the frame locally.
    pub receivers: Vec<NodeId>,
    /// The arcs that reach a node for a second time. The simulation stops there; a real frame would not.
    pub duplicate_arcs: Vec<ArcId>,
}

impl ForwardingTrace {
    pub(crate) fn simulate(graph: &Graph, sender: NodeId, table: u8, zfilter: &ZFilter) -> Self {
        let (table, mut trace) = (usize::from(table), Self::default());
        let is_match = |arc: ArcId| {
            zfilter.contains(&graph[arc].ids[table])
                || graph.virtual_links(arc).any(|link| zfilter.contains(&link.ids[table]))
        };
        let mut is_visited = vec![false; graph.nodes.len()];
        is_visited[sender.0] = true;
        trace.traversed_arcs.extend(graph.outgoing_arcs(sender).filter(|&arc| is_match(arc)));
        let mut next_index = 0;
        while let Some(&arc) = trace.traversed_arcs.get(next_index) {
            next_index += 1;
            let node = graph[arc].to;
            if std::mem::replace(&mut is_visited[node.0], true) {
                trace.duplicate_arcs.push(arc);
                continue;
            }
            trace.receivers.extend(zfilter.contains(&graph.delivery_ids(node)[table]).then_some(node));
            trace
                .traversed_arcs
                .extend(graph.outgoing_arcs(node).filter(|&next| next != arc.reversed() && is_match(next)));
        }
        trace
    }

    /// Finds the arcs over which the frame first reaches `node`.
    pub(crate) fn find_path_to(&self, graph: &Graph, mut node: NodeId) -> Vec<ArcId> {
        let (mut path, mut earlier_arcs) = (Vec::new(), &self.traversed_arcs[..]);
        while let Some(index) = earlier_arcs.iter().position(|&arc| graph[arc].to == node) {
            path.push(earlier_arcs[index]);
            (node, earlier_arcs) = (graph[earlier_arcs[index]].from, &earlier_arcs[..index]);
        }
        path.reverse();
        path
    }
}
