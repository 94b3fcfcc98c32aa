//! Diagnostics and value parsers shared by node configurations, topologies and simulator scenarios.

mod bounded;
mod device;
mod diagnostic;
mod mac;
mod name;
pub mod quantity;
mod source;
mod value;

pub use bounded::{BoundedU32, Mtu};
pub use device::Device;
pub use diagnostic::{ConfigDiagnostic, find_closest_match, require};
pub use mac::MacAddress;
pub use name::Name;
pub use source::{ConfigError, SourceFile};
pub use value::{Text, Value};
