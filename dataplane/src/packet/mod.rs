//! The headers that workers read and write. Parsing never panics.

pub mod checksum;
pub mod ethernet;
mod fragment;
mod ip;
mod udp;

pub use fragment::fragment_packet;
pub use ip::{ICMP, ICMPV6, IpPacket, SCTP, TCP, UDP};
pub(crate) use ip::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, peek_addresses, set_ip_payload_len};
pub use udp::UdpEndpoints;
pub(crate) use udp::{UDP_CHECKSUM_OFFSET, UDP_HEADER_LEN};

/// The length of a TCP header without options.
pub(crate) const TCP_HEADER_LEN: usize = 20;
pub(crate) const TCP_CHECKSUM_OFFSET: usize = 16;
