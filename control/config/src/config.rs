//! Loads a node's configuration file.

use std::path::Path;

use braid_syntax::{ConfigDiagnostic, ConfigError, SourceFile, require};

use crate::group::GroupTable;
use crate::keys::PrivateKey;
use crate::node::{DynamicConfig, StaticConfig};
use crate::port::Port;
use crate::schema::ConfigFile;
use crate::validate::paths::Context;
use crate::validate::prefixes::PrefixOwners;
use crate::validate::{key_file, lipsin, manager, node, peers, ports};

/// The configuration file that commands use by default.
pub const DEFAULT_CONFIG_PATH: &str = "/etc/braid/braid.toml";

/// A validated configuration.
#[derive(Debug, Clone)]
pub struct Config {
    /// The node-wide settings that need a restart to change.
    pub startup: StaticConfig,
    /// The node-wide settings that a reload applies.
    pub runtime: DynamicConfig,
    /// The WAN, fabric and LAN ports, in that order and each sorted by name, indexed by
    /// [`braid_dataplane::PortId`]. The list is static, as are each port's `hardware` and `attachment`.
    pub ports: Vec<Port>,
}

impl Config {
    /// Reads and validates the file at `path`, and the key and topology files that it references.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let source = SourceFile::read(path)?;
        Self::validate(&source.parse()?, get_base_directory(path))
            .map_err(|diagnostic| source.render_diagnostic(diagnostic))
    }

    /// Whether the node has a manager or is one, which `publish` and `fetch` require.
    pub fn is_managed(&self) -> bool {
        self.runtime.manager_key.is_some() || self.runtime.managed_fabric.is_some()
    }

    fn validate(file: &ConfigFile, base_directory: &Path) -> Result<Self, ConfigDiagnostic> {
        let node_table = file.node.get_ref();
        let private_key = node_table
            .private_key_file
            .as_ref()
            .map(|path| key_file::load_key(path, base_directory))
            .transpose()?;
        require(
            private_key.is_some() || file.peer.is_empty() && file.manager.is_none(),
            &file.node,
            "a node with peers or a manager needs a key",
            "run `braid keygen FILE`, and name that file in `private_key_file`",
        )?;
        let startup = node::validate_static_config(file)?;
        let mut prefixes = PrefixOwners::default();
        let ports = ports::validate_ports(file, &startup.dpdk, base_directory, &mut prefixes)?;
        let switch = lipsin::build_switch(file, &ports)?;
        let groups = GroupTable::validate_all(&file.group)?;
        let context = Context {
            ports: &ports,
            switch: &switch,
            groups: &groups,
            base_directory,
            local_key: private_key.as_ref().map(PrivateKey::public),
            has_node_ids: node_table.node_ids.is_some(),
        };
        let management = file.manager.as_ref().map(|table| manager::validate_manager(table, &context));
        let (mut peers, managed) = management.transpose()?.unwrap_or_default();
        peers::add_peers(&mut peers, file, &context, &mut prefixes)?;
        let manager_key =
            file.manager.as_ref().and_then(|table| Some(table.get_ref().public_key.as_ref()?.get_ref().0));
        let runtime =
            DynamicConfig { private_key, switch, peers, groups, manager_key, managed_fabric: managed };
        Ok(Self { startup, runtime, ports })
    }
}

/// Returns the directory against which relative paths in `file` are resolved.
pub fn get_base_directory(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
