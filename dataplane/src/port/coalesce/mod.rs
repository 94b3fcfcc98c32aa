//! Merges transmitted frames into GSO frames without copying their payloads. It is the inverse of
//! [`super::offload`]: segmentation restores every frame, except for the IPv4 id of one that has DF set.
//!
//! TCP segments are merged under the rules of the kernel's GRO. UDP datagrams are merged only if they request the
//! checksum offload, which makes them the node's own. Flows may be reordered, but the frames of one flow never are.

use std::ops::Range;

use arrayvec::ArrayVec;
use dpdk_ffi::{GsoType, PacketSocket, TxOffloads};

use crate::packet::{
    IPV4_HEADER_LEN, IPV6_HEADER_LEN, TCP, TCP_CHECKSUM_OFFSET, TCP_HEADER_LEN, UDP, UDP_CHECKSUM_OFFSET,
    UDP_HEADER_LEN, checksum, ethernet, set_ip_payload_len,
};

/// Frames per batch. With each group's copy of its headers, they fit [`PacketSocket::MAX_PARTS`].
pub(super) const MAX_FRAMES: usize = PacketSocket::MAX_PARTS - PacketSocket::MAX_FRAMES;
/// The kernel's `UDP_MAX_SEGMENTS` in Linux 6.2.
const MAX_SEGMENTS: usize = 64;
/// A longer frame would exceed an interface's default `gso_max_size`.
const MAX_GSO_FRAME_LEN: usize = u16::MAX as usize;
/// Ethernet with a VLAN tag, IPv6, and TCP with 40 bytes of options.
const MAX_HEADERS_LEN: usize = 18 + IPV6_HEADER_LEN + 60;
const TCP_FIN_PSH: u8 = 0x09;
/// SYN, RST, URG and CWR.
const TCP_UNMERGEABLE_FLAGS: u8 = 0xa6;

/// A frame that contains one unfragmented TCP or UDP packet, without IP options, extension headers or padding.
#[derive(Debug, Clone, Copy)]
struct Segment<'a> {
    frame: &'a [u8],
    ip_offset: usize,
    transport_offset: usize,
    payload_offset: usize,
    protocol: u8,
    /// The unfolded sum of the pseudo-header, without its length.
    pseudo_header_sum: u64,
}

impl<'a> Segment<'a> {
    #[inline]
    fn parse(frame: &'a [u8]) -> Option<Self> {
        let (ip_offset, ether_type) = match ethernet::Header::parse(frame)?.ether_type {
            ethernet::VLAN => (18, u16::from_be_bytes(*frame.get(16..)?.first_chunk()?)),
            ether_type => (ethernet::HEADER_LEN, ether_type),
        };
        let packet = &frame[ip_offset..];
        let (ip_header_len, packet_len, protocol, address_sum) = match (ether_type, packet) {
            (ethernet::IPV4, &[0x45, _, high, low, _, _, 0 | 0x40, 0, _, protocol, ..]) => {
                let sum = checksum::sum_words(packet.get(12..IPV4_HEADER_LEN)?);
                (IPV4_HEADER_LEN, usize::from(u16::from_be_bytes([high, low])), protocol, sum)
            }
            (ethernet::IPV6, &[0x60..=0x6f, _, _, _, high, low, protocol, ..]) => {
                let sum = checksum::sum_words(packet.get(8..IPV6_HEADER_LEN)?);
                let payload_len = usize::from(u16::from_be_bytes([high, low]));
                (IPV6_HEADER_LEN, IPV6_HEADER_LEN + payload_len, protocol, sum)
            }
            _ => return None,
        };
        let transport_offset = ip_offset + ip_header_len;
        let header_len = match protocol {
            TCP => Some(usize::from(frame.get(transport_offset + 12)? >> 4) * 4)
                .filter(|&len| len >= TCP_HEADER_LEN)?,
            UDP => UDP_HEADER_LEN,
            _ => return None,
        };
        let payload_offset = transport_offset + header_len;
        let pseudo_header_sum = address_sum + checksum::sum_words(&[0, protocol]);
        (packet_len == packet.len() && payload_offset <= frame.len()).then_some(Self {
            frame,
            ip_offset,
            transport_offset,
            payload_offset,
            protocol,
            pseudo_header_sum,
        })
    }

