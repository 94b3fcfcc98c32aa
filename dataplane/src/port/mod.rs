//! One queue interface over DPDK devices, packet sockets, VLANs and capture files. Workers receive complete,
//! untagged frames with valid checksums.

mod capture;
mod coalesce;
mod deferred;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod kernel_rx;
mod kernel_tx;
mod offload;
mod queue;
mod vlan;
mod vlan_tag;

pub use self::capture::{CaptureConfig, CaptureError, CaptureKind, CaptureProgress, CaptureRx, scan_capture};
pub use self::deferred::DeferredQueues;
pub use self::kernel_rx::KernelRx;
pub use self::kernel_tx::KernelTx;
pub use self::queue::{Rx, Tx, split_by_vlan};
pub use self::vlan::Vlan;
pub(crate) use self::vlan_tag::remove_tag;
