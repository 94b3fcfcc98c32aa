//! Safe wrappers for the parts of DPDK that braid uses. All of the project's `unsafe` is here.
//!
//! Ownership rules:
//! - EAL starts once and is never cleaned up, and pools are never freed, so an [`Mbuf`] cannot
//!   outlive its memory.
//! - An [`Mbuf`] has one owner and is never shared by reference count.
//! - A queue is used through `&mut`, and keeps its device open for as long as it lives.

mod burst;
mod burst_flags;
mod device;
mod driver;
mod eal;
mod error;
mod interrupts;
mod mbuf;
mod packet_socket;
mod pool;
mod port;
mod queue;
mod stats;
#[cfg(test)]
mod tests;

pub use burst::{Burst, MAX_BURST};
pub use eal::{Eal, Lcore};
pub use error::Error;
pub use mbuf::{HEADROOM, Mbuf};
pub use packet_socket::{GsoType, KernelFrame, Offloads, PacketRing, PacketSocket, SocketConfig, TxOffloads};
pub use pool::Pool;
pub use port::{Port, PortConfig, ProbedDevice, get_interface_mtu};
pub use queue::{Queues, RxQueue, TxQueue};
pub use stats::PortStats;
