//! Ethernet II.

/// The length of the header.
pub const HEADER_LEN: usize = 14;
/// The EtherType of IPv4.
pub const IPV4: u16 = 0x0800;
/// The EtherType of ARP.
pub const ARP: u16 = 0x0806;
/// The EtherType of an IEEE 802.1Q tag.
pub const VLAN: u16 = 0x8100;
/// The EtherType of IPv6.
pub const IPV6: u16 = 0x86dd;
/// The EtherType of LIPSIN, which is IEEE's first for local experiments.
pub const LIPSIN: u16 = 0x88b5;
/// The broadcast address.
pub const BROADCAST: Mac = [0xff; 6];

/// An Ethernet address.
pub type Mac = [u8; 6];

/// A frame's header.
#[derive(Debug, Clone, Copy)]
pub struct Header {
    /// The destination address.
    pub destination: Mac,
    /// The source address.
    pub source: Mac,
    /// The EtherType of the payload.
    pub ether_type: u16,
}

impl Header {
    /// Parses the header of `frame`. Returns `None` if it is truncated.
    #[inline]
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (&destination, rest) = frame.split_first_chunk()?;
        let (&source, rest) = rest.split_first_chunk()?;
        Some(Self { destination, source, ether_type: u16::from_be_bytes(*rest.first_chunk()?) })
    }

    /// Whether the destination is a multicast or broadcast address.
    #[inline]
    pub fn is_multicast(&self) -> bool {
        self.destination[0] & 1 == 1
    }

    /// Writes the header to the front of `frame`.
    #[inline]
    pub fn write(&self, frame: &mut [u8]) {
        let header = &mut frame[..HEADER_LEN];
        header[..6].copy_from_slice(&self.destination);
        header[6..12].copy_from_slice(&self.source);
        header[12..].copy_from_slice(&self.ether_type.to_be_bytes());
    }
}

/// Writes the header of a frame that contains an IP packet. The IP version selects the EtherType.
#[inline]
pub fn write_ip_frame_header(frame: &mut [u8], source: Mac, destination: Mac) {
    let ether_type = if frame[HEADER_LEN] >> 4 == 4 { IPV4 } else { IPV6 };
    Header { destination, source, ether_type }.write(frame);
}
