//! A node's status. `braid status`, `braid top` and the metrics all render this one model, which comes from
//! the running node and not from its file.

mod latency;
pub(crate) mod metrics;
mod model;
mod shards;
mod text;

pub use self::latency::Latency;
pub use self::model::{
    CapStatus, FabricStatus, GroupStatus, PathStatus, PeerStatus, PortStatus, ShardStatus, Status,
    WorkerStatus,
};
pub(crate) use self::shards::merge_shard_reports;
pub use self::text::align_columns;
