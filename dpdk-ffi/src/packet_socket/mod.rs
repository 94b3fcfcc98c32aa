//! A packet socket on a kernel interface.
//!
//! DPDK's `net_af_packet` truncates GSO frames and does not report partial checksums, so it needs offloads disabled
//! at both ends of a link. This socket reports both.

mod filter;
mod ring;
mod socket;
mod vnet;

pub use self::ring::{KernelFrame, PacketRing};
pub use self::socket::{PacketSocket, SocketConfig};
pub use self::vnet::{GsoType, Offloads, TxOffloads};
