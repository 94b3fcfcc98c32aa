//! The constants on which both ends of a stream agree.

use crate::wire::StreamFrameHeader;

pub(super) const STREAM_COUNT: usize = 1 << StreamFrameHeader::STREAM_BITS;
/// The associativity of the flow table. A flow moves only between the streams of one set.
pub(super) const WAYS: usize = 8;
pub(super) const SET_COUNT: usize = STREAM_COUNT / WAYS;
/// Bytes of the length in front of each packet.
pub(super) const PREFIX_LEN: usize = 2;
/// The largest packet that a stream carries.
pub const MAX_PACKET_LEN: usize = 16_000;
/// The flow control limit before the first MAX_DATA frame.
pub(super) const INITIAL_MAX_DATA: u64 = 256 << 10;
