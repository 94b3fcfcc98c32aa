//! Port counters.

/// The counters of a device or packet socket.
pub type PortStats = dpdk_sys::shim_port_stats;
