//! Converts the link-layer headers of <https://www.tcpdump.org/linktypes.html> to Ethernet.

use pcap_file::DataLink;

use super::error::Cause;
use crate::packet::ethernet::{self, Mac};

/// Replaces an address that the link type does not record. A replaying port accepts any destination.
const PLACEHOLDER_MAC: Mac = [2, 0, 0, 0, 0, 0];
/// The EtherType for a packet that is not IP. Workers count it as `unsupported`.
const NOT_IP: u16 = 0;

/// A link type that can be replayed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LinkType {
    Ethernet,
    /// `LINUX_SLL`, from `tcpdump -i any`.
    Sll,
    /// `LINUX_SLL2`, from newer versions of it.
    Sll2,
    /// `RAW`, `IPV4` and `IPV6`, which have no header.
    RawIp,
    /// `NULL` and `LOOP`: a 32-bit address family, in either byte order.
    Loopback,
}

impl TryFrom<DataLink> for LinkType {
    type Error = Cause;

    fn try_from(data_link: DataLink) -> Result<Self, Cause> {
        // The upper half of pcap's field describes the frame check sequence.
        match u32::from(data_link) & 0xffff {
            1 => Ok(Self::Ethernet),
            113 => Ok(Self::Sll),
            276 => Ok(Self::Sll2),
            // 12 and 14 are the platforms' own values of `DLT_RAW`, which some programs write.
            12 | 14 | 101 | 228 | 229 => Ok(Self::RawIp),
            0 | 108 => Ok(Self::Loopback),
            other => Err(Cause::LinkType(other)),
        }
    }
}

impl LinkType {
    /// Replaces the contents of `frame` with `record` as an Ethernet frame.
    pub fn convert_record(self, record: &[u8], frame: &mut Vec<u8>) -> Result<(), Cause> {
        let (header, rest) = self.split_header(record).ok_or_else(|| {
            Cause::Corrupt(format!("{} bytes are too few for a link-layer header", record.len()))
        })?;
        frame.clear();
        if let Some(header) = header {
            frame.resize(ethernet::HEADER_LEN, 0);
            header.write(frame);
        }
        frame.extend_from_slice(rest);
        Ok(())
    }

    /// Returns the Ethernet header to prepend, if one is needed, and the bytes that follow it.
    fn split_header(self, record: &[u8]) -> Option<(Option<ethernet::Header>, &[u8])> {
        let (source, ether_type, payload) = match self {
            Self::Ethernet => return Some((None, record)),
            Self::Sll => {
                let (header, payload) = record.split_first_chunk::<16>()?;
                (parse_mac(header[5], &header[6..]), u16::from_be_bytes([header[14], header[15]]), payload)
            }
            Self::Sll2 => {
                let (header, payload) = record.split_first_chunk::<20>()?;
                (parse_mac(header[11], &header[12..]), u16::from_be_bytes([header[0], header[1]]), payload)
            }
            Self::RawIp => match record.first()? >> 4 {
                4 => (None, ethernet::IPV4, record),
                6 => (None, ethernet::IPV6, record),
                _ => (None, NOT_IP, record),
            },
            Self::Loopback => {
                let (&family, payload) = record.split_first_chunk()?;
                match u32::from_le_bytes(family).min(u32::from_be_bytes(family)) {
                    2 => (None, ethernet::IPV4, payload),
                    // `AF_INET6` on Linux, Windows, NetBSD and OpenBSD, FreeBSD, and macOS.
                    10 | 23 | 24 | 28 | 30 => (None, ethernet::IPV6, payload),
                    _ => (None, NOT_IP, payload),
                }
            }
        };
        let source = source.unwrap_or(PLACEHOLDER_MAC);
        Some((Some(ethernet::Header { destination: PLACEHOLDER_MAC, source, ether_type }), payload))
    }
}

fn parse_mac(address_length: u8, address: &[u8]) -> Option<Mac> {
    address.get(..address_length.into())?.try_into().ok()
}
