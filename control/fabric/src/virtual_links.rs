//! Selects the virtual links that let a zFilter span more links than its fill limit allows.
//!
//! They depend only on the graph, so the manager and the generated configurations agree on them. There are
//! two kinds: chains of degree-2 nodes, which every path must follow anyway, and express links between
//! landmark nodes, onto which a long path can be routed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::graph::{ArcId, Graph, NodeId, reverse_path};
use crate::search::{compute_hop_counts, search_arcs};

/// A graph gets no virtual links if every node is within this many hops of its highest-degree node.
const MAX_ECCENTRICITY_WITHOUT_VIRTUAL_LINKS: usize = 3;
/// The maximum number of arcs in a chain. A path that ends inside a chain needs one ID for each arc.
const MAX_CHAIN_LEN: usize = 4;
/// The distances between landmarks, in hops. An express link is up to twice as long.
const LANDMARK_SPACINGS: [usize; 4] = [2, 4, 8, 20];

/// Returns the arcs of each virtual link, in both directions.
pub(crate) fn select_virtual_links(graph: &Graph) -> BTreeSet<Vec<ArcId>> {
    let center = graph.node_ids().max_by_key(|&node| graph.degree(node));
    let eccentricity =
        center.and_then(|node| compute_hop_counts(graph, node).into_iter().flatten().max()).unwrap_or(0);
    if eccentricity <= MAX_ECCENTRICITY_WITHOUT_VIRTUAL_LINKS {
        return BTreeSet::new();
    }
    let spacings = LANDMARK_SPACINGS.into_iter().filter(|spacing| 2 * spacing < eccentricity);
    let paths = spacings.flat_map(|spacing| find_express_links(graph, spacing)).chain(find_chains(graph));
    paths.filter(|path| path.len() > 1).flat_map(|path| [reverse_path(&path), path]).collect()
}

fn find_chains(graph: &Graph) -> Vec<Vec<ArcId>> {
    let is_interior = |node: NodeId| graph.degree(node) == 2;
    let find_next_arc = |&arc: &ArcId| {
        graph.outgoing_arcs(graph[arc].to).find(|&next| is_interior(graph[arc].to) && next != arc.reversed())
    };
    let first_arcs = graph.arc_ids().filter(|&arc| !is_interior(graph[arc].from));
    let chains =
        first_arcs.map(|first| std::iter::successors(Some(first), find_next_arc).collect::<Vec<_>>());
    // Each chain is found from both ends. Keep one direction.
    let chains = chains.filter(|chain| chain.last().is_some_and(|last| chain[0] < last.reversed()));
    chains.flat_map(|chain| chain.chunks(MAX_CHAIN_LEN).map(Vec::from).collect::<Vec<_>>()).collect()
}

/// Assigns each node to its nearest landmark, and connects the landmarks of adjacent regions.
fn find_express_links(graph: &Graph, spacing: usize) -> Vec<Vec<ArcId>> {
    let from_landmarks = search_arcs(graph, &select_landmarks(graph, spacing), |_| Some(1));
    let mut shortest_paths = BTreeMap::<_, Vec<ArcId>>::new();
    for arc in graph.arc_ids() {
        let [prefix, reversed_suffix] = [graph[arc].from, graph[arc].to]
            .map(|node| from_landmarks.build_path_to(node).unwrap_or_default());
        let path = [prefix, vec![arc], reverse_path(&reversed_suffix)].concat();
        let ends = (graph[path[0]].from, graph[path[path.len() - 1]].to);
        if ends.0 < ends.1 && shortest_paths.get(&ends).is_none_or(|shortest| path.len() < shortest.len()) {
            shortest_paths.insert(ends, path);
        }
    }
    shortest_paths.into_values().collect()
}

/// Greedily selects nodes at least `spacing` hops apart, in order of decreasing degree.
fn select_landmarks(graph: &Graph, spacing: usize) -> Vec<NodeId> {
    let mut nodes: Vec<_> = graph.node_ids().collect();
    nodes.sort_by_key(|&node| Reverse(graph.degree(node)));
    let mut distances = vec![spacing; nodes.len()];
    nodes.retain(|&node| {
        let is_landmark = distances[node.0] == spacing;
        let mut queue = VecDeque::from_iter(is_landmark.then_some((node, 0)));
        while let Some((node, distance)) = queue.pop_front() {
            if distance < distances[node.0] {
                distances[node.0] = distance;
                queue.extend(graph.outgoing_arcs(node).map(|arc| (graph[arc].to, distance + 1)));
            }
        }
        is_landmark
    });
    nodes
}
