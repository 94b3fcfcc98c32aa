//! Builds Ethernet frames around IP packets.

use braid_dataplane::packet::UdpEndpoints;
use braid_dataplane::packet::ethernet::{self, Mac};

/// Builds a UDP frame whose Ethernet header is zeroed.
pub(crate) fn build_udp_frame(endpoints: UdpEndpoints, payload: &[u8]) -> Vec<u8> {
    let mut frame = [&vec![0; ethernet::HEADER_LEN + endpoints.overhead()], payload].concat();
    endpoints.write_headers(&mut frame[ethernet::HEADER_LEN..]);
    frame
}

/// Fills in the zeroed Ethernet header of an IP frame.
pub(super) fn add_ethernet_header(mut frame: Vec<u8>, source: Mac, destination: Mac) -> Vec<u8> {
    ethernet::write_ip_frame_header(&mut frame, source, destination);
    frame
}
