use std::collections::{BTreeSet, VecDeque};

use braid_dataplane::lipsin::{SourceRoute, ZFilter};
use braid_syntax::SourceFile;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::costs::LinkCosts;
use crate::graph::NodeId;
use crate::paths::{Route, find_bypass_route};
use crate::test_support::build_topology;
use crate::topology::Topology;

fn build_from_pairs(pairs: impl Iterator<Item = (usize, usize)>) -> Topology {
    build_topology(&pairs.filter(|(a, b)| a != b).map(|(a, b)| format!("n{a}-n{b} ")).collect::<String>())
}

/// Builds a random tree in which each node's parent is among the `max_parent_distance` nodes before it,
/// plus `extra_link_count` links chosen by the same rule.
fn build_random_topology(
    rng: &mut Pcg64Mcg,
    nodes: usize,
    extra_link_count: usize,
    max_parent_distance: usize,
) -> Topology {
    let extra: Vec<_> = (0..extra_link_count).map(|_| rng.random_range(1..nodes)).collect();
    build_from_pairs(
        (1..nodes)
            .chain(extra)
            .map(|node| (node, rng.random_range(node.saturating_sub(max_parent_distance)..node))),
    )
}

fn describe_routes(topology: &Topology, count: usize) -> Vec<String> {
    let ends = ["s", "t"].map(|label| topology.find_node(label).unwrap());
    let routes = topology.find_routes(ends, count, &LinkCosts::without_load(topology));
    let format_route = |(route, group): (&Route, u32)| {
        format!("{group} {}", topology.list_path_labels(&route.arcs).concat())
    };
    routes.iter().zip(topology.assign_groups(&routes)).map(format_route).collect()
}

#[test]
fn disjoint_paths_come_first_and_groups_follow_shared_links_and_risks() {
    // The shortest path blocks both of the disjoint ones.
    let trap = build_topology("s-a a-b b-t a-c c-d d-t s-e e-f f-g g-b");
    assert_eq!(describe_routes(&trap, 1), ["1 sabt"]);
    assert_eq!(describe_routes(&trap, 2), ["1 sacdt", "2 sefgbt"]);
    assert_eq!(describe_routes(&trap, 9), ["1 sacdt", "1 sefgbt", "1 sabt", "1 sefgbacdt"]);
    assert_eq!(
        describe_routes(&build_topology("s-x x-a a-t x-b b-u u-t s-c c-t"), 3),
        ["1 sct", "2 sxat", "2 sxbut"]
    );
    assert_eq!(describe_routes(&build_topology("s-a:duct a-t s-b b-c c-t:duct"), 2), ["1 sat", "1 sbct"]);
    assert_eq!(
        describe_routes(&build_topology("s-a:duct a-t s-b b-c c-t:duct s-d d-e e-f f-t"), 2),
        ["1 sat", "2 sdeft"]
    );
    assert_eq!(describe_routes(&build_topology("s-t s-t"), 3), ["1 st", "2 st"]);
}

/// Forwards a frame hop by hop with `failed_link` down. Returns the receiving node of each delivered copy.
fn simulate_deliveries(
    topology: &Topology,
    from: NodeId,
    source_route: SourceRoute,
    failed_link: Option<usize>,
) -> Vec<NodeId> {
    let (table, mut deliveries) = (usize::from(source_route.table), Vec::new());
    let mut frames = VecDeque::from([(from, None, source_route.hop_limit)]);
    assert!(source_route.zfilter.count_ones() <= ZFilter::MAX_FILL);
    while let Some((node, incoming, hops)) = frames.pop_front() {
        deliveries.extend(
            (incoming.is_some() && source_route.zfilter.contains(&topology.delivery_ids(node)[table]))
                .then_some(node),
        );
        for arc in topology.outgoing_arcs(node).filter(|arc| hops > 0 && Some(arc.link_index()) != incoming) {
            let virtual_link_ids = topology.virtual_links(arc).map(|link| &link.ids);
            if !virtual_link_ids
                .chain([&topology[arc].ids])
                .any(|ids| source_route.zfilter.contains(&ids[table]))
            {
                continue;
            }
            if let Some(bypass) = failed_link
                .filter(|&failed_link| failed_link == arc.link_index())
                .and_then(|_| find_bypass_route(topology, arc, &LinkCosts::without_load(topology)))
            {
                assert!(bypass.arcs.iter().all(|step| step.link_index() != arc.link_index()));
                let copies = simulate_deliveries(topology, node, bypass.forward, None);
                assert_eq!(copies.iter().filter(|&&end| end == topology[arc].to).count(), 1);
            }
            frames.push_back((topology[arc].to, Some(arc.link_index()), hops - 1));
        }
    }
    deliveries
}

