//! The bounded, lock-free rings between a node's threads, and the messages that they carry.

pub(crate) mod messages;
pub(crate) mod node_rings;
pub(crate) mod port_ring;
pub(crate) mod punt_queues;
pub(crate) mod shard_map;
pub(crate) mod tap;
pub(crate) mod transfer_queue;
pub(crate) mod worker_rings;
