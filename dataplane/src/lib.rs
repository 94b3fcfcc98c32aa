//! braid's workers: pinned threads that poll ports, route packets and run sessions.
//!
//! Each port queue and each shard of a session belongs to one worker. Workers hand off whole bursts over lock-free rings. The
//! control thread sends them [`Command`]s, including immutable [`Snapshot`]s, and receives exception packets as
//! [`Punt`]s and state changes as [`WorkerEvent`]s. In steady state a worker does not lock, allocate or log.
//!
//! Each module imports only from the rows below it:
//!
//! | Module | Responsibility |
//! |---|---|
//! | `worker` | The poll loop, which composes the stages |
//! | `stage`, `input` | Packet processing; selection of the receive queues to poll |
//! | `output`, `tunnel` | Transmission, hand-off, punts and drops; the session table |
//! | `channel` | Rings between threads, and their messages |
//! | `tables`, [`port`] | Immutable lookup tables; device queues |
//! | [`lipsin`], [`packet`] | Wire formats |

mod channel;
mod drops;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod gauges;
mod id;
mod input;
pub mod lipsin;
mod mbuf_cache;
mod output;
pub mod packet;
pub mod port;
mod stage;
mod tables;
#[cfg(test)]
mod testing;
mod tunnel;
mod worker;

pub use channel::messages::{
    CONTROL_MESSAGE_TAG, Command, Encapsulation, Exception, Origin, PathAddress, PathInstall, PeerReport,
    Punt, WorkerEvent, WorkerReport,
};
pub use channel::node_rings::NodeRings;
pub use channel::shard_map::PortLayout;
pub use channel::tap::{CapturedFrame, Tap, TapReader};
pub use channel::transfer_queue::TransferQueue;
pub use drops::{DropCounters, DropReason};
#[cfg(feature = "fuzzing")]
pub use fuzzing::FuzzWorker;
pub use gauges::Gauges;
pub use id::{PeerId, PortId};
pub use tables::classes::TrafficClass;
pub use tables::neighbors::Neighbors;
pub use tables::routes::{RouteTable, Target};
pub use tables::snapshot::{PortView, Role, Snapshot, find_next_hop, select_source_address};
pub use tables::zones::Zones;
pub use worker::config::{TRANSFER_MBUF_COUNT, WorkerConfig, WorkerPort, compute_mbuf_count};
pub use worker::{run_worker, run_workers_in_turn};
