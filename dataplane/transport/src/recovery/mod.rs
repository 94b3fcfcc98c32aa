//! Loss recovery for one path (RFC 9002): sent and received packet numbers, timers and pacing.
//!
//! Each path has its own packet number space, so reordering between paths is never mistaken for loss.

mod pacer;
mod pto;
mod received_packets;
mod sent_packets;
#[cfg(test)]
mod shard_tests;
mod subflow;
#[cfg(test)]
mod tests;

pub use pto::Liveness;
pub use received_packets::ReceivedPackets;
pub use sent_packets::{PacketKind, PacketOutcome};
pub use subflow::{CongestionEvent, Subflow, SubflowStats};
