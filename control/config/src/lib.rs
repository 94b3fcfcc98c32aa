//! Parses, validates and compares node configurations. Nothing here depends on a running node.
//!
//! `schema` mirrors the TOML file and keeps source spans. `validate` checks the constraints between values
//! and builds the parts of a [`Config`]. [`list_static_changes`] finds the changes that need a restart.

mod class;
mod config;
mod diff;
mod dpdk;
mod group;
pub mod keys;
mod node;
mod peer;
mod port;
mod remote;
mod schema;
mod sockets;
#[cfg(test)]
mod tests;
mod validate;

pub use braid_syntax::{
    BoundedU32, ConfigDiagnostic, ConfigError, Device, MacAddress, Mtu, Name, SourceFile, Text, Value,
    choice, find_closest_match, quantity, require,
};

pub use self::config::{Config, DEFAULT_CONFIG_PATH, get_base_directory};
pub use self::diff::list_static_changes;
pub use self::dpdk::Dpdk;
pub use self::group::GroupTable;
pub use self::node::{DynamicConfig, ManagedFabric, StaticConfig};
pub use self::peer::{DataCap, Peer, PeerPath, SessionKind, Underlay};
pub use self::port::{Attachment, DeviceConfig, Driver, Port, Uplink};
pub use self::remote::{Remote, is_unicast};
pub use self::sockets::{SocketPaths, load_socket_paths};
