//! Draws a topology as SVG, with paths coloured by group.

use braid_fabric::{NodeId, Route, Topology};
use plotters::prelude::*;
use rand::SeedableRng;
use rand::seq::SliceRandom;

use crate::chart::COLORS;

const MARGIN: f64 = 60.0;
const FONT: (&str, u32) = ("sans-serif", 14);
const LEGEND_ROW: i32 = 18;
/// In a larger graph only the nodes on paths are labelled.
const MAX_LABELLED: usize = 60;
/// The spacing, in pixels, of paths that share a link.
const LINE_GAP: f64 = 5.0;
/// The layout uses the distances from at most this many nodes, which bounds its running time.
const MAX_PIVOTS: usize = 200;
const ITERATIONS: i32 = 40;

type Point = (f64, f64);

/// Positions the nodes so that their distances match their hop counts, by stochastic gradient descent (Zheng,
/// Pawar and Goodman). Geographic positions, where known, are only the initial state: that keeps north up,
/// but spreads dense regions that would be unreadable on a true map.
fn compute_layout(topology: &Topology) -> Vec<Point> {
    let start = |(index, node): (usize, &braid_fabric::Node)| {
        let (north, east) = node.position.unwrap_or_default();
        (east / 8.0 + (index as f64).cos() / 10.0, -north / 8.0 + (index as f64).sin() / 10.0)
    };
    let mut points: Vec<Point> = topology.nodes.iter().enumerate().map(start).collect();
    let mut springs: Vec<_> =
        topology.links.iter().map(|link| (link.ends[0].0, link.ends[1].0, 1.0)).collect();
    for pivot in topology.node_ids().step_by(points.len().div_ceil(MAX_PIVOTS)) {
        let hops = topology.compute_hop_counts(pivot);
        let unreachable_distance = hops.iter().flatten().max().map_or(1, |max_hops| max_hops + 1);
        springs.extend(
            hops.iter()
                .enumerate()
                .map(|(node, hops)| (pivot.0, node, hops.unwrap_or(unreachable_distance) as f64)),
        );
    }
    springs.retain(|(a, b, _)| a != b);
    let longest = springs.iter().map(|spring| spring.2).fold(1.0, f64::max);
    let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(0);
    for iteration in 0..ITERATIONS {
        let step = 0.05 * (10.0 * longest * longest).powf(1.0 - f64::from(iteration) / f64::from(ITERATIONS));
        springs.shuffle(&mut rng);
        for &(a, b, length) in &springs {
            let (x, y) = (points[a].0 - points[b].0, points[a].1 - points[b].1);
            let correction =
                (step / (length * length)).min(1.0) * (1.0 - length / x.hypot(y).max(1e-6)) / 2.0;
            points[a] = (points[a].0 - correction * x, points[a].1 - correction * y);
            points[b] = (points[b].0 + correction * x, points[b].1 + correction * y);
        }
    }
    points
}

/// Scales `points` to pixels, and returns the image size.
fn scale_to_image(points: &mut [Point]) -> Point {
    let range = |axis: fn(&Point) -> f64| {
        let low = points.iter().map(axis).fold(f64::INFINITY, f64::min);
        (low, points.iter().map(axis).fold(low, f64::max) - low)
    };
    let ((left, width), (top, height)) = (range(|point| point.0), range(|point| point.1));
    let longer_side = (170.0 * (points.len() as f64).sqrt()).clamp(500.0, 1600.0);
    let scale = longer_side / width.max(height).max(1.0);
    points
        .iter_mut()
        .for_each(|point| *point = (MARGIN + (point.0 - left) * scale, MARGIN + (point.1 - top) * scale));
    (3.0 * MARGIN + width * scale, 2.0 * MARGIN + height * scale)
}

/// Renders `topology` and `routes` as SVG.
pub fn draw_topology(topology: &Topology, routes: &[Route]) -> anyhow::Result<String> {
    let mut points = compute_layout(topology);
    let ((width, height), mut svg) = (scale_to_image(&mut points), String::new());
    let size = (width as u32, height as u32 + LEGEND_ROW as u32 * (routes.len() as u32 + 1));
    let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    root.fill(&WHITE)?;
    let to_pixel = |node: NodeId, shift: Point| {
        ((points[node.0].0 + shift.0) as i32, (points[node.0].1 + shift.1) as i32)
    };
    for link in &topology.links {
        root.draw(&PathElement::new(
            link.ends.map(|end| to_pixel(end, (0.0, 0.0))),
            RGBColor(190, 190, 190),
        ))?;
    }
    let crosses = |route: &Route, link: usize| route.arcs.iter().any(|arc| arc.link_index() == link);
    for (index, (route, group)) in routes.iter().zip(topology.assign_groups(routes)).enumerate() {
        let style = COLORS[(group as usize - 1) % COLORS.len()].stroke_width(3);
        for link in route.arcs.iter().map(|arc| arc.link_index()) {
            let [a, b] = topology.links[link].ends;
            let [route_index, route_count] = [index, routes.len()]
                .map(|end| routes[..end].iter().filter(|route| crosses(route, link)).count());
            let (x, y) = (points[b.0].0 - points[a.0].0, points[b.0].1 - points[a.0].1);
            let offset =
                LINE_GAP * (route_index as f64 - (route_count - 1) as f64 / 2.0) / x.hypot(y).max(1.0);
            root.draw(&PathElement::new([a, b].map(|end| to_pixel(end, (-y * offset, x * offset))), style))?;
        }
        let row = height as i32 + LEGEND_ROW * index as i32;
        root.draw(&PathElement::new([(20, row + 6), (44, row + 6)], style))?;
        let caption = format!("path {}: group {group}, {} links", index + 1, route.arcs.len());
        root.draw(&Text::new(caption, (52, row), FONT))?;
    }
    let is_on_path = |node| {
        routes
            .iter()
            .flat_map(|route| &route.arcs)
            .any(|&arc| [topology[arc].from, topology[arc].to].contains(&node))
    };
    for node in topology.node_ids() {
        root.draw(&Circle::new(
            to_pixel(node, (0.0, 0.0)),
            if is_on_path(node) { 5 } else { 3 },
            RGBColor(60, 60, 60).filled(),
        ))?;
        if is_on_path(node) || points.len() <= MAX_LABELLED {
            root.draw(&Text::new(topology[node].label.as_str(), to_pixel(node, (8.0, -16.0)), FONT))?;
        }
    }
    root.present()?;
    drop(root);
    Ok(svg)
}
