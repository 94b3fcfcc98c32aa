//! The datagram format, which `docs/protocol.md` specifies. Parsing never panics.

mod ack;
mod frame;
mod header;
mod stream_frame;
mod writer;

pub use ack::{Ack, AckFrame, MAX_ACK_DELAY, MAX_ACK_RANGES, PROMPT_ACK_BYTES};
pub use frame::{DeliveryReport, Frame, FrameReader, MalformedFrame, SteeringFrame};
pub(crate) use header::expand_truncated;
pub use header::{HEADER_LEN, KeyId, MAX_DATAGRAM_LEN, PathId, ShardId, TAG_LEN};
pub use stream_frame::StreamFrameHeader;
pub use writer::FrameWriter;
pub(crate) use writer::Payload;