    fn is_ipv4(&self) -> bool {
        self.transport_offset - self.ip_offset == IPV4_HEADER_LEN
    }

    fn payload_len(&self) -> usize {
        self.frame.len() - self.payload_offset
    }

    fn read_u32(&self, offset: usize) -> u32 {
        u32::from_be_bytes(*self.frame[offset..].first_chunk().expect("the field is within the headers"))
    }

    /// A hash of the 5-tuple. Flows that collide are merged less, since the headers are compared too.
    fn hash_flow(&self) -> u64 {
        self.pseudo_header_sum ^ u64::from(self.read_u32(self.transport_offset)) << 32
    }

    /// The TCP flags, or 0 for UDP.
    fn tcp_flags(&self) -> u8 {
        if self.protocol == TCP { self.frame[self.transport_offset + 13] } else { 0 }
    }

    fn sum_pseudo_header(&self, transport_len: usize) -> u64 {
        self.pseudo_header_sum + u64::from((transport_len as u16).to_be())
    }

    /// Whether it is UDP, or TCP with a valid checksum. Segmentation would give a corrupt packet a valid one.
    fn is_intact(&self) -> bool {
        let transport = &self.frame[self.transport_offset..];
        self.protocol == UDP
            || checksum::fold_sum(self.sum_pseudo_header(transport.len()) + checksum::sum_payload(transport))
                == [0, 0]
    }

    /// Whether segmentation would give `next` its headers, `segment_count` segments and `payload_len` bytes later.
    #[inline]
    fn is_continued_by(&self, next: &Self, segment_count: usize, payload_len: usize) -> bool {
        let (ip, transport) = (self.ip_offset, self.transport_offset);
        let is_equal = |range: Range<usize>| self.frame[range.clone()] == next.frame[range];
        let is_ip_continued = || {
            if !self.is_ipv4() {
                return is_equal(0..ip + 4) && is_equal(ip + 6..transport + 4);
            }
            let [id, next_id] = [self, next].map(|segment| (segment.read_u32(ip + 4) >> 16) as u16);
            let has_dont_fragment = self.frame[ip + 6] != 0;
            (next_id == id.wrapping_add(segment_count as u16) || has_dont_fragment && next_id == id)
                && is_equal(0..ip + 2)
                && is_equal(ip + 6..ip + 10)
                && is_equal(ip + 12..transport + 4)
        };
        let is_tcp_continued = || {
            next.read_u32(transport + 4) == self.read_u32(transport + 4).wrapping_add(payload_len as u32)
                && next.tcp_flags() & !TCP_FIN_PSH == self.tcp_flags()
                && is_equal(transport + 8..transport + 13)
                && is_equal(transport + 14..transport + TCP_CHECKSUM_OFFSET)
                && is_equal(transport + TCP_CHECKSUM_OFFSET + 2..self.payload_offset)
        };
        self.payload_offset == next.payload_offset
            && is_ip_continued()
            && (self.protocol == UDP || is_tcp_continued())
    }
}

/// The frames that one kernel frame represents.
#[derive(Debug)]
pub(super) struct Group<'a> {
    /// The first frame, unless it is not a [`Segment`].
    first: Option<Segment<'a>>,
    flow_hash: u64,
    /// The indices from its first frame to its last, which may include those of other groups.
    frame_indices: Range<usize>,
    frame_count: usize,
    /// The total length of its frames.
    wire_len: usize,
    last_tcp_flags: u8,
    requests_checksum: bool,
    /// Whether it may get another segment.
    is_open: bool,
    /// The replacement for the headers of its frames. It is empty if its one frame is sent unchanged.
    headers: ArrayVec<u8, MAX_HEADERS_LEN>,
    offloads: TxOffloads,
}

