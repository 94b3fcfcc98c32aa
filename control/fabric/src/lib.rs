//! A LIPSIN fabric's topology, and the routes and zFilters over it. The only I/O is reading a topology file.
//!
//! `file` and `graphml` parse a [`Graph`], to which `ids` and `virtual_links` assign link IDs. `paths` and
//! `tree` select links, `encode` turns them into a zFilter, and `walk` verifies it by simulating
//! forwarding. [`Topology`] is the entry point, and [`plan`] generates each node's configuration.

mod costs;
mod encode;
mod file;
mod graph;
mod graphml;
mod ids;
mod paths;
pub mod plan;
mod search;
pub mod test_support;
#[cfg(test)]
mod tests;
mod topology;
mod tree;
mod virtual_links;
mod walk;

pub use costs::LinkCosts;
pub use graph::{Arc, ArcId, Graph, Link, Node, NodeId};
pub use paths::Route;
pub use topology::Topology;
pub use tree::Tree;
pub use walk::ForwardingTrace;
