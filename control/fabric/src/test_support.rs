//! Builds topologies for the tests of this crate and its dependents.

use std::collections::BTreeSet;

use braid_syntax::SourceFile;

use crate::topology::Topology;

/// Builds a topology from a whitespace-separated edge list: `a-b`, or `a-b:duct` for a link in the
/// shared-risk group `duct`.
///
/// # Panics
/// If `edge_list` does not describe a valid topology.
pub fn build_topology(edge_list: &str) -> Topology {
    let (mut labels, mut text) = (BTreeSet::new(), String::new());
    for edge in edge_list.split_whitespace() {
        let mut fields = edge.split(':');
        let ends: Vec<_> = fields.next().unwrap_or_default().split('-').collect();
        text += &format!("[[link]]\nbetween = {ends:?}\nrisks = {:?}\n", fields.collect::<Vec<_>>());
        labels.extend(ends);
    }
    text.extend(labels.iter().map(|label| format!("[node.{label}]\n")));
    Topology::from_toml(&SourceFile::new("test", &text)).expect("the edge list is a valid topology")
}
