//! braid's control thread.
//!
//! The control thread does whatever may allocate or block: handshakes, ARP and neighbour
//! discovery, ICMP and the control socket. It also applies reloads, which another thread prepares.
//! Workers get the results as snapshots.

mod capture;
mod device_plan;
pub mod doctor;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
pub mod hardware;
pub mod host;
mod link;
mod machine;
mod manager;
mod node;
mod peers;
mod placement;
pub mod socket;
pub mod status;
pub mod transfer;
pub mod usage;

pub use node::{RunOptions, run_node};
