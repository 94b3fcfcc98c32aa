//! The destination of received packets.

/// Receives the packets that a session delivers.
pub trait PacketSink {
    /// Whether it accepts a packet now. If not, the packet stays buffered and flow control applies.
    fn has_capacity(&self) -> bool;

    /// Accepts a packet of `len` bytes, which `fill` copies into a slice of exactly that length.
    fn deliver_packet(&mut self, len: usize, fill: impl FnOnce(&mut [u8]));

    /// Accepts a packet that is part of the datagram being handled. A sink that owns that datagram need not copy it.
    #[inline]
    fn deliver_from_datagram(&mut self, packet: &[u8]) {
        self.deliver_packet(packet.len(), |output| output.copy_from_slice(packet));
    }
}

/// Passes on packets that are not part of the datagram being handled.
pub(crate) struct CopyingSink<'a, S>(pub &'a mut S);

impl<S: PacketSink> PacketSink for CopyingSink<'_, S> {
    fn has_capacity(&self) -> bool {
        self.0.has_capacity()
    }

    fn deliver_packet(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.0.deliver_packet(len, fill);
    }
}