impl<'a> Group<'a> {
    pub fn frame_count(&self) -> usize {
        self.frame_count
    }

    pub fn wire_len(&self) -> usize {
        self.wire_len
    }

    pub fn offloads(&self) -> TxOffloads {
        self.offloads
    }

    #[inline]
    fn try_append(&mut self, next: &Segment, index: usize) -> bool {
        let Some(first) = self.first.as_ref().filter(|_| self.is_open) else { return false };
        let (segment_size, payload_len) = (first.payload_len(), self.frame_count * first.payload_len());
        // An MTU probe is longer than its path's other datagrams. This keeps it out of GSO frames, which a virtual
        // link forwards whatever its MTU.
        let min_len = if first.protocol == UDP && self.frame_count == 1 { segment_size } else { 1 };
        let is_mergeable = (min_len..=segment_size).contains(&next.payload_len())
            && payload_len + next.frame.len() <= MAX_GSO_FRAME_LEN
            && first.is_continued_by(next, self.frame_count, payload_len)
            && (self.frame_count > 1 || first.is_intact())
            && next.is_intact();
        if is_mergeable {
            self.frame_indices.end = index + 1;
            self.frame_count += 1;
            self.wire_len += next.frame.len();
            self.last_tcp_flags = next.tcp_flags();
            self.is_open = next.payload_len() == segment_size
                && self.last_tcp_flags & TCP_FIN_PSH == 0
                && self.frame_count < MAX_SEGMENTS;
        }
        is_mergeable
    }

    /// Builds the headers and the offload request of the kernel frame.
    fn build_headers(&mut self) {
        let Some(first) = self.first.filter(|_| self.frame_count > 1 || self.requests_checksum) else {
            return;
        };
        let Segment { ip_offset, transport_offset, payload_offset: header_len, protocol, .. } = first;
        let transport_len = self.wire_len - (self.frame_count - 1) * header_len - transport_offset;
        self.headers.try_extend_from_slice(&first.frame[..header_len]).expect("the longest headers fit");
        let (ip, transport) = self.headers[ip_offset..].split_at_mut(transport_offset - ip_offset);
        set_ip_payload_len(ip, transport_len);
        let (gso_type, field_offset) = if protocol == TCP {
            transport[13] = self.last_tcp_flags;
            (if first.is_ipv4() { GsoType::TcpV4 } else { GsoType::TcpV6 }, TCP_CHECKSUM_OFFSET)
        } else {
            transport[4..6].copy_from_slice(&(transport_len as u16).to_be_bytes());
            (GsoType::Udp, UDP_CHECKSUM_OFFSET)
        };
        let partial_sum = checksum::fold_sum(first.sum_pseudo_header(transport_len)).map(|byte| !byte);
        transport[field_offset..][..2].copy_from_slice(&partial_sum);
        self.offloads = TxOffloads {
            header_len,
            partial_checksum: Some((transport_offset, field_offset)),
            segmentation: (self.frame_count > 1).then_some((gso_type, first.payload_len())),
        };
    }
}

/// A prefix of a transmit queue, partitioned into groups in the order of their first frames.
#[derive(Debug, Default)]
pub(super) struct Batch<'a> {
    frames: ArrayVec<&'a [u8], MAX_FRAMES>,
    /// The group of each frame.
    group_indices: ArrayVec<u8, MAX_FRAMES>,
    groups: ArrayVec<Group<'a>, { PacketSocket::MAX_FRAMES }>,
}

