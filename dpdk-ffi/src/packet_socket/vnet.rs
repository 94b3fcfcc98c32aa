//! The `virtio_net_hdr` in front of each frame, which describes its pending offloads.

/// The length of the header.
pub(super) const VNET_HEADER_LEN: usize = 10;
const NEEDS_CHECKSUM: u8 = 1;

/// The offloads that the kernel has deferred for a received frame.
#[derive(Debug, Clone, Copy, Default)]
pub struct Offloads {
    /// The start of a partial checksum, and the offset of its field from that start.
    pub partial_checksum: Option<(usize, usize)>,
    /// The payload length of each segment, if it is a GSO frame.
    pub segment_size: Option<usize>,
    /// The VLAN tag that the kernel has stripped.
    pub tag: Option<[u8; 4]>,
}

impl Offloads {
    #[inline]
    pub(super) fn parse(header: &[u8], tag: Option<[u8; 4]>) -> Self {
        let read_u16 = |offset: usize| usize::from(u16::from_ne_bytes([header[offset], header[offset + 1]]));
        Self {
            partial_checksum: (header[0] & NEEDS_CHECKSUM != 0).then(|| (read_u16(6), read_u16(8))),
            segment_size: Some(read_u16(4)).filter(|&size| size > 0),
            tag,
        }
    }
}

/// The protocol of a GSO frame, with its `VIRTIO_NET_HDR_GSO_*` value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GsoType {
    /// TCP over IPv4.
    TcpV4 = 1,
    /// TCP over IPv6.
    TcpV6 = 4,
    /// UDP over either version. Linux before 6.2 rejects it with `EINVAL`.
    Udp = 5,
}

/// The offloads that a transmitted frame requests from the kernel or the NIC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TxOffloads {
    /// The length of all headers, which the kernel keeps contiguous.
    pub header_len: usize,
    /// As [`Offloads::partial_checksum`]. The field must contain the sum of the pseudo-header.
    pub partial_checksum: Option<(usize, usize)>,
    /// The protocol and the payload length of each segment, if it is a GSO frame.
    pub segmentation: Option<(GsoType, usize)>,
}

impl TxOffloads {
    #[inline]
    pub(super) fn encode(self) -> [u8; VNET_HEADER_LEN] {
        let (gso_type, segment_size) = self.segmentation.map_or((0, 0), |(kind, size)| (kind as u8, size));
        let (start, field_offset) = self.partial_checksum.unwrap_or_default();
        let fields = [self.header_len, segment_size, start, field_offset];
        let mut header = [0; VNET_HEADER_LEN];
        (header[0], header[1]) = (self.partial_checksum.map_or(0, |_| NEEDS_CHECKSUM), gso_type);
        header[2..].copy_from_slice(fields.map(|field| (field as u16).to_ne_bytes()).as_flattened());
        header
    }
}
