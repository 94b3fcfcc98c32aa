//! Packet rates: a generator for any DPDK ports, and measurements of this machine over virtual ones.

pub mod generator;
mod learning;
pub mod machine;
pub mod pair;
mod ports;
pub mod results;
pub mod traffic;
pub mod wire;
