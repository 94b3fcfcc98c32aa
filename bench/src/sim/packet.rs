//! A modelled flow's packet. In the tunnel it is encoded as real bytes, which the receiver verifies.

/// The IPv4 and UDP headers of a datagram.
pub(super) const UDP_OVERHEAD: usize = 28;
const HEADER_LEN: usize = 24;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Packet {
    pub flow: u16,
    /// Which of the flow's connections it belongs to.
    pub stream: u8,
    pub is_ack: bool,
    /// Whether its source obeys backpressure instead of losing packets.
    pub lossless: bool,
    /// Its size as an IP packet; at least that of an IPv4 and a UDP header.
    pub size: usize,
    /// The transmission number, which is never reused.
    pub number: u64,
    /// The segment's index in the byte stream.
    pub sequence: u64,
}

impl Packet {
    /// The byte that fills the packet at `offset`.
    fn get_fill_byte(&self, offset: usize) -> u8 {
        (self.number as u8).wrapping_add(offset as u8)
    }

    pub fn encode<'a>(&self, buffer: &'a mut [u8]) -> &'a mut [u8] {
        let (header, body) = buffer[..self.size].split_at_mut(HEADER_LEN);
        let first = u64::from(self.flow) << 48
            | u64::from(self.stream) << 40
            | u64::from(self.is_ack) << 32
            | self.size as u64;
        header.copy_from_slice([first, self.number, self.sequence].map(u64::to_be_bytes).as_flattened());
        body.iter_mut().enumerate().for_each(|(offset, byte)| *byte = self.get_fill_byte(offset));
        &mut buffer[..self.size]
    }

    /// Decodes `bytes`, or returns `None` if they are corrupt.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (header, body) = bytes.split_first_chunk::<HEADER_LEN>()?;
        let [first, number, sequence] = [0, 1, 2].map(|word| u64::from_be_bytes(header.as_chunks().0[word]));
        let (flow, stream, is_ack) = ((first >> 48) as u16, (first >> 40) as u8, (first >> 32) & 1 == 1);
        let packet =
            Self { flow, stream, is_ack, lossless: false, size: first as u32 as usize, number, sequence };
        let difference = body
            .iter()
            .enumerate()
            .fold(0, |difference, (offset, byte)| difference | (byte ^ packet.get_fill_byte(offset)));
        (packet.size == bytes.len() && difference == 0).then_some(packet)
    }
}
