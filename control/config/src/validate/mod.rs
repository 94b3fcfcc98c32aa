//! Checks the constraints that involve several values, and converts `schema` tables to validated types.

mod hardware;
pub mod key_file;
pub mod lipsin;
pub mod manager;
pub mod node;
pub mod paths;
pub mod peers;
pub mod ports;
pub mod prefixes;
mod uplink;
