//! Validates `[manager]`.

use std::collections::HashMap;
use std::sync::Arc;

use braid_fabric::Topology;
use braid_syntax::{ConfigDiagnostic, Name, require};
use toml::Spanned;

use super::paths::{Context, validate_paths};
use crate::keys::PublicKey;
use crate::node::ManagedFabric;
use crate::peer::{Peer, SessionKind};
use crate::schema;

fn build_management_peer(name: Name, public_key: PublicKey) -> Peer {
    Peer { session_kind: SessionKind::Management, ..Peer::new(name, public_key) }
}

/// Returns the management peers, and the fabric if this node is the manager.
pub(crate) fn validate_manager(
    table: &Spanned<schema::Manager>,
    context: &Context,
) -> Result<(Vec<Peer>, Option<ManagedFabric>), ConfigDiagnostic> {
    let hint = "take this file from `braid topo plan`";
    require(context.has_node_ids, table, "a managed node needs `node_ids` in [node]", hint)?;
    match table.get_ref() {
        schema::Manager { public_key: Some(key), path, topology: None, nodes }
            if nodes.is_empty() && !path.is_empty() =>
        {
            let manager = build_management_peer(
                Name::new("manager").expect("the literal is a valid name"),
                key.get_ref().0,
            );
            let paths = validate_paths(path, context)?;
            let is_over_fabric = path.values().all(|path| path.get_ref().zfilter.is_some());
            require(is_over_fabric, table, "the manager is reached only over the fabric", hint)?;
            Ok((vec![Peer { paths, ..manager }], None))
        }
        schema::Manager { public_key: None, path, topology: Some(file), nodes } if path.is_empty() => {
            let topology = Topology::load(&context.base_directory.join(file.get_ref())).map_err(|error| {
                ConfigDiagnostic::new(file.span(), "this topology cannot be used", error.to_string())
            })?;
            let labels: HashMap<_, _> =
                topology.node_ids().map(|node| (&*topology[node].label, node)).collect();
            let (mut nodes_by_key, mut peers) = (HashMap::new(), Vec::new());
            for (label, spanned_key) in nodes {
                let unknown_node =
                    || ConfigDiagnostic::new(label.span(), "the topology has no such node", hint);
                let (node, key) =
                    (*labels.get(&**label.get_ref()).ok_or_else(unknown_node)?, spanned_key.get_ref().0);
                require(
                    nodes_by_key.insert(key, node).is_none(),
                    spanned_key,
                    "another node has this key",
                    hint,
                )?;
                peers.extend(
                    (Some(key) != context.local_key)
                        .then(|| build_management_peer(topology.name(node).clone(), key)),
                );
            }
            Ok((peers, Some(ManagedFabric { topology: Arc::new(topology), nodes: nodes_by_key })))
        }
        _ => Err(ConfigDiagnostic::new(
            table.span(),
            "[manager] needs either `public_key` and paths, or `topology` and `nodes`",
            hint,
        )),
    }
}
