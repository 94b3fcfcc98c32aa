//! IPv4 fragmentation (RFC 791), for a LAN whose MTU is smaller than the packet.

use super::checksum;
use super::ip::{IPV4_HEADER_LEN, IpPacket};

const MORE_FRAGMENTS: u16 = 0x2000;
const OPTION_END: u8 = 0;
const OPTION_NOP: u8 = 1;
/// Set in the type of an option that belongs in every fragment.
const OPTION_COPIED: u8 = 0x80;

/// One fragment of a packet.
#[derive(Debug)]
pub struct Fragment<'a> {
    header: &'a [u8],
    data: &'a [u8],
    offset: usize,
    is_last: bool,
}

/// Splits an IPv4 packet into fragments of at most `mtu` bytes, which must be 68 or more.
pub fn fragment_packet<'a>(packet: &'a IpPacket, mtu: usize) -> impl Iterator<Item = Fragment<'a>> {
    let payload = packet.payload();
    let header = &packet.bytes()[..packet.bytes().len() - payload.len()];
    let max_data_len = (mtu - header.len()) / 8 * 8;
    payload.chunks(max_data_len).zip((0..).step_by(max_data_len)).map(move |(data, offset)| Fragment {
        header,
        data,
        offset,
        is_last: offset + data.len() == payload.len(),
    })
}

impl Fragment<'_> {
    /// Its length in bytes.
    pub fn packet_len(&self) -> usize {
        self.header.len() + self.data.len()
    }

    /// Writes the fragment to `out`, which must have exactly its length.
    pub fn write(&self, out: &mut [u8]) {
        let (header, data) = out.split_at_mut(self.header.len());
        header.copy_from_slice(self.header);
        data.copy_from_slice(self.data);
        let flags_and_offset =
            u16::from_be_bytes([header[6], header[7]]).wrapping_add((self.offset / 8) as u16);
        header[2..4].copy_from_slice(&(self.packet_len() as u16).to_be_bytes());
        header[6..8].copy_from_slice(
            &(flags_and_offset | if self.is_last { 0 } else { MORE_FRAGMENTS }).to_be_bytes(),
        );
        if self.offset > 0 {
            erase_uncopied_options(&mut header[IPV4_HEADER_LEN..]);
        }
        checksum::update_ipv4_header(header);
    }
}

fn erase_uncopied_options(mut options: &mut [u8]) {
    while let [kind, len, ..] = *options
        && kind != OPTION_END
    {
        let len = if kind == OPTION_NOP { 1 } else { usize::from(len).clamp(1, options.len()) };
        let option;
        (option, options) = options.split_at_mut(len);
        if kind & OPTION_COPIED == 0 {
            option.fill(OPTION_NOP);
        }
    }
}
