//! Identifiers of ports and peers.

/// The index of a port in [`crate::Snapshot::ports`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PortId(pub u16);

impl PortId {
    /// The index into tables of ports.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A peer's index, which key ids carry, and that index's generation. A reused index gets a new generation, so
/// packets, routes and events of a removed peer never match its successor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId {
    index: u16,
    generation: u16,
}

impl PeerId {
    /// Creates an id.
    pub fn new(index: u16, generation: u16) -> Self {
        Self { index, generation }
    }

    #[inline]
    pub(crate) fn from_bits(bits: u32) -> Self {
        Self::new(bits as u16, (bits >> 16) as u16)
    }

    #[inline]
    pub(crate) fn to_bits(self) -> u32 {
        u32::from(self.generation) << 16 | u32::from(self.index)
    }

    /// The index into tables of peers.
    #[inline]
    pub fn index(self) -> usize {
        self.index.into()
    }
}
