//! The nodes, links and virtual links of a fabric, with their IDs.

use std::collections::HashSet;
use std::ops::Index;

use braid_syntax::{Device, Name, find_closest_match};
use braid_transport::{Duration, Rate};

use crate::ids::{self, IdSet};

pub(crate) const MAX_NODES: usize = 10_000;
pub(crate) const MAX_LINKS: usize = 50_000;
/// The rate of a link whose file gives none.
pub(crate) const DEFAULT_RATE: Rate = Rate::from_mbps(1000.0);
pub(crate) const DEFAULT_DELAY: Duration = Duration::from_millis(1);
/// Short enough for a numeric suffix to fit in a [`Name`].
const MAX_SLUG_LEN: usize = 36;

/// An index into [`Graph::nodes`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

/// The index of an [`Arc`]. Link `n` consists of the arcs `2n` and `2n + 1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArcId(pub(crate) usize);

impl ArcId {
    /// The index of the arc's link in [`Graph::links`].
    pub fn link_index(self) -> usize {
        self.0 / 2
    }

    /// The opposite direction of the same link.
    pub fn reversed(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A node of the topology file.
#[derive(Debug, Clone, Default)]
pub struct Node {
    /// The unique display name.
    pub label: String,
    /// Latitude and longitude, in degrees.
    pub position: Option<(f64, f64)>,
    /// Tables to copy into the node's generated configuration.
    pub(crate) settings: toml::Table,
}

/// A bidirectional link of the topology file.
#[derive(Debug, Clone)]
pub struct Link {
    /// The two nodes that it connects.
    pub ends: [NodeId; 2],
    /// The capacity in each direction.
    pub rate: Rate,
    /// The one-way delay.
    pub delay: Duration,
    /// The indexes of its shared-risk groups.
    pub(crate) risk_groups: Vec<usize>,
    /// The device at each of `ends`.
    pub devices: Option<[Device; 2]>,
    pub(crate) mtu: Option<u32>,
}

/// One direction of a link.
#[derive(Debug, Clone)]
pub struct Arc {
    /// The transmitting node.
    pub from: NodeId,
    /// The receiving node.
    pub to: NodeId,
    /// The link ID in each table.
    pub ids: IdSet,
    /// The indexes of the virtual links that contain this arc.
    virtual_link_indexes: Vec<usize>,
}

/// A sequence of arcs that a single link ID selects.
#[derive(Debug, Clone)]
pub(crate) struct VirtualLink {
    pub index: usize,
    pub arcs: Vec<ArcId>,
    pub ids: IdSet,
}

/// A fabric's nodes and links, with their IDs and adjacency lists.
#[derive(Debug, Clone)]
pub struct Graph {
    /// The nodes, indexed by [`NodeId`].
    pub nodes: Vec<Node>,
    /// The links, in file order.
    pub links: Vec<Link>,
    names: Vec<Name>,
    delivery_ids: Vec<IdSet>,
    arcs: Vec<Arc>,
    outgoing_arcs: Vec<Vec<ArcId>>,
    virtual_links: Vec<VirtualLink>,
}

impl Graph {
    /// Creates a graph with no virtual links.
    pub(crate) fn new(nodes: Vec<Node>, links: Vec<Link>) -> Self {
        let (mut arcs, mut outgoing_arcs) = (Vec::<Arc>::new(), vec![Vec::<ArcId>::new(); nodes.len()]);
        for [from, to] in links.iter().flat_map(|&Link { ends: [a, b], .. }| [[a, b], [b, a]]) {
            let parallel_index = outgoing_arcs[from.0].iter().filter(|arc| arcs[arc.0].to == to).count();
            let ids = ids::derive_link_ids(&nodes[from.0].label, &nodes[to.0].label, parallel_index);
            outgoing_arcs[from.0].push(ArcId(arcs.len()));
            arcs.push(Arc { from, to, ids, virtual_link_indexes: Vec::new() });
        }
        Self {
            names: generate_unique_names(nodes.iter().map(|node| &*node.label)),
            delivery_ids: nodes.iter().map(|node| ids::derive_node_ids(&node.label)).collect(),
            nodes,
            links,
            arcs,
            outgoing_arcs,
            virtual_links: Vec::new(),
        }
    }

    pub(crate) fn add_virtual_link(&mut self, arcs: Vec<ArcId>) {
        let index = self.virtual_links.len();
        arcs.iter().for_each(|arc| self.arcs[arc.0].virtual_link_indexes.push(index));
        let ids = ids::derive_virtual_link_ids(arcs.iter().map(|&arc| &self[arc].ids));
        self.virtual_links.push(VirtualLink { index, arcs, ids });
    }

    /// Finds the node whose label or name is `text`, or else the only label that matches it case-insensitively.
    pub fn find_node(&self, text: &str) -> anyhow::Result<NodeId> {
        let by_label = self.node_ids().find(|&node| self[node].label == text);
        let find_by_name = || self.node_ids().find(|&node| **self.name(node) == *text);
        let lowercase = text.trim().to_lowercase();
        let matches: Vec<_> =
            self.node_ids().filter(|&node| self[node].label.to_lowercase() == lowercase).collect();
        by_label.or_else(find_by_name).or(matches.first().copied().filter(|_| matches.len() == 1)).ok_or_else(
            || {
                let closest =
                    find_closest_match(text, self.nodes.iter().map(|node| &*node.label)).unwrap_or_default();
                anyhow::anyhow!("there is no node {text:?}; did you mean {closest:?}?")
            },
        )
    }

    /// All nodes.
    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    /// Both directions of all links.
    pub fn arc_ids(&self) -> impl ExactSizeIterator<Item = ArcId> + use<> {
        (0..self.arcs.len()).map(ArcId)
    }

    /// The arcs that start at `node`.
    pub fn outgoing_arcs(&self, node: NodeId) -> impl Iterator<Item = ArcId> + Clone {
        self.outgoing_arcs[node.0].iter().copied()
    }

    /// The number of links at `node`.
    pub(crate) fn degree(&self, node: NodeId) -> usize {
        self.outgoing_arcs[node.0].len()
    }

    /// The name of `node` in generated configurations and file names.
    pub fn name(&self, node: NodeId) -> &Name {
        &self.names[node.0]
    }

    /// The IDs that make `node` deliver a frame locally: `node_ids` in its configuration.
    pub(crate) fn delivery_ids(&self, node: NodeId) -> &IdSet {
        &self.delivery_ids[node.0]
    }

    /// The virtual links that contain `arc`.
    pub(crate) fn virtual_links(&self, arc: ArcId) -> impl Iterator<Item = &VirtualLink> {
        self[arc].virtual_link_indexes.iter().map(|&index| &self.virtual_links[index])
    }

    /// The shared-risk groups of the link of `arc`.
    pub(crate) fn risk_groups(&self, arc: ArcId) -> &[usize] {
        &self.links[arc.link_index()].risk_groups
    }

    /// Lists the labels of the nodes on `path`, including both ends.
    pub fn list_path_labels(&self, path: &[ArcId]) -> Vec<&str> {
        let source = path.first().map(|&arc| self[arc].from);
        source
            .into_iter()
            .chain(path.iter().map(|&arc| self[arc].to))
            .map(|node| &*self[node].label)
            .collect()
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.0]
    }
}

impl Index<ArcId> for Graph {
    type Output = Arc;

    fn index(&self, arc: ArcId) -> &Arc {
        &self.arcs[arc.0]
    }
}

/// Returns `path` in the opposite direction.
pub(crate) fn reverse_path(path: &[ArcId]) -> Vec<ArcId> {
    path.iter().rev().map(|arc| arc.reversed()).collect()
}

/// Derives a name from each label's ASCII letters and digits, with a numeric suffix on a collision.
fn generate_unique_names<'a>(labels: impl Iterator<Item = &'a str>) -> Vec<Name> {
    let mut used_names = HashSet::new();
    let generate_name = |(index, label): (usize, &str)| {
        let words = label.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        let mut slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        slug.truncate(MAX_SLUG_LEN);
        let stem = if slug.is_empty() { "node" } else { &slug };
        let candidates = [stem.into()].into_iter().chain((index..).map(|suffix| format!("{stem}-{suffix}")));
        let mut unused = candidates.filter(|candidate| used_names.insert(candidate.to_lowercase()));
        unused.find_map(|candidate| Name::new(&candidate)).expect("the candidate iterator is infinite")
    };
    labels.enumerate().map(generate_name).collect()
}
