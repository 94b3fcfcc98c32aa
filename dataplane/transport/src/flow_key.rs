//! What a session knows of an inner packet's flow.

use crate::wire::StreamFrameHeader;

/// Identifies a flow and its host, by keyed hashes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FlowKey(u64);

impl FlowKey {
    const ELASTIC: u64 = 1 << 48;

    /// A flow `is_elastic` if its protocol adapts its rate to the RTT that it measures, as TCP and QUIC do.
    #[inline(always)]
    pub fn new(flow_hash: u32, host_hash: u16, is_elastic: bool) -> Self {
        Self(u64::from(flow_hash) | u64::from(host_hash) << 32 | if is_elastic { Self::ELASTIC } else { 0 })
    }

    /// The inverse of [`FlowKey::to_bits`].
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// An encoding whose low 32 bits are the flow's hash.
    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The hash of the flow's addresses, protocol and ports.
    #[inline(always)]
    pub fn flow_hash(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub(crate) fn with_flow_hash(self, flow_hash: u32) -> Self {
        Self::new(flow_hash, self.host_hash(), self.is_elastic())
    }

    #[inline(always)]
    pub(crate) fn host_hash(self) -> u16 {
        (self.0 >> 32) as u16
    }

    /// The host's entry in a table that is as large as that of the streams. Hosts that collide count as one.
    #[inline(always)]
    pub(crate) fn host_index(self) -> u16 {
        self.host_hash() % (1 << StreamFrameHeader::STREAM_BITS)
    }

    #[inline(always)]
    pub(crate) fn is_elastic(self) -> bool {
        self.0 & Self::ELASTIC != 0
    }
}
