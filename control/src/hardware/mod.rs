//! Initializes DPDK and opens devices, for a node or for the packet generator.

mod affinity;
mod arguments;
mod capture;
mod kernel;
mod memory;
mod mtu;
mod open;
mod port;
mod preflight;
mod request;
mod xdp;

pub use self::affinity::{get_cpu_affinity, set_cpu_affinity};
pub use self::kernel::reserve_udp_port;
pub(crate) use self::memory::{PoolSize, require_dma_memory};
pub(crate) use self::mtu::{get_max_mtu, resolve_mtu};
pub use self::open::{OpenPort, open_devices};
pub use self::port::Port;
pub use self::request::{InitRequest, PortRequest};
