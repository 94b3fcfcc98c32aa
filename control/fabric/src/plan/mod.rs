//! Generates the configuration of every node in a topology. The caller writes the files.
//!
//! Each file starts with a checksum of its body, so that the caller can refuse to overwrite manual edits.

mod tables;

use std::collections::HashMap;
use std::path::Path;

use braid_transport::PublicKey;

use self::tables::ConfigGenerator;
pub use self::tables::build_path_table;
use crate::costs::LinkCosts;
use crate::graph::NodeId;
use crate::graphml::is_graphml;
use crate::paths::find_bypass_route;
use crate::topology::Topology;

const HEADER_PREFIX: &str = "# Written by `braid topo plan`. Change the topology, not this file. Checksum: ";

/// The generated configurations of a fabric.
#[derive(Debug)]
pub struct Plan {
    /// The contents of each linked node's configuration file.
    pub configs: Vec<(NodeId, String)>,
    /// The file name under which the manager's configuration expects a copy of the topology file.
    pub topology_file_name: &'static str,
    /// The nodes with no route to the manager. A node with no link also has no configuration.
    pub unreachable_nodes: Vec<NodeId>,
    /// The number of links with no bypass route.
    pub unprotected_link_count: usize,
}

impl Plan {
    /// Plans `topology`, which was loaded from `topology_file`. `public_keys` holds the key of each of
    /// [`list_planned_nodes`].
    pub fn new(
        topology: &Topology,
        topology_file: &Path,
        public_keys: &HashMap<NodeId, PublicKey>,
    ) -> anyhow::Result<Self> {
        // Node names contain no dot, so these cannot collide with a node's file.
        let topology_file_name =
            if is_graphml(topology_file) { "fabric.topology.graphml" } else { "fabric.topology.toml" };
        let costs = LinkCosts::without_load(topology);
        let bypass_routes: Vec<_> =
            topology.arc_ids().step_by(2).map(|arc| find_bypass_route(topology, arc, &costs)).collect();
        let unprotected_link_count = bypass_routes.iter().filter(|route| route.is_none()).count();
        let generator = ConfigGenerator { topology, public_keys, bypass_routes, topology_file_name };
        let (mut configs, mut unreachable_nodes) = (Vec::new(), Vec::new());
        for node in list_planned_nodes(topology)? {
            let routes = topology.find_routes([node, topology.manager], 2, &costs);
            unreachable_nodes.extend((routes.is_empty() && node != topology.manager).then_some(node));
            let body = generator.render_config(node, &routes)?;
            configs.push((node, format!("{HEADER_PREFIX}{}\n{body}", compute_checksum(&body))));
        }
        unreachable_nodes.extend(topology.node_ids().filter(|node| !public_keys.contains_key(node)));
        Ok(Self { configs, topology_file_name, unreachable_nodes, unprotected_link_count })
    }
}

/// Lists the nodes that get a key and a configuration: those with at least one link.
pub fn list_planned_nodes(topology: &Topology) -> anyhow::Result<Vec<NodeId>> {
    let nodes: Vec<_> = topology.node_ids().filter(|&node| topology.degree(node) > 0).collect();
    anyhow::ensure!(
        nodes.contains(&topology.manager),
        "the manager's node has no link; add one, or choose another"
    );
    Ok(nodes)
}

/// Whether `config_text` is a generated configuration whose body still matches its checksum.
pub fn is_unedited(config_text: &str) -> bool {
    let parts = config_text.strip_prefix(HEADER_PREFIX).and_then(|rest| rest.split_once('\n'));
    parts.is_some_and(|(checksum, body)| checksum.trim() == compute_checksum(body))
}

fn compute_checksum(body: &str) -> String {
    blake3::hash(body.replace('\r', "").as_bytes()).to_hex()[..16].into()
}
