//! Parses a topology in GraphML, with the attributes of the Internet Topology Zoo.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use braid_transport::{Duration, Rate};
use roxmltree::{Document, Node as Element};

use crate::graph::{DEFAULT_DELAY, DEFAULT_RATE, Graph, Link, MAX_LINKS, MAX_NODES, Node, NodeId};
use braid_syntax::{ConfigDiagnostic, SourceFile};

const EARTH_RADIUS_KM: f64 = 6371.0;
/// The speed of light in fibre.
const KM_PER_SECOND: f64 = 200_000.0;

fn build_diagnostic(element: Element, message: impl Into<String>, hint: &str) -> ConfigDiagnostic {
    let start = element.range().start;
    ConfigDiagnostic::new(start..start + 1, message, hint)
}

/// Maps the `key` of a `data` element to its attribute name.
struct AttributeKeys<'a>(HashMap<&'a str, &'a str>);

impl AttributeKeys<'_> {
    fn find_data<'a, 'i>(&self, element: Element<'a, 'i>, name: &str) -> Option<Element<'a, 'i>> {
        let get_attribute_name = |data: &Element| self.0.get(data.attribute("key")?).copied();
        element
            .children()
            .find(|data| get_attribute_name(data).is_some_and(|key| key.eq_ignore_ascii_case(name)))
    }

    fn parse_number(&self, element: Element, name: &str) -> Result<Option<f64>, ConfigDiagnostic> {
        let parse_data = |data: Element| {
            let number =
                data.text().and_then(|text| text.trim().parse().ok()).filter(|n: &f64| n.is_finite());
            number.ok_or_else(|| {
                build_diagnostic(data, format!("this {name} is not a number"), "write it like 12.5")
            })
        };
        self.find_data(element, name).map(parse_data).transpose()
    }
}

pub(crate) fn is_graphml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["graphml", "xml"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

pub(crate) fn parse_graph(source: &SourceFile) -> Result<Graph, ConfigDiagnostic> {
    let document = Document::parse(source.text()).map_err(|error| {
        let offset = source.compute_offset(error.pos().row as usize, error.pos().col as usize);
        ConfigDiagnostic::new(
            offset..offset,
            format!("this is not well-formed XML: {error}"),
            "repair it, or export it again",
        )
    })?;
    let find_elements =
        |name| document.descendants().filter(move |element| element.tag_name().name() == name);
    for (name, limit) in [("node", MAX_NODES), ("edge", MAX_LINKS)] {
        if let Some(extra) = find_elements(name).nth(limit) {
            return Err(build_diagnostic(extra, format!("more than {limit} {name}s"), "split the fabric"));
        }
    }
    let keys =
        find_elements("key").filter_map(|key| Some((key.attribute("id")?, key.attribute("attr.name")?)));
    let keys = AttributeKeys(keys.collect());

    let (mut nodes, mut nodes_by_id, mut used_labels) = (Vec::new(), HashMap::new(), HashSet::new());
    for element in find_elements("node") {
        let id = element.attribute("id").filter(|&id| nodes_by_id.insert(id, NodeId(nodes.len())).is_none());
        let id =
            id.ok_or_else(|| build_diagnostic(element, "a node needs an id of its own", "give it one"))?;
        let text = keys
            .find_data(element, "label")
            .and_then(|data| data.text())
            .filter(|text| !text.trim().is_empty());
        let mut label = normalize_whitespace(text.unwrap_or(id));
        while !used_labels.insert(label.clone()) {
            label = format!("{label} ({})", normalize_whitespace(id));
        }
        let position = keys.parse_number(element, "Latitude")?.zip(keys.parse_number(element, "Longitude")?);
        nodes.push(Node { label, position, ..Node::default() });
    }
    if nodes.is_empty() {
        return Err(build_diagnostic(
            document.root_element(),
            "there is no node",
            "check that this is GraphML",
        ));
    }

    let mut links = Vec::new();
    for element in find_elements("edge") {
        let resolve_end = |name| {
            let node = element.attribute(name).and_then(|id| nodes_by_id.get(id).copied());
            node.ok_or_else(|| {
                build_diagnostic(element, format!("this edge's {name} is not a node's id"), "correct it")
            })
        };
        let ends = [resolve_end("source")?, resolve_end("target")?];
        let bits_per_second =
            keys.parse_number(element, "LinkSpeedRaw")?.filter(|&bits_per_second| bits_per_second >= 1e3);
        let delay = nodes[ends[0].0].position.zip(nodes[ends[1].0].position).map(compute_propagation_delay);
        // Skip self-loops.
        links.extend(
            (ends[0] != ends[1]).then_some(Link {
                ends,
                rate: bits_per_second
                    .map_or(DEFAULT_RATE, |bits_per_second| Rate::from_mbps(bits_per_second / 1e6)),
                delay: delay.unwrap_or(DEFAULT_DELAY),
                risk_groups: Vec::new(),
                devices: None,
                mtu: None,
            }),
        );
    }
    Ok(Graph::new(nodes, links))
}

/// Trims `text`, and replaces each run of whitespace and control characters with one space.
fn normalize_whitespace(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Computes the delay of a fibre along the great circle between two positions.
fn compute_propagation_delay((a, b): ((f64, f64), (f64, f64))) -> Duration {
    let [latitude_a, latitude_b, longitude_delta] = [a.0, b.0, a.1 - b.1].map(f64::to_radians);
    let cosine =
        latitude_a.sin() * latitude_b.sin() + latitude_a.cos() * latitude_b.cos() * longitude_delta.cos();
    Duration::from_secs_f64(cosine.clamp(-1.0, 1.0).acos() * EARTH_RADIUS_KM / KM_PER_SECOND)
}
