//! The immutable lookup tables that the control thread publishes to workers.

pub(crate) mod classes;
pub(crate) mod neighbors;
mod range_trie;
pub(crate) mod routes;
pub(crate) mod snapshot;
pub(crate) mod zones;
