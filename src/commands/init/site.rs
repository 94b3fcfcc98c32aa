//! Generates one node's configuration file and key.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use braid_config::Config;
use braid_config::keys::PrivateKey;
use braid_syntax::Name;
use serde::Serialize;

use super::port::Port;

type NamedTables<T> = BTreeMap<String, T>;

/// Serializes as the node's configuration file.
#[derive(Serialize)]
pub struct Site {
    #[serde(skip)]
    key: PrivateKey,
    node: Node,
    lan: NamedTables<Port>,
    pub wan: NamedTables<Port>,
    peer: NamedTables<Peer>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    private_key_file: String,
}

#[derive(Serialize)]
struct Peer {
    public_key: String,
    routes: Vec<String>,
    #[serde(skip_serializing_if = "NamedTables::is_empty")]
    path: NamedTables<PeerPath>,
}

#[derive(Serialize)]
pub struct PeerPath {
    pub wan: String,
    pub remote: String,
}

impl Site {
    /// Creates a node with a new key and no peers.
    pub fn new(name: &Name, lans: &[Port], wans: &[Port]) -> anyhow::Result<Self> {
        Ok(Self {
            key: PrivateKey::generate(),
            node: Node { name: name.to_string(), private_key_file: format!("{name}.key") },
            lan: name_ports("lan", lans)?,
            wan: name_ports("wan", wans)?,
            peer: NamedTables::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.node.name
    }

    /// Adds `other` as a peer that is reached over `paths`, with routes to its LAN subnets.
    pub fn add_peer(&mut self, other: &Self, paths: Vec<PeerPath>) {
        let subnets = other.lan.values().flat_map(|lan| &lan.addresses).map(|address| address.trunc());
        let peer = Peer {
            public_key: other.key.public().to_string(),
            routes: subnets.map(|subnet| subnet.to_string()).collect(),
            path: paths.into_iter().map(|path| (path.wan.clone(), path)).collect(),
        };
        self.peer.insert(other.name().into(), peer);
    }

    /// Writes the key and configuration into `directory`, and validates them as `braid check` does.
    pub fn write(&self, directory: &Path) -> anyhow::Result<()> {
        let (file, text) = (directory.join("braid.toml"), toml::to_string(self)?);
        braid_config::keys::write_key_file(&self.key, &directory.join(&self.node.private_key_file))
            .and_then(|()| fs::write(&file, text))
            .with_context(|| format!("cannot write to {}", directory.display()))?;
        Config::load(&file)
            .map(drop)
            .context("The flags would generate that invalid file, so nothing was written.")
    }
}

/// Keys each port by its `name`, or else by `role` and its 1-based position.
fn name_ports(role: &str, ports: &[Port]) -> anyhow::Result<NamedTables<Port>> {
    let mut tables = NamedTables::new();
    for (port, number) in ports.iter().zip(1..) {
        let name = port.name.as_ref().map_or(format!("{role}{number}"), Name::to_string);
        ensure!(!tables.contains_key(&name), "two ports are called {role}.{name}; give one another `name`");
        tables.insert(name, port.clone());
    }
    Ok(tables)
}
