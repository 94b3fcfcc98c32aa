//! Selects routes between two nodes: as many link-disjoint ones as exist, and then those with the least
//! overlap. Ties go to the lowest cost.

use std::collections::BTreeSet;

use braid_dataplane::lipsin::SourceRoute;

use crate::costs::{LinkCosts, SHARED_LINK_PENALTY};
use crate::encode::encode_path;
use crate::graph::{ArcId, Graph, NodeId};
use crate::search::{Cost, ShortestPaths, search_arcs};

/// The cost of one link ID, in hops, when a path has too many IDs for a zFilter.
const ID_COST_IN_HOPS: Cost = 64;
/// The costs of a shared link, in hops, to try in that case.
const SHARED_LINK_COSTS_IN_HOPS: [Cost; 4] = [1024, 64, 16, 4];

/// A path, with a verified zFilter for each direction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// The arcs from source to destination.
    pub arcs: Vec<ArcId>,
    /// The source route to the destination.
    pub forward: SourceRoute,
    /// The source route from the destination, over the same links.
    pub reverse: SourceRoute,
}

impl Route {
    /// Returns `None` if `arcs` is empty, or if either direction has no valid zFilter.
    pub(crate) fn encode(graph: &Graph, arcs: Vec<ArcId>) -> Option<Self> {
        arcs.first()?;
        encode_path(graph, &arcs).map(|[forward, reverse]| Self { arcs, forward, reverse })
    }
}

pub(crate) fn find_routes(graph: &Graph, ends: [NodeId; 2], count: usize, costs: &LinkCosts) -> Vec<Route> {
    let mut paths = find_disjoint_paths(graph, ends, count, costs);
    // Link-disjoint paths may still share a risk group, which rerouting one of them can sometimes avoid.
    for index in (0..paths.len()).rev() {
        let other_paths = paths.iter().enumerate().filter(|&(other, _)| other != index);
        let penalized = costs.penalize_overlap(graph, other_paths.map(|(_, path)| &path[..]));
        if let Some(path) = search_arcs(graph, &ends[..1], |arc| penalized.get(arc)).build_path_to(ends[1])
            && penalized.sum_path(&path) < penalized.sum_path(&paths[index])
            && !paths.contains(&path)
        {
            paths[index] = path;
        }
    }
    let mut routes: Vec<Route> = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        let later_paths = paths[index + 1..].iter().map(|path| &path[..]);
        let other_paths = routes.iter().map(|route| &route.arcs[..]).chain(later_paths);
        let route = Route::encode(graph, path.clone())
            .or_else(|| find_compact_route(graph, ends, costs, other_paths));
        routes.extend(route.filter(|route| !routes.contains(route)));
    }
    routes.sort_by_key(|route| costs.sum_path(&route.arcs));
    add_routes(graph, routes, ends, count, costs)
}

pub(crate) fn add_routes(
    graph: &Graph,
    mut routes: Vec<Route>,
    ends: [NodeId; 2],
    count: usize,
    costs: &LinkCosts,
) -> Vec<Route> {
    while routes.len() < count {
        let known_paths = || routes.iter().map(|route| &route.arcs[..]);
        let penalized = costs.penalize_overlap(graph, known_paths());
        let Some(path) = find_next_path(graph, ends, &penalized, &routes) else { break };
        match Route::encode(graph, path).or_else(|| find_compact_route(graph, ends, costs, known_paths())) {
            Some(route) if !routes.contains(&route) => routes.push(route),
            _ => break,
        }
    }
    routes
}

/// Finds a route between the ends of `arc` that avoids its link and, where possible, its shared-risk groups.
pub(crate) fn find_bypass_route(graph: &Graph, arc: ArcId, costs: &LinkCosts) -> Option<Route> {
    let mut costs = costs.penalize_overlap(graph, [&[arc][..]].into_iter());
    costs.exclude_link(arc);
    add_routes(graph, Vec::new(), [graph[arc].from, graph[arc].to], 1, &costs).pop()
}

