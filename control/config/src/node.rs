//! The node-wide settings, split by whether a reload can apply them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use braid_dataplane::lipsin::Switch;
use braid_fabric::{NodeId, Topology};
use braid_syntax::Name;
use braid_transport::Group;

use crate::dpdk::Dpdk;
use crate::keys::{PrivateKey, PublicKey};
use crate::peer::Peer;
use crate::sockets::SocketPaths;

/// The settings that need a restart to change.
#[derive(Debug, Clone)]
pub struct StaticConfig {
    /// The node's name.
    pub name: Name,
    /// The paths of the Unix sockets.
    pub sockets: SocketPaths,
    /// The Unix group whose members may publish and fetch.
    pub transfer_group: Option<String>,
    /// The file that stores the usage of paths with a data cap.
    pub state_file: PathBuf,
    /// The listen address of the metrics server.
    pub metrics: Option<SocketAddr>,
    /// The DPDK and worker settings.
    pub dpdk: Dpdk,
}

/// The settings that a reload applies.
#[derive(Debug, Clone)]
pub struct DynamicConfig {
    /// The node's static key. Optional if it has no peers and no manager.
    pub private_key: Option<PrivateKey>,
    /// The LIPSIN forwarding table: link IDs and bypass routes.
    pub switch: Switch,
    /// The management peers, followed by the tunnel peers.
    pub peers: Vec<Peer>,
    /// The path groups that have a `[group.N]` table, by ID.
    pub groups: HashMap<u32, Group>,
    /// The manager's public key, if another node is the manager.
    pub manager_key: Option<PublicKey>,
    /// The fabric, if this node is its manager.
    pub managed_fabric: Option<ManagedFabric>,
}

/// The manager's description of its fabric.
#[derive(Debug, Clone)]
pub struct ManagedFabric {
    /// The nodes and links.
    pub topology: Arc<Topology>,
    /// The topology node of each public key.
    pub nodes: HashMap<PublicKey, NodeId>,
}
