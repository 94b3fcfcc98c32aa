//! Read-only queries of the machine's resources, through /sys and /proc.
//!
//! Startup and `braid doctor` run the same checks, and so give the same hints.

mod diagnostic;
mod drivers;
mod firmware;
pub mod hugepages;
pub mod interfaces;
mod numa;
pub mod pci;
pub mod privileges;
mod sysfs;
pub mod vmbus;

pub use self::diagnostic::HostDiagnostic;
pub use self::drivers::Drivers;
pub use self::numa::list_numa_nodes;
pub use self::sysfs::list_directory;