fn assert_one_copy_each(
    topology: &Topology,
    from: NodeId,
    source_routes: &[SourceRoute],
    receivers: &[NodeId],
    failed_link: Option<usize>,
) {
    // The maximum hop limit exposes any forwarding loop.
    let deliveries: Vec<_> = source_routes
        .iter()
        .flat_map(|&source_route| {
            simulate_deliveries(topology, from, SourceRoute { hop_limit: 255, ..source_route }, failed_link)
        })
        .collect();
    let deliveries_within_hop_limit: Vec<_> = source_routes
        .iter()
        .flat_map(|&source_route| simulate_deliveries(topology, from, source_route, None))
        .collect();
    for receiver in receivers {
        assert_eq!(
            (
                deliveries.iter().filter(|node| *node == receiver).count(),
                deliveries_within_hop_limit.contains(receiver)
            ),
            (1, true)
        );
    }
}

/// Computes the minimum cut, which equals the maximum number of link-disjoint paths.
fn compute_min_cut(topology: &Topology, [from, to]: [NodeId; 2]) -> usize {
    let partitions =
        (0..1u32 << topology.nodes.len()).filter(|partition| partition >> from.0 & 1 > partition >> to.0 & 1);
    let count_cut_links = |partition: u32| {
        topology
            .links
            .iter()
            .filter(|link| (partition >> link.ends[0].0 ^ partition >> link.ends[1].0) & 1 == 1)
            .count()
    };
    partitions.map(count_cut_links).min().unwrap()
}

#[test]
fn disjoint_path_count_equals_min_cut() {
    let mut rng = Pcg64Mcg::seed_from_u64(1);
    for _ in 0..200 {
        let topology = build_random_topology(&mut rng, 9, 9, 9);
        let ends = [NodeId(0), NodeId(rng.random_range(1..9))];
        let (routes, cut) = (
            topology.find_routes(ends, 6, &LinkCosts::without_load(&topology)),
            compute_min_cut(&topology, ends).min(6),
        );
        assert_eq!(topology.assign_groups(&routes[..cut]).into_iter().max(), Some(cut as u32));
        assert_eq!(routes.iter().map(|route| &route.arcs).collect::<BTreeSet<_>>().len(), routes.len());
    }
}

#[test]
fn each_receiver_gets_one_copy_under_any_single_link_failure() {
    let (mut rng, mut multi_filter_count) = (Pcg64Mcg::seed_from_u64(2), 0);
    for iteration in 0..12 {
        let topology = build_random_topology(&mut rng, 80, 10 + 8 * iteration, 4 + iteration);
        let mut nodes = topology.node_ids().sample(&mut rng, 4 + 3 * iteration);
        let from = nodes.pop().unwrap();
        let tree = topology.build_tree(from, &nodes).unwrap();
        let source_routes: Vec<_> = tree.filters.iter().map(|(source_route, _)| *source_route).collect();
        let routes = topology.find_routes([from, nodes[0]], 3, &LinkCosts::without_load(&topology));
        multi_filter_count += usize::from(source_routes.len() > 1);
        for failed_link in (0..topology.links.len()).map(Some).chain([None]) {
            assert_one_copy_each(&topology, from, &source_routes, &nodes, failed_link);
            for route in &routes {
                assert_one_copy_each(&topology, from, &[route.forward], &nodes[..1], failed_link);
                assert_one_copy_each(&topology, nodes[0], &[route.reverse], &[from], failed_link);
            }
        }
    }
    assert!(multi_filter_count > 3);
}

