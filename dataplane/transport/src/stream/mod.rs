//! Streams: independent, ordered byte sequences of length-prefixed packets.
//!
//! An inner flow maps to one stream, which keeps it in order, while a gap in one stream blocks no other.

mod limits;
mod paged_buffer;
mod pool;
mod recv;
mod send;
mod table;
#[cfg(test)]
mod tests;

pub use limits::MAX_PACKET_LEN;
pub use pool::PagePool;
pub use recv::PacketSink;
pub(crate) use recv::{CopyingSink, RecvStreams};
pub use send::MAX_CLASSES;
pub(crate) use send::{
    Chunk, DelayHold, FrameRange, NewDataRequest, PathConstraint, Priority, QueueBudget, RetransmitTarget,
    SendStreams, SendableNewData, Shaping,
};
