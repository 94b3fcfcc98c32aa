//! The operations that a fuzz input encodes.

use braid_transport::{KeyId, PathId};

pub(super) const PATH_COUNT: u8 = 4;

/// One operation. Its first argument selects the endpoint that performs it.
#[derive(Debug, Clone, Copy, strum::VariantArray)]
pub(super) enum Step {
    /// Opens or rekeys a path.
    Open,
    Close,
    Migrate,
    Configure,
    SetClasses,
    /// Enqueues packets.
    Send,
    Poll,
    Exchange,
    Wait,
    /// Blocks or unblocks the port and the LAN.
    Block,
    /// Drops, delivers or duplicates datagrams that are in flight.
    Shuffle,
    /// Sends unauthenticated bytes.
    SendJunk,
    /// Sends arbitrary frames under a valid key.
    SendForgedFrames,
    /// Modifies the frames of a datagram in flight, and encrypts it again.
    Tamper,
}

pub(super) fn get_path_id(number: u8) -> PathId {
    PathId::new(false, number % PATH_COUNT)
}

pub(super) fn get_key_id(number: u8, generations: &[u16]) -> KeyId {
    KeyId::new(0, get_path_id(number), generations[usize::from(number % PATH_COUNT)] as u8)
}
