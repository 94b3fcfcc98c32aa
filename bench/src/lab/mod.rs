//! Real nodes and kernel traffic, in isolated namespaces that are destroyed when the process exits. It needs
//! `unshare`, `ip` and `ethtool`, and no privilege where user namespaces are allowed.

mod emulator;
mod fabric;
mod host;
mod node;
mod sandbox;
mod sites;
mod transfer;

pub use emulator::{Emulator, open_raw_socket};
pub use fabric::Fabric;
pub use host::Host;
pub use node::Node;
pub use sandbox::{Side, enter_sandbox};
pub use sites::{HUB, HUB6, LEFT, LEFT6, RIGHT, RIGHT6, Sites};
pub use transfer::Transfer;
