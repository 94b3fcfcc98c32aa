//! The paths of a session. A [`Path`] owns one path's keys, subflow and timers, and a [`PathSet`] couples them.

mod bandwidth_probe;
mod chunk_log;
mod ecn;
mod events;
mod health;
mod mtu;
mod pending_acks;
mod rate_meter;
mod report;
mod set;
mod shared_bottlenecks;
mod state;
mod validation;

pub use events::PathEvent;
pub(crate) use pending_acks::{ACK_THINNING_DELAY, AckRoute};
pub use report::{PathReport, PathState};
pub(crate) use set::PathSet;
pub(crate) use state::{Activity, Path};
pub use state::{PortQueue, Transmit};
pub use validation::SourceAddress;