pub(crate) fn assign_groups(graph: &Graph, routes: &[Route]) -> Vec<u32> {
    let shares_risk = |a: ArcId, b: ArcId| {
        a.link_index() == b.link_index()
            || graph.risk_groups(a).iter().any(|group| graph.risk_groups(b).contains(group))
    };
    // Union-find, in which a set's representative is its lowest route index.
    let mut roots: Vec<usize> = (0..routes.len()).collect();
    for (later, earlier) in
        (0..routes.len()).flat_map(|later| (0..later).map(move |earlier| (later, earlier)))
    {
        if routes[later].arcs.iter().any(|&a| routes[earlier].arcs.iter().any(|&b| shares_risk(a, b))) {
            let (new_root, old_root) = (roots[later].min(roots[earlier]), roots[later].max(roots[earlier]));
            roots.iter_mut().filter(|root| **root == old_root).for_each(|root| *root = new_root);
        }
    }
    let distinct_roots: BTreeSet<_> = roots.iter().collect();
    roots.iter().map(|root| distinct_roots.range::<&usize, _>(..=root).count() as u32).collect()
}

/// Finds the cheapest set of link-disjoint paths, as a minimum-cost flow by successive shortest paths.
/// If no two paths are disjoint, returns the two that share the fewest links.
fn find_disjoint_paths(
    graph: &Graph,
    [from, to]: [NodeId; 2],
    count: usize,
    costs: &LinkCosts,
) -> Vec<Vec<ArcId>> {
    let mut flow: Vec<Cost> = vec![0; graph.arc_ids().len()];
    for path_count in 0..count {
        let residual_paths = search_arcs(graph, &[from], |arc| match flow[arc.0] {
            forward_flow @ 0.. => Some(costs.get(arc)? + forward_flow * SHARED_LINK_PENALTY),
            reverse_flow => Some(-costs.get(arc)? + (reverse_flow + 1) * SHARED_LINK_PENALTY),
        });
        let Some(path) = residual_paths.build_path_to(to) else { break };
        if path_count >= 2 && path.iter().any(|arc| flow[arc.0] > 0) {
            break;
        }
        for arc in path {
            flow[arc.0] += 1;
            flow[arc.reversed().0] -= 1;
        }
    }
    let mut paths = Vec::new();
    while let Some(path) =
        search_arcs(graph, &[from], |arc| costs.get(arc).filter(|_| flow[arc.0] > 0)).build_path_to(to)
        && !path.is_empty()
    {
        path.iter().for_each(|arc| flow[arc.0] -= 1);
        paths.extend((!paths.contains(&path)).then_some(path));
    }
    paths
}

