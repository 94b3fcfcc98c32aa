//! Traffic classes, which select the inner packets that a policy applies to.
//!
//! Ports and prefixes match either the source or the destination, so one class covers both directions.

use std::ops::RangeInclusive;

use braid_transport::ClassPolicy;
use ipnet::IpNet;

use crate::packet::IpPacket;

/// A policy for the packets that match every non-empty list.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct TrafficClass {
    /// Differentiated services code points.
    pub dscp: Vec<u8>,
    /// IP protocols.
    pub protocols: Vec<u8>,
    /// TCP, UDP or SCTP ports.
    pub ports: Vec<RangeInclusive<u16>>,
    /// Address prefixes.
    pub prefixes: Vec<IpNet>,
    /// The policy for matching packets.
    pub treatment: ClassPolicy,
}

/// Returns the index of the first of `classes` that matches the IP packet in `bytes`.
#[inline]
pub(crate) fn find_class(classes: &[TrafficClass], bytes: &mut [u8]) -> Option<usize> {
    if classes.is_empty() {
        return None;
    }
    let packet = IpPacket::parse(bytes)?;
    classes.iter().position(|class| class.matches(&packet))
}

impl TrafficClass {
    fn matches(&self, packet: &IpPacket) -> bool {
        fn is_empty_or_any<T>(list: &[T], predicate: impl FnMut(&T) -> bool) -> bool {
            list.is_empty() || list.iter().any(predicate)
        }
        is_empty_or_any(&self.dscp, |&dscp| dscp == packet.dscp())
            && is_empty_or_any(&self.protocols, |&protocol| protocol == packet.protocol())
            && is_empty_or_any(&self.ports, |range| {
                packet.ports().iter().flatten().any(|port| range.contains(port))
            })
            && is_empty_or_any(&self.prefixes, |net| {
                net.contains(&packet.source()) || net.contains(&packet.destination())
            })
    }
}