#[test]
fn virtual_links_carry_paths_that_are_too_long_for_a_filter() {
    let ring = build_from_pairs((0..300).map(|node| (node, (node + 1) % 300)));
    let horizontal_links = (0..750).filter(|node| node % 30 < 29).map(|node| (node, node + 1));
    let grid = build_from_pairs(horizontal_links.chain((0..720).map(|node| (node, node + 30))));
    for (topology, to, count) in
        [(&ring, "n150", 2), (&ring, "n77", 2), (&grid, "n749", 4), (&grid, "n717", 4)]
    {
        let ends = ["n0", to].map(|label| topology.find_node(label).unwrap());
        let routes = topology.find_routes(ends, count, &LinkCosts::without_load(topology));
        assert_eq!(routes.len(), count, "to {to}");
        for route in &routes {
            assert!(route.arcs.len() > 45);
            assert_one_copy_each(topology, ends[0], &[route.forward], &ends[1..], None);
            assert_one_copy_each(topology, ends[1], &[route.reverse], &ends[..1], None);
        }
    }
}

#[test]
fn ids_are_stable_and_independent_of_other_nodes() {
    let get_ids = |topology: &Topology| {
        let arc = topology.arc_ids().find(|&arc| topology.list_path_labels(&[arc]) == ["s", "t"]).unwrap();
        (topology[arc].ids, *topology.delivery_ids(topology[arc].to))
    };
    let (link, node) = get_ids(&build_topology("s-t"));
    assert_eq!((link, node), get_ids(&build_topology("a-s a-t t-s")));
    assert!(link.iter().all(|id| id.count_ones() == 5));
    insta::assert_snapshot!(format!("{link:#?}\n{node:#?}"));
}

const GRAPHML: &str = r#"<?xml version="1.0" encoding="utf-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
  <key attr.name="label" for="node" id="d0"/><key attr.name="LinkSpeedRaw" for="edge" id="d1"/>
  <key attr.name="Latitude" for="node" id="d2"/><key attr.name="Longitude" for="node" id="d3"/>
  <graph edgedefault="undirected">
    <node id="0"><data key="d0">São Paulo</data><data key="d2">0</data><data key="d3">0</data></node>
    <node id="1"><data key="d0">None</data><data key="d2">0</data><data key="d3">18</data></node>
    <node id="2"><data key="d0">None</data></node>
    <edge source="0" target="1"><data key="d1">2500000000.0</data></edge>
    <edge source="1" target="2"/><edge source="2" target="2"/>
  </graph>
</graphml>"#;

#[test]
fn graphml_parses_labels_rates_and_delays_with_or_without_bom_and_crlf() {
    for text in [GRAPHML.into(), format!("\u{feff}{}", GRAPHML.replace('\n', "\r\n"))] {
        let topology = Topology::from_graphml(&SourceFile::new("test", &text)).unwrap();
        let names: Vec<_> =
            topology.node_ids().map(|node| (&*topology[node].label, &**topology.name(node))).collect();
        assert_eq!(names, [("São Paulo", "S-o-Paulo"), ("None", "None"), ("None (2)", "None-2")]);
        let links: Vec<_> =
            topology.links.iter().map(|link| (link.rate.as_mbps(), link.delay.as_micros())).collect();
        assert_eq!(links, [(2500.0, 10_007), (1000.0, 1000)]);
        assert_eq!(topology.find_node("são paulo").unwrap(), NodeId(0));
    }
}

#[test]
fn invalid_input_reports_span_message_and_hint() {
    const FILE: &str =
        "[node.paris]\n[node.rome]\n[[link]]\nbetween = [\"paris\", \"rome\"]\nrate_mbps = 10\n";
    let invalid_edits = [
        ("\"rome\"", "\"roma\""),
        ("\"rome\"", "\"paris\""),
        (", \"rome\"", ""),
        ("10", "\"10G\""),
        ("rate_mbps", "rate"),
    ];
    let toml = invalid_edits.map(|(from, to)| {
        Topology::from_toml(&SourceFile::new("net.toml", &FILE.replace(from, to))).unwrap_err()
    });
    let xml =
        [("target=\"1\"", "target=\"9\""), ("id=\"2\"", "id=\"1\""), (">18<", ">18,5<"), ("</graph>", "")]
            .map(|(from, to)| {
                let source = SourceFile::new("net.graphml", &GRAPHML.replace(from, to));
                Topology::from_graphml(&source).unwrap_err()
            });
    insta::assert_snapshot!(
        toml.iter().chain(&xml).map(ToString::to_string).collect::<Vec<_>>().join("\n\n")
    );
}
