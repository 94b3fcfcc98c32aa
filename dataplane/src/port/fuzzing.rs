//! Exposes VLAN tag removal, coalescing and software segmentation to the fuzz targets.

use dpdk_ffi::Mbuf;

pub use super::coalesce::coalesce_and_segment;
pub use super::offload::segment_frame;

/// Removes the tag of `frame`, and returns its VLAN id.
pub fn remove_tag(frame: &mut Mbuf) -> Option<u16> {
    super::vlan_tag::remove_tag(frame).ok()
}