/// Finds the cheapest path that is not in `known_routes`. As in Yen's algorithm, it follows a prefix of a
/// known route and deviates at a spur node. A lower bound for each prefix prunes most of the searches.
fn find_next_path(
    graph: &Graph,
    [from, to]: [NodeId; 2],
    costs: &LinkCosts,
    known_routes: &[Route],
) -> Option<Vec<ArcId>> {
    let to_destination = search_arcs(graph, &[to], |arc| costs.get(arc));
    let prefixes = known_routes.iter().flat_map(|route| (0..route.arcs.len()).map(|len| &route.arcs[..len]));
    let get_spur_node = |prefix: &[ArcId]| prefix.last().map_or(from, |&arc| graph[arc].to);
    let is_deviation = |prefix: &[ArcId], arc: ArcId| {
        let is_duplicate =
            |route: &Route| route.arcs.starts_with(prefix) && route.arcs.get(prefix.len()) == Some(&arc);
        prefix.iter().all(|&earlier| graph[earlier].from != graph[arc].to)
            && !known_routes.iter().any(is_duplicate)
    };
    let compute_lower_bound = |prefix: &[ArcId]| {
        let deviations = graph.outgoing_arcs(get_spur_node(prefix)).filter(|&arc| is_deviation(prefix, arc));
        let suffix_costs =
            deviations.filter_map(|arc| Some(costs.get(arc)? + to_destination.cost(graph[arc].to)?));
        Some(costs.sum_path(prefix)? + suffix_costs.min()?)
    };
    let candidates: BTreeSet<_> =
        prefixes.chain([&[][..]]).filter_map(|prefix| Some((compute_lower_bound(prefix)?, prefix))).collect();
    let mut best: Option<(Cost, Vec<ArcId>)> = None;
    for (lower_bound, prefix) in candidates {
        if best.as_ref().is_some_and(|(cost, _)| *cost <= lower_bound) {
            break;
        }
        let (spur_node, mut is_visited) = (get_spur_node(prefix), vec![false; graph.nodes.len()]);
        prefix.iter().for_each(|&arc| is_visited[graph[arc].from.0] = true);
        let is_allowed = |arc: ArcId| {
            !is_visited[graph[arc].to.0] && (graph[arc].from != spur_node || is_deviation(prefix, arc))
        };
        let suffixes = search_arcs(graph, &[spur_node], |arc| costs.get(arc).filter(|_| is_allowed(arc)));
        let path = suffixes.build_path_to(to).map(|suffix| [prefix, &suffix].concat());
        best = best.into_iter().chain(path.and_then(|path| Some((costs.sum_path(&path)?, path)))).min();
    }
    best.map(|(_, path)| path)
}

/// Finds a route with few link IDs that avoids `other_paths`, for when the cheapest path overfills a zFilter.
fn find_compact_route<'a>(
    graph: &Graph,
    ends: [NodeId; 2],
    costs: &LinkCosts,
    other_paths: impl Iterator<Item = &'a [ArcId]>,
) -> Option<Route> {
    let other_paths: Vec<_> = other_paths.collect();
    let penalized = costs.penalize_overlap(graph, other_paths.iter().copied());
    SHARED_LINK_COSTS_IN_HOPS
        .into_iter()
        .filter_map(|shared_link_cost| find_compact_path(graph, ends, &penalized, shared_link_cost))
        .find_map(|path| Route::encode(graph, path).filter(|route| !other_paths.contains(&&route.arcs[..])))
}

/// Searches in steps of one link ID: a single arc, or the remainder of a virtual link.
fn find_compact_path(
    graph: &Graph,
    [from, to]: [NodeId; 2],
    penalized: &LinkCosts,
    shared_link_cost: Cost,
) -> Option<Vec<ArcId>> {
    let arc_ids: &[ArcId] = &Vec::from_iter(graph.arc_ids());
    let list_steps = |node: NodeId| {
        let segments = graph.outgoing_arcs(node).flat_map(|first| {
            let suffixes = graph
                .virtual_links(first)
                .filter_map(move |link| Some(&link.arcs[link.arcs.iter().position(|&arc| arc == first)?..]));
            suffixes.chain([&arc_ids[first.0..=first.0]])
        });
        segments.filter_map(|arcs| {
            let shared_link_count = penalized.sum_path(arcs)? / SHARED_LINK_PENALTY;
            let cost = arcs.len() as Cost + ID_COST_IN_HOPS + shared_link_count * shared_link_cost;
            Some((arcs, graph[*arcs.last()?].to, cost))
        })
    };
    let segments = ShortestPaths::compute(graph.nodes.len(), &[from], list_steps).build_path_to(to)?;
    let mut path: Vec<ArcId> = Vec::new();
    for &arc in segments.into_iter().flatten() {
        path.push(arc);
        // Two virtual links may intersect. Remove the cycle between them.
        path.truncate(
            path.iter().position(|&earlier| graph[earlier].from == graph[arc].to).unwrap_or(path.len()),
        );
    }
    Some(path)
}
