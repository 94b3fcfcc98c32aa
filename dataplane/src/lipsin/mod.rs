//! LIPSIN: forwarding by a Bloom filter of link IDs that each frame carries.
//!
//! `docs/fabric.md` specifies the frame. Nothing here keeps state between frames.

mod frame;
mod switch;
mod zfilter;

pub(crate) use frame::HeaderView;
pub use frame::{
    BYPASS_OVERHEAD, HEADER_LEN, Header, PAYLOAD_OFFSET, Payload, SourceRoute, decrement_hop_limit,
    write_mac_addresses,
};
pub use switch::{BypassRoute, LinkIds, PortMask, Switch, TABLE_COUNT};
pub use zfilter::ZFilter;
