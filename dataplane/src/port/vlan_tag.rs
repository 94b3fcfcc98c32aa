//! Inserts and removes IEEE 802.1Q tags.

use dpdk_ffi::Mbuf;

use crate::drops::DropReason;
use crate::packet::ethernet;

/// A tag follows the two MAC addresses.
pub(super) const TAG_OFFSET: usize = 12;
pub(super) const TAG_LEN: usize = 4;

pub(super) fn insert_tag(frame: &mut Mbuf, tag: [u8; TAG_LEN]) {
    frame.prepend(TAG_LEN);
    frame.copy_within(TAG_LEN..TAG_LEN + TAG_OFFSET, 0);
    frame[TAG_OFFSET..][..TAG_LEN].copy_from_slice(&tag);
}

/// Reverses [`insert_tag`].
pub(super) fn strip_tag(frame: &mut Mbuf) {
    frame.copy_within(..TAG_OFFSET, TAG_LEN);
    frame.advance(TAG_LEN);
}

/// Removes the outer tag of `frame` and returns its VLAN id, or 0 if the frame is untagged.
pub(crate) fn remove_tag(frame: &mut Mbuf) -> Result<u16, DropReason> {
    match ethernet::Header::parse(frame) {
        _ if !frame.is_contiguous() => Err(DropReason::TooBig),
        Some(header) if header.ether_type != ethernet::VLAN => Ok(0),
        _ if frame.len() < ethernet::HEADER_LEN + TAG_LEN => Err(DropReason::Malformed),
        _ => {
            let id = u16::from_be_bytes([frame[TAG_OFFSET + 2], frame[TAG_OFFSET + 3]]) & 0xfff;
            strip_tag(frame);
            Ok(id)
        }
    }
}