impl<'a> Batch<'a> {
    /// Fills an empty batch from `frames`, each with whether it requests the UDP checksum offload.
    pub fn coalesce_frames(&mut self, frames: impl Iterator<Item = (&'a [u8], bool)>, has_udp_gso: bool) {
        for (index, (frame, requests_checksum)) in frames.take(MAX_FRAMES).enumerate() {
            let segment = Segment::parse(frame);
            let group_index = match segment.and_then(|next| self.try_merge(&next, requests_checksum, index)) {
                Some(group_index) => group_index,
                None if self.groups.is_full() => break,
                None => {
                    let is_open = segment.is_some_and(|first| match first.protocol {
                        TCP => first.tcp_flags() & (TCP_UNMERGEABLE_FLAGS | TCP_FIN_PSH) == 0,
                        _ => requests_checksum && has_udp_gso,
                    } && first.payload_len() > 0);
                    self.groups.push(Group {
                        first: segment,
                        flow_hash: segment.map_or(0, |first| first.hash_flow()),
                        frame_indices: index..index + 1,
                        frame_count: 1,
                        wire_len: frame.len(),
                        last_tcp_flags: 0,
                        requests_checksum,
                        is_open,
                        headers: ArrayVec::new(),
                        offloads: TxOffloads::default(),
                    });
                    self.groups.len() - 1
                }
            };
            self.frames.push(frame);
            self.group_indices.push(group_index as u8);
        }
        self.groups.iter_mut().for_each(Group::build_headers);
    }

    /// Appends `next` to the latest group of its flow, and returns that group's index. A frame that is not a
    /// [`Segment`] may belong to any flow.
    #[inline]
    fn try_merge(&mut self, next: &Segment, requests_checksum: bool, index: usize) -> Option<usize> {
        let flow_hash = next.hash_flow();
        let group_index =
            self.groups.iter().rposition(|group| group.flow_hash == flow_hash || group.first.is_none())?;
        let group = &mut self.groups[group_index];
        (group.requests_checksum == requests_checksum && group.try_append(next, index)).then_some(group_index)
    }

    pub fn groups(&self) -> &[Group<'a>] {
        &self.groups
    }

    /// The index of each frame's group.
    pub fn group_indices(&self) -> &[u8] {
        &self.group_indices
    }

    /// Returns the byte ranges that form the kernel frame of the group at `group_index`.
    pub fn iter_parts(&self, group_index: usize) -> impl Iterator<Item = &[u8]> {
        let Group { frame_indices, headers, .. } = &self.groups[group_index];
        let payloads = frame_indices
            .clone()
            .filter(move |&index| usize::from(self.group_indices[index]) == group_index)
            .map(|index| &self.frames[index][headers.len()..]);
        std::iter::once(&headers[..]).chain(payloads).filter(|part| !part.is_empty())
    }
}

/// Coalesces `frames` as one batch, and returns the segments of each kernel frame.
#[cfg(any(test, feature = "fuzzing"))]
pub fn coalesce_and_segment(frames: &[Vec<u8>], requests_checksum: bool) -> Vec<Vec<Vec<u8>>> {
    let mut batch = Batch::default();
    batch.coalesce_frames(frames.iter().map(|frame| (&frame[..], requests_checksum)), true);
    let segment_group = |(index, group): (usize, &Group)| {
        let mut frame = Vec::from_iter(batch.iter_parts(index).flatten().copied());
        let TxOffloads { partial_checksum: Some((start, field_offset)), segmentation, .. } = group.offloads
        else {
            return vec![frame];
        };
        // The kernel strips a VLAN tag before it passes a frame on.
        let tag = Vec::from_iter(frame.drain(12..group.first.map_or(14, |first| first.ip_offset) - 2));
        let offloads = dpdk_ffi::Offloads {
            partial_checksum: Some((start - tag.len(), field_offset)),
            segment_size: segmentation.map(|(_, size)| size),
            tag: None,
        };
        let segments = super::offload::segment_frame(&frame, offloads).expect("the offloads are consistent");
        segments.iter().map(|segment| [&segment[..12], &tag, &segment[12..]].concat()).collect()
    };
    batch.groups.iter().enumerate().map(segment_group).collect()
}

#[cfg(test)]
mod tests;
